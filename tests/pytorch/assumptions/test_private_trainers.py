"""Each private name of Transformers and Accelerate still does what steptune takes it for."""

from unittest import mock

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from trainer_jobs import llama, pad, texts
from transformers import Trainer, TrainingArguments

from steptune.accelerate import private as of_accelerate
from steptune.transformers import private


@pytest.fixture
def trainer(tmp_path):
    args = TrainingArguments(
        str(tmp_path), use_cpu=True, per_device_train_batch_size=4, max_steps=1, disable_tqdm=True
    )
    return Trainer(llama(), args, pad, texts())


def test_its_loader_has_the_batch_size_that_it_noted(trainer):
    assert private.batch_size_of(trainer) == 4
    private.set_batch_size(trainer, 3)
    assert len(next(iter(trainer.get_train_dataloader()))["labels"]) == 3


def test_it_counts_the_targets_that_a_causal_model_predicts(trainer):
    batch = {"labels": torch.tensor([[5, 6, 7], [5, 6, -100]])}
    assert private.count_targets(trainer, batch) == 3


def test_its_device_can_be_set(trainer):
    private.set_device(trainer.args, torch.device("meta"))
    assert (trainer.args.device.type, trainer.args.n_gpu) == ("meta", 1)


def test_one_method_saves_the_optimizer(trainer, tmp_path):
    with mock.patch.object(trainer, private.SAVE_OPTIMIZER):
        trainer.train()
    saved = {each.name for each in (tmp_path / "checkpoint-1").iterdir()}
    assert "model.safetensors" in saved
    assert "optimizer.pt" not in saved


def test_a_model_that_is_marked_is_not_prepared_again():
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    marked, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    of_accelerate.mark_prepared(marked)
    assert not of_accelerate.is_prepared(other)
    accelerator.prepare(marked, other)
    AcceleratorState._reset_state(reset_partial_state=True)
    assert of_accelerate.is_prepared(other)
    assert ["forward" in vars(each) for each in (marked, other)] == [False, True]
