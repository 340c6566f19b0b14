"""Changes what a method such as `forward` does, and nothing else about the module.

A wrapper module would rename parameters. An attribute of the instance leaves the tree of modules
alone, and the module's own hooks outside, so that they run once.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from torch import nn

Forward = Callable[..., Any]
Changed = TypeVar("Changed", bound=Forward)


class _Wrapped:
    def __init__(self, plain: Forward, changed: Forward) -> None:
        self.__wrapped__ = plain  # For libraries that read the signature.
        self.changed = changed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.changed(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle of the model is the plain model, and loads without steptune."""
        return functools.partial, (self.__wrapped__,)


def wrap_method(
    owner: Any, name: str, change: Callable[[Forward], Changed], undo: ExitStack
) -> Changed:
    """Replaces the method by `change(method)` until `undo` closes, and returns that."""
    plain = getattr(owner, name)
    if name in vars(owner):
        undo.callback(setattr, owner, name, plain)
    else:
        undo.callback(vars(owner).pop, name, None)
    changed = change(plain)
    setattr(owner, name, _Wrapped(plain, changed))
    return changed


def around(owner: Any, name: str, function: Forward, undo: ExitStack) -> None:
    """Until `undo` closes, `function` is called in place of the method, and gets that first."""
    wrap_method(owner, name, lambda plain: functools.partial(function, plain), undo)


def wrap_forward(
    module: nn.Module, change: Callable[[Forward], Changed], undo: ExitStack
) -> Changed:
    return wrap_method(module, "forward", change, undo)
