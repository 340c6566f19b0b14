"""Applies a plan when a trainer has set its module up, and takes it off when the run ends."""

import dataclasses
from contextlib import ExitStack, nullcontext
from typing import Any
from unittest import mock

from ..torch.applying import Applied, apply
from ..torch.loop.own_checkpoints import decides_checkpoints, turn_off_checkpoints
from ..torch.plan import Plan, PlanLike
from ..torch.sharding.meta import named_tensors
from ..torch.spill import Folder
from ..torch.wrapping import Forward, around
from . import private, ranks, settings, strategies
from .packages import either, is_a
from .root import root_of
from .stepping import Steps
from .unsharding import Unsharder

Callback: Any = either().Callback


def _for_evaluating(plan: Plan, stage: str) -> Plan:
    """Only its precision, and its shards, as the whole may not fit. FSDP needs all ranks to take
    equally many batches, and in predicting they do not."""
    kept = Plan(precision=plan.precision, enforce_precision=plan.enforce_precision)
    if not plan.shards_weights or stage == "predict":
        return kept
    keys = ("sharding", "ranks", "shard_ranks", "units")
    return dataclasses.replace(kept, **{key: getattr(plan, key) for key in keys})


class _Run:
    """One call of `fit`, `validate`, `test` or `predict`."""

    def __init__(self, trainer: Any, plan: Plan, is_fitting: bool, folder: Folder | None) -> None:
        self.trainer, self.module, self.plan = trainer, trainer.lightning_module, plan
        self.folder, self.undo = folder, ExitStack()
        self.unsharder: Unsharder | None = None
        ranks.leave_to_plan(trainer.strategy, plan, is_fitting, self.undo)
        self.is_fitting = is_fitting
        around(trainer.strategy, "setup", self.set_up, self.undo)
        around(trainer.strategy, "teardown", self.tear_down, self.undo)
        self.keeps_own_sharding = strategies.keeps_own_sharding(trainer, plan)
        if not self.keeps_own_sharding:
            strategies.skip_own_sharding(trainer, self.module, plan, self.undo)

    def set_up(self, plain: Forward, trainer: Any) -> None:
        """The module has all its layers and a checkpoint's weights now, and gets its optimizer."""
        plain(trainer)
        plan, module, strategy = self.plan, self.module, trainer.strategy
        if self.keeps_own_sharding:
            strategies.refuse_misfits_of_own_sharding(module, plan)
        if decides_checkpoints(plan, module):
            turn_off_checkpoints(module, self.undo)
        if plan.decides_compiling:
            for name, method in private.own_compiling(module).items():
                self.undo.enter_context(mock.patch.object(module, name, method))
        is_automatic = self.is_fitting and module.automatic_optimization
        optimizer = trainer.optimizers[0] if is_automatic else None
        if optimizer and trainer.world_size > 1 and plan.sharding:
            ranks.take_gradients_first(optimizer, self.undo)
        root = root_of(module)
        unsharder = Unsharder(root)
        with unsharder.watching():
            applied = apply(
                root,
                plan,
                optimizer=optimizer,
                offload_folder=self.folder,
                device=strategy.root_device,
                across_ranks=False,  # Lightning takes the mean of the ranks' means.
            )
        self.hand_over(applied, unsharder)

    def hand_over(self, applied: Applied, unsharder: Unsharder) -> None:
        strategy = self.trainer.strategy
        self.undo.enter_context(applied)
        Steps(self.trainer, applied)
        if applied.spread and applied.spread.sharding != "none":
            self.unsharder = unsharder
            self.undo.enter_context(applied.spread.lasting)
            ranks.save_whole_state(strategy, self.module, applied)

    def tear_down(self, plain: Forward) -> None:
        """Lightning calls it also after an exception, when the other ranks may not help gather."""
        trainer = self.trainer
        self.undo.close()
        if self.unsharder and not trainer.interrupted:
            optimizers = trainer.optimizers if self.is_fitting else []
            self.unsharder.gather(optimizers, trainer.is_global_zero)
        # Moving what is still on `meta` would raise, and hide the exception that left it there.
        is_empty = any(each.is_meta for each in named_tensors(self.module).values())
        with mock.patch.object(self.module, "cpu") if is_empty else nullcontext():
            plain()


class PlanCallback(Callback):
    """Give it to a `Trainer`, whose `fit` then gives the weights that it would without a plan, or
    raises `PlanError`. `offload_folder` is where a CPU offloads to."""

    def __init__(self, plan: PlanLike, *, offload_folder: Folder | None = None) -> None:
        self.plan, self.offload_folder = Plan.of(plan), offload_folder

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        is_fitting = stage == "fit"
        plan = self.plan if is_fitting else _for_evaluating(self.plan, stage)
        settings.refuse_strategy(trainer, self.plan)
        settings.refuse_misfits(trainer, pl_module, plan)
        keeps_own_sharding = strategies.keeps_own_sharding(trainer, self.plan)
        if is_a(trainer.strategy, *strategies.SHARDING) and not keeps_own_sharding:
            strategies.replace_by_ddp(trainer, plan)
        if (is_fitting or plan.sharding) and not keeps_own_sharding:
            plan = ranks.for_these_ranks(trainer, plan)
        _Run(trainer, plan, is_fitting, self.offload_folder)
