"""ZeRO-1 (Rajbhandari et al., 2020): each rank keeps the optimizer's state for its own rows of each
weight, updates those, and gets the others from their owners.

The user's optimizer stays, so schedulers go on working. For the time of a step it is handed the
rows in place of the weights. Its state is sharded as under FSDP, and so is saved in the same way.
"""

import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, distributed

from ..weights import weights_of
from .ranks import Ranks
from .shards import rows_of
from .waits import waits


def is_cut(weight: Tensor) -> bool:
    """Otherwise every rank updates all of it."""
    return bool(weight.ndim > 0 and weight.is_contiguous())


def repoint(optimizer: torch.optim.Optimizer, successors: Mapping[Tensor, Tensor]) -> None:
    for group in optimizer.param_groups:
        group["params"][:] = [successors.get(each, each) for each in group["params"]]
    for old, new in successors.items():
        if old in optimizer.state:
            optimizer.state[new] = optimizer.state.pop(old)


def after_step(
    optimizer: torch.optim.Optimizer, hook: Callable[..., None], undo: ExitStack
) -> None:
    """Ahead of the hooks that it has, which may keep an average of the weights."""
    handle = undo.enter_context(optimizer.register_step_post_hook(hook))
    handle.hooks_dict_ref().move_to_end(handle.id, last=False)


class ShardedUpdate:
    def __init__(self, optimizer: torch.optim.Optimizer, ranks: Ranks, undo: ExitStack) -> None:
        self.optimizer, self.ranks = weakref.proxy(optimizer), ranks  # Its state may go with it.
        self.group = ranks.mesh.get_group("shard")
        self.shards: dict[Tensor, Tensor] = {}  # By weight, during a step.
        self.depth = 0  # A subclass's step may call that of its parent, and both run the hooks.
        undo.enter_context(optimizer.register_step_pre_hook(self.before_step))
        after_step(optimizer, self.after_step, undo)
        undo.callback(self.give_back)

    def cut(self, values: Tensor, weight: Tensor) -> Tensor:
        if not is_cut(weight):
            return self.ranks.as_replica(values.detach())
        return self.ranks.as_shard(values.detach()[self.ranks.rows(weight)], weight)

    def before_step(self, _: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        self.depth += 1
        if self.depth > 1:
            return args, kwargs
        if closure := args[1] if args[1:] else kwargs.get("closure"):  # It makes the gradients.
            with torch.enable_grad():
                loss = closure()
            args, kwargs = args[:1], {"closure": lambda: loss}
        for weight in weights_of(self.optimizer):
            if weight.grad is not None:
                self.shards[weight] = self.cut(weight, weight)
                self.shards[weight].grad = self.cut(weight.grad, weight)
        repoint(self.optimizer, self.shards)
        return args, kwargs

    def give_back(self) -> None:
        if self.shards:
            repoint(self.optimizer, {shard: weight for weight, shard in self.shards.items()})
        self.shards = {}

    def after_step(self, *_: Any) -> None:
        self.depth -= 1
        if self.depth:
            return
        updated = [each for each in self.shards if is_cut(each)]
        self.give_back()
        with waits.waiting():
            for transfer in [each for weight in updated for each in self.gather(weight.detach())]:
                transfer.wait()

    def gather(self, weight: Tensor) -> list[Any]:
        """In place. gloo's all-gather would take a copy."""
        shards = self.ranks.shard_ranks
        if weight.is_cuda and len(weight) % shards == 0:
            own = weight[self.ranks.rows(weight)]
            return [distributed.all_gather_into_tensor(weight, own, self.group, async_op=True)]
        return [
            distributed.broadcast(rows, group=self.group, group_src=place, async_op=True)
            for place in range(shards)
            if (rows := weight[rows_of(len(weight), place, shards)]).numel()
        ]
