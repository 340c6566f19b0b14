"""Names the cause when only some ranks evaluate a sharded model, and so wait for weights in vain.

A rank that is only late, as after saving a checkpoint, looks the same at first. So a long wait gets
a warning, and only a gathering that fails is an error.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .. import private
from ..plan import PlanError
from .ranks import Ranks, is_rehearsal

PATIENCE_SECONDS = 20.0
# A loop that evaluates alone does so early. One with a teacher evaluates in every step.
MOST_ROLL_CALLS = 8


class Evaluations:
    """The ranks answer a roll call in the group's store, since a collective would pair up with
    whichever the others are in."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.store = ranks, private.store_of_group()
        self.calls_left = 0 if is_rehearsal() else MOST_ROLL_CALLS
        self.is_evaluating = False
        self.absence: str | None = None  # In words, from a roll call until the next gathering.

    @torch.compiler.disable
    def before_call(self, *_: Any) -> None:
        """A hook of the model's, which must come before FSDP's."""
        was_evaluating, self.is_evaluating = self.is_evaluating, not torch.is_grad_enabled()
        if self.is_evaluating and not was_evaluating and self.calls_left:
            self.calls_left -= 1
            if absent := self.call_roll():
                self.absence = (
                    f"rank {self.ranks.rank} evaluates the sharded model, but {absent} of "
                    f"{self.ranks.size} ranks have not joined in {PATIENCE_SECONDS:g} s, and it "
                    "needs their shards; evaluate on every rank, or load applied.state_dict() "
                    "into a plain model"
                )
                warnings.warn(self.absence, stacklevel=1)

    def call_roll(self) -> int:
        """How many ranks are absent."""
        number = self.store.add(f"steptune/evaluations/{self.ranks.rank}", 1)
        key, start, waited = f"steptune/evaluation/{number}", time.monotonic(), 0.0
        absent: int = self.ranks.size - self.store.add(key, 1)
        while absent > 0 and waited < PATIENCE_SECONDS:
            time.sleep(waited / 10)
            absent, waited = self.ranks.size - self.store.add(key, 0), time.monotonic() - start
        return max(0, absent)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        absence, self.absence = self.absence, None
        try:
            yield
        except RuntimeError as error:
            if absence:
                raise PlanError(absence) from error
            raise
