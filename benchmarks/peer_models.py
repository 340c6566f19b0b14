"""The models that PyTorch trains as the peer, and their export for steptune.

`gpt` and `resnet18` are twins of steptune's built-ins. Run as a program, this writes NAME.onnx, and
the batch as NAME.h5, into a folder.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCAB = 4096
TRANSFORMER = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 4}


class Block(nn.Module):
    """Pre-norm transformer block with causal attention."""

    def __init__(self, width: int, heads: int, gelu: str) -> None:
        super().__init__()
        self.heads, self.gelu = heads, gelu
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, seq, width = x.shape
        parts = self.qkv(self.norm1(x)).split(width, dim=2)
        q, k, v = (p.view(batch, seq, self.heads, -1).transpose(1, 2) for p in parts)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(y.transpose(1, 2).reshape(batch, seq, width))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate=self.gelu))


class GPT(nn.Module):
    """Decoder with learned positions and an untied output layer."""

    def __init__(
        self, layers: int, width: int, heads: int, seq: int, vocab: int, gelu: str = "none"
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Parameter(0.02 * torch.randn(seq, width))
        self.blocks = nn.Sequential(*(Block(width, heads, gelu) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocab, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.tokens(ids) + self.positions)))


class Logits(nn.Module):
    """Gives a Hugging Face model positional inputs and a single output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


@dataclass
class Workload:
    model: nn.Module
    inputs: dict[str, Tensor]
    target: Tensor

    @property
    def has_dropout(self) -> bool:
        return any(isinstance(m, nn.Dropout) and m.p > 0 for m in self.model.modules())


# torchvision and transformers are imported where they are used: they take seconds to load, and
# the GPU benchmark must run without them.


def gpt() -> Workload:
    model = GPT(layers=6, width=384, heads=6, seq=256, vocab=VOCAB)
    ids, target = torch.randint(VOCAB, (2, 8, 256))
    return Workload(model, {"input": ids}, target)


def classifier(model: nn.Module) -> Workload:
    return Workload(model, {"input": torch.randn(16, 3, 128, 128)}, torch.randint(1000, (16,)))


def resnet18() -> Workload:
    import torchvision

    return classifier(torchvision.models.resnet18())


def mobilenet() -> Workload:
    """MobileNetV2, without the dropout before its last layer, so that losses can be compared."""
    import torchvision

    return classifier(torchvision.models.mobilenet_v2(dropout=0))


def llama() -> Workload:
    """RMS norm, rotary embedding, grouped queries and SwiGLU."""
    import transformers

    config = transformers.LlamaConfig(
        intermediate_size=1024, num_key_value_heads=2, vocab_size=VOCAB, use_cache=False,
        **TRANSFORMER,
    )  # fmt: skip
    ids, target = torch.randint(VOCAB, (2, 4, 256))
    return Workload(Logits(transformers.LlamaForCausalLM(config)), {"input_ids": ids}, target)


def bert() -> Workload:
    """Masked-language training with dropout 0.1, on sequences of 72 to 128 tokens."""
    import transformers

    config = transformers.BertConfig(intermediate_size=1536, vocab_size=VOCAB, **TRANSFORMER)
    mask = torch.arange(128) < 128 - 8 * torch.arange(8)[:, None]
    ids, words = torch.randint(1, VOCAB, (2, *mask.shape))
    inputs = {"input_ids": ids * mask, "attention_mask": mask.long()}
    target = words.where(mask & (torch.rand(mask.shape) < 0.15), -100)
    return Workload(Logits(transformers.BertForMaskedLM(config)), inputs, target)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make for make in (gpt, resnet18, llama, bert, mobilenet)
}


def build(name: str) -> Workload:
    """In training mode, with the same weights and batch every time."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    with torch.no_grad():  # Exporters merge equal tensors, such as freshly initialised norms.
        for tensor in workload.model.state_dict().values():
            if tensor.ndim == 1:
                tensor.add_(0.01 * torch.randn_like(tensor))
    workload.model.train()
    return workload


def loss_of(model: Callable[..., Tensor], target: Tensor, *inputs: Tensor) -> Tensor:
    return F.cross_entropy(model(*inputs).flatten(0, -2), target.flatten())


def export_model(workload: Workload, path: Path) -> None:
    """By the recipes of docs/tasks/models.md."""
    if workload.has_dropout and isinstance(workload.model, Logits):
        # The dropout within scaled_dot_product_attention would be exported in inference mode.
        workload.model.model.set_attn_implementation("eager")
    if any(isinstance(module, nn.BatchNorm2d) for module in workload.model.modules()):
        training = torch.onnx.TrainingMode.TRAINING
        recipe = {"dynamo": False, "do_constant_folding": False, "training": training}
    else:
        recipe = {"dynamo": True, "optimize": False}
    torch.onnx.export(
        workload.model, tuple(workload.inputs.values()), path, input_names=list(workload.inputs),
        output_names=["logits"], external_data=False, verbose=False, **recipe,
    )  # fmt: skip


def export_batch(workload: Workload, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for name, tensor in workload.inputs.items():
            file[f"inputs/{name}"] = tensor.numpy()
        file["target"] = workload.target.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=WORKLOADS)
    args = parser.parse_args()
    for name in args.models:
        workload = build(name)
        export_model(workload, args.folder / f"{name}.onnx")
        export_batch(workload, args.folder / f"{name}.h5")


if __name__ == "__main__":
    main()
