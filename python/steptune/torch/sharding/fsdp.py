"""Shards weights, gradients and the optimizer's state with FSDP2: `zero2` and `zero3`."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method

from .. import private
from ..plan import Plan, PlanError
from . import misuses, rings
from .evaluating import Evaluations
from .ranks import Ranks
from .replaced import retire
from .units import weights_by_unit
from .zero import after_step, repoint

_DIGEST_PRIME = 2**31 - 1


def refuse_unshardable(model: nn.Module, units: Sequence[nn.Module], plan: Plan) -> None:
    names = {module: name for name, module in model.named_modules()}
    inner = {each for unit in units for each in unit.modules()}
    for name, weight in model.named_parameters():
        if weight.ndim == 0:
            cause = "has no axis to cut; give it the shape [1]"
        elif type(weight) is not nn.Parameter or weight.layout != torch.strided:
            cause = f"is a {type(weight).__name__}, and no plain parameter"
        elif not weight.is_contiguous():
            cause = "is not contiguous"
        elif private.has_gradient_hooks(weight) or private.has_accumulation_hooks(weight):
            cause = "has a hook, which its shard would lose"
        else:
            continue
        raise PlanError(f'sharding={plan.sharding} cannot shard "{name}", which {cause}')
    for unit, weights in weights_by_unit([*units, model]).items():
        if (types := sorted({str(each.dtype) for each in weights if each.requires_grad}))[1:]:
            raise PlanError(
                f'sharding={plan.sharding} cannot shard "{names[unit] or type(unit).__name__}", '
                f"which trains weights of {' and '.join(types)}; give them one type"
            )
    for key, listed in (("selective", plan.selective), ("graphs", plan.traced())):
        for name in listed:
            module = model.get_submodule(name)
            holds_units = module not in inner and inner & set(module.modules())
            if holds_units and not isinstance(module, nn.ModuleList):
                raise PlanError(
                    f'"{key}" names "{names[module]}", within which sharding={plan.sharding} '
                    "gathers weights; name its blocks instead"
                )


def _precision(module: nn.Module, plan: Plan, is_root: bool) -> MixedPrecisionPolicy:
    """Autocast alone would keep a 16-bit copy of every gathered weight until the backward pass.
    Batch norm wants its weights in the type of its statistics, and a batch may hold targets."""
    own = private.modules_outside_fsdp(module)
    if plan.precision != "bf16" or any(isinstance(each, private.BatchNorm) for each in own):
        return MixedPrecisionPolicy()
    return MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=not is_root)


def _followed_by(
    after: Callable[[], None], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    results = function(*args, **kwargs)
    after()
    return results


def shard(
    model: nn.Module,
    units: Sequence[nn.Module],
    plan: Plan,
    optimizer: torch.optim.Optimizer | None,
    ranks: Ranks,
) -> Callable[[torch.optim.Optimizer, ExitStack], None]:
    """A unit at a time, so that the device never holds more than one of them whole. Returns what
    gives an optimizer of the shards its hooks."""
    order = {module: place for place, module in enumerate(model.modules())}
    modules = [*sorted(set(units) - {model}, key=lambda each: -order[each]), model]
    agreement, evaluations = _Agreement(ranks), Evaluations(ranks)
    prefixes = {module: f"{name}.".lstrip(".") for name, module in model.named_modules()}
    for number, module in enumerate(modules, 1):
        before = dict(module.named_parameters())
        fully_shard(
            module,
            mesh=ranks.mesh,
            reshard_after_forward=plan.sharding == "zero3" and module is not model,
            mp_policy=_precision(module, plan, module is model),
        )
        now = dict(module.named_parameters())
        successors = {old: now[name] for name, old in before.items() if now[name] is not old}
        if optimizer:
            repoint(optimizer, successors)
        for old, new in successors.items():
            vars(new).update(vars(old) | vars(new))  # Such as a mark for no weight decay.
            retire(old)
        if ranks.device.type == "cpu":
            module.set_custom_all_gather(rings.AllGather(evaluations.gathering))
            module.set_custom_reduce_scatter(rings.ReduceScatter())
        agreement.watch(number, module, list(successors.values()))
        own = [name for name, old in before.items() if old in successors]
        misuses.refuse_writes(module, prefixes[module], own)

    def reshard(*_: Any) -> None:
        for module in modules:
            module.reshard()

    def leave_inference_mode(*_: Any) -> None:
        """FSDP keeps the tensors that it first gathers into, and could not write to them later."""
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                for module in modules:
                    module.unshard()
                    module.reshard()
        first_call.remove()

    first_call = model.register_forward_pre_hook(leave_inference_mode, prepend=True)
    model.register_forward_pre_hook(evaluations.before_call, prepend=True)
    shards = misuses.Shards(model)
    if hasattr(model, "peft_config") and hasattr(model, "generate"):  # It never calls the model.
        register_fsdp_forward_method(model, "generate")
        model.generate = functools.partial(_followed_by, reshard, model.generate)
    # Only a backward pass would free gathered weights. They would hide the shards from
    # `parameters()`, and be used again even after an update.
    model.register_forward_hook(lambda *_: None if torch.is_grad_enabled() else reshard())
    model.register_load_state_dict_pre_hook(reshard)

    def hook_optimizer(optimizer: torch.optim.Optimizer, hooks: ExitStack) -> None:
        hooks.enter_context(optimizer.register_step_pre_hook(shards.check))
        after_step(optimizer, reshard, hooks)

    return hook_optimizer


class _Agreement:
    """FSDP takes for granted that all ranks run the same units, and use the same weights in them.
    Else it adds up the gradients of different weights. So a weight that a rank has not used sends
    zeros, and after the backward pass the ranks compare what they did."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.shards: list[Tensor] = []
        self.used: dict[Tensor, bool] = {}  # In this backward pass, or before it.
        self.digest = 0  # Of the order in which units ran.

    def watch(self, number: int, module: nn.Module, shards: Sequence[Tensor]) -> None:
        self.shards += shards
        module.register_forward_pre_hook(lambda *_: self.note(number))
        private.before_fsdp_reduces(module, functools.partial(self.fill, number))

    @torch.compiler.disable
    def note(self, number: int) -> None:
        self.digest = (self.digest * 65599 + number) % _DIGEST_PRIME

    def fill(self, number: int, gathered: dict[Tensor, Tensor]) -> None:
        trained = {shard: weight for shard, weight in gathered.items() if shard.requires_grad}
        if trained and not self.used:
            private.after_backward(self.compare)
        for shard, weight in trained.items():
            self.note(number)
            was_used = self.used.get(shard, shard.grad is not None)
            self.used[shard] = was_used or weight.grad is not None
            if weight.grad is None:
                private.give_zero_gradient(weight)

    def compare(self) -> None:
        flags = [self.used.get(shard, True) for shard in self.shards]
        highest, lowest, *used = self.ranks.most([self.digest, -self.digest, *flags])
        self.used = {}
        if highest != -lowest:
            raise PlanError(
                "the ranks have run different blocks of the model, as under LayerDrop, so sharding "
                "has mixed up their weights; use sharding=zero1, or seed that choice alike"
            )
        for shard, is_used in zip(self.shards, used, strict=True):
            if not is_used:  # An optimizer would decay a weight whose gradient is zero.
                shard.grad = None
