"""Runs a CPU's kernel once on zeros, where no rule can tell what it takes beside its results."""

import functools
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import profiler

from ... import private
from .phantoms.shapes import Form, flat, form_of

MOST_BYTES = 128 << 20  # Of the arguments and results. A larger call is left to the rules.


class Tried(NamedTuple):
    scratch_bytes: int
    result_bytes: list[int]


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):
        return form_of(value)
    return tuple(value) if isinstance(value, list) else value


@functools.cache
def _measure(operation: Any, described: tuple[Any, ...], has_grad: bool) -> Tried:
    def made(like: Any) -> Any:
        if not isinstance(like, Form):
            return like
        return torch.empty_strided(like.shape, like.strides, dtype=like.dtype, device="cpu").zero_()

    with private.without_modes(), torch.set_grad_enabled(has_grad):
        args = list(map(made, described))
        with profiler.profile(profile_memory=True, use_kineto=True) as profile:
            results = operation(*args)
        result_bytes = [each.nbytes for each in flat(results)]
        del results
    events = sorted(private.profiled_events(profile), key=lambda each: each.start_ns())
    sizes = (each.nbytes() for each in events if each.name() == "[memory]")
    levels = list(itertools.accumulate(sizes, initial=0))
    return Tried(int(max(levels) - levels[-1]), result_bytes)


def try_on_zeros(operation: Any, args: Any) -> Tried:
    return _measure(operation, tuple(map(_described, args)), torch.is_grad_enabled())


def tried_scratch_bytes(operation: Any, args: Any, result: Any) -> int | None:
    """None if the call is too large to try."""
    if sum(each.nbytes for each in (*flat(args), *flat(result))) > MOST_BYTES:
        return None
    return try_on_zeros(operation, args).scratch_bytes
