"""Keeps the loop from a weight that the backward pass has updated ahead of `optimizer.step()`.

A moving average or a checkpoint that is taken there would get the next step's weights.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .. import private
from ..nested import tensors_in

_REFUSE = "steptune_refuse"  # The attribute of a hidden weight that raises the error.


class _Refusing(private.TorchDispatchMode):
    """Only what needs values gets this far, and not a question for the shape or the gradient."""

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        for each in tensors_in((args, kwargs)):
            if isinstance(each, _Stepped):
                vars(each)[_REFUSE]()
        return func(*args, **(kwargs or {}))


class _Stepped(nn.Parameter):
    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with private.without_function_modes():
            if private.is_in_backward():
                return func(*args, **(kwargs or {}))
            if func is Tensor.tolist:  # It reads the memory itself.
                vars(args[0])[_REFUSE]()
            with _Refusing():
                return func(*args, **(kwargs or {}))


def hide(weight: Tensor, refuse: Callable[[], None]) -> None:
    """It stays the same object. A subclass of the user's keeps its own ways."""
    if type(weight) is nn.Parameter:
        weight.__class__, vars(weight)[_REFUSE] = _Stepped, refuse


def reveal(weight: Tensor) -> None:
    if vars(weight).pop(_REFUSE, None):
        weight.__class__ = nn.Parameter
