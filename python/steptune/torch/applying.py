"""Applies a plan to a model in place, and takes it off again."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from torch import nn

from .blocks import members_called
from .chunking import chunk_loss
from .compiling import compiler
from .graphs.following import Follower
from .loop import heap
from .loop.holdings import Held, Holdings
from .loop.metrics import steady_metrics
from .loop.own_checkpoints import turn_off_checkpoints
from .loop.sizes import refuse_replicas_over_budget
from .microbatch import Microbatch, Microbatcher
from .offload import Offloader
from .plan import MODULE_LISTS, Plan, PlanError, PlanLike, suggest
from .precision import allowing_tf32, enforcement
from .pruning import prune
from .recompute import Recomputed
from .spill import Folder
from .stepping import StepInBackward
from .wrapping import wrap_forward

_planned: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def has_plan(model: nn.Module) -> bool:
    return any(module in _planned for module in model.modules())


def _find_modules(model: nn.Module, plan: Plan) -> dict[str, list[nn.Module]]:
    modules = dict(model.named_modules(remove_duplicate=False))
    lists = {key: getattr(plan, key) or () for key in (*MODULE_LISTS, "units")}
    listed_names = (name for names in lists.values() for name in names)
    named = dict.fromkeys([*listed_names, *plan.traced()])
    missing = [name for name in named if name not in modules]
    if missing:
        listed = ", ".join(f'"{name}"{suggest(name, modules)}' for name in missing[:5])
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise PlanError(f"the plan names modules that {type(model).__name__} lacks: {listed}{more}")
    return {
        key: list(dict.fromkeys(m for name in names for m in members_called(modules[name])))
        for key, names in lists.items()
    }


class Applied:
    """A plan that is in force. As a context manager, it removes the plan at the end."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
        plan: Plan,
        undo: ExitStack,
        microbatcher: Microbatcher,
        restarts: list[Callable[[], None]],
    ) -> None:
        self.model, self.optimizer, self.plan = model, optimizer, plan
        self.spread = microbatcher.spread
        self.undo, self.microbatcher = undo, microbatcher
        self._restarts = restarts

    def microbatches(
        self,
        inputs: Any,
        target: Any = None,
        *,
        ignore_index: int = -100,
        count: Callable[[Any], float] | None = None,
        last: bool = True,
    ) -> Iterator[Microbatch]:
        """Cuts a batch along the first axis. Multiply each part's loss by its `weight`.

        The weights follow from the plan's `loss`, or else from the loss itself, for which
        `ignore_index` is a first guess. `count(target)` overrides both: it says what a mean loss
        divides by. With `last=False`, another batch follows before the update, and the ranks need
        not average the gradients yet.
        """
        return self.microbatcher.cut(inputs, target, ignore_index, count, last)

    def renew_precision(self) -> None:
        """A script may have set TF32 since the plan was applied."""
        if self.plan.enforce_precision and not torch.compiler.is_compiling():
            enforcement.renew()

    def autocast(self) -> AbstractContextManager[Any]:
        """The plan's precision, for the forward pass and the loss."""
        self.renew_precision()
        if self.plan.precision != "bf16":
            return nullcontext()
        context: AbstractContextManager[Any] = torch.autocast(self.device.type, torch.bfloat16)
        return context

    @property
    def device(self) -> torch.device:
        """Where the weights are, and so where the batches go."""
        return next((each.device for each in self.model.parameters()), torch.device("cpu"))

    def state_dict(self, rank: int | None = None) -> dict[str, Any] | None:
        """The whole state dicts of "model" and "optimizer", on the host, which load under any plan
        or none. All ranks must call it. If it names a `rank`, the others get None."""
        from .sharding.states import gathered

        state: dict[str, Any] = {"model": self.model.state_dict(keep_vars=True)}
        if self.optimizer:
            state["optimizer"] = self.optimizer.state_dict()
        joined = self.spread.optimizers.joined if self.spread and self.spread.optimizers else ()
        if others := [each.state_dict() for each in joined if each is not self.optimizer]:
            state["other_optimizers"] = others
        own = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        keeps = rank in (None, own)
        found: dict[str, Any] = gathered(state, keeps, {})
        return found if keeps else None

    def restart(self) -> None:
        """For a model whose weights were put back: the pruned ones are zeroed again, and the next
        step is like the first. What has been compiled stays."""
        for restart in self._restarts:
            restart()

    def remove(self) -> None:
        """Gives back the plain model. Pruned weights stay zero, but may grow again. What is
        sharded stays so, since it may not fit otherwise."""
        self.undo.close()

    def __enter__(self) -> "Applied":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def apply(
    model: nn.Module,
    plan: PlanLike,
    *,
    optimizer: torch.optim.Optimizer | None = None,
    offload_folder: Folder | None = None,
    device: torch.device | str | None = None,
    same_weights: bool = False,
    across_ranks: bool = True,
) -> Applied:
    """Changes `model` in place, keeping its state dict's keys, or raises `PlanError` and does not.

    `optimizer` is needed for `optimizer_in_backward` and `sharding`. `offload_folder` is where a
    CPU offloads to. A plan with `sharding` moves the model to `device`, and gives it the weights
    of rank 0 unless all ranks are known to have the `same_weights`. The microbatches' weights make
    the loss a mean over the targets of all ranks, or without `across_ranks` over those of each.
    Later, a step in which the plan would give other weights than the plain loop raises `PlanError`.
    """
    plan = Plan.of(plan)
    if isinstance(optimizer, list | tuple):
        raise PlanError("apply() takes one optimizer; make any others after it")
    if has_plan(model):
        raise PlanError("the model already has a plan; call remove() on what apply() returned")
    if plan.pruning and plan.pruning_pattern == "channel":
        raise PlanError("channel pruning changes the shapes of parameters, which apply() keeps")
    modules = _find_modules(model, plan)

    spread = None
    if plan.sharding:
        from .sharding.spreading import Spread  # torch.distributed is slow to import.

        units = None if plan.units is None else modules["units"]
        spread = Spread(model, plan, optimizer, units, torch.device(device) if device else None)
        refuse_replicas_over_budget(model, plan, spread.ranks.size if spread.ranks else 1)
    tuned = Held.noted_in(plan) if plan.measured_bytes("budget_bytes") else None
    holdings = Holdings(model, plan, tuned, spread) if tuned else None
    if not torch.cuda.is_available():  # The ranks may share a host, and its limits.
        heap.make_room(plan.measured_bytes("peak_bytes") * (plan.ranks or 1))

    with ExitStack() as undo:
        steady_metrics(model, undo)
        names = {module: name for name, module in model.named_modules()}
        if plan.enforce_precision:
            undo.enter_context(enforcement.of(plan.precision))
        elif plan.precision == "tf32":
            undo.enter_context(allowing_tf32())
        stepper = None
        if plan.optimizer_in_backward:
            stepper = StepInBackward(model, optimizer, plan.microbatches, undo)
        microbatcher = Microbatcher(model, plan, stepper, spread, across_ranks)
        undo.enter_context(microbatcher.unweighted.hooks)
        guards = []  # These go around the whole model, outside the compiler.
        if plan.chunked_loss:  # First, since it takes the place of the output layer's `forward`.
            guards.append(chunk_loss(model, plan.chunked_loss, undo))
        restarts: list[Callable[[], None]] = []
        for key in ("checkpoint", "selective"):
            for module in modules[key]:
                change = functools.partial(Recomputed, names[module], module, key == "selective")
                restarts.append(wrap_forward(module, change, undo).restart)
        if plan.offload:
            # A model that is still on the CPU may be on its way to a GPU.
            offloader = Offloader(offload_folder, needs_disk=not torch.cuda.is_available())
            guards.append(offloader.finishing)
            for module in modules["offload"]:
                wrap_forward(module, offloader.offloaded, undo)
        if plan.graphs:
            turn_off_checkpoints(model, undo)  # The schedules take their place.
            by_name = dict(model.named_modules(remove_duplicate=False))
            guards.append(Follower(plan, by_name, undo).guarded)
        elif plan.compile:
            # Ranks exchange weights and gradients between the units, where one graph has no gaps.
            compiled = compiler(plan)
            for module in (spread and spread.units) or [model]:
                wrap_forward(module, compiled, undo)
        if plan.graphs or plan.compile:
            # PyTorch compiles a function only so many times, and then runs it eagerly.
            undo.callback(torch.compiler.reset)
        if plan.microbatches > 1 or microbatcher.ranks:
            guards.append(microbatcher.guarded)
        if plan.microbatches == 1 and microbatcher.sizes.knows_inputs:
            guards.append(microbatcher.sizes.guarded)
        if holdings:
            holdings.watch(undo)
            guards.append(holdings.guarded)
        if stepper:
            guards.append(stepper.guarded)
        if spread:  # This and pruning come last, since they cannot be undone.
            guards += spread.distribute(same_weights, undo)
        for guard in guards:
            wrap_forward(model, guard, undo)
        if plan.pruning:
            restarts.append(prune(model, plan, optimizer, undo))
        for module in model.modules():
            _planned.add(module)
            undo.callback(_planned.discard, module)
        return Applied(model, optimizer, plan, undo.pop_all(), microbatcher, restarts)
