"""What a plan holds under `graphs`. docs/reference/pytorch-solver.md describes each key."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args, get_origin


@dataclass(frozen=True)
class PlannedGraph:
    operations: list[str]  # By these, in their order, the graph is recognised.
    workspace_bytes: list[int]  # For each of them.
    forward: list[int]  # The schedule.
    backward: list[int]
    held_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class PlannedModule:
    visits: int  # How often one call of the model calls it.
    calls: list[int]  # The graphs that it runs in turn. A graph break makes several.
    eager_operations: int  # Those between the graphs that save tensors.
    input_bytes: int
    passed_bytes: int  # Of its graphs' other inputs.
    output_bytes: int
    room_bytes: int  # What the budget leaves at the step's peak while this module works.


@dataclass(frozen=True)
class Decisions:
    schedules: list[PlannedGraph]
    modules: dict[str, PlannedModule]  # In the order of their calls.
    largest_input: int  # Of the model, in elements.
    spare_bytes: int  # What the budget leaves at the step's peak.
    exact: bool  # Whether the graphs gave the plain loop's gradients to the last bit.


_WORDS = {int: "a whole number from 0", str: "a name", bool: "true or false"}


def _read(kind: Any, value: Any, place: str) -> Any:
    """By the annotations above."""
    if kind in _WORDS:
        if type(value) is not kind or (kind is int and value < 0):
            raise ValueError(f"{place} must be {_WORDS[kind]}, not {value!r:.40}")
        return value
    if get_origin(kind) is list:
        if not isinstance(value, list | tuple):
            raise ValueError(f"{place} must be a list")
        return [_read(get_args(kind)[0], each, f"{place}[{i}]") for i, each in enumerate(value)]
    if not isinstance(value, Mapping):
        raise ValueError(f"{place} must be an object")
    if not is_dataclass(kind):
        return {k: _read(get_args(kind)[1], each, f'{place}["{k}"]') for k, each in value.items()}
    kinds = {each.name: each.type for each in fields(kind)}
    if odd := sorted(map(str, kinds.keys() ^ value.keys())):
        raise ValueError(
            f'{place} {"lacks the" if odd[0] in kinds else "has an unknown"} key "{odd[0]}"'
        )
    make: Any = kind
    return make(**{key: _read(kinds[key], value[key], f'{place}["{key}"]') for key in kinds})


def read_decisions(graphs: Any) -> Decisions:
    """Raises ValueError, with the place and the cause."""
    decisions: Decisions = _read(Decisions, graphs, '"graphs"')
    for number, graph in enumerate(decisions.schedules):
        place, count = f'"graphs"["schedules"][{number}]', len(graph.operations)
        if len(graph.workspace_bytes) != count:
            raise ValueError(f"{place} must have a workspace for each of its {count} operations")
        if (last := max([*graph.forward, *graph.backward], default=-1)) >= count:
            raise ValueError(f"{place} runs operation {last}, but has only {count}")
    for name, module in decisions.modules.items():
        if (last := max(module.calls, default=-1)) >= len(decisions.schedules):
            raise ValueError(
                f'"graphs"["modules"]["{name}"] calls schedule {last}, which is missing'
            )
    return decisions
