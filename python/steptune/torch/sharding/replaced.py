"""What becomes of a weight whose place a shard has taken.

A list or a second optimizer from before `apply` still holds it, and would silently clip or train
nothing. So it gives up its memory, and whatever touches it is refused.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..plan import PlanError


class Replaced(nn.Parameter):
    def __repr__(self) -> str:
        return "<a weight that steptune.torch.apply has replaced by a shard>"

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise PlanError(
            "a weight from before apply() is used, but the plan has replaced it by a shard; take "
            "weights from applied.model.parameters(), and give apply() the optimizer or make that "
            "afterwards"
        )


def retire(weight: Tensor) -> None:
    weight.grad = None
    weight.data = torch.empty(0, dtype=weight.dtype, device=weight.device)
    weight.__class__ = Replaced
