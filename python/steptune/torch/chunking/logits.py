"""Logits that have a shape, a type and a place in the backward graph, but no memory."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import private
from ..nested import tensors_in
from .graph import ChunkedCrossEntropy, ChunkedLinear, ChunkedView, is_copy, shaped
from .layout import Layout
from .product import Product, Source, autocast_type, refusal

_RESHAPES = {
    "view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze",
}  # fmt: skip
_MOVES = {"transpose", "swapaxes", "swapdims", "permute", "movedim", "moveaxis", "t", "T", "mT"}
_CASTS = {"to", "type", "type_as", "float", "double", "bfloat16", "half"}
# These would reach for the memory without asking `__torch_dispatch__`.
_RAW_READS = {
    "numpy", "tolist", "__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__", "data_ptr",
}  # fmt: skip


class _UnsuitedError(Exception):
    """An operation needs the logits whole, at least with these arguments."""


class LazyLogits(private.Hollow):
    def __init__(self, _like: Tensor, source: Source, places: Layout) -> None:
        self.source, self.places = source, places

    def __repr__(self) -> str:
        return (
            f'<logits of "{self.source.layer}", of shape {list(self.shape)} and type {self.dtype}, '
            "which chunked_loss never stores>"
        )

    @classmethod
    @torch.compiler.disable  # The compiler stops at each use, and so leaves the logits lazy.
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", str(func))
        name = func.__self__.__name__ if name == "__get__" else name  # A property.
        try:
            with private.without_subclass_functions():
                return _answer(name, func, args, kwargs or {})
        except _UnsuitedError:
            raise _needs_them_whole(name.strip("_"), (args, kwargs)) from None

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], cls) and is_copy(func, args):
            return cls(args[0], args[0].source, args[0].places)
        raise _needs_them_whole(private.name_of(func) or str(func), (args, kwargs))


def lazy_logits(product: Product, waiting: weakref.WeakSet[Any] | None) -> Tensor:
    source, sizes = Source(product, waiting), product.factors.hidden.shape[:-1]
    rows = torch.arange(sizes.numel(), device=product.device).view(*sizes, 1)
    make = _maker(source, Layout(rows, len(sizes), product.classes), product.dtype)
    logits: Tensor = ChunkedLinear.apply(source, make, *product.factors)
    return logits


def _maker(source: Source, places: Layout, dtype: torch.dtype) -> Callable[[], Tensor]:
    return lambda: LazyLogits(shaped(places.shape(), dtype, places.rows.device), source, places)


def _view(logits: LazyLogits, places: Layout | None, dtype: torch.dtype | None = None) -> Tensor:
    if places is None:
        raise _UnsuitedError
    make = _maker(logits.source, places, dtype or logits.dtype)
    view: Tensor = ChunkedView.apply(logits, logits.source.layer, make)
    return view


def _cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None,
    ignore_index: int = -100, reduce: Any = None, reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    if not isinstance(input, LazyLogits) or (size_average, reduce) != (None, None):
        raise _UnsuitedError
    source, (rows, axis, classes) = input.source, input.places
    if target.is_floating_point():
        raise refusal(source.layer, "cross_entropy gets probabilities; give it numbers of classes")
    if axis != min(1, rows.ndim - 1) or target.shape != rows.squeeze(axis).shape:
        raise refusal(
            source.layer,
            f"cross_entropy gets targets of shape {list(target.shape)} for logits of shape "
            f"{list(input.shape)}, whose classes lie along axis {axis}; they must lie along axis 1",
        )
    if weight is not None and (weight.shape != (classes,) or weight.requires_grad):
        raise refusal(source.layer, f"cross_entropy needs {classes} fixed weights for its classes")
    if reduction not in ("mean", "sum", "none") or not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy cannot take {reduction=} with {label_smoothing=}")
    # The gradients of a second run, for a checkpoint around the loss, would never be used.
    trains = torch.is_grad_enabled() and input.requires_grad and not private.is_in_backward()
    loss: Tensor = ChunkedCrossEntropy.apply(
        input, source, rows.flatten(), target.flatten().long(), weight, ignore_index,
        label_smoothing, reduction, trains and reduction != "none",
    )  # fmt: skip
    loss = loss.view(target.shape) if reduction == "none" else loss
    return loss.to(torch.float32 if autocast_type(input.dtype, input.device) else input.dtype)


def _argmax(input: LazyLogits, dim: int | None = None, keepdim: bool = False, **more: Any) -> Any:
    rows, axis, _ = input.places
    if more.get("axis", dim) not in (axis, axis - rows.ndim) or set(more) - {"axis"}:
        raise _UnsuitedError
    best = input.source.argmax(rows.flatten()).view(rows.shape)
    return best if keepdim else best.squeeze(axis)


def _cast(logits: LazyLogits, convert: Callable[[Tensor], Any]) -> Any:
    one = convert(torch.empty((1,) * logits.ndim, dtype=logits.dtype, device=logits.device))
    if not isinstance(one, Tensor):  # `type()` without an argument.
        return one
    # The loss is computed in at least float32, so only a cast that loses nothing can be left out.
    exact = (logits.source.dtype, torch.float32, torch.float64)
    if one.device != logits.device or one.dtype not in exact:
        raise _UnsuitedError
    return logits if one.dtype == logits.dtype else _view(logits, logits.places, one.dtype)


def _answer(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func is F.cross_entropy:
        return _cross_entropy(*args, **kwargs)
    if name in _RAW_READS:
        raise _UnsuitedError
    if "input" in kwargs:
        args, kwargs = (kwargs["input"], *args), {k: v for k, v in kwargs.items() if k != "input"}
    logits = args[0] if args else None
    if not isinstance(logits, LazyLogits):
        return func(*args, **kwargs)

    def on(other: Tensor) -> Any:
        return func(other, *args[1:], **kwargs)

    if name in _RESHAPES:
        result = on(torch.empty(logits.shape, dtype=logits.dtype, device="meta"))
        is_same_type = result.dtype == logits.dtype
        return _view(logits, logits.places.reshaped(result.shape) if is_same_type else None)
    if name in _MOVES:
        return _view(logits, logits.places.moved(on))
    if name == "__getitem__":
        return _view(logits, logits.places.indexed(args[1]))
    if name in ("contiguous", "clone"):
        return _view(logits, logits.places)
    if name in _CASTS:
        return _cast(logits, on)
    if name.startswith("new_"):
        return on(torch.empty(0, dtype=logits.dtype, device=logits.device))
    if name == "argmax":
        return _argmax(*args, **kwargs)
    return on(logits)  # If that needs any values, it comes to `__torch_dispatch__`.


def _needs_them_whole(operation: str, arguments: Any) -> Exception:
    lazy = (each for each in tensors_in(arguments) if isinstance(each, LazyLogits))
    return refusal(
        next(lazy).source.layer,
        f"{operation} needs the logits whole. Only cross_entropy and argmax may read them, after "
        "views that keep each row's classes together; for anything else, call the model under "
        "torch.no_grad()",
    )
