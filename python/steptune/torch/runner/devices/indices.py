"""Refuses an index that is out of range before a GPU meets it.

A CPU raises an exception for one. A GPU's kernel asserts, and the process can never use the GPU
again. That matters where the runner tries a model on batches that it has made up.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import private

_ALONG_DIM = {
    "gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_add", "index_copy",
}  # fmt: skip


def _ranges(name: str, given: dict[str, Any]) -> Iterator[tuple[Tensor, float, float]]:
    """Each tensor of indices, with the least and the most that it may hold."""
    if name in _ALONG_DIM:
        yield given["index"], 0, (given["self"].shape or (1,))[given["dim"]] - 1
    elif name == "embedding":
        yield given["indices"], 0, len(given["weight"]) - 1
    elif name in ("nll_loss_forward", "nll_loss2d_forward"):
        scores, labels = given["self"], given["target"]
        yield labels[labels != given["ignore_index"]], 0, scores.shape[min(1, scores.ndim - 1)] - 1
    elif name == "binary_cross_entropy":  # Probabilities are asserted like indices.
        yield from ((given[key], 0, 1) for key in ("self", "target"))
    elif name in ("index", "index_put"):
        sizes = iter(given["self"].shape)
        for index in given["indices"]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            covered = [next(sizes, 0) for _ in range(index.ndim if is_mask else 1)]
            if index is not None and not is_mask:
                yield index, -covered[0], covered[0] - 1


class CheckedIndices(private.TorchDispatchMode):
    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = private.name_of(func).removesuffix("_")
        for values, least, most in _ranges(name, private.arguments_of(func, args, kwargs)):
            if not ((values >= least) & (values <= most)).all():
                raise IndexError(f"{name} got a value outside {least} to {most}")
        return func(*args, **(kwargs or {}))
