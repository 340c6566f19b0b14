"""Applies a plan to a Trainer's model, and writes it into the trainer's own settings."""

import copy
import dataclasses
import functools
import math
from typing import Any

from transformers import Trainer

from ..accelerate import applying, ranks
from ..torch.applying import Applied
from ..torch.cutting import parts_that_divide
from ..torch.loop.own_checkpoints import decides_checkpoints
from ..torch.plan import Plan, PlanError, PlanLike
from ..torch.spill import Folder
from ..torch.wrapping import Forward, wrap_method
from . import private, settings
from .evaluating import evaluate_in_parts
from .loader import cut_batches
from .stepping import Steps


def _refuse_early_updates(trainer: Trainer) -> None:
    args = trainer.args
    for is_on, setting in (
        (args.max_grad_norm > 0, f"max_grad_norm={args.max_grad_norm:g}"),
        (args.gradient_accumulation_steps > 1, "gradient_accumulation_steps"),
        (args.fp16, "fp16"),
    ):
        if is_on:
            raise PlanError(
                f"optimizer_in_backward would update too early for the trainer's {setting}; take "
                "it out of the plan"
            )


def _without_logged_norm(clip: Forward) -> Forward:
    """The trainer logs the gradients' norm even if it does not clip, and they are gone by then."""

    def call(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
        return None if max_norm == math.inf else clip(parameters, max_norm, *args, **kwargs)

    return call


def _note_fsdp_settings(trainer: Trainer) -> None:
    """Those that its Accelerator now has."""
    args, plugin = trainer.args, trainer.accelerator.state.fsdp_plugin
    args.fsdp = trainer.is_fsdp_enabled = plugin is not None
    args.fsdp_config = plugin and {
        "version": plugin.fsdp_version,
        "reshard_after_forward": plugin.reshard_after_forward,
        "state_dict_type": plugin.state_dict_type.name,
    }


def apply(trainer: Trainer, plan: PlanLike, *, offload_folder: Folder | None = None) -> Applied:
    """Call it before `trainer.train()`, which then gives the weights that it would without a plan.
    Raises `PlanError` if it cannot. `trainer.args` becomes a copy with the plan's settings."""
    if not isinstance(trainer, Trainer):
        raise PlanError(
            f"steptune.transformers.apply takes a Trainer, not a {type(trainer).__name__}; a model "
            "goes to steptune.torch.apply"
        )
    plan, own_args, model = Plan.of(plan), trainer.args, trainer.model
    settings.refuse_misfits(trainer)
    if plan.optimizer_in_backward:
        _refuse_early_updates(trainer)
    if trainer.model_wrapped is not model:
        raise PlanError("the trainer has wrapped its model; apply the plan before train()")
    if plan.shards_weights and own_args.save_only_model and own_args.load_best_model_at_end:
        raise PlanError(
            f"under sharding={plan.sharding} the trainer cannot load the best model of checkpoints "
            "with save_only_model; turn one of the two off"
        )
    parts = parts_that_divide(private.batch_size_of(trainer), plan.microbatches)
    plan, decides = dataclasses.replace(plan, microbatches=parts), decides_checkpoints(plan, model)
    if (
        plan.sharding == "zero1"
        or plan.shards_weights
        or plan.optimizer_in_backward
        or plan.pruning
    ):
        trainer.create_optimizer()
    applied = applying.apply(
        trainer.accelerator, model, plan, optimizer=trainer.optimizer, offload_folder=offload_folder
    )

    undo = applied.undo
    trainer.args = args = copy.copy(own_args)  # Another trainer may have the same.
    if decides:
        settings.turn_off_checkpointing(args)
    if applied.plan.decides_compiling:
        settings.turn_off_compiling(args)
    undo.callback(setattr, trainer, "args", own_args)
    if applied.spread and applied.spread.ranks:
        _note_fsdp_settings(trainer)
        whole = functools.partial(ranks.saving_whole_state, applied)
        wrap_method(trainer, private.SAVE_OPTIMIZER, whole, applied.spread.lasting)
    if plan.optimizer_in_backward:
        wrap_method(trainer.accelerator, "clip_grad_norm_", _without_logged_norm, undo)
    if parts > 1:
        cut_batches(trainer, parts, plan.loss is not None, undo)
    Steps(trainer, applied)
    evaluate_in_parts(trainer, applied)
    return applied
