"""ONNX's operators in PyTorch, as far as the exporter writes them and steptune reads them.

Each takes its inputs by position and its attributes by name, as of opset 18 and later. A tuple is
several outputs, and a list is a sequence. docs/reference/onnx.md has the gradients at kinks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import layers
from .marks import DOMAIN, STOP

# By their numbers in ONNX's TensorProto.
DTYPES = {
    1: torch.float32, 2: torch.uint8, 3: torch.int8, 5: torch.int16, 6: torch.int32, 7: torch.int64,
    9: torch.bool, 10: torch.float16, 11: torch.float64, 12: torch.uint32, 13: torch.uint64,
    16: torch.bfloat16,
}  # fmt: skip


def _constant(**attributes: Any) -> Tensor:
    ((name, value),) = attributes.items()
    if name == "value":
        return value
    return torch.tensor(value, dtype=torch.float32 if "float" in name else torch.int64)


def _filled(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(shape.tolist())


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: Any) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    product = given.get("alpha", 1) * product
    return product if c is None else product + given.get("beta", 1) * c


def _folding(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(function, inputs)


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    """`function` drops the axes."""

    def reduce(
        x: Tensor, axes: Tensor | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        listed = [] if axes is None else axes.flatten().tolist()
        if not listed and noop_with_empty_axes:
            return x
        dims = sorted({axis % x.dim() for axis in listed or range(x.dim())}) if x.dim() else []
        y = function(x, dims) if dims else function(x[None], [0])
        kept = [1 if axis in dims else size for axis, size in enumerate(x.shape)]
        y = y if x.is_floating_point() else y.to(x.dtype)
        return y.reshape(kept) if keepdims else y

    return reduce


def _product(x: Tensor, dims: list[int]) -> Tensor:
    return functools.reduce(torch.prod, reversed(dims), x)


def _arg_extremum(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def find(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return find


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    dim = int(axis)
    sums = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    return (sums - x if exclusive else sums).to(x.dtype)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = enumerate(shape.tolist())
    return x.reshape([x.shape[axis] if n == 0 and not allowzero else n for axis, n in sizes])


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    rank = x.dim() + axes.numel()
    return functools.reduce(torch.unsqueeze, sorted((axes.flatten() % rank).tolist()), x)


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    axes = range(len(starts)) if axes is None else axes.tolist()
    steps = [1] * len(starts) if steps is None else steps.tolist()
    for start, end, axis, step in zip(starts.tolist(), ends.tolist(), axes, steps, strict=True):
        taken = range(x.shape[axis])[start:end:step]
        if step == 1:
            x = x.narrow(axis, taken.start, len(taken))
        else:
            x = x.index_select(axis, torch.tensor(taken, dtype=torch.int64))
    return x


def _split(x: Tensor, sizes: Any = None, axis: int = 0, num_outputs: int = 1) -> Any:
    return x.split(-(-x.shape[axis] // num_outputs) if sizes is None else sizes.tolist(), axis)


def _split_to_sequence(x: Tensor, sizes: Any = None, axis: int = 0, keepdims: int = 1) -> Any:
    if sizes is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(sizes.tolist(), axis))


def _insert(items: list[Tensor], x: Tensor, place: Any = None) -> list[Tensor]:
    at = len(items) if place is None else int(place)
    return [*items[:at], x, *items[at:]]


def _from_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.dim()
    taken = x.index_select(axis, _from_start(indices, x.shape[axis]).flatten())
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(size).view(-1, *[1] * (indices.dim() - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.unbind(-1))]


def _scatter(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    indices = _from_start(indices, x.shape[axis])
    updates = updates[tuple(map(slice, indices.shape))]
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    name = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduction]
    return x.scatter_reduce(axis, indices, updates, name)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    outer = x.shape[: indices.shape[-1]]
    rows = x.reshape(math.prod(outer), math.prod(x.shape[len(outer) :]))
    places = torch.arange(len(rows)).view(outer)[indices.unbind(-1)].reshape(-1, 1)
    places = places.expand(-1, rows.shape[1])
    return _scatter(rows, places, updates.reshape(places.shape), 0, reduction).reshape(x.shape)


def _pad(
    x: Tensor, pads: Tensor, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Tensor:
    axes = range(x.dim()) if axes is None else axes.tolist()
    for axis, (before, after) in zip(axes, pads.view(2, -1).T.tolist(), strict=True):
        if before == after == 0:
            continue
        size = x.shape[axis]
        places = torch.arange(-before, size + after)
        if mode == "reflect":
            x = x.index_select(axis, size - 1 - (places % (2 * size - 2) - (size - 1)).abs())
        else:
            x = x.index_select(axis, places % size if mode == "wrap" else places.clamp(0, size - 1))
        if mode == "constant":
            inside = ((places >= 0) & (places < size)).view(-1, *[1] * (~axis % x.dim()))
            x = torch.where(inside, x, x.new_zeros(()) if value is None else value.reshape(()))
    return x


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    hot = _from_start(indices, int(depth))[..., None] == torch.arange(int(depth))
    return torch.where(hot, values[1], values[0]).movedim(-1, axis)


def _compress(x: Tensor, kept: Tensor, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, kept.nonzero()[:, 0])


def _dropout(x: Tensor, ratio: Any = 0.5, training: Any = False, seed: int = 0) -> Any:
    rate = float(ratio) if training else 0
    kept = torch.rand(x.shape) < 1 - rate
    return x * kept / (1 - rate), kept


def _uniform(shape: Any, low: float = 0, high: float = 1, dtype: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(list(shape))


def _normal(shape: Any, mean: float = 0, scale: float = 1, dtype: int = 1) -> Tensor:
    return mean + scale * torch.randn(list(shape))


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """With the program's gradient on the bounds."""
    if low is not None and not low.requires_grad and not low.any():
        return x.relu() if high is None else x.relu().minimum(high)
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


def _is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log "
    "MatMul Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"
)

OPERATORS: dict[str, Callable[..., Any]] = {
    f"{DOMAIN}.{STOP}": Tensor.detach,
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    # Arithmetic and logic
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Pow": lambda a, b: a.pow(b) if a.is_floating_point() else a.pow(b).to(a.dtype),
    "Max": _folding(torch.maximum),
    "Min": _folding(torch.minimum),
    "Sum": _folding(torch.add),
    "Clip": _clip,
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "IsInf": _is_inf,
    **dict.fromkeys(("And", "BitwiseAnd"), torch.bitwise_and),
    **dict.fromkeys(("Or", "BitwiseOr"), torch.bitwise_or),
    **dict.fromkeys(("Xor", "BitwiseXor"), torch.bitwise_xor),
    **dict.fromkeys(("Not", "BitwiseNot"), torch.bitwise_not),
    "Cast": lambda x, to, saturate=1: x.to(DTYPES[to]),
    "CastLike": lambda x, like, saturate=1: x.to(like.dtype),
    # Activations
    "Celu": F.celu,
    "Elu": F.elu,
    "Gelu": F.gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Mish": F.mish,
    "PRelu": lambda x, slope: torch.where(x > 0, x, slope * x),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * F.elu(x, alpha),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Swish": lambda x, alpha=1: x * (alpha * x).sigmoid(),
    # Products and reductions
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *inputs),
    "Gemm": _gemm,
    "ArgMax": _arg_extremum(torch.argmax),
    "ArgMin": _arg_extremum(torch.argmin),
    "CumSum": _cumulative_sum,
    "ReduceL1": _reduction(lambda x, dims: x.abs().sum(dims)),
    "ReduceL2": _reduction(lambda x, dims: torch.linalg.vector_norm(x, dim=dims)),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: (*x.topk(int(k), axis, bool(largest)),),
    # Random numbers
    "Bernoulli": lambda p, dtype=1: (torch.rand(p.shape) < p).to(DTYPES[dtype]),
    "Dropout": _dropout,
    "RandomNormal": _normal,
    "RandomNormalLike": lambda x, **given: _normal(x.shape, **given),
    "RandomUniform": _uniform,
    "RandomUniformLike": lambda x, **given: _uniform(x.shape, **given),
    # Constants
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "EyeLike": lambda x, k=0, dtype=0: x.new_ones(x.shape, dtype=DTYPES.get(dtype)).tril(k).triu(k),
    "Identity": lambda x: x,
    "Range": lambda a, b, step: torch.arange(a.item(), b.item(), step.item(), dtype=a.dtype),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    # Views and indexing
    "Compress": _compress,
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": _gather,
    "GatherElements": lambda x, at, axis=0: x.gather(axis, _from_start(at, x.shape[axis])),
    "GatherND": _gather_nd,
    "NonZero": lambda x: x.nonzero().T,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Tile": lambda x, counts: x.repeat(counts.tolist()),
    "Transpose": lambda x, perm=None: x.permute([*(perm or reversed(range(x.dim())))]),
    "Trilu": lambda x, k=0, upper=1: x.triu(int(k)) if upper else x.tril(int(k)),
    "Unsqueeze": _unsqueeze,
    # Sequences
    "ConcatFromSequence": lambda xs, axis, new_axis=0: [torch.cat, torch.stack][new_axis](xs, axis),
    "SequenceAt": lambda items, place: items[int(place)],
    "SequenceConstruct": lambda *items: list(items),
    "SequenceEmpty": lambda dtype=1: [],
    "SequenceInsert": _insert,
    "SequenceLength": lambda items: torch.tensor(len(items)),
    "SplitToSequence": _split_to_sequence,
    **layers.OPERATORS,
}
