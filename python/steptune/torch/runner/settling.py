"""Tells the steps that show a plan's lasting speed and memory from those that come before them."""

import statistics
from collections.abc import Iterator

from .. import private
from .channel import DeclinedError
from .step import Step, Stepper

# An idle GPU's clock is low, and a busy one's sinks as it meets its limit of power. Either shows in
# the steps' times, so those must agree over some stretches of work, or else go on for long enough.
STRETCH_MS, STRETCHES, AGREEMENT, LONGEST_WARMING_MS = 100, 3, 0.02, 2000
# An allocator that still grows after so many steps does so by the model's nature.
MOST_GROWING_STEPS = 8
# PyTorch compiles a function at most eight times, and several functions within one step.
MOST_COMPILING_STEPS = 32


class Warmth:
    """Of a GPU, from the times of steps that it took one after the other."""

    def __init__(self) -> None:
        self.busy_ms = self.stretch_ms = 0.0
        self.stretch: list[float] = []
        self.medians: list[float] = []  # Of the last stretches that are whole.
        self.has_settled = False

    def add(self, step_ms: float) -> None:
        self.busy_ms += step_ms
        self.stretch_ms += step_ms
        self.stretch.append(step_ms)
        if self.stretch_ms >= STRETCH_MS:
            self.medians = [*self.medians, statistics.median(self.stretch)][-STRETCHES:]
            self.stretch, self.stretch_ms = [], 0.0
        are_enough = len(self.medians) == STRETCHES
        agree = are_enough and max(self.medians) <= (1 + AGREEMENT) * min(self.medians)
        self.has_settled |= agree or self.busy_ms >= LONGEST_WARMING_MS


class Run:
    """Steps from the initial state and an empty cache, with all compiling behind them."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper, self.group, self.device = stepper, stepper.group, stepper.workload.device
        self.compiling_steps = 0
        self.begin()

    def begin(self) -> None:
        self.stepper.restart()
        self.taken: list[Step] = []
        self.timed: list[Step] = []
        self.warmth, self.growing_steps = Warmth(), 0

    def anywhere(self, *facts: bool) -> list[bool]:
        """Ranks must take the same steps. Each also waits here for the others, and not within a
        step, while they load, compile or first connect."""
        self.stepper.announce()
        return self.group.anywhere(facts)

    def step(self) -> bool:
        """Whether it was one like all later ones, as far as compiler and allocator go. A step that
        compiles also leaves its autotuning in the cache, so after one the run begins again."""
        reserved_bytes = self.device.reserved_bytes()
        with private.noting_compiles() as compiles:
            step = self.stepper.step()
        compiled, grew = self.anywhere(
            bool(compiles), self.device.reserved_bytes() > reserved_bytes
        )
        if compiled:
            self.compiling_steps += 1
            if self.compiling_steps > MOST_COMPILING_STEPS:
                raise DeclinedError("PyTorch compiles again and again, so no step can be timed")
            self.begin()
            return False
        self.taken.append(step)
        self.warmth.add(sum(step.phase_ms))
        self.growing_steps += grew
        return not grew or self.growing_steps > MOST_GROWING_STEPS

    def fill_cache(self) -> None:
        """The optimizer makes its state in the first step, so only later ones show the rest."""
        while not self.step() or len(self.taken) < 2:
            pass

    def times(self, warmup: int, steps: int) -> Iterator[Step]:
        """Yields each step as it is added to `timed`, after at least `warmup` others."""
        while len(self.timed) < steps or len(self.taken) < warmup:
            is_cold = self.device.is_gpu and not self.warmth.has_settled
            (is_early,) = self.anywhere(is_cold or len(self.taken) < warmup)
            if self.step() and not is_early:
                self.timed.append(self.taken[-1])
                yield self.taken[-1]
