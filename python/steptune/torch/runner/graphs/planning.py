"""From a budget to a plan with `graphs`: which modules to trace, and whether the result holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ...plan import Plan
from ..aiming import Outlook, best_of, close_in
from ..channel import DeclinedError, Json
from ..check import MOST_TOLERANCE, distance, gradients_of
from ..costs import Costs, key_of
from ..faults import OutOfMemoryError
from ..step import Bench
from .choosing import Chooser
from .recording import Recording, record

WHOLE_MODEL = ("",)
# Blocks are traced one by one, which is quick and lets gradients leave as they are ready. The whole
# model is tried too if more than this share of the activations lies outside them.
MOST_OUTSIDE_SHARE = 0.1
LEAST_ROOM_BYTES = 4096  # Two tracings of one module may differ by a few scalars.


@dataclass
class Traces:
    """Of some modules, under one setting of all else in a plan."""

    recording: Recording
    exact: bool
    choosers: dict[int, Chooser]  # By seed.


class GraphPlanner:
    def __init__(self, bench: Bench, measure: Callable[[Json, int], int]) -> None:
        """`measure` gives a plan's peak, and is told the predicted one."""
        self.bench, self.measure = bench, measure
        self.known: dict[tuple[str, Sequence[str]], Traces | str] = {}  # Or why there are none.

    def trace(self, eager: Costs, names: Sequence[str]) -> Traces:
        recording = record(self.bench, eager.setting, names)
        with self.bench.running(eager.thriftiest_plan()) as stepper:
            error, name = distance(gradients_of(stepper), recording.gradients)
        if not error <= MOST_TOLERANCE:
            raise DeclinedError(f'tracing moves the gradient of "{name}" by {error:.2g}')
        if error and self.bench.survey.is_always_random:
            raise DeclinedError("it rounds otherwise when traced, and always draws random numbers")
        return Traces(recording, error == 0, {})

    def traces(self, eager: Costs, names: Sequence[str]) -> Traces:
        key = key_of(eager.setting), names
        if key not in self.known:
            try:
                self.known[key] = self.trace(eager, names)
            except (DeclinedError, OutOfMemoryError) as error:
                self.known[key] = str(error)
        found = self.known[key]
        if isinstance(found, str):
            raise DeclinedError(found)
        return found

    def chooser(self, traces: Traces, seed: int) -> Chooser:
        if seed not in traces.choosers:
            traces.choosers[seed] = Chooser(traces.recording, seed, self.bench.expect)
        return traces.choosers[seed]

    def fit(
        self, traces: Traces, plain: Outlook, eager: Costs, seed: int, budget_bytes: float
    ) -> Outlook:
        chooser, overhead_bytes = self.chooser(traces, seed), eager.overhead_bytes()

        def attempt(aim: float) -> tuple[int, Outlook]:
            choice = chooser.choose(aim) if budget_bytes > 1 else chooser.smallest()

            def plan(room_bytes: int) -> Json:
                graphs = chooser.decisions(choice, room_bytes, traces.exact)
                return plain.plan | {
                    "graphs": graphs,
                    "format_version": max(4, plain.plan["format_version"]),
                }

            peak_bytes = choice.peak_bytes + overhead_bytes
            if choice.peak_bytes <= max(aim, budget_bytes) or budget_bytes == 1:
                peak_bytes = self.measure(plan(choice.peak_bytes + LEAST_ROOM_BYTES), peak_bytes)
            room_bytes = int(budget_bytes) - max(0, peak_bytes - choice.peak_bytes)
            if peak_bytes > budget_bytes:  # The smallest plan is its own budget.
                room_bytes = choice.peak_bytes + LEAST_ROOM_BYTES
            step_ms = plain.step_ms + choice.extra_ms
            return choice.peak_bytes, Outlook(
                plan(room_bytes), peak_bytes, step_ms, plain.resident_bytes, choice.recomputed_flops
            )

        return close_in(attempt, budget_bytes - overhead_bytes, budget_bytes)

    def choose(self, plain: Outlook, eager: Costs, seed: int, budget_bytes: float) -> Outlook:
        """`plain` keeps everything. Declines, with the cause, if the model cannot be traced."""
        blocks = tuple(self.bench.survey.blocks)
        is_sharded = Plan.from_dict(plain.plan).shards_weights  # Weights are gathered amid a step.
        traces = self.traces(eager, blocks or WHOLE_MODEL)
        tried = [self.fit(traces, plain, eager, seed, budget_bytes)]
        outside_share = self.chooser(traces, seed).outside_share()
        if blocks and outside_share > MOST_OUTSIDE_SHARE and not is_sharded:
            with suppress(DeclinedError):
                whole = self.traces(eager, WHOLE_MODEL)
                tried.append(self.fit(whole, plain, eager, seed, budget_bytes))
        return best_of(tried, budget_bytes)
