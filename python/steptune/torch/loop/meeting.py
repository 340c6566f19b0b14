"""Finds in a loss's backward graph a table of every sample against every other, as contrastive
losses have. Microbatches would compare each sample only with those of its own part."""

from typing import Any

from torch import Tensor

from ..private import saved_by
from ..terms import name_of, nodes_from

_LAYERS = ("Addmm", "Mm", "Convolution", "Embedding")


def _comes_from_a_layer(node: Any) -> bool:
    """Otherwise it is a weight, however it was scaled or normalised."""
    return any(name_of(each) in _LAYERS for each in nodes_from(node))


def compares_samples(loss: Tensor, rows: int) -> bool:
    """The table may hold two views of each sample, as in SimCLR."""
    for node in nodes_from(loss.grad_fn) if rows > 1 else ():
        if name_of(node) == "Mm":
            sizes = saved_by(node, "self_sym_sizes"), saved_by(node, "mat2_sym_sizes")
            is_table = all(sizes) and sizes[0][0] == sizes[1][1] and sizes[0][0] in (rows, 2 * rows)
            if is_table and all(_comes_from_a_layer(each) for each, _ in node.next_functions):
                return True
    return False
