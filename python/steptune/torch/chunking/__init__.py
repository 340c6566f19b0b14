"""Computes the output layer and the cross-entropy in pieces, so the logits never exist whole."""

from collections.abc import Callable
from contextlib import ExitStack

from torch import nn

from ..plan import PlanError
from ..wrapping import Forward


def chunk_loss(
    model: nn.Module, layer: bool | str, undo: ExitStack
) -> Callable[[Forward], Forward]:
    """Returns what goes around the whole model, outside the compiler."""
    raise PlanError("chunked_loss is not built yet")
