"""Runs Lightning's steps under a plan, and `training_step` once for each microbatch.

The loader and `accumulate_grad_batches` stay as they are. Lightning counts validation intervals,
limits, a scheduler's frequency and a checkpoint's place in batches, and would move them all. It
also gives each batch the same weight, whatever its number of targets.
"""

import functools
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from ..torch.advancing import Advancing
from ..torch.applying import Applied
from ..torch.cutting import Batch, Cutter
from ..torch.microbatch import Microbatch
from ..torch.nested import map_tensors
from ..torch.plan import PlanError
from ..torch.wrapping import Forward, around
from . import private
from .batches import Form
from .logs import Logs, Metrics
from .merging import Share, joined, mean
from .packages import is_lightnings

# By step, the context in which Lightning's precision runs it.
CONTEXTS = {
    "training_step": "train_step_context",
    "validation_step": "val_step_context",
    "test_step": "test_step_context",
    "predict_step": "predict_step_context",
}


def loss_of(output: Any) -> Tensor | None:
    """None if the step skips its batch."""
    loss = output.get("loss") if isinstance(output, Mapping) else output
    if output is not None and not isinstance(loss, Tensor):
        raise PlanError('training_step must return a tensor, a dict with a "loss", or None')
    return loss


def _reads_outputs(trainer: Any) -> bool:
    """Lightning's own callbacks read only the loss."""
    owners = [trainer.lightning_module, *trainer.callbacks]
    return not all(is_lightnings(each.on_train_batch_end) for each in owners)


def _rows(part: Microbatch) -> int:
    return Cutter().begin(Batch(part.inputs, part.target))


class Steps:
    def __init__(self, trainer: Any, applied: Applied) -> None:
        self.trainer, self.applied, module = trainer, applied, trainer.lightning_module
        self.logs, self.metrics = Logs(module), Metrics(module)
        self.backward: private.Backward | None = None  # Lightning's, with its hooks and scaler.
        for name in CONTEXTS:
            is_cut = name == "training_step" and module.automatic_optimization
            step = self.train if is_cut else functools.partial(self.whole, name)
            around(trainer.strategy, name, step, applied.undo)
        private.take_over_backward(trainer, self.begin, applied.undo)

    def begin(self, backward: private.Backward) -> None:
        self.backward = backward

    def run(self, name: str, *args: Any) -> Any:
        with self.applied.autocast(), getattr(self.trainer.precision_plugin, CONTEXTS[name])():
            return self.applied.model(name, *args)

    def whole(self, name: str, _plain: Forward, *args: Any) -> Any:
        return self.run(name, *args)

    def train(self, _plain: Forward, batch: Any, *args: Any) -> Any:
        """Takes the backward passes too. Returns what a step on the whole batch would."""
        is_last = private.is_last_before_update(self.trainer)
        is_cut = self.applied.plan.microbatches > 1
        is_by_hand = self.applied.plan.loss is None
        form = Form(batch, finds_labels=is_by_hand)
        parts = self.applied.microbatches(*form.split(batch), last=is_last)
        shares: list[Share] = []
        # The plan looks for counters in the root, which lacks the module's own attributes.
        is_unproven = is_cut and self.applied.microbatcher.batches == 1 and is_by_hand
        advancing = Advancing(self.trainer.lightning_module, True) if is_unproven else None
        with self.metrics.over_one_batch() if is_cut else nullcontext():
            for part in parts:
                rows = form.join(part.inputs, part.target) if is_cut else batch
                with nullcontext() if float(part.weight) else self.metrics.not_counting():
                    share = self.train_on(rows, args, part.weight)
                if share.weight:
                    self.logs.keep(share.weight, _rows(part) if is_cut else 0)
                    shares.append(share)
                if advancing:
                    advancing.check()
        self.logs.flush(self.applied.microbatcher.cutter.size)
        return _output_of(shares)

    def train_on(self, rows: Any, args: tuple[Any, ...], weight: float) -> Share:
        with self.logs.listening():
            output = self.run("training_step", rows, *args)
        if (loss := loss_of(output)) is None:
            return Share(None, float(weight))
        wants_all = isinstance(output, Mapping) and _reads_outputs(self.trainer)
        output = map_tensors(lambda _, t: t.detach(), dict(output) if wants_all else {"loss": loss})
        weighted = loss * weight
        assert self.backward
        self.backward(weighted / self.trainer.accumulate_grad_batches)
        return Share(output, float(weight * 1))  # The loss may have corrected the weight.


def _output_of(shares: list[Share]) -> Any:
    if all(each.value is None for each in shares):
        return None
    if any(each.value is None for each in shares):
        raise PlanError(
            "training_step has skipped some microbatches of a batch by returning None, and has "
            'trained on the others; set "microbatches" to 1'
        )
    losses = [Share(each.value["loss"], each.weight, is_loss=True) for each in shares]
    return joined(shares) | {"loss": mean(losses)}
