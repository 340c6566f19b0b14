"""The batch that a trainer is tuned on, against every batch that its data can give."""

import itertools
import random

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from steptune.torch.runner.channel import UserError
from steptune.torch.runner.user.trainers import longest


def found(loader, most_batches=None):
    return longest.longest_batch(loader, most_batches, lambda _: None)


def padded(rows):
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


COLLATORS = {
    "each field": lambda pairs: [padded(rows) for rows in zip(*pairs, strict=True)],
    "joined fields": lambda pairs: [padded(first + second for first, second in pairs)],
    "packed": lambda pairs: [torch.tensor([[n for first, _ in pairs for n in first]])],
}


@pytest.mark.parametrize("collate", COLLATORS.values(), ids=list(COLLATORS))
@pytest.mark.parametrize("seed", range(5))
def test_no_batch_is_longer_in_any_axis(collate, seed):
    draws = random.Random(seed)
    data = [([1] * draws.randint(1, 9), [1] * draws.randint(1, 9)) for _ in range(9)]
    shapes = [[each.shape for each in collate(batch)] for batch in itertools.combinations(data, 3)]
    batch = found(DataLoader(data, 3, collate_fn=collate)).batch
    assert [list(each.shape) for each in batch] == torch.tensor(shapes).amax(0).tolist()


def test_texts_are_measured_in_tokens_and_the_batch_has_padding():
    texts = ["incomprehensibilities"] * 700 + ["a b c d e"] + ["one two"] * 700

    def tokenise(batch):
        return padded([1] * len(text.split()) for text in batch)

    batch = found(DataLoader(texts, 4, collate_fn=tokenise)).batch
    assert batch.shape == (4, 5) and not batch.all()


def test_only_samples_without_tokens_are_taken_to_be_all_alike():
    class Counted(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    for dtype, reads in ((torch.float32, longest.ENOUGH_ALIKE), (torch.int64, 1500)):
        data = Counted([torch.ones(3, dtype=dtype)] * 1500)
        assert found(DataLoader(data, 8)).batch.shape == (8, 3)
        assert data.reads == reads


def test_a_stream_is_read_as_far_as_training_will(monkeypatch):
    class Growing(IterableDataset):
        def __iter__(self):
            return ([1] * length for length in itertools.count(1))

    loader = DataLoader(Growing(), 2, collate_fn=padded)
    assert (found(loader, 10).batch.shape, found(loader, 10).warnings) == ((2, 20), [])
    monkeypatch.setattr(longest, "MOST_SAMPLES", 30)
    assert found(loader).batch.shape == (2, 30) and "has more" in found(loader).warnings[0]


def test_a_sampler_of_batches_gives_its_largest():
    data = [[1] * length for length in (9, 2, 4, 4, 4, 1)]
    loader = DataLoader(data, batch_sampler=[[0], [2, 3, 4], [1, 5]], collate_fn=padded)
    assert found(loader).batch.shape == (3, 4)


def test_empty_data_is_refused():
    with pytest.raises(UserError, match="empty"):
        found(DataLoader([], 2))
