"""Finds how the user's loss is normalised, so that a plan with microbatches can record it.

Every way to count is tried on batches that are cut unevenly. The batch that the user gave may have
no padding, and then many ways agree. So others are made from it, with padding in each tensor that
could be counted.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .. import private
from ..advancing import Advancing, refuse_batch_statistics
from ..cutting import Batch, Cutter
from ..loop.meeting import compares_samples, pooled_shapes
from ..nested import Path, map_tensors, tensors_in
from ..normalisation import SUM, USUAL_IGNORE_INDEX, Normalisation, candidates, is_mask, tensors_of
from ..plan import PlanError
from ..precision import exact_float32
from ..terms import Term, mark_results, note_value, terms_of
from ..weighing import Weighing
from .channel import DeclinedError
from .check import LEAST_TOLERANCE, STEPS, place_weights
from .devices.indices import CheckedIndices
from .faults import blaming, has_lost_gpu, headline, is_out_of_memory
from .noise import refuse_hidden_training
from .step import FIRST_STEP_SECONDS, Bench

ROWS, CUTS = 6, (0, 1, 3, 6)  # Of a batch that is tried, and where its parts begin and end.
USERS_BATCHES = 3
MOST_INDICES = 4  # Of the numbers that the code compares integers with.
# A term that is smaller than this before its factors may be mostly rounding, like a divergence.
LEAST_TERM = 0.1

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


class _Watch(torch.overrides.TorchFunctionMode):
    """Notes what a forward pass shows of the numbers that may stand for padding."""

    def __init__(self) -> None:
        super().__init__()
        self.compared: dict[int, None] = {}
        self.embedded: set[Tensor] = set()
        self.tested: dict[Tensor, list[float]] = {}  # Values on both sides of a float's tests.
        self.rounding = 0.0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name == "embedding":
            self.embedded.update(map(private.base_of, tensors_in(args[:2])))
        elif name in ("isnan", "isfinite"):
            self.tested.setdefault(private.base_of(args[0]), []).append(math.nan)
        elif name not in _COMPARISONS or not args[1:] or type(args[1]) not in (int, float):
            pass
        elif args[0].is_floating_point():
            self.tested.setdefault(private.base_of(args[0]), []).extend(
                args[1] + d for d in (-1, 0, 1)
            )
        elif type(args[1]) is int:
            self.compared[args[1] if name in ("eq", "ne") else USUAL_IGNORE_INDEX] = None
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.requires_grad and result.is_floating_point():
            self.rounding = max(self.rounding, torch.finfo(result.dtype).eps)
        return result


class _NotingValues(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            note_value(result)
        return result


@dataclass
class _Loss:
    value: float
    terms: list[Term]
    meetings: set[float]  # Sizes for each sample of what may be pooled, and 0 for a table.

    def judged(self) -> list[Term]:
        """Without the likes of `0 * logits.sum()`, which only make every weight take part."""
        return [each for each in self.terms if not (each.is_weightless and each.kind == "sum")]


def shape_only(tensor: Tensor) -> Tensor:
    """In place of a saved tensor. The graph is only read, and must take no memory."""
    if tensor.ndim <= 1 or tensor.layout != torch.strided:
        return tensor.detach()
    return torch.empty((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def _evaluate(bench: Bench, batch: Batch, rows: int = 0) -> _Loss:
    """With the number of `rows`, it also looks where they meet."""
    bench.expect(FIRST_STEP_SECONDS)
    keep = Tensor.detach if bench.survey.keeps_graph else shape_only
    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        CheckedIndices() if bench.workload.device.is_gpu else nullcontext(),
        bench.workload.model.register_forward_hook(lambda _, __, results: mark_results(results)),
        _NotingValues(),
    ):
        loss = bench.workload.loss(*batch)
    terms, meetings = [] if loss.grad_fn is None else terms_of(loss), set[float]()
    for term in terms if rows else ():
        meetings.update(shape[0] / rows for shape in pooled_shapes(term.node))
        meetings.update([0] if compares_samples(term.node, rows) else [])
    return _Loss(loss.item(), [replace(each, node=None) for each in terms], meetings)


def _evaluate_part(bench: Bench, part: Batch, rows: int) -> _Loss:
    """Of a batch that did well as a whole."""
    try:
        return _evaluate(bench, part, rows)
    except Exception as error:
        if isinstance(error, PlanError) or is_out_of_memory(error) or has_lost_gpu():
            raise
        raise DeclinedError(
            f"microbatches would change the loss: it fails on {rows} of the batch's rows alone, as "
            f"if they belong together like DPO's pairs ({headline(error)})"
        ) from None


def _error(whole: float, shares: Sequence[float], least: float = 0) -> float:
    off = abs(sum(shares) - whole) / (max(sum(map(abs, shares)), abs(whole), least) or 1)
    return off if math.isfinite(off) else math.inf


def _scale(term: Term) -> float:
    return math.prod(each or 1 for each in term.factors)


def _errors(whole: _Loss, parts: list[tuple[float, _Loss]]) -> Iterator[float]:
    """Of the weighted parts' sum, and of each term's, however little that counts for by now."""
    yield _error(whole.value, [weight * each.value for weight, each in parts])
    terms = whole.judged()
    if terms[1:] and all(len(each.judged()) == len(terms) for _, each in parts):
        for term, *own in zip(terms, *(each.judged() for _, each in parts), strict=True):
            shares = [w * t.value * _scale(t) for (w, _), t in zip(parts, own, strict=True)]
            if not math.isnan(term.value):
                yield _error(term.value * _scale(term), shares, LEAST_TERM * abs(_scale(term)))


def _padded(path: Path, value: float, where: Path, tensor: Tensor) -> Tensor:
    """With rows of very different lengths; or of one label a sample, with some samples left out."""
    if (("inputs", "target")[where[0]], *where[1:]) != path:
        return tensor
    if tensor.ndim == 1:
        places = torch.arange(len(tensor), device=tensor.device) * ROWS // len(tensor)
        return tensor.masked_fill((places == 1) | (places > 3), value)
    length = tensor.shape[-1]
    kept = [max(2, length // each) for each in (1, length, 4, 2, length, 8)] * len(tensor)
    ends = torch.tensor(kept[: len(tensor)], device=tensor.device).view(
        -1, *[1] * (tensor.ndim - 1)
    )
    return tensor.masked_fill(torch.arange(length, device=tensor.device) >= ends, value)


def _with_padding(
    sample: Batch, indices: list[int], watch: _Watch
) -> Iterator[tuple[float, Batch]]:
    values: list[Any]
    for path, tensor in tensors_of(sample).items():
        if tensor.ndim == 0 or tensor.layout != torch.strided or tensor.is_complex():
            continue
        if tensor.dtype == torch.bool:
            values = [0, 1]
        elif tensor.is_floating_point():
            values = [0] if path[0] == "target" or is_mask(tensor) else []
            values = list(dict.fromkeys([*values, *watch.tested.get(tensor, ())]))
        else:
            least, most = torch.iinfo(tensor.dtype).min, torch.iinfo(tensor.dtype).max
            least = 0 if tensor in watch.embedded else least
            values = [each for each in dict.fromkeys([0, *indices]) if least <= each <= most]
        for value in values:
            yield value, map_tensors(functools.partial(_padded, path, value), sample)


class _Contest:
    """The ways to count that are still in, each with its largest error."""

    def __init__(self, bench: Bench, cutter: Cutter, ways: list[Normalisation]) -> None:
        self.bench, self.cutter, self.errors = bench, cutter, dict.fromkeys(ways, 0.0)
        self.numbers_of_terms: set[int] = set()
        self.do_samples_meet = False

    def try_on(self, batch: Batch) -> None:
        try:
            whole = _evaluate(self.bench, batch)
        except Exception as error:  # The model does not take such padding.
            if is_out_of_memory(error):
                raise
            return
        size = self.cutter.begin(batch)
        ends = sorted({min(each, size) for each in CUTS})
        if not math.isfinite(whole.value) or size < 2:
            return
        parts = [self.cutter.take(slice(*pair)) for pair in itertools.pairwise(ends)]
        rows = [end - start for start, end in itertools.pairwise(ends)]
        losses = [_evaluate_part(self.bench, *each) for each in zip(parts, rows, strict=True)]
        self.numbers_of_terms.update(len(each.judged()) for each in (whole, *losses))
        # Samples that are still alike hide it in the values. But only their axis grows with them.
        if len(set(rows)) > 1 and set.intersection(*(each.meetings for each in losses)):
            self.do_samples_meet = True
        for way in list(self.errors):
            try:
                weighing = Weighing(batch, parts, rows, way, is_known=True)
                counted = [i for i, weight in enumerate(weighing.weights) if weight > 0]
                for i in counted:
                    weighing.check(i, losses[i].terms)
            except PlanError:
                del self.errors[way]
                continue
            weighted = [(weighing.weights[i], losses[i]) for i in counted]
            self.errors[way] = max(self.errors[way], *_errors(whole, weighted))


def _samples(bench: Bench, cutter: Cutter) -> Iterator[Batch]:
    """The first and the last few samples of the user's batches."""
    workload = bench.workload
    others = map(workload.placed, itertools.islice(workload.training_batches or (), USERS_BATCHES))
    for batch in (workload.batch, *others):
        size = cutter.begin(batch)
        ranges = dict.fromkeys([(0, min(size, ROWS)), (max(0, size - ROWS), size)])
        # Copies, so that a tensor which is in the batch twice has each of its roles apart.
        yield from [map_tensors(lambda _, t: t.clone(), cutter.take(slice(*r))) for r in ranges]


def _best(errors: dict[Normalisation, float], tolerance: float) -> Normalisation | None:
    """The first of those that are as good as any."""
    good_enough = min(tolerance, max(2 * min(errors.values(), default=0), tolerance / 50))
    return next((way for way, error in errors.items() if error <= good_enough), None)


def find_normalisation(bench: Bench, for_ranks: bool = False) -> Normalisation:
    """Raises `DeclinedError` if no weights make the parts' losses add up to the whole's. Ranks,
    unlike microbatches, may each have statistics of their own."""
    workload, cutter, watch = bench.workload, Cutter(), _Watch()
    # A part may get other kernels than the whole, and TF32 would then blur the sums.
    with blaming(None), workload.leaving_no_trace(), exact_float32():
        for module in workload.model.modules() if for_ranks else ():
            module.training &= not isinstance(module, private.BatchNorm)
        refuse_batch_statistics(workload.model)
        place_weights(workload, STEPS)  # Under a head of zeros, all samples have the same loss.
        samples = list(_samples(bench, cutter))
        advancing = Advancing(workload.model)
        for _ in range(2):
            _evaluate(bench, samples[0])
            advancing.check()
        refuse_hidden_training(bench, samples[0])
        with bench.survey.without_dropout():
            with watch:
                terms = _evaluate(bench, samples[0]).terms
            labels = [each for each in tensors_in(samples) if each.dtype == torch.int64]
            present = [int(each.min()) for each in labels if (each < 0).any()]
            compared = list(watch.compared)[-MOST_INDICES:]  # The loss comes last.
            declared = [term.ignore_index for term in terms if term.ignore_index is not None]
            indices = [*present, *declared, *compared]
            contest = _Contest(bench, cutter, [*candidates(samples[0], terms, indices), SUM])
            padded = list(_with_padding(samples[0], indices, watch))
            # PyTorch's losses ignore this index unasked, also for users who never pad with it.
            unasked = {USUAL_IGNORE_INDEX} - {*present, *compared}
            for batch in (*samples, *(each for value, each in padded if value not in unasked)):
                contest.try_on(batch)
            unpadded = dict(contest.errors)
            for batch in (each for value, each in padded if value in unasked):
                contest.try_on(batch)
    tolerance = max(LEAST_TOLERANCE, 2 * watch.rounding)
    if contest.do_samples_meet:
        raise DeclinedError(
            "microbatches would change the loss: it compares the samples with each other, or takes "
            "a statistic of them all"
        )
    # A number of terms that goes with the batch would say nothing of another batch.
    number = min(contest.numbers_of_terms) if len(contest.numbers_of_terms) == 1 else None
    if found := _best(contest.errors, tolerance):
        return replace(found, terms=number)
    # A classifier has no padding, and a loss with a mask has that for it. Should the index turn up
    # after all, the loss's graph shows it, and the step is refused.
    found = _best(unpadded, tolerance)
    has_label_each = any(each.ndim == 1 for each in labels)
    has_mask = found and found.counted and found.ignore_index not in unasked
    if found and (has_mask or has_label_each):
        return replace(found, terms=number)
    raise DeclinedError(
        "microbatches would change the loss: as a sum, or as a mean over the samples or over any "
        "one tensor of the batch, their losses do not add up to it, term by term"
    )
