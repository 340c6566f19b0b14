"""Stands in for the output layer's `forward`, and decides when its logits are lazy."""

import functools
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .. import private
from ..nested import tensors_in
from ..wrapping import Forward, wrap_forward
from .finding import find_layer
from .logits import lazy_logits
from .product import Factors, Product, autocast_type, refusal


class Head:
    def __init__(self, name: str, layer: nn.Module, prepares: bool, forward: Forward) -> None:
        self.name, self.layer, self.forward = name, layer, forward
        self.waiting = weakref.WeakSet[Any]() if prepares else None  # See `Source`.
        self.is_in_training_pass = self.has_run = False

    @torch.compiler.disable
    def __call__(self, input: Tensor) -> Any:
        # The first run of a reentrant checkpoint has gradients turned off, and yet is training.
        is_first_run = (
            self.is_in_training_pass
            and private.is_in_custom_function()
            and not torch.is_inference_mode_enabled()
        )
        if not (torch.is_grad_enabled() or is_first_run):
            return self.forward(input)
        self.has_run = True
        factors = Factors(input, self.layer.weight, self.layer.bias)
        given = [each for each in factors if each is not None]
        for each in given:
            is_dense = each.layout == torch.strided and not each.is_nested
            if type(each) not in (Tensor, nn.Parameter) or not is_dense or each.is_complex():
                cause = f"it gets a {type(each).__name__} that is no dense tensor of real numbers"
                raise refusal(self.name, f"{cause}; give it ordinary ones")
        kinds = {(autocast_type(t.dtype, t.device) or t.dtype, t.device) for t in given}
        if len(kinds) > 1 or input.shape[-1:] != factors.weight.shape[1:]:
            return self.forward(input)  # For PyTorch's own error.
        if not (is_first_run or any(each.requires_grad for each in given)):
            return self.forward(input)  # Nothing is being trained.
        return lazy_logits(Product(self.name, factors, kinds.pop()[0]), self.waiting)

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            before = self.enter()
            try:
                results = forward(*args, **kwargs)
            finally:
                self.leave(before)
            self.watch(results)
            return results

        return call

    @torch.compiler.disable
    def enter(self) -> bool:
        before, self.is_in_training_pass = self.is_in_training_pass, torch.is_grad_enabled()
        return before

    @torch.compiler.disable
    def leave(self, before: bool) -> None:
        self.is_in_training_pass = before

    @torch.compiler.disable
    def watch(self, results: Any) -> None:
        """A plan whose layer never runs saves nothing. The loss function may yet call it."""

        def check(_gradient: Tensor) -> None:
            if not self.has_run:
                raise refusal(
                    self.name,
                    "the step never calls that layer, and so would miss the budget; name the "
                    "layer whose result goes to cross_entropy",
                )

        for tensor in () if self.has_run else tensors_in(results):
            if tensor.grad_fn is not None:
                tensor.register_hook(check)


def chunk_loss(
    model: nn.Module, layer: bool | str, undo: ExitStack, prepares: bool = True
) -> Callable[[Forward], Forward]:
    """Returns what goes around the whole model, outside the compiler. Unless it `prepares`, the
    forward pass makes no gradients."""
    name, module = find_layer(model, layer)
    return wrap_forward(module, functools.partial(Head, name, module, prepares), undo).guarded
