"""What a setup function describes, whether it returns the parts of a loop or a trainer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ...cutting import parts_that_divide
from ..channel import Json


@dataclass(frozen=True)
class Loop:
    """What the user's loop does beyond one forward pass, backward pass and update."""

    clip_norm: float = 0  # 0 for no clipping.
    accumulate: int = 1  # The batches for each update.
    trainer: str = ""  # The package whose loop it is, if it is not the user's own.
    precision: str = "fp32"  # Of a plan, unless --set lists others.
    held_batches: int = 1  # A trainer fetches ahead.

    @classmethod
    def of(cls, request: Json) -> "Loop":
        return cls(float(request.get("clip_norm") or 0), request.get("accumulate") or 1)

    def parts_for(self, microbatches: int, size: int) -> int:
        """A trainer has one batch size, so its microbatches must divide the batch."""
        return parts_that_divide(size, microbatches) if self.trainer else microbatches

    def obstacle_to_early_updates(self) -> str | None:
        """Why `optimizer_in_backward` would be wrong in this loop."""
        if not self.clip_norm and self.accumulate == 1:
            return None
        option, deed = (
            ("--clip-norm", "clipping") if self.clip_norm else ("--accumulate", "accumulation")
        )
        what = f"the trainer's {deed}" if self.trainer else option
        return f"optimizer_in_backward would update too early for {what}"


@dataclass
class Training:
    model: nn.Module  # What plans name the modules of.
    batch: Any  # (inputs, target). The peak is measured on it.
    loss: Callable[[Any, Any], Any]  # Of inputs and target. It must call the model.
    loss_function: Any  # The part of that which is outside the model, and may have weights.
    optimizer: torch.optim.Optimizer
    loop: Loop
    training_batches: Iterable[Any] | None = None
    validation_batches: Iterable[Any] | None = None
    warnings: Sequence[str] = field(default_factory=list)


def from_parts(parts: Sequence[Any], loop: Loop) -> Training:
    """Of `model, (inputs, target), loss_function, optimizer`, and perhaps two loaders."""
    model, batch, loss_function, optimizer, *loaders = parts

    def loss(inputs: Any, target: Any) -> Tensor:
        if isinstance(inputs, dict):
            output = model(**inputs)
        else:
            output = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
        return loss_function(output, target)

    return Training(model, batch, loss, loss_function, optimizer, loop, *loaders)
