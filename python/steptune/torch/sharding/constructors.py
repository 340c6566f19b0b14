"""Finds the tensors that a model's constructors write to through `data`, by reading their code.

On `meta` such a write leaves no trace, not even in the tensor's count of writes. So the tensor
would silently get the values of its default initialiser instead.
"""

import dis
import functools
import gc
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from .. import private

# Their models are made to be built on `meta`, and meta.py knows their conventions.
_LIBRARIES = "torch", "transformers", "peft", *sys.stdlib_module_names
_ANY_WEIGHT = "*"  # For a tensor in a variable, as in `for p in self.parameters()`.
_HOLDERS = dict, list, tuple, CellType, MethodType, staticmethod, classmethod, functools.partial


def is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _named_by(function: FunctionType, kind: type) -> list[Any]:
    """All that it may call, as a method of that class or a helper of one."""
    steps = [step for code in _with_inner(function.__code__) for step in dis.get_instructions(code)]
    named = [function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"]
    named += [sys.modules.get(s.argval) for s in steps if s.opname == "IMPORT_NAME"]
    owners = [*kind.__mro__, *(each for each in named if isinstance(each, type | ModuleType))]
    attributes = {s.argval for s in steps if _is_attribute(s) or s.opname == "IMPORT_FROM"}
    attributes -= {"__init__", *private.INITIALISERS}
    named += [vars(owner).get(name) for owner in owners for name in attributes]
    return [*named, function.__defaults__, function.__kwdefaults__, *(function.__closure__ or ())]


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, _HOLDERS):
        return gc.get_referents(value)
    return [vars(type(value)).get("__call__")]


def _constructing(kind: type) -> Iterator[CodeType]:
    """The constructors, and the functions that they name, and so on."""
    seen: dict[int, Any] = {}
    waiting = [vars(each).get("__init__") for each in kind.__mro__]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if not isinstance(value, FunctionType):
            waiting += _held_by(value)
        elif not is_library(value.__module__):
            waiting.append(getattr(value, "__wrapped__", None))
            yield from _with_inner(value.__code__)
            waiting += _named_by(value, kind)


def _written_names(code: CodeType) -> Iterator[str]:
    """Such as "weight" for `layer.weight.data.zero_()`, and nothing for `weight.data.shape`."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if not _is_attribute(step) or step.argval != "data" or before.argval == "self":
            continue
        if not _is_attribute(after) or after.argval.endswith("_"):
            yield before.argval if _is_attribute(before) else _ANY_WEIGHT


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")


def written_through_data(model: nn.Module) -> set[Tensor]:
    """All that may be meant: each tensor of that name, within the module that was being made."""
    names = {
        kind: {name for code in _constructing(kind) for name in _written_names(code)}
        for kind in set(map(type, model.modules()))
    }
    found: set[Tensor] = set()
    for module in model.modules():
        if written := names[type(module)]:
            named = (*module.named_parameters(), *module.named_buffers())
            found.update(each for name, each in named if name.rpartition(".")[2] in written)
            found.update(module.parameters() if _ANY_WEIGHT in written else ())
    return found
