"""Closes in on a budget with a solver that only predicts, by measuring what it chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .channel import Json

CORRECTIONS = 3  # The most plans that are measured for one choice,
CORRECTIONS_UNTIL_FIT = 8  # unless none of them fits, since an allocator's gaps vary by the plan.
CLOSE_ENOUGH = 0.01  # Of the budget: a prediction that is off by less is not corrected upward.


@dataclass
class Outlook:
    plan: Json
    peak_bytes: int
    step_ms: float
    resident_bytes: dict[str, int]
    recomputed_flops: int = 0  # Within traced graphs.
    notices: Sequence[str] = ()


def best_of(tried: Sequence[Outlook], budget_bytes: float) -> Outlook:
    if fitting := [each for each in tried if each.peak_bytes <= budget_bytes]:
        return min(fitting, key=lambda each: each.step_ms)
    return min(tried, key=lambda each: each.peak_bytes)


def close_in(
    attempt: Callable[[float], tuple[int, Outlook]], aim: float, budget_bytes: float
) -> Outlook:
    """`attempt` solves for an aim in the solver's own bytes, and gives the peak that it predicts
    in those. The outlook has the one that counts, with what compiler and allocator change."""
    tried: list[Outlook] = []
    for number in range(1, CORRECTIONS_UNTIL_FIT + 1):
        predicted, outlook = attempt(aim)
        tried.append(outlook)
        spare = budget_bytes - outlook.peak_bytes
        is_close = spare >= 0 and predicted + spare < aim * (1 + CLOSE_ENOUGH)
        is_lowest = predicted > aim and spare < 0
        has_fit = any(each.peak_bytes <= budget_bytes for each in tried)
        if is_lowest or is_close or (has_fit and number >= CORRECTIONS):
            break
        # Each miss beyond the usual number counts double, so that small ones do not drag on.
        aim = predicted + spare * 2 ** max(0, number - CORRECTIONS)
    return best_of(tried, budget_bytes)
