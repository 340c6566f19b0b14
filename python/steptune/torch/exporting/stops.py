"""Writes into the trace where autograd stops a gradient.

In an ONNX graph a gradient follows every edge. Autograd has many ways to cut one: `detach`, `.data`,
`no_grad` and more. All leave the same sign, a tensor that was computed from a parameter but has no
`grad_fn`. So nothing is done where the cut is made. A stop goes in where such a tensor is next used
by an operation that autograd records, and a teacher or a DoRA norm gets one stop, at its end.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import Tensor, nn

from .. import private
from .shielding import tensors_of

DOMAIN, STOP = "steptune", "StopGradient"  # Read by suite/onnx/lower.c.

# These compute nothing, and must get the very tensor that they were called on.
_BOOKKEEPING = {
    "__get__", "__set__", "detach", "detach_", "requires_grad_", "register_hook", "retain_grad",
}  # fmt: skip
_IN_PLACE = {
    f"__{name}__"
    for name in ["setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ipow", "imod"]
}
_COPIES_VALUES = {"tensor", "new_tensor"}  # They detach what they copy.


def stop(x: Tensor) -> Tensor:
    with torch.no_grad():
        y = torch.onnx.ops.symbolic(
            f"{DOMAIN}::{STOP}", (x,), dtype=x.dtype, shape=x.shape, version=1
        )
        return y if y.device == x.device else y.to(x.device)


def _with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """`value`, but the gradient goes to `other`."""
    return stop(value) + (other - stop(other))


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


# ---- Operations whose gradient is not that of their ONNX form ----


def _embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    rows = torch.embedding(weight, indices, -1, False, sparse)
    if scale_grad_by_freq:
        flat = indices.flatten().long()
        ones = torch.ones(flat.shape, device=flat.device)
        counts = torch.zeros(len(weight), device=flat.device).scatter_add(0, flat, ones)
        shares = rows / torch.embedding(counts[:, None], indices)
        rows = _with_gradient_of(rows, shares.to(rows.dtype))
    if padding_idx >= 0:
        rows = torch.where((indices == padding_idx).unsqueeze(-1), stop(rows), rows)
    return rows


def _functional_embedding(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if options["max_norm"] is not None:  # It writes to the table, and the comparison judges that.
        return F.embedding(indices, weight, **options)
    padding = -1 if options["padding_idx"] is None else options["padding_idx"] % len(weight)
    return _embedding(weight, indices, padding, options["scale_grad_by_freq"], options["sparse"])


def _gumbel_softmax(logits: Tensor, **options: Any) -> Tensor:
    soft = F.gumbel_softmax(logits, **options | {"hard": False})
    if not options["hard"]:
        return soft
    chosen = soft.argmax(options["dim"], keepdim=True)
    return _with_gradient_of(torch.zeros_like(soft).scatter(options["dim"], chosen, 1.0), soft)


_SPELLED_OUT: dict[Any, Callable[..., Tensor]] = {
    torch.embedding: _embedding,
    F.embedding: _functional_embedding,
    F.gumbel_softmax: _gumbel_softmax,
}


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
            owner.copy_(_with_gradient_of(owner, old))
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
        result = _SPELLED_OUT.get(func, func)(*args, **kwargs)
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


def _run_checkpointed(function: Callable[..., Any], _keeps_random_state: bool, *args: Any) -> Any:
    with torch.set_grad_enabled(
        torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in args)
    ):
        return function(*args)


@contextmanager
def traceable_grad_modes() -> Iterator[None]:
    """In the meantime `inference_mode` is `no_grad`, a reentrant checkpoint is a plain call, and
    the tracer hears of no switch of mode, around which it would drop the modules' paths."""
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
        undo.enter_context(mock.patch.object(checkpoint, "apply", _run_checkpointed))
        yield
