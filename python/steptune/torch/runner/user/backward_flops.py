"""Counts the work of a backward pass from the forward pass alone, which needs far less memory.

A product's backward pass repeats its work once for each factor that needs a gradient. A frozen
weight needs none, and nor does anything that was computed without a trained one.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ... import private
from ...nested import tensors_in

_ADDEND_FIRST = {"addmm", "baddbmm"}


def _storages(value: Any) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in tensors_in(value) if each.layout == torch.strided]


class BackwardFlops(private.TorchDispatchMode):
    """Enter it within `counter`."""

    supports_higher_order_operators = True

    def __init__(self, counter: FlopCounterMode, trained: Iterable[Tensor]) -> None:
        super().__init__()
        self.counter, self.total = counter, 0
        self.derived = WeakSet(_storages(list(trained)))  # By memory, which views share.

    def needs_gradient(self, value: Any) -> bool:
        return any(each in self.derived for each in _storages(value))

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = self.counter.get_total_flops()
        result = func(*args, **(kwargs or {}))
        if self.needs_gradient((args, kwargs)):
            name = private.name_of(func)
            factors = args[1:3] if name in _ADDEND_FIRST else args[:2]
            repeats = 2 if "attention" in name else sum(map(self.needs_gradient, factors))
            self.total += repeats * (self.counter.get_total_flops() - before)
            floats = [each for each in tensors_in(result) if each.is_floating_point()]
            self.derived.update(_storages(floats))
        return result
