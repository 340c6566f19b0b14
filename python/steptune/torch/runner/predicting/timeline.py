"""The bytes that a forward and a backward pass hold over time, without weights and gradients."""

import enum
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import private
from .phantoms.shapes import flat

# Under any dispatch mode, autograd makes a new tensor with these where it would write in place.
_IN_PLACE_WITHOUT_MODES = {
    "add", "scatter", "scatter_add", "index_add", "index_put", "index_copy", "masked_scatter",
}  # fmt: skip


class Event(enum.Enum):
    BEFORE_FORWARD = enum.auto()  # These four are of a unit.
    AFTER_FORWARD = enum.auto()
    BEFORE_BACKWARD = enum.auto()
    AFTER_BACKWARD = enum.auto()
    GRADIENT = enum.auto()  # Of a weight. It is whole, and here it leaves the timeline.
    END = enum.auto()


class Stretch(NamedTuple):
    """From one event up to and with the next."""

    levels: list[int]  # The bytes while each operation runs.
    peak_bytes: int
    end_bytes: int
    event: Event
    subject: Any  # The unit or the weight.
    gradient_bytes: int


Timeline = list[Stretch]


def between(small: Timeline, large: Timeline, share: float) -> Timeline | None:
    """For a batch that lies at that `share` of the way from the one to the other, or beyond it.
    Each tensor's size is linear in the batch. None if the two have other events."""
    if [(s.event, id(s.subject)) for s in small] != [(s.event, id(s.subject)) for s in large]:
        return None

    def mix(low: int, high: int) -> int:
        return round(low + share * (high - low))

    found = []
    for one, other in zip(small, large, strict=True):
        peak = mix(one.peak_bytes, other.peak_bytes)
        if len(one.levels) == len(other.levels):  # Not so in a loop over chunks of the batch.
            peak = max(map(mix, one.levels, other.levels), default=peak)
        found.append(Stretch([], peak, mix(one.end_bytes, other.end_bytes), *one[3:]))
    return found


class Recorder:
    """Counts each storage from the operation that makes it until PyTorch frees it."""

    def __init__(self, scratch_bytes: Callable[..., int]) -> None:
        self.scratch_bytes = scratch_bytes
        self.timeline: Timeline = []
        self.levels: list[int] = []
        self.level = 0
        self.alive: dict[int, weakref.ref[Any]] = {}
        self.overwritten: int | None = None  # What the last operation may have reused.

    def operation(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.overwritten = None
        given = {private.storage_of(each) for each in flat((args, *kwargs.values()))}
        for tensor in flat(result):
            key, storage = private.storage_of(tensor), tensor.untyped_storage()
            if key not in given and key not in self.alive:
                free = functools.partial(self.free, key, storage.nbytes())
                self.alive[key] = weakref.ref(storage, free)
                self.level += storage.nbytes()
        self.levels.append(self.level + self.scratch_bytes(func, args, kwargs, result))
        if private.name_of(func) in _IN_PLACE_WITHOUT_MODES and _is_spare(args[0], result):
            self.overwritten = private.storage_of(args[0])

    def free(self, key: int, nbytes: int, _: Any) -> None:
        del self.alive[key]
        self.level -= nbytes
        if key == self.overwritten:
            self.levels[-1] -= nbytes

    def note(self, event: Event, subject: Any = None, gradient_bytes: int = 0) -> None:
        peak = max(self.levels, default=0)
        self.timeline.append(Stretch(self.levels, peak, self.level, event, subject, gradient_bytes))
        self.levels, self.overwritten = [], None


def _is_spare(tensor: Any, result: Tensor) -> bool:
    return (
        private.is_in_backward()
        and not torch.is_grad_enabled()
        and isinstance(tensor, Tensor)
        and tensor.untyped_storage().nbytes() == result.nbytes
        and private.holders_of(tensor) == 1
    )
