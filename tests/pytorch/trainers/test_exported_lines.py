"""The lines of `export` and of the answer, run in real trainers. A stand-in does the tuning."""

import json
import shlex
import sys

import pytest
import torch
from conftest import ROOT
from torch.utils.data import DataLoader
from trainer_jobs import llama, pad, texts

import steptune

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def in_transformers(model):
    """Returns the trainer, and what the user's script does after the lines."""
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments(
        per_device_train_batch_size=8, max_steps=1, save_strategy="no", use_cpu=True
    )
    return Trainer(model, args, pad, texts(8)), lambda: None


def in_lightning(model):
    L = pytest.importorskip("lightning.pytorch", reason="Lightning is not installed")
    module = L.LightningModule()
    module.net, module.training_step = model, lambda batch: model(**batch).loss
    module.configure_optimizers = lambda: torch.optim.SGD(model.parameters())
    trainer = L.Trainer(accelerator="cpu", max_steps=1, barebones=True)
    return trainer, lambda: trainer.fit(module, DataLoader(texts(8), 8, collate_fn=pad))


@pytest.mark.usefixtures("local_mpi")
@pytest.mark.parametrize(
    ("name", "make"), [("transformers", in_transformers), ("lightning", in_lightning)]
)
def test_the_lines_put_the_plan_into_the_trainer(program, tmp_path, monkeypatch, name, make):
    runner = shlex.join([sys.executable, "-S", str(ROOT / "tests/e2e/sharding/sharding_runner.py")])
    (tmp_path / "python").write_text(f"#!/bin/sh\nexec {runner}\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "train.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STORY", json.dumps({"loop": {"trainer": name}}))
    knobs = {"microbatches": 2, "checkpoint": "none", "chunked_loss": False}
    run = steptune.tune(
        "train.py:setup", python="./python", knobs=knobs, search="exhaustive", steps=1
    )
    export = ("export", run.path, "--to", "pytorch")
    (tmp_path / "plan.json").write_text(program(*export).stdout)
    snippet = json.loads(program(*export, "--json").stdout)["snippet"]
    [answer] = json.loads(program("show", run.path, "--json").stdout)["answers"]
    # What `steptune.tune` returns may stand for the plan.
    with_run = answer["next"][0]["script"].replace('"plan.json"', "run")

    for lines in (snippet, answer["next"][0]["script"], with_run):
        trainer, go_on = make(model := llama())
        rows = []
        model.lm_head.register_forward_pre_hook(
            lambda _, args, rows=rows: rows.append(len(args[0]))
        )
        exec(lines, {"trainer": trainer, "run": run})
        go_on()
        assert rows == [4, 4] and "ranks" not in lines
