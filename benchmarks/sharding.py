"""Tunes a Llama whose weights and optimizer state exceed the budget: on two ranks, and with hybrid
sharding on four. Then trains under each exported plan with torchrun, on batches with unequal
padding, and compares the weights with those of one process on the whole batch.

Exits with 1 if the weights differ by more than rounding, or if a rank exceeds the budget.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

import steptune.torch
from common import MPIRUN, STEPTUNE, print_table, run_json

MIB = 1 << 20
BUDGET_BYTES = 11 * MIB
VOCAB, BATCH, SEQ, STEPS, CLIP_NORM = 256, 2, 32, 4, 0.5
MOST_ERROR = 1e-4  # Of a weight's change over all steps.
NARROW = ("compile=false", "mem_opt=no_mem_opt", "checkpoint=none,block", "chunked_loss=false")


def batch_of(step: int, rank: int) -> dict[str, torch.Tensor]:
    """Each further rank has fewer targets."""
    ids = torch.randint(
        VOCAB, (BATCH, SEQ), generator=torch.Generator().manual_seed(9 * step + rank)
    )
    labels = ids.clone()
    labels[0, SEQ // (2 + 3 * rank) :] = labels[1, SEQ // (1 + rank) :] = -100
    return {"input_ids": ids, "labels": labels}


def setup() -> tuple[Any, ...]:
    config = transformers.LlamaConfig(
        num_hidden_layers=8, hidden_size=96, intermediate_size=288, num_attention_heads=4,
        vocab_size=VOCAB, use_cache=False,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-6)
    return model, (batch_of(0, 0), None), lambda output, _: output.loss, optimizer


def update(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
    optimizer.step()
    optimizer.zero_grad()


def error_against_one_process(weights: dict[str, torch.Tensor], ranks: int) -> float:
    model, _, _, optimizer = setup()
    start = {name: each.clone() for name, each in model.state_dict().items()}
    for step in range(STEPS):
        batches = [batch_of(step, rank) for rank in range(ranks)]
        model(
            **{key: torch.cat([each[key] for each in batches]) for key in batches[0]}
        ).loss.backward()
        update(model, optimizer)
    return max(
        float((weights[name] - each).norm() / (start[name] - each).norm())
        for name, each in model.state_dict().items()
    )


def train(plan: str) -> None:
    """One rank of torchrun. The peak is that of all tensors since before the model was built."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        model, _, _, optimizer = setup()
        applied = steptune.torch.apply(model, plan, optimizer=optimizer, same_weights=True)
        for step in range(STEPS):
            for part in applied.microbatches(batch_of(step, rank)):
                (applied.model(**part.inputs).loss * part.weight).backward()
            update(applied.model, optimizer)
    events = sorted(profile.kineto_results.events(), key=lambda each: each.start_ns())
    sizes = torch.tensor([each.nbytes() for each in events if each.name() == "[memory]"])
    peak = sizes.cumsum(0).max()
    torch.distributed.all_reduce(peak, torch.distributed.ReduceOp.MAX)
    if state := applied.state_dict(rank=0):
        error = error_against_one_process(state["model"], ranks)
        print(json.dumps({"peak_bytes": int(peak), "error": error}))
    torch.distributed.destroy_process_group()


def tune_and_train(
    folder: Path, ranks: int, knobs: Sequence[str], source: str = __file__
) -> tuple[Any, Any]:
    """The plan, and what training under it has shown."""
    results, plan = folder / f"{ranks}.h5", folder / f"{ranks}.json"
    command = [*MPIRUN[:2], str(ranks), *MPIRUN[3:], STEPTUNE, "tune", "--torch", f"{source}:setup"]
    command += ["--python", sys.executable, "--device", "cpu", "--threads", "1", "-o", str(results)]
    command += ["--ranks-per-trial", str(ranks), "--budget", str(BUDGET_BYTES), "--json"]
    command += ["--clip-norm", str(CLIP_NORM), "--search", "exhaustive", "--steps", "2"]
    run_json([*command, *(word for knob in knobs for word in ("--set", knob))])
    plan.write_text(json.dumps(run_json([STEPTUNE, "export", str(results), "--to", "pytorch"])))
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    trained = run_json([*torchrun, f"--nproc-per-node={ranks}", __file__, "--train", str(plan)])
    return json.loads(plan.read_text()), trained


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", metavar="PLAN", help="be one rank of torchrun")
    if plan := parser.parse_args().train:
        train(plan)
        return 0
    held = 3 * sum(each.nbytes for each in setup()[0].parameters())
    print(f"Weights and state: {held / MIB:.2f} MiB. Budget: {BUDGET_BYTES / MIB:.2f} MiB")
    rows, holds = [["ranks", "winner", "tuned MiB", "trained MiB", "error"]], True
    with tempfile.TemporaryDirectory() as folder:
        for ranks, knobs in ((2, NARROW), (4, (*NARROW, "shard_ranks=2"))):
            plan, trained = tune_and_train(Path(folder), ranks, knobs)
            peaks = plan["measured"]["peak_bytes"], trained["peak_bytes"]
            winner = f"{plan['sharding']} over {plan.get('shard_ranks', ranks)}"
            figures = *(f"{each / MIB:.2f}" for each in peaks), f"{trained['error']:.1e}"
            rows.append([str(ranks), winner, *figures])
            holds &= trained["peak_bytes"] <= BUDGET_BYTES and trained["error"] <= MOST_ERROR
    print_table(rows)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
