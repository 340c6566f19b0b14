"""Hands a batch out in parts whose weighted losses add up to the loss of the whole, and refuses a
loop that does not take them."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from . import private
from .cutting import Batch, Cutter, even_rows
from .nested import tensors_in
from .normalisation import BY_SAMPLES, Normalisation, tensors_of
from .plan import Plan, PlanError
from .stepping import StepInBackward
from .terms import mark_results
from .weighing import Weighing, Weight
from .wrapping import Forward


class Microbatch:
    def __init__(self, part: Batch, weigh: Callable[[], float]) -> None:
        self.inputs, self.target = part
        self._weigh = weigh

    @property
    def weight(self) -> float:
        """What to multiply the part's loss by."""
        return self._weigh()


def _guess(batch: Batch, ignore_index: int) -> Normalisation:
    """Until a loss is seen: a mean over the target, as cross-entropy's is."""
    path, labels = next(iter(tensors_of(Batch(None, batch.target)).items()), (None, None))
    if labels is None or labels.dtype not in (torch.int64, torch.int32):
        return BY_SAMPLES
    return Normalisation("mean", path, ignore_index)


def refuse_batch_statistics(model: nn.Module) -> None:
    for name, module in model.named_modules():
        is_norm = isinstance(module, private.BatchNorm)
        if is_norm and (module.training or not module.track_running_stats):
            raise PlanError(
                f'microbatches would change the gradients: batch norm "{name}" normalises by the '
                "statistics of the batch"
            )


def buffer_marks(model: nn.Module) -> dict[str, Any]:
    """Something that changes with each buffer in the state dict. The others are mostly caches."""
    buffers = {
        name: buffer
        for path, module in model.named_modules()
        if not isinstance(module, private.BatchNorm)
        for name, buffer in module.named_buffers(path, recurse=False)
    }
    saved = model.state_dict(keep_vars=True) if buffers else {}
    # Only the sum shows a write through `.data`. Many integers are quantised weights.
    return {
        name: (
            private.version_of(each),
            repr(each.sum().item()) if each.is_floating_point() or each.numel() < 1 << 16 else None,
        )
        for name, each in buffers.items()
        if name in saved and type(each) is Tensor and each.dtype.itemsize > 1
    }


def refuse_changed_buffers(model: nn.Module, before: dict[str, Any]) -> None:
    now = buffer_marks(model) if before else {}
    for name, mark in before.items():
        if now.get(name) != mark:
            raise PlanError(
                f'microbatches would change the buffer "{name}", which advances with every forward '
                "pass"
            )


class Microbatcher:
    def __init__(self, model: nn.Module, plan: Plan, stepper: StepInBackward | None) -> None:
        self.model, self.count, self.stepper = model, plan.microbatches, stepper
        self.recorded = None if plan.loss is None else Normalisation.from_dict(plan.loss)
        self.cutter = Cutter()
        self.most_rows = 0  # Of any part so far.
        # While the loop is at a part: the tensors of the batch that were cut for it.
        self.uncut: list[weakref.ref[Tensor]] | None = None
        if self.count > 1:
            refuse_batch_statistics(model)

    def cut(
        self, inputs: Any, target: Any, ignore_index: int, count: Callable[[Any], float] | None
    ) -> Iterator[Microbatch]:
        batch = Batch(inputs, target)
        if self.count == 1:
            return iter([Microbatch(batch, lambda: 1.0)])
        refuse_batch_statistics(self.model)
        slices = even_rows(max(1, self.cutter.begin(batch)), self.count)
        parts = [self.cutter.take(each) for each in slices] if slices[1:] else [batch]
        rows = [each.stop - each.start for each in slices]
        self.most_rows = max(self.most_rows, rows[0])
        if count or not parts[1:]:
            weights = BY_SAMPLES.weights([float(count(p.target)) for p in parts] if count else [1])
            return self.hand_out(batch, parts, weights.__getitem__, [])
        normalisation = self.recorded or _guess(batch, ignore_index)
        weighing = Weighing(batch, parts, rows, normalisation, is_known=bool(self.recorded))
        return self.hand_out(batch, parts, lambda i: Weight(weighing, i), weighing.left_out)

    def hand_out(
        self,
        batch: Batch,
        parts: Sequence[Batch],
        weigh: Callable[[int], float],
        left_out: list[int],
    ) -> Iterator[Microbatch]:
        """The mean loss of a part without targets is NaN, and no weight would mend that. So it is
        left out, or where ranks must take as many backward passes, another stands in at weight 0.
        """
        whole = {id(each) for each in tensors_in(parts[0])}
        uncut = [weakref.ref(each) for each in tensors_in(batch.inputs) if id(each) not in whole]
        buffers = buffer_marks(self.model) if parts[1:] else {}
        waiting = list(range(len(parts)))
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        last = 0
        try:
            while counted := [index for index in waiting if weigh(index) > 0]:
                waiting.remove(last := counted[0])
                self.uncut, is_last = uncut, not counted[1:] and not (is_distributed and waiting)
                with self.stepper.last_microbatch() if self.stepper and is_last else nullcontext():
                    yield Microbatch(parts[last], functools.partial(weigh, last))
                refuse_changed_buffers(self.model, buffers)
                buffers = {}
            left_out += waiting
            for _ in waiting if is_distributed else ():
                yield Microbatch(parts[last], lambda: 0.0)
        finally:
            self.uncut = None

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            fault = self.fault_of((args, kwargs))
            results = forward(*args, **kwargs)
            self.watch(results, fault)
            return results

        return call

    @torch.compiler.disable
    def fault_of(self, arguments: Any) -> PlanError | None:
        """Raises it at once in training mode, before the memory is taken."""
        if not torch.is_grad_enabled() or private.is_in_backward():
            return None
        tensors = [each for each in tensors_in(arguments) if each.ndim > 0]
        if self.uncut is not None:
            is_part = not {id(each()) for each in self.uncut} & set(map(id, tensors))
        else:  # The parts may have been put into a list.
            rows = next((len(each) for each in tensors if len(each) != 1), 1)
            is_part = rows <= self.most_rows and not self.stepper
        if is_part:
            return None
        fault = PlanError(
            f"the plan needs {self.count} microbatches to stay within its budget, but the model "
            "was called outside them; write `for part in applied.microbatches(inputs, target):` "
            'and call it on `part.inputs`, or set "microbatches" to 1 if the loop cuts its batches'
        )
        if self.model.training:
            raise fault
        return fault

    @torch.compiler.disable
    def watch(self, results: Any, fault: PlanError | None) -> None:
        """In inference mode, only a backward pass shows that the model is being trained."""

        def refuse(_gradient: Tensor) -> None:
            assert fault
            raise fault

        mark_results(results)
        for tensor in tensors_in(results) if fault else ():
            if tensor.grad_fn is not None:
                tensor.register_hook(refuse)
