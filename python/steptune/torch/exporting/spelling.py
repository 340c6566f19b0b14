"""Operations whose gradient is not that of their ONNX form, written out in others whose is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .errors import refusal
from .marks import stop, with_gradient_of


def _embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    rows = torch.embedding(weight, indices, -1, False, sparse)
    if scale_grad_by_freq:
        flat = indices.flatten().long()
        ones = torch.ones(flat.shape, device=flat.device)
        counts = torch.zeros(len(weight), device=flat.device).scatter_add(0, flat, ones)
        shares = rows / torch.embedding(counts[:, None], indices)
        rows = with_gradient_of(rows, shares.to(rows.dtype))
    if padding_idx >= 0:
        rows = torch.where((indices == padding_idx).unsqueeze(-1), stop(rows), rows)
    return rows


def _functional_embedding(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if options["max_norm"] is not None:  # It writes to the table, which only a copy survives.
        return F.embedding(indices, weight, **options)
    padding = -1 if options["padding_idx"] is None else options["padding_idx"] % len(weight)
    return _embedding(weight, indices, padding, options["scale_grad_by_freq"], options["sparse"])


def _embedding_bag(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """The exporter skips padding by a branch on each token, which steptune cannot follow."""
    if options["scale_grad_by_freq"]:
        raise refusal("an EmbeddingBag has scale_grad_by_freq, which a file cannot hold")
    if options["padding_idx"] is None or indices.dim() != 2:
        return F.embedding_bag(indices, weight, **options)
    rows = torch.embedding(weight, indices)  # [bags, tokens, width]
    counts = (indices != options["padding_idx"] % len(weight)).unsqueeze(-1)
    if options["per_sample_weights"] is not None:
        rows = rows * options["per_sample_weights"].unsqueeze(-1)
    if options["mode"] == "max":
        largest = _extremum(torch.max, rows.where(counts, -torch.inf), 1).values
        return largest.where(counts.any(1), 0)
    sums = rows.where(counts, 0).sum(1)
    return sums if options["mode"] == "sum" else sums / counts.sum(1).clamp(min=1)


def _extremum(find: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Of equal elements, `max(dim)` trains the first. ReduceMax trains all, as `amax` does."""
    found = find(*args, **kwargs)
    given = dict(zip(("input", "dim"), args, strict=False)) | kwargs
    if isinstance(found, Tensor) or given["input"].dim() == 0:  # There is no axis to search.
        return found
    x, dim = given["input"], given["dim" if "dim" in given else "axis"]
    places = found.indices if found.indices.dim() == x.dim() else found.indices.unsqueeze(dim)
    # A mask, since steptune could not cut a gather into microbatches.
    along = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (~dim % x.dim()))
    values = x.where(along == places, 0).sum(dim, keepdim=found.values.dim() == x.dim())
    return type(found)((values, found.indices))


def _clamp_passes_on_bounds() -> bool:
    """Whether a value that lies on a bound gets a gradient. Releases of PyTorch differ."""
    with torch.inference_mode(False), torch.enable_grad():
        zero = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(zero.clamp(min=0), zero)[0])


_CLAMP_PASSES = _clamp_passes_on_bounds()


def _within(x: Tensor, low: float | None, high: float | None, passes: bool) -> Tensor:
    if low is not None:
        x = x.masked_fill(x < low if passes else x <= low, low)
    if high is not None:
        x = x.masked_fill(x > high if passes else x >= high, high)
    return x


def _clamp(clamp: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """The exporter writes Max and Min, which give a value on a bound half of its gradient."""
    name = clamp.__name__
    bounds = ("max",) if "max" in name else ("min", "max")
    given = dict(zip(("input", *bounds), args, strict=False)) | kwargs
    x, low, high = given["input"], given.get("min"), given.get("max")
    if "out" in given or isinstance(low, Tensor) or isinstance(high, Tensor):
        return clamp(*args, **kwargs)
    y = _within(x, low, high, _CLAMP_PASSES)
    return x.copy_(y) if name.endswith("_") else y


def _hardtanh(x: Tensor, min_val: float, max_val: float, inplace: bool) -> Tensor:
    if (min_val, max_val) == (0, 6):  # steptune takes this Clip for ReLU6, and has kernels for it.
        return F.hardtanh(x, min_val, max_val, inplace)
    y = _within(x, min_val, max_val, passes=False)
    return x.copy_(y) if inplace else y


def _gumbel_softmax(logits: Tensor, **options: Any) -> Tensor:
    noise = -torch.empty_like(logits).exponential_().log()
    soft = ((logits + noise) / options["tau"]).softmax(options["dim"])
    if not options["hard"]:
        return soft
    chosen = soft.argmax(options["dim"], keepdim=True)
    return with_gradient_of(torch.zeros_like(soft).scatter(options["dim"], chosen, 1.0), soft)


SPELLED_OUT: dict[Any, Callable[..., Tensor]] = {
    torch.embedding: _embedding,
    F.embedding: _functional_embedding,
    F.embedding_bag: _embedding_bag,
    F.gumbel_softmax: _gumbel_softmax,
    F.hardtanh: _hardtanh,
    **{
        clamp: partial(_clamp, clamp)
        for owner in (torch, Tensor)
        for name in ("clamp", "clip", "clamp_min", "clamp_max")
        for clamp in (getattr(owner, name), getattr(owner, name + "_"))
    },
    **{find: partial(_extremum, find) for find in (torch.max, torch.min, Tensor.max, Tensor.min)},
}
