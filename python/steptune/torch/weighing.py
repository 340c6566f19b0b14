"""The weights of one batch's microbatches, held against what their losses really divide by.

A part's `weight` is a float that sees the loss that it is multiplied with, before the backward
pass. Under a plan that records no normalisation, the first part's loss tells which it is.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

from torch import Tensor

from .cutting import Batch
from .normalisation import SUM, Normalisation, candidates, explains
from .plan import PlanError
from .terms import Term, terms_of

_WAYS_OUT = (
    "let `steptune tune --torch` find how the loss is normalised, say so under the plan's "
    '"loss", or give microbatches() a count='
)


class Weighing:
    """`normalisation` is a guess unless `is_known`."""

    def __init__(
        self,
        batch: Batch,
        parts: Sequence[Batch],
        rows: Sequence[int],
        normalisation: Normalisation,
        is_known: bool,
    ) -> None:
        self.batch, self.parts, self.rows = batch, parts, rows
        self.is_known, self.is_settled = is_known, is_known
        self.adopt(normalisation)
        self.left_out: list[int] = []
        self.losses_seen: Counter[int] = Counter()  # By part.
        # For each mean, by the number of its loss and its own: its divisor over the part's count.
        self.factors: dict[tuple[int, int], float] = {}

    def counts_by(self, normalisation: Normalisation) -> list[float]:
        return list(map(normalisation.count, self.parts, self.rows))

    def adopt(self, normalisation: Normalisation) -> None:
        self.normalisation, self.counts = normalisation, self.counts_by(normalisation)
        self.weights = normalisation.weights(self.counts)
        if not all(map(math.isfinite, self.weights)):
            raise PlanError(f"the loss is taken for {normalisation}, which does not suit the batch")

    def see(self, index: int, loss: Tensor) -> None:
        """May change the weights, if this is the batch's first loss."""
        if loss.grad_fn is None or loss.grad_fn.metadata.get(__name__):
            return
        loss.grad_fn.metadata[__name__] = True
        try:
            terms = terms_of(loss)
        except RuntimeError as error:  # After its backward pass, a loss is only being logged.
            if "have already been freed" not in str(error):
                raise
            return
        number = self.losses_seen[index]
        self.losses_seen[index] += 1
        if not self.is_known and set(self.losses_seen) == {index}:
            self.identify(index, terms)
        self.check(index, terms, number)

    def identify(self, index: int, terms: list[Term]) -> None:
        found: list[Normalisation] = [self.normalisation] if self.is_settled else []
        for term in terms:
            if term.kind in ("unknown", "scaled"):
                _refuse(f"the loss's graph does not show what it divides by (at {term.operation})")
            if term.kind != "penalty":
                found.append(SUM if term.kind == "sum" else self.explain(index, term, found))
        if SUM in found and any(term.kind == "penalty" for term in terms):
            _refuse("the loss is a sum with a penalty on the weights, which each part would add")
        for other in found[1:]:
            weights = [each.weights(self.counts_by(each)) for each in (found[0], other)]
            if not all(map(math.isclose, *weights)):
                _refuse(f"one term of the loss is {found[0]}, and another {other}")
        if found:
            self.adopt(found[0])
            self.is_settled = True
        if any(self.weights[each] > 0 for each in self.left_out):
            _refuse(f"the loss is {self.normalisation}, but the parts were listed without that")

    def explain(self, index: int, term: Term, found: list[Normalisation]) -> Normalisation:
        def fits(each: Normalisation) -> bool:
            count = each.count(self.parts[index], self.rows[index])
            return each != SUM and explains(each, term, count)

        # As in label smoothing, a second term mostly divides by the same as the first.
        likely = found if term.operation == "Div" and term.computed else []
        fitting = next(filter(fits, likely + candidates(self.batch, [term])), None)
        if fitting is None:
            _refuse(f"the loss divides by {term.divisor:g}, which counts nothing in the batch")
        return fitting

    def check(self, index: int, terms: list[Term], number: int = 0) -> None:
        for place, term in enumerate(terms):
            self.check_term(index, term, (number, place))

    def check_term(self, index: int, term: Term, key: tuple[int, int]) -> None:
        count = self.counts[index]
        if term.kind == "mean" and count > 0:
            factor = term.divisor / count
            is_same = math.isclose(
                self.factors.setdefault(key, factor), factor, rel_tol=2 * term.rounding
            )
            if is_same and (self.normalisation.reduction == "mean" or term.operation == "Div"):
                return
        elif term.kind != "sum" or self.normalisation.reduction == "sum":
            return
        real = "is a sum" if term.kind == "sum" else f"divides by {term.divisor:g}"
        _refuse(
            f"the loss is taken for {self.normalisation}, but that of microbatch {index + 1} {real}"
        )


def _refuse(cause: str) -> NoReturn:
    raise PlanError(f"microbatches would change the gradients: {cause}; {_WAYS_OUT}")


class Weight(float):
    """A part's weight, times any numbers that the loop has multiplied it with."""

    weighing: Weighing
    index: int
    factor: float

    def __new__(cls, weighing: Weighing, index: int, factor: float = 1) -> "Weight":
        self = super().__new__(cls, weighing.weights[index] * factor)
        self.weighing, self.index, self.factor = weighing, index, factor
        return self

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return Weight(self.weighing, self.index, self.factor * float(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other) if isinstance(other, int | float) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        weights = [each for each in args if isinstance(each, cls)]
        losses = [each for each in args if isinstance(each, Tensor) and each.numel() == 1]
        if weights and losses and "mul" in getattr(func, "__name__", ""):
            weights[0].weighing.see(weights[0].index, losses[0])
        return func(*map(_plain, args), **{k: _plain(v) for k, v in (kwargs or {}).items()})


def _plain(value: Any) -> Any:
    """The weight as it is now."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return value.weighing.weights[value.index] * value.factor if type(value) is Weight else value
