"""Tunes python/examples/finetune.py on two ranks, and trains with the plan and without it.

The two take their steps in turns, on the same batches. Their peaks are then measured as
`peer_torch.py` does it, on the longest batch. Exits with 1 if the plan misses its budget.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import finetune
from common import MPIRUN, ROOT, STEPTUNE, interleave, positive, print_table, run_json, spread
from peer_torch import Trainer

MIB = 2**20


class FineTuner(Trainer):
    def __init__(self, plan: dict[str, Any]) -> None:
        torch.manual_seed(0)
        self.model, self.longest, _, self.optimizer, self.batches, _ = finetune.setup()
        self.batch = list(self.longest[0].values())
        self.steps = finetune.train(self.model, self.optimizer, self.batches, plan)
        self.losses: list[float] = []

    def step(self, mode: str = "") -> dict[str, float]:
        start = time.perf_counter()
        self.losses.append(next(self.steps))
        return {"step_ms": 1e3 * (time.perf_counter() - start)}

    def step_ms(self) -> float:
        return self.step()["step_ms"]

    def weights(self) -> Tensor:
        trained = (each for each in self.model.parameters() if each.requires_grad)
        return torch.cat([each.detach().flatten() for each in trained])

    def longest_peak_bytes(self) -> int:
        self.batches[:] = [self.longest] * len(self.batches)
        self.step()  # It may compile.
        return self.peak_bytes("")


def tuned_plan(budget: str, knobs: list[str]) -> dict[str, Any]:
    source = f"{ROOT}/python/examples/finetune.py:setup"
    loop = ["--clip-norm", str(finetune.CLIP_NORM), "--accumulate", str(finetune.ACCUMULATE)]
    settings = [word for knob in knobs for word in ("--set", knob)]
    with tempfile.TemporaryDirectory() as folder:
        results, start = str(Path(folder, "run.h5")), time.monotonic()
        tune = [STEPTUNE, "tune", "--torch", source, "--python", sys.executable, *loop, *settings]
        options = ["--budget", budget, "--device", "cpu", "--threads", "1", "-o", results, "--json"]
        run_json([*MPIRUN, *tune, *options])
        print(f"Tuning took {time.monotonic() - start:.0f} s.")
        return dict(run_json([STEPTUNE, "export", results, "--to", "pytorch"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="60%", help="default: 60%%")
    parser.add_argument("--steps", type=positive, default=20, help="default: 20")
    parser.add_argument("--set", action="append", default=[], metavar="KNOB=VALUE")
    args = parser.parse_args()
    plan = tuned_plan(args.budget, args.set)
    keys = ("checkpoint", "selective", "offload", "chunked_loss", "compile", "microbatches", "loss")
    print("The plan:", {key: plan[key] for key in keys if plan.get(key)})

    torch.set_num_threads(1)
    plain, planned = sides = FineTuner({}), FineTuner(plan)
    start = plain.weights()
    steps = {"plain": plain.step_ms, "planned": planned.step_ms}
    times = interleave("finetune", dict(steps), args.steps)
    rows = [
        [str(i), *(f"{each.losses[i - 1]:.6f}" for each in sides)] for i in range(1, args.steps + 1)
    ]
    print_table([["Step", "Plain loss", "Planned loss"], *rows])
    moved, apart = plain.weights() - start, planned.weights() - plain.weights()
    print(f"\nThe weights differ by {apart.norm() / moved.norm():.1e} of their change,", end=" ")
    print(f"and by at most {apart.abs().max():.1e}.\n")
    peaks = [each.longest_peak_bytes() for each in sides]
    rows = [
        [name, f"{peak / MIB:.1f}", spread(times[name], 0)]
        for name, peak in zip(times, peaks, strict=True)
    ]
    print_table([["Loop", "Peak (MiB)", "Step (ms)"], *rows])
    ratios = [b / a for a, b in zip(times["plain"], times["planned"], strict=True)]
    budget = plan["measured"]["budget_bytes"]
    print(f"\nThe budget: {budget / MIB:.1f} MiB. Time against the plain loop: {spread(ratios, 2)}")
    if peaks[1] > budget:
        sys.exit("the plan misses its budget")


if __name__ == "__main__":
    main()
