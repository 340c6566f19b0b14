"""Keeps PyTorch's switches of mode out of a trace.

The tracer puts whatever runs under one into a subgraph, and drops the modules' paths there.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
from torch import Tensor

from .. import private


def _run_checkpointed(function: Callable[..., Any], _keeps_random_state: bool, *args: Any) -> Any:
    with torch.set_grad_enabled(
        torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in args)
    ):
        return function(*args)


@contextmanager
def hidden_switches() -> Iterator[None]:
    """In the meantime `inference_mode` is `no_grad`, which works unheard, and a reentrant
    checkpoint is a plain call. `autocast` does nothing, since a plan chooses the precision."""
    earlier: list[bool] = []

    def enter(context: Any) -> None:
        earlier.append(torch.is_grad_enabled())
        torch.set_grad_enabled(not context.mode)

    def leave(*_: Any) -> None:
        torch.set_grad_enabled(earlier.pop())

    checkpoint = torch.utils.checkpoint.CheckpointFunction
    with ExitStack() as undo:
        undo.enter_context(private.unobserved_grad_mode())
        undo.enter_context(mock.patch.object(torch.inference_mode, "__enter__", enter))
        undo.enter_context(mock.patch.object(torch.inference_mode, "__exit__", leave))
        undo.enter_context(mock.patch.object(torch.autocast, "__enter__", lambda self: self))
        undo.enter_context(mock.patch.object(torch.autocast, "__exit__", lambda *_: False))
        undo.enter_context(mock.patch.object(checkpoint, "apply", _run_checkpointed))
        yield
