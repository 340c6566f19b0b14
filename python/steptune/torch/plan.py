"""The plan that `steptune export --to pytorch` writes: reading it, and refusing a wrong one."""

import difflib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from .. import __version__
from .graphs.decisions import read_decisions

FORMAT = "steptune-pytorch-plan"
FORMAT_VERSION = 6
MODULE_LISTS = ("checkpoint", "selective", "offload")
FSDP_SHARDINGS = ("zero2", "zero3")
SHARDINGS = ("none", "zero1", *FSDP_SHARDINGS)
# A plan is written in the oldest format that has all that it uses, so that older packages read it.
_FORMAT_OF_KEY = {
    **dict.fromkeys(("graphs", "chunked_loss"), 4),
    **dict.fromkeys(("sharding", "ranks", "shard_ranks", "units"), 5),
}
_FORMAT_OF_LOSS_TERMS = 6
_HEADER = ("format", "format_version", "version")
_NOTES = ("candidate", "loop", "measured", "not_carried_over", "snippet")


class PlanError(ValueError):
    """The plan is malformed, or does not suit the model or the batch."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    names = list(known)
    # A model that was wrapped or unwrapped since it was tuned differs by a prefix.
    close = [each for each in names if each.endswith(f".{name}") or name.endswith(f".{each}")]
    close = close[:3] or difflib.get_close_matches(name, names)
    return f" (did you mean {' or '.join(map(json.dumps, close))}?)" if close else ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a key that is given twice, `json` would silently keep the last."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise PlanError(f'"{key}" is given twice')
        result[key] = value
    return result


_Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*values: str) -> _Rule:
    return " or ".join(values), lambda value: value in values


def _is_list(value: Any, *kinds: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, kinds) for each in value)


_NAMES: _Rule = ("a list of module names", lambda value: _is_list(value, str))
_FLAG: _Rule = ("true or false", lambda value: isinstance(value, bool))
_COUNT: _Rule = ("a whole number from 0", lambda value: type(value) is int and value >= 0)
_OBJECT: _Rule = ("null or an object", lambda value: value is None or isinstance(value, Mapping))
_LOSS_RULES: dict[str, _Rule] = {
    "reduction": _one_of("mean", "sum", "unknown"),
    "counted": (
        'null or a path in the batch, such as ["target"] or ["inputs", "labels"]',
        lambda value: (
            value is None
            or (_is_list(value, str, int) and tuple(value[:1]) in (("inputs",), ("target",)))
        ),
    ),
    "ignore_index": ("null or a whole number", lambda value: value is None or type(value) is int),
    "shift": _COUNT,
    "terms": _COUNT,
    "class_weights": (
        "null or a list of numbers",
        lambda value: value is None or _is_list(value, int, float),
    ),
}
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(MODULE_LISTS, _NAMES),
    "graphs": _OBJECT,
    "compile": _FLAG,
    "compile_memory_budget": (
        "null or a number from 0 to 1",
        lambda value: value is None or (type(value) in (int, float) and 0 <= value <= 1),
    ),
    "compile_backend": ("a backend's name", lambda value: isinstance(value, str)),
    "chunked_loss": (
        "true, false or the name of the output layer",
        lambda value: isinstance(value, bool) or (isinstance(value, str) and value != ""),
    ),
    "microbatches": ("a whole number from 1", lambda value: type(value) is int and value >= 1),
    "loss": _OBJECT,
    "precision": _one_of("fp32", "tf32", "bf16"),
    "enforce_precision": _FLAG,
    "optimizer_in_backward": _FLAG,
    "pruning": (
        "a number from 0 to below 1",
        lambda value: type(value) in (int, float) and 0 <= value < 1,
    ),
    "pruning_pattern": _one_of("unstructured", "2:4", "channel"),
    "sharding": ("null or " + " or ".join(SHARDINGS), lambda value: value in (None, *SHARDINGS)),
    "ranks": _COUNT,
    "shard_ranks": _COUNT,
    "units": (f"null or {_NAMES[0]}", lambda value: value is None or _is_list(value, str)),
}


@runtime_checkable
class Tuned(Protocol):
    """What `steptune.tune` and `steptune.load` return. A training script need not have pandas, so
    their class is not imported."""

    def pytorch_plan(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Plan:
    """What to do to a model. Modules go by the names of `named_modules()`."""

    checkpoint: Sequence[str] = ()
    selective: Sequence[str] = ()
    offload: Sequence[str] = ()
    graphs: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)  # `Decisions`.
    compile: bool = False
    compile_memory_budget: float | None = None
    compile_backend: str = "inductor"
    chunked_loss: bool | str = False
    microbatches: int = 1
    loss: Mapping[str, Any] | None = field(default=None, hash=False)  # A `Normalisation`.
    precision: str = "fp32"
    enforce_precision: bool = False  # Otherwise the script's own TF32 and autocast stand too.
    optimizer_in_backward: bool = False
    pruning: float = 0
    pruning_pattern: str = "unstructured"
    sharding: str | None = None  # With None, the plan leaves several ranks to the script.
    ranks: int = 0  # That it was made for; 0 for any number.
    shard_ranks: int = 0  # That share one copy of the model; 0 for all.
    units: Sequence[str] | None = field(default=None, hash=False)  # None for the model's blocks.
    # Where the plan came from. These do not change what it computes.
    candidate: Mapping[str, Any] | None = field(default=None, compare=False)
    loop: Mapping[str, Any] | None = field(default=None, compare=False)
    measured: Mapping[str, Any] | None = field(default=None, compare=False)
    not_carried_over: Sequence[str] | None = field(default=None, compare=False)
    snippet: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for key, (expected, holds) in _RULES.items():
            if not holds(getattr(self, key)):
                raise PlanError(f'"{key}" must be {expected}, not {getattr(self, key)!r}')
        for key, value in (self.loss or {}).items():
            if key not in _LOSS_RULES:
                raise PlanError(
                    f'"loss" has an unknown key "{key}"{suggest(str(key), _LOSS_RULES)}'
                )
            expected, holds = _LOSS_RULES[key]
            if not holds(value):
                raise PlanError(f'"{key}" of "loss" must be {expected}, not {value!r}')
        for key in MODULE_LISTS:
            object.__setattr__(self, key, tuple(dict.fromkeys(getattr(self, key))))
        for name in self.checkpoint:
            if name in self.selective:
                raise PlanError(f'"{name}" is under both "checkpoint" and "selective"')
        if self.graphs is not None:
            try:
                read_decisions(self.graphs)
            except ValueError as error:
                raise PlanError(str(error)) from None
            for key in (*MODULE_LISTS, "compile_memory_budget"):
                if getattr(self, key) not in ((), None):
                    raise PlanError(f'"graphs" decides what is kept, so "{key}" cannot go with it')
        self._check_ranks()

    def _check_ranks(self) -> None:
        if self.units is not None:
            object.__setattr__(self, "units", list(dict.fromkeys(self.units)))
        for key in ("ranks", "shard_ranks", "units"):
            if getattr(self, key) and self.sharding is None:
                raise PlanError(f'"{key}" needs "sharding", which is {_RULES["sharding"][0]}')
        if self.microbatches > 1 and (self.loss or {}).get("reduction") == "unknown":
            raise PlanError('microbatches need to know the "reduction" of the "loss"')
        if self.shard_ranks and self.ranks % self.shard_ranks:
            raise PlanError(
                f'"shard_ranks" must divide "ranks", but {self.shard_ranks} does not divide '
                f"{self.ranks}"
            )

    @property
    def shards_weights(self) -> bool:
        """Whether it is one of FSDP."""
        return self.sharding in FSDP_SHARDINGS

    @property
    def decides_compiling(self) -> bool:
        """Whether a trainer's own compiler must give way. A plan that was measured without one
        would have another peak with it."""
        return bool(self.compile or self.graphs or self.loop or self.shards_weights)

    def measured_bytes(self, key: str) -> float:
        """A size under `measured`, or 0. Those notes may have been edited, and are not checked."""
        value = self.measured.get(key) if isinstance(self.measured, Mapping) else None
        return value if isinstance(value, int | float) and value > 0 else 0

    def traced(self) -> list[str]:
        """The modules that run as graphs."""
        return list(self.graphs["modules"]) if self.graphs else []

    @classmethod
    def of(cls, plan: "PlanLike") -> "Plan":
        if isinstance(plan, str | os.PathLike):
            return cls.load(plan)
        if isinstance(plan, Tuned):
            return cls.from_dict(plan.pytorch_plan())
        return plan if isinstance(plan, Plan) else cls.from_dict(plan)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Plan":
        """A plan written by hand may leave out `format` and `format_version`."""
        if not isinstance(data, Mapping):
            raise PlanError(f"a plan is a JSON object, not a {type(data).__name__}")
        if data.get("format", FORMAT) != FORMAT:
            raise PlanError(
                f'the format is {data["format"]!r}, not "{FORMAT}"; '
                "`steptune export RESULTS --to pytorch` writes a plan for PyTorch"
            )
        version = data.get("format_version", FORMAT_VERSION)
        if type(version) is not int or version < 1:
            raise PlanError(f'"format_version" must be a whole number from 1, not {version!r}')
        if version > FORMAT_VERSION:
            raise PlanError(
                f"the plan has format version {version}, but this package reads only up to "
                f"{FORMAT_VERSION}; install a newer steptune package"
            )
        known = [each.name for each in fields(cls)]
        for key in data:
            if key not in known and key not in _HEADER:
                raise PlanError(f'unknown key "{key}"{suggest(str(key), known)}')
        return cls(**{key: data[key] for key in known if key in data})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        try:
            data = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            return cls.from_dict(data)
        except PlanError as error:
            raise PlanError(f"{path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise PlanError(
                f"{path}: not JSON ({error}); "
                "`steptune export RESULTS --to pytorch` writes a plan for PyTorch"
            ) from None

    def to_dict(self) -> dict[str, Any]:
        """The plan as its file holds it."""
        unused = [key for key in _FORMAT_OF_KEY if getattr(self, key) in (None, False, {})]
        version = max([3, *(since for key, since in _FORMAT_OF_KEY.items() if key not in unused)])
        version = max(version, _FORMAT_OF_LOSS_TERMS if "terms" in (self.loss or {}) else 0)
        return {
            **dict(zip(_HEADER, (FORMAT, version, __version__), strict=True)),
            **{key: getattr(self, key) for key in _RULES if key not in unused},
            **{key: list(getattr(self, key)) for key in MODULE_LISTS},
            **{key: getattr(self, key) for key in _NOTES if getattr(self, key) is not None},
        }


# A plan, its dict, its file, or the run that found it.
PlanLike = Plan | Mapping[str, Any] | str | os.PathLike[str] | Tuned
