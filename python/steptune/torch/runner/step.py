"""Training steps under a plan, written as the user's own loop would be."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import private
from ..applying import apply
from ..cutting import Batch
from ..plan import FSDP_SHARDINGS
from ..sharding.waits import waits
from ..stepping import SpentGradient
from .channel import Expect, Json
from .faults import blaming
from .parallel.group import ALONE, Group
from .parallel.world import World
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
    communication_ms: float  # Of those, what was spent on exchanges that nothing hid.
    weight: float  # What this rank's batches counted for among those of all.


@dataclass
class Passes:
    """The forward and backward passes of a step, with the moments at which they began and ended."""

    ticks: list[Any] = field(default_factory=list)
    losses: list[Tensor] = field(default_factory=list)
    weight: float = 0


@dataclass
class Bench:
    """All that plans are tried on."""

    workload: Workload
    survey: Survey
    expect: Expect
    world: World
    offload_folder: str | None = None
    stateful: list[Tensor] = field(default_factory=list)  # What the optimizer keeps state for.

    @contextmanager
    def running(
        self, plan: Json, group: Group = ALONE, traces: bool = False
    ) -> Iterator["Stepper"]:
        """From the initial state. Only without any plan is an exception the user's fault.

        A plan for several ranks runs on the `group`, or without one is rehearsed. `traces` says
        that the caller has put modules under the compiler, beside the plan.
        """
        source = self.workload.source
        if plan.get("enforce_precision"):
            source += f", with precision={plan['precision']} in place of its own"
        with blaming(source if is_plain(plan) and not traces else None), ExitStack() as undo:
            if plan.get("sharding"):
                self.expect(FIRST_STEP_SECONDS)
                undo.enter_context(self.world.of(group, self.workload.ranks))
            undo.callback(self.workload.device.empty_host_cache)
            undo.callback(self.workload.release)
            yield Stepper(self, plan, group, undo, traces)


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
        and plan.get("sharding") in (None, "none")
    )


class Stepper:
    def __init__(
        self, bench: Bench, plan: Json, group: Group, undo: ExitStack, traces: bool
    ) -> None:
        self.bench, self.workload, self.plan, self.group = bench, bench.workload, plan, group
        self.compiles = traces or bool(plan.get("compile") or plan.get("graphs"))
        self.watcher: Watcher | None = None
        self.around_backward: Callable[[], AbstractContextManager[None]] = nullcontext
        self.seconds = 0.0  # Of the last step.
        if plan.get("optimizer_in_backward"):
            self.watch_before_updates(undo)
        if plan.get("sharding") in FSDP_SHARDINGS:
            undo.enter_context(self.workload.store.lent_to_fsdp(self.workload.optimizer))
            undo.enter_context(private.around_fsdp_exchanges(waits.waiting))
            self.apply(undo)
            self.take_initial_weights(undo)
        else:  # Pruning goes by the values.
            undo.enter_context(self.workload.store.kept_whole())
            self.take_initial_weights(undo)
            self.apply(undo)
        undo.callback(self.clear_gradients)
        self.start = self.workload.snapshot()
        undo.callback(self.start.restore)

    def take_initial_weights(self, undo: ExitStack) -> None:
        undo.enter_context(self.workload.with_real_weights())
        self.workload.reset()

    def apply(self, undo: ExitStack) -> None:
        """Without the plan's budget, so that a batch of any size is measured, and not refused."""
        workload = self.workload
        self.applied = undo.enter_context(
            apply(
                workload.model,
                {**self.plan, "measured": None},
                optimizer=workload.optimizer,
                offload_folder=self.bench.offload_folder,
                device=workload.device.place,
                same_weights=True,
            )
        )
        if self.applied.spread:
            undo.enter_context(self.applied.spread.lasting)

    def resident_bytes(self) -> dict[str, int]:
        """Of what is there between steps, by kind."""
        replication = self.applied.spread and self.applied.spread.replication
        buckets = {"gradients": replication.bucket_bytes()} if replication else {}
        return self.workload.resident_bytes() | buckets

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
        if self.applied.spread:
            self.step()
            return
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

    def add_gradients(self, batches: Sequence[Batch], shares: Sequence[float] = ()) -> Passes:
        """Each batch's loss counts by its share, or else by 1."""
        clock, passes = self.workload.device, Passes()
        self.announce()
        passes.ticks.append(clock.now())
        for number, batch in enumerate(batches, 1):
            share = shares[number - 1] if shares else 1
            for part in (
                self.applied.microbatches(*batch, last=number == len(batches)) if share else ()
            ):
                with self.applied.autocast():
                    loss = self.workload.loss(part.inputs, part.target)
                loss = loss * (part.weight * share / len(batches))
                passes.ticks.append(clock.now())
                with self.around_backward():
                    loss.backward()
                passes.losses.append(loss.detach())
                passes.weight += float(part.weight)
                passes.ticks.append(clock.now())
        return passes

    def step(
        self,
        batches: Sequence[Batch] = (),
        shares: Sequence[float] = (),
        before_update: Callable[[], None] = lambda: None,
        updates: bool = True,
    ) -> Step:
        """By default on the one batch, as often as the loop accumulates."""
        workload, clock = self.workload, self.workload.device
        began = time.perf_counter()
        waited: list[Any] = []
        with waits.watching(lambda: waited.append(clock.now())):
            passes = self.add_gradients(
                batches or [workload.batch] * workload.loop.accumulate, shares
            )
            before_update()
            if self.watcher:
                for name, parameter in workload.trained().items():
                    if parameter.grad is not None and not isinstance(parameter.grad, SpentGradient):
                        self.watcher(name, parameter.grad)
            if updates:
                if norm := workload.loop.clip_norm:
                    torch.nn.utils.clip_grad_norm_(workload.model.parameters(), norm)
                workload.optimizer.step()
            self.clear_gradients()
        ticks = [*passes.ticks, clock.now()]
        *times, update = map(clock.elapsed_ms, ticks, ticks[1:])
        self.seconds = time.perf_counter() - began
        phase_ms = [sum(times[::2]), sum(times[1::2]), update]
        communication_ms = sum(map(clock.elapsed_ms, waited[::2], waited[1::2]))
        return Step(
            float(sum(passes.losses)),
            phase_ms,
            communication_ms,
            passes.weight if self.applied.spread else 1,
        )
