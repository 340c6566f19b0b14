"""Makes one value of those that a batch's microbatches have logged or returned."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Share(NamedTuple):
    """Of one microbatch."""

    value: Any
    weight: float
    is_loss: bool = False  # Whether it had a gradient.


def mean(shares: Sequence[Share]) -> Any:
    """Losses add up as they do for the backward pass, also if they are sums."""
    first = shares[0]
    if all(not isinstance(each.value, Tensor) and each.value == first.value for each in shares):
        return first.value
    total = sum(each.value * each.weight for each in shares)
    return total if first.is_loss else total / sum(each.weight for each in shares)


def reduced(shares: Sequence[Share], reduction: Any) -> Any:
    """By the `reduce_fx` of `self.log`."""
    values = [each.value for each in shares]
    name = str(getattr(reduction, "__name__", reduction)).lower()
    if not values[1:]:
        return values[0]
    if name in ("min", "max"):
        return (min if name == "min" else max)(values)
    return sum(values) if name == "sum" else mean(shares)


def joined(shares: Sequence[Share]) -> Any:
    """Numbers are averaged, and tensors and lists are put end to end."""
    first, values = shares[0].value, [each.value for each in shares]
    if not values[1:]:
        return first
    if isinstance(first, Mapping):
        return {
            key: joined([Share(s.value[key], s.weight) for s in shares if key in s.value])
            for key in first
        }
    if isinstance(first, Tensor) and first.ndim:
        return torch.cat(values) if len({each.shape[1:] for each in values}) == 1 else values
    if isinstance(first, list):
        return [item for each in values for item in each]
    return mean(shares) if isinstance(first, Tensor | int | float) else first
