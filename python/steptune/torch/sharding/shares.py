"""What each rank's loss counts for, so that their average is the loss of one process on all their
batches. A mean over many targets must count for more than one over few."""

import math
from typing import TYPE_CHECKING, Any

from ..terms import Term
from ..weighing import Weighing

if TYPE_CHECKING:
    from .ranks import Ranks

MOST_TERMS = 8  # Of a loss, whose divisors are compared.


def share_of(ranks: "Ranks", count: float) -> float:
    """1 if all ranks have the same count."""
    (total,) = ranks.total([count])
    return ranks.size * count / total if total else 1


class SharedWeighing(Weighing):
    """The batch's counts give its share, until its first loss shows what it really divides by."""

    def __init__(self, ranks: "Ranks", *known: Any) -> None:
        super().__init__(*known)
        self.ranks, is_sum = ranks, self.normalisation.reduction == "sum"
        self.is_shared = False
        self.take(ranks.size if is_sum else share_of(ranks, sum(self.counts)))

    def take(self, share: float) -> None:
        self.share = share
        self.adopt(self.normalisation)

    def learn(self, index: int, terms: list[Term]) -> None:
        super().learn(index, terms)
        if not self.is_shared:
            self.is_shared = True
            self.compare(index, terms)

    def compare(self, index: int, terms: list[Term]) -> None:
        """What each mean among the terms divides by, over this batch and over those of all."""
        parts = sum(self.counts) / self.counts[index] if self.counts[index] else 0
        own = [each.divisor * parts for each in terms if each.kind == "mean"][:MOST_TERMS]
        own += [0] * (MOST_TERMS - len(own))
        is_sum = self.normalisation.reduction == "sum"
        sums, *totals = self.ranks.total([is_sum, *own])
        size, rounding = self.ranks.size, 2 * max((each.rounding for each in terms), default=0)
        shares = [size * mine / total for mine, total in zip(own, totals, strict=True) if total]
        if sums:
            self.take(size)
        elif any(not math.isclose(each, shares[0], rel_tol=2 * rounding) for each in shares):
            self.refuse(
                "its terms are means over different things, of which ranks have unlike shares"
            )
        elif shares and not math.isclose(shares[0], self.share, rel_tol=rounding):
            self.take(shares[0])
