"""One process by itself, and what the other layouts share: the accounts, and the walk along a
timeline."""

from collections import Counter
from collections.abc import Callable, Mapping

from torch import Tensor

from ..timeline import Event, Timeline


class Layout:
    def __init__(self, resident_bytes: Mapping[str, int]) -> None:
        self.held = Counter(resident_bytes)  # By kind.
        self.peak, self.peak_bytes = Counter(resident_bytes), sum(resident_bytes.values())
        self.total_bytes = self.peak_bytes
        self.with_gradient: set[Tensor] = set()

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
            self.hold("activations", max(0, stretch.end_bytes - self.gradient_bytes(weight)))
            self.take_gradient(weight)
            if update_bytes and weight in self.with_gradient:
                self.borrow("temporaries", update_bytes(weight))
                self.with_gradient.remove(weight)
                self.add("gradients", -weight.nbytes)

    def gradient_bytes(self, weight: Tensor) -> int:
        return int(weight.nbytes)

    def take_gradient(self, weight: Tensor) -> None:
        """A later one is added to the first, and freed."""
        if weight not in self.with_gradient:
            self.with_gradient.add(weight)
            self.add("gradients", self.gradient_bytes(weight))

    def on(self, event: Event, unit: object) -> None:
        """Only FSDP does anything where a unit begins or ends."""


class Replicated(Layout):
    """DDP's buckets hold all gradients all the time. A new one is copied there, and freed."""

    def take_gradient(self, weight: Tensor) -> None:
        self.borrow("gradients", weight.nbytes)
