"""What a layer of an LSTM takes on a CPU. Only oneDNN knows that, and its versions differ. So the
layer runs on zeros, and a long sequence is worked out from two short ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .trying import Tried, try_on_zeros

FORWARD, BACKWARD = "mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"
MOST_STATES = 1 << 18  # Of a try, over all its steps and rows. Each takes about 64 bytes.
PADDING_BYTES = 1 << 16  # More than the pages to which the parts of a workspace are rounded.


def _shortened(value: Any, steps: int, length: int) -> Any:
    """Sequences are [length, rows, width]. The backward pass does not mind a roomier workspace."""
    if isinstance(value, Tensor) and value.ndim == 3:
        return value.new_empty(steps, *value.shape[1:], device="meta")
    if isinstance(value, Tensor) and value.dtype == torch.uint8:
        return value.new_empty(2 * len(value) * steps // length + PADDING_BYTES, device="meta")
    return value


def _extended(operation: Any, args: Any, read: Callable[[Tried], int]) -> int:
    (length, rows, width), hidden = args[0].shape, args[2].shape[-1]

    def at(steps: int) -> int:
        return read(try_on_zeros(operation, [_shortened(each, steps, length) for each in args]))

    half = max(1, MOST_STATES // (2 * rows * max(width, hidden)))
    if length <= 2 * half:
        return at(length)
    return int(at(half) + (at(2 * half) - at(half)) * (length - half) // half)


def with_workspace(operation: Any, *args: Any) -> Any:
    """PyTorch's kernel for `meta` leaves it empty. It is kept for the backward pass."""
    *results, workspace = operation(*args)
    if torch.is_grad_enabled():
        workspace = workspace.new_empty(_extended(operation, args, lambda t: t.result_bytes[-1]))
    return *results, workspace


def scratch_bytes(operation: Any, args: Any) -> int:
    """For contiguous sequences."""
    return _extended(operation, args, lambda tried: tried.scratch_bytes)
