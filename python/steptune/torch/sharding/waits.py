"""Tells whoever times a step when it stands still for other ranks: the exposed communication."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Waits:
    def __init__(self) -> None:
        self.depth = 0
        self.tick: Callable[[], None] = lambda: None

    @contextmanager
    def watching(self, tick: Callable[[], None]) -> Iterator[None]:
        """`tick` is called where a wait begins, and where it ends."""
        self.depth, self.tick = 0, tick
        try:
            yield
        finally:
            self.tick = lambda: None

    def begin(self) -> None:
        self.depth += 1
        if self.depth == 1:
            self.tick()

    def end(self) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.tick()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        finally:
            self.end()


waits = _Waits()
