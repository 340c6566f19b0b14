"""Refuses a training that holds more than the tuned one did, where that misses the plan's budget:
a larger model, more trained weights, or an optimizer with more state.

Weights count whole, and state as the first rank holds it, so that all ranks come to one verdict.
"""

import functools
import math
import warnings
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import private
from ..nested import tensors_in
from ..plan import Plan, PlanError
from ..sharding.shards import is_shard
from ..terms import nodes_from
from ..weights import weights_of
from ..wrapping import Forward
from .sizes import Sizes, largest_shape, noted

if TYPE_CHECKING:
    from ..sharding.spreading import Spread

_CAUSES = {
    "weight_bytes": "the model has {} of weights",
    "trained_bytes": "the loop trains {} of weights",
    "optimizer_bytes": "the optimizer keeps {} of state",
}
_ADVICE = (
    "have setup() return this model and optimizer, with every weight unfrozen that will be "
    "trained, and tune again"
)


@dataclass(frozen=True)
class Held:
    """A plan notes it as `held` under `loop`."""

    weight_bytes: int
    trained_bytes: int
    optimizer_bytes: int

    @classmethod
    def by(cls, model: nn.Module, optimizer_bytes: int) -> "Held":
        weights = [each for each in model.parameters() if not nn.parameter.is_lazy(each)]
        sizes = [each.numel() * each.element_size() for each in weights]
        trained = (size for size, each in zip(sizes, weights, strict=True) if each.requires_grad)
        return cls(sum(sizes), sum(trained), optimizer_bytes)

    @classmethod
    def noted_in(cls, plan: Plan) -> "Held | None":
        sizes = [noted(noted(plan.loop, "held"), each.name) for each in fields(cls)]
        return cls(*sizes) if all(type(each) is int for each in sizes) else None


def without_held(plan: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(loop := plan.get("loop"), Mapping):
        return dict(plan)
    return {**plan, "loop": {key: value for key, value in loop.items() if key != "held"}}


def _first_ranks_bytes(tensor: Any) -> int:
    shape = list(tensor.shape)
    for axis, placement in enumerate(tensor.placements if is_shard(tensor) else ()):
        if placement.is_shard():
            shape[placement.dim] = -(-shape[placement.dim] // tensor.device_mesh.shape[axis])
    return int(math.prod(shape) * tensor.element_size())


def _activation_bytes(output: Any, model: nn.Module) -> int | None:
    """What the backward graph of that output keeps beside the weights, if that can be seen."""
    nodes = {node for each in tensors_in(output) for node in nodes_from(each.grad_fn)}
    if not (nodes and private.SHOWS_SAVED_TENSORS):
        return None

    def storages(tensors: Any) -> dict[int, int]:
        plain = (t for t in tensors if type(t) in (Tensor, nn.Parameter))
        found = (t.untyped_storage() for t in plain if t.layout == torch.strided)
        return {each.data_ptr(): each.nbytes() for each in found}

    kept = storages(tensor for node in nodes for tensor in private.tensors_kept_by(node))
    return sum(kept[each] for each in kept.keys() - storages(model.parameters()).keys())


def _notice(owner: "weakref.ref[Holdings]", optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """For all optimizers of the process, so it must keep no model alive."""
    if not torch.compiler.is_compiling() and (holdings := owner()):
        holdings.after_step(optimizer)


class Holdings:
    """As with a larger batch, the new peak is known within bounds. A training is refused if the
    least misses the budget, and gets a warning if the most does."""

    def __init__(self, model: nn.Module, plan: Plan, tuned: Held, spread: "Spread | None") -> None:
        self.model, self.plan, self.tuned, self.sizes = model, plan, tuned, Sizes(model, plan)
        self.ranks = spread.ranks if spread else None
        is_sharded = spread and spread.shards_weights
        self.shards = self.ranks.shard_ranks if self.ranks and is_sharded else 1
        self.now = Held.by(model, 0)
        # For each optimizer: what tells when its state has grown, and the bytes of that state.
        self.states: weakref.WeakKeyDictionary[Any, tuple[Any, int]] = weakref.WeakKeyDictionary()
        # Of the tuned batch, by the bytes that were trained. None if they could not be seen.
        self.activations: dict[int, float | None] = {}
        self.judged: set[int] = set()  # The trained bytes whose activations have been judged.
        self.has_warned = False
        self.judge()

    def watch(self, undo: ExitStack) -> None:
        """A trainer may make its optimizer only later."""
        notice = functools.partial(_notice, weakref.ref(self))
        undo.enter_context(register_optimizer_step_post_hook(notice))

    def guarded(self, forward: Forward) -> Forward:
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not torch.is_grad_enabled():
                return forward(*args, **kwargs)
            if self.has_frozen_weights:
                self.count(self.now.optimizer_bytes)
            output = forward(*args, **kwargs)
            trains_more = self.now.trained_bytes > self.tuned.trained_bytes
            is_new = self.now.trained_bytes not in self.activations
            if is_new and (trains_more or self.has_frozen_weights):
                self.activations[self.now.trained_bytes] = self.measure((args, kwargs), output)
                if not self.ranks:
                    self.judge_activations()
            return output

        return call

    @property
    def has_frozen_weights(self) -> bool:
        return self.now.trained_bytes < self.now.weight_bytes

    def measure(self, inputs: Any, output: Any) -> float | None:
        found, elements = _activation_bytes(output, self.model), math.prod(largest_shape(inputs))
        if found and elements and self.sizes.is_known:
            return found * max(1, self.sizes.elements_at_once(self.sizes.tuned) / elements)
        return found

    def count(self, optimizer_bytes: int) -> None:
        before, self.now = self.now, Held.by(self.model, optimizer_bytes)
        if self.now != before:
            self.judged.discard(self.now.trained_bytes)
            self.judge()

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        extent = len(optimizer.state), len(optimizer.param_groups)
        known, _ = self.states.get(optimizer, (None, 0))
        if extent != known:
            if set(self.model.parameters()).isdisjoint(weights_of(optimizer)):
                return
            state = set(tensors_in(list(optimizer.state.values())))
            self.states[optimizer] = extent, sum(map(_first_ranks_bytes, state))
        if extent != known or self.has_frozen_weights:
            self.count(sum(size for _, size in self.states.values()))
        self.judge_activations()

    def judge_activations(self) -> None:
        """They differ by rank, so the ranks come here together, after an update."""
        trained = self.now.trained_bytes
        if trained <= self.tuned.trained_bytes or trained in self.judged or self.plan.graphs:
            return
        now, before = self.activations.get(trained), self.activations.get(self.tuned.trained_bytes)
        least, most = 0.0, math.inf
        if now is not None:
            passing_bytes = self.least_peak_bytes() - self.resident_bytes(self.tuned)
            least, most = now - (passing_bytes if before is None else before), now - (before or 0)
        if self.ranks:
            least, most = self.ranks.most([least, most])
        self.judge(max(0, least), max(0, most))
        self.judged.add(trained)

    def resident_bytes(self, held: Held) -> float:
        return held.weight_bytes / self.shards + held.optimizer_bytes

    def gradient_bytes(self, held: Held) -> float:
        piles_up = not self.plan.optimizer_in_backward or self.plan.microbatches > 1
        return held.trained_bytes / self.shards if piles_up else 0

    def least_peak_bytes(self) -> float:
        """Of the tuned training. `plan -o` notes no peak."""
        fixed_bytes = self.resident_bytes(self.tuned) + self.gradient_bytes(self.tuned)
        return self.plan.measured_bytes("peak_bytes") or fixed_bytes

    def judge(self, least_activation_bytes: float = 0, most_activation_bytes: float = 0) -> None:
        """The arguments bound what has been added to the activations."""
        now, tuned, budget_bytes = self.now, self.tuned, self.sizes.budget_bytes
        grown = [
            f"{cause.format(_spell(getattr(now, key)))} ({_spell(getattr(tuned, key))} when tuned)"
            for key, cause in _CAUSES.items()
            if getattr(now, key) > getattr(tuned, key)
        ]
        added = self.resident_bytes(now) - self.resident_bytes(tuned)
        added += max(0, self.gradient_bytes(now) - self.gradient_bytes(tuned))
        if not grown:
            return
        cause = " and ".join(grown)
        room_bytes = max(0, budget_bytes - self.least_peak_bytes())
        if (least := added + least_activation_bytes) > room_bytes:
            raise PlanError(
                f"{cause}, so a step needs about {_spell(least)} more, and the plan's budget has "
                f'room for {_spell(room_bytes)}; {_ADVICE}, or delete "measured" from the plan to '
                "train without a budget"
            )
        room_bytes = max(0, budget_bytes - self.sizes.peak_bytes)
        if added + most_activation_bytes > room_bytes and not self.has_warned:
            self.has_warned = True
            warnings.warn(f"{cause}, so the step may miss its budget; {_ADVICE}", stacklevel=2)


def _spell(size: float) -> str:
    return f"{size / 2**20:.2f} MiB"
