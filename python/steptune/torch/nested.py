"""Looks into what models take and return: tensors within tuples, lists, dicts and plain objects."""

import argparse
import copy
import enum
import sys
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from torch import Tensor

Path = tuple[Any, ...]  # The keys, indices and attribute names that lead to a value.

DEEPEST = 16  # Objects may refer to each other in a circle.


def is_plain_object(value: Any) -> bool:
    """Whether its attributes are data, unlike those of a file, a lock or a logger."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return True
    package = str(type(value).__module__).partition(".")[0]
    return (
        package not in sys.stdlib_module_names
        and isinstance(getattr(value, "__dict__", None), dict)
        and not isinstance(value, Tensor | enum.Enum | types.ModuleType)
    )


def members_of(value: Any) -> dict[Any, Any]:
    """Empty for what holds nothing, as far as can be seen."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return dict(vars(value)) if is_plain_object(value) and not callable(value) else {}


def with_members(value: Any, members: dict[Any, Any]) -> Any:
    """A value of the same class that holds these; the value itself if it does already."""
    if all(members[key] is old for key, old in members_of(value).items()):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(members.values())  # Named tuples have `_make`.
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return members
    twin = copy.copy(value)
    entries: Any = twin if isinstance(twin, Mapping) else vars(twin)
    if isinstance(twin, Mapping) and not isinstance(twin, dict):
        # The copy may keep its entries in the same dict as the original.
        vars(twin).update({k: dict(v) for k, v in vars(twin).items() if type(v) is dict})
    for key, member in members.items():
        entries[key] = member
    return twin


def find_tensors(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    seen: set[int] = set()

    def search(value: Any, path: Path) -> Iterator[tuple[Path, Tensor]]:
        if isinstance(value, Tensor):
            yield path, value
        elif id(value) not in seen:
            seen.add(id(value))
            for key, member in members_of(value).items():
                yield from search(member, (*path, key))
            seen.discard(id(value))

    return search(value, path)


def tensors_in(value: Any) -> list[Tensor]:
    return [tensor for _, tensor in find_tensors(value)]


def map_tensors(change: Callable[[Path, Tensor], Any], value: Any, path: Path = ()) -> Any:
    if isinstance(value, Tensor):
        return change(path, value)
    if not tensors_in(value) or len(path) > DEEPEST:
        return value
    members = members_of(value).items()
    return with_members(value, {key: map_tensors(change, v, (*path, key)) for key, v in members})


def spell(path: Path) -> str:
    """As in `inputs["labels"]`."""
    return f"{path[0]}" + "".join(f'["{k}"]' if isinstance(k, str) else f"[{k}]" for k in path[1:])
