"""Hands a batch out in parts whose weighted losses add up to the loss of the whole, and refuses a
loop that does not take them."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from . import private
from .advancing import Advancing, refuse_batch_statistics
from .cutting import Batch, Cutter, even_rows, refusing_cut_sequences
from .loop.make_up import MakeUp
from .loop.sizes import Sizes
from .loop.unweighted import Unweighted
from .nested import tensors_in
from .normalisation import BY_SAMPLES, UNKNOWN, Normalisation, tensors_of
from .plan import Plan, PlanError
from .sharding.shares import SharedWeighing, share_of
from .stepping import StepInBackward
from .terms import Term, mark_results
from .weighing import Weighing, Weight
from .wrapping import Forward

if TYPE_CHECKING:
    from .sharding.spreading import Spread


class Microbatch:
    def __init__(self, part: Batch, weigh: Callable[[], float]) -> None:
        self._part, self._weigh, self.was_read = part, weigh, False

    @property
    def inputs(self) -> Any:
        self.was_read = True
        return self._part.inputs

    @property
    def target(self) -> Any:
        return self._part.target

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


class Microbatcher:
    def __init__(
        self,
        model: nn.Module,
        plan: Plan,
        stepper: StepInBackward | None,
        spread: "Spread | None",
        across_ranks: bool,
    ) -> None:
        self.spread, self.ranks = spread, spread.ranks if spread and across_ranks else None
        self.model, self.count, self.stepper = model, plan.microbatches, stepper
        self.recorded = None if plan.loss is None else Normalisation.from_dict(plan.loss)
        self.make_up = MakeUp(self.recorded, self.count > 1)
        self.cutter, self.sizes = Cutter(), Sizes(model, plan)
        self.unweighted = Unweighted(model, self.count > 1)
        self.most_rows = 0  # Of any part so far.
        self.batches = 0
        self.proven: Normalisation | None = None
        # The part that the loop is at, and the tensors of the batch that were cut for it.
        self.part: Microbatch | None = None
        self.uncut: list[weakref.ref[Tensor]] = []
        if self.count > 1:
            refuse_batch_statistics(model)

    @property
    def has_seen_loss(self) -> bool:
        """A trainer that has proved a loss's weight in another way sets this."""
        return self.unweighted.has_seen_loss

    @has_seen_loss.setter
    def has_seen_loss(self, value: bool) -> None:
        self.unweighted.has_seen_loss = value

    def cut(
        self,
        inputs: Any,
        target: Any,
        ignore_index: int,
        count: Callable[[Any], float] | None,
        is_last: bool,
    ) -> Iterator[Microbatch]:
        batch = Batch(inputs, target)
        self.sizes.check(inputs)
        self.unweighted.before_batch()
        if self.count == 1 and (not self.ranks or self.recorded == UNKNOWN):
            return self.hand_out_whole(Microbatch(batch, lambda: 1.0), is_last)
        if self.count > 1:
            refuse_batch_statistics(self.model)
        slices = even_rows(max(1, self.cutter.begin(batch)), self.count)
        parts = [self.cutter.take(each) for each in slices] if slices[1:] else [batch]
        rows = [each.stop - each.start for each in slices]
        self.most_rows = max(self.most_rows, rows[0])
        self.batches += 1
        normalisation, weighing = self.recorded or _guess(batch, ignore_index), None
        if count or not (parts[1:] or self.ranks):
            counts = [float(count(each.target)) for each in parts] if count else [1]
            share = share_of(self.ranks, sum(counts)) if self.ranks else 1
            weights = [share * each for each in BY_SAMPLES.weights(counts)]

            def weigh(index: int, factor: float = 1) -> float:
                return weights[index] * factor
        else:
            known = batch, parts, rows, normalisation, bool(self.recorded), self.proven
            weighing = SharedWeighing(self.ranks, *known) if self.ranks else Weighing(*known)
            weighing.refuses_piling = self.model.training
            weighing.on_loss = self.see_loss
            weigh = functools.partial(Weight, weighing)
        self.unweighted.needs_weights = any(
            weigh(index) not in (0, 1) for index in range(len(parts))
        )
        self.unweighted.needs_loss = bool(weighing and not self.recorded)

        def give_weight(index: int, factor: float) -> float:
            self.unweighted.has_given_weight = True
            return weigh(index, factor)

        def part_at(index: int, is_filler: bool) -> Microbatch:
            """A filler only makes this rank take the backward pass that others take."""
            is_empty = is_filler and weighing and not weighing.counts[index]
            part = normalisation.with_targets(parts[index]) if is_empty else parts[index]
            return Microbatch(part, functools.partial(give_weight, index, 0 if is_filler else 1))

        if self.count == 1:
            return self.hand_out_whole(part_at(0, not weigh(0)), is_last)
        return self.hand_out(batch, parts, weigh, part_at, weighing, is_last)

    def see_loss(self, loss: Tensor, terms: list[Term], rows: int) -> None:
        self.has_seen_loss = True
        # Ranks under a plan without a `loss` may each compare their own samples, as under DDP.
        if self.count > 1 or self.recorded:
            self.make_up.judge(terms, rows, is_first_batch=self.batches == 1)
        if self.spread and self.spread.optimizers:
            self.spread.optimizers.see_loss(loss)

    def deferring(self, is_last: bool) -> AbstractContextManager[None]:
        return self.spread.deferring() if self.spread and not is_last else nullcontext()

    def hand_out_whole(self, part: Microbatch, is_last: bool) -> Iterator[Microbatch]:
        with self.deferring(is_last):
            yield part

    def hand_out(
        self,
        batch: Batch,
        parts: Sequence[Batch],
        weigh: Callable[[int], float],
        part_at: Callable[[int, bool], Microbatch],
        weighing: Weighing | None,
        is_last_batch: bool,
    ) -> Iterator[Microbatch]:
        """The mean loss of a part without targets is NaN, and no weight would mend that, so it is
        left out. But ranks must take equally many backward passes, whatever their batches. There
        the last part is repeated at a weight of 0."""
        whole = {id(each) for each in tensors_in(parts[0])}
        self.uncut = [weakref.ref(t) for t in tensors_in(batch.inputs) if id(t) not in whole]
        # What the first batch is searched for, a tuned plan's check has ruled out.
        is_unproven = self.batches == 1 and not self.recorded and len(parts) > 1
        advancing = Advancing(self.model, minds_counters=is_unproven)
        waiting, last = list(range(len(parts))), 0
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        try:
            for turn in range(1, self.count + 1):
                if counted := [index for index in waiting if weigh(index) > 0]:
                    waiting.remove(last := counted[0])
                    self.part = part_at(last, False)
                elif is_distributed:
                    self.part = part_at(last, True)
                else:
                    break
                is_last = turn == self.count or not (counted[1:] or is_distributed)
                with ExitStack() as watching:
                    watching.enter_context(self.deferring(is_last and is_last_batch))
                    if self.stepper and is_last:
                        watching.enter_context(self.stepper.last_microbatch())
                    if is_unproven and turn == 1 and last == 0:
                        watching.enter_context(refusing_cut_sequences(self.model, self.most_rows))
                    yield self.part
                if parts[1:] or is_distributed:
                    advancing.check()
        finally:
            self.part = None
        if weighing:
            weighing.left_out, self.proven = waiting, weighing.proof()

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            fault = self.fault_of((args, kwargs))
            try:
                results = forward(*args, **kwargs)
            except (RuntimeError, AssertionError) as error:
                if self.batches != 1 or not self.part or "memory" in str(error):
                    raise
                raise PlanError(
                    f"the model fails on its first microbatch ({error}); microbatches cut the "
                    "first axis of each input that is as long there as the batch, and no other"
                ) from error
            self.watch(results, fault)
            return results

        return call

    @torch.compiler.disable
    def fault_of(self, arguments: Any) -> PlanError | None:
        """Raises it at once in training mode, before the memory is taken."""
        if self.count == 1 or not torch.is_grad_enabled() or private.is_in_backward():
            return None
        tensors = [each for each in tensors_in(arguments) if each.ndim > 0]
        if self.part:
            is_whole = {id(each()) for each in self.uncut} & set(map(id, tensors))
            is_part = self.part.was_read and not is_whole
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
        for tensor in tensors_in(results) if fault or self.unweighted.is_in_doubt else ():
            if tensor.grad_fn is not None:
                tensor.register_hook(refuse if fault else self.unweighted.see_backward)
