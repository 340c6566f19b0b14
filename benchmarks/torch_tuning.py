"""Tunes `gpt` in PyTorch at 70% of eager's peak, and times the plan against checkpointing every
block. Then compares how steptune's own executor and PyTorch rank the plans that carry over.

The plans are timed here, taking turns, and their peaks are measured as `peer_torch.py` does it, so
nothing rests on the runner's own figures. Exits with 1 if the plan misses the budget or is slower.
"""

import argparse
import functools
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from common import STEPTUNE, interleave, positive, print_table, run_json, spread
from peer_models import GPT, build
from peer_torch import Trainer
from steptune.torch import apply

Plan = dict[str, Any]

TINY = {"layers": 4, "width": 64, "heads": 2, "seq": 64, "vocab": 128}
TRANSFERABLE = ("checkpoint=none,balanced,block", "microbatches=1,4")
FIXED = ("mem_opt=no_mem_opt", "optimizer_in_backward=false", "operator_fusion=true",
         "constant_folding=true", "graph_optimization=true")  # fmt: skip


def loss_function(logits: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten())


def training(model: GPT, ids: Tensor, target: Tensor) -> tuple[Any, ...]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return model, (ids, target), loss_function, optimizer


def setup() -> tuple[Any, ...]:
    workload = build("gpt")
    return training(workload.model, workload.inputs["input"], workload.target)


def setup_tiny() -> tuple[Any, ...]:
    return training(GPT(**TINY, gelu="none"), *torch.randint(TINY["vocab"], (2, 8, TINY["seq"])))


class PlannedTrainer(Trainer):
    """Its modes are plans."""

    def __init__(self, tiny: bool) -> None:
        self.model, (ids, target), _, self.optimizer = setup_tiny() if tiny else setup()
        self.batch = [target, ids]
        blocks = [f"blocks.{i}" for i in range(len(self.model.blocks))]
        self.plans: dict[str, Plan] = {"eager": {}, "every block": {"checkpoint": blocks}}

    def step(self, mode: str) -> dict[str, float]:
        plan = self.plans[mode]
        with apply(self.model, plan, optimizer=self.optimizer) as applied:
            for _ in range(2 if plan.get("compile") else 1):  # The first one compiles.
                start = time.perf_counter()
                for part in applied.microbatches(self.batch[1], self.batch[0]):
                    with applied.autocast():
                        loss = loss_function(self.model(part.inputs), part.target)
                    (loss * part.weight).backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
                step_ms = 1e3 * (time.perf_counter() - start)
        return {"step_ms": step_ms}

    def step_ms(self, mode: str) -> float:
        return self.step(mode)["step_ms"]


def tune(results: Path, threads: int, knobs: Sequence[str], *arguments: str) -> Any:
    settings = [word for knob in knobs for word in ("--set", knob)]
    common = ["--device", "cpu", "--threads", str(threads), "-o", str(results), "--json", "--all"]
    return run_json([STEPTUNE, "tune", *arguments, *settings, *common])


def export(results: Path, *arguments: str) -> Plan:
    return dict(run_json([STEPTUNE, "export", str(results), "--to", "pytorch", *arguments]))


def transferable_plans(results: Path, tiny: bool, threads: int, rounds: int) -> dict[str, Plan]:
    """Tuned without a budget, so that each is exported with the blocks that it recomputed."""
    model = "gpt:" + ",".join(f"{k}={v}" for k, v in TINY.items()) if tiny else "gpt"
    search = ("--search", "exhaustive", "--warmup", "1", "--steps", str(rounds))
    trials = tune(results, threads, TRANSFERABLE + FIXED, model, *search)["trials"]
    plans = [export(results, "--trial", str(t["id"])) for t in trials if t["status"] == "ok"]
    return {"{checkpoint}, microbatches={microbatches}".format(**p["candidate"]): p for p in plans}


def kendalls_tau(a: Sequence[float], b: Sequence[float]) -> float:
    pairs = itertools.combinations(zip(a, b, strict=True), 2)
    products = [(x0 - x1) * (y0 - y1) for (x0, y0), (x1, y1) in pairs]
    return statistics.fmean((each > 0) - (each < 0) for each in products)


def print_agreement(plans: dict[str, Plan], times: dict[str, list[float]]) -> None:
    own = [plan["measured"]["step_ms"] for plan in plans.values()]
    theirs = [statistics.median(times[name]) for name in plans]
    rows = [["Plan", "Own executor (ms)", "Rank", "PyTorch (ms)", "Rank"]]
    for name, a, b in zip(plans, own, theirs, strict=True):
        first, second = sorted(own).index(a) + 1, sorted(theirs).index(b) + 1
        rows.append([name, f"{a:.0f}", str(first), spread(times[name], 0), str(second)])
    print_table(rows)
    print(f"\nKendall's tau: {kendalls_tau(own, theirs):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=4, help="default: 4")
    parser.add_argument("--threads", type=positive, default=1, help="default: 1")
    parser.add_argument("--compile", action="store_true", help="also search torch.compile (slow)")
    parser.add_argument("--tiny", action="store_true", help="a small model, to try the benchmark")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    trainer = PlannedTrainer(args.tiny)
    trainer.step("eager")
    eager_bytes = trainer.peak_bytes("eager")
    budget = int(0.7 * eager_bytes)
    with tempfile.TemporaryDirectory() as folder:
        results, start = Path(folder, "torch.h5"), time.monotonic()
        source = f"{__file__}:{'setup_tiny' if args.tiny else 'setup'}"
        options = ("--torch", source, "--python", sys.executable, "--budget", f"{budget}B")
        tune(results, args.threads, [] if args.compile else ["compile=false"], *options)
        print(f"Tuning took {time.monotonic() - start:.0f} s.")
        tuned = export(results)
        carried = transferable_plans(Path(folder, "own.h5"), args.tiny, args.threads, args.rounds)
    trainer.plans |= {"tuned": tuned, **carried}
    peaks = {name: trainer.peak_bytes(name) for name in ("tuned", "every block")}
    sides = {name: functools.partial(trainer.step_ms, name) for name in (*peaks, *carried)}
    times = interleave("gpt", dict(sides), args.rounds)

    keys = ("checkpoint", "selective", "offload", "optimizer_in_backward", "compile")
    print("The plan:", {key: tuned[key] for key in keys if tuned.get(key)})
    print(f"Eager's peak: {eager_bytes / 2**20:.1f} MiB. The budget: {budget / 2**20:.1f} MiB.\n")
    rows = [[name, f"{peak / 2**20:.1f}", spread(times[name], 0)] for name, peak in peaks.items()]
    print_table([["Plan", "Peak (MiB)", "Step (ms)"], *rows])
    ratios = [b / a for a, b in zip(times["tuned"], times["every block"], strict=True)]
    print(f"\nSpeed against checkpointing every block: {spread(ratios, 2)}\n")
    print_agreement(carried, times)
    if peaks["tuned"] > budget or statistics.median(ratios) <= 1:
        sys.exit("the tuned plan misses the budget, or is no faster")


if __name__ == "__main__":
    main()
