"""Training loops in plain PyTorch, and the ways in which people make them fit a budget there."""

import functools
import gc
import itertools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch._functorch import config as partitioner
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_setups

ATEN = torch.ops.aten
PRODUCTS = [
    ATEN.mm.default,
    ATEN.addmm.default,
    ATEN.bmm.default,
    ATEN.convolution.default,
    ATEN._scaled_dot_product_flash_attention_for_cpu.default,
]
BISECTIONS = 4  # Of `activation_memory_budget`, which is then within 1/16 of the most that fits.


def whole(inputs: Any, target: Any) -> list[Any]:
    """A batch as its only microbatch."""
    return [SimpleNamespace(inputs=inputs, target=target, weight=1.0)]


class Loop:
    """Each has a model of its own, so that all can take turns."""

    def __init__(self, name: str, label: str = "") -> None:
        torch.manual_seed(0)
        self.model, (self.inputs, self.target), self.loss, self.optimizer = getattr(
            torch_setups, name
        )()
        self.name, self.label = name, label
        self.forward: Callable[..., Any] = self.model
        self.parts: Callable[[Any, Any], Iterable[Any]] = whole

    def blocks(self) -> list[nn.Module]:
        kind = torch_setups.BLOCKS[self.name]
        return [each for each in self.model.modules() if type(each).__name__ == kind]

    def step(self) -> None:
        for part in self.parts(self.inputs, self.target):
            args, kwargs = ((), part.inputs) if isinstance(part.inputs, dict) else (part.inputs, {})
            (self.loss(self.forward(*args, **kwargs), part.target) * part.weight).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def resident_bytes(self) -> int:
        moments = (each for state in self.optimizer.state.values() for each in state.values())
        inputs = self.inputs.values() if isinstance(self.inputs, dict) else self.inputs
        held = {*self.model.parameters(), *self.model.buffers(), *moments, *inputs, self.target}
        return sum(each.nbytes for each in held if isinstance(each, torch.Tensor))

    @functools.cached_property
    def peak_bytes(self) -> int:
        """Of all tensors, in a step that is not the first."""
        self.step()
        gc.collect()
        with torch.profiler.profile(profile_memory=True) as profile:
            self.step()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda each: each.start_ns())
        return self.resident_bytes() + int(max(itertools.accumulate(e.nbytes() for e in events)))


def checkpointed(name: str, count: int | None = None, selective: bool = False) -> Loop:
    """The first blocks, or all. If `selective`, their products are kept."""
    loop = Loop(name, f"{count or 'all'} blocks" + " selective" * selective)
    options: dict[str, Any] = {"use_reentrant": False}
    if selective:
        options["context_fn"] = functools.partial(create_selective_checkpoint_contexts, PRODUCTS)
    for block in loop.blocks()[:count]:
        block.forward = functools.partial(checkpoint, block.forward, **options)
    return loop


def fewest_blocks(name: str, budget_bytes: int, selective: bool) -> Loop | None:
    loops = (checkpointed(name, k + 1, selective) for k in range(len(Loop(name).blocks())))
    return next((each for each in loops if each.peak_bytes <= budget_bytes), None)


def compiled(name: str, backend: str, share: float = 1) -> Loop:
    loop = Loop(name, f"{backend}, activation_memory_budget={share:g}")

    def own_backend(graph: Any, inputs: Any) -> Any:  # So that no other share's code is reused.
        with partitioner.patch(activation_memory_budget=share):
            return torch._dynamo.lookup_backend(backend)(graph, inputs)

    loop.forward = torch.compile(loop.model, backend=own_backend, dynamic=False)
    return loop


def largest_share(name: str, budget_bytes: int, backend: str) -> Loop | None:
    low, high, fitting = 0.0, 1.0, None
    for _ in range(BISECTIONS):
        loop = compiled(name, backend, share := (low + high) / 2)
        if loop.peak_bytes <= budget_bytes:
            low, fitting = share, loop
        else:
            high = share
    return fitting
