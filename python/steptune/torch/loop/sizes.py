"""Refuses a larger batch, or more ranks, than a plan was tuned for, where they miss its budget."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..nested import tensors_in
from ..plan import Plan, PlanError
from ..sharding.shards import local
from ..wrapping import Forward

# The most that a step holds for a weight, whatever the batch, in multiples of its size. A trained
# one has a gradient, Adam's two averages and a temporary, and a frozen one a copy for autocast.
TRAINED_COPIES, FROZEN_COPIES = 5, 2


def largest_shape(inputs: Any) -> list[int]:
    """That one input stands for all, since a mask or labels may come and go."""
    shapes = (list(each.shape) for each in tensors_in(inputs) if not each.is_nested)
    return max(shapes, key=math.prod, default=[])


def noted(notes: Any, key: str) -> Any:
    """A plan's notes may have been edited, and are not checked when it is read."""
    return notes.get(key) if isinstance(notes, Mapping) else None


def refuse_replicas_over_budget(model: nn.Module, plan: Plan, ranks: int) -> None:
    """A trainer replicates a plan that was tuned on one rank. The ranks then need buckets in which
    to average the gradients."""
    budget_bytes = plan.measured_bytes("budget_bytes")
    if ranks == 1 or plan.ranks or plan.sharding != "none" or not budget_bytes:
        return
    bucket_bytes = sum(each.nbytes for each in model.parameters() if each.requires_grad)
    if (plan.measured_bytes("peak_bytes") or budget_bytes) + bucket_bytes > budget_bytes:
        raise PlanError(
            f"the plan was tuned on one rank, and its budget has no room for the "
            f"{bucket_bytes / 2**20:.1f} MiB in which {ranks} ranks average their gradients; tune "
            f'with --ranks-per-trial {ranks}, or delete "measured" from the plan to train without '
            "a budget"
        )


class Sizes:
    """How much of the measured peak grows with the batch is known only within bounds. A batch is
    refused if the least misses the budget, and gets a warning if the most does."""

    def __init__(self, model: nn.Module, plan: Plan) -> None:
        self.model, self.parts = model, plan.microbatches
        self.tuned = noted(plan.loop, "largest_input")
        self.budget_bytes = plan.measured_bytes("budget_bytes")
        self.knows_peak = bool(plan.measured_bytes("peak_bytes"))  # `plan -o` notes no peak.
        self.peak_bytes = plan.measured_bytes("peak_bytes") or self.budget_bytes
        is_shape = isinstance(self.tuned, list) and all(type(n) is int for n in self.tuned)
        # Graphs keep an exact account of their own.
        self.is_known = bool(is_shape and all(self.tuned) and self.budget_bytes and not plan.graphs)
        # A trainer's step may give the model other inputs than the batch, such as pairs as rows.
        self.knows_inputs = self.is_known and not noted(plan.loop, "trainer")
        self.has_warned = False

    def elements_at_once(self, shape: Sequence[int]) -> int:
        return math.ceil(math.prod(shape[:1]) / self.parts) * math.prod(shape[1:])

    def check(self, inputs: Any) -> None:
        """Of a whole batch."""
        if not (self.is_known and torch.is_grad_enabled()):
            return
        shape = largest_shape(inputs)
        growth = self.elements_at_once(shape) / self.elements_at_once(self.tuned)
        if growth <= 1:
            return

        def misses_budget(fixed_bytes: int) -> bool:
            growing_bytes = max(0, self.peak_bytes - fixed_bytes)
            return (growth - 1) * growing_bytes > max(0, self.budget_bytes - self.peak_bytes)

        weights = list(self.model.parameters())
        most_fixed_bytes = sum(
            w.numel() * w.element_size() * (TRAINED_COPIES if w.requires_grad else FROZEN_COPIES)
            for w in weights
        )
        cause = f"the batch has an input of shape {shape}, but the plan was made for {self.tuned}"
        advice = "have setup() return your largest batch and tune again"
        if self.knows_peak and misses_budget(most_fixed_bytes):
            raise PlanError(
                f"{cause}, so the step would miss its budget; {advice}, or delete "
                '"measured" from the plan to train without a budget'
            )
        if not self.has_warned and misses_budget(sum(local(each).nbytes for each in weights)):
            self.has_warned = True
            warnings.warn(f"{cause}, so the step may miss its budget; {advice}", stacklevel=2)

    def guarded(self, forward: Forward) -> Forward:
        """For the `forward` of a model that gets whole batches."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                self.check((args, kwargs))
            return forward(*args, **kwargs)

        return call
