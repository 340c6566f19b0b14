"""Carries a planned schedule over to the graph that was traced, which may differ from the one that
was solved. Any schedule gives the same gradients, so a poor match costs only memory or time."""

import difflib
from collections.abc import Iterator

from ..products import names_product
from .dataflow import Dataflow, Schedule
from .decisions import PlannedGraph


def _counterparts(planned: list[str], traced: list[str]) -> dict[int, int]:
    """Lines the two lists of operations up, as `diff` does two texts."""
    if planned == traced:
        return {i: i for i in range(len(planned))}
    runs = difflib.SequenceMatcher(None, planned, traced, autojunk=False).get_matching_blocks()
    return {run.a + i: run.b + i for run in runs for i in range(run.size)}


class Adaptation:
    def __init__(self, planned: PlannedGraph, flow: Dataflow) -> None:
        self.planned, self.flow, self.names = planned, flow, flow.names()
        self.is_same = planned.operations == self.names
        self.places = _counterparts(planned.operations, self.names)
        self.workspaces = [0] * len(flow.operations)
        for old, new in self.places.items():
            self.workspaces[new] = planned.workspace_bytes[old]

    def schedules(self) -> Iterator[Schedule]:
        """From the most faithful. Operations that the plan does not know are kept, or recomputed;
        or else all are that cost little."""
        known = set(self.places.values())
        passes = [
            [self.places[i] for i in runs if i in self.places]
            for runs in (self.planned.forward, self.planned.backward)
        ]
        yield self.flow.complete(passes)
        yield self.flow.complete(passes, drops=lambda index: index not in known)
        yield self.flow.complete(passes, drops=lambda index: not names_product(self.names[index]))
