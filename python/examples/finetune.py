"""Fine-tunes the pretrained distilgpt2 with LoRA on real text, clipping and accumulating.

    pip install transformers peft
    mpirun -np 2 steptune tune --torch finetune.py:setup --clip-norm 1 --accumulate 2 \\
        --budget 60% -o run.h5
    steptune export run.h5 --to pytorch > plan.json
    python finetune.py plan.json

The text is Python's language reference, which comes with Python.
"""

import argparse
import itertools
import random
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn

import steptune.torch

MODEL = "distilbert/distilgpt2"
BATCH, LENGTH = 8, 96  # Paragraphs in a batch, and the most tokens of one.
CLIP_NORM, ACCUMULATE = 1.0, 2

Batch = tuple[dict[str, Tensor], None]  # The model computes the loss, so there is no target.


def load_batches() -> list[Batch]:
    """Each is padded to its longest paragraph."""
    found = (" ".join(each.split()) for text in topics.values() for each in text.split("\n\n"))
    paragraphs = sorted({each for each in found if len(each) > 60 and each[0].isupper()})
    random.Random(0).shuffle(paragraphs)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batches: list[Batch] = []
    for first in range(0, len(paragraphs), BATCH):
        texts = paragraphs[first : first + BATCH]
        inputs = dict(
            tokenizer(texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt")
        )
        inputs["labels"] = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        batches.append((inputs, None))
    return batches


def load_model(dropout: float) -> nn.Module:
    base = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, use_cache=False, attn_pdrop=dropout, embd_pdrop=dropout, resid_pdrop=dropout
    )
    lora = peft.LoraConfig(
        r=8, lora_alpha=16, lora_dropout=dropout, target_modules=["c_attn"], fan_in_fan_out=True
    )
    model: nn.Module = peft.get_peft_model(base, lora)
    return model


def loss_function(output: Any, _target: None) -> Tensor:
    loss: Tensor = output.loss
    return loss


def setup(dropout: float = 0) -> tuple[Any, ...]:
    """Without dropout, two runs can be compared weight by weight even under microbatches, which
    draw other masks."""
    model, batches = load_model(dropout), load_batches()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    # A plan is measured on this batch, so it has to be the largest.
    longest = max(batches, key=lambda batch: batch[0]["input_ids"].numel())
    return model, longest, loss_function, optimizer, batches[:-4], batches[-4:]


def train(
    model: nn.Module, optimizer: torch.optim.Optimizer, batches: list[Batch], plan: Any
) -> Iterator[float]:
    """Yields each step's loss."""
    device = next(model.parameters()).device
    with steptune.torch.apply(model.train(), plan, optimizer=optimizer) as applied:
        total = 0.0
        epochs = itertools.chain.from_iterable(itertools.repeat(batches))
        for number, (inputs, target) in enumerate(epochs, 1):
            placed = {name: tensor.to(device) for name, tensor in inputs.items()}
            for part in applied.microbatches(placed, target):
                with applied.autocast():
                    loss = loss_function(model(**part.inputs), part.target)
                loss = loss * part.weight / ACCUMULATE
                loss.backward()
                total += loss.item()
            if number % ACCUMULATE == 0:
                nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
                optimizer.step()
                optimizer.zero_grad()
                yield total
                total = 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes distilgpt2 with LoRA.")
    parser.add_argument("plan", nargs="?", help="from `steptune export --to pytorch`")
    parser.add_argument("--steps", type=int, default=20, help="default: 20")
    args = parser.parse_args()
    torch.manual_seed(0)
    model, _, _, optimizer, batches, _ = setup()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    losses = itertools.islice(train(model, optimizer, batches, args.plan or {}), args.steps)
    for step, loss in enumerate(losses, 1):
        print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
