"""The optimizer's state and temporaries, from two steps of a copy of it on phantoms."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ... import private
from ...nested import map_tensors, tensors_in
from ..user.workload import bytes_of
from .phantoms.memory import phantom
from .phantoms.pretending import Pretending
from .phantoms.twins import WithoutGpu
from .timeline import Recorder
from .tracing import Tracer


class Update(NamedTuple):
    state_bytes: int
    temporary_bytes: int


def _phantom(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return phantom(shape, torch.empty(shape, device="meta").stride(), dtype)


def _copy_of(optimizer: Any, twins: Mapping[Tensor, Tensor], is_gpu: bool) -> Any:
    """Without state, and without the `step` that a scheduler has wrapped."""
    copy = object.__new__(type(optimizer))
    vars(copy).update({name: each for name, each in vars(optimizer).items() if name != "step"})
    copy.state, copy.param_groups = defaultdict(dict), []
    for group in optimizer.param_groups:
        settings = {name: each for name, each in group.items() if name != "params"}
        settings = map_tensors(lambda _, tensor: tensor.to("cpu", copy=True), settings)
        # On a GPU, PyTorch's optimizers update all weights at once unless they are told otherwise.
        is_open = settings.get("foreach", False) is None and not settings.get("fused")
        if is_gpu and is_open and not isinstance(optimizer, torch.optim.Adafactor):
            settings["foreach"] = True
        if settings.get("capturable"):  # It insists on a GPU.
            settings["capturable"] = False
        weights = [twins[each] for each in group["params"] if each in twins]
        copy.param_groups.append(settings | {"params": weights})
    return copy


def trace_update(
    tracer: Tracer, optimizer: torch.optim.Optimizer, shapes: Mapping[Tensor, tuple[int, ...]]
) -> Update:
    """`shapes` has each weight that gets a gradient, with the shape of this rank's part of it."""
    twins = {w: nn.Parameter(_phantom(shape, w.dtype)) for w, shape in shapes.items()}
    for weight, twin in twins.items():
        twin.grad = _phantom(shapes[weight], weight.dtype)
    copy = _copy_of(optimizer, twins, tracer.is_gpu)
    pretending, recorder = Pretending(tracer.shapes), Recorder(tracer.scratch_bytes)
    with (
        torch.random.fork_rng([]),
        torch.compiler.set_stance("force_eager"),
        pretending,
        WithoutGpu(),
    ):
        private.step_without_hooks(copy)  # It makes the state.
        pretending.listener = recorder.operation
        private.step_without_hooks(copy)
    state_bytes = bytes_of(tensors_in(list(copy.state.values())))
    return Update(state_bytes, max(recorder.levels, default=0))
