"""The Python state that a module's forward pass may read and change, and the way back to it.

That is its attributes, with the containers and plain objects in them, and every random number
generator in reach. The state is put back in place, so whatever else refers to it sees the same.
Tensors are only listed: `rewinding` looks after their values.
"""

import functools
import operator
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .nested import is_plain_object
from .sharding.shards import is_shard

# Beyond these lie data sets, vocabularies and trainers, which no forward pass changes.
DEEPEST, MOST_ITEMS, MOST_ARRAY_BYTES = 4, 1024, 1 << 18

_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device})
OF_MODULES = vars(nn.Module())
# A module's tables of parameters, buffers, children and forward hooks.
_TABLES = [
    name
    for name, value in OF_MODULES.items()
    if isinstance(value, dict) and "backward" not in name and "state_dict" not in name
]


class Kind(NamedTuple):
    """How to get the state of one kind of thing, and how to set it."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]


def _is_same(now: Collection[Any], then: Collection[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def _write_dict(table: Any, items: dict[Any, Any]) -> None:
    if not table and not items:  # As most of a module's tables are.
        return
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict  # A subclass may refuse.
    if not _is_same(table, items):
        base.clear(table)
    elif _is_same(table.values(), items.values()):
        return
    for key, value in items.items():
        base.__setitem__(table, key, value)


def _write_collection(collection: Any, items: list[Any]) -> None:
    if not _is_same(collection, items):
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(items)


DICT, COLLECTION = Kind(dict, _write_dict), Kind(list, _write_collection)
_ARRAY = Kind(lambda array: array.copy(), lambda array, values: array.__setitem__(..., values))
_BY_METHODS = Kind(lambda each: each.get_state(), lambda each, state: each.set_state(state))
_PYTHONS = Kind(lambda each: each.getstate(), lambda each, state: each.setstate(state))
_BITS = Kind(lambda bits: bits.state, lambda bits, state: setattr(bits, "state", state))
_DEVICES = Kind(
    lambda device: torch.get_device_module(device).get_rng_state(device),
    lambda device, state: torch.get_device_module(device).set_rng_state(state, device),
)


def _as_generator(value: Any) -> tuple[Any, Kind] | None:
    if isinstance(value, torch.Generator):
        return value, _BY_METHODS
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value, _PYTHONS
    if numpy := sys.modules.get("numpy.random"):
        if isinstance(value, numpy.RandomState):
            return value, _BY_METHODS
        if isinstance(value, numpy.Generator):
            return value.bit_generator, _BITS
    return None


def global_generators(devices: Iterable[torch.device]) -> list[tuple[Any, Kind]]:
    found: list[tuple[Any, Kind]] = [(torch.default_generator, _BY_METHODS), (random, _PYTHONS)]
    if numpy := sys.modules.get("numpy.random"):
        found.append((numpy, _BY_METHODS))
    return found + [(each, _DEVICES) for each in set(devices) if each.type not in ("cpu", "meta")]


def named_by(function: Any) -> list[Any]:
    """The values from outside that a function can see."""
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    if not isinstance(function, types.FunctionType):  # A bound method.
        return [function.__self__, getattr(function, "__func__", None)]
    if str(function.__module__).partition(".")[0] in ("torch", "steptune"):
        return [getattr(function, "__wrapped__", None)]
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        if cell != types.CellType():  # An empty one has no contents.
            named.append(cell.cell_contents)
    return [*named, *(function.__defaults__ or ())]


_FUNCTIONS = (types.FunctionType, types.MethodType, types.BuiltinMethodType, functools.partial)

State = list[tuple[Any, Kind, Any]]


def read(things: Iterable[tuple[Any, Kind]]) -> State:
    return [(thing, kind, kind.read(thing)) for thing, kind in things]


def write(state: State) -> None:
    for thing, kind, value in state:
        kind.write(thing, value)


class Snapshot:
    """Of a module and its `arguments`. Of the `inputs`, only the devices matter."""

    def __init__(
        self, module: nn.Module, arguments: Iterable[Any] = (), inputs: Iterable[Tensor] = ()
    ) -> None:
        self.parameters: list[Tensor] = []
        self.own_tensors: list[Tensor] = []  # The modules' buffers and tensor attributes.
        self.other_tensors: list[Tensor] = []  # Deeper down in their attributes.
        self.argument_tensors: list[Tensor] = []
        self.generators: list[tuple[Any, Kind]] = []
        self._containers: list[tuple[Any, Kind]] = []
        self._seen: set[int] = set()
        self._visit(module, DEEPEST, self.other_tensors)
        for argument in arguments:
            self._visit(argument, DEEPEST, self.argument_tensors)
        tensors = (*self.parameters, *self.own_tensors, *self.argument_tensors, *inputs)
        self.devices = {tensor.device for tensor in tensors}
        self.generators += global_generators(self.devices)
        self._state = self.present()

    def present(self) -> State:
        """The state that the same things have now, for `write`."""
        return read([*self._containers, *self.generators])

    def restore(self) -> None:
        write(self._state)

    def drop_graphs(self) -> None:
        """An attribute may hold a result of the last step, whose graph holds the snapshot of that
        step, and so on without end."""
        for _, kind, items in self._state:
            if kind is DICT or kind is COLLECTION:
                for key, item in items.items() if kind is DICT else enumerate(items):
                    if isinstance(item, Tensor) and item.grad_fn is not None:
                        items[key] = item.detach().requires_grad_()
        self.own_tensors, self.other_tensors, self.argument_tensors = [], [], []

    def _is_new(self, value: Any) -> bool:
        if type(value) in _ATOMS or id(value) in self._seen:
            return False
        self._seen.add(id(value))
        return True

    def _visit(self, value: Any, depth: int, tensors: list[Tensor]) -> None:
        if not self._is_new(value):
            return
        members: Iterable[Any] = ()
        if isinstance(value, Tensor):
            (self.parameters if isinstance(value, nn.Parameter) else tensors).append(value)
        elif isinstance(value, nn.Module):
            self._visit_module(value, depth)
        elif isinstance(value, tuple):
            members = value if len(value) <= MOST_ITEMS else ()
        elif isinstance(value, dict | list | set | deque):
            if len(value) <= MOST_ITEMS:
                self._containers.append((value, DICT if isinstance(value, dict) else COLLECTION))
                members = value.values() if isinstance(value, dict) else value
        elif generator := _as_generator(value):
            self.generators.append(generator)
        elif isinstance(value, _FUNCTIONS):
            self._visit_function(value, depth)
        elif (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
            if value.flags.writeable and value.nbytes <= MOST_ARRAY_BYTES:
                self._containers.append((value, _ARRAY))
        elif type(value).__module__.startswith("steptune."):  # Such as a wrapped `forward`.
            self._visit(getattr(value, "__wrapped__", None), depth, tensors)
        elif is_plain_object(value) and not type(value).__module__.startswith("torch."):
            # PyTorch's own, such as the state of sharding, are not the forward pass's to rewind.
            self._containers.append((vars(value), DICT))
            members = vars(value).values()
        for member in members if depth > 0 else ():
            self._visit(member, depth - 1, tensors)

    def _visit_module(self, module: nn.Module, depth: int) -> None:
        attributes = vars(module)
        self._containers.append((attributes, DICT))
        for table in map(attributes.get, _TABLES):
            # FSDP exchanges a shard for the whole weight and back, and keeps its own account.
            if isinstance(table, dict) and not any(map(is_shard, table.values())):
                self._containers.append((table, DICT))
        for member in (*module.parameters(False), *module.buffers(False), *module.children()):
            self._visit(member, depth, self.own_tensors)
        self._visit(getattr(type(module), "forward", None), depth, self.other_tensors)
        for name, value in attributes.items():
            if name not in OF_MODULES and type(value) not in _ATOMS and depth > 0:
                is_own = isinstance(value, Tensor)
                self._visit(value, depth - 1, self.own_tensors if is_own else self.other_tensors)

    def _visit_function(self, function: Any, depth: int) -> None:
        """Only for generators: a list or a counter outside the model is the user's to keep."""
        for value in named_by(function) if depth > 0 else ():
            if value is not None and (isinstance(value, _FUNCTIONS) or _as_generator(value)):
                self._visit(value, depth - 1, self.other_tensors)
