"""Lightning is published twice, as `lightning.pytorch` and as `pytorch_lightning`. Their classes
are alike but unrelated, so steptune knows them by name."""

import importlib
import sys
from importlib.util import find_spec
from types import ModuleType

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def imported() -> list[ModuleType]:
    return [sys.modules[name] for name in PACKAGES if name in sys.modules]


def either() -> ModuleType:
    """The script's, since each takes a second to import. A trainer takes the other's callbacks."""
    is_second = find_spec("lightning") is None and find_spec(PACKAGES[1]) is not None
    return next(iter(imported()), None) or importlib.import_module(PACKAGES[is_second])


def package_of(trainer: object) -> ModuleType:
    return next(each for each in imported() if isinstance(trainer, each.Trainer))


def is_lightnings(thing: object) -> bool:
    """Of a class or a function."""
    package = str(getattr(thing, "__module__", "")).partition(".")[0]
    return package in ("lightning", "pytorch_lightning", "lightning_fabric")


def is_a(value: object, *names: str) -> bool:
    """`isinstance`, for Lightning's classes of these names."""
    return any(is_lightnings(kind) and kind.__name__ in names for kind in type(value).__mro__)
