"""Refuses to update a model by gradients whose losses were not multiplied by `part.weight`.

A loop that only measures or counts, and updates nothing, may leave the weights out.
"""

import weakref
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import private
from ..plan import PlanError
from ..samples import Marks
from ..weights import weights_of


class Unweighted:
    def __init__(self, model: nn.Module, has_parts: bool) -> None:
        self.model, self.has_parts, self.hooks = model, has_parts, ExitStack()
        # A loop that leaves out the weights does so from the start, so once is enough for these.
        self.has_given_weight = self.has_seen_loss = False
        # Whether the last batch has weights other than 1, and whether only its loss can prove them.
        self.needs_weights = self.needs_loss = False
        self.cause: str | None = None  # Why the gradients are wrong.
        self.marks = Marks({})

    @property
    def is_in_doubt(self) -> bool:
        return self.needs_weights and not self.has_seen_loss

    def see_backward(self, _gradient: Tensor) -> None:
        """As it reaches the model. One for other gradients, such as an input's, needs no weight."""
        if self.cause or self.has_seen_loss or not private.is_whole_backward():
            return
        if not (self.has_given_weight or self.has_parts):
            return  # Each rank's own loss then counts alike, as under plain DDP.
        if not self.has_given_weight:
            self.cause = (
                "the loop does not multiply the loss by part.weight, and so would train other "
                "weights than the plain loop; write `(loss * part.weight).backward()`"
            )
        elif self.needs_loss:
            self.cause = (
                "the plan does not say how the loss is normalised, and only `loss * part.weight` "
                'would show that; multiply by the weight itself, add "loss" to the plan, or give '
                "microbatches() a count="
            )
        else:
            return
        self.marks, owner = Marks(dict(self.model.named_parameters())), weakref.ref(self)

        def before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            """For all optimizers of the process, so it must keep no model alive."""
            if (alive := owner()) and set(alive.model.parameters()) & set(weights_of(optimizer)):
                alive.refuse()

        self.hooks.enter_context(register_optimizer_step_pre_hook(before_step))

    def before_batch(self) -> None:
        """A loop may also update the weights without an optimizer."""
        if self.cause and self.marks.first_changed(dict(self.model.named_parameters())):
            self.refuse()

    def refuse(self) -> None:
        if not self.has_seen_loss:  # Or else that backward pass was a trial, before the real loop.
            raise PlanError(self.cause)
