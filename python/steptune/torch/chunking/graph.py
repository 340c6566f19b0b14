"""The nodes of the backward graph, from a loss through the views of the logits to their layer.

The logits' gradient never exists whole either. A stand-in for it goes down the graph, and names the
losses that it comes from. So hooks and DistributedDataParallel see the graph that they expect, and
whatever would change that gradient on its way is refused instead of passed over.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import private
from .loss import CrossEntropy, Gradients
from .product import Factors, Product, Source, refusal

# What autograd and its users do to a tensor that they only pass on.
COPIES = ("alias", "detach", "clone", "view")


def shaped(shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A pattern for a tensor without memory."""
    return torch.empty((), dtype=dtype, device=device).expand(shape)


def is_copy(operation: Any, args: Any) -> bool:
    name = private.name_of(operation)
    return name in COPIES and (name != "view" or args[1] == list(args[0].shape))


class Share(NamedTuple):
    """A loss's share of the logits' gradient: that of `(scale * its rows' losses).sum()`."""

    loss: CrossEntropy
    scale: Tensor
    # At most one: the gradients that the forward pass made, and what they have yet to be multiplied
    # by. Whoever uses them takes them out, so that autograd need not copy them.
    prepared: list[tuple[Gradients, Tensor]]


class LazyGradient(private.Hollow):
    def __init__(self, _like: Tensor, layer: str, shares: list[Share]) -> None:
        self.layer, self.shares = layer, shares

    def __repr__(self) -> str:
        return f'<the gradient of the logits of "{self.layer}", which chunked_loss never stores>'

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first = private.name_of(func), args[0] if args else None
        if isinstance(first, cls) and is_copy(func, args):
            return cls(first, first.layer, first.shares)
        if name == "add" and not kwargs and all(isinstance(each, cls) for each in args):
            return cls(args[0], args[0].layer, args[0].shares + args[1].shares)
        layer = next((each.layer for each in args if isinstance(each, cls)), "the output layer")
        raise refusal(
            layer,
            f"{name or func} needs the whole gradient of the logits, as a hook on them may; "
            "leave that gradient alone",
        )


def _lazy(gradient: Tensor, layer: str) -> LazyGradient:
    if not isinstance(gradient, LazyGradient):
        raise refusal(layer, "the logits get a gradient that is not cross_entropy's; remove it")
    return gradient


class ChunkedView(torch.autograd.Function):
    """Of lazy logits. A loss knows its own rows, so their gradient has nothing to undo."""

    @staticmethod
    def forward(context: Any, logits: Tensor, layer: str, make: Callable[[], Tensor]) -> Tensor:
        context.set_materialize_grads(False)
        context.layer, context.pattern = layer, (logits.shape, logits.dtype, logits.device)
        return make()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> Any:
        if gradient is None:
            return None, None, None
        shares = _lazy(gradient, context.layer).shares
        return LazyGradient(shaped(*context.pattern), context.layer, shares), None, None


class ChunkedCrossEntropy(torch.autograd.Function):
    """terms.py reads `reduction`, `ignore_index` and the saved tensors of its node."""

    @staticmethod
    def forward(
        context: Any, logits: Tensor, source: Source, rows: Tensor, target: Tensor,
        weights: Tensor | None, ignore_index: int, smoothing: float, reduction: str, prepares: bool,
    ) -> Tensor:  # fmt: skip
        product = source.read("cross_entropy", is_training=logits.requires_grad)
        loss = CrossEntropy(rows, target, weights, ignore_index, smoothing)
        with product.without_autocast():
            count = loss.row_weights(product.wide_type).sum()
            divisor = count if reduction == "mean" else torch.ones_like(count)
            # The gradients of a single number are known now but for one factor. Making them while
            # each chunk is at hand saves computing it again. They are as large as the weight, so
            # only one of a step's losses does that.
            context.prepared = None
            if prepares and source.waiting is not None and not source.waiting:
                context.prepared = Gradients(product, source.wanted)
                source.waiting.add(context.prepared)
            losses = loss.run(product, 1 / divisor, context.prepared)
        context.save_for_backward(divisor, weights, rows, target)
        context.set_materialize_grads(False)
        context.layer, context.pattern = source.layer, (logits.shape, logits.dtype, logits.device)
        context.reduction, context.ignore_index = reduction, ignore_index
        context.smoothing = smoothing
        return losses if reduction == "none" else losses.sum() / divisor

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> Any:
        if gradient is None:
            return (None,) * 9
        if torch.is_grad_enabled():
            raise refusal(context.layer, "it has no second derivative; leave out create_graph")
        divisor, weights, rows, target = context.saved_tensors
        loss = CrossEntropy(rows, target, weights, context.ignore_index, context.smoothing)
        # A sum over no targets may have been divided by their number.
        made, context.prepared = context.prepared, None
        prepared = [(made, gradient.where(loss.counts.any(), 0))] if made else []
        share = Share(loss, gradient / divisor, prepared)
        return LazyGradient(shaped(*context.pattern), context.layer, [share]), *[None] * 8


class ChunkedLinear(torch.autograd.Function):
    """The output layer."""

    @staticmethod
    def forward(context: Any, source: Source, make: Callable[[], Tensor], *factors: Any) -> Tensor:
        context.save_for_backward(*factors)
        context.set_materialize_grads(False)
        context.layer, context.dtype = source.layer, source.dtype
        return make()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> Any:
        if gradient is None:
            return (None,) * 5
        shares, wanted = _lazy(gradient, context.layer).shares, list(context.needs_input_grad[2:])
        gradients, others = None, []
        for share in shares:
            if share.prepared and not gradients:
                gradients = _scaled(*share.prepared.pop())
            else:
                others.append(share)
                share.prepared.clear()
        if others:
            product = Product(context.layer, Factors(*context.saved_tensors), context.dtype)
            gradients = gradients or Gradients(product, wanted)
            with product.without_autocast():
                for share in others:
                    share.loss.run(product, share.scale, gradients)
        assert gradients
        sums = list(gradients.sums)
        if context.dtype == torch.float16:  # A GradScaler must see the plain loop's overflows.
            sums = [None if each is None else each.half() for each in sums]
        return None, None, *sums


def _scaled(gradients: Gradients, factor: Tensor) -> Gradients:
    for each in gradients.sums:
        if each is not None:
            each.mul_(factor)
    return gradients
