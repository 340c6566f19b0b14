"""Keeps a few numbers of each output and gradient, so that none has to be kept whole."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .conditions import normals

_BUCKETS = 1021  # A prime, so that no row or column of a weight falls into one bucket.


@dataclass
class Sketch:
    """Sums of elements with random weights. They are linear in the tensor and keep its norm, so two
    sketches are about as far apart as their tensors (Charikar et al., 2002)."""

    sums: Tensor
    elements: int
    not_finite: int  # How many elements are left out for that.

    @classmethod
    def of(cls, tensor: Tensor) -> "Sketch":
        flat = tensor.detach().to_dense().flatten()
        flat = flat.to(torch.promote_types(flat.dtype, torch.float32))
        not_finite = flat.numel() - int(flat.isfinite().sum())
        if not_finite:
            flat = flat.nan_to_num(0, 0, 0)
        rows, rest = divmod(flat.numel(), _BUCKETS)
        generator = torch.Generator().manual_seed(0)
        weights = (torch.randint(-150, 150, (rows,), generator=generator, device="cpu") + 0.5) / 200
        weights = (weights + weights.sign() / 2).to(flat)  # None is near 0, which would hide a row.
        sums = weights @ flat[rest:].view(rows, _BUCKETS)
        sums[:rest] += flat[:rest]
        return cls(sums.cpu().double(), flat.numel(), not_finite)

    @property
    def norm(self) -> float:
        return float(self.sums.norm())


@dataclass
class Outcome:
    outputs: dict[int, Sketch]
    gradients: dict[str, Sketch]  # Of the weights that one reaches.


def differentiate(
    outputs: Mapping[int, Tensor], weights: Sequence[tuple[str, Tensor]], scale: float
) -> Outcome:
    """Of the outputs' product with seeded random numbers. Each gradient goes once it is there."""
    outcome = Outcome({number: Sketch.of(each) for number, each in outputs.items()}, {})

    def take(name: str, weight: Tensor) -> None:
        if weight.grad is None:  # A custom backward pass may give none.
            return
        sketch, weight.grad = Sketch.of(weight.grad), None
        if earlier := outcome.gradients.get(name):  # Reentrant checkpoints deliver in parts.
            sketch.sums += earlier.sums
            sketch.not_finite += earlier.not_finite
        outcome.gradients[name] = sketch

    ends = {number: each for number, each in outputs.items() if each.requires_grad}
    with ExitStack() as undo:
        for name, weight in weights:
            if weight.requires_grad:
                undo.enter_context(weight.register_post_accumulate_grad_hook(partial(take, name)))
        torch.autograd.backward(
            list(ends.values()),
            [normals(each.shape, str(n)).mul_(scale).to(each) for n, each in ends.items()],
        )
    return outcome
