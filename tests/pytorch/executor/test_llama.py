"""The built-in `llama` against Hugging Face's LlamaForCausalLM."""

import h5py
import pytest
import torch
import torch.nn.functional as F

from check_cases import differences

LAYERS, WIDTH, HEADS, HIDDEN, SEQ, BATCH, VOCAB = 2, 48, 6, 40, 11, 3, 29


def write_step(path, kv_heads):
    """The weights, a batch, and the loss and gradients that transformers finds."""
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        num_hidden_layers=LAYERS, hidden_size=WIDTH, num_attention_heads=HEADS,
        num_key_value_heads=kv_heads, intermediate_size=HIDDEN, vocab_size=VOCAB, rms_norm_eps=1e-5,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():  # At first attention is nearly even, whatever the positions.
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    ids, target = torch.randint(VOCAB, (2, BATCH, SEQ))
    loss = F.cross_entropy(model(ids).logits.flatten(0, 1), target.flatten())
    loss.backward()
    with h5py.File(path, "w") as file:
        file["inputs/input"], file["target"], file["loss"] = ids, target, loss.item()
        for name, parameter in model.named_parameters():
            file[f"weights/{name}"], file[f"grads/{name}"] = parameter.detach(), parameter.grad


@pytest.mark.parametrize("kv_heads", [1, 2, HEADS])
def test_the_loss_and_gradients_are_those_of_transformers(program, tmp_path, kv_heads):
    write_step(tmp_path / "step.h5", kv_heads)
    model = f"llama:layers={LAYERS},width={WIDTH},heads={HEADS},kv_heads={kv_heads}"
    model += f",hidden={HIDDEN},seq={SEQ},batch={BATCH},vocab={VOCAB}"
    for knob in "operator_fusion=false", "operator_fusion=true", "microbatches=3":
        program(
            *("run", model, "--weights", "step.h5", "--data", "step.h5", "--set", knob),
            *("--device", "cpu", "--warmup", 0, "--steps", 1, "--save-gradients", "ours.h5"),
        )
        assert list(differences(tmp_path / "ours.h5", tmp_path / "step.h5")) == []
