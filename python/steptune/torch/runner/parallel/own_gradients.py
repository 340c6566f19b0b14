"""A rank's own gradients, for the gradient flow. By the end of a backward pass, DDP and FSDP have
put the average in their place."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


class OwnGradients:
    """Watches one step. With several backward passes, it adds them up on the host."""

    def __init__(
        self,
        layers: dict[nn.Module, list[str]],
        passes: int,
        measure: Callable[[Tensor], float],
        hooks: ExitStack,
    ) -> None:
        self.layers, self.passes, self.measure, self.hooks = layers, passes, measure, hooks
        self.watched: set[Tensor] = set()
        self.sums: dict[Tensor, Tensor] = {}
        self.squares: dict[nn.Module, dict[Tensor, float]] = defaultdict(dict)
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(self.watch))

    def watch(self, layer: nn.Module, _: Any) -> None:
        """Only while it runs does a sharded layer have the weights that get its gradients."""
        for weight in {layer.get_parameter(name) for name in self.layers[layer]} - self.watched:
            self.watched.add(weight)
            self.hooks.enter_context(
                weight.register_hook(lambda g, w=weight: self.see(layer, w, g))
            )

    def see(self, layer: nn.Module, weight: Tensor, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        if self.passes > 1:
            wide = torch.promote_types(gradient.dtype, torch.float32)
            gradient = gradient.to_dense().to("cpu", wide) + self.sums.get(weight, 0)
            self.sums[weight] = gradient
        self.squares[layer][weight] = self.measure(gradient)

    def squared_norms(self) -> list[float]:
        return [sum(self.squares[layer].values()) for layer in self.layers]
