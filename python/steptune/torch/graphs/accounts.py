"""Holds each call of a traced module to the memory that was planned for it.

A graph may differ from the one that was solved, by its shapes or by its operations. So before it
runs, its footprint is set against the plan's. What a module holds beyond its plan weighs on all
that follow it, and what it holds less is to their credit.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from ..plan import PlanError
from .dataflow import Footprint
from .decisions import Decisions, PlannedGraph, PlannedModule
from .tracing import called
from .traffic import Traffic

ADVICE = (
    "make the plan again with this PyTorch, from a setup that returns this model and the largest "
    "batch, as by `steptune plan --torch FILE:FUNCTION --set checkpoint=solver --budget SIZE`"
)


def refuse(name: str, cause: str) -> NoReturn:
    raise PlanError(f"{called(name)} would miss the plan's budget, since {cause}; {ADVICE}")


class Account:
    """Of a module's latest call."""

    traffic: Traffic

    def __init__(self, name: str, planned: PlannedModule, decisions: Decisions) -> None:
        self.name, self.planned, self.spare_bytes = name, planned, decisions.spare_bytes
        self.graphs = [decisions.schedules[each] for each in planned.calls]
        self.debt_bytes = 0  # What was held beyond the plan when the call began.
        self.excess_bytes = 0  # What its graphs have added to that.
        self.calls = 0
        self.visits: int | None = None  # How often the model's running call has called it.

    def open(self, traffic: Traffic, earlier: Sequence["Account"]) -> None:
        if self.visits is not None:
            self.visits += 1
            if self.visits > self.planned.visits:
                refuse(self.name, "the model calls it more often than it did")
        # A further input, such as a mask, is the same for all modules, and counts once.
        further_bytes = max(0, traffic.input_bytes - self.planned.input_bytes)
        self.debt_bytes = further_bytes + sum(each.excess_bytes for each in earlier)
        self.traffic, self.excess_bytes, self.calls = traffic, 0, 0

    def next_graph(self) -> PlannedGraph:
        """Nothing may be held by a graph that the plan does not have. It runs on top of what the
        planned ones hold, which their own peaks include."""
        if self.calls < len(self.graphs):
            return self.graphs[self.calls]
        held_bytes = peak_bytes = 0
        for graph in self.graphs:
            peak_bytes = max(peak_bytes, held_bytes + graph.peak_bytes)
            held_bytes += graph.held_bytes
        return PlannedGraph([], [], [], [], 0, peak_bytes - held_bytes)

    def further_passed_bytes(self) -> int:
        return max(0, self.traffic.passed_bytes - self.planned.passed_bytes)

    def overdraft(self, footprint: Footprint, faithful: Footprint) -> tuple[int, int]:
        """By how much the next graph would miss the budget: while this module works, and later.

        Where the most `faithful` schedule peaks higher than was planned, later modules' will too.
        """
        planned = self.next_graph()
        owed = self.debt_bytes + self.excess_bytes + self.further_passed_bytes()
        held = owed + footprint.held_bytes - planned.held_bytes
        peak = owed + footprint.peak_bytes - planned.peak_bytes
        later = held + max(0, faithful.peak_bytes - planned.peak_bytes)
        return max(0, max(held, peak) - self.planned.room_bytes), max(0, later - self.spare_bytes)

    def charge(self, footprint: Footprint) -> None:
        if missing_bytes := self.overdraft(footprint, footprint)[0]:
            refuse(
                self.name,
                "its graph or its shapes are not those that were solved, and it needs "
                f"{missing_bytes:,} bytes more than there is",
            )
        self.excess_bytes += footprint.held_bytes - self.next_graph().held_bytes
        self.calls += 1

    def close(self, results: Any) -> None:
        self.traffic.end(results)
        unused_bytes = sum(each.held_bytes for each in self.graphs[self.calls :])
        self.excess_bytes += self.further_passed_bytes() - unused_bytes
        if self.traffic.output_bytes > self.planned.output_bytes:
            refuse(self.name, "its results are larger than on the batch that the plan was made for")
        if self.traffic.eager_operations > self.planned.eager_operations:
            refuse(
                self.name,
                "PyTorch no longer traces all of it. A backward hook, a dispatch mode or the "
                "model's own gradient checkpointing may cause that, and TORCH_LOGS=graph_breaks "
                "shows where",
            )
