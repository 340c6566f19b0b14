"""A plan in Lightning's Trainer, against the same Trainer without one."""

import copy
import logging
import os
import pickle
import types
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import wrap
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from trainer_jobs import distance, launched, llama, pad, peak_bytes, texts, tuned, weights

from steptune.torch import PlanError
from steptune.torch.runner.channel import UserError

L = pytest.importorskip("lightning.pytorch", reason="Lightning is not installed")
import torchmetrics  # noqa: E402
from lightning.pytorch.plugins.environments import TorchElasticEnvironment  # noqa: E402

from steptune.lightning import PlanCallback  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

SAME = 2e-5
BLOCKS = ["net.model.layers.0", "net.model.layers.1"]
BY_LABELS = {"counted": ["inputs", "labels"], "ignore_index": -100, "shift": 1}


class Language(L.LightningModule):
    """It has no `forward`, but a weight of its own. SGD, as Adam would hide a scaled loss."""

    def __init__(self):
        super().__init__()
        self.net, self.gain = llama(), nn.Parameter(torch.ones(32))

    def loss(self, batch):
        batch = dict(batch)
        embedded = self.net.model.embed_tokens(batch.pop("input_ids")) * self.gain
        return self.net(inputs_embeds=embedded, **batch).loss

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("loss", loss, on_epoch=True)
        for name, size in (("by rows", len(batch["labels"])), ("by a constant", 8)):
            self.log(name, loss, on_step=False, on_epoch=True, batch_size=size)
        self.log_dict({"rate": self.optimizers().param_groups[0]["lr"], "index": float(batch_idx)})
        return loss

    def validation_step(self, batch, _):
        self.log("validated", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.5, total_iters=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step", "frequency": 2}]


class Recorder(L.loggers.Logger):
    name, version = "recorder", 0

    def __init__(self):
        self.rows = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        self.rows.append(metrics | {"step": step})


class Texts(L.LightningDataModule):
    def setup(self, stage):
        self.texts = texts()
        self.texts[::9] = [self.texts[-2]] * 3  # So that the longest meets waiting gradients.

    def train_dataloader(self):
        return DataLoader(self.texts, 4, collate_fn=pad)

    def val_dataloader(self):
        return DataLoader(texts(5)[:4], 1, collate_fn=pad)


def trainer_of(plan=None, package=L, callbacks=(), **settings):
    usual = {
        "accelerator": "cpu", "max_epochs": 1, "accumulate_grad_batches": 2,
        "gradient_clip_val": 1.5, "enable_checkpointing": False, "enable_progress_bar": False,
        "enable_model_summary": False, "log_every_n_steps": 1, "logger": Recorder(),
    }  # fmt: skip
    if (ranks := int(os.environ.get("WORLD_SIZE", "1"))) > 1:
        usual |= {"devices": ranks, "strategy": "ddp"}
        usual |= {"plugins": TorchElasticEnvironment()}
    callbacks = [*callbacks, *([] if plan is None else [PlanCallback(plan)])]
    return package.Trainer(callbacks=callbacks, **usual | settings)


def fitted(plan=None, module=None, data=None, resume=None, **settings):
    trainer, module = trainer_of(plan, **settings), module or Language()
    trainer.fit(module, data or Texts(), ckpt_path=resume)
    return trainer


def error_of(planned, plain, make=Language):
    trained, expected = (weights(each.lightning_module) for each in (planned, plain))
    return distance(trained, expected, weights(make()))


def assert_same_logs(planned, plain):
    assert planned.global_step == plain.global_step
    assert planned.logger.rows == [pytest.approx(row, rel=1e-5) for row in plain.logger.rows]


def calls_of(module):
    """The rows of its input in each training call."""
    calls = []
    module.register_forward_pre_hook(
        lambda module, inputs: calls.append(len(inputs[0])) if module.training else None
    )
    return calls


@pytest.fixture(scope="module")
def plain():
    return fitted(val_check_interval=3)


@pytest.mark.parametrize(
    ("plan", "rows", "runs"),
    [
        ({"microbatches": 3}, 2, 20),
        ({"microbatches": 4, "loss": BY_LABELS, "chunked_loss": True}, 1, 26),
        ({"checkpoint": BLOCKS}, 4, 14),
        ({"selective": BLOCKS[:1], "offload": BLOCKS[1:]}, 4, 14),
    ],
)
def test_weights_schedule_validation_and_logs_stay_the_same(plain, plan, rows, runs, tmp_path):
    module = Language()
    calls = calls_of(module.net.model.layers[0].mlp.up_proj)
    callback = PlanCallback(plan, offload_folder=tmp_path)
    planned = fitted(module=module, val_check_interval=3, callbacks=[callback])
    assert error_of(planned, plain) < SAME
    assert_same_logs(planned, plain)
    assert max(calls) == rows and len(calls) >= runs
    assert not any("forward" in vars(each) for each in module.modules())


def classifier(package=L):
    class Classifier(package.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layers = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 3))
            self.score = torchmetrics.F1Score("multiclass", num_classes=3, average="macro")
            self.outputs = []

        def forward(self, features):
            return self.layers(features)

        def training_step(self, batch):
            features, labels = batch
            logits = self(features)
            self.score(logits, labels)
            assert self.logger is not None
            self.log("score", self.score, on_step=True, on_epoch=True)
            self.log("seen", float(len(labels)), reduce_fx="sum", sync_dist=True)
            self.log("most", logits.max(), reduce_fx=torch.max)
            return {"loss": self.criterion(logits, labels), "logits": logits}

        def criterion(self, logits, labels):
            return F.cross_entropy(logits, labels)

        def on_train_batch_end(self, outputs, *_):
            self.outputs.append({key: value.detach() for key, value in outputs.items()})

        def configure_optimizers(self):
            return {"optimizer": torch.optim.SGD(self.parameters(), 0.1)}

        def train_dataloader(self):
            draws = torch.Generator().manual_seed(0)
            pairs = [(torch.randn(5, generator=draws), n * n % 5 % 3) for n in range(26)]
            return DataLoader(pairs, 6)

    return Classifier()


def classified(plan=None, module=None, package=L, **settings):
    trainer = trainer_of(plan, package, **settings)
    trainer.fit(classifier(package) if module is None else module)
    return trainer


@pytest.mark.parametrize(("ranks", "reduction"), [(1, "mean"), (1, "sum"), (2, "mean")])
def test_metrics_and_outputs_are_those_of_the_whole_batch(ranks, reduction):
    def make():
        module = classifier()
        module.criterion = nn.CrossEntropyLoss(reduction=reduction)
        return module

    def compare():
        plain, planned = classified(None, make()), classified({"microbatches": 3}, make())
        assert_same_logs(planned, plain)
        torch.testing.assert_close(planned.lightning_module.outputs, plain.lightning_module.outputs)
        return error_of(planned, plain, classifier)

    assert max(launched(ranks, compare)) < SAME


def test_the_other_package_takes_the_same_callback():
    other = pytest.importorskip("pytorch_lightning")
    planned = classified(
        {"microbatches": 2}, package=other, logger=other.loggers.logger.DummyLogger()
    )
    assert error_of(planned, classified(), classifier) < SAME


@pytest.mark.parametrize("own", ["bf16-mixed", "32-true"])
def test_bf16_is_that_of_the_trainer(own):
    planned = classified({"precision": "bf16", "checkpoint": ["layers"]}, precision=own)
    assert error_of(planned, classified(precision="bf16-mixed"), classifier) == 0


def test_microbatches_go_through_the_gradient_scaler():
    def scaled(plan):
        return classified(plan, plugins=L.plugins.MixedPrecision("16-mixed", "cpu"))

    assert error_of(scaled({"microbatches": 2}), scaled(None), classifier) < 2**-9


def test_it_updates_in_the_backward_pass_only_without_clipping_and_accumulation():
    plan = {"optimizer_in_backward": True, "microbatches": 2}
    settings = {"gradient_clip_val": 0, "accumulate_grad_batches": 1}
    assert error_of(classified(plan, **settings), classified(**settings), classifier) < SAME
    for name in settings:
        with pytest.raises(PlanError, match=name):
            classified(plan, **settings | {name: 2})


def test_pruned_weights_stay_zero():
    weight = classified({"pruning": 0.5}).lightning_module.layers[0].weight
    assert (weight == 0).float().mean() == 0.5


@pytest.mark.parametrize(
    ("plan", "runs"), [({"checkpoint": BLOCKS[:1]}, [2, 1]), ({"microbatches": 1}, [2, 2])]
)
def test_its_own_checkpointing_gives_way_only_to_a_plan_that_decides(plan, runs):
    module = Language()
    module.net.gradient_checkpointing_enable()
    calls = [calls_of(block.mlp.up_proj) for block in module.net.model.layers]
    fitted(plan, module, limit_train_batches=1, limit_val_batches=0)
    assert list(map(len, calls)) == runs
    assert module.net.is_gradient_checkpointing


def test_its_own_compiler_gives_way_to_that_of_the_plan():
    def refuse(graph, inputs):
        raise AssertionError("compiled twice")

    module, compiled = classifier(), []
    module.criterion = lambda *args: (
        compiled.append(torch.compiler.is_compiling()) or F.cross_entropy(*args)
    )
    plan = {"compile": True, "compile_backend": "eager"}
    planned = classified(plan, torch.compile(module, backend=refuse), limit_train_batches=1)
    assert error_of(planned, classified(limit_train_batches=1), classifier) < SAME
    assert compiled == [True]


class Manual(Language):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(self.loss(batch))
        self.optimizers().step()
        self.optimizers().zero_grad()


MANUAL = {"accumulate_grad_batches": 1, "gradient_clip_val": None, "limit_train_batches": 2}


def test_manual_optimization_takes_checkpoints_but_no_microbatches():
    def compare():
        planned = fitted({"checkpoint": BLOCKS}, Manual(), **MANUAL)
        return error_of(planned, fitted(None, Manual(), **MANUAL))

    assert max(launched(2, compare)) < SAME
    with pytest.raises(PlanError, match="microbatches cannot go with manual optimization"):
        fitted({"microbatches": 2}, Manual(), **MANUAL)


def test_a_step_that_skips_only_some_microbatches_is_refused():
    module = classifier()
    module.training_step = lambda batch: module(batch[0]).mean() if batch[1][0] == 0 else None
    with pytest.raises(PlanError, match="skipped some microbatches"):
        classified({"microbatches": 6}, module)


def test_a_step_that_counts_its_calls_is_refused():
    def step(batch):
        module.calls += 1
        return module(batch[0]).mean()

    module = classifier()
    module.training_step, module.calls = step, 0
    with pytest.raises(PlanError, match='"calls", which advances'):
        classified({"microbatches": 2}, module)


def test_a_strategy_that_it_cannot_replace_is_refused():
    class Own(L.strategies.FSDPStrategy):
        pass

    for strategy, cause in (
        (Own(), "Own, whose own methods"),
        (L.strategies.DDPStrategy(ddp_comm_hook=print), "ddp_comm_hook"),
    ):
        with pytest.raises(PlanError, match=cause):
            PlanCallback({}).setup(trainer_of(strategy=strategy), classifier(), "fit")


@pytest.mark.parametrize(("ranks", "sharding"), [(1, None), (2, "zero1"), (2, "zero3")])
def test_it_validates_saves_and_resumes(tmp_path, ranks, sharding):
    plan = {"sharding": sharding, "microbatches": 2, "checkpoint": BLOCKS}

    def train():
        saver = L.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        plain = fitted(max_epochs=2)
        planned = fitted(plan, max_epochs=2, enable_checkpointing=True, callbacks=[saver])
        assert_same_logs(planned, plain)
        first, last = tmp_path / "epoch=0.ckpt", tmp_path / "last.ckpt"
        resumed = [fitted(each, max_epochs=2, resume=first) for each in (plan, None)]
        errors = [error_of(each, plain) for each in (planned, *resumed)]

        planned.save_checkpoint(last)  # The module is plain and whole again.
        saved, module = torch.load(last, weights_only=True), planned.lightning_module
        torch.testing.assert_close(saved["state_dict"], plain.lightning_module.state_dict())
        expected = plain.optimizers[0].state_dict()["state"]
        torch.testing.assert_close(saved["optimizer_states"][0]["state"], expected)
        assert b"steptune" not in first.read_bytes() + pickle.dumps(copy.deepcopy(module))

        validated = [each.validate(module, Texts(), first, False) for each in (planned, plain)]
        assert validated[0] == [pytest.approx(validated[1][0], rel=1e-5)]
        return errors

    assert max(map(max, launched(ranks, train))) < SAME


class Sharding(L.LightningModule):
    """It makes and shards its layers as Lightning's manual has it."""

    def __init__(self, device="cpu", **options):
        super().__init__()
        self.layers, self.built_on, self.options, self.seen = None, device, options, set()

    def configure_model(self):
        if self.layers is None:
            torch.manual_seed(0)
            with torch.device(self.built_on):
                blocks = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3)]
            self.layers = nn.Sequential(*map(wrap, blocks))
            self.shard()

    def shard(self):
        if self.device_mesh["data_parallel"].size() > 1:
            for each in (self.layers[0], self.layers):
                fully_shard(each, mesh=self.device_mesh["data_parallel"], **self.options)

    def training_step(self, batch):
        self.seen.add(tuple(isinstance(each, FSDPModule) for each in self.layers))
        return self.layers(batch).square().mean()

    def validation_step(self, batch):
        self.log("validated", self.layers(batch).mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    def train_dataloader(self):
        return DataLoader(torch.randn(20, 8, generator=torch.Generator().manual_seed(0)), 4)


def sharded(plan=None, module=None, resume=None, **settings):
    usual = {"strategy": L.strategies.ModelParallelStrategy(2, 1), "max_epochs": 2}
    trainer = trainer_of(plan, **usual | {"gradient_clip_val": 0.05} | settings)
    trainer.fit(module or Sharding(), ckpt_path=resume)
    return trainer


def initial():
    module = Sharding()
    module.shard = lambda: None
    module.configure_model()
    return module


UNITS = {"units": ["layers.1", "layers.2"], "microbatches": 2}


def test_a_plans_sharding_takes_the_place_of_the_modules_own(tmp_path):
    def saving(name):
        saver = L.callbacks.ModelCheckpoint(tmp_path / name, "{epoch}", save_top_k=-1)
        return {"enable_checkpointing": True, "callbacks": [saver]}

    def train():
        plain, errors = sharded(**saving("own")), []
        for sharding in ("zero1", "zero3"):
            plan = {"sharding": sharding} | UNITS
            planned = sharded(plan, **saving(sharding))
            is_cut = sharding == "zero3"
            assert planned.lightning_module.seen == {(False, is_cut, is_cut)}
            file, folder = (tmp_path / each / "epoch=0.ckpt" for each in (sharding, "own"))
            assert file.is_file() and folder.is_dir()
            resumed = [sharded(plan, Sharding("meta"), file), sharded(plan, None, folder)]
            resumed += [sharded(None, None, file)] if is_cut else []
            errors += [error_of(each, plain, initial) for each in (planned, *resumed)]

        data, last = plain.lightning_module.train_dataloader(), file.with_stem("epoch=1")
        (expected,) = plain.validate(plain.lightning_module, data, verbose=False)
        assert planned.validate(Sharding(), data, last, False) == [pytest.approx(expected, 1e-5)]
        resumed[1].save_checkpoint(folder)
        assert folder.is_file()
        return errors

    assert max(map(max, launched(2, train))) < SAME


def test_a_plan_without_sharding_leaves_the_modules_own():
    def train():
        early, errors = {"gradient_clip_val": 0, "accumulate_grad_batches": 1}, []
        for plan, settings in (
            ({"microbatches": 3, "checkpoint": ["layers"], "selective": ["layers.0"]}, {}),
            ({"microbatches": 2, "optimizer_in_backward": True}, early),
        ):
            planned = sharded(plan, **settings)
            assert planned.lightning_module.seen == {(True, False, False)}
            errors.append(error_of(planned, sharded(**settings), initial))

        in_bf16 = Sharding("meta", mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        prefetching = Sharding()
        prefetching.shard = lambda: fully_shard(prefetching.layers).unshard()
        for cause, plan, settings in (
            ("masks are of whole weights", {"pruning": 0.5}, {}),
            ("own fully_shard gathers", {"selective": ["layers"]}, {}),
            ("tensor parallelism", {}, {"strategy": L.strategies.ModelParallelStrategy()}),
            ('precision="bf16-mixed"', {"sharding": "zero3"}, {"module": in_bf16}),
            ("calls unshard", {"sharding": "zero3"}, {"module": prefetching}),
        ):
            with pytest.raises(PlanError, match=cause):
                sharded(plan, **settings)
        return errors

    assert max(map(max, launched(2, train))) < SAME


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_plans_sharding_takes_the_place_of_the_fsdp_strategy(precision):
    """The strategy itself needs a GPU, so the weights are compared with those of DDP."""

    def trained(plan, strategy):
        module = Sharding()
        module.shard = lambda: calls.append(calls_of(module.layers[0][0]))
        with mock.patch.object(type(trainer_of()._accelerator_connector), lets_cpus):
            return sharded(plan, module, strategy=strategy, precision=precision)

    def train():
        own = L.strategies.FSDPStrategy(activation_checkpointing_policy={nn.Sequential})
        planned, plain = trained({"sharding": "zero3"}, own), trained(None, "ddp")
        assert calls[0] == calls[1]
        with pytest.raises(PlanError, match='add "sharding": "zero3"'):
            trained({}, "fsdp")
        return error_of(planned, plain, initial)

    calls, lets_cpus = [], "_check_strategy_and_fallback"
    assert max(launched(2, train)) < SAME


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("key", ["checkpoint", "selective"])
def test_a_block_that_the_module_recomputes_is_not_recomputed_again(key, is_reentrant):
    def train(plan):
        module = classifier()
        module.forward = lambda features: checkpoint(
            module.layers, features.requires_grad_(), use_reentrant=is_reentrant
        )
        calls = calls_of(module.layers[0])
        return classified(plan, module, limit_train_batches=1), len(calls)

    (planned, runs), (plain, plain_runs) = train({key: ["layers"]}), train(None)
    assert runs == plain_runs == 2 and error_of(planned, plain, classifier) == 0


def with_own_sharding():
    return Sharding("meta"), trainer_of(strategy=L.strategies.ModelParallelStrategy(2, 1))


def with_tensor_parallelism():
    module, trainer = with_own_sharding()
    module.shard = lambda: parallelize_module(
        module.layers, module.device_mesh["tensor_parallel"], {"0.0": ColwiseParallel()}
    )
    return module, trainer


@pytest.mark.usefixtures("own_process_state")
@pytest.mark.parametrize(
    ("ranks", "candidate"), [(2, {"sharding": "zero3"}), (1, {"microbatches": 2})]
)
def test_a_module_that_shards_itself_is_tuned(ranks, candidate):
    plan = tuned(f"{__file__}:with_own_sharding", ranks, 1.5, candidate)

    def compare():
        return error_of(sharded(plan), sharded(), initial)

    assert max(launched(2, compare)) < SAME


def for_tuning(plan=None, **settings):
    """Two epochs, since the first step has no optimizer state yet."""
    return Language(), trainer_of(plan, **{"max_epochs": 2} | settings), Texts()


def for_gpus():
    settings = {"accelerator": "gpu", "devices": 8, "strategy": "ddp", "precision": "bf16-mixed"}
    module = classifier()
    return trainer_of({"microbatches": 6}, **settings), torch.compile(module)


def without_blocks():
    module = classifier()
    module.layers = nn.Sequential(nn.Linear(5, 512), *[nn.Tanh()] * 16, nn.Linear(512, 3))
    plain = module.training_step

    def step(_, batch, batch_idx):
        output = plain(batch)
        if batch_idx % 2:
            module.log("at", float(batch_idx + module.global_step))
        return output

    module.training_step = types.MethodType(step, module)
    return module, trainer_of()


def with_two_loaders():
    module = Language()
    module.training_step = lambda batch: module.loss(batch["a"]) + module.loss(batch["b"])
    loaders = {
        "a": DataLoader(texts(), 2, collate_fn=pad),
        "b": DataLoader(texts(3), collate_fn=pad),
    }
    return module, trainer_of(), loaders


def with_manual_optimization():
    return Manual(), trainer_of(**MANUAL), Texts()


def without_module():
    return trainer_of()


@pytest.mark.usefixtures("own_process_state")
@pytest.mark.parametrize(
    ("ranks", "candidate"),
    [
        (1, {"checkpoint": "solver", "microbatches": 2}),
        (2, {"checkpoint": "block", "chunked_loss": True, "microbatches": 2}),
        (2, {"checkpoint": "block", "microbatches": 2, "sharding": "zero2"}),
    ],
)
def test_a_tuned_plan_gives_the_same_weights_within_its_peak(ranks, candidate):
    plan = tuned(f"{__file__}:for_tuning", ranks, 0.65, candidate)
    assert (plan["loop"]["clip_norm"], plan["loop"]["accumulate"]) == (1.5, 2)

    def train(plan):
        with peak_bytes() as peak:
            module, trainer, data = for_tuning(plan)
            trainer.fit(module, data)
        return weights(module), peak[0]

    def compare():
        (expected, plain), (trained, peak) = train(None), train(plan)
        return distance(trained, expected, weights(Language())), peak, plain

    error, peak, plain = map(max, zip(*launched(ranks, compare), strict=True))
    assert error < SAME
    assert 0.9 * plan["measured"]["peak_bytes"] < peak <= plan["measured"]["peak_bytes"]
    assert plain > plan["measured"]["budget_bytes"]


@pytest.mark.usefixtures("own_process_state")
def test_a_script_for_gpus_is_tuned_anywhere_and_in_its_own_precision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")  # Lightning refuses it without tasks per node.
    plan = tuned(f"{__file__}:for_gpus", 1, 1.5, {"microbatches": 2})
    assert (plan["precision"], plan["enforce_precision"]) == ("bf16", False)
    assert (plan["microbatches"], plan["loop"]["trainer"]) == (2, "lightning")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("own_process_state")
def test_a_step_without_blocks_is_solved_as_a_whole():
    plan = tuned(f"{__file__}:without_blocks", 1, 0.8, {"checkpoint": "solver"})
    assert list(plan["graphs"]["modules"]) == [""]
    planned, plain = (classified(each, without_blocks()[0], max_epochs=4) for each in (plan, None))
    assert error_of(planned, plain, lambda: without_blocks()[0]) < SAME
    assert_same_logs(planned, plain)


@pytest.mark.usefixtures("own_process_state")
def test_several_loaders_are_one_batch():
    assert tuned(f"{__file__}:with_two_loaders", 1, 0.9, {"checkpoint": "block"})["checkpoint"]


@pytest.mark.usefixtures("own_process_state")
@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("with_manual_optimization", "uses manual"),
        ("with_tensor_parallelism", "no tensor parallelism"),
        ("without_module", "return the Lightning module"),
    ],
)
def test_what_cannot_be_tuned_is_refused(setup, cause):
    with pytest.raises(UserError, match=cause):
        tuned(f"{__file__}:{setup}", 1, 1, {})
