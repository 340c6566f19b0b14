"""Runs one forward and backward pass on phantoms, under the real `apply`, and records it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from ... import private
from ...applying import apply
from ...cutting import Batch, Cutter
from ...nested import map_tensors, tensors_in
from ...plan import Plan
from ...samples import Marks, Samples
from ...sharding.norms import widen_norms
from ...sharding.units import weights_by_unit
from ...terms import has_chunked_loss
from . import gpu, recurrent, scratch
from .phantoms.pretending import Pretending
from .phantoms.shapes import Shapes
from .phantoms.twins import Twins
from .timeline import Event, Recorder, Timeline

Loss = Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class Setting:
    """All that changes a timeline, but for the batch."""

    plan: Plan  # For one process, and a whole batch.
    units: tuple[nn.Module, ...] = ()  # With events of their own; the model itself is one.
    narrowed: tuple[nn.Module, ...] = ()  # The units whose weights FSDP gathers in bfloat16.


@dataclass
class Trace:
    timeline: Timeline
    guesses: set[str]
    is_chunked: bool
    # The modules in the order of their first calls, each with the elements that it returned.
    called: dict[nn.Module, int]


class _Entrance(torch.autograd.Function):
    """As in FSDP, a unit's backward pass has ended once all its inputs have their gradients."""

    @staticmethod
    def forward(context: Any, note: Callable[[], None], *inputs: Tensor) -> Any:
        context.note = note
        return inputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        context.note()
        return None, *gradients


def _within(change: Callable[[Tensor], Any], value: Any) -> Any:
    """FSDP looks into containers, but not into objects such as a cache."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) is dict:
        return {key: _within(change, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_within(change, each) for each in value)
    return value


def _watch_unit(unit: nn.Module, narrows_inputs: bool, recorder: Recorder, undo: ExitStack) -> None:
    def enter(_: nn.Module, args: Any, kwargs: Any) -> Any:
        given = (args, kwargs)
        if narrows_inputs:
            given = _within(lambda t: t.bfloat16() if t.is_floating_point() else t, given)
        if private.is_in_backward():  # A checkpoint around it runs it again.
            return given
        recorder.note(Event.BEFORE_FORWARD, unit)
        inputs: list[Tensor] = []
        _within(inputs.append, given)
        inputs = [each for each in inputs if each.requires_grad]
        if not inputs or not torch.is_grad_enabled():
            return given
        note = functools.partial(recorder.note, Event.AFTER_BACKWARD, unit)
        entered = iter(_Entrance.apply(note, *inputs))
        return _within(lambda t: next(entered) if t.requires_grad else t, given)

    def leave(_: nn.Module, __: Any, output: Any) -> None:
        if not private.is_in_backward():
            recorder.note(Event.AFTER_FORWARD, unit)
            for tensor in tensors_in(output):
                if tensor.requires_grad:
                    tensor.register_hook(lambda _: recorder.note(Event.BEFORE_BACKWARD, unit))

    undo.enter_context(unit.register_forward_pre_hook(enter, prepend=True, with_kwargs=True))
    undo.enter_context(unit.register_forward_hook(leave))


def _watch_calls(model: nn.Module, called: dict[nn.Module, int], undo: ExitStack) -> None:
    def enter(module: nn.Module, _: Any) -> None:
        called.setdefault(module, 0)

    def leave(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and not private.is_in_backward():
            called[module] += output.numel()

    for module in model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            undo.enter_context(module.register_forward_pre_hook(enter))
            undo.enter_context(module.register_forward_hook(leave))


class Tracer:
    def __init__(self, model: nn.Module, batch: Batch, loss: Loss, is_gpu: bool) -> None:
        self.model, self.batch, self.loss, self.is_gpu = model, batch, loss, is_gpu
        # A workload's `loss` calls the user's function, which may have weights and state too.
        self.loss_function = getattr(getattr(loss, "__self__", None), "loss_function", loss)
        owners = (each for each in (model, self.loss_function) if isinstance(each, nn.Module))
        self.roots = nn.ModuleList(owners)
        self.shapes = Shapes(**{recurrent.FORWARD: recurrent.with_workspace})
        self.scratch_bytes = gpu.scratch_bytes if is_gpu else scratch.scratch_bytes

    def trace(self, setting: Setting, rows: list[int] | None) -> Trace:
        """On those rows of the batch, or on the batch as it is."""
        pretending, recorder = Pretending(self.shapes), Recorder(self.scratch_bytes)
        owned = weights_by_unit(setting.units) if setting.narrowed else {}
        narrow = (w for unit in setting.narrowed for w in owned[unit] if w.is_floating_point())
        twins = Twins(pretending, dict.fromkeys(narrow, torch.bfloat16))
        called: dict[nn.Module, int] = {}

        def take_gradient(weight: Tensor, twin: Tensor) -> None:
            if twin.grad is not None:
                recorder.note(Event.GRADIENT, weight, twin.grad.nbytes)
                twin.grad = None

        with ExitStack() as undo:
            batch = map_tensors(lambda _, tensor: twins.of(tensor), self.batch)
            twins.on_weight = lambda weight, twin: undo.enter_context(
                twin.register_post_accumulate_grad_hook(functools.partial(take_gradient, weight))
            )
            undo.enter_context(twins.installed(self.roots, self.loss_function))
            applied = undo.enter_context(apply(self.model, setting.plan))
            if setting.narrowed and not self.is_gpu:
                widen_norms(self.model, undo)
            for unit in setting.units:
                narrows_inputs = unit in setting.narrowed and unit is not self.model
                _watch_unit(unit, narrows_inputs, recorder, undo)
            _watch_calls(self.model, called, undo)
            with self.surroundings(), pretending:
                if rows is not None:
                    cutter = Cutter()
                    cutter.begin(batch)
                    batch = cutter.take(rows)
                pretending.listener = recorder.operation
                with twins:
                    with applied.autocast():
                        loss = self.loss(*batch)
                    is_chunked = bool(setting.plan.chunked_loss) and has_chunked_loss(loss)
                    private.run_backward(loss)
            recorder.note(Event.END)
        for module in called:
            if self.is_gpu and isinstance(module, nn.RNNBase):
                pretending.guesses.add(
                    "has recurrent layers, of which cuDNN may keep more than is predicted"
                )
        return Trace(recorder.timeline, pretending.guesses, is_chunked, called)

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """A plan's own comparisons of values, as of a block's two runs, are taken to pass."""
        with ExitStack() as undo:
            undo.enter_context(mock.patch.object(Samples, "agree", _have_same_kinds))
            undo.enter_context(mock.patch.object(Marks, "first_changed", lambda *_: None))
            undo.enter_context(private.unvalidated_distributions())
            undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(torch.enable_grad())
            undo.callback(torch.clear_autocast_cache)
            if self.is_gpu:
                undo.enter_context(gpu.choosing_as_cuda())
            yield


def _have_same_kinds(ours: Samples, theirs: Samples) -> bool:
    return ours.kinds == theirs.kinds
