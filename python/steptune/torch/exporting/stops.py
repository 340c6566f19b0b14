"""Writes into the trace where autograd stops a gradient.

In an ONNX graph a gradient follows every edge. Autograd has many ways to cut one: `detach`,
`.data`, `no_grad` and more. All leave the same sign, a tensor that was computed from a parameter
but has no `grad_fn`. So nothing is done where the cut is made. A stop goes in where such a tensor
is next used by an operation that autograd records, and a teacher or a DoRA norm gets one stop, at
its end.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .. import private
from .marks import stop, with_gradient_of
from .shielding import tensors_of
from .spelling import SPELLED_OUT

# These compute nothing, and must get the very tensor that they were called on.
_BOOKKEEPING = {
    "__get__", "__set__", "detach", "detach_", "requires_grad_", "register_hook", "retain_grad",
}  # fmt: skip
_IN_PLACE = {
    f"__{name}__"
    for name in ["setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ipow", "imod"]
}
_COPIES_VALUES = {"tensor", "new_tensor"}  # They detach what they copy.


def _replaced(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_replaced(item, change) for item in value)
    if type(value) is dict:
        return {key: _replaced(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, Tensor) else value


def _written(name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    in_place = name in _IN_PLACE or kwargs.get("inplace") or (name[-1:] == "_" != name[-2:-1])
    target = args[0] if in_place and args else kwargs.get("out")
    return target if isinstance(target, Tensor) and target.is_floating_point() else None


class Stops(torch.overrides.TorchFunctionMode):
    """For the forward pass of a trace, with the parameters as the tracer has them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._parameters = set(model.parameters())
        # Both go by memory, which a tensor shares with its views and its detached twins.
        self._derived = {each.untyped_storage() for each in self._parameters}  # From a parameter.
        self._recorded: dict[Any, Tensor] = {}  # The tensor there that autograd follows.

    def _is_cut(self, x: Tensor) -> bool:
        """Whether the trace leads from a parameter to `x`, and autograd's graph does not."""
        if x.grad_fn is not None or (x in self._parameters and x.requires_grad):
            return False
        return x.is_floating_point() and x.untyped_storage() in self._derived

    def stopped(self, x: Tensor) -> Tensor:
        return stop(x) if self._is_cut(x) else x

    def _note(self, tensors: Any, is_derived: bool) -> None:
        for each in tensors_of(tensors):
            if each.is_floating_point() and (is_derived or each.grad_fn is not None):
                self._derived.add(each.untyped_storage())
                if each.grad_fn is not None:
                    self._recorded[each.untyped_storage()] = private.base_of(each)

    def _overwrite_unseen(self, owner: Tensor, write: Callable[[], Any]) -> Any:
        """Autograd misses a write through `.data` or under `no_grad`, so the new values get the
        gradient of the old ones. That is a way to write a straight-through estimator."""
        with torch.enable_grad():
            old = owner.clone()
            with torch.no_grad():
                result = write()
            owner.copy_(with_gradient_of(owner, old))
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        given = list(tensors_of((args, kwargs)))
        self._note(given, is_derived=False)
        if name in _BOOKKEEPING:
            return func(*args, **kwargs)
        target = _written(name, args, kwargs)
        is_recording = torch.is_grad_enabled() and name not in _COPIES_VALUES
        if target is not None and not (is_recording and target.grad_fn is not None):
            owner = self._recorded.get(target.untyped_storage())
            if owner is not None and owner.grad_fn and not private.is_in_custom_function():
                return self._overwrite_unseen(owner, lambda: func(*args, **kwargs))

        if not (is_recording and any(each.requires_grad for each in given)):
            result = func(*args, **kwargs)
            is_derived = any(each.untyped_storage() in self._derived for each in given)
            self._note((result, target), is_derived)
            return result
        if target is not None and self._is_cut(target):
            with torch.no_grad():
                whole = private.base_of(target)
                whole.copy_(stop(whole))
        args, kwargs = _replaced((args, kwargs), lambda x: x if x is target else self.stopped(x))
        result = SPELLED_OUT.get(func, func)(*args, **kwargs)
        self._note((result, target), is_derived=False)
        return result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:  # The tracer loses track of it.
            return self._run(Tensor.detach, args, {})
        if func == Tensor.data.__set__:
            with torch.no_grad():
                return self._run(Tensor.copy_, args, {})
        if func in (Tensor.item, Tensor.tolist):
            return func(self.stopped(args[0].detach()))
        return self._run(func, args, kwargs or {})
