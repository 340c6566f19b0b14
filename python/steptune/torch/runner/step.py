"""Training steps under a plan, written as the user's own loop would be."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..applying import apply
from ..cutting import Batch
from ..stepping import SpentGradient
from .channel import Expect, Json
from .faults import blaming
from .group import ALONE, Group
from .user.survey import Survey
from .user.workload import Workload

# What heartbeats announce where nothing is known yet. steptune waits ten times as long.
FIRST_STEP_SECONDS, COMPILE_SECONDS = 60, 720

EAGER = {"compile": False, "compile_memory_budget": None}

Watcher = Callable[[str, Tensor], None]  # Gets a parameter's name and gradient.


@dataclass
class Step:
    loss: float
    phase_ms: list[float]  # forward, backward, optimizer
    communication_ms: float  # Within the backward phase.


@dataclass
class Bench:
    """All that plans are tried on."""

    workload: Workload
    survey: Survey
    expect: Expect
    offload_folder: str | None = None
    stateful: list[Tensor] = field(default_factory=list)  # What the optimizer keeps state for.

    @contextmanager
    def running(self, plan: Json, traces: bool = False) -> Iterator["Stepper"]:
        """From the initial state. Only without any plan is an exception the user's fault.

        `traces` says that the caller has put modules under the compiler, beside the plan.
        """
        source = self.workload.source
        if plan.get("enforce_precision"):
            source += f", with precision={plan['precision']} in place of its own"
        with blaming(source if is_plain(plan) and not traces else None), ExitStack() as undo:
            undo.callback(self.workload.device.empty_host_cache)
            undo.callback(self.workload.release)
            self.workload.reset()
            yield Stepper(self, plan, undo, traces)


def is_plain(plan: Json) -> bool:
    changes = (
        "checkpoint",
        "selective",
        "offload",
        "compile",
        "optimizer_in_backward",
        "pruning",
        "graphs",
        "chunked_loss",
    )
    return (
        not any(map(plan.get, changes))
        and plan.get("microbatches", 1) == 1
        and plan.get("precision", "fp32") == "fp32"
    )


class Stepper:
    def __init__(self, bench: Bench, plan: Json, undo: ExitStack, traces: bool) -> None:
        self.bench, self.workload, self.plan = bench, bench.workload, plan
        self.compiles = traces or bool(plan.get("compile") or plan.get("graphs"))
        self.watcher: Watcher | None = None
        self.around_backward: Callable[[], AbstractContextManager[None]] = nullcontext
        self.seconds = 0.0  # Of the last step.
        undo.callback(self.clear_gradients)
        if plan.get("optimizer_in_backward"):
            self.watch_before_updates(undo)
        model, optimizer = self.workload.model, self.workload.optimizer
        self.applied = undo.enter_context(
            apply(model, plan, optimizer=optimizer, offload_folder=bench.offload_folder)
        )
        self.start = self.workload.snapshot()
        undo.callback(self.start.restore)

    def restart(self) -> None:
        """Goes back to the initial state and an empty cache, but keeps what has been compiled."""
        self.start.restore()
        self.workload.reset()
        self.seconds = 0.0  # Another rank may have more to do before its first step.
        self.applied.restart()

    def announce(self) -> None:
        """A heartbeat, before a step or before waiting for another rank's."""
        # Any step may compile, if a guard fails.
        self.bench.expect(COMPILE_SECONDS if self.compiles else self.seconds or FIRST_STEP_SECONDS)

    def warm_up(self) -> None:
        """Has the optimizer make its state; once it is known for what, without a whole step."""
        optimizer = self.workload.optimizer
        if self.bench.stateful and not self.compiles:
            stateful = self.bench.stateful
            one_by_one = self.plan.get("optimizer_in_backward")  # All gradients may not fit.
            for parameters in [[each] for each in stateful] if one_by_one else [stateful]:
                for parameter in parameters:
                    parameter.grad = torch.zeros_like(parameter)
                optimizer.step()
                optimizer.zero_grad()
        if not optimizer.state or not self.bench.stateful or self.compiles:
            self.step()
            if not any(getattr(m, "sparse", False) for m in self.workload.model.modules()):
                self.bench.stateful = list(optimizer.state)

    def watch_before_updates(self, undo: ExitStack) -> None:
        """Hooks run in the order of their making, so these see what the update then drops."""
        for name, parameter in self.workload.trained().items():

            def watch(parameter: Tensor, name: str = name) -> None:
                if self.watcher and parameter.grad is not None:
                    self.watcher(name, parameter.grad)

            undo.enter_context(parameter.register_post_accumulate_grad_hook(watch))

    def clear_gradients(self) -> None:
        self.workload.optimizer.zero_grad()
        self.workload.roots.zero_grad()  # Also those that the optimizer does not train.

    def step(
        self,
        batches: Sequence[Batch] = (),
        group: Group = ALONE,
        before_update: Callable[[], None] = lambda: None,
        updates: bool = True,
    ) -> Step:
        """By default on the one batch, as often as the loop accumulates."""
        workload, clock = self.workload, self.workload.device
        self.announce()
        began = time.perf_counter()
        losses, ticks = [], [clock.now()]
        batches = batches or [workload.batch] * workload.loop.accumulate
        for batch in batches:
            for part in self.applied.microbatches(*batch):
                with self.applied.autocast():
                    loss = workload.loss(part.inputs, part.target)
                loss = loss * (part.weight / len(batches))
                ticks.append(clock.now())
                with self.around_backward():
                    loss.backward()
                losses.append(loss.detach())
                ticks.append(clock.now())
        computed = ticks[-1]
        if group.size > 1:
            group.average_gradients(list(workload.trained().values()))
            ticks[-1] = clock.now()
        before_update()
        if self.watcher:
            for name, parameter in workload.trained().items():
                if parameter.grad is not None and not isinstance(parameter.grad, SpentGradient):
                    self.watcher(name, parameter.grad)
        if updates:
            if workload.loop.clip_norm:
                torch.nn.utils.clip_grad_norm_(workload.model.parameters(), workload.loop.clip_norm)
            workload.optimizer.step()
        self.clear_gradients()
        ticks.append(clock.now())
        *passes, update = map(clock.elapsed_ms, ticks, ticks[1:])
        self.seconds = time.perf_counter() - began
        phase_ms = [sum(passes[::2]), sum(passes[1::2]), update]
        return Step(float(sum(losses)), phase_ms, clock.elapsed_ms(computed, ticks[-2]))
