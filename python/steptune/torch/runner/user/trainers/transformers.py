"""Takes the training from a `transformers.Trainer`."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from transformers import Trainer

from .....accelerate.precision import in_mixed_precision
from .....transformers import private, settings
from ....loop.own_checkpoints import turn_off_checkpoints
from ....plan import PlanError
from ....wrapping import wrap_forward
from ...channel import Expect, UserError
from ..training import Loop, Training
from .longest import longest_batch

_NARROW_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class _Batches:
    """A loader's, as `(inputs, target)`. The labels are among the inputs."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[tuple[Any, None]]:
        return ((batch, None) for batch in self.loader)


def _loss(trainer: Trainer, inputs: Mapping[str, Any], _target: None) -> Tensor:
    """What `training_step` would take the backward pass of, in a step on this batch alone."""
    model, kind = trainer.model, trainer.args.device.type
    losses: list[Tensor] = []

    def keep(loss: Tensor, **_options: Any) -> None:
        losses.append(loss)

    dtype = _NARROW_TYPES.get(trainer.args.mixed_precision)
    if torch.is_autocast_enabled(kind):  # The plan's, which a trainer confines to the model.
        dtype = torch.get_autocast_dtype(kind)
    with ExitStack() as undo:
        undo.enter_context(torch.autocast(kind, enabled=False))
        if dtype:
            wrap_forward(model, functools.partial(in_mixed_precision, kind, dtype), undo)
        # The check takes some modules out of training mode.
        undo.enter_context(mock.patch.object(model, "train", lambda *_: model))
        undo.enter_context(mock.patch.object(trainer.accelerator, "backward", keep))
        trainer.training_step(model, dict(inputs), private.count_targets(trainer, inputs))
    if len(losses) != 1:
        raise UserError(
            f"the training_step of {type(trainer).__name__} calls accelerator.backward "
            f"{len(losses)} times, and steptune can tune only a step that calls it once"
        )
    return losses.pop()


def _other_models(trainer: Trainer) -> nn.ModuleList:
    """Such as a teacher, or the reference model of DPO. They take memory too."""
    found = (each for each in vars(trainer).values() if isinstance(each, nn.Module))
    own = set(trainer.model.modules())
    return nn.ModuleList(dict.fromkeys(each for each in found if own.isdisjoint(each.modules())))


def _go_halfway(trainer: Trainer, loader: Any) -> None:
    """A loss may go by the trainer's progress, and have terms that are off at the start."""
    state = trainer.state
    state.num_train_epochs, steps_in_epoch, *_, state.max_steps = (
        trainer.set_initial_training_values(trainer.args, loader)
    )
    state.global_step = state.max_steps // 2
    state.epoch = state.global_step / steps_in_epoch


def take(trainer: Any, place: torch.device, ranks: int, expect: Expect) -> Training:
    if not isinstance(trainer, Trainer):
        raise UserError("return the Trainer alone, since it has the model and the data")
    if trainer.train_dataset is None and type(trainer) is Trainer:
        raise UserError("the Trainer has no train_dataset")
    args, model = trainer.args, trainer.model
    private.set_device(args, place)
    try:
        settings.refuse_misfits(trainer)
    except PlanError as error:
        raise UserError(str(error)) from None
    turn_off_checkpoints(model, ExitStack())
    model.train()
    trainer.current_gradient_accumulation_steps = 1  # The runner divides by them.
    trainer.accelerator.device_placement = False
    args.dataloader_num_workers, args.dataloader_prefetch_factor = 0, None
    args.dataloader_pin_memory = args.dataloader_persistent_workers = False
    args.dataloader_multiprocessing_context = None

    loader, accumulate = trainer.get_train_dataloader(), args.gradient_accumulation_steps
    _go_halfway(trainer, loader)
    most_batches = args.max_steps * accumulate * ranks if args.max_steps > 0 else None
    longest = longest_batch(loader, most_batches, expect)
    if not isinstance(longest.batch, Mapping):
        raise UserError(
            f"the batches of {type(trainer).__name__} are of type {type(longest.batch).__name__}, "
            "and steptune can tune only a trainer whose batches are dicts"
        )
    optimizer = trainer.create_optimizer() or trainer.optimizer
    has_evaluation = trainer.eval_dataset is not None and not isinstance(trainer.eval_dataset, dict)
    loop = Loop(
        max(0, args.max_grad_norm or 0),
        accumulate,
        "transformers",
        "bf16" if args.mixed_precision == "bf16" else "fp32",
        # Those of a step, those of the last until it has them, and what its loader has read ahead.
        held_batches=2 * accumulate + 1,
    )
    return Training(
        model,
        (longest.batch, None),
        functools.partial(_loss, trainer),
        _other_models(trainer) or trainer.compute_loss_func,
        optimizer,
        loop,
        _Batches(loader),
        _Batches(trainer.get_eval_dataloader()) if has_evaluation else None,
        longest.warnings,
    )
