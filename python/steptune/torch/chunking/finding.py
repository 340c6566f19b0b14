"""Finds a model's output layer."""

import functools
from collections import Counter

from torch import nn

from ..plan import PlanError, suggest

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def declared_layer(model: nn.Module) -> nn.Module | None:
    """That of a Hugging Face model, also within a wrapper."""
    for module in model.modules():
        if callable(declare := getattr(module, "get_output_embeddings", None)):
            layer = declare()
            return layer if isinstance(layer, nn.Module) else None
    return None


def _last_linear(model: nn.Module) -> nn.Module | None:
    """In the order of their making. One outside the repeated blocks comes before any within."""
    kinds = Counter(map(type, model.modules()))
    repeated = {
        inner
        for module in model.modules()
        if kinds[type(module)] > 1 and not isinstance(module, _CONTAINERS)
        for child in module.children()
        for inner in child.modules()
    }
    layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
    return next(reversed([each for each in layers if each not in repeated] or layers), None)


def _is_plain_linear(layer: nn.Module) -> bool:
    forward = layer.forward
    if isinstance(forward, functools.partial) and not (forward.args or forward.keywords):
        forward = forward.func  # In a copy of a model that had a plan.
    return getattr(forward, "__func__", None) is nn.Linear.forward


def find_layer(model: nn.Module, wanted: bool | str) -> tuple[str, nn.Module]:
    """The one of that name, or with True the likeliest, and its name."""
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(wanted, str) and wanted not in modules:
        raise PlanError(
            f'"chunked_loss" names a module that {type(model).__name__} lacks: '
            f'"{wanted}"{suggest(wanted, modules)}'
        )
    layer = modules[wanted] if isinstance(wanted, str) else declared_layer(model)
    layer = _last_linear(model) if layer is None else layer
    name = next((name for name, module in modules.items() if module is layer), None)
    if layer is None or name is None:
        raise PlanError(f"chunked_loss needs an output layer, and {type(model).__name__} has none")
    if not _is_plain_linear(layer):
        kind = type(layer)
        raise PlanError(
            f'chunked_loss needs an output layer that runs the forward of nn.Linear, but "{name}" '
            f"({kind.__module__}.{kind.__name__}) has another"
        )
    return name, layer
