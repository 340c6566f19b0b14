"""The checkpointing that a Hugging Face model does by itself, whose place a plan may take."""

from collections.abc import Mapping
from contextlib import ExitStack

from torch import nn

from ..plan import MODULE_LISTS, Plan

FLAG = "gradient_checkpointing"


def _checkpointing(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if vars(each).get(FLAG) is True]


def decides_checkpoints(plan: Plan, model: nn.Module) -> bool:
    """A trainer is tuned without checkpoints of its own, but a plain setup function with those that
    it has turned on. A plan by hand that keeps everything has no opinion."""
    if isinstance(plan.loop, Mapping) and plan.loop.get("trainer"):
        return True
    recomputes = any(getattr(plan, key) for key in (*MODULE_LISTS, "graphs"))
    return recomputes and not (plan.loop and _checkpointing(model))


def turn_off_checkpoints(model: nn.Module, undo: ExitStack) -> None:
    for module in _checkpointing(model):
        setattr(module, FLAG, False)
        undo.callback(setattr, module, FLAG, True)
