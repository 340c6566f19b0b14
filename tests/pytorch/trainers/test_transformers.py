"""A plan in Hugging Face's Trainer, against the same Trainer without one."""

import copy
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from trainer_jobs import BLOCKS, distance, launched, llama, pad, peak_bytes, texts, tuned, weights
from transformers import Trainer, TrainingArguments

import steptune.transformers
from steptune.torch import PlanError
from steptune.torch.runner.channel import UserError
from steptune.torch.runner.user.trainers.transformers import take

pytestmark = pytest.mark.slow

SAME = 2e-5
BY_LABELS = {"counted": ["inputs", "labels"], "ignore_index": -100, "shift": 1}


def trainer_of(folder, model=None, data=None, kind=Trainer, settings=(), **more):
    """SGD, since Adam would hide a loss that is scaled wrongly."""
    usual = {
        "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "max_grad_norm": 1.5,
        "num_train_epochs": 1, "optim": "sgd", "learning_rate": 0.1, "warmup_steps": 1,
        "use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1,
    }  # fmt: skip
    args = TrainingArguments(str(folder), **usual | dict(settings))
    data = texts() if data is None else data
    return kind(model or llama(), args, pad, data, texts(7), **more)


def compare(make, plan):
    """The distance of the weights, and both trainers."""
    plain = make()
    initial = weights(plain.model)
    plain.train()
    planned = make()
    steptune.transformers.apply(planned, plan)
    planned.train()
    return distance(weights(planned.model), weights(plain.model), initial), plain, planned


def logged(trainer, key):
    return [each[key] for each in trainer.state.log_history if key in each]


def calls_of(module):
    """The shape of its input in each training call."""
    calls = []
    module.register_forward_pre_hook(
        lambda module, inputs: calls.append(inputs[0].shape) if module.training else None
    )
    return calls


@pytest.mark.parametrize("loss", [None, BY_LABELS], ids=["by hand", "tuned"])
def test_microbatches_become_its_batch_size_and_accumulation(tmp_path, loss):
    rows = []

    def make():
        settings = {"include_num_input_tokens_seen": "non_padding", "num_train_epochs": 2}
        trainer = trainer_of(tmp_path, settings=settings)
        rows.append(calls_of(trainer.model.lm_head))
        return trainer

    error, plain, planned = compare(make, {"microbatches": 3, "loss": loss})
    assert error < SAME
    args = planned.args  # 3 does not divide 4.
    assert (args.per_device_train_batch_size, args.gradient_accumulation_steps) == (1, 8)
    assert [max(shape[0] for shape in each) for each in rows] == [4, 1]
    for key in ("loss", "learning_rate", "grad_norm", "epoch", "num_input_tokens_seen"):
        assert logged(planned, key) == pytest.approx(logged(plain, key), rel=1e-5)


class OwnMean(Trainer):
    """It ignores the count that it is given, as most subclasses do."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        return F.cross_entropy(model(**inputs).logits, labels, torch.tensor([1.0, 3.0]))


def classified():
    return [each | {"labels": int(number % 3 == 0)} for number, each in enumerate(texts())]


def without_count(trainer):
    trainer.model_accepts_loss_kwargs = False
    return trainer


def own_function(outputs, labels, num_items_in_batch):
    logits, labels = outputs.logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    return F.cross_entropy(logits, labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: without_count(trainer_of(folder)),
        lambda folder: trainer_of(folder, compute_loss_func=own_function),
        lambda folder: trainer_of(
            folder, llama(transformers.LlamaForSequenceClassification), classified(), OwnMean
        ),
        lambda folder: trainer_of(folder, settings={"dataloader_drop_last": True}),
        lambda folder: trainer_of(folder, data=Stream(), settings={"max_steps": 6}),
    ],
    ids=["mean of means", "loss function", "subclass", "drop_last", "stream"],
)
def test_each_way_to_add_up_batches_keeps_its_weights(tmp_path, make):
    assert compare(lambda: make(tmp_path), {"microbatches": 2})[0] < SAME


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(texts())


@pytest.mark.parametrize(
    ("plan", "runs"), [({"checkpoint": BLOCKS[:1]}, [2, 1]), ({"microbatches": 1}, [2, 2])]
)
def test_its_own_checkpointing_gives_way_only_to_a_plan_that_decides(tmp_path, plan, runs):
    settings = {"gradient_checkpointing": True, "max_steps": 1, "gradient_accumulation_steps": 1}
    trainer = trainer_of(tmp_path, settings=settings)
    trainer.model.gradient_checkpointing_enable()
    calls = [calls_of(block.mlp.up_proj) for block in trainer.model.model.layers]
    steptune.transformers.apply(trainer, plan)
    trainer.train()
    assert list(map(len, calls)) == runs


@pytest.mark.parametrize("own", [True, False], ids=["its own", "the plan's"])
def test_bf16_is_that_of_the_trainer(tmp_path, own):
    plain = trainer_of(tmp_path, settings={"bf16": True})
    plain.train()
    planned = trainer_of(tmp_path, settings={"bf16": own})
    with steptune.transformers.apply(planned, {"precision": "bf16", "checkpoint": BLOCKS}):
        planned.train()
    assert distance(weights(planned.model), weights(plain.model), weights(llama())) == 0


def test_it_updates_in_the_backward_pass_only_without_clipping_and_accumulation(tmp_path):
    plan = {"optimizer_in_backward": True, "microbatches": 2}
    settings = {"max_grad_norm": 0, "gradient_accumulation_steps": 1}
    assert compare(lambda: trainer_of(tmp_path, settings=settings), plan)[0] < SAME
    for name in settings:
        with pytest.raises(PlanError, match=name):
            steptune.transformers.apply(trainer_of(tmp_path, settings=settings | {name: 2}), plan)


def test_the_loss_is_evaluated_in_parts_and_metrics_get_whole_logits(tmp_path):
    expected = trainer_of(tmp_path).evaluate()["eval_loss"]
    trainer, rows = trainer_of(tmp_path), []
    trainer.model.lm_head.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    steptune.transformers.apply(
        trainer, {"microbatches": 2, "loss": BY_LABELS, "chunked_loss": True}
    )
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-6)
    assert max(rows) == 2
    assert len(trainer.predict(texts(7)).predictions) == 7


def test_removing_the_plan_gives_back_the_settings(tmp_path):
    trainer = trainer_of(tmp_path, settings={"gradient_checkpointing": True})
    args, before = trainer.args, copy.copy(trainer.args).to_dict()
    with steptune.transformers.apply(trainer, {"microbatches": 2, "checkpoint": BLOCKS}):
        assert args.to_dict() == before != trainer.args.to_dict()
    assert trainer.args.to_dict() == before
    assert len(next(iter(trainer.get_train_dataloader()))["labels"]) == 4


def test_a_model_that_it_would_make_anew_is_refused(tmp_path):
    args = TrainingArguments(str(tmp_path), use_cpu=True)
    trainer = Trainer(args=args, model_init=lambda _trial: llama())
    with pytest.raises(PlanError, match="model_init"):
        steptune.transformers.apply(trainer, {})


def test_mistakes_in_the_call_are_named(tmp_path):
    trainer = trainer_of(tmp_path)
    with pytest.raises(PlanError, match="takes a Trainer, not a LlamaForCausalLM"):
        steptune.transformers.apply(trainer.model, {})
    steptune.transformers.apply(trainer, {"microbatches": 2})
    trainer.args.gradient_accumulation_steps = 1
    with pytest.raises(PlanError, match="set them before apply"):
        trainer.train()


def test_rows_that_may_belong_together_are_not_parted(tmp_path):
    trainer = trainer_of(tmp_path)
    trainer.data_collator = lambda samples: pad(samples * 2)  # As DPO's gives both answers.
    steptune.transformers.apply(trainer, {"microbatches": 2})
    with pytest.raises(PlanError, match="makes 8 rows of 4 samples"):
        trainer.train()


@pytest.mark.parametrize(("ranks", "sharding"), [(1, None), (2, "zero1"), (2, "zero3")])
def test_it_evaluates_saves_and_resumes(tmp_path, ranks, sharding):
    plan = {"sharding": sharding, "microbatches": 2, "checkpoint": BLOCKS, "loss": BY_LABELS}
    settings = {"optim": "adamw_torch", "adam_epsilon": 1e-3, "learning_rate": 0.01}
    settings |= {"per_device_train_batch_size": 2, "save_strategy": "steps", "save_steps": 2}
    settings |= {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": True}

    def train():
        folders = iter(["plain", "planned", "resumed"])

        def make():
            return trainer_of(tmp_path / next(folders), settings=settings)

        error, plain, planned = compare(make, plan)
        assert logged(planned, "eval_loss") == pytest.approx(logged(plain, "eval_loss"), rel=1e-5)
        assert (
            planned.is_fsdp_enabled == bool(planned.args.fsdp) == (sharding in ("zero2", "zero3"))
        )
        if planned.args.fsdp:
            assert planned.args.fsdp_config["reshard_after_forward"] == (sharding == "zero3")
        planned.save_model(tmp_path / "final")
        planned.accelerator.wait_for_everyone()
        resumed = make()
        steptune.transformers.apply(resumed, plan)
        resumed.train(str(tmp_path / "planned/checkpoint-2"))
        saved = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "final")
        expected, initial = weights(plain.model), weights(llama())
        return error, *(distance(weights(m), expected, initial) for m in (resumed.model, saved))

    assert max(map(max, launched(ranks, train))) < SAME


def for_tuning(**settings):
    settings |= {"optim": "adamw_torch", "adam_epsilon": 1e-3, "learning_rate": 0.01}
    settings |= {"num_train_epochs": 2}  # The first step has no optimizer state yet.
    with tempfile.TemporaryDirectory() as folder:  # Nothing is saved there.
        return trainer_of(folder, settings=settings)


def for_a_gpu():
    return for_tuning(bf16=True, use_cpu=False, fsdp=True, gradient_checkpointing=True)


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
            trainer = for_tuning()
            if plan:
                steptune.transformers.apply(trainer, plan)
            trainer.train()
        return weights(trainer.model), peak[0]

    for (expected, plain), (trained, peak) in launched(ranks, lambda: (train(None), train(plan))):
        assert distance(trained, expected, weights(llama())) < SAME
        assert 0.9 * plan["measured"]["peak_bytes"] < peak <= plan["measured"]["peak_bytes"]
        assert plain > plan["measured"]["budget_bytes"]


def test_arguments_stay_on_the_host_wherever_the_package_is_imported():
    script = """if True:
        from steptune.torch.runner.user.trainers.alone import alone
        with alone():
            import transformers
            assert transformers.TrainingArguments().use_cpu
        assert not transformers.TrainingArguments().use_cpu
    """
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=Path(steptune.__file__).parents[1]
    )


def test_it_is_tuned_halfway_through_training(tmp_path):
    trainer = trainer_of(tmp_path, settings={"num_train_epochs": 3})
    take(trainer, torch.device("cpu"), 1, lambda _: None)
    assert (trainer.state.global_step, trainer.state.max_steps, trainer.state.epoch) == (6, 12, 1.5)


def with_a_teacher():
    trainer = for_tuning()
    trainer.teacher = llama()
    return trainer


@pytest.mark.usefixtures("own_process_state")
def test_its_other_models_count_in_the_peak():
    alone, taught = (
        tuned(f"{__file__}:{name}", 1, 1, {})["measured"]["peak_bytes"]
        for name in ("for_tuning", "with_a_teacher")
    )
    assert taught - alone == sum(
        each.nbytes for each in (*llama().parameters(), *llama().buffers())
    )


@pytest.mark.usefixtures("own_process_state")
def test_a_script_for_gpus_is_tuned_anywhere_and_in_its_own_precision():
    plan = tuned(f"{__file__}:for_a_gpu", 1, 1, {"microbatches": 3})
    assert (plan["precision"], plan["enforce_precision"]) == ("bf16", False)
    assert (plan["microbatches"], plan["loop"]["trainer"]) == (4, "transformers")
    assert plan["loop"]["held"]["weight_bytes"] == sum(w.nbytes for w in llama().parameters())
    with pytest.raises(UserError, match="--accumulate 3 contradicts the trainer, which has 2"):
        tuned(f"{__file__}:for_a_gpu", 1, 1, {}, accumulate=3)
