"""Runs a plan's modules by its schedules, and holds each call to the memory that was planned.

A graph may differ from the one that was solved, by its shapes or by its operations. So before it
runs, its footprint is worked out and set against the plan's. What a module holds beyond its plan
weighs on all that follow it. Where the adapted schedule would not fit, one that keeps nothing takes
its place, and where that would not either, the step is refused.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn

import torch
from torch import Tensor, fx, nn

from .. import private
from ..nested import tensors_in
from ..plan import Plan, PlanError
from ..wrapping import Forward, wrap_forward
from .adapting import Adaptation
from .dataflow import Footprint, Schedule
from .decisions import Decisions, PlannedGraph, PlannedModule, read_decisions
from .joint import Joint
from .tracing import Graph, Lower, Traced, as_it_is, called, eager_operations, given

LOWERINGS: dict[str, Lower] = {
    "inductor": private.lower_with_inductor,
    "aot_eager": as_it_is,
    "eager": as_it_is,
}
ADVICE = (
    "make the plan for the largest batch, with this PyTorch and this model, as by `steptune plan "
    "--torch FILE:FUNCTION --set checkpoint=solver --budget SIZE`"
)


def bytes_of(tensors: Sequence[Tensor]) -> int:
    return sum(each.numel() * each.itemsize for each in {id(t): t for t in tensors}.values())


def result_bytes(results: Any) -> int:
    return bytes_of([each for each in tensors_in(results) if each.requires_grad])


class _Account:
    """Of a module's latest call."""

    def __init__(self, name: str, planned: PlannedModule, decisions: Decisions) -> None:
        self.name, self.planned = name, planned
        self.graphs = [decisions.schedules[each] for each in planned.calls]
        self.spare_bytes = decisions.spare_bytes
        self.begin(0)

    def begin(self, debt_bytes: int) -> None:
        self.debt_bytes = debt_bytes  # What was held beyond the plan when the call began.
        self.excess_bytes = 0  # What it has added to that.
        self.calls = 0

    def next_graph(self) -> PlannedGraph:
        """Nothing may be held by a graph that the plan does not have."""
        if self.calls < len(self.graphs):
            return self.graphs[self.calls]
        return PlannedGraph([], [], [], [], 0, max((g.peak_bytes for g in self.graphs), default=0))

    def overdraft(self, footprint: Footprint) -> tuple[int, int]:
        """By how much the next graph would miss the budget: while this module works, and later."""
        planned, owed = self.next_graph(), self.debt_bytes + self.excess_bytes
        held, peak = (
            footprint.held_bytes - planned.held_bytes,
            footprint.peak_bytes - planned.peak_bytes,
        )
        now, later = (
            owed + max(held, peak) - self.planned.room_bytes,
            owed + held - self.spare_bytes,
        )
        return max(0, now), max(0, later)

    def refuse(self, cause: str) -> NoReturn:
        raise PlanError(
            f"{called(self.name)} would miss the plan's budget, since {cause}; {ADVICE}"
        )


def _unplanned_twins(modules: Mapping[str, nn.Module], decisions: Decisions) -> list[str]:
    """The further blocks of a model that is deeper than the one that was solved."""

    def kind(name: str) -> tuple[str, type]:
        return name.rpartition(".")[0], type(modules[name])

    kinds = {kind(name) for name in decisions.modules if name}
    planned = {modules[name] for name in decisions.modules}
    return [name for name, each in modules.items() if kind(name) in kinds and each not in planned]


def _only_evaluated(name: str, forward: Forward) -> Forward:
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            raise PlanError(
                f'the plan has no graph for "{name}", which would keep everything; {ADVICE}'
            )
        return forward(*args, **kwargs)

    return run


class Follower:
    def __init__(self, plan: Plan, modules: Mapping[str, nn.Module], undo: ExitStack) -> None:
        backend = plan.compile_backend if plan.compile else "eager"
        if backend not in LOWERINGS:
            raise PlanError(f'"graphs" cannot be compiled by "{backend}", only by "inductor"')
        decisions, self.lower = read_decisions(plan.graphs), LOWERINGS[backend]
        self.accounts = [_Account(*each, decisions) for each in decisions.modules.items()]
        self.running: list[_Account] = []
        # The compiler keeps what it has traced by backend, so modules with like plans share it.
        backends: dict[tuple[int, ...], Any] = {}
        for place, account in enumerate(self.accounts):
            own = backends.setdefault(tuple(account.planned.calls), functools.partial(self.compile))
            wrap_forward(modules[account.name], functools.partial(self.follow, place, own), undo)

        for name in _unplanned_twins(modules, decisions):
            wrap_forward(modules[name], functools.partial(_only_evaluated, name), undo)

    def follow(self, place: int, backend: Any, forward: Forward) -> Forward:
        account = self.accounts[place]
        planned, traced = account.planned, Traced(account.name, backend, forward)

        @torch.compiler.disable
        def run(*args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():
                return forward(*args, **kwargs)
            # A further input, such as a mask, is the same for all modules, and counts once.
            further_bytes = max(0, bytes_of(given(args, kwargs)) - planned.input_bytes)
            account.begin(further_bytes + sum(each.excess_bytes for each in self.accounts[:place]))
            first = private.next_operation()
            self.running.append(account)
            try:
                results = traced(*args, **kwargs)
            finally:
                self.running.pop()
            account.excess_bytes -= sum(g.held_bytes for g in account.graphs[account.calls :])
            if result_bytes(results) > planned.output_bytes:
                account.refuse(
                    "its results are larger than on the batch that the plan was made for"
                )
            if eager_operations(first, results) > planned.eager_operations:
                account.refuse(
                    "PyTorch no longer traces all of it, and keeps every activation of the rest "
                    "(TORCH_LOGS=graph_breaks,recompiles shows why)"
                )
            return results

        result: Forward = run
        return result

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """The compiler's backend."""
        account, is_settled = self.running[-1], False

        def adapted(graph: Graph, joint: Joint) -> tuple[Schedule, Sequence[int]]:
            nonlocal is_settled
            adaptation, sizes = (
                Adaptation(account.next_graph(), joint.flow),
                graph.sizes(graph.example),
            )

            def overdraft(schedule: Schedule) -> tuple[int, int]:
                return account.overdraft(
                    joint.flow.footprint(schedule, sizes, adaptation.workspaces)
                )

            schedule = min(adaptation.schedules(), key=overdraft)
            is_settled = not any(overdraft(schedule)) and (adaptation.is_same or not graph.example)
            return schedule, adaptation.workspaces

        def thriftiest(_: Graph, joint: Joint) -> tuple[Schedule, Sequence[int]]:
            return joint.flow.keeping(lambda _: False), graphs[0].workspaces

        graphs = [Graph(module, inputs, adapted, self.lower)]
        if graphs[0].flow is None:
            return graphs[0]
        if not is_settled:
            graphs.append(Graph(module, inputs, thriftiest, self.lower))
        return functools.partial(self.call, graphs)

    def call(self, graphs: Sequence[Graph], *args: Any) -> Any:
        account = self.running[-1]
        graph = min(graphs, key=lambda each: account.overdraft(each.footprint(args)))
        footprint = graph.footprint(args)
        if missing_bytes := account.overdraft(footprint)[0]:
            account.refuse(
                "its graph or its shapes are not those that were solved, and it needs "
                f"{missing_bytes / 2**20:.3g} MiB more than there is"
            )
        account.excess_bytes += footprint.held_bytes - account.next_graph().held_bytes
        account.calls += 1
        return graph(*args)
