"""The size of the logits' gradient, for the report on gradient flow. It waits for the device."""

import copy
from typing import Any

import torch
from torch import Tensor

from .graph import LazyGradient
from .product import FEWEST_ROWS, Product, Source


class _Stretch:
    """The gradient of some rows of the logits, to which several losses may add."""

    def __init__(self, product: Product, start: int, rows: int) -> None:
        self.start = start
        self.sum = torch.zeros(
            rows, product.classes, dtype=product.wide_type, device=product.device
        )

    def add(self, _product: Product, rows: Tensor, _states: Tensor, slopes: Tensor) -> None:
        self.sum.index_add_(0, rows - self.start, slopes.to(self.sum.dtype))


@torch.no_grad()
def squared_gradient_norm(source: Source, gradient: LazyGradient) -> float:
    product, total = source.read("the probe of gradient flow").cast(), 0.0
    count = product.factors.hidden.numel() // product.width
    for start in range(0, count, FEWEST_ROWS):
        stretch: Any = _Stretch(product, start, FEWEST_ROWS)
        for share in gradient.shares:
            loss, rows = copy.copy(share.loss), share.loss.rows
            own = (rows >= start) & (rows < start + FEWEST_ROWS)
            loss.rows, loss.counts, loss.target = rows[own], loss.counts[own], loss.target[own]
            with product.without_autocast():
                loss.run(product, share.scale.expand(rows.shape)[own], stretch)
        total += float(torch.linalg.vector_norm(stretch.sum, dtype=torch.float64)) ** 2
    return total
