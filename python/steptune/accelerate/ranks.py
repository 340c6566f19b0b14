"""Tells an Accelerator that a plan has spread the model over the ranks.

The plan wraps and shards the model itself, since that is what was measured. Accelerate's own
DistributedDataParallel would hold a second copy of the gradients, and its FSDP needs a GPU.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState

from ..torch.applying import Applied
from ..torch.sharding.states import gathered
from ..torch.wrapping import Forward, wrap_method
from . import private


def _preparing_others(accelerator: Accelerator, prepare: Forward) -> Forward:
    """Under FSDP, `prepare` finds an optimizer's weights again by their addresses, and would
    confuse the shards that are empty. This optimizer has the shards already."""

    def one(value: Any, placement: bool | None) -> Any:
        if isinstance(value, torch.optim.Optimizer):
            return accelerator.prepare_optimizer(value, device_placement=False)
        if isinstance(value, torch.nn.Module) and private.is_prepared(value):
            return accelerator.prepare_model(value)
        return prepare(value, device_placement=[placement])

    def call(*values: Any, device_placement: list[bool | None] | None = None) -> Any:
        placements = device_placement or [None] * len(values)
        # A scheduler looks for its optimizer among those that are prepared.
        order = sorted(range(len(values)), key=lambda i: hasattr(values[i], "get_last_lr"))
        prepared = {i: one(values[i], placements[i]) for i in order}
        results = tuple(prepared[i] for i in range(len(values)))
        return results if results[1:] else results[0]

    return call


def _set_kind(accelerator: Accelerator, kind: DistributedType) -> None:
    """Accelerate keeps it twice, for the whole process."""
    PartialState().distributed_type = accelerator.state.distributed_type = kind


def _turn_on_fsdp(accelerator: Accelerator, applied: Applied) -> None:
    """From then on it clips, saves and loads as for an FSDP model of its own."""
    state, own = accelerator.state, getattr(accelerator.state, "fsdp_plugin", None)
    state.fsdp_plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        reshard_after_forward=applied.plan.sharding == "zero3",
        state_dict_type=own.state_dict_type if own else "FULL_STATE_DICT",
        activation_checkpointing=False,
        cpu_ram_efficient_loading=False,
    )
    _set_kind(accelerator, DistributedType.FSDP)
    # Gradients that wait for the last batch would be whole, and miss the budget.
    accelerator.gradient_state.plugin_kwargs["sync_each_batch"] = True


@contextmanager
def _with_whole_state(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    is_first = torch.distributed.get_rank() == 0
    whole = gathered(optimizer.state_dict(), is_first, {})
    with mock.patch.object(optimizer, "state_dict", lambda: whole):
        yield


def saving_whole_state(applied: Applied, save: Forward) -> Forward:
    """For a function that all ranks call, and in which the first saves the optimizer's state. No
    trainer knows of `zero1`, under which that is only a part."""

    def call(*args: Any, **kwargs: Any) -> Any:
        assert applied.optimizer
        with _with_whole_state(applied.optimizer):
            return save(*args, **kwargs)

    return call if applied.spread and applied.spread.sharding == "zero1" else save


def hand_over(accelerator: Accelerator, applied: Applied) -> None:
    assert applied.spread
    accelerator.prepare_model(applied.model, device_placement=False, evaluation_mode=True)
    private.mark_prepared(applied.model)
    if applied.spread.shards_weights:
        _turn_on_fsdp(accelerator, applied)
    else:  # The plan takes the place of any FSDP settings.
        accelerator.state.fsdp_plugin = None
        device = accelerator.device.type.upper().replace("CUDA", "GPU")
        _set_kind(accelerator, DistributedType(f"MULTI_{device}"))
    changes = {
        "prepare": functools.partial(_preparing_others, accelerator),
        "save_state": functools.partial(saving_whole_state, applied),
    }
    for name, change in changes.items():
        wrap_method(accelerator, name, change, applied.spread.lasting)
