"""Joins optimizers to a model on several ranks: that which `apply` was given, and any other as soon
as it first steps one of the model's weights."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..plan import PlanError
from ..terms import weights_beside_model
from ..weights import weights_of
from . import states, zero
from .proving import prove
from .ranks import Ranks
from .replicating import Replication
from .shards import is_shard


def _notice(owner: "weakref.ref[Optimizers]", optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """For all optimizers of the process, so it must keep no model alive."""
    optimizers = owner()
    if not optimizers or optimizer in optimizers.joined:
        return
    if optimizers.weights.intersection(weights_of(optimizer)):
        if optimizers.sharding != "none":
            prove(optimizer, optimizers.ranks)
        optimizers.join(optimizer)
    else:
        optimizers.refuse_unaveraged(optimizer)


class Optimizers:
    def __init__(
        self,
        model: nn.Module,
        weights: Sequence[Tensor],
        sharding: str,
        ranks: Ranks,
        replication: Replication | None,
        on_join: Callable[[torch.optim.Optimizer, ExitStack], None] | None,
        hooks: ExitStack,
    ) -> None:
        self.model, self.weights, self.sharding = model, set(weights), sharding
        self.ranks, self.replication, self.hooks = ranks, replication, hooks
        self.on_join = on_join
        self.averaged = {each for each in weights if each.requires_grad or is_shard(each)}
        saved = model.state_dict(keep_vars=True)
        self.buffers = [name for name, _ in model.named_buffers() if name in saved]
        self.joined: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # In order.
        # The weights that the loss reads beside the model, by their ids.
        self.outsiders: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.vouched: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        notice = functools.partial(_notice, weakref.ref(self))
        hooks.enter_context(register_optimizer_step_pre_hook(notice))

    def join(self, optimizer: torch.optim.Optimizer) -> None:
        self.joined[optimizer] = None
        if self.on_join:
            self.on_join(optimizer, self.hooks)
        self.hooks.enter_context(optimizer.register_step_pre_hook(self.before_step))
        zero.after_step(optimizer, self.align_buffers, self.hooks)
        if self.sharding == "zero1":
            zero.ShardedUpdate(optimizer, self.ranks, self.hooks)
            states.shard_optimizer_state(optimizer, zero.is_cut, self.ranks, self.hooks)
        elif self.sharding != "none":
            states.shard_optimizer_state(
                optimizer, lambda w: is_shard(w) or None, self.ranks, self.hooks
            )

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self.replication:
            self.replication.catch_up()
        for weight in weights_of(optimizer):
            if weight.grad is not None and not (weight in self.averaged or is_shard(weight)):
                raise PlanError(
                    "the optimizer trains a weight that was frozen or unknown at apply(), and "
                    "whose gradient is not averaged over the ranks; apply the plan afterwards"
                )

    def see_loss(self, loss: Tensor) -> None:
        self.outsiders.update({id(each): each for each in weights_beside_model(loss)})

    def refuse_unaveraged(self, optimizer: torch.optim.Optimizer) -> None:
        """For an optimizer of other weights than the model's. If they are part of the loss, all
        ranks step them, and may compare their gradients: the script may average those itself."""
        if not self.outsiders or optimizer in self.vouched:
            return
        weights = [w for w in weights_of(optimizer) if id(w) in self.outsiders and not is_shard(w)]
        if not weights:
            return
        gradients = (each.grad.detach() for each in weights if each.grad is not None)
        digest = sum(float(each.abs().sum(dtype=torch.float64)) for each in gradients)
        digest = digest if math.isfinite(digest) else 0
        highest, lowest = self.ranks.most([digest, -digest])
        if not math.isclose(highest, -lowest, rel_tol=1e-9):
            raise PlanError(
                f"{type(optimizer).__name__} trains a weight outside the model, whose gradient is "
                "not averaged over the ranks; put the weight into the model, or into the optimizer "
                "that apply() gets"
            )
        if highest:  # Zeros would agree in any case.
            self.vouched.add(optimizer)

    def align_buffers(self, *_: Any) -> None:
        self.ranks.take_from_first(map(self.model.get_buffer, self.buffers))
