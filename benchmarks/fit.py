"""Compares what `steptune fit --device cpu` predicts with what `steptune run` measures on real
ranks. Before that it times `fit` for a Llama of 7B on 1, 8 and 64 ranks.

Exits with 1 if a prediction is off by more than 3% where activations dominate or 5% elsewhere, or
if the 7B model takes more than 3 minutes or 2 GiB.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import MPIRUN, STEPTUNE, print_table, run_json

MIB = 1 << 20
MOST_SECONDS, MOST_BYTES = 180, 2048 * MIB
LLAMA_7B = {
    "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008,
    "num_attention_heads": 32, "vocab_size": 32000, "max_position_embeddings": 4096,
}  # fmt: skip
CONFIGS = {
    "llama": {
        "model_type": "llama", "num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 688,
        "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 4001,
    },
    "gpt2": {
        "model_type": "gpt2", "n_layer": 3, "n_embd": 192, "n_head": 3, "vocab_size": 5003,
        "bos_token_id": 0, "eos_token_id": 0,
    },
    "mixtral": {
        "model_type": "mixtral", "num_hidden_layers": 2, "hidden_size": 128, "vocab_size": 1000,
        "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2,
    },
}  # fmt: skip
LONG, SHORT = "--dim batch=4 --dim seq=256", "--dim batch=2 --dim seq=16"
DEFAULTS = {"sharding": "none", "checkpoint": "none", "chunked_loss": "false", "microbatches": "1"}

# The model, its options, the ranks and the knobs.
CASES = [
    ("llama", LONG, 1, ""),
    ("llama", LONG, 2, "sharding=none checkpoint=balanced"),
    ("llama", LONG, 2, "sharding=zero2 microbatches=2"),
    ("llama", LONG, 2, "sharding=zero3 precision=bf16"),
    ("llama", LONG, 2, "sharding=zero3 checkpoint=block chunked_loss=true"),
    ("llama", f"{LONG} --lora 8", 2, "sharding=zero3 checkpoint=sqrt"),
    ("llama", f"{SHORT} --lora 8", 2, "sharding=zero3 precision=bf16"),
    ("llama", SHORT, 2, "sharding=zero1"),
    ("llama", SHORT, 2, "sharding=zero3"),
    ("llama", SHORT, 4, "sharding=zero3 shard_ranks=2 microbatches=2"),
    ("gpt2", LONG, 1, "precision=bf16 checkpoint=block"),
    ("gpt2", LONG, 2, "sharding=zero1 microbatches=4"),
    ("gpt2", LONG, 2, "sharding=zero3"),
    ("gpt2", f"{LONG} --accumulate 2 --clip-norm 1", 2, "sharding=zero2 checkpoint=block"),
    ("gpt2", SHORT, 2, "sharding=none"),
    ("gpt2", SHORT, 3, "sharding=zero3 precision=bf16 chunked_loss=true"),
    ("bert", "", 1, "microbatches=2"),
    ("bert", "", 2, "sharding=none precision=bf16"),
    ("bert", "", 2, "sharding=zero3 checkpoint=block"),
    ("bert", "", 4, "sharding=zero2 shard_ranks=2"),
    ("vit", "", 2, "sharding=zero1 checkpoint=balanced"),
    ("vit", "", 2, "sharding=zero3 precision=bf16"),
    ("mixtral", LONG, 2, "sharding=zero3"),
    ("mixtral", SHORT, 2, "sharding=zero2 checkpoint=block"),
]
ENCODER = {
    "num_hidden_layers": 4, "hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3,
}  # fmt: skip


def with_own_loss(model: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return model.train(), (inputs, None), lambda output, _: output.loss, optimizer


def bert() -> tuple[Any, ...]:
    """With padding, and built plainly."""
    import torch
    import transformers

    config = transformers.BertConfig(vocab_size=2000, **ENCODER)
    ids = torch.randint(config.vocab_size, (4, 192))
    mask = torch.arange(192) < torch.tensor([[192], [192], [150], [90]])
    inputs = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}
    return with_own_loss(transformers.BertForMaskedLM(config), inputs)


def vit() -> tuple[Any, ...]:
    import torch
    import transformers

    config = transformers.ViTConfig(image_size=128, num_labels=10, **ENCODER)
    inputs = {"pixel_values": torch.randn(16, 3, 128, 128), "labels": torch.randint(10, (16,))}
    return with_own_loss(transformers.ViTForImageClassification(config), inputs)


def source(folder: Path, name: str, config: dict[str, Any] | None) -> list[str]:
    if config is None:
        return ["--torch", f"{__file__}:{name}", "--python", sys.executable]
    (folder / "config.json").write_text(json.dumps(config))
    return ["--hf", str(folder), "--python", sys.executable]


def compare(
    folder: Path, name: str, options: str, ranks: int, knobs: str
) -> tuple[list[str], bool]:
    candidate = DEFAULTS | dict(each.split("=") for each in knobs.split())
    settings = [word for knob, value in candidate.items() for word in ("--set", f"{knob}={value}")]
    shared = [*source(folder, name, CONFIGS.get(name)), *options.split(), *settings, "--json"]
    shared += ["--device", "cpu", "--budget", "2GiB", "--set", "mem_opt=no_mem_opt"]
    (row,) = run_json([STEPTUNE, "fit", *shared, "--ranks-per-trial", str(ranks)])["rows"]
    launch = [*MPIRUN[:2], str(ranks), *MPIRUN[3:]] if ranks > 1 else []
    run = run_json([*launch, STEPTUNE, "run", *shared, "--threads", "1", "--steps", "1"])
    predicted, measured = row["planned_peak_bytes"], run["measured_peak_bytes"]
    share, error = row["peak_bytes_by_kind"]["activations"] / predicted, predicted / measured - 1
    label = f"{name} {options.replace('--dim ', '')}".strip()
    figures = f"{share:.0%}", f"{measured / MIB:.2f}", f"{predicted / MIB:.2f}", f"{error:+.2%}"
    print(label, knobs, *figures, file=sys.stderr)
    return [label, str(ranks), knobs, *figures], abs(error) <= (0.03 if share > 0.5 else 0.05)


def accuracy(folder: Path) -> bool:
    rows, verdicts = zip(*(compare(folder, *case) for case in CASES), strict=True)
    heading = ["model", "ranks", "knobs", "activations", "measured MiB", "predicted MiB", "error"]
    print_table([heading, *rows])
    return all(verdicts)


def large(folder: Path) -> bool:
    """It must come first, since the peak is that of all children so far."""
    options = ["--dim", "seq=4096", "--budget", "80GiB", "--ranks-per-trial", "1,8,64", "--json"]
    began = time.perf_counter()
    rows = run_json([STEPTUNE, "fit", *source(folder, "7b", LLAMA_7B), *options])["rows"]
    seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_bytes = 1024 * usage.ru_maxrss
    print(
        f"Llama 7B, {len(rows)} rows: {seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of "
        f"a processor), {peak_bytes / MIB:.0f} MiB"
    )
    return seconds <= MOST_SECONDS and peak_bytes <= MOST_BYTES


def main() -> int:
    parts = {"large": large, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    wanted = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [run(Path(folder)) for name, run in parts.items() if wanted in (None, name)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
