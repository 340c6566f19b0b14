"""The schedules that are worth having for one graph: each is the fastest for some memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...graphs.dataflow import Footprint, Schedule
from .chain import Subject, reruns
from .problem import Question, solve

# How many limits on what is held are tried, with the peak at these shares of the way from the
# lowest to that of keeping everything.
LADDER = {1.0: 16, 0.5: 6, 0.15: 4}
# The annealer's effort: for each operation, and at most. A rung of the ladder gets less.
MOVES, RUNG_MOVES = (5000, 3_000_000), (1000, 60_000)
LOWERING, LOWERINGS = 0.6, 6  # The search for the lowest peak asks for this share of the last.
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
        self.thriftiest = self.option(flow.keeping(lambda _: False))
        self.plain = self.option(flow.keeping(lambda _: True))
        self.lowest = [self.thriftiest]  # Those that do not depend on the timings.
        self.found: list[Option] = []
        self.asked: set[tuple[int, int]] = set()
        self.add([self.plain, self.thriftiest])

    def option(self, schedule: Schedule) -> Option:
        ms = sum(self.ms[index] for index in reruns(schedule))
        return Option(schedule, self.subject.footprint(schedule), ms)

    def add(self, options: Iterable[Option]) -> None:
        for option in options:
            if not any(each.beats(option) for each in self.found):
                self.found = [*(each for each in self.found if not option.beats(each)), option]

    def answer(self, questions: Sequence[Question]) -> list[Option]:
        options = [self.option(each) for each in solve(self.subject, questions)]
        self.add(options)
        return options

    def moves(self, effort: tuple[int, int]) -> int:
        return min(effort[0] * len(self.ms), effort[1])

    def question(self, held_bytes: int, peak_bytes: int, effort: tuple[int, int]) -> Question:
        def distance(option: Option) -> tuple[int, float]:
            footprint = option.footprint
            over = max(0, footprint.held_bytes - held_bytes, footprint.peak_bytes - peak_bytes)
            return over, option.ms

        start = min(self.found, key=distance).schedule
        return Question(held_bytes, peak_bytes, self.ms, [start], self.moves(effort), self.seed)

    def seek(self, held_bytes: int, peak_bytes: int) -> None:
        if (held_bytes, peak_bytes) not in self.asked:
            self.asked.add((held_bytes, peak_bytes))
            self.answer([self.question(held_bytes, peak_bytes, MOVES)])

    def seek_lowest(self, gap_bytes: int | None) -> None:
        """Without the timings, so that the peak which it finds is found again in any other run.

        `gap_bytes` is how much less may be held than the peak; None to hold next to nothing.
        """
        least = self.thriftiest
        alike, moves = [1.0] * len(self.ms), self.moves(MOVES)
        # The annealer measures memory by the budget, so it does best with one that is nearly met.
        peak_bytes = least.footprint.peak_bytes
        for _ in range(LOWERINGS):
            peak_bytes = int(LOWERING * peak_bytes)
            held_bytes = (
                self.thriftiest.footprint.held_bytes
                if gap_bytes is None
                else peak_bytes - gap_bytes
            )
            (least,) = self.answer(
                [Question(held_bytes, peak_bytes, alike, [least.schedule], moves)]
            )
            self.lowest.append(least)
            if least.footprint.peak_bytes > peak_bytes or least.footprint.held_bytes > held_bytes:
                break
            peak_bytes = least.footprint.peak_bytes

    def climb_ladder(self) -> None:
        """For a graph among others, where it is not known beforehand how much it may have."""
        least, most = self.thriftiest.footprint, self.plain.footprint
        lowest = min(each.footprint.peak_bytes for each in self.found)
        for share, count in LADDER.items():
            peak_bytes = int(lowest + share * (most.peak_bytes - lowest))
            span = min(most.held_bytes, peak_bytes) - least.held_bytes
            helds = [least.held_bytes + span * step // count for step in range(count)]
            self.answer([self.question(held, peak_bytes, RUNG_MOVES) for held in helds])
