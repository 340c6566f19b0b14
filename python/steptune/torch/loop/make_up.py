"""Judges each term of a loss when it first counts, which may be at any step of the training.

Only the graph's operations and shapes are read, and a term that is known costs a few look-ups.
What the terms divide by is held against the weights in weighing.py.
"""

import itertools
from typing import NoReturn

from ..normalisation import SUM, Normalisation
from ..plan import PlanError
from ..terms import Term, name_of, nodes_from
from .meeting import compares_samples, pools_samples

OUTLINE_NODES = 12

Outline = tuple[str, ...]


def _outline(term: Term) -> Outline:
    """The last operations that lead to a term, by which it is known again."""
    return term.kind, *map(name_of, itertools.islice(nodes_from(term.node), OUTLINE_NODES))


class MakeUp:
    def __init__(self, recorded: Normalisation | None, has_parts: bool) -> None:
        self.recorded, self.has_parts = recorded, has_parts
        self.known: set[Outline] = set()
        self.first: set[Outline] = set()  # Those of the first batch.
        self.most_terms = 0  # Of a loss that was taken on trust.
        self.trusted: set[str] = set()  # The operations that hid a divisor in such a loss.

    def judge(self, terms: list[Term], rows: int, is_first_batch: bool) -> None:
        terms = [each for each in terms if not each.is_weightless]
        outlines = {_outline(each): each for each in terms}
        if is_first_batch:
            self.first.update(outlines)
        if outlines.keys() <= self.known:
            return
        new = [term for outline, term in outlines.items() if outline not in self.known]
        tuned = self.recorded.terms if self.recorded else 0
        # The user vouches for a `loss` that was written by hand, as the training begins with it.
        is_vouched = tuned is None and is_first_batch
        # Tuning may have seen terms that begin later, but none that take the place of others.
        is_tuned = len(terms) <= (tuned or 0) and self.first <= outlines.keys()
        if not is_vouched and any(compares_samples(each.node, rows) for each in new):
            self.refuse("the loss compares the samples with each other, as a contrastive one does")
        if is_vouched or is_tuned:
            self.most_terms = max(self.most_terms, len(terms))
            self.trusted.update(each.operation for each in new if each.hides_divisor(rows))
        else:
            for term in new:
                self.judge_unproved(term, rows, is_extra=len(terms) > self.most_terms)
        self.known.update(outlines)

    def judge_unproved(self, term: Term, rows: int, is_extra: bool) -> None:
        if pools_samples(term.node, rows):
            self.refuse("a term of the loss comes from a statistic of all the samples")
        if term.hides_divisor(rows) and (is_extra or term.operation not in self.trusted):
            self.refuse(
                f"the loss has gained a term that does not show what it divides by (at "
                f"{term.operation})"
            )
        if term.kind == "penalty" and self.recorded == SUM:
            self.refuse("the loss is a sum with a penalty on the weights, which each would add")

    def refuse(self, cause: str) -> NoReturn:
        what, way_out = "microbatches", 'set "microbatches" to 1'
        if not self.has_parts:
            what, way_out = "several ranks", 'set the "reduction" of the "loss" to "unknown"'
        raise PlanError(
            f"{what} would change the gradients: {cause}; {way_out}, or, if the parts do add up, "
            "let `steptune tune --torch` prove that with all the terms in the loss"
        )
