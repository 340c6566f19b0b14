"""Chooses a schedule for each graph of a recorded step, and writes the choice down for a plan."""

import itertools
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ...graphs.decisions import Decisions, PlannedGraph, PlannedModule
from ..channel import Expect, Json
from ..solver import Cost, peak_of, solve
from ..step import FIRST_STEP_SECONDS
from .chain import Chain, Link, Subject, reruns
from .options import Option, Options
from .recording import Recording

MOST_SCHEDULES = 3  # For one repeated graph, since each is traced and compiled by itself.


@dataclass
class Choice:
    options: dict[Link, Option]

    def costs(self) -> list[Cost]:
        return [link.cost(each.footprint, each.ms) for link, each in self.options.items()]

    def levels(self) -> list[int]:
        """The step's peak while each link works."""
        costs = self.costs()
        before = itertools.accumulate((each.held_bytes for each in costs), initial=0)
        return [held + cost.peak_bytes for held, cost in zip(before, costs, strict=False)]

    @property
    def peak_bytes(self) -> int:
        return peak_of(self.costs())

    @property
    def extra_ms(self) -> float:
        return sum(each.ms for each in self.costs())

    @property
    def recomputed_flops(self) -> int:
        return sum(
            link.backward_passes * link.subject.flops[index]
            for link, option in self.options.items()
            for index in reruns(option.schedule)
        )


class Chooser:
    def __init__(self, recording: Recording, seed: int, expect: Expect) -> None:
        self.chain, self.expect = Chain(recording), expect
        self.largest_input = recording.largest_input
        self.uses = Counter(link.subject for link in self.chain.links)
        self.known = {subject: Options(subject, seed) for subject in self.uses}
        self.options = {link: self.known[link.subject] for link in self.chain.links}
        self.has_lowest = False
        if len(self.chain.links) > 1:
            self.seek_lowest()
            for options in self.known.values():
                expect(FIRST_STEP_SECONDS)
                options.climb_ladder()

    def seek_lowest(self) -> None:
        if self.has_lowest:
            return
        self.has_lowest, last = True, self.chain.links[-1]
        for options in self.known.values() if self.chain.links[1:] else ():
            self.expect(FIRST_STEP_SECONDS)
            options.seek_lowest(None)
        if self.uses[last.subject] == 1:  # What it holds weighs on no other.
            held_bytes, peak_bytes = last.limits(0, sys.maxsize)
            self.options[last].seek_lowest(peak_bytes - held_bytes)

    def outside_share(self) -> float:
        """What is held outside the graphs by the time of the last, against what they could hold."""
        within = sum(each.plain.footprint.held_bytes for each in self.options.values())
        return self.chain.held_outside_bytes / max(1, within)

    def best(self, allowed: dict[Link, Sequence[Option]], aim_bytes: float) -> Choice:
        choices = [
            {str(i): link.cost(each.footprint, each.ms) for i, each in enumerate(options)}
            for link, options in allowed.items()
        ]
        picks = zip(allowed.items(), solve(choices, aim_bytes), strict=True)
        return Choice({link: options[int(pick)] for (link, options), pick in picks})

    def best_known(self, aim_bytes: float) -> Choice:
        return self.best({link: each.found for link, each in self.options.items()}, aim_bytes)

    def polish(self, choice: Choice, link: Link, aim_bytes: int) -> None:
        """Solves a graph again, for just the memory that the others leave it."""
        place, costs, levels = self.chain.links.index(link), choice.costs(), choice.levels()
        peak_bytes = aim_bytes - sum(each.held_bytes for each in costs[:place])
        held_bytes = costs[place].held_bytes + aim_bytes - max(levels[place + 1 :], default=0)
        self.expect(FIRST_STEP_SECONDS)
        self.options[link].seek(*link.limits(peak_bytes, held_bytes))

    def simplified(self, choice: Choice, aim_bytes: float) -> Choice:
        """Takes away the schedule that is missed least, until few are left."""
        while True:
            used = Counter((self.options[link], each) for link, each in choice.options.items())
            counts = Counter(options for options, _ in used)
            rivals = [
                self.best(
                    {
                        link: [
                            each
                            for owner, each in used
                            if owner is options and (owner, each) != gone
                        ]
                        for link, options in self.options.items()
                    },
                    aim_bytes,
                )
                for gone in used
                if counts[gone[0]] > MOST_SCHEDULES
            ]
            rivals = [
                each for each in rivals if each.peak_bytes <= max(aim_bytes, choice.peak_bytes)
            ]
            if not rivals:
                return choice
            choice = min(rivals, key=lambda each: each.extra_ms)

    def choose(self, aim_bytes: float) -> Choice:
        """The fastest choice whose tensors stay within that; or else the smallest."""
        choice = self.best_known(aim_bytes)
        for link in self.chain.links:
            if self.uses[link.subject] == 1 and (
                choice.options[link].ms or choice.peak_bytes > aim_bytes
            ):
                self.polish(choice, link, int(aim_bytes))
                choice = self.best_known(aim_bytes)
        if choice.peak_bytes > aim_bytes and not self.has_lowest:
            self.seek_lowest()
            return self.choose(aim_bytes)
        return self.simplified(choice, aim_bytes)

    def smallest(self) -> Choice:
        """Of the choices that any other run finds too, so that its peak works as a budget."""
        self.seek_lowest()
        return self.best({link: each.lowest for link, each in self.options.items()}, 0)

    def decisions(self, choice: Choice, room_bytes: int, exact: bool) -> Json:
        """`room_bytes` is what the tensors may come to, as `choice` counts them."""
        numbers: dict[tuple[Subject, Option], int] = {}
        for link, option in choice.options.items():
            numbers.setdefault((link.subject, option), len(numbers))
        schedules = [
            PlannedGraph(
                subject.flow.names(),
                list(subject.workspaces),
                list(option.schedule.forward),
                list(option.schedule.backward),
                option.footprint.held_bytes,
                option.footprint.peak_bytes,
            )
            for subject, option in numbers
        ]
        levels = dict(zip(choice.options, choice.levels(), strict=True))
        modules = {
            name: PlannedModule(
                visits=max(each.number for each in visits),
                calls=[numbers[link.subject, choice.options[link]] for link in links],
                eager_operations=max(each.traffic.eager_operations for each in visits),
                input_bytes=max(each.traffic.input_bytes for each in visits),
                passed_bytes=max(each.traffic.passed_bytes for each in visits),
                output_bytes=max(each.traffic.output_bytes for each in visits),
                room_bytes=max(
                    0, room_bytes - max(map(levels.__getitem__, links), default=choice.peak_bytes)
                ),
            )
            for name, links in self.chain.calls.items()
            for visits in [self.chain.visits[name]]
        }
        spare_bytes = max(0, room_bytes - choice.peak_bytes)
        return asdict(Decisions(schedules, modules, self.largest_input, spare_bytes, exact))
