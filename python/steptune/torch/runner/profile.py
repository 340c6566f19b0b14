"""Measures a step's peak, and each block's share of its memory and time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .. import private
from ..nested import tensors_in
from .settling import Run
from .step import Stepper

FORWARD, BETWEEN, BACKWARD = "forward", "between", "backward"


@dataclass
class Share:
    """A block's. What lies between it and the next block counts toward its bytes."""

    start_bytes: int  # Held when it is first called.
    peak_bytes: int = 0
    ms: dict[str, float] = field(default_factory=lambda: {FORWARD: 0, BETWEEN: 0, BACKWARD: 0})


@dataclass
class Profile:
    """Blocks' shares are of tensors alone, since only those add up."""

    tensor_peak_bytes: int
    step_ms: float
    resident_bytes: dict[str, int]
    outside_bytes: int = 0  # The peak before the first block, and in the optimizer.
    shares: dict[str, Share] = field(default_factory=dict)
    reserved_peak_bytes: int = 0  # By a GPU's allocator, since its cache was emptied.

    @property
    def peak_bytes(self) -> int:
        """What counts against a budget."""
        return max(self.tensor_peak_bytes, self.reserved_peak_bytes)


@contextmanager
def marking(blocks: Mapping[str, nn.Module], mark: Callable[[str, str], None]) -> Iterator[None]:
    def watch(name: str, block: nn.Module) -> None:
        # A model that checkpoints by itself calls its blocks again in the backward pass.
        def enter(*_: Any) -> None:
            if not private.is_in_backward():
                mark(name, FORWARD)

        def leave(_: nn.Module, __: Any, output: Any) -> None:
            if not private.is_in_backward():
                mark(name, BETWEEN)
                results = [t for t in tensors_in(output) if t.grad_fn]
                torch.autograd.graph.register_multi_grad_hook(
                    results, lambda _: mark(name, BACKWARD), mode="any"
                )

        hooks.enter_context(block.register_forward_pre_hook(enter))
        hooks.enter_context(block.register_forward_hook(leave))

    with ExitStack() as hooks:
        for name, block in blocks.items():
            watch(name, block)
        yield


def profile_step(stepper: Stepper) -> Profile:
    """It must not be the optimizer's first step, in which that makes its state."""
    device = stepper.workload.device
    # Hooks would split compiled graphs.
    blocks = {} if stepper.compiles else stepper.bench.survey.blocks
    marks: list[tuple[str | None, str, Any]] = []

    def mark(block: str | None = None, phase: str = BETWEEN) -> None:
        device.mark()
        marks.append((block, phase, device.now()))

    resident = stepper.resident_bytes()
    with marking(blocks, mark), device.metering(sum(resident.values())):
        mark()
        step = stepper.step(before_update=mark)
        mark()
    readings = device.readings
    profile = Profile(max(each.peak_bytes for each in readings), sum(step.phase_ms), resident)
    for i, (block, phase, start) in enumerate(marks[:-1]):
        peak_bytes = readings[i + 1].peak_bytes
        if block is None:
            profile.outside_bytes = max(profile.outside_bytes, peak_bytes)
        else:
            share = profile.shares.setdefault(block, Share(readings[i].level_bytes))
            share.peak_bytes = max(share.peak_bytes, peak_bytes)
            share.ms[phase] += device.elapsed_ms(start, marks[i + 1][2])
    profile.reserved_peak_bytes = device.reserved_peak_bytes()
    return profile


def profile_afresh(stepper: Stepper) -> Profile:
    """For a GPU, where only real steps from an empty cache reserve what training would.

    A step comes before those, in which cuDNN's benchmark may take all the memory that it finds.
    """
    stepper.step()
    Run(stepper).fill_cache()
    return profile_step(stepper)
