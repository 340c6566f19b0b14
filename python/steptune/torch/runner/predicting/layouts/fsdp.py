"""The buffers of FSDP2, with its default prefetching.

A unit's weights arrive in one buffer, and are copied out of it. In the forward pass that buffer
stays until the next unit's has arrived. In the backward pass it goes at once, and the next unit's
is asked for ahead. A unit's gradients are copied into one buffer too, which stays until the next
unit's backward pass has ended.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..timeline import Event
from .layout import Layout


def shard_shape(weight: Tensor, shards: int) -> tuple[int, ...]:
    """Rank 0's, which is the largest. FSDP pads the others to it."""
    return (-(-weight.shape[0] // shards), *weight.shape[1:]) if weight.ndim else ()


@dataclass(eq=False)
class Unit:
    weights: Sequence[Tensor]
    is_narrowed: bool  # To bfloat16, while it is gathered.
    reshards: bool
    gathered_bytes: int
    reduced_bytes: int  # Of one shard of its gradients.
    has_arrived: bool = False  # In the buffer.
    is_gathered: bool = False
    has_shard_of_gradients: bool = False
    last_event: Event | None = None


def unit_of(weights: Sequence[Tensor], shards: int, is_narrowed: bool, reshards: bool) -> Unit:
    gathered = reduced = 0
    for weight in weights:
        count = math.prod(shard_shape(weight, shards))
        narrows = is_narrowed and weight.is_floating_point()
        gathered += shards * count * (2 if narrows else weight.itemsize)
        reduced += count * (4 if narrows else weight.itemsize) if weight.requires_grad else 0
    return Unit(weights, is_narrowed, reshards, gathered, reduced)


class Sharded(Layout):
    """`units` has the root first."""

    def __init__(
        self,
        resident_bytes: Mapping[str, int],
        units: Mapping[nn.Module, Unit],
        shards: int,
        is_hybrid: bool,
        is_gpu: bool,
    ) -> None:
        super().__init__(resident_bytes)
        self.units, self.shards, self.is_hybrid, self.is_gpu = units, shards, is_hybrid, is_gpu
        self.root = next(iter(units.values()))
        self.weights = {weight for unit in units.values() for weight in unit.weights}
        self.order: list[Unit] = []  # In which their forward passes ended.
        self.places: dict[
            Unit, list[int]
        ] = {}  # In that order, of calls that await a backward pass.
        self.arrival_bytes = self.departure_bytes = 0  # Of the two buffers that stay for a while.

    def take_gradient(self, weight: Tensor, nbytes: int) -> None:
        """One from outside the model lies in a bucket of DDP."""
        if weight in self.weights:
            super().take_gradient(weight, nbytes)

    def on(self, event: Event, module: Any) -> None:
        if event is Event.END:
            self.finish()
            return
        unit = self.units[module]
        repeats, unit.last_event = unit.last_event is event, event
        if event is Event.BEFORE_FORWARD:
            self.gather(unit, is_forward=True)
        elif event is Event.AFTER_FORWARD:
            self.after_forward(unit)
        elif event is Event.AFTER_BACKWARD:
            self.reduce(unit)
        elif not repeats:  # Each of a unit's outputs says that its backward pass begins.
            self.gather(unit, is_forward=False)
            if self.places.get(unit) and (place := self.places[unit].pop()):
                self.ask_for(self.order[place - 1])

    def ask_for(self, unit: Unit) -> None:
        if not unit.has_arrived and not unit.is_gathered:
            unit.has_arrived = True
            cast_bytes = unit.gathered_bytes // self.shards if unit.is_narrowed else 0
            self.add("communication", unit.gathered_bytes)
            self.borrow("communication", cast_bytes)

    def gather(self, unit: Unit, is_forward: bool) -> None:
        self.ask_for(unit)
        if not unit.has_arrived or not unit.weights:
            return
        if is_forward:
            self.add("communication", -self.arrival_bytes)
            self.arrival_bytes = unit.gathered_bytes
        self.add("parameters", unit.gathered_bytes)
        if not is_forward:
            self.add("communication", -unit.gathered_bytes)
        unit.has_arrived, unit.is_gathered = False, True

    def reshard(self, unit: Unit) -> None:
        if unit.is_gathered:
            unit.is_gathered = False
            self.add("parameters", -unit.gathered_bytes)

    def after_forward(self, unit: Unit) -> None:
        if unit.reshards:
            self.reshard(unit)
        if unit.weights:
            self.places.setdefault(unit, []).append(len(self.order))
            self.order.append(unit)
        if unit is self.root:
            self.add("communication", -self.arrival_bytes)
            self.arrival_bytes = 0

    def reduce(self, unit: Unit) -> None:
        """`apply` gives zeros to a weight that has no gradient."""
        trained = [each for each in unit.weights if each.requires_grad and unit.is_gathered]
        for weight in trained:
            self.take_gradient(weight, 2 * weight.numel() if unit.is_narrowed else weight.nbytes)
        self.reshard(unit)
        if not trained:
            return
        self.add("communication", -self.departure_bytes)
        self.departure_bytes = self.shards * unit.reduced_bytes
        self.add("communication", self.departure_bytes)
        self.borrow("communication", 0 if self.is_gpu else self.packing_bytes(trained))
        self.add("gradients", -sum(map(self.gradients.pop, trained)))
        if not unit.has_shard_of_gradients:
            unit.has_shard_of_gradients = True
            self.add("gradients", unit.reduced_bytes)
        elif self.is_hybrid:  # What the replicas have averaged stays until the pass ends.
            self.add("communication", unit.reduced_bytes)
        else:
            self.borrow("communication", unit.reduced_bytes)

    def packing_bytes(self, weights: Sequence[Tensor]) -> int:
        """To fill the buffer, a CPU makes copies: of gradients in 16 bits that go with wider ones,
        of all whose rows need padding, and of one at a time if all have 16 bits."""
        sizes = {each: self.gradients[each] // max(1, each.numel()) for each in weights}
        size = max(sizes.values())
        padded = {w: self.shards * math.prod(shard_shape(w, self.shards)) * size for w in weights}
        return (
            sum(each.numel() * size for each in weights if sizes[each] < size)
            + sum(nbytes for each, nbytes in padded.items() if nbytes != each.numel() * size)
            + max((nbytes for each, nbytes in padded.items() if size < each.itemsize), default=0)
        )

    def finish(self) -> None:
        """A unit whose inputs need no gradients, as the root's mostly do not, ends only here."""
        for unit in self.units.values():
            if unit.last_event is not Event.AFTER_BACKWARD:
                self.reduce(unit)
        for unit in self.units.values():
            unit.has_arrived, unit.last_event = False, None
        self.hold("communication", 0)
        self.order, self.places = [], {}
        self.arrival_bytes = self.departure_bytes = 0
