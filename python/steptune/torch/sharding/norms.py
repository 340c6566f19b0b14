"""Runs a CPU's layer and group norms in float32, as autocast does on a GPU.

Where FSDP gathers weights in 16 bits, these norms get inputs of 16 bits. A CPU then adds up their
weights' gradients in 16 bits too, and loses a fifth of the sum over a thousand rows.
"""

from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..wrapping import Forward, wrap_forward


def _wide(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.itemsize == 2 else value


class _InFloat32(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.layer_norm and func is not F.group_norm:
            return func(*args, **kwargs)
        named = {key: _wide(value) for key, value in kwargs.items()}
        return func(*map(_wide, args), **named).to(args[0].dtype)


def _widened(forward: Forward) -> Forward:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _InFloat32():
            return forward(*args, **kwargs)

    return call


def widen_norms(model: nn.Module, undo: ExitStack) -> None:
    """By their classes' names, since many models have a layer norm of their own."""
    for module in model.modules():
        kinds = [each.__name__ for each in type(module).__mro__]
        if any("LayerNorm" in each or "GroupNorm" in each for each in kinds):
            wrap_forward(module, _widened, undo)
