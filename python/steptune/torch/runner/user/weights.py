"""The initial values of the weights, and what the weights hold between plans.

A model that is built on `meta`, or that is too large for the device, is never there as a whole.
Its matrices are then *stand-ins*: random numbers, in memory that they all share. That is enough to
see what a forward pass does. A plan gives them real values, as far as this rank holds them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ... import private
from ...sharding import meta
from ...sharding.shards import own_part, own_rows
from ..channel import Expect, UserError

STAND_IN_SCALE = 0.02
EXPECTED_SECONDS = 60  # For the values of one block.


def host_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _is_matrix(weight: Tensor) -> bool:
    is_plain = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_plain and weight.ndim > 1 and weight.is_floating_point() and weight.is_contiguous()


def _make_up(values: Tensor, seed: int) -> Tensor:
    if values.ndim < 2:
        return values.fill_(1)
    return values.normal_(
        0, STAND_IN_SCALE, generator=torch.Generator(values.device).manual_seed(seed)
    )


class Weights:
    """`weights` are the objects that the script has made. FSDP puts others in their place."""

    def __init__(
        self, roots: nn.Module, weights: Sequence[Tensor], place: torch.device, expect: Expect
    ) -> None:
        self.roots, self.weights, self.place, self.expect = roots, weights, place, expect
        self.names = {tensor: name for name, tensor in meta.named_tensors(roots).items()}
        self.shapes = {each: each.shape for each in weights if _is_matrix(each)}  # Of matrices.
        self.initialiser: meta.Initialiser | None = None
        self.whole: dict[Tensor, Tensor] = {}  # On the host. It lacks the matrices from `meta`.
        self.parts: dict[Tensor, Tensor] = {}  # Of those, as the last plan had them.
        self.cut: object = None  # What tells that plan's parts from those of others.
        self.stands_in = False

    def load(self, seed: int, is_too_large: bool) -> None:
        if any(each.is_meta for each in self.names):
            self.initialiser = meta.Initialiser(self.roots, seed)
            small = [each for each in self.names if each.is_meta and each not in self.shapes]
            for tensor, values in self.initialised(small):
                meta.become(tensor, values)
        self.stands_in = is_too_large or self.initialiser is not None
        for weight in self.weights:
            if not weight.is_meta:
                is_given_up = self.stands_in and weight in self.shapes
                self.whole[weight] = weight.data.cpu() if is_given_up else host_copy(weight)
        if self.stands_in:
            self.hollow()
        self.roots.to(self.place)

    def initialised(self, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        by_name = {self.names[each]: each for each in tensors}
        for name, values in self.initialiser.values(by_name) if self.initialiser else ():
            self.expect(EXPECTED_SECONDS)
            if meta.is_unset(values):
                if not isinstance(by_name[name], nn.Parameter):
                    raise UserError(
                        f'the buffer "{name.partition(".")[2]}" was built on the meta device and '
                        "has no values; give its module a reset_parameters() that sets them"
                    )
                _make_up(values, len(name))
            yield by_name[name], values

    def hollow(self) -> None:
        likes = [
            torch.empty(shape, dtype=w.dtype, device="meta") for w, shape in self.shapes.items()
        ]
        stand_ins = meta.share_memory(likes, self.place)
        for dtype in {each.dtype for each in stand_ins}:
            _make_up(max((each for each in stand_ins if each.dtype == dtype), key=Tensor.numel), 0)
        for weight, stand_in in zip(self.shapes, stand_ins, strict=True):
            meta.become(weight, stand_in)

    def fill(self) -> None:
        """Gives each matrix memory of its own."""
        for weight, shape in self.shapes.items():
            weight.data = torch.empty(shape, dtype=weight.dtype, device=self.place)

    @contextmanager
    def kept_whole(self) -> Iterator[None]:
        if self.stands_in:
            self.fill()
        try:
            yield
        finally:
            if self.stands_in:
                self.hollow()

    @contextmanager
    def lent_to_fsdp(self, optimizer: torch.optim.Optimizer) -> Iterator[None]:
        """FSDP is never taken off a model, and yet the next plan needs the plain one."""
        groups = [list(group["params"]) for group in optimizer.param_groups]
        kinds = list(map(type, self.weights))
        if not self.stands_in:
            self.hollow()
        try:
            with private.undoing_fsdp(self.roots):
                yield
        finally:
            for group, weights in zip(optimizer.param_groups, groups, strict=True):
                group["params"] = weights
            for weight, kind in zip(self.weights, kinds, strict=True):
                weight.__class__ = kind
                if weight not in self.shapes:
                    weight.data = self.whole[weight].to(self.place, copy=True)
            self.hollow() if self.stands_in else self.fill()

    def at_rest(self) -> dict[Tensor, Tensor]:
        """The values of all that are no stand-ins."""
        return {w: v for w, v in self.whole.items() if not (self.stands_in and w in self.shapes)}

    def values_for(self, present: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """Of this rank's parts of the weights that a plan has made of the script's."""
        now = dict(zip(self.weights, present, strict=True))
        lazy = [each for each in self.weights if each not in self.whole]
        cut = [own_rows(now[each]) for each in lazy]
        if cut != self.cut:
            self.parts, self.cut = {}, None
            self.parts = {
                w: own_part(values, now[w]).clone() for w, values in self.initialised(lazy)
            }
            self.cut = cut
        parts = {weight: own_part(values, now[weight]) for weight, values in self.whole.items()}
        return {now[weight]: part for weight, part in (parts | self.parts).items()}
