"""A joint graph as operations and sizes, the schedules that it allows, and what they need."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Operation:
    """Whatever makes new memory. A view is none: it is made anew for each reader."""

    name: str
    reads: tuple[int, ...]  # Values. The graph's inputs are always at hand, and are left out.
    writes: tuple[int, ...]
    is_backward: bool
    once: bool = False  # It draws random numbers, or has some other effect.


class Schedule(NamedTuple):
    """Operations in the order of their runs. A run reads the latest copy of each value."""

    forward: tuple[int, ...]
    backward: tuple[int, ...]


class Footprint(NamedTuple):
    held_bytes: int  # Between the passes, beyond the graph's inputs and outputs.
    forward_bytes: int  # The peaks, beyond the inputs.
    backward_bytes: int
    entry_bytes: int  # What the backward pass starts with, which is part of its peak.

    @property
    def peak_bytes(self) -> int:
        return max(self.forward_bytes, self.backward_bytes)


@dataclass(frozen=True)
class Dataflow:
    operations: tuple[Operation, ...]  # In a legal order.
    outputs: tuple[int, ...]
    tangents: tuple[int, ...]  # The outputs' gradients, with which the backward pass starts.
    lasting: tuple[int, ...]  # The inputs' gradients, and tangents that PyTorch holds to the end.

    def names(self) -> list[str]:
        return [each.name for each in self.operations]

    def complete(
        self,
        passes: Iterable[Iterable[int]],
        drops: Callable[[int], bool] = lambda _: False,
    ) -> Schedule:
        """A legal schedule that keeps as close as it can to these runs, whatever they are.

        What is missing runs just before its first reader. An operation that `drops` names is not
        kept from the forward pass, and so is missing in the backward pass.
        """
        operations, needs = self.operations, self.needs()
        forward, backward = passes
        done: set[int] = set()

        def run(wished: Iterable[int], required: Iterable[int]) -> list[int]:
            runs: list[int] = []
            for index, again in [*((i, True) for i in wished), *((i, False) for i in required)]:
                if index in done and (operations[index].once or not again):
                    continue
                missing, waiting = {index}, [index]
                while waiting:
                    new = needs[waiting.pop()] - done - missing
                    missing |= new
                    waiting += new
                runs += sorted(missing)
                done.update(missing)
            return runs

        first = run(
            (i for i in forward if not operations[i].is_backward),
            (i for i in self.bound_to(self.outputs) if not operations[i].is_backward),
        )
        done -= {i for i in done if drops(i) and not operations[i].once}
        second = run(backward, self.bound_to(self.lasting))
        wanted = set(self.lasting)
        second = self.without_idle_runs(second, wanted)
        first = self.without_idle_runs(first, wanted | set(self.outputs))
        return Schedule(tuple(first), tuple(second))

    def keeping(self, keeps: Callable[[Operation], bool]) -> Schedule:
        """The graph's own order, in which all else is recomputed as late as it can be."""
        phases = [
            [i for i, each in enumerate(self.operations) if each.is_backward == is_backward]
            for is_backward in (False, True)
        ]
        return self.complete(phases, drops=lambda i: not keeps(self.operations[i]))

    def needs(self) -> list[set[int]]:
        """For each operation, those that must have run before. Random draws keep their order."""
        makers = {value: i for i, each in enumerate(self.operations) for value in each.writes}
        needs = [{makers[v] for v in each.reads if v in makers} for each in self.operations]
        single = [i for i, each in enumerate(self.operations) if each.once]
        for earlier, later in itertools.pairwise(single):
            needs[later].add(earlier)
        return needs

    def bound_to(self, values: Collection[int]) -> list[int]:
        """The operations that make these values, or that run for their effects."""
        wanted = set(values)
        return [i for i, each in enumerate(self.operations) if each.once or wanted & {*each.writes}]

    def without_idle_runs(self, runs: Sequence[int], wanted: set[int]) -> list[int]:
        """`wanted` has the values that are read after these runs, and gets those they read."""
        needed = []
        for index in reversed(runs):
            operation = self.operations[index]
            if operation.once or not wanted.isdisjoint(operation.writes):
                wanted.difference_update(operation.writes)
                wanted.update(operation.reads)
                needed.append(index)
        return needed[::-1]

    def footprint(
        self, schedule: Schedule, sizes: Sequence[int], workspaces: Sequence[int]
    ) -> Footprint:
        """`sizes` are the values' bytes, and `workspaces` what each operation takes as it runs."""

        def peak_of(runs: Sequence[int], live: set[int]) -> int:
            """Goes backward, and leaves in `live` what is there before the first run."""
            peak = level = sum(sizes[value] for value in live)
            for index in reversed(runs):
                operation = self.operations[index]
                level += sum(sizes[v] for v in {*operation.reads, *operation.writes} - live)
                peak = max(peak, level + workspaces[index])
                level -= sum(sizes[value] for value in operation.writes)
                live.update(operation.reads)
                live.difference_update(operation.writes)
            return peak

        live = set(self.lasting)
        backward_bytes = peak_of(schedule.backward, live)
        entry_bytes = sum(sizes[value] for value in live | set(self.tangents))
        saved = live - set(self.tangents)
        held_bytes = sum(sizes[value] for value in saved - set(self.outputs))
        forward_bytes = peak_of(schedule.forward, saved | set(self.outputs))
        return Footprint(held_bytes, forward_bytes, max(backward_bytes, entry_bytes), entry_bytes)
