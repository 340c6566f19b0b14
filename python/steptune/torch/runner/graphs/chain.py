"""A recorded step as a chain of graphs, each of which holds memory while the later ones work.

What lies outside the graphs, such as weights, gradients so far and the loss, is measured: it is the
recorded memory, less what the graphs had by their recorded schedules.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

from ...graphs.dataflow import Dataflow, Footprint, Schedule
from ..profile import BACKWARD, BETWEEN, FORWARD
from ..solver import Cost
from .gauging import Gauge
from .recording import Call, Recording, Visit


@dataclass(frozen=True)
class Subject:
    """A graph with its sizes and costs. Repeated blocks have equal ones, and are solved once."""

    flow: Dataflow
    sizes: tuple[int, ...]
    workspaces: tuple[int, ...]
    ms: tuple[float, ...]
    flops: tuple[int, ...]

    @classmethod
    def of(cls, call: Call) -> "Subject":
        gauges = [call.gauges.get(i, Gauge()) for i in range(len(call.flow.operations))]
        figures = zip(*((g.workspace_bytes, g.ms, g.flops) for g in gauges), strict=True)
        return cls(call.flow, tuple(call.sizes), *(list(figures) or [(), (), ()]))

    def footprint(self, schedule: Schedule) -> Footprint:
        return self.flow.footprint(schedule, self.sizes, self.workspaces)


def reruns(schedule: Schedule) -> list[int]:
    runs = Counter([*schedule.forward, *schedule.backward])
    return list((runs - Counter(runs.keys())).elements())


@dataclass(eq=False)
class Link:
    """One graph of one module. It has one schedule, however often it is called."""

    subject: Subject
    backward_passes: int = 0  # In a step.
    most_waiting: int = 0  # Calls that hold memory at once.
    # By phase, and by how many of its calls wait meanwhile: the most that is held by no link.
    outside_bytes: dict[tuple[str, int], int] = field(default_factory=dict)

    def cost(self, footprint: Footprint, ms: float) -> Cost:
        own = {BETWEEN: 0, FORWARD: footprint.forward_bytes, BACKWARD: footprint.backward_bytes}
        peaks = (
            outside + waiting * footprint.held_bytes + own[phase]
            for (phase, waiting), outside in self.outside_bytes.items()
        )
        return Cost(
            self.most_waiting * footprint.held_bytes,
            max(peaks, default=0),
            self.backward_passes * ms,
        )

    def limits(self, peak_bytes: int, held_bytes: int) -> tuple[int, int]:
        """The most that a schedule may hold, and its highest peak, for a cost within these."""
        held = [held_bytes // max(1, self.most_waiting)]
        held += ((peak_bytes - outside) // n for (_, n), outside in self.outside_bytes.items() if n)
        peaks = (peak_bytes - o for (phase, _), o in self.outside_bytes.items() if phase != BETWEEN)
        return min(held), min(peaks, default=peak_bytes)


class Chain:
    def __init__(self, recording: Recording) -> None:
        self.visits: dict[str, list[Visit]] = {}
        for visit in recording.visits:
            self.visits.setdefault(visit.name, []).append(visit)
        self.calls: dict[str, list[Link]] = {}  # By module, in their order.
        link_of: dict[Call, Link] = {}
        for name, visits in self.visits.items():
            largest = max(visits, key=lambda v: sum(sum(call.sizes) for call in v.calls))
            links = {call.graph: Link(Subject.of(call)) for call in largest.calls}
            self.calls[name] = [links[call.graph] for call in largest.calls]
            for visit in visits:
                link_of |= zip(visit.calls, self.calls[name], strict=True)
        self.links = list(dict.fromkeys(link for each in self.calls.values() for link in each))
        recorded = {call: Subject.of(call).footprint(call.graph.schedule) for call in link_of}
        self.share_out(recording, link_of, recorded)
        self.held_outside_bytes = self.held_outside(recording, recorded)

    def held_outside(self, recording: Recording, recorded: dict[Call, Footprint]) -> int:
        """When the last graph starts, and apart from the graphs' own inputs."""
        forward = list(takewhile(lambda each: each.phase != BACKWARD, recording.stretches))
        *earlier, last = [each for each in forward if each.call]
        own = sum(recorded[each.call].held_bytes for each in earlier if each.call)
        own += sum(visits[0].traffic.input_bytes for visits in self.visits.values())
        return last.start_bytes - forward[0].start_bytes - own

    def share_out(
        self, recording: Recording, link_of: dict[Call, Link], recorded: dict[Call, Footprint]
    ) -> None:
        """Each stretch counts for the last link that has memory in it."""
        order = {link: place for place, link in enumerate(self.links)}
        waiting: list[Call] = []
        for stretch in recording.stretches:
            call, phase = stretch.call, stretch.phase
            if call in waiting and phase == BACKWARD:
                waiting.remove(call)
                link_of[call].backward_passes += 1
            having = [link_of[each] for each in (*waiting, call) if each]
            link = max(having, key=order.__getitem__, default=self.links[0])
            if call and link_of[call] is link:
                level = stretch.start_bytes - (
                    recorded[call].entry_bytes if phase == BACKWARD else 0
                )
            else:
                level, phase = stretch.peak_bytes, BETWEEN
            level -= sum(recorded[each].held_bytes for each in waiting)
            count = sum(link_of[each] is link for each in waiting)
            link.most_waiting = max(link.most_waiting, count)
            link.outside_bytes[phase, count] = max(level, link.outside_bytes.get((phase, count), 0))
            if call and call.has_backward and stretch.phase == FORWARD:
                waiting.append(call)
                own = link_of[call]
                own.most_waiting = max(
                    own.most_waiting, sum(link_of[each] is own for each in waiting)
                )
