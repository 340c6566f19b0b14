"""Has a plan spread the module over the ranks that Lightning's DDP strategy has started.

The plan replicates or shards the model itself, since that is what was measured. The strategy keeps
its processes, samplers and logging, and saves whole checkpoints as it would without a plan.
"""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import nn

from ..torch.applying import Applied
from ..torch.plan import Plan, PlanError
from ..torch.sharding.launching import find_launch
from ..torch.sharding.states import gathered
from ..torch.wrapping import Forward, around
from .packages import is_a


def for_these_ranks(trainer: Any, plan: Plan) -> Plan:
    """A plan for one rank is replicated."""
    size = trainer.world_size
    if plan.sharding and find_launch().size != size:
        raise PlanError(
            f"there are {find_launch().size} ranks, but the trainer has {size}; give it devices= "
            "and num_nodes="
        )
    if plan.sharding or size == 1:
        return plan
    return dataclasses.replace(plan, sharding="none")


def leave_to_plan(strategy: Any, plan: Plan, is_fitting: bool, undo: ExitStack) -> None:
    """Before the strategy's `setup`, which would wrap the module, and move all of it to a GPU."""
    if not is_a(strategy, "DDPStrategy"):
        return

    def set_up_without_weights(trainer: Any) -> None:
        """For evaluating, the strategy would send whole weights from device to device."""
        strategy.accelerator.setup(trainer)
        strategy.precision_plugin.convert_module(strategy.model)
        strategy.setup_precision_plugin()

    changes: dict[str, Forward] = {"configure_ddp": lambda: None}
    if plan.shards_weights and strategy.world_size > 1:
        changes["model_to_device"] = lambda: None
        changes["tensor_init_context"] = strategy.precision_plugin.tensor_init_context
        changes |= {} if is_fitting else {"setup": set_up_without_weights}
    for name, change in changes.items():
        undo.enter_context(mock.patch.object(strategy, name, change))


def take_gradients_first(optimizer: torch.optim.Optimizer, undo: ExitStack) -> None:
    """Lightning takes an update's last backward pass in the closure of `optimizer.step`. The hooks
    that are registered after this one then find the gradients made, as in any other loop."""

    def before_step(_: Any, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        closure: Callable[[], Any] | None = kwargs.get("closure")
        if closure is None:
            return None
        with torch.enable_grad():
            waiting = [closure()]
        return args, kwargs | {"closure": lambda: waiting.pop() if waiting else closure()}

    undo.enter_context(optimizer.register_step_pre_hook(before_step))


def save_whole_state(strategy: Any, module: nn.Module, applied: Applied) -> None:
    """All ranks gather it, and the first keeps it and writes the checkpoint."""
    assert applied.spread

    def whole(plain: Forward, *args: Any) -> Any:
        return gathered(plain(*args), strategy.is_global_zero, {})

    def weights(_plain: Forward) -> Any:
        return whole(lambda: module.state_dict(keep_vars=True))  # So that tied ones stay so.

    if applied.spread.sharding != "none":
        around(strategy, "optimizer_state", whole, applied.undo)
    if applied.spread.shards_weights:
        around(strategy, "lightning_module_state_dict", weights, applied.undo)
