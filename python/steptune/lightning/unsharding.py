"""Gives back the plain module after a sharded run, with its trained weights whole on the host.

That is how Lightning leaves any module. It can then be saved, called or trained again.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ..torch.sharding.shards import is_shard, whole
from ..torch.sharding.states import gathered
from ..torch.sharding.zero import repoint
from . import private

_HOOK_TABLES = [k for k, v in vars(nn.Module()).items() if "hooks" in k and isinstance(v, dict)]


def _tables(module: nn.Module) -> list[dict[Any, Any]]:
    return [vars(module), *(vars(module)[name] for name in _HOOK_TABLES)]


def _is_fsdps(hook: Any) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp")


class Unsharder:
    """Takes away only what sharding has added, so whatever training has changed stays."""

    def __init__(self, root: nn.Module) -> None:
        self.kinds = {module: type(module) for module in root.modules()}
        self.weights = [
            (module, name, weight, type(weight))
            for module in self.kinds
            for name, weight in module.named_parameters(recurse=False, remove_duplicate=False)
        ]
        self.added: list[tuple[dict[Any, Any], Any]] = []  # Attributes and hooks.

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For the time in which the plan is applied."""
        before = [(table, set(table)) for module in self.kinds for table in _tables(module)]
        yield
        self.added = [(table, key) for table, keys in before for key in table.keys() - keys]

    def gather(self, optimizers: Sequence[torch.optim.Optimizer], is_first: bool) -> None:
        """On all ranks. Only the first, which saves checkpoints, keeps the optimizers' state."""
        for optimizer in optimizers:
            state = {w: gathered(each, is_first, {}) for w, each in optimizer.state.items()}
            optimizer.state.clear()
            optimizer.state.update(state if is_first else {})
        for module, kind in self.kinds.items():
            if type(module) is not kind and hasattr(module, "reshard"):
                module.reshard()
        successors = {}
        for module, name, weight, kind in self.weights:
            if is_shard(shard := getattr(module, name)):
                if shard not in successors:  # Or else it is tied.
                    weight.__class__ = kind
                    weight.data = whole(shard).cpu()
                    successors[shard] = weight.requires_grad_(shard.requires_grad)
                setattr(module, name, weight)
        for optimizer in optimizers:
            repoint(optimizer, successors)
        for table, key in self.added:
            table.pop(key, None)
        for module, kind in self.kinds.items():
            for table in _tables(module)[1:]:  # FSDP adds some hooks only when it first runs.
                for key in [key for key, hook in table.items() if _is_fsdps(hook)]:
                    del table[key]
            module.__class__ = kind
            private.forget_fsdp(module)
