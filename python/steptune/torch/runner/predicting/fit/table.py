"""The rows for one number of ranks: which candidates get one, and in what order."""

from contextlib import suppress
from typing import NamedTuple

from ....plan import Plan
from ...channel import DeclinedError, Json
from ...description import describe_plan
from ..predictor import Prediction
from .candidates import Candidates, expected_time


class Row(NamedTuple):
    candidate: Json
    plan: Plan
    prediction: Prediction


class Table:
    def __init__(self, candidates: Candidates, ranks: int, budget_bytes: int) -> None:
        self.candidates, self.ranks, self.budget_bytes = candidates, ranks, budget_bytes
        self.predictor = candidates.predictor
        self.skipped: list[Json] = []
        rows: dict[Plan, Row] = {}
        for candidate in candidates.on(ranks):
            try:
                row = self.row(candidate)
                rows.setdefault(row.plan, row)
            except DeclinedError as error:
                self.skipped.append({"ranks": ranks, "candidate": candidate, "reason": str(error)})
        by_layout: dict[tuple[object, ...], list[Row]] = {}
        for row in sorted(rows.values(), key=self.time):
            key = (row.plan.sharding, row.plan.shard_ranks, row.plan.precision)
            by_layout.setdefault(key, []).append(row)
        self.rows = [row for alike in by_layout.values() for row in self.worth_showing(alike)]
        if not any(map(self.fits, self.rows)) and "microbatches" not in candidates.listed:
            self.rows += [row for alike in by_layout.values() for row in self.last_resort(alike)]
        self.rows.sort(key=self.time)

    def row(self, candidate: Json) -> Row:
        plan = self.candidates.plan(candidate, self.ranks)
        return Row(candidate, plan, self.predictor.predict(plan.to_dict()))

    def time(self, row: Row) -> float:
        return expected_time(row.plan, len(self.candidates.blocks), self.predictor.tracer.is_gpu)

    def fits(self, row: Row) -> bool:
        return row.prediction.peak_bytes <= self.budget_bytes

    def worth_showing(self, alike: list[Row]) -> list[Row]:
        """A minor candidate is, if it is the fastest of these that fits, or the smallest."""
        best = next(filter(self.fits, alike), None), _smallest(alike)
        return [r for r in alike if r in best or not self.candidates.is_minor(r.candidate)]

    def last_resort(self, alike: list[Row]) -> list[Row]:
        """The smallest plan in the fewest equal microbatches that fit, if any do."""
        smallest, size = _smallest(alike), self.predictor.timelines.size
        with suppress(DeclinedError):
            most = self.predictor.largest_batch(smallest.plan.to_dict(), self.budget_bytes)
            for rows in range(min(most, size // 2), 0, -1):
                if size % rows == 0:
                    row = self.row(smallest.candidate | {"microbatches": size // rows})
                    if self.fits(row):
                        return [row]
        return []

    def describe(self, row: Row) -> Json:
        largest = self.predictor.largest_batch(row.plan.to_dict(), self.budget_bytes)
        return {
            "ranks": self.ranks,
            "candidate": row.candidate,
            "description": describe_plan(row.plan, self.candidates.blocks),
            "planned_peak_bytes": row.prediction.peak_bytes,
            "peak_bytes_by_kind": row.prediction.by_kind,
            "fits": self.fits(row),
            "largest_batch": largest * self.predictor.loop.accumulate,
        }


def _smallest(rows: list[Row]) -> Row:
    """Of those within a hundredth of it, the first. Less is not worth a slower step."""
    least = min(row.prediction.peak_bytes for row in rows)
    return next(row for row in rows if row.prediction.peak_bytes <= 1.01 * least)
