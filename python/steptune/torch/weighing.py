"""The weights of one batch's microbatches, held against what their losses really divide by.

A part's `weight` is a float that sees the loss that it is multiplied with, before the backward
pass. Under a plan that records no normalisation, the first part's loss tells which it is.
"""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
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
    """`normalisation` is a guess unless `is_known`. `proven` is what earlier batches have shown."""

    def __init__(
        self,
        batch: Batch,
        parts: Sequence[Batch],
        rows: Sequence[int],
        normalisation: Normalisation,
        is_known: bool,
        proven: Normalisation | None = None,
    ) -> None:
        self.batch, self.parts, self.rows = batch, parts, rows
        self.is_known, self.is_settled = is_known, is_known
        self.proven = proven
        self.share = 1.0  # What this batch counts for among those of several ranks.
        self.adopt(normalisation)
        # By part, until its backward pass: a reference that lives as long as its loss's graph.
        self.pending: dict[int, weakref.ref[Any]] = {}
        self.refuses_piling = False
        self.on_loss: Callable[[Tensor, list[Term], int], None] = lambda *_: None
        self.left_out: list[int] = []
        self.losses_seen: Counter[int] = Counter()  # By part.
        # For each term, by the number of its loss and its own: its divisor over the part's count.
        self.ratios: dict[tuple[int, int], float] = {}

    def counts_by(self, normalisation: Normalisation) -> list[float]:
        return list(map(normalisation.count, self.parts, self.rows))

    def adopt(self, normalisation: Normalisation) -> None:
        self.normalisation, self.counts = normalisation, self.counts_by(normalisation)
        self.weights = [self.share * each for each in normalisation.weights(self.counts)]
        if not all(map(math.isfinite, self.weights)):
            raise PlanError(f"the loss is taken for {normalisation}, which does not suit the batch")

    def see(self, index: int, loss: Tensor, is_filler: bool) -> None:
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
        terms = [] if is_filler else terms
        self.learn(index, terms)
        self.on_loss(loss, terms, self.rows[index])
        self.await_backward(index, loss)

    def learn(self, index: int, terms: list[Term]) -> None:
        number = self.losses_seen[index]
        self.losses_seen[index] += 1
        if not self.is_known and set(self.losses_seen) == {index}:
            self.identify(index, [each for each in terms if not each.is_weightless])
        self.check(index, terms, number)

    def await_backward(self, index: int, loss: Tensor) -> None:
        if self.refuses_piling and any(i != index and alive() for i, alive in self.pending.items()):
            raise PlanError(
                "the loop keeps the graphs of several microbatches, and so would miss the budget; "
                "call backward() on each part's loss before the next"
            )
        pending = self.pending

        def arrive(_gradient: Tensor) -> None:
            pending.pop(index, None)

        loss.register_hook(arrive)
        pending[index] = weakref.ref(arrive)

    def identify(self, index: int, terms: list[Term]) -> None:
        found: list[Normalisation] = [self.normalisation] if self.is_settled else []
        for term in terms:
            if term.hides_divisor(self.rows[index]):
                self.refuse(
                    f"the loss's graph does not show what it divides by (at {term.operation})"
                )
            if term.kind != "penalty":
                found.append(SUM if term.kind == "sum" else self.explain(index, term, found))
        if SUM in found and any(term.kind == "penalty" for term in terms):
            self.refuse(
                "the loss is a sum with a penalty on the weights, which each part would add"
            )
        for other in found[1:]:
            weights = [each.weights(self.counts_by(each)) for each in (found[0], other)]
            if not all(map(math.isclose, *weights)):
                self.refuse(f"one term of the loss is {found[0]}, and another {other}")
        if found:
            self.adopt(found[0])
            self.is_settled = True
        if any(self.weights[each] > 0 for each in self.left_out):
            self.refuse(f"the loss is {self.normalisation}, but the parts were listed without that")

    def explain(self, index: int, term: Term, found: list[Normalisation]) -> Normalisation:
        def times(each: Normalisation) -> int | None:
            return explains(each, term, each.count(self.parts[index], self.rows[index]))

        # As in label smoothing, a second term mostly divides by the same as the first.
        likely = [each for each in (*found, self.proven) if each and each != SUM and term.computed]
        ways = likely + candidates(self.batch, [term])
        fitting = next((each for each in ways if term.computed and times(each) == 1), None)
        fitting = fitting or next(filter(times, ways), None)
        if fitting is None:
            self.refuse(f"the loss divides by {term.divisor:g}, which counts nothing in the batch")
        return fitting

    def proof(self) -> Normalisation | None:
        """The normalisation, if this batch has told it from a mean over the samples."""
        is_uneven = (
            len({count / rows for count, rows in zip(self.counts, self.rows, strict=True)}) > 1
        )
        return self.normalisation if is_uneven and len(self.losses_seen) > 1 else self.proven

    def check(self, index: int, terms: list[Term], number: int = 0) -> None:
        for place, term in enumerate(terms):
            self.check_term(index, term, (number, place))

    def check_term(self, index: int, term: Term, key: tuple[int, int]) -> None:
        """What it divides by in all must be to the part's count as it was in the other parts."""
        count, scale = self.counts[index], math.prod(term.factors)
        if term.kind not in ("mean", "sum") or count == 0 or scale == 0:
            return
        divisor = (term.divisor if term.kind == "mean" else 1) / scale
        ratio = self.ratios.setdefault(key, divisor / count)
        # Between parts of one size, only the kind tells a sum from a mean.
        is_plain = not term.factors and term.operation != "Div"
        if not math.isclose(ratio, divisor / count, rel_tol=2 * term.rounding) or (
            is_plain and term.kind != self.normalisation.reduction
        ):
            real = "is a sum" if term.kind == "sum" and is_plain else f"divides by {divisor:g}"
            self.refuse(
                f"the loss is taken for {self.normalisation}, but that of microbatch {index + 1} "
                f"{real}"
            )

    def refuse(self, cause: str) -> NoReturn:
        what = "microbatches" if self.parts[1:] else "several ranks"
        raise PlanError(f"{what} would change the gradients: {cause}; {_WAYS_OUT}")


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
            weights[0].weighing.see(weights[0].index, losses[0], weights[0].factor == 0)
        return func(*map(_plain, args), **{k: _plain(v) for k, v in (kwargs or {}).items()})


def _plain(value: Any) -> Any:
    """The weight as it is now."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return value.weighing.weights[value.index] * value.factor if type(value) is Weight else value
