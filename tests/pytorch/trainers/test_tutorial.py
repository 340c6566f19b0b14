"""The tutorial's commands, after its install, on a tiny model under the real one's name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from conftest import PROGRAM, ROOT

import tutorial_page

pytestmark = pytest.mark.slow

# The logits alone take 230 MiB. The search ends by itself, and not by the clock.
FOR_THE_TINY_MODEL = {
    "leave_only(300)": "leave_only(200)",
    "--budget 450MiB": "--budget 65MiB",
    "--time-limit 2m": "--search exhaustive --warmup 0 --steps 1 --set checkpoint=none "
    "--set mem_opt=no_mem_opt --set chunked_loss=true --set microbatches=1",
}


def save_tiny_model(folder):
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_embd=8, n_head=2, n_layer=2, n_positions=96)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    transformers.GPT2Tokenizer(vocabulary, merges=[]).save_pretrained(folder)


def test_it_goes_from_out_of_memory_to_training(tmp_path):
    page = tutorial_page.PAGE.read_text()
    for real, tiny in FOR_THE_TINY_MODEL.items():
        assert real in page
        page = page.replace(real, tiny)
    save_tiny_model(tmp_path / "distilbert/distilgpt2")
    (tmp_path / "train.py").write_text(tutorial_page.script(page))
    folders = f"{PROGRAM.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": folders, "PYTHONPATH": str(ROOT / "python")}
    commands = tutorial_page.commands(page)
    for command in commands[commands.index(tutorial_page.FAILING) :]:
        done = subprocess.run(
            ["bash", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True,
            timeout=300, check=False,
        )  # fmt: skip
        if command == tutorial_page.FAILING:
            assert "can't allocate memory" in done.stderr
        else:
            assert done.returncode == 0, f"{command}\n{done.stderr}"
    assert (tmp_path / "out/checkpoint-10/adapter_model.safetensors").exists()
