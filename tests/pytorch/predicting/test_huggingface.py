"""The model that `--hf` builds from a config.json."""

import json
import sys

import pytest
import torch

from steptune.torch.runner.channel import UserError
from steptune.torch.runner.user.huggingface import causal_model

LLAMA = {
    "model_type": "llama", "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 24,
    "num_attention_heads": 2, "vocab_size": 50, "max_position_embeddings": 32,
}  # fmt: skip
GPT2 = {"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "n_positions": 16}


def build(folder, config, dims=(), lora=0):
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    path, setup = causal_model(str(folder), dims, lora)
    assert path == folder / "config.json"
    return setup()


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_weights_are_float32_and_take_no_memory(tmp_path, is_tied):
    config = LLAMA | {"torch_dtype": "bfloat16", "tie_word_embeddings": is_tied, "use_cache": True}
    model, (inputs, target), _, optimizer = build(tmp_path, config, ["batch=3", "seq=40"])
    assert {(p.device.type, p.dtype) for p in model.parameters()} == {("meta", torch.float32)}
    layer = 4 * 16 * 16 + 3 * 16 * 24 + 2 * 16
    assert sum(p.numel() for p in model.parameters()) == 2 * layer + 16 + (2 - is_tied) * 50 * 16
    assert model.training
    assert not model.config.use_cache
    assert inputs["input_ids"].shape == (3, 40)  # Rotary positions have no end.
    assert torch.equal(inputs["labels"], inputs["input_ids"])
    assert target is None
    assert type(optimizer) is torch.optim.AdamW


def test_lora_trains_only_its_adapters(tmp_path):
    model, (inputs, _), _, optimizer = build(tmp_path, LLAMA, lora=4)
    assert all(p.is_meta for p in model.parameters())
    # Two matrices each for the queries and the values of two layers.
    assert sum(p.numel() for p in optimizer.param_groups[0]["params"]) == 2 * 2 * 2 * 4 * 16
    assert inputs["input_ids"].shape == (1, 32)


def test_a_repositorys_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    assert type(build(tmp_path, LLAMA | own)[0]).__name__ == "LlamaForCausalLM"
    with pytest.raises(UserError, match=r'"own" is unknown .* own code is never run'):
        build(tmp_path, own | {"model_type": "own"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "dims", "cause"),
    [
        ("{", [], "config.json: not JSON"),
        ("[]", [], 'no "model_type"'),
        ({"model_type": "vit"}, [], '"vit" is no causal language model'),
        ({"model_type": "bert"}, [], '"bert" is no causal language model'),
        (LLAMA | {"hidden_size": "wide"}, [], "config.json: .*hidden_size"),
        (GPT2, ["seq=17"], "only 16 positions"),
        (LLAMA, ["width=3"], 'only the axes "batch" and "seq"'),
        (LLAMA, ["batch=0"], "a whole number from 1"),
        (LLAMA, ["seq"], "a whole number from 2"),
    ],
)
def test_bad_input_is_the_users_error(tmp_path, config, dims, cause):
    with pytest.raises(UserError, match=cause) as raised:
        build(tmp_path, config, dims)
    assert "\n" not in str(raised.value)


def test_a_missing_config_or_package_is_named(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"the folder has no config\.json"):
        causal_model(str(tmp_path), [], 0)
    with pytest.raises(UserError, match="no such folder"):
        causal_model(str(tmp_path / "absent"), [], 0)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UserError, match='--lora needs the Python package "peft"'):
        causal_model(str(tmp_path), [], 8)
