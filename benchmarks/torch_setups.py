"""The setup functions that `torch_solver.py` gives to `--torch`. All train with fused AdamW."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from peer_models import VOCAB, Logits, build

Setup = tuple[nn.Module, tuple[Any, Tensor], Callable[[Any, Tensor], Tensor], Any]

# The class of each model's blocks.
BLOCKS = {
    "gpt": "Block",
    "llama": "LlamaDecoderLayer",
    "bert": "BertLayer",
    "vit": "ViTLayer",
    "resnet18": "BasicBlock",
}
LANGUAGE_MODELS = ("gpt", "llama", "bert")


def cross_entropy(output: Any, target: Tensor) -> Tensor:
    return F.cross_entropy(getattr(output, "logits", output).flatten(0, -2), target.flatten())


def training(model: nn.Module, inputs: Any, target: Tensor, loss: Any = cross_entropy) -> Setup:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return model.train(), (inputs, target), loss, optimizer


def peer(name: str) -> Setup:
    workload = build(name)
    return training(workload.model, tuple(workload.inputs.values()), workload.target)


def gpt() -> Setup:
    return peer("gpt")


def llama() -> Setup:
    return peer("llama")


def bert() -> Setup:
    return peer("bert")


def resnet18() -> Setup:
    return peer("resnet18")


def vit() -> Setup:
    """Six layers of ViT-Small, on eight images of 224 pixels."""
    import transformers

    config = transformers.ViTConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=6, intermediate_size=1536,
        num_labels=1000,
    )  # fmt: skip
    model = transformers.ViTForImageClassification(config)
    return training(model, (torch.randn(8, 3, 224, 224),), torch.randint(1000, (8,)))


def deep() -> Setup:
    """A Llama of 32 layers."""
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=32, hidden_size=128, intermediate_size=352, num_attention_heads=4,
        num_key_value_heads=2, vocab_size=VOCAB, use_cache=False,
    )  # fmt: skip
    ids, target = torch.randint(VOCAB, (2, 2, 256))
    return training(Logits(transformers.LlamaForCausalLM(config)), (ids,), target)


def distilgpt2() -> Setup:
    """Pretrained, with its own loss."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = torch.randint(model.config.vocab_size, (4, 256))
    inputs = {"input_ids": ids, "labels": ids, "use_cache": False}
    return training(model, inputs, ids, lambda output, _: output.loss)
