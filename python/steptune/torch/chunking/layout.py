"""Follows the logits through views that keep each row's classes together."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    """`rows` has the shape of the logits, but a size of 1 along `axis`, which is that of the
    classes. Its elements are numbers of the product's rows. The methods return None for a view that
    would mix up or leave out classes."""

    rows: Tensor
    axis: int
    classes: int

    def shape(self, classes: int | None = None) -> tuple[int, ...]:
        sizes = self.rows.shape
        return (*sizes[: self.axis], classes or self.classes, *sizes[self.axis + 1 :])

    def reshaped(self, shape: torch.Size) -> "Layout | None":
        before = math.prod(self.rows.shape[: self.axis])
        for axis, size in enumerate(shape):
            if size == self.classes and math.prod(shape[:axis]) == before:
                rows = self.rows.reshape(*shape[:axis], 1, *shape[axis + 1 :])
                return Layout(rows, axis, self.classes)
        return None

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Layout":
        """`move` picks rows or reorders axes. Tried with two classes, it shows where they go."""
        one, two = move(self.rows), move(self.rows.expand(self.shape(classes=2)))
        axis = next(i for i in range(one.ndim) if one.shape[i] != two.shape[i])
        return Layout(one, axis, self.classes)

    def indexed(self, index: Any) -> "Layout | None":
        entries = index if isinstance(index, tuple) else (index,)
        if any(isinstance(each, list) and not _are_numbers(each) for each in entries):
            return None
        spans = [_axes_taken(each) for each in entries]
        start = 0
        for entry, span in zip(entries, spans, strict=True):
            end = start + (self.rows.ndim - sum(spans) if entry is ... else span)
            if start <= self.axis < end and not (entry is ... or _is_whole(entry)):
                return None
            start = end
        return self.moved(lambda rows: rows[index])


def _are_numbers(entry: list[Any]) -> bool:
    return all(isinstance(each, int) for each in entry)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry == slice(None)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ... or isinstance(entry, bool):
        return 0
    if isinstance(entry, int | slice):
        return 1
    entry = torch.as_tensor(entry)
    return entry.ndim if entry.dtype in (torch.bool, torch.uint8) else 1
