"""What one call of a traced module may hold outside its graphs. It is noted in the same way when
a plan is made and when it is followed, so that the two can be compared."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import private
from ..nested import tensors_in
from .tracing import given, nodes_since


def _bytes_of(tensors: Iterable[Tensor]) -> int:
    return sum(each.numel() * each.itemsize for each in set(tensors))


def largest_input(args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """Its elements. Of the model's own inputs, a mask or labels may come and go."""
    return max((each.numel() for each in tensors_in([args, kwargs])), default=0)


class Traffic:
    output_bytes = 0
    eager_operations = 0  # Those between the graphs that save tensors.

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.first, inputs = private.next_operation(), given(args, kwargs)
        self.input_bytes = _bytes_of(inputs)
        self.seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self.passed_bytes = 0
        self.note(inputs)
        self.passed_bytes = 0  # Of its graphs' other inputs, as across a graph break.

    def note(self, inputs: Iterable[Any]) -> None:
        for each in inputs:
            # A Python number may come as a tensor without axes, or not at all.
            is_dense = isinstance(each, Tensor) and each.layout == torch.strided and each.ndim > 0
            if (
                is_dense
                and not isinstance(each, nn.Parameter)
                and each.untyped_storage() not in self.seen
            ):
                self.seen.add(each.untyped_storage())
                self.passed_bytes += each.untyped_storage().nbytes()

    def end(self, results: Any) -> None:
        self.output_bytes = _bytes_of(each for each in tensors_in(results) if each.requires_grad)
        nodes = nodes_since(self.first, results)
        self.eager_operations = sum(not private.is_traced(n) and private.may_save(n) for n in nodes)
