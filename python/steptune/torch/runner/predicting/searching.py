"""Finds the last number for which something holds, with few tries if a guess is near."""

from collections.abc import Callable


def last_that(holds: Callable[[int], bool], numbers: range, guess: int) -> int:
    """0 if it holds for none. Steps double until they pass the answer, and are then halved."""
    low, high = numbers.start - 1, numbers.stop  # It is taken to hold at one, and not at the other.
    number, step = max(guess, numbers.start), 1
    while high - low > 1:
        if holds(number):
            low, number = number, number + step
        else:
            high, number = number, number - step
        step *= 2
        if not low < number < high:
            number = (low + high) // 2
    return low if low in numbers else 0
