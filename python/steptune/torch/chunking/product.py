"""The output layer's product, kept as its factors and computed a few rows at a time."""

import math
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import private
from ..plan import PlanError
from ..samples import Marks

# Each chunk reads the whole weight, and adds to its whole gradient. With fewer rows that would take
# longer than the arithmetic, and more rows gain no speed.
CHUNKS, FEWEST_ROWS, MOST_ROWS = 8, 64, 1024


def refusal(layer: str, cause: str) -> PlanError:
    return PlanError(
        f'chunked_loss cannot be used at "{layer}": {cause}. Otherwise take it out of the plan'
    )


def autocast_type(dtype: torch.dtype, device: torch.device) -> torch.dtype | None:
    """What autocast would now make of a factor of that type, or None if it leaves it alone."""
    if dtype == torch.float64 or not torch.is_autocast_enabled(device.type):
        return None
    return torch.get_autocast_dtype(device.type)


class Factors(NamedTuple):
    """Or their gradients, where these are wanted."""

    hidden: Any  # [..., width]
    weight: Any  # [classes, width]
    bias: Any  # [classes], or None


class Product:
    """`factors.hidden @ factors.weight.T + factors.bias`, computed in `dtype`."""

    def __init__(self, layer: str, factors: Factors, dtype: torch.dtype) -> None:
        self.layer, self.factors, self.dtype = layer, factors, dtype
        self.classes, self.width = factors.weight.shape
        self.device = factors.weight.device
        self.wide_type = torch.promote_types(dtype, torch.float32)

    def without_autocast(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = torch.autocast(self.device.type, enabled=False)
        return context

    def chunks(self, rows: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each chunk of those rows: its place among them, its hidden states and its logits.
        All chunks' logits share one buffer, which the caller may overwrite."""
        most = min(max(math.ceil(len(rows) / CHUNKS), FEWEST_ROWS), MOST_ROWS)
        size = math.ceil(len(rows) / math.ceil(len(rows) / most)) if len(rows) else 1
        hidden, weight, bias = self.factors
        hidden = hidden.reshape(-1, self.width)
        buffer = weight.new_empty(size, self.classes)
        for start in range(0, len(rows), size):
            place = slice(start, start + size)
            states = hidden.index_select(0, rows[place]).to(self.dtype)
            # Selective recomputation keeps the result of any product that has no `out`.
            logits = buffer[: len(states)]
            if bias is None:
                torch.mm(states, weight.T, out=logits)
            else:
                torch.addmm(bias, states, weight.T, out=logits)
            yield place, states, logits

    def cast(self) -> "Product":
        """With the weight and the bias in `dtype`, as `chunks` needs them. Autocast's copies are
        large, so they are made for one pass and not kept."""
        hidden, weight, bias = self.factors
        bias = None if bias is None else bias.to(self.dtype)
        return Product(self.layer, Factors(hidden, weight.to(self.dtype), bias), self.dtype)


class Source:
    """One call of the output layer. Its factors must stay as they are until the logits are read.

    `waiting` holds the gradients that the layer's losses have prepared, until a backward pass uses
    them. With None, no loss prepares any.
    """

    def __init__(self, product: Product, waiting: weakref.WeakSet[Any] | None) -> None:
        hidden, weight, bias = product.factors
        self.layer, self.dtype = product.layer, product.dtype
        self.wanted = [each is not None and each.requires_grad for each in product.factors]
        # Without a graph, `wanted` says nothing. In float16 the gradients would underflow, since a
        # GradScaler's factor is known only in the backward pass.
        is_known = torch.is_grad_enabled() and product.dtype != torch.float16
        self.waiting = waiting if is_known else None
        self.product = Product(self.layer, Factors(hidden.detach(), weight, bias), self.dtype)
        self.weights = {"weight": weight} | ({} if bias is None else {"bias": bias})
        self.states, self.marks, self.has_loss = self.current_states(), Marks(self.weights), False

    def current_states(self) -> dict[str, tuple[int, int]]:
        return {
            name: (private.version_of(tensor), tensor.untyped_storage().data_ptr())
            for name, tensor in (self.weights | {"input": self.product.factors.hidden}).items()
        }

    def read(self, operation: str, is_training: bool = False) -> Product:
        """Some optimizers write without raising a tensor's version, which only its values show. To
        look at those waits for the device, so the first loss that is trained on does not."""
        states = self.current_states()
        changed = next((name for name in states if states[name] != self.states[name]), None)
        if not changed and (self.has_loss or not is_training):
            changed = self.marks.first_changed(self.weights)
        self.has_loss |= is_training
        if changed:
            raise refusal(
                self.layer,
                f"{operation} reads the logits after the layer's {changed} has changed, as in "
                "optimizer.step(), and they were never stored; read them before the backward pass",
            )
        return self.product

    @torch.no_grad()
    def argmax(self, rows: Tensor) -> Tensor:
        """The likeliest class of each of those rows."""
        product = self.read("argmax")
        best = torch.empty_like(rows)
        with product.without_autocast():
            for place, _, logits in product.cast().chunks(rows):
                best[place] = logits.argmax(1)
        return best
