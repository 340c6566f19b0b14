"""How a step on a GPU differs from one on a CPU. None of this has been measured on a GPU.

Phantoms are always of the CPU, since PyTorch runs no backward pass for a device that is absent. So
the choices that it would make for CUDA are put in the place of those for the CPU.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import private
from ..devices.gpu import LIBRARY_BYTES, MIB, NCCL_BYTES
from .phantoms.shapes import flat, mapped

UNMEASURED = (
    "fused attention",
    "CUDA's autocast",
    "dropout's masks",
    "the temporaries of foreach optimizers",
    "the CUDA context",
    "NCCL's buffers",
    "cuBLAS's workspaces",
    "the allocator's rounding and slack",
)

CONTEXT_BYTES = 512 * MIB  # Before any kernel has loaded.
CUBLAS_BYTES = 2 * 32 * MIB  # A workspace for each pass's thread, of PyTorch's size for Hopper.
SEGMENT_BYTES = 20 * MIB  # What the allocator takes at once for tensors of 1 to 10 MiB.
# Of the tensors that stay, for rounding; and of those that come and go, for the gaps between them.
RESIDENT_SLACK, PASSING_SLACK = 0.01, 0.1

# By the documentation of `scaled_dot_product_attention`, which in 2.9 says that it does not.
EFFICIENT_GROUPS_QUERIES = torch.__version__ >= "2.16"

# Of what CUDA's autocast runs in float32 (ATen/autocast_mode.h), those that a CPU's leaves alone.
_WIDENED = (
    "acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal",
    "rsqrt", "sinh", "tan", "pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar", "softplus",
    "layer_norm", "rms_norm", "group_norm", "cosine_similarity", "dist", "pdist", "renorm",
    "logsumexp", "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
)  # fmt: skip
# These read 16 bits, and give float32 unless a type is named.
_WIDE_RESULTS = ("softmax.int", "log_softmax.int", "cumprod", "cumsum", "sum", "sum.dim_IntList")


def overheads(ranks: int, resident_bytes: int, tensor_bytes: int) -> dict[str, int]:
    """What comes on top of the tensors."""
    slack = RESIDENT_SLACK * resident_bytes + PASSING_SLACK * max(0, tensor_bytes - resident_bytes)
    return {
        "context": CONTEXT_BYTES + LIBRARY_BYTES + CUBLAS_BYTES + (NCCL_BYTES if ranks > 1 else 0),
        "slack": SEGMENT_BYTES + round(slack),
    }


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bfloat16, torch.float16)


def _widened(operation: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return operation(
            *mapped(lambda t: t.float() if _is_narrow(t) else t, Tensor, args), **kwargs
        )


def _with_wide_result(operation: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_narrow(args[0]) and not private.arguments_of(operation, args, kwargs).get("dtype"):
        kwargs["dtype"] = torch.float32
    with torch.autocast("cpu", enabled=False):
        return operation(*args, **kwargs)


def _dropout(tensor: Tensor, share: float, is_training: bool) -> Any:
    """It keeps a mask of booleans, where a CPU keeps one of floats."""
    return torch.native_dropout(tensor, share, True)[0] if is_training and share else tensor


def _unfused(query: Tensor, key: Tensor, value: Tensor, mask: Any, share: float) -> Tensor:
    """PyTorch's fallback, which holds all scores, and in at least float32."""
    wide, groups = torch.promote_types(query.dtype, torch.float32), query.shape[-3:-2]
    if groups and key.shape[-3] not in (1, groups[0]):
        key, value = (
            t.to(wide).repeat_interleave(groups[0] // t.shape[-3], -3) for t in (key, value)
        )
    scores = (query.to(wide) * 1.0) @ (key.to(wide).mT * 1.0)
    scores = (scores if mask is None else scores.add_(mask)).softmax(-1)
    return (_dropout(scores, share, True) @ value.to(wide)).to(query.dtype)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None,
    dropout_p: float = 0.0, is_causal: bool = False, **_: Any,
) -> Any:  # fmt: skip
    """Flash attention takes 16 bits and no mask. The memory-efficient kernel takes float32 and
    masks too. Both take dropout, and neither keeps any scores."""
    mask, width = attn_mask, query.shape[-1]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(mask, 0)
    with torch.autocast("cpu", enabled=False):
        if query.ndim != 4 or query.dtype == torch.float64:
            return _unfused(query, key, value, mask, dropout_p)
        is_flash = _is_narrow(query) and mask is None and value.shape[-1] == width <= 256
        if is_flash and torch.backends.cuda.flash_sdp_enabled():
            flash = private.operation_named("_scaled_dot_product_flash_attention")
            if width % 8:
                query, key, value = (F.pad(each, (0, -width % 8)) for each in (query, key, value))
            result = flash(query, key, value, dropout_p, is_causal)[0]
            return result[..., :width] if width % 8 else result
        is_aligned = width * query.itemsize % 16 == 0
        is_efficient = is_aligned and torch.backends.cuda.mem_efficient_sdp_enabled()
        if not is_efficient or (key.shape[1] != query.shape[1] and not EFFICIENT_GROUPS_QUERIES):
            return _unfused(query, key, value, mask, dropout_p)
        if mask is not None:
            mask = mask.expand(*query.shape[:3], key.shape[2])
        efficient = private.operation_named("_scaled_dot_product_efficient_attention")
        return efficient(query, key, value, mask, True, dropout_p, is_causal)[0]


def scratch_bytes(operation: Any, args: Any, _kwargs: dict[str, Any], _result: Any) -> int:
    """The backward pass of a fused attention adds up the queries' gradient in float32."""
    name = private.name_of(operation)
    is_attention = name.startswith("_scaled_dot_product") and name.endswith("_backward")
    return 4 * flat(args)[1].numel() if is_attention else 0


@contextmanager
def choosing_as_cuda() -> Iterator[None]:
    def kernels(wrap: Any, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: functools.partial(wrap, private.operation_named(name)) for name in names}

    autocast = kernels(_widened, _WIDENED) | kernels(_with_wide_result, _WIDE_RESULTS)
    fused: dict[str, Any] = {"dropout": _dropout, "scaled_dot_product_attention": _attention}
    with (
        torch.backends.mkldnn.flags(
            enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None
        ),  # Or an LSTM would be oneDNN's.
        private.replacing_kernels("AutocastCPU", autocast),
        private.replacing_kernels("AutogradCPU", fused),
    ):
        yield
