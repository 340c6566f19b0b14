"""Runs a model on its example so that neither of them is changed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..nested import map_tensors
from ..snapshot import Snapshot

_MOST_COPIED_ELEMENTS = 1 << 20  # Of a tensor deep in the attributes, which may be a data set.


def tensors_of(value: Any) -> Iterator[Tensor]:
    """Within tuples, lists and dicts, in order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_of(item)


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, inputs: Any) -> "Example":
        if isinstance(inputs, Mapping):
            return cls((), dict(inputs))
        return cls(tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {})

    def copy(self, change: Callable[[Tensor], Tensor] = lambda each: each) -> "Example":
        """With tensors of its own, since a model may write to its inputs."""
        return Example(*map_tensors(lambda _, each: change(each.detach().clone()), tuple(self)))


def lend(tensor: Tensor, values: Tensor, undo: ExitStack) -> None:
    """Until `undo` closes, the tensor holds these values. It keeps its identity and its hooks."""
    undo.callback(setattr, tensor, "data", tensor.data)
    tensor.data = values


@contextmanager
def shielded(
    model: nn.Module, change: Callable[[Tensor], Tensor] = lambda each: each
) -> Iterator[ExitStack]:
    """In the meantime the model returns a tuple of tensors, and works on copies of its buffers,
    which pass through `change`. Its attributes and all random state are put back afterwards.
    Parameters are not copied, so they must not be written to."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        snapshot = Snapshot(model)
        for kind in {device.type for device in snapshot.devices}:
            undo.enter_context(torch.autocast(kind, enabled=False))
        undo.callback(snapshot.restore)
        undo.enter_context(
            model.register_forward_hook(lambda _, __, output: tuple(tensors_of(output)))
        )
        copies = {
            each: change(each.clone()) for each in snapshot.own_tensors if not each.requires_grad
        }
        for module in model.modules():
            buffers = module.named_buffers(recurse=False, remove_duplicate=False)
            for name, value in [*buffers, *vars(module).items()]:
                if isinstance(value, Tensor) and value in copies:
                    setattr(module, name, copies[value])
            config = getattr(module, "config", None)
            if config is not None and getattr(config, "use_cache", False) is True:
                undo.callback(setattr, config, "use_cache", True)  # Training needs no such cache.
                config.use_cache = False
        for each in snapshot.other_tensors:
            is_small = each.numel() <= _MOST_COPIED_ELEMENTS
            if is_small and not (each.requires_grad or each.is_inference()):
                lend(each, each.clone(), undo)
        yield undo
