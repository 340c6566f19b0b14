"""What real loops do beside the plain steps is right under every sharding, or is refused."""

import gc
import multiprocessing
import pickle
import warnings
import weakref
from unittest import mock

import pytest
import tiny_models
import torch
from ranks import on_ranks
from spread import COUNTED, Block, Job, Language, assert_same
from torch import nn
from torch.distributed.tensor import Replicate

from steptune.torch import PlanError, apply
from steptune.torch.sharding import evaluating
from steptune.torch.sharding.shards import local

PLANS = [{"sharding": each, "loss": COUNTED} for each in ("none", "zero1", "zero3")]


class Leftover(Job):
    """Its last update comes before it was due."""

    def train(self, applied, scheduler, rank, steps):
        for number in steps:
            for part in applied.microbatches(*self.batch(number, rank), last=number < steps[-1]):
                (self.loss(applied.model(part.inputs), part.target) * part.weight).backward()
            self.update(applied.model, applied.optimizer, scheduler)


class Freezing(Job):
    def update(self, model, optimizer, scheduler):
        super().update(model, optimizer, scheduler)
        model.blocks[1].requires_grad_(scheduler.last_epoch != 1)


class Masking(Job):
    """Trains only some rows, of the weights that are marked."""

    def begin(self, seed=0):
        model, *others = super().begin(seed)
        model.tokens.weight.fixed_rows = slice(3, 17)
        return model, *others

    def update(self, model, optimizer, scheduler):
        model.tokens.weight.grad[model.tokens.weight.fixed_rows] = 0
        super().update(model, optimizer, scheduler)


class ValidatingFirst(Job):
    def train(self, applied, scheduler, rank, steps):
        with torch.inference_mode():
            applied.model(self.batch(0, 0)[0])
        super().train(applied, scheduler, rank, steps)


class Resetting(Job):
    def update(self, model, optimizer, scheduler):
        super().update(model, optimizer, scheduler)
        torch.manual_seed(1)
        model.blocks[1].up.reset_parameters()
        model.tokens.reset_parameters()


class Assigning(Job):
    def train(self, applied, scheduler, rank, steps):
        applied.model.load_state_dict(self.begin()[0].state_dict(), assign=True)
        super().train(applied, scheduler, rank, steps)


class Clipping(torch.optim.SGD):
    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.1)
        super().step()


def with_hook(model):
    """The hook changes the weights, so that it shows which it has seen."""

    @torch.no_grad()
    def couple(*_):
        model.blocks[0].up.weight.add_(model.blocks[1].up.weight.square())

    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    optimizer.register_step_post_hook(couple)
    return optimizer


def with_subclass(model):
    torch.optim.SGD(model.parameters())  # Only now does the parent's step run the hooks too.
    return Clipping(model.parameters(), 0.5, momentum=0.9)


@pytest.mark.parametrize(
    "job",
    [
        Leftover(clip_norm=0),
        Freezing(),
        Masking(steps=1),
        ValidatingFirst(steps=1),
        Resetting(steps=2),
        Assigning(steps=1),
        Job(optimizer=with_hook, steps=2),
        Job(optimizer=with_subclass, steps=2),
    ],
    ids=[
        "leftover",
        "freezing",
        "masking",
        "validating",
        "resetting",
        "assigning",
        "hook",
        "subclass",
    ],
)
def test_the_weights_are_those_of_one_process(job):
    job.assert_alike(*PLANS)


def test_clipping_what_is_not_averaged_yet_is_refused():
    def run(rank):
        with pytest.raises(PlanError, match="before the ranks averaged"):
            Leftover().run(PLANS[0], rank)

    on_ranks(2, run)


def test_what_would_silently_miss_on_a_shard_is_refused():
    job = Job(steps=1)

    def run(rank):
        model, optimizer, scheduler = job.begin()
        applied = apply(model, PLANS[2], optimizer=optimizer)
        job.train(applied, scheduler, rank, range(1))
        state, weight = applied.state_dict(), model.to("cpu").blocks[0].up.weight
        for read in (lambda norm: norm.item(), float):
            with pytest.raises(PlanError, match="only this rank's part"):
                read(weight.detach().norm())
        whole_norm = weight.detach().norm().full_tensor().item()
        assert (
            f"{weight.detach().norm().redistribute(placements=[Replicate()]):.2f}"
            == f"{whole_norm:.2f}"
        )
        assert whole_norm == pytest.approx(state["model"]["blocks.0.up.weight"].norm().item())
        model.state_dict()
        with torch.no_grad():
            assert weight[0].full_tensor().equal(state["model"]["blocks.0.up.weight"][0])
            model.state_dict()
            weight[0].zero_()
        with pytest.raises(PlanError, match="rows of a sharded tensor"):
            optimizer.step()
        with weight.register_hook(torch.neg), pytest.raises(PlanError, match="never runs"):
            optimizer.step()
        weight.data = weight.data.clamp(max=0)
        with pytest.raises(PlanError, match=r'`data` of "blocks.0.up.weight"'):
            model(job.batch(0, rank)[0])
        return state

    assert_same(on_ranks(2, run)[0], job.alone())


@pytest.mark.parametrize("through", [lambda weight: weight, lambda weight: weight.data])
def test_a_forward_pass_that_writes_to_a_gathered_weight_is_refused(through):
    class Writing(Block):
        def forward(self, x):
            with torch.no_grad():
                through(self.gate.weight).mul_(0.9)
            return super().forward(x)

    def run(rank):
        with pytest.raises(PlanError, match=r'writes to "blocks.0.gate.weight"'):
            Job(build=lambda: Language(Writing)).run(PLANS[2], rank)

    on_ranks(2, run)


def test_a_model_with_adapters_generates_what_the_plain_one_does():
    import peft

    case = tiny_models.build("llama", dropout=0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(case.model, config)
    options = {"input_ids": case.inputs["input_ids"], "max_new_tokens": 3, "min_new_tokens": 3}
    expected = model.generate(**options).tolist()

    def run(_rank):
        tokens = apply(model, PLANS[2]).model.generate(**options).tolist()
        return tokens, {type(each).__name__ for each in model.parameters()}

    assert on_ranks(2, run)[1] == (expected, {"DTensor"})


def test_an_optimizer_of_ones_own_is_tried_first():
    class Signs(torch.optim.Optimizer):
        def __init__(self, model, assigns=False):
            super().__init__(model.parameters(), {"lr": 0.01})
            self.assigns = assigns

        @torch.no_grad()
        def step(self):
            for weight in (
                each for each in self.param_groups[0]["params"] if each.grad is not None
            ):
                new = weight - self.param_groups[0]["lr"] * weight.grad.tanh()
                setattr(weight, "data", new) if self.assigns else weight.copy_(new)

    def run(rank):
        for plan in PLANS[1:]:
            with pytest.raises(PlanError, match="Signs does not update a sharded weight"):
                Job(optimizer=lambda model: Signs(model, assigns=True)).run(plan, rank)
        return Job(optimizer=Signs).run(PLANS[1], rank)

    assert_same(on_ranks(2, run)[1], Job(optimizer=Signs).alone())


@pytest.mark.parametrize("plan", PLANS[1:], ids=lambda plan: plan["sharding"])
def test_a_later_optimizer_is_sharded_and_saved_whole(plan):
    job = Job(steps=2)

    def run(rank):
        gc.disable()
        model, first, _ = job.begin()
        applied = apply(model, plan, optimizer=first)
        applied.optimizer = later = job.optimizer(model)
        job.train(applied, torch.optim.lr_scheduler.StepLR(later, 1, 0.5), rank, range(2))
        applied.optimizer = first
        assert len(local(later.state[model.blocks[0].up.weight]["exp_avg"])) == 15
        dropped = weakref.ref(applied.state_dict()["model"]["head.weight"])
        assert dropped() is None
        state = applied.state_dict()
        return state | {"optimizer": state["other_optimizers"][0]}

    assert_same(on_ranks(2, run)[1], job.alone())


def test_weights_that_a_last_forward_pass_has_gathered_do_not_outlast_a_later_optimizers_step():
    class Logging(Job):
        def update(self, model, optimizer, scheduler):
            model(self.batch(0, 0)[0])
            optimizer.step()
            optimizer.zero_grad()

    job = Logging(steps=2)

    def run(rank):
        applied = apply(job.begin()[0], {"sharding": "zero2", "loss": COUNTED})
        applied.optimizer = job.optimizer(applied.model)
        scheduler = torch.optim.lr_scheduler.StepLR(applied.optimizer, 1, 0.5)
        job.train(applied, scheduler, rank, range(2))
        return applied.state_dict()

    assert_same(on_ranks(2, run)[1], job.alone())


def test_a_loss_that_counts_otherwise_than_the_plan_says_is_weighed_by_what_it_does():
    def loss(logits, target):
        weights = torch.arange(1.0, 1 + logits.shape[-1]) ** 2
        return nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten(), weights)

    Job(loss=loss, steps=1).assert_alike(PLANS[0])


def test_ranks_that_leave_out_their_weights_train_as_under_ddp_unless_there_are_parts():
    job = Job()

    def step(rank, plan):
        model, optimizer, _ = job.begin()
        for part in apply(model, plan, optimizer=optimizer).microbatches(*job.batch(0, rank)):
            job.loss(model(part.inputs), part.target).backward()
        optimizer.step()
        return model.head.weight.grad

    def run(rank):
        with pytest.raises(PlanError, match=r"does not multiply the loss by part\.weight"):
            step(rank, PLANS[2] | {"microbatches": 2})
        return step(rank, PLANS[0])

    model = job.begin()[0]
    for inputs, target in (job.batch(0, 0), job.batch(0, 1)):
        (job.loss(model(inputs), target) / 2).backward()
    torch.testing.assert_close(on_ranks(2, run), [model.head.weight.grad] * 2)


def test_a_weight_of_the_loss_with_an_optimizer_of_its_own_must_be_averaged():
    job = Job()

    def step(rank, averages):
        applied, scale = apply(job.begin()[0], PLANS[0]), torch.ones(1, requires_grad=True)
        for part in applied.microbatches(*job.batch(0, rank)):
            (job.loss(applied.model(part.inputs) * scale, part.target) * part.weight).backward()
        if averages:
            torch.distributed.all_reduce(scale.grad.div_(2))
        if rank == 0:  # One that has nothing to do with the loss waits for no other rank.
            torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
        torch.optim.SGD([scale], 1).step()
        return scale.detach()

    def run(rank):
        with pytest.raises(PlanError, match="SGD trains a weight outside the model"):
            step(rank, averages=False)
        return step(rank, averages=True)

    scale = torch.ones(1, requires_grad=True)
    inputs, target = map(torch.cat, zip(job.batch(0, 0), job.batch(0, 1), strict=True))
    job.loss(job.begin()[0](inputs) * scale, target).backward()
    torch.testing.assert_close(on_ranks(2, run), [1 - scale.grad] * 2)


def test_a_refused_save_leaves_the_earlier_checkpoint(tmp_path):
    def run(rank):
        model, path = Job().begin()[0], tmp_path / str(rank)
        torch.save(apply(model, PLANS[2]).state_dict(), path)
        earlier = path.read_bytes()
        with pytest.raises(PlanError, match="only this rank's shards"):
            torch.save({"step": 1, "model": model.state_dict()}, path)
        with pytest.raises((PlanError, pickle.PicklingError, AttributeError)):
            torch.save(model, path)
        return path.read_bytes() == earlier

    assert on_ranks(2, run) == [True, True]


@torch.no_grad()
def test_a_rank_that_evaluates_alone_is_told_and_one_that_is_only_early_goes_on(monkeypatch):
    job, was_told = Job(), multiprocessing.get_context("fork").Event()
    inputs = job.batch(0, 0)[0]
    monkeypatch.setattr(evaluating, "PATIENCE_SECONDS", 0)

    def run(rank):
        models = [apply(job.begin()[0], PLANS[2]).model for _ in range(2)]
        told = []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: (told.append(str(message)), was_told.set())
        if rank == 1:
            was_told.wait()
        logits = models[0](inputs)
        if rank == 0:
            broken = RuntimeError("Connection closed by peer")
            refused = pytest.raises(PlanError, match="1 of 2 ranks have not joined")
            with mock.patch.object(torch.distributed, "irecv", side_effect=broken), refused:
                models[1](inputs)
        return logits, sum("evaluate on every rank" in each for each in told)

    expected = job.begin()[0](inputs)
    torch.testing.assert_close(on_ranks(2, run), [(expected, 2), (expected, 0)])
