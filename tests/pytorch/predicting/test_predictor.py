"""Predictions for one process, against real steps and closed forms."""

import copy
import functools
import random

import pytest
import tiny_models
import torch
from peaks import BLOCKS, Block, Job, Language
from torch import nn

from steptune.torch.runner.channel import DeclinedError

WIDE = {"width": 128, "vocab": 2003}  # With few tokens, its weights dominate.


@pytest.mark.parametrize(
    ("sizes", "shape", "plan"),
    [
        ({}, (4, 64), {}),
        ({"dropout": 0.1}, (4, 128), {"checkpoint": BLOCKS}),
        ({}, (4, 64), {"selective": BLOCKS, "precision": "bf16"}),
        ({}, (5, 64), {"microbatches": 2}),
        ({}, (32, 64), {"chunked_loss": True, "checkpoint": BLOCKS}),
        (WIDE, (2, 4), {}),
        (WIDE, (2, 4), {"microbatches": 2}),
        (WIDE, (2, 4), {"optimizer_in_backward": True}),
    ],
)
def test_the_peak_is_that_of_a_real_step(sizes, shape, plan):
    job = Job(Language(**sizes), shape)
    prediction = job.predictor().predict(plan)
    assert prediction.peak_bytes == pytest.approx(job.measure(plan), rel=0.01)
    assert sum(prediction.by_kind.values()) == prediction.peak_bytes


def test_what_a_convolution_copies_counts():
    model = nn.Sequential(nn.Conv1d(8, 8, 31, padding=15), nn.Conv1d(8, 8, 31, padding=15))
    job = Job(model, batch=(torch.randn(2, 8, 2000), torch.randint(2000, (2, 8))))
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.01)


@pytest.mark.parametrize(("length", "plan"), [(20, {"checkpoint": BLOCKS}), (1200, {})])
def test_what_an_lstm_keeps_counts(length, plan):
    class Recurrent(nn.LSTM):
        def __init__(self, width, _dropout):
            super().__init__(width, width // 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            return super().forward(x)[0]

    job = Job(Language(vocab=40, block=Recurrent), (16, length))
    assert job.predictor().predict(plan).peak_bytes == pytest.approx(job.measure(plan), rel=0.01)


def packed(layers, x):
    lengths = torch.arange(len(x)) * 5 % x.shape[1] + 1
    rows = nn.utils.rnn.pack_padded_sequence(layers[0](x), lengths, True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(layers[1](rows)[0], True)[0].mean(1)


def spectral(layers, x):
    return torch.fft.irfft(torch.fft.rfft(layers[0](x), dim=1), dim=1).mean(1)


def aligned(layers, x):
    scores, rows = layers[0](x).log_softmax(-1).transpose(0, 1), len(x)
    losses = nn.functional.ctc_loss(scores, x[:, :20] + 1, [64] * rows, [20] * rows, 0, "none")
    return losses[:, None].expand(-1, 40)


def bagged(layers, x):
    return layers[2](x.repeat(1, 50))


@pytest.mark.parametrize("function", [packed, spectral, aligned, bagged])
def test_kernels_that_meta_does_not_tell_enough_about(function):
    model = nn.ModuleList([nn.Embedding(40, 48), nn.LSTM(48, 48), nn.EmbeddingBag(40, 48)])
    model.forward = functools.partial(function, model)
    job = Job(model, batch=(torch.randint(40, (16, 64)), torch.randint(40, (16,))))
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.01)


def test_gradients_that_autograd_adds_in_place_count_once():
    class Twice(nn.Linear):
        def forward(self, x):
            wide = super().forward(x).repeat(1, 64)
            return wide[:, :64] + wide[:, 64:128]

    job = Job(Twice(64, 64), batch=(torch.randn(64, 64), torch.randint(64, (64,))))
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.01)


@pytest.mark.slow
def test_a_llama_that_looks_at_its_mask_is_followed():
    case = tiny_models.build("llama")
    inputs = {name: each.repeat(1, 16) for name, each in case.inputs.items()} | {"use_cache": False}
    job = Job(case.model, batch=(inputs, case.target.repeat(1, 16)), accumulate=2)
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.01)


def test_experts_are_followed_though_their_tokens_depend_on_weights():
    class Experts(nn.Module):
        def __init__(self, width, _dropout):
            super().__init__()
            self.router = nn.Linear(width, 4)
            self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

        def forward(self, x):
            rows = x.flatten(0, 1)
            shares, chosen = self.router(rows).softmax(-1).topk(2)
            total = torch.zeros_like(rows)
            for number, expert in enumerate(self.experts):
                mask = chosen == number
                if mask.any():
                    own = mask.any(1)
                    values = expert(rows[own]).tanh() * shares[mask][:, None]
                    total.index_add_(0, own.nonzero()[:, 0], values)
            return x + total.view_as(x)

    job = Job(Language(vocab=40, block=Experts))
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.03)


def test_terabytes_of_weights_on_meta_take_what_the_formulas_say():
    with torch.device("meta"):
        model = Language(width=1 << 18, vocab=1 << 10)
    count = sum(each.numel() for each in model.parameters())
    predictor = Job(model, (1, 2), functools.partial(torch.optim.SGD, momentum=0.9)).predictor()
    for sharding, ranks, weights, gradients, state in (
        (None, 0, 4, 0, 4),
        ("none", 8, 4, 4, 4),
        ("zero1", 8, 4, 4, 4 / 8),
        ("zero3", 8, 4 / 8, 0, 4 / 8),
    ):
        resident = predictor.predict({"sharding": sharding, "ranks": ranks}).resident_bytes
        found = [resident.get(kind, 0) for kind in ("parameters", "gradients", "optimizer_state")]
        assert found == [weights * count, gradients * count, state * count]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_model_optimizer_and_generators_are_left_as_they_were(device):
    class Stateful(Block):
        def __init__(self, width, dropout):
            super().__init__(width, dropout)
            self.statistics, self.calls, self.last = nn.BatchNorm1d(8), 0, None

        def forward(self, x):
            self.calls, self.last = self.calls + random.randint(1, 2), x + torch.rand(())
            counter.add_(1)
            return self.statistics(super().forward(x))

    counter, job = torch.zeros(()), Job(Language(dropout=0.1, block=Stateful), (2, 8))
    weights, values = list(job.model.parameters()), copy.deepcopy(job.model.state_dict())
    generators = torch.get_rng_state().tolist(), random.getstate()
    plan = {"checkpoint": BLOCKS[:1], "sharding": "zero3", "ranks": 2, "precision": "bf16"}
    job.predictor(device).predict(plan)
    assert list(map(id, job.model.parameters())) == list(map(id, weights))
    torch.testing.assert_close(job.model.state_dict(), values, rtol=0, atol=0)
    assert [(each.calls, each.last) for each in job.model.blocks] == [(0, None)] * 3
    assert (torch.get_rng_state().tolist(), random.getstate()) == generators
    assert all(each.grad is None for each in weights)
    assert not job.optimizer.state
    assert counter == 0


@pytest.mark.parametrize("plan", [{"checkpoint": BLOCKS}, {"chunked_loss": True}])
def test_the_largest_batch_fits_and_the_next_does_not(plan):
    model = Language()
    budget = Job(model, (11, 32)).measure(plan)
    predictor = Job(model, (2, 32)).predictor()
    assert predictor.largest_batch(plan, int(1.01 * budget)) == 11
    assert predictor.largest_batch(plan, int(0.99 * budget)) == 10
    assert predictor.largest_batch(plan, 1000) == 0


def test_what_needs_values_or_a_measurement_is_declined():
    class Branching(Block):
        def forward(self, x):
            return super().forward(x) if x.sum() > 0 else x

    with pytest.raises(DeclinedError, match="a branch or a size depends on its weights"):
        Job(Language(block=Branching)).predictor().predict({})
    for plan in ({"compile": True}, {"offload": BLOCKS}):
        with pytest.raises(DeclinedError, match="only measured"):
            Job(Language()).predictor().predict(plan)


def test_a_block_that_overwrites_its_input_is_declined_only_under_fsdp():
    class Overwriting(Block):
        def forward(self, x):
            return super().forward(x.relu_())

    job = Job(Language(block=Overwriting))
    with pytest.raises(DeclinedError, match="a block overwrites its input"):
        job.predictor().predict({"sharding": "zero3", "ranks": 2})
    assert job.predictor().predict({}).peak_bytes == pytest.approx(job.measure({}), rel=0.01)


class Calling(nn.Module):
    """Applies a function to a million numbers, and needs nothing else for its backward pass."""

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(1))

    def forward(self, x):
        for _ in range(100):
            x = self.function(x + self.weight.to(x.dtype))
        return x.float().mean((1, 2))


@pytest.mark.parametrize(
    ("function", "dtype", "on_cpu", "on_gpu"),
    [
        (nn.Dropout(0.1), torch.float32, 4, 1),
        (lambda x: x.softmax(-1).bfloat16(), torch.bfloat16, 2, 4),
        # A CPU keeps three copies of the scores, and a GPU only the input and the result.
        (lambda x: nn.functional.scaled_dot_product_attention(x, x, x, None, 0.1), torch.float32,
         3 * 4 * 1024 / 64 + 3 * 4, 2 * 4),
    ],
)  # fmt: skip
def test_a_gpu_keeps_other_bytes_for_each_element(function, dtype, on_cpu, on_gpu):
    shape = (2, 8, 1024, 64)
    job = Job(Calling(function), batch=(torch.empty(shape, dtype=dtype), torch.zeros(2).long()))
    plan = {"precision": "bf16" if dtype == torch.bfloat16 else "fp32"}
    for device, expected in (("cuda", on_gpu), ("cpu", on_cpu)):
        by_kind = job.predictor(device).predict(plan).by_kind
        assert by_kind["activations"] / 100 / 2**20 == pytest.approx(expected, rel=0.15)
        assert ("context" in by_kind) == (device == "cuda")


def test_adam_on_a_gpu_takes_the_roots_of_all_its_state_at_once():
    job = Job(nn.Sequential(*(nn.Linear(256, 256, False) for _ in range(8))))
    job.batch = job.batch._replace(inputs=torch.ones(1, 256), target=torch.zeros(1).long())
    assert job.predictor("cuda").predict({}).by_kind["temporaries"] == 8 * 4 * 256 * 256
