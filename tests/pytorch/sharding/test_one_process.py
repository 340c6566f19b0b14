"""Under every sharding, several ranks come to the weights of one process on all their batches."""

import pytest
import torch
import torch.nn.functional as F
from ranks import on_ranks
from spread import BLOCKS, COUNTED, LENGTH, VOCAB, WIDTH, Block, Job, Language, assert_same
from torch import nn

from steptune.torch import PlanError, apply

SHARDINGS = ("none", "zero1", "zero2", "zero3")


def plans(**keys):
    return [{"sharding": each, **keys} for each in SHARDINGS]


@pytest.mark.parametrize(
    "keys",
    [
        {"loss": COUNTED},
        {},
        {"loss": COUNTED, "microbatches": 3, "checkpoint": BLOCKS[:2], "selective": BLOCKS[2:]},
        {"microbatches": 2, "offload": BLOCKS, "units": BLOCKS[1:]},
        {"loss": COUNTED, "chunked_loss": "head", "microbatches": 2},
        pytest.param(
            {"loss": COUNTED, "compile": True, "compile_backend": "aot_eager"},
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda keys: "-".join(keys) or "bare",
)
def test_with_unequal_targets_clipping_groups_and_a_scheduler(keys):
    Job().assert_alike(*plans(**keys))


@pytest.mark.slow
def test_hybrid_sharding_and_accumulation_on_four_ranks():
    Job(ranks=4, accumulate=2, steps=2).assert_alike(
        *plans(loss=COUNTED, ranks=4, shard_ranks=2), *plans(loss=COUNTED, ranks=4)[1::2]
    )


def test_bf16_stays_near_float32():
    job = Job(optimizer=lambda model: torch.optim.SGD(model.parameters(), 0.3))
    start, expected = job.begin()[0].state_dict(), job.alone()["model"]
    keys = {"loss": COUNTED, "precision": "bf16", "checkpoint": BLOCKS[:1]}
    for state in on_ranks(2, lambda rank: [job.run(plan, rank) for plan in plans(**keys)])[1]:
        error, update = (
            sum((each[name] - expected[name]).square().sum() for name in start).sqrt()
            for each in (state["model"], start)
        )
        assert 1e-4 < error / update < 0.05


@pytest.mark.parametrize(
    "keys",
    [{}, pytest.param({"compile": True, "compile_backend": "aot_eager"}, marks=pytest.mark.slow)],
)
def test_a_norm_adds_up_many_rows_rightly_in_bf16(keys):
    def batch(_number, rank):
        ids = torch.randint(VOCAB, (8, 512), generator=torch.Generator().manual_seed(rank))
        return ids, torch.zeros_like(ids)

    job = Job(batch=batch, optimizer=lambda m: torch.optim.SGD(m.parameters(), 1), steps=1)
    plan = {"sharding": "zero3", "precision": "bf16", "loss": COUNTED, **keys}
    found = on_ranks(2, lambda rank: job.run(plan, rank))[0]["model"]["blocks.2.norm.bias"]
    expected = job.alone()["model"]["blocks.2.norm.bias"]
    assert (found - expected).norm() < 0.05 * expected.norm()


def test_a_summed_loss_is_summed_over_the_ranks():
    def loss(logits, target):
        return F.cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="sum")

    job = Job(loss=loss, clip_norm=0, optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.01))
    job.assert_alike({"sharding": "zero3"}, {"sharding": "none", "loss": {"reduction": "sum"}})


def test_a_rank_without_targets_does_not_poison_a_masked_mean():
    def batch(number, rank):
        ids, target = Job().batch(number, rank)
        return ids, (target >= 0).float()

    def loss(logits, mask):
        return (logits.square().mean(-1) * mask).sum() / mask.sum()

    keys = {"loss": {"counted": ["target"]}}
    Job(batch=batch, loss=loss).assert_alike(
        *plans(**keys)[::3], *plans(microbatches=2, **keys)[::3]
    )


def test_a_mean_over_elements_counts_longer_samples_for_more():
    def own_batch(number, rank):
        draws = torch.Generator().manual_seed(10 * number + rank)
        length = LENGTH * (1 + 2 * rank)
        return torch.randint(VOCAB, (2, length), generator=draws), torch.ones(2, length, VOCAB)

    def as_tokens(number, rank):
        return [each.flatten(0, 1) for each in own_batch(number, rank)]

    job, plan = Job(batch=own_batch, loss=F.mse_loss), {"sharding": "zero2", "loss": {}}
    state = on_ranks(2, lambda rank: job.run(plan, rank))[0]
    assert_same(state, Job(batch=as_tokens, loss=F.mse_loss).alone())


class Experts(Block):
    """A token's first feature picks one, and a rank may have no token for it."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(40))

    def forward(self, x):
        chosen = (x[..., :1].detach() * 5).long() % len(self.experts)
        for number in chosen.unique().tolist():
            x = torch.where(chosen == number, x + self.experts[number](x).tanh(), x)
        return super().forward(x)


@pytest.mark.slow
def test_ranks_may_use_different_weights():
    Job(build=lambda: Language(Experts), steps=2).assert_alike(*plans(loss=COUNTED)[1::2])


def test_ranks_that_run_different_blocks_are_refused():
    def run(rank):
        model = Language()
        applied = apply(model, {"sharding": "zero3"})
        model.blocks = model.blocks[rank : rank + 2]
        with pytest.raises(PlanError, match="different blocks"):
            applied.model(Job().batch(0, rank)[0]).sum().backward()

    on_ranks(2, run)


def test_frozen_weights_and_those_of_the_loss():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.rand(()) + 1)

        def forward(self, logits, target):
            return Job().loss(logits * self.scale, target)

    def build():
        model, job.loss = Language(), Scaled()
        model.blocks[0].requires_grad_(False)
        model.blocks[1].up.requires_grad_(False)
        return model

    def optimizer(model):
        return torch.optim.SGD([*model.parameters(), job.loss.scale], 0.3, momentum=0.9)

    job = Job(build=build, optimizer=optimizer)
    job.assert_alike(*plans(loss=COUNTED))


def test_sparse_gradients_are_averaged():
    def build():
        return nn.Sequential(nn.Embedding(VOCAB, WIDTH, sparse=True), nn.Linear(WIDTH, VOCAB))

    job = Job(build=build, optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.3), clip_norm=0)
    job.assert_alike({"sharding": "none", "loss": COUNTED, "microbatches": 2})


def test_all_ranks_get_the_first_ones_statistics():
    def build():
        return nn.Sequential(nn.Embedding(VOCAB, VOCAB), nn.BatchNorm1d(LENGTH))

    job = Job(build=build, steps=1)
    model = job.begin()[0]
    model(job.batch(0, 0)[0])
    for states in on_ranks(2, lambda rank: [job.run(plan, rank) for plan in plans()]):
        for state in states:
            torch.testing.assert_close(state["model"]["1.running_mean"], model[1].running_mean)


def test_validating_before_the_update_changes_nothing():
    class Validating(Job):
        def update(self, model, optimizer, scheduler):
            with torch.no_grad():
                model(self.batch(0, 0)[0])
            super().update(model, optimizer, scheduler)

    Validating().assert_alike(*plans(loss=COUNTED)[2:])


@pytest.mark.parametrize("sharding", ["none", "zero1"])
def test_a_script_may_keep_its_own_ddp(sharding):
    def run(rank):
        model, optimizer, scheduler = job.begin()
        applied = apply(model, {"sharding": sharding, "loss": COUNTED}, optimizer=optimizer)
        applied.model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        job.train(applied, scheduler, rank, range(job.steps))
        applied.model = model
        return applied.state_dict()

    job = Job()
    assert_same(on_ranks(2, run)[1], job.alone())
