"""Answers each operation with phantoms, but computes those that are small and need no weight.

So token ids, masks, positions and counters have their values, and a model may branch on them.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .... import private
from ...channel import DeclinedError
from .memory import is_phantom, phantom, phantom_like
from .shapes import Form, Shapes, flat, mapped

# The most elements of a tensor that is computed. A router's one-hot choices are many integers.
MOST_FLOATS, MOST_INTEGERS = 1 << 20, 1 << 23

_BY_SHAPE = {
    "empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones",
    "new_full",
}  # fmt: skip
_CHOOSING = {"topk", "argmax", "argmin", "max", "min", "sort"}

Listener = Callable[
    [Any, Any, dict[str, Any], Any], None
]  # An operation, its arguments, its result.


def is_small(shape: Any, dtype: torch.dtype) -> bool:
    return math.prod(shape) <= (MOST_FLOATS if dtype.is_floating_point else MOST_INTEGERS)


def needs_values(what: str) -> DeclinedError:
    return DeclinedError(
        f"the model cannot be followed without values: {what} depends on its weights or on a large "
        "input"
    )


@functools.cache
def _is_view(operation: Any) -> bool:
    return bool(operation.is_view or torch.Tag.inplace_view in operation.tags)


class Pretending(private.TorchDispatchMode):
    """While a model `is_being_built`, all that needs no weight is computed, as its data is."""

    def __init__(self, shapes: Shapes, is_being_built: bool = False) -> None:
        super().__init__()
        self.shapes, self.is_being_built = shapes, is_being_built
        self.listener: Listener | None = None
        # Real storages that were made here, and whether they hold what they would in training.
        self.is_true = weakref.WeakKeyDictionary[torch.UntypedStorage, bool]()
        self.guesses: set[str] = set()  # Where a value was made up.

    def has_values(self, tensor: Tensor) -> bool:
        if not tensor.is_cpu or is_phantom(tensor):
            return not tensor.numel()
        return self.is_true.get(tensor.untyped_storage(), True)

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = flat((args, *kwargs.values()))
        if any(isinstance(each, private.Hollow) for each in tensors):
            return NotImplemented  # It answers for itself.
        if _is_view(func) and (
            func.is_view or not is_phantom(args[0]) or "resize" not in str(func)
        ):
            result = func(*args, **kwargs)
            if private.name_of(func) == "lift_fresh":  # As from `torch.tensor`.
                self.is_true.setdefault(result.untyped_storage(), True)
            return result
        if str(kwargs.get("device")) == "meta":  # It takes no memory in training either.
            return func(*args, **kwargs)
        if "sparse" in private.name_of(func) or any(t.layout != torch.strided for t in tensors):
            raise DeclinedError("the size of a sparse tensor cannot be predicted")
        result = self.answer(func, args, kwargs, tensors)
        if self.listener:
            self.listener(func, args, kwargs, result)
        return result

    def answer(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        name, is_known = private.name_of(func), all(map(self.has_values, tensors))
        if not is_known and torch.Tag.data_dependent_output in func.tags:
            return self.guess(name, args[0])
        if names := private.written_by(func):
            given = private.arguments_of(func, args, kwargs)
            written = flat([given.get(each) for each in names])
            if not is_known or not (self.is_being_built or all(map(self.is_own, written))):
                return self.skip_writing(func, args, kwargs, written)
        if is_known and (self.is_being_built or names):
            return self.compute(func, args, kwargs, tensors)
        if not is_known and name in ("index", "masked_select") and self.has_masks(args[1]):
            return self.select(name, *args)
        if not is_known and name == "_pack_padded_sequence":
            return self.pack(func, *args)
        try:
            outcome = self.shapes.outcome(func, args, kwargs)
        except (RuntimeError, NotImplementedError):
            if is_known:
                return self.compute(func, args, kwargs, tensors)
            if torch.Tag.dynamic_output_shape in func.tags:
                raise needs_values(f"the shape of the result of {name or func}") from None
            raise
        if outcome.is_view:
            return func(*args, **kwargs)
        forms = outcome.forms
        is_known |= name in _BY_SHAPE and not forms[0].dtype.is_floating_point
        if is_known and all(is_small(each.shape, each.dtype) for each in forms):
            return self.compute(func, args, kwargs, tensors)
        if name in _CHOOSING and not is_known and args[0].is_floating_point():
            given = private.arguments_of(func, args, kwargs)
            return mapped(functools.partial(self.choose, name, given), Form, outcome.result)
        return mapped(lambda form: phantom(*form), Form, outcome.result)

    def has_masks(self, indices: Any) -> bool:
        masks = [each for each in flat(indices) if each.dtype == torch.bool]
        return bool(masks) and all(map(self.has_values, masks))

    def select(self, name: str, tensor: Tensor, indices: Any) -> Tensor:
        """By masks that have their values, as in `logits[labels != -100]`."""
        if name == "masked_select":
            tensor, mask = torch.broadcast_tensors(tensor, indices)
            return phantom((int(mask.sum()),), (1,), tensor.dtype)
        places: list[Any] = []
        for each in indices:
            is_mask = each is not None and each.dtype == torch.bool
            places += each.nonzero().unbind(1) if is_mask else [each]
        index = private.operation_named("index.Tensor")
        return phantom(*self.shapes.outcome(index, (tensor, places), {}).result)

    def pack(self, func: Any, padded: Tensor, lengths: Tensor, is_batch_first: bool) -> Any:
        """The sizes of a packed sequence follow from its lengths alone."""
        if not self.has_values(lengths):
            raise needs_values("the length of a sequence")
        args = torch.zeros(padded.shape[:2]), lengths, is_batch_first
        rows, sizes = self.compute(func, args, {}, [lengths])
        like = torch.empty(len(rows), *padded.shape[2:], dtype=padded.dtype, device="meta")
        return phantom_like(like), sizes

    def is_own(self, tensor: Tensor) -> bool:
        """Nothing else is ever written to."""
        return tensor.untyped_storage() in self.is_true

    def compute(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        result = func(*args, **kwargs)
        given = set(map(private.storage_of, tensors))
        for each in flat(result):
            if private.storage_of(each) not in given:
                self.is_true[each.untyped_storage()] = True
        return result

    def skip_writing(
        self, func: Any, args: Any, kwargs: dict[str, Any], written: list[Tensor]
    ) -> Any:
        for each in written:
            if self.is_own(each) or (self.is_being_built and not is_phantom(each)):
                self.is_true[each.untyped_storage()] = False
        if private.name_of(func).startswith(("_foreach_", "_fused_")):
            return None
        if len(written) == 1 and written[0].numel() and private.name_of(func).endswith("_"):
            return written[0]
        outcome = self.shapes.outcome(func, args, kwargs)
        if len(outcome.forms) != len(written) or not private.returns_what_it_writes(func):
            return mapped(lambda form: phantom(*form), Form, outcome.result)
        for tensor, form in zip(written, outcome.forms, strict=True):
            if tensor.shape != form.shape:  # An `out` grows as it must.
                tensor.set_(phantom(*form))
        return written[0] if len(written) == 1 else tuple(written)

    def guess(self, name: str, tensor: Tensor) -> Any:
        """A float is mostly read to be logged or to scale something. Anything else is a branch or
        a size, and so would change the step."""
        if name in ("equal", "allclose"):
            return True
        if tensor.is_floating_point():
            self.guesses.add("reads numbers that depend on its weights, which are taken to be 1")
            return 1.0
        if self.is_being_built:  # Such as whether an initialiser must draw again.
            return False if tensor.dtype == torch.bool else 0
        raise needs_values("a branch or a size")

    def choose(self, name: str, given: dict[str, Any], form: Form) -> Tensor:
        """The places of the largest values go round in turn, so that a router gives all experts as
        many tokens, and the shapes that follow are known."""
        if form.dtype != torch.int64 or not form.shape or not is_small(form.shape, form.dtype):
            return phantom(*form)
        scores, axis = given["self"], given.get("dim", -1 if name in ("topk", "sort") else None)
        choices = scores.numel() if axis is None else scores.shape[axis]
        turns = torch.arange(math.prod(form.shape)) % choices
        if len(form.shape) == scores.ndim and axis is not None:  # A row's choices all differ.
            others = list(form.shape)
            others.append(others.pop(axis))
            turns = turns.view(others).movedim(-1, axis)
        places = torch.empty_strided(form.shape, form.strides, dtype=form.dtype)
        self.is_true[places.untyped_storage()] = True
        if name == "topk":
            self.guesses.add(
                "picks by topk, as a router does, and all choices are taken to be as frequent"
            )
        return places.copy_(turns.reshape(form.shape))
