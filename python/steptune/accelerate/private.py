"""The private names of Accelerate that steptune uses. Each has a test."""

from torch import nn


def mark_prepared(model: nn.Module) -> None:
    """`prepare` and `prepare_model` then give it back as it is."""
    model._is_accelerate_prepared = True


def is_prepared(model: nn.Module) -> bool:
    return bool(getattr(model, "_is_accelerate_prepared", False))
