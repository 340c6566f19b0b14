"""State dicts that are the same under every plan: whole ones load into shards, and shards are
gathered into whole ones."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..plan import PlanError
from ..weights import weights_of
from ..wrapping import Forward, wrap_method
from .ranks import Ranks
from .shards import is_shard, whole


def gathered(value: Any, keeps: bool, copies: dict[int, Tensor | None]) -> Any:
    """On the host, a tensor at a time. A rank that `keeps` nothing only helps the others. By the
    `copies` so far, tied weights stay one tensor."""
    if isinstance(value, Tensor):
        if id(value) not in copies:
            values = whole(value).detach()
            copies[id(value)] = values.to("cpu", copy=True) if keeps else None
        return copies[id(value)]
    if isinstance(value, dict):
        return {key: gathered(each, keeps, copies) for key, each in value.items()}
    return [gathered(each, keeps, copies) for each in value] if isinstance(value, list) else value


def _for_this_rank(values: Tensor, is_cut: bool, ranks: Ranks) -> Tensor:
    if is_shard(values):
        theirs = values.device_mesh
        if (theirs.shape, theirs.get_coordinate()) != (
            ranks.mesh.shape,
            ranks.mesh.get_coordinate(),
        ):
            raise PlanError(
                "the state dict holds only the shards of another rank; save applied.state_dict(), "
                "which is whole, or use torch.distributed.checkpoint"
            )
        return values
    values = values.detach()
    if not is_cut:
        return ranks.as_replica(values.to(ranks.device, copy=True))
    part = values[ranks.rows(values)].to(ranks.device, copy=True).contiguous()
    return ranks.as_shard(part, values)


def load_whole_weights(model: nn.Module, ranks: Ranks) -> None:
    """From now on `load_state_dict` takes whole tensors too, also that of a submodule."""

    def before_loading(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, weight in module.named_parameters(prefix[:-1], False, remove_duplicate=False):
            values = state.get(name)
            is_alike = isinstance(values, Tensor) and values.shape == weight.shape
            if is_alike and is_shard(weight):
                state[name] = _for_this_rank(state[name], True, ranks)

    for module in model.modules():
        module.register_load_state_dict_pre_hook(before_loading)


def load_in_place(model: nn.Module, undo: ExitStack) -> None:
    """With `assign=True`, new weights would take the place of those that the ranks average."""

    def copying(module: nn.Module, load: Forward) -> Forward:
        def call(state_dict: Any, *args: Any, assign: bool = False, **kwargs: Any) -> Any:
            for name, weight in module.named_parameters() if assign or any(args[1:]) else ():
                if (dtype := getattr(state_dict.get(name), "dtype", weight.dtype)) != weight.dtype:
                    raise PlanError(
                        f'assign=True would change "{name}" to {dtype} after apply(); give the '
                        "model that type first"
                    )
            return load(state_dict, *args[:1], **kwargs)

        return call

    for module in model.modules():
        if type(module).load_state_dict is nn.Module.load_state_dict:
            wrap_method(module, "load_state_dict", functools.partial(copying, module), undo)


def shard_optimizer_state(
    optimizer: torch.optim.Optimizer,
    is_cut: Callable[[Tensor], bool | None],
    ranks: Ranks,
    undo: ExitStack,
) -> None:
    """That which it has, and that which it loads. `is_cut` is None for a weight whose state stays
    in plain tensors."""

    def shard(weight: Tensor, state: dict[str, Any]) -> dict[str, Any]:
        cuts = is_cut(weight)
        return state | {
            key: _for_this_rank(values, cuts and values.shape == weight.shape, ranks)
            for key, values in state.items()
            if cuts is not None and isinstance(values, Tensor)
            if values.ndim or (weight.ndim == 0 and key != "step")
        }

    def before_loading(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
        numbers = (each for group in saved["param_groups"] for each in group["params"])
        # PyTorch refuses a mismatch.
        owners = dict(zip(numbers, weights_of(optimizer), strict=False))
        states = saved["state"].items()
        return saved | {"state": {k: shard(owners[k], v) if k in owners else v for k, v in states}}

    for weight, state in optimizer.state.items():
        state.update(shard(weight, state))
    undo.enter_context(optimizer.register_load_state_dict_pre_hook(before_loading))
