"""Finds the tensors that a model's constructors write to through `data`, by reading their code.

On `meta` such a write leaves no trace, not even in the tensor's count of writes. So the tensor
would silently get the values of its default initialiser instead.
"""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType

from torch import Tensor, nn

from .. import private

# Their models are made to be built on `meta`, and `private.initialise` knows their conventions.
_LIBRARIES = "torch", "transformers", "peft"
_ANY_WEIGHT = "*"  # For a tensor in a variable, as in `for p in self.parameters()`.


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _constructing(kind: type) -> set[CodeType]:
    """The constructors, and the methods and functions that they name, and so on."""
    found: set[CodeType] = set()
    waiting = [vars(each).get("__init__") for each in kind.__mro__]
    while waiting:
        function = inspect.unwrap(waiting.pop())  # type: ignore[arg-type]
        if not isinstance(function, FunctionType) or function.__code__ in found:
            continue
        if str(function.__module__).partition(".")[0] in _LIBRARIES:
            continue
        for code in _with_inner(function.__code__):
            found.add(code)
            names = set(code.co_names) - set(private.INITIALISERS)
            scopes = [function.__globals__, *map(vars, kind.__mro__)]
            modules = filter(inspect.ismodule, map(function.__globals__.get, names))
            named = (scope.get(name) for scope in (*scopes, *map(vars, modules)) for name in names)
            waiting += [each for each in named if isinstance(each, FunctionType | staticmethod)]
    return found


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
