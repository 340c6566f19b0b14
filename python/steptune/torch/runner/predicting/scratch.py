"""What a CPU's kernels take beside their results, for as long as they run.

These are the copies that follow from shapes, strides and types. The buffers of each thread in
oneDNN depend on the processor, and are left out.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import private
from . import recurrent
from .phantoms.shapes import flat
from .trying import tried_scratch_bytes


def _copied(*tensors: Tensor) -> int:
    return sum(each.nbytes for each in tensors if not each.is_contiguous())


def _promoted(args: Any, result: Any) -> int:
    """An operand of another type is converted whole, and so is a result in place."""
    tensors = [each for each in flat(args) if each.ndim]
    if len({each.dtype for each in tensors} | {each.dtype for each in flat(result)}) < 2:
        return 0
    common = tensors[0].dtype if tensors else torch.bool
    for each in tensors[1:]:
        common = torch.promote_types(common, each.dtype)
    if isinstance(result, Tensor) and result.is_floating_point():
        common = torch.promote_types(common, result.dtype)
    converted = [each for each in tensors if each.dtype != common]
    converted += [each for each in converted if each is result]
    return sum(each.numel() * common.itemsize for each in converted)


def _product(args: Any, _: Any) -> int:
    """BLAS needs rows or columns to be dense. A batch is copied a matrix at a time."""
    factors = [each for each in flat(args)[-2:] if 1 not in each.stride()[-2:]]
    return sum(each.shape[-2] * each.shape[-1] * each.itemsize for each in factors)


def _convolution(args: Any, result: Tensor) -> int:
    """oneDNN works on copies in a blocked layout, unless the channels come last."""
    image, weight = args[:2]
    if image.stride(1) == 1 and image.shape[1] > 1:
        return int(weight.nbytes)
    return int(max(image.nbytes + weight.nbytes, result.nbytes))


def _convolution_backward(args: Any, result: Any) -> int:
    gradient, image, weight, _, strides = args[:5]
    if image.stride(1) == 1 and image.shape[1] > 1:
        return int(weight.nbytes)
    spread = 2 * image.nbytes - weight.nbytes if max(strides) > 1 and result[0] is not None else 0
    return int(_copied(gradient) + max(gradient.nbytes + image.nbytes, weight.nbytes, spread))


def _tile(query: Tensor, key: Tensor) -> tuple[int, int]:
    """The queries and keys whose scores each thread of a fused attention holds at once."""
    queries = query.shape[-2]
    rows = 256 if queries >= 768 else 64 if queries >= 192 else 32
    return min(queries, rows), min(key.shape[-2], 512)


def _attention(args: Any, _: Any) -> int:
    rows, columns = _tile(*args[:2])
    narrow = 2 * columns if args[0].itemsize == 2 else 0
    return int(torch.get_num_threads() * rows * (4 * (columns + 2 + args[0].shape[-1]) + narrow))


def _attention_backward(args: Any, _: Any) -> int:
    """It holds scores and their gradients, and wants the heads of a token side by side."""
    rows, columns = _tile(*args[1:3])
    size = 12 if args[0].itemsize == 2 else 8
    return int(torch.get_num_threads() * rows * columns * size + _copied(args[0].transpose(1, 2)))


def _widened(args: Any, result: Tensor) -> int:
    """A mean of 16 bits, or a sum in another type, is taken of a copy."""
    return int(args[0].numel() * result.itemsize) if args[0].dtype != result.dtype else 0


_RULES: dict[str, Callable[[Any, Any], int]] = {
    "mm": _product,
    "addmm": _product,
    "bmm": _product,
    "baddbmm": _product,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_safe_softmax": lambda args, _: args[0].numel() + _copied(args[0]),  # Which are -inf.
    "_softmax": lambda args, _: _copied(args[0]),
    "_log_softmax": lambda args, _: _copied(args[0]),
    "_softmax_backward_data": lambda args, _: _copied(*args[:2]),
    "_log_softmax_backward_data": lambda args, _: _copied(*args[:2]),
    "native_layer_norm": lambda args, _: _copied(args[0]),
    "native_layer_norm_backward": lambda args, _: _copied(*args[:2]),
    "native_batch_norm_backward": lambda args, _: args[1].nbytes,
    "embedding_dense_backward": lambda args, _: _copied(args[0]),
    "sum": _widened,
    "mean": lambda args, result: (
        4 * args[0].numel() if result.itemsize == 2 else _widened(args, result)
    ),
}


# By the start of their names. PyTorch has many ways to run each, or leaves it to a library.
_TRIED = "convolution", "_fft_", "_embedding_bag", "_ctc_loss"


def scratch_bytes(operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    name = private.name_of(operation)
    if name.startswith(_TRIED) and not kwargs:
        tried = tried_scratch_bytes(operation, args, result)
        if tried is not None:
            return tried
    if name in (recurrent.FORWARD, recurrent.BACKWARD):
        sequences = (each for each in flat(args) if each.ndim == 3)
        return _copied(*sequences) + recurrent.scratch_bytes(operation, args)
    if name in _RULES:
        return _RULES[name](args, result)
    if torch.Tag.pointwise not in operation.tags or name.startswith(("masked_fill", "clone")):
        return 0
    return _promoted(args[1:] if name == "where" else args, result)
