"""The cross-entropy of a product and its gradients, chunk by chunk.

With logits z, a target y, class weights w and a smoothing s over C classes, a row's loss is

    sum over c of t[c] * (logsumexp(z) - z[c]),  where t = (1 - s) * w[y] * onehot(y) + s / C * w,

and its gradient is sum(t) * softmax(z) - t. Nothing here waits for the device.
"""

import torch
from torch import Tensor

from .product import Factors, Product


class Gradients:
    """Those of a product's factors, added up over the chunks in at least float32."""

    def __init__(self, product: Product, wanted: list[bool]) -> None:
        self.sums = Factors(*(
            factor.new_zeros(factor.shape, dtype=product.wide_type) if is_wanted else None
            for factor, is_wanted in zip(product.factors, wanted, strict=True)
        ))  # fmt: skip

    def add(self, product: Product, rows: Tensor, states: Tensor, slopes: Tensor) -> None:
        """`slopes` is the gradient of those rows' logits, in the product's type."""
        hidden, weight, bias = self.sums
        if hidden is not None:
            part = torch.mm(slopes, product.factors.weight, out=torch.empty_like(states))
            hidden.view(-1, product.width).index_add_(0, rows, part.to(hidden.dtype))
        if bias is not None:
            bias += slopes.sum(0, dtype=bias.dtype)
        if weight is not None and weight.dtype == slopes.dtype:
            weight.addmm_(slopes.T, states)
        elif weight is not None:  # In strips no larger than the chunk, since each needs a copy.
            size = max(1, slopes.numel() // (2 * product.width))
            for strip, own in zip(weight.split(size), slopes.T.split(size), strict=True):
                strip.add_(torch.mm(own, states, out=states.new_empty(strip.shape)))


class CrossEntropy:
    """Of those `rows` of a product, with a class for each in `target`."""

    def __init__(
        self, rows: Tensor, target: Tensor, weights: Tensor | None, ignored: int, smoothing: float
    ) -> None:
        self.rows, self.weights, self.smoothing = rows, weights, smoothing
        self.counts = target != ignored  # [rows]
        self.target = target.where(self.counts, 0)

    def row_weights(self, dtype: torch.dtype) -> Tensor:
        """A mean divides by their sum."""
        if self.weights is None:
            return self.counts.to(dtype)
        return self.weights[self.target].to(dtype).where(self.counts, 0)

    def run(self, product: Product, scale: Tensor, gradients: Gradients | None) -> Tensor:
        """Each row's loss. Adds the gradients of `(scale * losses).sum()` to `gradients`."""
        product, wide = product.cast(), product.wide_type
        peaks = ((1 - self.smoothing) * self.row_weights(wide)).unsqueeze(1)  # [rows, 1]
        floor = peaks.new_full((product.classes,), self.smoothing / product.classes)
        floor = floor if self.weights is None else floor * self.weights.to(wide)
        masses = peaks + floor.sum()  # sum(t)
        # The scale of a mean over nothing is infinite, and still ignored rows have no gradient.
        scales = scale.to(wide).where(self.counts, 0).unsqueeze(1)
        losses = torch.empty_like(peaks)
        for place, states, logits in product.chunks(self.rows):
            target = self.target[place, None]
            values = logits.to(wide)
            # PyTorch's own kernel, for its rounding. A more exact sum over the classes would move
            # the gradients of a trained GPT-2 by a thousandth from those of the plain loop.
            torch.log_softmax(values, 1, out=values)
            expected = peaks[place] * values.gather(1, target)  # The sum of t[c] * log(p[c]).
            if self.smoothing:
                expected += torch.mv(values, floor).unsqueeze(1)
            losses[place] = -expected
            if gradients:
                values.exp_().mul_(scales[place] * masses[place])
                values.scatter_add_(1, target, -scales[place] * peaks[place])
                if self.smoothing:
                    values.addcmul_(scales[place], floor, value=-1)
                gradients.add(product, self.rows[place], states, logits.copy_(values))
            del values  # Before the next chunk's are made.
        return losses.squeeze(1).where(self.counts, 0)
