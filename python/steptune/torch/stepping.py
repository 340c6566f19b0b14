"""Steps each parameter as soon as its gradient is whole, so that gradients never pile up.

That gives the plain loop's weights only if the loop does nothing between its one backward pass and
`optimizer.step()`. No list could name all that loops do there. So a `SpentGradient` takes the place
of each gradient, and whatever touches one is refused.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import private
from .loop.stepped import hide, reveal
from .nested import tensors_in
from .plan import PlanError
from .samples import Marks
from .wrapping import Forward

# In these, a parameter's update depends on nothing but its own gradient and state.
SEPARABLE = (
    "Adadelta", "Adafactor", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD", "Muon", "NAdam", "RAdam",
    "RMSprop", "Rprop", "SGD", "SparseAdam",
)  # fmt: skip

_UNDER_DDP = "DistributedDataParallel averages the gradients after it would have used them"


def _refusal(cause: str) -> PlanError:
    return PlanError(f"optimizer_in_backward cannot be used: {cause}. Take it out of the plan")


def _refuse_use(name: str) -> None:
    raise _refusal(
        f'the loop reads or writes to "{name}" before optimizer.step(), but the backward pass has '
        "already updated it"
    )


class SpentGradient(private.Hollow):
    """The `.grad` of a parameter that has been updated. After `step()` it may be zeroed."""

    def __init__(self, _like: Tensor, owner: str) -> None:
        self.owner, self.awaits_step, self.is_zeroed = owner, True, False

    def __repr__(self) -> str:
        return f'<the gradient of "{self.owner}", which optimizer_in_backward has used and freed>'

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = private.name_of(func)
        spent = [each for each in tensors_in((args, kwargs)) if isinstance(each, cls)]
        if name in ("detach", "alias", "_to_copy"):  # As when the model moves to another device.
            first = spent[0]
            one = func(torch.empty((), dtype=first.dtype, device=first.device), **(kwargs or {}))
            twin = cls(one.expand(first.shape), first.owner)
            twin.__dict__ = first.__dict__  # So that zeroing one zeroes both.
            return twin
        if name in ("zero_", "_foreach_zero_") and not any(each.awaits_step for each in spent):
            for each in tensors_in(args):
                if isinstance(each, cls):
                    each.is_zeroed = True
                else:
                    each.zero_()
            return args[0] if name == "zero_" else None
        raise _refusal(
            f'the loop uses the gradient of "{spent[0].owner}" (in {name or func}), as clipping, '
            "a gradient scaler, DistributedDataParallel or logging would, but the backward pass "
            "has already updated the weight with it, and freed it"
        )


def _settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [
        {k: v.tolist() if isinstance(v, Tensor) else v for k, v in group.items() if k != "params"}
        for group in optimizer.param_groups
    ]


class StepInBackward:
    """Uses the caller's optimizer, so its state, its schedulers and its state dict go on working.

    The loop's own `step()` updates whatever is left, and runs the optimizer's hooks.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
        microbatches: int,
        undo: ExitStack,
    ) -> None:
        if optimizer is None:
            raise PlanError(
                "the plan has optimizer_in_backward, so it needs the optimizer: "
                "apply(model, plan, optimizer=optimizer)"
            )
        if not any(type(optimizer) is getattr(torch.optim, name) for name in SEPARABLE):
            raise _refusal(
                f"the optimizer {type(optimizer).__name__} is not known to treat each parameter "
                "alone, as those of torch.optim but LBFGS do"
            )
        if any(isinstance(each, nn.parallel.DistributedDataParallel) for each in model.modules()):
            raise _refusal(_UNDER_DDP)
        self.optimizer, self.accumulating = optimizer, microbatches > 1
        self.lock = threading.Lock()  # Each GPU has a thread of its own in the backward pass.
        names = {weight: name for name, weight in model.named_parameters()}
        self.names = {
            weight: names.get(weight, f"a parameter of shape {list(weight.shape)}")
            for group in optimizer.param_groups
            for weight in group["params"]
            if weight.requires_grad
        }
        # These five are of the step that is under way.
        self.spent: dict[Tensor, SpentGradient] = {}
        self.marks = Marks({})  # Of the weights as they were updated.
        self.holders: dict[Tensor, int] = {}
        self.groups: dict[Tensor, dict[str, Any]] = {}
        self.settings: list[dict[str, Any]] = []
        for weight in self.names:
            undo.enter_context(weight.register_hook(functools.partial(self.arrive, weight)))
            undo.enter_context(weight.register_post_accumulate_grad_hook(self.step))
        self.hook = optimizer.register_step_pre_hook(self.before_step)
        undo.callback(lambda: self.hook.remove())  # noqa: PLW0108 (`begin_step` replaces it)
        undo.enter_context(optimizer.register_step_post_hook(self.after_step))
        undo.callback(self.clear)

    @contextmanager
    def last_microbatch(self) -> Iterator[None]:
        """Outside this, the gradients of microbatches only add up."""
        before, self.accumulating = self.accumulating, False
        try:
            yield
        finally:
            self.accumulating = before

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            self.before_forward()
            return forward(*args, **kwargs)

        return call

    @torch.compiler.disable
    def before_forward(self) -> None:
        if private.is_within_ddp():
            raise _refusal(_UNDER_DDP)
        if self.spent and not private.is_in_backward():
            raise _refusal(
                "the loop begins a second forward and backward pass before optimizer.step(), as "
                "in accumulating gradients or skipping a step, but the first has already updated "
                "the weights"
            )
        if torch.is_grad_enabled() and not self.holders:
            self.holders = {weight: private.holders_of(weight) for weight in self.names}

    def arrive(self, weight: Tensor, _gradient: Tensor) -> None:
        if weight in self.spent:
            raise _refusal(
                f'the gradient of "{self.names[weight]}" arrives twice before optimizer.step(), '
                "from a second backward pass or from a shared module under a reentrant "
                "checkpoint, but its first part has already updated the weight"
            )
        self.clear_earlier_step(weight)

    def clear_earlier_step(self, weight: Tensor) -> bool:
        if not isinstance(weight.grad, SpentGradient):
            return False
        if not weight.grad.is_zeroed:
            raise _refusal(
                f'the loop keeps the gradient of "{self.names[weight]}" from one step to the next, '
                "without zero_grad(), but it was freed"
            )
        weight.grad = None
        return True

    def begin_step(self) -> None:
        self.settings = _settings(self.optimizer)
        self.groups = {w: group for group in self.optimizer.param_groups for w in group["params"]}
        self.hook.remove()  # Ours must come last, since the others may look at the gradients.
        self.hook = self.optimizer.register_step_pre_hook(self.before_step)

    def step(self, weight: Tensor) -> None:
        # What has taken hold of the weight since the forward pass began may yet read it, as the
        # backward pass of a use under `detach()` does. Such a weight waits for the loop's step.
        if self.accumulating or private.holders_of(weight) > self.holders.get(weight, 1):
            return
        with self.lock:
            self.update(weight)

    def update(self, weight: Tensor) -> None:
        if not self.spent:
            self.begin_step()
        if weight.grad is None or weight not in self.groups:
            return
        groups = self.optimizer.param_groups
        self.optimizer.param_groups = [{**self.groups[weight], "params": [weight]}]
        try:
            private.step_without_hooks(self.optimizer)
        finally:
            self.optimizer.param_groups = groups
        self.marks.samples |= Marks({weight: weight}).samples
        weight.grad = self.spent[weight] = SpentGradient(weight, self.names[weight])
        hide(weight, functools.partial(_refuse_use, self.names[weight]))

    def before_step(self, _: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        closure: Callable[[], Any] | None = args[1] if args[1:] else kwargs.get("closure")
        if closure is None:
            self.hand_over()
            return args, kwargs

        def run_and_hand_over() -> Any:
            loss = closure()
            self.hand_over()
            return loss

        return args[:1], {"closure": run_and_hand_over}

    def hand_over(self) -> None:
        """Leaves the loop's step the gradients that it has yet to use."""
        for weight in self.spent:
            reveal(weight)
        if self.spent and self.settings != _settings(self.optimizer):
            raise _refusal(
                "the loop changes the learning rate, or another setting of the optimizer, after "
                "the backward pass, which has already updated the weights"
            )
        if (written := self.marks.first_changed({each: each for each in self.spent})) is not None:
            _refuse_use(self.names[written])  # Through a view from before the backward pass.
        for weight, name in self.names.items():
            if weight not in self.spent:
                if self.clear_earlier_step(weight):  # Optimizers step with zeros, but not `None`.
                    weight.grad = torch.zeros_like(weight)
            elif weight.grad is self.spent[weight]:
                weight.grad = None
            else:
                raise _refusal(
                    f'the loop drops or replaces the gradient of "{name}" before optimizer.step(), '
                    "but the backward pass has already updated the weight with it"
                )

    def after_step(self, *_: Any) -> None:
        for weight, spent in self.spent.items():
            weight.grad, spent.awaits_step = spent, False
        self.spent, self.holders, self.marks = {}, {}, Marks({})

    def clear(self) -> None:
        for weight in self.names:
            reveal(weight)
            if isinstance(weight.grad, SpentGradient):
                weight.grad = None
