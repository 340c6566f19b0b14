"""Predictions for several ranks, against real ones."""

import gc

import pytest
from peaks import BLOCKS, Job, Language
from ranks import on_ranks

LONG, WIDE = ({}, (4, 64)), ({"width": 256, "vocab": 1009}, (2, 4))
UNTIED = {"width": 128, "vocab": 4001, "is_tied": False}, (2, 4)
ON_TWO = [
    (WIDE, {"sharding": "none", "microbatches": 2}),
    (WIDE, {"sharding": "zero1"}),
    (LONG, {"sharding": "zero2"}),
    (WIDE, {"sharding": "zero3"}),
    (LONG, {"sharding": "zero3", "checkpoint": BLOCKS, "precision": "bf16"}),
    (UNTIED, {"sharding": "zero3", "precision": "bf16", "chunked_loss": True}),
]
ON_FOUR = [(WIDE, {"sharding": "zero3", "shard_ranks": 2, "microbatches": 2})]


@pytest.mark.parametrize(
    ("ranks", "cases"), [(2, ON_TWO), pytest.param(4, ON_FOUR, marks=pytest.mark.slow)]
)
def test_the_peak_is_that_of_the_fullest_real_rank(ranks, cases):
    jobs = [
        (Job(Language(**sizes), shape), plan | {"ranks": ranks}) for (sizes, shape), plan in cases
    ]
    predicted = [job.predictor().predict(plan).peak_bytes for job, plan in jobs]

    def measure(_rank):
        gc.freeze()  # Each measurement begins with a collection.
        return [job.measure(plan) for job, plan in jobs]

    measured = list(map(max, *on_ranks(ranks, measure)))
    assert predicted == pytest.approx(measured, rel=0.01)
