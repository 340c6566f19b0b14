"""A phantom is a plain tensor of the CPU whose storage lies in pages that nobody touches.

All phantoms start at one address. To autograd, autocast and the model they are tensors like any
other, so each takes the path that it takes in training. PyTorch's own fake tensors are a subclass,
for which libraries take other paths, and they are ten times as slow.
"""

import ctypes
import functools
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from .... import private
from ...faults import is_limited

_MAP_NORESERVE = 0x4000
_MOST_ADDRESSES, _FEWEST_ADDRESSES = 1 << 36, 1 << 24


@functools.cache
def _pages() -> tuple[mmap.mmap, int]:
    """They are mapped so that code which reads past the dispatcher finds zeros, and no fault."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    try:
        pages = mmap.mmap(-1, _FEWEST_ADDRESSES if is_limited() else _MOST_ADDRESSES, flags)
    except OSError:  # The system does not overcommit.
        pages = mmap.mmap(-1, _FEWEST_ADDRESSES, flags)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements that a storage needs."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def phantom(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    storage = private.storage_at(_pages()[1], span(shape, strides) * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def phantom_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return phantom(tensor.shape, tensor.stride(), dtype or tensor.dtype)


def is_phantom(tensor: Tensor) -> bool:
    return bool(tensor.untyped_storage().data_ptr() == _pages()[1])
