"""Lets a model hold and update metrics of TorchMetrics under a plan."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from ..wrapping import wrap_method


def is_metric(module: nn.Module) -> bool:
    """Without importing TorchMetrics, which few models need."""
    return any(kind.__module__ == "torchmetrics.metric" for kind in type(module).__mro__)


def metrics_in(model: nn.Module) -> list[Any]:
    return list(filter(is_metric, model.modules()))


def steady_metrics(model: nn.Module, undo: ExitStack) -> None:
    """A metric's hash changes with its state, which would lose it in every table of modules. So its
    class hashes by identity, as other modules do. That stays, since another plan may rely on it.

    Until `undo` closes, metrics also run outside the compiler, which would trace every step anew
    for their counts of updates.
    """
    for metric in metrics_in(model):
        kind: Any = type(metric)
        kind.__hash__ = object.__hash__
        for name in ("forward", "update"):
            wrap_method(metric, name, torch.compiler.disable, undo)
