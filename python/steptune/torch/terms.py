"""Reads from a loss's backward graph which sums and means it is made of, and what they divide by.

This costs nothing while the loss is computed, and works wherever that happens, also in the model.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from .nested import tensors_in
from .private import saved_by

_MEAN, _SUM = 1, 2  # ATen's codes for a reduction.
_FROM_MODEL = "steptune: the model's result"
_VALUE = "steptune: the value"
_CHUNKED = "ChunkedCrossEntropy"  # See chunking/graph.py.

# These only scale, add or convert losses.
_LINEAR = {
    "Add", "Sub", "Rsub", "Neg", "ToCopy", "Clone", "Alias", "View", "UnsafeView", "Squeeze",
    "Unsqueeze",
}  # fmt: skip
_OF_PENALTIES = _LINEAR | {
    "Stack", "Sum", "Mean", "Mul", "Pow", "Abs", "Sqrt", "Norm", "LinalgVectorNorm",
}  # fmt: skip


@dataclass(frozen=True)
class Term:
    """A `mean` divides by `divisor`, which is a number of elements unless it was `computed` from
    the batch. A `penalty` comes from the weights alone. The term is then multiplied by `factors`,
    which may or may not depend on the batch."""

    kind: Literal["mean", "sum", "penalty", "unknown"]
    operation: str
    divisor: float = math.nan
    computed: bool = False
    rounding: float = 1e-5  # Of the divisor, as a share.
    ignore_index: int | None = None
    class_weights: Tensor | None = None
    factors: tuple[float, ...] = ()
    value: float = math.nan  # Without the factors, if `note_value` has seen it.
    node: Any = field(default=None, compare=False, repr=False)  # Where it is reduced to a number.

    @property
    def is_weightless(self) -> bool:
        return 0 in self.factors

    def hides_divisor(self, rows: int) -> bool:
        """A factor of a sum may be what makes it a mean, and the other way round."""
        if self.kind == "mean":
            return rows > 1 and (rows in self.factors or self.divisor in self.factors)
        return self.kind == "unknown" or (self.kind == "sum" and bool(self.factors))


def note_value(result: Tensor) -> None:
    """The graph does not keep what its terms came to."""
    if result.grad_fn is not None and result.numel() == 1 and result.is_floating_point():
        result.grad_fn.metadata[_VALUE] = result.detach().clone()


def mark_results(results: Any) -> None:
    """Says where the model ends and the loss function begins."""
    for tensor in tensors_in(results):
        if tensor.grad_fn is not None:
            tensor.grad_fn.metadata[_FROM_MODEL] = True


def is_models_result(node: Any) -> bool:
    return _FROM_MODEL in node.metadata


def name_of(node: Any) -> str:
    return type(node).__name__.rstrip("0123456789").removesuffix("Backward")


def _below(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def _is_penalty(node: Any) -> bool:
    waiting, seen = [node], set()
    while waiting:
        node = waiting.pop()
        if name_of(node) != "AccumulateGrad" and node not in seen:
            seen.add(node)
            has_data = name_of(node) == "Mul" and len(_below(node)) == 1 and _factor(node) is None
            if name_of(node) not in _OF_PENALTIES or has_data or _FROM_MODEL in node.metadata:
                return False
            waiting += _below(node)
    return True


def _factor(node: Any) -> Any:
    """The other operand of a product or a quotient, if it is a single number."""
    value = saved_by(node, "other" if node.next_functions[0][0] is not None else "self")
    return None if isinstance(value, Tensor) and value.numel() != 1 else value


def _is_plain_sum(node: Any) -> bool:
    """Whether nothing between the model and this sum may have divided by the batch already."""
    waiting, seen = _below(node), set()
    while waiting:
        node = waiting.pop()
        if _FROM_MODEL not in node.metadata and node not in seen:
            seen.add(node)
            has_factor = name_of(node) == "Mul" and len(_below(node)) == 1
            if has_factor or name_of(node) in ("Div", "Mean", "AccumulateGrad"):
                return False
            waiting += _below(node)
    return True


def _by_count(operation: str, count: Tensor, **known: Any) -> Term:
    rounding = max(1e-5, torch.finfo(count.dtype).eps if count.is_floating_point() else 0)
    return Term("mean", operation, float(count), True, rounding, **known)


def _divided(node: Any) -> list[Term]:
    divisor, terms = _factor(node), _read(node.next_functions[0][0])
    # A Python number reaches the graph as a tensor that takes on the type of the other operand.
    is_computed = (
        isinstance(divisor, Tensor)
        and torch.result_type(divisor, torch.empty((), dtype=torch.int8)) == divisor.dtype
    )
    if len(terms) == 1 and (terms[0].kind == "sum" or terms[0].operation == "Sum"):
        kept = ("ignore_index", "class_weights", "factors", "node")
        if is_computed:
            mean = _by_count("Div", divisor, **{key: getattr(terms[0], key) for key in kept})
            return [replace(mean, value=terms[0].value / (mean.divisor or math.nan))]
        if _is_own_mean(node):
            return [_at(node, Term("mean", "Div", float(divisor)))]
    return _scaled(terms, 1 / float(divisor) if divisor else math.inf)


def _is_own_mean(node: Any) -> bool:
    """Whether it is PyTorch's own way to spell cross-entropy with probabilities for targets, or the
    "batchmean" of a KL divergence. Both divide by their rows."""
    names: list[str] = []
    while _below(node) and len(names) < 4:
        node = _below(node)[0]
        names.append(name_of(node))
    return names in (["Neg", "Sum", "Mul", "LogSoftmax"], ["Sum", "Sub", "Mul", "LogSoftmax"])


def _scaled(terms: list[Term], factor: float) -> list[Term]:
    return [replace(each, factors=(*each.factors, factor)) for each in terms]


def _chunked(node: Any) -> Term:
    divisor, class_weights, *_ = node.saved_tensors
    known = {"ignore_index": node.ignore_index, "class_weights": class_weights}
    if node.reduction == "mean":
        return _by_count(_CHUNKED, divisor, **known)
    return Term("sum" if node.reduction == "sum" else "unknown", _CHUNKED, **known)


def _reduced(node: Any) -> Term:
    name, reduction = name_of(node), saved_by(node, "reduction")
    if name == _CHUNKED:
        return _chunked(node)
    if name in ("NllLoss", "NllLoss2D"):
        known = {
            "ignore_index": saved_by(node, "ignore_index"),
            "class_weights": saved_by(node, "weight"),
        }
        if reduction == _MEAN:
            return _by_count(name, saved_by(node, "total_weight"), **known)
        return Term("sum" if reduction == _SUM else "unknown", name, **known)
    if name == "Mean":
        return Term("mean", name, saved_by(node, "self_sym_numel"))
    if name == "Sum":
        return Term("sum" if _is_plain_sum(node) else "unknown", name)
    if reduction == _MEAN and (values := saved_by(node, "self")) is not None:
        return Term("mean", name, values.numel())
    return Term("sum" if reduction == _SUM else "unknown", name)


def _at(node: Any, term: Term) -> Term:
    return replace(term, node=node, value=float(node.metadata.get(_VALUE, math.nan)))


def _read(node: Any) -> list[Term]:
    name, below = name_of(node), _below(node)
    if name == "AccumulateGrad" or _is_penalty(node):
        return [Term("penalty", name)]
    if name in ("Sum", "Mean") and name_of(below[0]) == "Stack":  # Of terms, or else of samples?
        return [_at(node, Term("unknown", "Stack"))]
    if name in _LINEAR or (name in ("Sum", "Mean") and saved_by(node, "self_sym_sizes") == ()):
        return [term for each in below for term in _read(each)]
    if name == "Mul" and len(below) == 1:
        return _scaled(_read(below[0]), float(_factor(node)))
    if name == "Div" and node.next_functions[0][0] is not None and len(below) == 1:
        return _divided(node)
    return [_at(node, _reduced(node))]


def terms_of(loss: Tensor) -> list[Term]:
    try:
        return _read(loss.grad_fn)
    except RecursionError:  # A thousand losses, added one by one.
        return [_at(loss.grad_fn, Term("unknown", "Add"))]


def nodes_from(start: Any, enters_model: bool = True) -> Iterator[Any]:
    """That node of a backward graph, and all that it leads to."""
    waiting, seen = [start], {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            yield node
            seen.add(node)
            waiting += _below(node) if enters_model or _FROM_MODEL not in node.metadata else ()


def has_chunked_loss(loss: Tensor) -> bool:
    return any(name_of(node) == _CHUNKED for node in nodes_from(loss.grad_fn))


def weights_beside_model(loss: Tensor) -> list[Tensor]:
    """Those that the loss reads itself, and not through the model's results."""
    nodes = nodes_from(loss.grad_fn, enters_model=False)
    return [node.variable for node in nodes if name_of(node) == "AccumulateGrad"]
