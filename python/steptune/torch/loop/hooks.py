"""Takes back what forward hooks collect while a module runs for the second time.

A hook may put an activation into a list, or add it to a running sum, which the loss then reads. A
hook that only counts its calls is left alone, since the module has really run twice.
"""

import functools
import sys
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .. import private, snapshot
from ..nested import is_plain_object, members_of
from ..rewinding import put
from ..snapshot import Kind

# From a hook to an object that it names, to a dict in that, and to a list in the dict.
DEEPEST = 3
# Running statistics are no larger. Copies of collected activations would strain the budget.
MOST_TENSOR_BYTES = 1 << 16

_UNBOUND = types.CellType()  # Equal to the cell of any variable that has no value yet.
_CELL = Kind(
    lambda cell: [cell.cell_contents], lambda cell, held: setattr(cell, "cell_contents", *held)
)
_TENSOR = Kind(torch.clone, put)
_GLOBALS = Kind(
    lambda hook: {n: hook.__globals__[n] for n in hook.__code__.co_names if n in hook.__globals__},
    lambda hook, values: hook.__globals__.update(values),
)


def _end_of_list(start: int) -> Kind:
    """To copy all of a log that grows with every step would take ever longer."""
    end = slice(start, None)
    return Kind(lambda items: items[end], lambda items, values: items.__setitem__(end, values))


def _is_library(value: Any) -> bool:
    """Such hooks, as those of FSDP, keep their own account. Layers are the user's all the same."""
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package in ("torch", "steptune") and not isinstance(value, Tensor | nn.Module)


def _reached(value: Any, depth: int) -> Iterator[tuple[Any, Kind]]:
    """Where a hook can put something."""
    if depth < 0 or _is_library(value):
        return
    members: Any = ()
    if isinstance(value, Tensor):
        is_plain = type(value) is Tensor and value.layout == torch.strided and not value.is_nested
        if is_plain and not (value.requires_grad or value.is_inference() or value.is_meta):
            yield from [(value, _TENSOR)] if value.nbytes <= MOST_TENSOR_BYTES else ()
    elif isinstance(value, list) and len(value) > snapshot.MOST_ITEMS:
        yield value, _end_of_list(len(value))
    elif isinstance(value, dict | list | set | deque):
        if len(value) <= snapshot.MOST_ITEMS:
            yield value, snapshot.DICT if isinstance(value, dict) else snapshot.COLLECTION
            members = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, types.MethodType):
        members, depth = (value.__self__, value.__func__), depth + 1
    elif isinstance(value, functools.partial):
        if not _is_library(value.func):
            members, depth = snapshot.named_by(value), depth + 1
    elif isinstance(value, types.FunctionType):
        yield value, _GLOBALS
        yield from ((cell, _CELL) for cell in value.__closure__ or () if cell != _UNBOUND)
        members = snapshot.named_by(value)
    elif depth >= DEEPEST - 1 and is_plain_object(value) and not isinstance(value, type):
        # Objects further down, such as a logger's writers, may be another thread's.
        yield vars(value), snapshot.DICT
        members = [each for name, each in vars(value).items() if name not in snapshot.OF_MODULES]
    for member in members:
        yield from _reached(member, depth - 1)


def _holds_values(item: Any, depth: int = DEEPEST) -> bool:
    numpy = sys.modules.get("numpy")
    if isinstance(item, Tensor | float) or (numpy and isinstance(item, numpy.ndarray)):
        return True
    return depth > 0 and any(_holds_values(each, depth - 1) for each in members_of(item).values())


def _has_collected(before: Any, now: Any) -> bool:
    if isinstance(before, Tensor):
        return not torch.equal(before, now)
    old, new = (each.values() if isinstance(each, dict) else each for each in (before, now))
    known = set(map(id, old))
    return any(id(each) not in known and _holds_values(each) for each in new)


@contextmanager
def collecting_nothing(module: nn.Module) -> Iterator[None]:
    """For the hooks of the modules within. Each hook's state goes back whole or not at all, so
    that a sum and its count stay in step."""
    inner = (each for each in module.modules() if each is not module)
    hooks = [hook for each in inner for hook in private.forward_hooks_of(each)]
    states = [snapshot.read(_reached(hook, DEEPEST)) for hook in hooks]
    try:
        yield
    finally:
        collecting = [
            state
            for state in states
            if any(_has_collected(before, kind.read(thing)) for thing, kind, before in state)
        ]
        for state in collecting:
            snapshot.write(state)
