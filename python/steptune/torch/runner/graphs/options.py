"""The schedules that are worth having for one graph: each is the fastest for some memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...graphs.dataflow import Footprint, Schedule
from .chain import Subject, reruns
from .problem import Question, solve

# How many limits on what is held are tried, with the peak at these shares of the way from the
# lowest to that of keeping everything.
LADDER = {1.0: 16, 0.5: 6, 0.15: 4}
MOST_LADDER_MOVES = 60_000
LEAST_MS = 0.002  # No operation is free to run again.


@dataclass(frozen=True)
class Option:
    schedule: Schedule
    footprint: Footprint
    ms: float  # What it adds to running each operation once.

    def beats(self, other: "Option") -> bool:
        own, others = ((*each.footprint[:3], each.ms) for each in (self, other))
        return all(a <= b for a, b in zip(own, others, strict=True))


class Options:
    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject, self.seed, flow = subject, seed, subject.flow
        self.ms = [max(LEAST_MS, each) for each in subject.ms]
        self.found: list[Option] = []
        self.asked: set[tuple[int, int]] = set()
        self.thriftiest = self.option(flow.keeping(lambda _: False))
        self.plain = self.option(flow.keeping(lambda _: True))
        self.add([self.plain.schedule, self.thriftiest.schedule])
        self.has_ladder = False

    def option(self, schedule: Schedule) -> Option:
        ms = sum(self.ms[index] for index in reruns(schedule))
        return Option(schedule, self.subject.footprint(schedule), ms)

    def add(self, schedules: Iterable[Schedule]) -> None:
        for option in map(self.option, schedules):
            if not any(each.beats(option) for each in self.found):
                self.found = [*(each for each in self.found if not option.beats(each)), option]

    def question(self, held_bytes: int, peak_bytes: int, moves: int = 0) -> Question:
        def distance(option: Option) -> tuple[int, float]:
            footprint = option.footprint
            over = max(0, footprint.held_bytes - held_bytes, footprint.peak_bytes - peak_bytes)
            return over, option.ms

        start = min(self.found, key=distance).schedule
        return Question(held_bytes, peak_bytes, self.ms, [start], self.seed, moves)

    def seek_lowest(self, limits: Iterable[tuple[int, int]]) -> None:
        """Without the timings, so that the peak which it finds is found again in any other run."""
        alike, starts = [1.0] * len(self.ms), [self.thriftiest.schedule]
        self.add(solve(self.subject, [Question(*each, alike, starts) for each in limits]))

    def seek(self, held_bytes: int, peak_bytes: int) -> None:
        if (held_bytes, peak_bytes) not in self.asked:
            self.asked.add((held_bytes, peak_bytes))
            self.add(solve(self.subject, [self.question(held_bytes, peak_bytes)]))

    def climb_ladder(self) -> None:
        """For a graph among others, where it is not known beforehand how much it may have."""
        if self.has_ladder:
            return
        self.has_ladder = True
        least, most = self.thriftiest.footprint, self.plain.footprint
        lowest = min(each.footprint.peak_bytes for each in self.found)
        moves = min(MOST_LADDER_MOVES, 1000 * len(self.ms))
        for share, count in LADDER.items():
            peak_bytes = int(lowest + share * (most.peak_bytes - lowest))
            span = min(most.held_bytes, peak_bytes) - least.held_bytes
            helds = [least.held_bytes + span * step // count for step in range(count)]
            self.add(solve(self.subject, [self.question(held, peak_bytes, moves) for held in helds]))
