"""Selective recomputation: a first run keeps the results of matmuls, convolutions and attention,
and the second is handed them in the same order."""

from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import private
from .nested import map_tensors, tensors_in
from .samples import Samples

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "convolution", "_convolution"}


def names_product(name: str) -> bool:
    return name in _PRODUCTS or name.startswith("_scaled_dot_product_")


def is_product(operation: Any, args: Any, kwargs: Any) -> bool:
    name = private.name_of(operation)
    if name.startswith("_scaled_dot_product_"):
        # Skipping an attention that draws random numbers would shift those of later dropouts.
        return not private.arguments_of(operation, args, kwargs).get("dropout_p")
    return name in _PRODUCTS and not private.written_by(operation)


def _storages(value: Any) -> set[int]:
    return {
        id(each.untyped_storage()) for each in tensors_in(value) if each.layout == torch.strided
    }


class Product(NamedTuple):
    operation: Any
    result: Any  # None if it has been overwritten since.
    storages: set[int]
    saved_before: int  # How many tensors the run had saved for the backward pass by then.


class _Mode(private.TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


class Keeping(_Mode):
    """For the first run."""

    def __init__(self, samples: Samples) -> None:
        super().__init__()
        self.samples = samples
        self.products: list[Product] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if names := private.written_by(func):
            given = private.arguments_of(func, args, kwargs)
            written = _storages([given.get(name) for name in names])
            self.products = [
                each._replace(result=None) if each.storages & written else each
                for each in self.products
            ]
        result = func(*args, **(kwargs or {}))
        if is_product(func, args, kwargs):
            self.samples.add_factors(tensors_in(args))
            kept = map_tensors(lambda _, tensor: Tensor.detach(tensor), result)
            self.products.append(Product(func, kept, _storages(result), len(self.samples.kinds)))
        return result

    def needed(self) -> deque[Product]:
        """A second run ends with the last tensor that is saved, and needs no product after that."""
        return deque(each for each in self.products if each.saved_before < len(self.samples.kinds))


class Replaying(_Mode):
    """Hands each product out once. After that, it is computed."""

    def __init__(self, products: deque[Product], samples: Samples) -> None:
        super().__init__()
        self.products, self.samples = products, samples

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.products and is_product(func, args, kwargs):
            self.samples.add_factors(tensors_in(args))
            product = self.products.popleft()
            if product.operation is not func:
                self.products.clear()
            elif product.result is not None:
                return product.result
        return func(*args, **(kwargs or {}))
