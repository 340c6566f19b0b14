"""Checkpointing, whole or selective, in which the second run of a module sees what the first saw,
leaves no trace, and is compared with the first.

PyTorch's `checkpoint` repeats only its own random numbers. It would advance batch norm's statistics
twice, append twice to a cache of keys and values, and not notice a rerun that goes another way. So
it serves only under the compiler, which recomputes nothing but pure operations.
"""

import inspect
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from . import private
from .loop.hooks import collecting_nothing
from .plan import PlanError
from .products import Keeping, Product, Replaying, is_product
from .rewinding import Start
from .samples import Marks, Samples
from .wrapping import Forward

# The code that lies between a call of a module and what stands in for its `forward`.
_CALLING = {__name__, "steptune.torch.wrapping", nn.Module.__module__}


def _is_called_by_checkpoint() -> bool:
    """Whether the script has given this very module to `torch.utils.checkpoint`, which keeps only
    its inputs already. Within a larger function of that kind, recomputing still saves memory."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in _CALLING:
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") == checkpoint.__module__)


class Recomputed:
    """Stands in for a module's `forward`, keeping only its inputs or, if `selective`, also its
    products."""

    def __init__(self, name: str, module: nn.Module, selective: bool, forward: Forward) -> None:
        self.name, self.module, self.selective, self.forward = name, module, selective, forward
        self.wary = True  # Until a call has shown that it leaves its arguments as they are.

    def restart(self) -> None:
        self.wary = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.forward(*args, **kwargs)
        if not torch.compiler.is_compiling() and _is_called_by_checkpoint():
            return self.forward(*args, **kwargs)
        return _run(self, args, kwargs)


class _Slot:
    """Autograd holds this in place of a saved tensor, which a rerun then puts in."""

    tensor: Tensor | None = None


class _Inputs(torch.autograd.Function):
    """Holds a call's inputs as saved tensors, where offloading or an outer checkpoint gets them."""

    @staticmethod
    def forward(context: Any, _: Tensor, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.empty(0, device="cpu")


class _Enough(BaseException):
    """Ends a rerun. No `except Exception` in the model stops it."""


class _Call:
    """One call of the module. It lives for as long as autograd holds one of its slots."""

    def __init__(self, owner: Recomputed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.owner, self.count, self.keywords = owner, len(args), tuple(kwargs)
        values = (*args, *kwargs.values())
        # Attention asks whether its query is its key, so a tensor that comes twice stays one.
        inputs = {
            id(each): each
            for each in values
            if isinstance(each, Tensor) and not isinstance(each, nn.Parameter)
        }
        self.places = [[i for i, each in enumerate(values) if id(each) == key] for key in inputs]
        self.others = [None if id(each) in inputs else each for each in values]
        self.needs_gradient = [each.requires_grad for each in inputs.values()]
        self.inputs = [each.detach() for each in inputs.values()]
        self.overwritten = [False] * len(inputs)
        self.holder: Any = None  # Of the inputs, once the first run has ended.
        self.start = Start(owner.module, self.inputs, self.others, owner.wary)
        self.slots: list[weakref.ref[_Slot]] = []
        self.samples = Samples()
        self.products: deque[Product] = deque()
        self.has_run_again = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner = self.owner
        versions = [private.version_of(each) for each in self.inputs]
        copies = [each.clone() if owner.wary else None for each in self.inputs]
        keeping = Keeping(self.samples) if owner.selective else None
        with saved_tensors_hooks(self.pack, self.unpack), keeping or nullcontext():
            result = owner.forward(*args, **kwargs)
        self.samples.settle()
        self.start.settle()
        if keeping and not self.has_run_again:  # As in a module that takes gradients itself.
            self.products = keeping.needed()
        for i, copy in enumerate(copies):
            self.overwritten[i] = private.version_of(self.inputs[i]) != versions[i]
            if self.overwritten[i] and copy is None:
                self.start.lost_values = True
            elif self.overwritten[i] and copy is not None:
                self.inputs[i] = copy
        owner.wary = any(self.overwritten) or self.start.wrote_large_tensors
        savable = (each.clone() if each.is_inference() else each for each in self.inputs)
        self.holder = _Inputs.apply(torch.empty(0, device="cpu", requires_grad=True), *savable)
        self.inputs = []
        return result

    @torch.compiler.disable
    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot()
        self.slots.append(weakref.ref(slot))
        self.samples.add(tensor)
        return slot

    @torch.compiler.disable
    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self.run_again()
        tensor = slot.tensor
        assert tensor is not None
        if private.is_in_backward():
            slot.tensor = None
        return tensor

    def refuse(self, cause: str, error: Exception | None = None) -> NoReturn:
        key = "selective" if self.owner.selective else "checkpoint"
        raise PlanError(
            f'"{self.owner.name}" cannot be recomputed, since {cause}; take it out of "{key}"'
        ) from error

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        try:
            inputs = self.inputs if self.holder is None else self.holder.grad_fn.saved_tensors
        except RuntimeError as error:
            if "inplace operation" not in str(error):
                raise
            self.refuse("one of its inputs was overwritten before the backward pass", error)
        values = list(self.others)
        for i, tensor in enumerate(inputs):
            twin = tensor.detach().requires_grad_(self.needs_gradient[i])
            twin = twin.clone() if self.overwritten[i] else twin
            for place in self.places[i]:
                values[place] = twin
        return values[: self.count], dict(zip(self.keywords, values[self.count :], strict=True))

    def run_again(self) -> None:
        if obstacle := self.start.obstacle():
            self.refuse(obstacle)
        self.has_run_again = True
        self.samples.take_waiting()
        samples, has_ended = Samples(), False

        def fill(tensor: Tensor) -> Tensor:
            index, saved = len(samples.kinds), tensor.detach()
            if index >= len(self.slots):
                return saved
            samples.add(tensor)
            if slot := self.slots[index]():
                slot.tensor = saved
            # The rest of the run is of no use, unless it has yet to fill what was just saved.
            if index + 1 == len(self.slots):
                samples.take_waiting()
                if self.samples.agree(samples):
                    raise _Enough
            return saved

        def give_back(tensor: Tensor) -> Tensor:
            if has_ended:
                self.refuse(
                    "the loop has kept a result of its second run, as in a global list that the "
                    "forward pass appends to, and would now train on that too"
                )
            return tensor

        with torch.enable_grad():
            args, kwargs = self.arguments()
        replaying = Replaying(self.products, samples) if self.products else nullcontext()
        weights = dict(enumerate(self.start.other_weights))
        marks, is_same = Marks(weights), True
        with self.start.revisited(), collecting_nothing(self.owner.module), suppress(_Enough):
            with saved_tensors_hooks(torch.compiler.disable(fill), give_back), replaying:
                self.call_forward(args, kwargs)
            samples.settle()
            is_same = self.samples.agree(samples)
        has_ended = True
        if marks.first_changed(weights) is not None:
            self.refuse("it writes to a weight that is trained or large, and has now done so twice")
        if not is_same:
            self.refuse(
                "its second run computes something else than its first. It depends on what cannot "
                "be put back, such as an iterator, a global variable, a context around its call, "
                "or a weight that has changed"
            )

    def call_forward(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        try:
            self.owner.forward(*args, **kwargs)
        except (PlanError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            self.refuse(f"its second run fails ({type(error).__name__}: {error})", error)


@torch.compiler.disable
def _run(owner: Recomputed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _Call(owner, args, kwargs).run(args, kwargs)


def _policy(_context: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
    keeps = is_product(operation, args, kwargs)
    return CheckpointPolicy.MUST_SAVE if keeps else CheckpointPolicy.PREFER_RECOMPUTE


def _selective_contexts() -> Any:
    return create_selective_checkpoint_contexts(_policy)


@torch.compiler.substitute_in_graph(_run)
def _run_traced(owner: Recomputed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What the compiler sees of `_run`. Where it gives up on this, `_run` itself is called."""
    options: dict[str, Callable[..., Any]] = {}
    if owner.selective:
        options["context_fn"] = _selective_contexts
    return checkpoint(lambda: owner.forward(*args, **kwargs), use_reentrant=False, **options)
