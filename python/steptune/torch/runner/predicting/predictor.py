"""From a plan to the peak of one rank's step, by kind."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ... import private
from ...blocks import members_called
from ...cutting import Batch, even_rows
from ...plan import Plan, PlanError
from ...sharding.units import find_units, weights_by_unit
from ...weights import all_weights
from ..channel import DeclinedError, Expect, Json
from ..user.training import Loop
from ..user.workload import ballast_bytes, bytes_of
from . import gpu
from .layouts.fsdp import Sharded, shard_shape, unit_of
from .layouts.layout import Layout, Replicated
from .searching import last_that
from .timeline import Event, Timeline
from .timelines import LADDER, Timelines, following
from .tracing import Loss, Setting, Trace, Tracer
from .updating import Update, trace_update

KINDS = (
    "parameters", "gradients", "optimizer_state", "activations", "communication", "temporaries",
    "constants", "inputs",
)  # fmt: skip
MOST_SAMPLES = 1 << 16  # Where the search for the largest batch ends.

_UNFORESEEABLE = {
    "compile": "what the compiler keeps",
    "graphs": "what the solver's schedules keep",
    "offload": "when offloaded tensors leave",
    "pruning": "what pruning holds",
}


@dataclass(frozen=True)
class Prediction:
    peak_bytes: int
    by_kind: dict[str, int]  # At the peak. On a GPU, "context" and "slack" are not tensors.
    resident_bytes: dict[str, int]  # Between steps. DDP's buckets are the "gradients".


def _shards_of(plan: Plan) -> int:
    """Over how many ranks one copy of the optimizer's state is spread."""
    return 1 if plan.sharding in (None, "none") else plan.shard_ranks or plan.ranks or 1


class Predictor:
    """It keeps what it has traced, so further plans and numbers of ranks cost little. The model
    must have no plan while it predicts."""

    def __init__(
        self, model: nn.Module, batch: Batch, loss: Loss, optimizer: torch.optim.Optimizer,
        loop: Loop, device_kind: str, expect: Expect,
    ) -> None:  # fmt: skip
        self.model, self.optimizer, self.loop = model, optimizer, loop
        self.tracer = Tracer(model, batch, loss, device_kind == "cuda")
        self.timelines = Timelines(self.tracer, expect)
        self.updates: dict[Any, Update] = {}

    @property
    def weights(self) -> list[Tensor]:
        return all_weights(self.tracer.roots, self.optimizer)

    def predict(self, plan: Json, batch_size: int | None = None) -> Prediction:
        """`batch_size` is of one rank, and of one of the batches that the loop accumulates."""
        return self._predict(_read(plan), batch_size or self.timelines.size, self.timelines.traced)

    def trace(self, plan: Json) -> Trace:
        """Of one pass over the whole batch."""
        return self.timelines.trace(self._setting(_read(plan)), self.timelines.size)

    def largest_batch(self, plan: Json, budget_bytes: int) -> int:
        """0 if none fits. A plan's microbatches need a sample each."""
        read, timelines = _read(plan), self.timelines

        def fits(find: Callable[[Setting, int], Timeline], size: int) -> bool:
            try:
                return self._predict(read, size, find).peak_bytes <= budget_bytes
            except DeclinedError:  # Such as a batch norm on one sample.
                return False

        sizes = range(read.microbatches, max(timelines.size, MOST_SAMPLES) + 1)
        size = last_that(functools.partial(fits, timelines.estimated), sizes, timelines.size)
        if read.chunked_loss and 0 < size <= LADDER[-1]:  # A chunk is not linear in the batch.
            return last_that(functools.partial(fits, timelines.traced), sizes, size)
        return size

    def _predict(
        self, plan: Plan, size: int, find: Callable[[Setting, int], Timeline]
    ) -> Prediction:
        is_fsdp, setting = _is_fsdp(plan), self._setting(plan)
        rows = [each.stop - each.start for each in even_rows(size, plan.microbatches)]
        # All passes after the second hold what it holds, or less.
        passes = [rows[0]] * 2 if self.loop.accumulate > 1 else rows[:2]
        timelines = [find(setting, each) for each in passes]
        updated = [each.subject for each in timelines[0] if each.event is Event.GRADIENT]
        update = self._update(updated, _shards_of(plan))
        resident = self._resident(plan, is_fsdp, size, update)
        layout = self._layout(plan, setting, is_fsdp, resident)
        for number, timeline in enumerate(timelines, 1):
            steps = plan.optimizer_in_backward and number == len(timelines)
            layout.follow(timeline, self._own_update_bytes if steps else None)
        if not plan.optimizer_in_backward:
            layout.borrow("temporaries", update.temporary_bytes)
        by_kind = {kind: layout.peak[kind] for kind in KINDS}
        if self.tracer.is_gpu:
            by_kind |= gpu.overheads(plan.ranks, sum(resident.values()), layout.peak_bytes)
        return Prediction(sum(by_kind.values()), by_kind, resident)

    @functools.cached_property
    def _default_units(self) -> tuple[nn.Module, ...]:
        return (*find_units(self.model), self.model)

    @functools.cached_property
    def _suits_fsdp(self) -> bool:
        """Not if a unit overwrites its input, for one."""
        try:
            self.timelines.trace(Setting(Plan(), self._default_units), self.timelines.size)
        except DeclinedError:
            return False
        return True

    def _setting(self, plan: Plan) -> Setting:
        """Units have their events under any sharding if they can, so one timeline serves all."""
        is_fsdp = _is_fsdp(plan)
        units = self._default_units
        if plan.units is not None:
            named = (each for name in plan.units for each in _called(self.model, name))
            units = tuple(dict.fromkeys([*named, self.model]))
        narrowed = []
        if is_fsdp and plan.precision == "bf16":
            narrowed = [unit for unit in units if not _has_batch_norm(unit, units)]
        alone = Plan(
            checkpoint=plan.checkpoint,
            selective=plan.selective,
            chunked_loss=plan.chunked_loss,
            precision=plan.precision,
            enforce_precision=plan.enforce_precision,
        )
        return Setting(alone, units if is_fsdp or self._suits_fsdp else (), tuple(narrowed))

    def _update(self, weights: Iterable[Tensor], shards: int) -> Update:
        shapes = {each: shard_shape(each, shards) for each in weights}
        key = (shards, frozenset(map(id, shapes)))
        if key not in self.updates:
            with following("the optimizer"):
                self.updates[key] = trace_update(self.tracer, self.optimizer, shapes)
        return self.updates[key]

    def _own_update_bytes(self, weight: Tensor) -> int:
        return self._update([weight], 1).temporary_bytes

    def _resident(self, plan: Plan, is_fsdp: bool, size: int, update: Update) -> dict[str, int]:
        sharded = set(self.model.parameters()) if is_fsdp else set()
        whole = [each for each in self.weights if each not in sharded]
        shards = sum(math.prod(shard_shape(w, _shards_of(plan))) * w.itemsize for w in sharded)
        input_bytes = self.timelines.input_bytes(size)
        resident = {
            "parameters": bytes_of(whole) + shards,
            "optimizer_state": update.state_bytes,
            "constants": bytes_of(self.tracer.roots.buffers()),
            "inputs": input_bytes + ballast_bytes(self.loop, input_bytes),
        }
        buckets = bytes_of(each for each in whole if each.requires_grad)
        return resident | ({"gradients": buckets} if _has_ranks(plan) and buckets else {})

    def _layout(self, plan: Plan, setting: Setting, is_fsdp: bool, resident: Json) -> Layout:
        if not is_fsdp:
            return Replicated(resident) if _has_ranks(plan) else Layout(resident)
        shards, owned = _shards_of(plan), weights_by_unit(setting.units)
        units = {
            module: unit_of(
                owned[module],
                shards,
                is_narrowed=module in setting.narrowed,
                reshards=plan.sharding == "zero3" and module is not self.model,
            )
            for module in self.model.modules()
            if module in owned
        }
        return Sharded(resident, units, shards, shards < plan.ranks, self.tracer.is_gpu)


def _read(plan: Json) -> Plan:
    try:
        read = Plan.from_dict(plan)
    except PlanError as error:
        raise DeclinedError(str(error)) from None
    for key, what in _UNFORESEEABLE.items():
        if getattr(read, key):
            raise DeclinedError(f"{what} cannot be predicted, only measured")
    return read


def _is_fsdp(plan: Plan) -> bool:
    return plan.shards_weights and _shards_of(plan) > 1


def _has_ranks(plan: Plan) -> bool:
    return plan.sharding is not None and plan.ranks > 1


def _called(model: nn.Module, name: str) -> list[nn.Module]:
    try:
        return members_called(model.get_submodule(name))
    except AttributeError:
        raise DeclinedError(f'the plan names a module "{name}", which the model lacks') from None


def _has_batch_norm(module: nn.Module, units: tuple[nn.Module, ...]) -> bool:
    """Outside the units within it."""
    children = (each for each in module.children() if each not in units)
    return isinstance(module, private.BatchNorm) or any(_has_batch_norm(c, units) for c in children)
