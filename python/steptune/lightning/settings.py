"""The settings of a trainer or a module that a plan cannot go with."""

import inspect
from typing import Any

from ..torch.plan import Plan, PlanError
from . import private, strategies
from .packages import is_a, is_lightnings
from .stepping import CONTEXTS

PRECISIONS = ("32-true", "64-true", "bf16-true", "16-true", "bf16-mixed", "16-mixed")
AVERAGING_CALLBACKS = ("WeightAveraging", "StochasticWeightAveraging")
# What of a plan needs a backward pass that follows the step, or one optimizer.
_AUTOMATIC_ONLY = ("optimizer_in_backward", "offload", "chunked_loss", "graphs", "pruning")


def takes_iterator(module: Any) -> bool:
    return "dataloader_iter" in inspect.signature(module.training_step).parameters


def takes_index(module: Any) -> bool:
    """Lightning gives `batch_idx` only to a step that has room for it."""
    parameters = inspect.signature(module.training_step).parameters.values()
    kinds = [each.kind for each in parameters if each.kind < each.KEYWORD_ONLY]
    return len(kinds) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds


def refuse_other_layers(trainer: Any) -> None:
    plugin = trainer.precision_plugin
    if plugin.precision not in PRECISIONS or is_a(plugin, "BitsandbytesPrecision"):
        raise PlanError(
            f"a plan cannot go with {type(plugin).__name__}, which replaces the model's layers"
        )


def _obstacle_in_strategy(trainer: Any, plan: Plan) -> str | None:
    strategy, name = trainer.strategy, type(trainer.strategy).__name__
    if is_a(strategy, *strategies.SHARDING) and (cause := strategies.obstacle(trainer, plan)):
        return cause
    is_known = is_a(strategy, "SingleDeviceStrategy", "DDPStrategy", *strategies.SHARDING)
    if not is_known or is_a(
        strategy, "DeepSpeedStrategy", "XLAStrategy", "SingleDeviceXLAStrategy"
    ):
        return f'{name}; give the trainer strategy="ddp", and the plan\'s "sharding" does the rest'
    if own := [step for step in CONTEXTS if not is_lightnings(getattr(strategy, step))]:
        return f"the {own[0]} of {name}, whose place it would take"
    if private.has_communication_hook(strategy):
        return "a ddp_comm_hook, since it averages the gradients itself"
    return None


def _obstacle_to_early_updates(trainer: Any, module: Any) -> str | None:
    schedules = any(is_a(each, "GradientAccumulationScheduler") for each in trainer.callbacks)
    for is_on, setting in (
        (trainer.gradient_clip_val, "gradient_clip_val"),
        (not is_lightnings(module.configure_gradient_clipping), "configure_gradient_clipping"),
        (trainer.accumulate_grad_batches > 1 or schedules, "accumulate_grad_batches"),
        (trainer.scaler is not None, 'precision="16-mixed"'),
    ):
        if is_on:
            return setting
    return None


def _refuse_for_manual_optimization(plan: Plan) -> None:
    used = ["microbatches"] * (plan.microbatches > 1)
    used += [f"sharding={plan.sharding}"] * (plan.sharding not in (None, "none"))
    if used := used + [key for key in _AUTOMATIC_ONLY if getattr(plan, key)]:
        raise PlanError(
            f"{used[0]} cannot go with manual optimization, in which training_step takes the "
            "backward pass and updates by itself; take it out of the plan"
        )


def refuse_strategy(trainer: Any, plan: Plan) -> None:
    if cause := _obstacle_in_strategy(trainer, plan):
        raise PlanError(f"a plan cannot go with {cause}")


def refuse_misfits(trainer: Any, module: Any, plan: Plan) -> None:
    refuse_other_layers(trainer)
    if not module.automatic_optimization:
        _refuse_for_manual_optimization(plan)
    if plan.microbatches > 1 and takes_iterator(module):
        raise PlanError(
            "training_step fetches its own batches from dataloader_iter, which the plan cannot "
            'cut; set "microbatches" to 1'
        )
    if plan.optimizer_in_backward and (setting := _obstacle_to_early_updates(trainer, module)):
        raise PlanError(
            f"optimizer_in_backward would update too early for {setting}; take it out of the plan"
        )
    for callback in trainer.callbacks if plan.shards_weights else ():
        if is_a(callback, *AVERAGING_CALLBACKS):
            raise PlanError(
                f"sharding={plan.sharding} cannot go with {type(callback).__name__}, which needs "
                "whole weights; use sharding=zero1"
            )
