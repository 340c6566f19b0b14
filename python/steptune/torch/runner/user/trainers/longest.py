"""Finds the largest batch that a DataLoader can give, in whichever order it draws its samples.

A collator pads a batch to its longest sample. So each sample is collated by itself, and the batch
is made of those that come out longest.
"""

import copy
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from ....nested import Path, find_tensors, tensors_in
from ...channel import Expect, UserError

MOST_SAMPLES = 1_000_000  # That are looked at, and likewise of ready-made batches.
ENOUGH_ALIKE = 1_000  # Images of one size are slow to read, and all the others will have it too.
EXPECTED_SECONDS = 10


@dataclass
class _Sample:
    value: Any
    lengths: dict[tuple[Path, int], int]  # By tensor and axis, once it is collated.
    size: tuple[int, int]  # Its elements once it is collated, and before.
    has_tokens: bool
    count: int = 0  # Of the samples that are alike.


@dataclass
class Longest:
    batch: Any
    warnings: list[str]


def _elements(batch: Any) -> int:
    return sum(each.numel() for each in tensors_in(batch))


def _outline(value: Any) -> tuple[Hashable, int]:
    """What samples share that are collated to the same shapes, and how many elements they have.
    A text or a picture shows that only when it is collated, so its outline is its own."""
    if isinstance(value, Mapping):
        return _outline([(each,) for each in value.values()])
    if isinstance(value, tuple | list):
        if isinstance(value, list) and value and isinstance(value[0], int | float):
            return len(value), len(value)
        members = [_outline(each) for each in value]
        return tuple(outline for outline, _ in members), sum(size for _, size in members)
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return tuple(shape), math.prod(shape)
    if value is None or isinstance(value, int | float):
        return None, 1
    return object(), len(value) if isinstance(value, str) else 1


class _Ranking:
    """Keeps the largest samples, and the longest in each axis."""

    def __init__(self, loader: DataLoader[Any], size: int) -> None:
        self.loader, self.size = loader, size
        self.samples: dict[Hashable, _Sample] = {}

    def collate(self, values: Iterable[Any]) -> Any:
        return self.loader.collate_fn([copy.deepcopy(each) for each in values])

    def add(self, value: Any) -> _Sample:
        outline, raw_size = _outline(value)
        if (sample := self.samples.get(outline)) is None:
            pair = self.collate([value, value])  # Some collators mix samples.
            tensors = list(find_tensors(pair))
            lengths = {(path, axis): n for path, t in tensors for axis, n in enumerate(t.shape)}
            has_tokens = any(t.ndim == 2 and not t.is_floating_point() for _, t in tensors)
            sample = _Sample(value, lengths, (_elements(pair), raw_size), has_tokens)
            if len(self.samples) > max(256, 4 * self.size):
                self.drop_small()
            self.samples[outline] = sample
        sample.count += 1
        return sample

    def by_size(self) -> list[_Sample]:
        return sorted(self.samples.values(), key=lambda each: each.size, reverse=True)

    def longest_of_each_axis(self) -> list[_Sample]:
        """The longest source and the longest target may be of different samples."""
        ranked = self.by_size()
        axes = dict.fromkeys(axis for each in ranked for axis in each.lengths)
        found = [max(ranked, key=lambda each: each.lengths.get(axis, 0)) for axis in axes]
        return list({id(each): each for each in [ranked[0], *found]}.values())

    def drop_small(self) -> None:
        ranked = self.by_size()
        shorter = [each for each in ranked if each.size < ranked[0].size]
        kept = {*map(id, [*self.longest_of_each_axis(), *ranked[: self.size], *shorter[:1]])}
        self.samples = {key: each for key, each in self.samples.items() if id(each) in kept}

    def batch(self, size: int) -> Any:
        """With some padding if that makes it no smaller, since only padding needs a mask."""
        longest, ranked = self.longest_of_each_axis(), self.by_size()

        def filled_with(others: Iterable[_Sample]) -> Any:
            samples = itertools.islice(itertools.chain(longest, others), size)
            return self.collate(each.value for each in samples)

        others = (
            sample
            for sample in ranked
            for _ in range(sample.count - any(sample is each for each in longest))
        )
        fullest = filled_with(itertools.chain(others, itertools.repeat(ranked[0])))
        shorter = [each for each in ranked if each.size < ranked[0].size]
        padded = filled_with(itertools.cycle(shorter[:size])) if shorter else fullest
        return padded if _elements(padded) >= _elements(fullest) else fullest


def _scattered(dataset: Any) -> Iterator[Any]:
    """Every sample once, in an order whose beginning is spread over them all."""
    count = len(dataset)
    stride = next(n for n in itertools.count(int(count * 0.618) or 1) if math.gcd(n, count) == 1)
    return (dataset[number * stride % count] for number in range(count))


def _announcing(values: Iterable[Any], most: int, expect: Expect) -> Iterator[Any]:
    for number, value in enumerate(itertools.islice(values, most)):
        if number % 64 == 0:
            expect(EXPECTED_SECONDS)
        yield value


def _by_samples(loader: DataLoader[Any], size: int, most: int, expect: Expect) -> tuple[Any, int]:
    dataset, ranking = loader.dataset, _Ranking(loader, size)
    is_stream = isinstance(dataset, IterableDataset)
    samples = dataset if is_stream else _scattered(dataset)
    seen, first, are_alike = 0, None, not is_stream
    for seen, value in enumerate(_announcing(samples, most, expect), 1):
        sample = ranking.add(value)
        first = first or sample
        are_alike = are_alike and not sample.has_tokens and sample.lengths == first.lengths
        if are_alike and seen >= max(ENOUGH_ALIKE, size):
            break
    return ranking.batch(min(size, seen)) if seen else None, seen


def _by_batches(loader: Iterable[Any], most: int, expect: Expect) -> tuple[Any, int]:
    """Attention grows faster than the elements, so of two as large the longer counts."""
    largest, record, seen = None, (-1, -1), 0
    for seen, batch in enumerate(_announcing(loader, most, expect), 1):  # noqa: B007
        longest = max((n for each in tensors_in(batch) for n in each.shape[1:]), default=0)
        if (size := (_elements(batch), longest)) > record:
            largest, record = batch, size
    return largest, seen


def longest_batch(loader: Iterable[Any], most_batches: int | None, expect: Expect) -> Longest:
    """Unless the loader collates a fixed number of samples, it is the largest batch of an epoch. Of
    a stream, training will take `most_batches` at most, if that is known."""
    sampler: Any = getattr(loader, "batch_sampler", None)
    size = sampler.batch_size if type(sampler) is BatchSampler else None
    dataset = getattr(loader, "dataset", loader)
    is_stream = isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized)
    by_samples = bool(size) and isinstance(loader, DataLoader)
    most = MOST_SAMPLES
    if is_stream and most_batches:
        most = min(most, most_batches * (size if size and by_samples else 1))
    with torch.random.fork_rng(devices=[]):
        if size and by_samples:
            batch, seen = _by_samples(loader, size, most, expect)
        else:
            batch, seen = _by_batches(loader, most, expect)
    if not seen:
        raise UserError("the trainer's training data is empty")
    warning = (
        f"the plan is for the longest of {MOST_SAMPLES:,} {'samples' if by_samples else 'batches'}"
        ", and the data has more; truncate them to a length that these reach"
    )
    return Longest(batch, [warning] * (seen == MOST_SAMPLES))
