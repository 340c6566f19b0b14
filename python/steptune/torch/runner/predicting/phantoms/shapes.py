"""What an operation would return, by its kernel for `meta`. Those kernels are slow, and a model's
blocks repeat, so each answer is kept."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .... import private


class Form(NamedTuple):
    """All of a tensor but its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Outcome(NamedTuple):
    result: Any  # With a `Form` for each tensor.
    forms: list[Form]
    is_view: bool  # Whatever its schema says.


def mapped(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """For the arguments and results of operations, which nest only in lists and tuples."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(change, kind, each) for each in value])
    return value


def flat(value: Any, kind: type = Tensor) -> list[Any]:
    if isinstance(value, kind):
        return [value]
    if isinstance(value, list | tuple):
        return [found for each in value for found in flat(each, kind)]
    return []


def form_of(tensor: Tensor) -> Form:
    return Form(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _key(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return type(value), value  # 1 and 1.0 are equal, but give other types.


def _on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _grouped_product(
    _operation: Any, left: Tensor, right: Tensor, offsets: Any = None, *_: Any, **__: Any
) -> Any:
    """Of a mixture of experts. PyTorch's kernel for `meta` takes only bfloat16."""
    groups = {(2, 2): [0 if offsets is None else len(offsets)], (3, 3): [len(left)]}
    return left.new_empty(*groups.get((left.ndim, right.ndim), []), left.shape[-2], right.shape[-1])


def _like_first(_operation: Any, _gradient: Tensor, first: Tensor, *_: Any) -> Tensor:
    """The gradient of an operation's first argument, where PyTorch has no kernel for `meta`."""
    return first.new_empty(first.shape)


class Shapes:
    """`kernels` take the place of those that are not right, by name. Each gets the operation."""

    def __init__(self, **kernels: Callable[..., Any]) -> None:
        self.kernels = {
            "_grouped_mm": _grouped_product,
            "_ctc_loss_backward": _like_first,
        } | kernels
        self.known: dict[Any, Outcome] = {}

    def outcome(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Outcome:
        key = (operation, _key(args), _key(list(kwargs.items())), torch.is_grad_enabled())
        if key not in self.known:
            kernel = self.kernels.get(private.name_of(operation))
            self.known[key] = _work_out(operation, kernel, args, kwargs)
        return self.known[key]


def _work_out(operation: Any, kernel: Any, args: Any, kwargs: dict[str, Any]) -> Outcome:
    args = mapped(_on_meta, Tensor, args)
    kwargs = {name: mapped(_on_meta, Tensor, value) for name, value in kwargs.items()}
    if "device" in kwargs:
        kwargs |= {"device": torch.device("meta")}
    if kwargs.get("pin_memory"):
        kwargs |= {"pin_memory": False}
    result = kernel(operation, *args, **kwargs) if kernel else operation(*args, **kwargs)
    given, tensors = {private.storage_of(each) for each in flat(args)}, flat(result)
    is_view = bool(tensors) and all(private.storage_of(each) in given for each in tensors)
    return Outcome(
        mapped(form_of, Tensor, result),
        [form_of(each) for each in tensors],
        is_view and not private.written_by(operation),
    )
