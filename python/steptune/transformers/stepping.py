"""Runs the Trainer's `training_step` on the plan's microbatches, each with its weight.

The trainer has two ways to add up batches. It takes the mean of their mean losses, or it has each
loss divide its sum by `num_items_in_batch`, the targets of the whole step. Which of them a model or
a subclass follows cannot be told from outside. But for a part whose share of its batch is w,

    w * loss(part, num_items_in_batch * w)

is right in both.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import Trainer

from ..torch.applying import Applied
from ..torch.cutting import Batch, Cutter
from ..torch.microbatch import Microbatch
from ..torch.plan import PlanError
from ..torch.terms import terms_of
from ..torch.wrapping import Forward, around
from .loader import Part

# Under a plan that does not say how the loss is normalised, `num_items_in_batch` is multiplied by
# this. A loss that divides by it can then not be taken for one that counts for itself.
MARK = 1.0123


def _divides_by(loss: Tensor, number: float) -> bool:
    terms = terms_of(loss) if loss.grad_fn else []
    return bool(terms) and all(math.isclose(t.divisor, number, rel_tol=1e-5) for t in terms)


class Steps:
    def __init__(self, trainer: Trainer, applied: Applied) -> None:
        self.trainer, self.applied, self.count = trainer, applied, applied.plan.microbatches
        self.parts: Iterator[Microbatch] = iter(())  # Of the batch that the trainer is at.
        self.batches = self.batches_left = 0  # Of this update, as they were before cutting.
        around(trainer, "get_batch_samples", self.fetch, applied.undo)
        around(trainer, "training_step", self.step, applied.undo)

    def fetch(self, plain: Forward, *args: Any, **kwargs: Any) -> Any:
        samples, items = plain(*args, **kwargs)
        self.batches = self.batches_left = len(samples) // self.count
        return samples, items

    def step(self, plain: Forward, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if self.count > 1 and not isinstance(inputs, Part):
            raise PlanError(
                "the trainer makes batches of its own, which the plan cannot cut; set "
                '"microbatches" to 1'
            )
        whole, number = (inputs.whole, inputs.number) if self.count > 1 else (inputs, 0)
        if number == 0:
            self.batches_left -= 1
            labels = whole.get("labels") if isinstance(whole, Mapping) else None
            self.parts = self.applied.microbatches(whole, labels, last=self.batches_left <= 0)
        if (part := next(self.parts, None)) is None:  # It has no samples, or no targets.
            return torch.zeros((), device=self.trainer.args.device)
        self.applied.renew_precision()
        if self.count == 1:
            loss = plain(model, part.inputs, num_items_in_batch)
        else:
            loss = self.weighted_step(functools.partial(plain, model), part, num_items_in_batch)
        if number == self.count - 1:
            next(self.parts, None)  # Ends the batch.
        return loss

    def weighted_step(self, step: Forward, part: Microbatch, items: Any) -> Tensor:
        trainer, microbatcher = self.trainer, self.applied.microbatcher
        is_marked = items is not None and not microbatcher.recorded
        share = (float(part.weight) or 1) * (MARK if is_marked else 1)
        items = None if items is None else items * share
        weights: list[float] = []
        rows = Cutter().begin(Batch(part.inputs, part.target)) if is_marked else 0

        def backward(plain: Forward, loss: Tensor, **kwargs: Any) -> None:
            if is_marked and _divides_by(loss, float(items)):
                # Any weight is right for it, if its samples do not meet.
                microbatcher.see_loss(loss, terms_of(loss), rows)
                loss = loss * (weight := float(part.weight) * MARK)
            else:
                loss = loss * part.weight
                weight = float(part.weight)  # The loss may have corrected it.
            weights.append(weight)
            plain(loss, **kwargs)

        with ExitStack() as undo:
            name = "current_gradient_accumulation_steps"
            undo.enter_context(mock.patch.object(trainer, name, self.batches))
            around(trainer.accelerator, "backward", backward, undo)
            loss: Tensor = step(dict(part.inputs), items)
        if not weights:
            raise PlanError(
                "the trainer's training_step does not call accelerator.backward, so microbatches "
                'cannot be weighted; set "microbatches" to 1'
            )
        return loss * weights[0]
