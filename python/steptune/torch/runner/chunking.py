"""Whether a model's loss can be computed in chunks, at which layer, and whether that is worth a
search."""

import functools
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..chunking import chunk_loss
from ..chunking.finding import declared_layer
from ..terms import has_chunked_loss
from ..wrapping import wrap_forward
from .channel import DeclinedError, Json
from .faults import OutOfMemoryError, blaming
from .normalising import shape_only
from .step import FIRST_STEP_SECONDS, Bench

COPIES = 3  # Of the logits' size, which the plain loss holds at once in the backward pass.
LEAST_SHARE = 0.05  # Of the weights' number, that those must come to.


def output_layer(model: nn.Module, called: list[nn.Module]) -> nn.Module | None:
    """The one that the model declares, or else the last `Linear` that it calls."""
    declared = declared_layer(model)
    layers = (each for each in reversed(called) if isinstance(each, nn.Linear))
    return declared if declared in called else next(layers, None)


class Chunking:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def offer(self) -> Json:
        """The knob's entry in the reply to `open`."""
        try:
            if self.matters() and not self.obstacle:
                return {"search": [False, True]}
        except OutOfMemoryError:  # Even a pass that keeps nothing is too large for a whole batch.
            pass
        return {}

    def layer(self) -> bool | str:
        """The output layer's name, or True for the model itself. Declines, with the cause, where
        there is none."""
        if self.obstacle:
            raise DeclinedError(self.obstacle)
        return self.name() or True

    @functools.cached_property
    def module(self) -> nn.Module | None:
        return output_layer(self.bench.workload.model, list(self.bench.survey.flops))

    def name(self) -> str:
        modules = self.bench.workload.model.named_modules()
        return next(str(name) for name, module in modules if module is self.module)

    def matters(self) -> bool:
        """Logits that are no wider than the layer's input are one activation among many."""
        layer = self.module
        if not isinstance(layer, nn.Linear) or layer.out_features <= layer.in_features:
            return False
        logits: float = self.bench.survey.flops[layer] / (2 * layer.in_features)
        weights: int = sum(each.numel() for each in self.bench.workload.weights())
        return COPIES * logits >= LEAST_SHARE * weights

    @functools.cached_property
    def obstacle(self) -> str | None:
        if self.module is None:
            return "chunked_loss needs an output layer, and the model calls no nn.Linear"
        declared = declared_layer(self.bench.workload.model)
        blocks = self.bench.survey.blocks.values()
        is_in_block = any(self.module in each.modules() for each in blocks)
        if is_in_block and declared not in (None, self.module):
            return "chunked_loss saves nothing, since the step never calls the model's output layer"
        if self.bench.survey.is_always_random:
            return (
                "the model draws random numbers even without dropout, so its gradients under "
                "chunked_loss could not be checked"
            )
        try:
            is_chunked = self.probe()
        except DeclinedError as error:
            return str(error)
        cause = f'chunked_loss saves nothing, since the loss is no cross_entropy of "{self.name()}"'
        return None if is_chunked else cause

    def probe(self) -> bool:
        """One forward pass that keeps nothing, in which any other read of the logits raises."""
        workload = self.bench.workload
        self.bench.expect(FIRST_STEP_SECONDS)
        keep: Any = Tensor.detach if self.bench.survey.keeps_graph else shape_only
        with blaming(None), workload.leaving_no_trace(), ExitStack() as undo:
            guard = chunk_loss(workload.model, self.name() or True, undo, prepares=False)
            wrap_forward(workload.model, guard, undo)
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                return has_chunked_loss(workload.loss(*workload.batch))
