"""What a script meets around a sharded plan: checkpoints, other rank counts, `meta`, refusals."""

import copy
import io
import os
import pickle
import socket

import pytest
import tiny_models
import torch
import torch.distributed.checkpoint as dcp
from conftest import FORMATS
from ranks import on_ranks
from spread import BLOCKS, COUNTED, Block, Job, Language, assert_same
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_state_dict,
)
from torch.testing import assert_close

from steptune.torch import Plan, PlanError, apply
from steptune.torch.sharding.counting import choose_shard_ranks
from steptune.torch.sharding.meta import Initialiser
from steptune.torch.sharding.shards import local


def used_language():
    model = Language()
    del model.unused  # torch.distributed.checkpoint wants state for every weight.
    return model


def through_whole_dicts(_folder, old, new):
    state = old.state_dict()
    new.model.load_state_dict(state["model"])
    new.optimizer.load_state_dict(state["optimizer"])


def through_files(folder, old, new):
    keys = "model", "optimizer"
    dcp.save(
        dict(zip(keys, get_state_dict(old.model, old.optimizer), strict=True)), checkpoint_id=folder
    )
    state = dict(zip(keys, get_state_dict(new.model, new.optimizer), strict=True))
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(
        new.model,
        new.optimizer,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
    )


def through_pytorchs_whole_dicts(_folder, old, new):
    options = StateDictOptions(full_state_dict=True)
    weights, state = get_state_dict(old.model, old.optimizer, options=options)
    set_state_dict(
        new.model, new.optimizer, model_state_dict=weights, optim_state_dict=state, options=options
    )


@pytest.mark.parametrize(
    "carry", [through_whole_dicts, through_files, through_pytorchs_whole_dicts]
)
def test_training_goes_on_from_a_checkpoint_of_another_plan(carry, tmp_path):
    shardings = "zero3", "zero1", "none", "zero2"
    job = Job(build=used_language, steps=len(shardings))

    def run(rank):
        old = schedule = None
        for step, sharding in enumerate(shardings):
            model, optimizer, scheduler = job.begin(seed=step)
            new = apply(model, {"sharding": sharding, "loss": COUNTED}, optimizer=optimizer)
            if old:
                carry(tmp_path / sharding, old, new)
                scheduler.load_state_dict(schedule)
            job.train(new, scheduler, rank, range(step, step + 1))
            old, schedule = new, scheduler.state_dict()
        return old.state_dict(rank=1)

    nothing, state = on_ranks(2, run)
    assert nothing is None
    assert_same(state, job.alone())


@pytest.mark.parametrize("sharding", ["zero1", "zero3"])
def test_the_scripts_own_objects_go_on_and_hold_half_the_state(sharding):
    job = Job(ranks=1, steps=1)
    first = job.alone()

    def run(rank):
        model, optimizer, _ = job.begin()
        optimizer.load_state_dict(first["optimizer"])
        applied = apply(model, {"sharding": sharding}, optimizer=optimizer)
        assert (applied.model, applied.optimizer) == (model, optimizer)
        return local(optimizer.state[model.blocks[0].up.weight]["exp_avg"])

    halves = on_ranks(2, run)
    place = 2  # After the table of tokens and the unused layer.
    assert_close(torch.cat(halves), first["optimizer"]["state"][place]["exp_avg"])
    assert halves[0].untyped_storage().nbytes() == halves[0].nbytes


def test_nothing_from_before_trains_or_clips_nothing():
    def run(rank):
        model, optimizer, _ = Job().begin()
        weights = list(model.parameters())
        apply(model, {"sharding": "zero2"}).model(Job().batch(0, rank)[0]).sum().backward()
        for use in (optimizer.step, lambda: nn.utils.clip_grad_norm_(weights, 1)):
            with pytest.raises(PlanError, match="replaced it by a shard"):
                use()
        saved = [copy.deepcopy(model.state_dict())]
        torch.distributed.broadcast_object_list(saved, src=1)
        if rank == 0:
            with pytest.raises(PlanError, match="shards of another rank"):
                model.load_state_dict(saved[0])

    on_ranks(2, run)


@pytest.mark.parametrize("sharding", ["zero1", "zero3"])
def test_a_file_with_the_shards_of_one_rank_is_refused(sharding):
    job = Job(steps=1)

    def run(rank):
        model, optimizer, scheduler = job.begin()
        applied = apply(model, {"sharding": sharding, "loss": COUNTED}, optimizer=optimizer)
        job.train(applied, scheduler, rank, range(1))
        for owner in [optimizer, model][: 1 + (sharding == "zero3")]:
            for save in (torch.save, pickle.dump):
                with pytest.raises(PlanError, match="only this rank's shards"):
                    save(owner.state_dict(), io.BytesIO())
        torch.save(applied.state_dict(), file := io.BytesIO())
        return file.getvalue()

    assert_same(torch.load(io.BytesIO(on_ranks(2, run)[0])), job.alone())


def test_a_pickle_of_a_replicated_model_is_the_plain_model():
    def run(_rank):
        model = nn.Sequential(nn.Linear(2, 2))
        apply(model, {"sharding": "none"})
        return pickle.dumps(model)

    assert b"steptune" not in on_ranks(2, run)[0]


def test_a_gradient_that_would_not_be_averaged_is_refused():
    def run(rank):
        model = Language()
        model.blocks[0].requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with apply(model, {"sharding": "none"}, optimizer=optimizer):
            model.requires_grad_()(Job().batch(0, rank)[0]).sum().backward()
            with pytest.raises(PlanError, match="frozen or unknown at apply"):
                optimizer.step()
        with apply(model, {"sharding": "none"}), pytest.raises(PlanError, match="its type"):
            model.double()(Job().batch(0, rank)[0]).sum().backward()
        with apply(model, {"sharding": "none"}):
            with pytest.raises(PlanError, match="assign=True would change"):
                model.load_state_dict(Language().state_dict(), assign=True)
            model.unused = nn.Linear(2, 2)
            with pytest.raises(PlanError, match=r'"unused.weight" is new since apply'):
                model(Job().batch(0, rank)[0])

    on_ranks(2, run)


def hooked():
    model = Language()
    model.tokens.weight.register_hook(lambda gradient: gradient)
    return model


def with_scalar():
    model = Language()
    model.scale = nn.Parameter(torch.ones(()))
    return model


def with_two_types():
    model = Language()
    model.blocks[1].gate.double()
    return model


def test_what_cannot_be_sharded_is_refused_and_left_whole():
    refusals = [
        (Language, {"optimizer_in_backward": True}, "before the ranks average"),
        (Language, {"pruning": 0.5}, "pruning"),
        (Language, {"selective": [""]}, "name its blocks"),
        (Language, {"units": ["head"]}, "shares a weight"),
        (Language, {"sharding": "zero1"}, "needs it"),
        (Language, {"ranks": 4}, "over 4 ranks, but 2 were started"),
        (lambda: nn.Embedding(4, 2, max_norm=1), {"sharding": "none"}, "max_norm"),
        (hooked, {}, '"tokens.weight", which has a hook'),
        (with_scalar, {}, '"scale", which has no axis'),
        (with_two_types, {}, '"blocks.1", which trains weights of torch.float32 and torch.float64'),
    ]

    def run(_rank):
        for build, keys, cause in refusals:
            model = build()
            with pytest.raises(PlanError, match=cause):
                apply(model, {"sharding": "zero3", **keys})
            assert {type(each) for each in model.parameters()} == {nn.Parameter}

    on_ranks(2, run)


@pytest.mark.parametrize(
    ("rows", "keys", "size", "expected"),
    [
        (64, {"ranks": 4}, 8, 8),
        (64, {"ranks": 4}, 2, None),
        (64, {"ranks": 4}, 1, None),
        (64, {"ranks": 4, "shard_ranks": 2}, 6, 2),
        (64, {"ranks": 4, "shard_ranks": 2}, 3, None),
        (4, {"ranks": 4}, 8, 4),  # Eight shards would be no smaller, and pad to twice the rows.
        (4, {"ranks": 4}, 5, None),
        (64, {}, 3, 3),
        (64, {"sharding": "none", "ranks": 4}, 3, 1),
    ],
)
def test_other_numbers_of_ranks_only_where_a_rank_holds_no_more(rows, keys, size, expected):
    model, plan = nn.Linear(8, rows), Plan(**{"sharding": "zero3", **keys})
    if expected:
        assert choose_shard_ranks(model, plan, size) == expected
    else:
        with pytest.raises(PlanError, match=f"tune again with --ranks-per-trial {size}"):
            choose_shard_ranks(model, plan, size)


def test_apply_starts_the_group_that_the_variables_describe():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def run(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        return Job().run(Plan.load(FORMATS / "5/pytorch-plan.json"), rank)

    assert_same(on_ranks(2, run, has_group=False)[1], Job().alone())


def test_a_model_on_meta_gets_the_same_weights_under_every_plan():
    class Tied(Language):
        def reset_parameters(self):
            self.tokens.reset_parameters()

    def build():
        with torch.device("meta"):
            return Tied()

    job = Job(build=build, steps=2)
    plans = [{"sharding": each, "loss": COUNTED} for each in ("none", "zero1", "zero3")]
    model = build()
    torch.manual_seed(0)
    apply(model, plans[0]).remove()
    assert model.head.weight is model.tokens.weight
    assert model.blocks[1].norm.weight.eq(1).all()
    assert 0.25 < model.blocks[1].up.weight.abs().max() <= 10**-0.5
    assert not model.blocks[1].up.weight.equal(model.blocks[2].up.weight)
    expected = Job(build=lambda: copy.deepcopy(model), steps=2).alone()
    for state in on_ranks(2, lambda rank: [job.run(plan, rank) for plan in plans])[1]:
        assert_same(state, expected)


@pytest.mark.parametrize(
    ("family", "way"), [("gpt2", True), ("llama", "gaussian"), ("llama", False)]
)
def test_hugging_faces_own_rules_initialise_its_models(family, way):
    import peft

    def adapted(model):
        config = peft.LoraConfig(r=16, fan_in_fan_out=family == "gpt2", init_lora_weights=way)
        return peft.get_peft_model(model, config)

    built = tiny_models.build(family).model
    torch.manual_seed(0)
    with torch.device("meta"):
        empty = adapted(type(built)(built.config))
    built = adapted(built)
    expected = dict([*built.named_parameters(), *built.named_buffers()])
    found = dict(Initialiser(empty, seed=0).values(expected))
    assert set(found) == set(expected)
    for name, values in found.items():
        if values.ndim == 1 or ("lora_B" in name and way):
            assert_close(values, expected[name].detach(), msg=name)
        else:
            assert values.std().item() == pytest.approx(expected[name].std().item(), rel=0.3), name


def test_what_a_constructor_sets_by_itself_is_not_passed_over():
    class Careful(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(2, 2), nn.TransformerEncoderLayer(4, 2, 8))
            nn.init.zeros_(self[0].weight)

    with torch.device("meta"):
        initialiser = Initialiser(Careful(), seed=0)
    values = initialiser.values(initialiser.names)
    assert [name for name, each in values if each.isnan().any()] == ["0.weight"]


def zero_bias(layer):
    nn.init.zeros_(layer.bias.data)


class Helped(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.apply(self.prepare)

    @staticmethod
    def prepare(layer):
        zero_bias(layer)


class Rules:
    @staticmethod
    def by_name(layer, name, rules=(("zero", zero_bias),)):
        dict(rules)[name](layer)


class Ruled(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        Rules.by_name(self, "zero")


class Looping(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        [each.data.mul_(0.5) for each in self.parameters()]


class Assigning(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.weight.data = torch.eye(2)


class Conventional(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.data = self.weight.data.shape
        self.reset_parameters()

    def reset_parameters(self):
        self.weight.data.fill_(3)
        zero_bias(self)


def test_nor_is_what_it_sets_through_data():
    with torch.device("meta"):
        model = nn.Sequential(Helped(), Looping(), Assigning(), Conventional(), Ruled())
    initialiser = Initialiser(model, seed=0)
    values = dict(initialiser.values(initialiser.names))
    unset = [name for name, each in values.items() if each.isnan().any()]
    assert unset == ["0.bias", "1.weight", "1.bias", "2.weight", "4.bias"]
    assert_close(values["3.weight"], Conventional().weight.detach())


def test_nor_is_a_weight_that_was_replaced_copied_or_tied():
    with torch.device("meta"):
        model = nn.Sequential(
            nn.Embedding.from_pretrained(torch.ones(2, 2)),
            copy.deepcopy(nn.Linear(2, 2, False)),
            nn.Embedding(2, 2),
            nn.Linear(2, 2),
            nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
        )
        model[2].weight = model[3].weight
    initialiser = Initialiser(model, seed=0)
    values = initialiser.values(initialiser.names)
    unset = [name for name, each in values if each.isnan().any()]
    assert unset == ["0.weight", "1.weight", "2.weight"]


def test_a_weight_without_an_initialiser_must_be_loaded():
    def block():
        made = Block()
        made.extra = nn.Parameter(torch.ones(4))
        return made

    def run(rank):
        state, ids = Language(block).state_dict(), Job().batch(0, rank)[0]
        with torch.device("meta"):
            model = Language(block)
        apply(model, {"sharding": "zero3", "checkpoint": BLOCKS})
        model.load_state_dict({"tokens.weight": state["tokens.weight"]}, strict=False)
        with torch.no_grad(), pytest.raises(PlanError, match=r'"blocks.0.extra" was built on'):
            model(ids)
        model.load_state_dict(state)
        assert model(ids).isfinite().all()

    on_ranks(2, run)
