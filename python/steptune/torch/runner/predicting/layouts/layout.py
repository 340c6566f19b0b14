"""One process by itself, and what the other layouts share: the accounts, and the walk along a
timeline."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..timeline import Event, Timeline


class Layout:
    def __init__(self, resident_bytes: Mapping[str, int]) -> None:
        self.held = Counter(resident_bytes)  # By kind.
        self.peak, self.peak_bytes = Counter(resident_bytes), sum(resident_bytes.values())
        self.total_bytes = self.peak_bytes
        self.gradients: dict[Tensor, int] = {}  # The bytes of each weight's whole one.

    def add(self, kind: str, nbytes: int) -> None:
        """Or frees, if they are fewer than 0."""
        self.held[kind] += nbytes
        self.total_bytes += nbytes
        if self.total_bytes > self.peak_bytes:
            self.peak, self.peak_bytes = self.held.copy(), self.total_bytes

    def hold(self, kind: str, nbytes: int) -> None:
        self.add(kind, nbytes - self.held[kind])

    def borrow(self, kind: str, nbytes: int) -> None:
        self.add(kind, nbytes)
        self.add(kind, -nbytes)

    def follow(self, timeline: Timeline, update_bytes: Callable[[Tensor], int] | None) -> None:
        """One forward and backward pass. With `update_bytes`, the optimizer steps within it."""
        for stretch in timeline:
            self.hold("activations", stretch.peak_bytes)
            self.hold("activations", stretch.end_bytes)
            if stretch.event is not Event.GRADIENT:
                self.on(stretch.event, stretch.subject)
                continue
            weight = stretch.subject
            self.hold("activations", max(0, stretch.end_bytes - stretch.gradient_bytes))
            self.take_gradient(weight, stretch.gradient_bytes)
            if update_bytes and weight in self.gradients:
                self.borrow("temporaries", update_bytes(weight))
                self.add("gradients", -self.gradients.pop(weight))

    def take_gradient(self, weight: Tensor, nbytes: int) -> None:
        """A later one is added to the first, and freed."""
        if weight not in self.gradients:
            self.gradients[weight] = nbytes
            self.add("gradients", nbytes)

    def on(self, event: Event, module: Any) -> None:
        """Only FSDP does anything where a unit begins or ends."""


class Replicated(Layout):
    """DDP's buckets hold all gradients all the time. A new one is copied there, and freed."""

    def take_gradient(self, weight: Tensor, nbytes: int) -> None:
        self.borrow("gradients", nbytes)
