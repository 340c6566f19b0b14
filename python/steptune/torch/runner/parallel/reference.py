"""What a trial on several ranks is checked against: one process, which takes the ranks' batches one
after the other and adds up their gradients, each by its share of all targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from ...cutting import Batch
from ...normalisation import Normalisation
from ...rewinding import put
from ..channel import Json
from ..step import Step, Stepper
from ..user.workload import Workload, seed_everything

_KEYS_OF_RANKS = ("sharding", "ranks", "shard_ranks", "units")


def for_one_process(plan: Json) -> Json:
    return {key: value for key, value in plan.items() if key not in _KEYS_OF_RANKS}


def lot_of(rank: int) -> int:
    """Which batches a rank takes in the check. One process need go through few lots however many
    ranks there are, and yet no two copies of a hybrid plan see the same."""
    return (rank + 1).bit_length() - 1


def batches_of(workload: Workload, step: int, lot: int) -> list[Batch]:
    """Resamplings of the one batch. A second of them adds up as any further one would."""
    count = min(2, workload.loop.accumulate)
    return [workload.resampled(1000 * lot + (step - 1) * count + each) for each in range(count)]


def seed_lot(workload: Workload, step: int, lot: int) -> None:
    seed_everything((workload.seed + 1000 * lot + step) % 2**64)


def _shares(
    normalisation: Normalisation, counts: Sequence[float], ranks: Sequence[int]
) -> list[float]:
    """Of each lot, which so many `ranks` take."""
    if normalisation.reduction == "sum":
        return list(ranks)
    return normalisation.weights(
        [count * times for count, times in zip(counts, ranks, strict=True)]
    )


@contextmanager
def _as_another_rank(workload: Workload) -> Iterator[None]:
    """Only rank 0's buffers and attributes go on to the next step."""
    start = workload.snapshot()
    buffers = [(each, each.clone()) for each in start.own_tensors if each.layout == torch.strided]
    yield
    start.restore()
    with torch.no_grad():
        for buffer, values in buffers:
            put(buffer, values)


def step_for_all(stepper: Stepper, step: int, size: int) -> Step:
    workload, normalisation = stepper.workload, Normalisation.from_dict(stepper.plan["loss"])
    ranks = list(Counter(map(lot_of, range(size))).values())
    lots = [batches_of(workload, step, lot) for lot in range(len(ranks))]
    by_batch = [
        _shares(
            normalisation, [normalisation.count(each, workload.size) for each in batches], ranks
        )
        for batches in zip(*lots, strict=True)
    ]
    shares = list(zip(*by_batch, strict=True))
    for lot in range(1, len(lots)):
        with _as_another_rank(workload):
            seed_lot(workload, step, lot)
            stepper.add_gradients(lots[lot], shares[lot])
    seed_lot(workload, step, 0)
    return stepper.step(lots[0], shares[0])
