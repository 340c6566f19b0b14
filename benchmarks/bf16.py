"""precision=bf16 on the CPU: its error against autocast's, and its memory and time."""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from common import ROOT, STEPTUNE, interleave, positive, print_table, run_json, spread
from rounding_errors import autocast_error, steptune_error
from targets.sides import BUILD, Process, run_options

PRECISIONS = ("fp32", "bf16")
MOST_ERROR, MOST_MEMORY, MOST_TIME = 2, 0.65, 1.15  # The last two are targets for gpt.


def compare_errors(cases: Path) -> bool:
    rows, worst = [["Case", "Autocast", "steptune", "Ratio"]], 0.0
    for reference in sorted(cases.glob("*/reference.h5")):
        case = reference.parent
        theirs, ours = autocast_error(case), steptune_error(STEPTUNE, case, ["--device", "cpu"])
        rows.append([f"`{case.name}`", f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs:.2f}"])
        worst = max(worst, ours / theirs)
    if len(rows) == 1:
        sys.exit(f"{cases} holds no cases; name a folder with --cases")
    print_table(rows)
    return worst <= MOST_ERROR


def mib_above_state(model: str, precision: str) -> float:
    options = ["--device", "cpu", "--threads", "1", "--set", f"precision={precision}", "--json"]
    plan = run_json([STEPTUNE, "plan", model, *options])
    return float(plan["planned_peak_bytes"] - plan["persistent_bytes"]) / 2**20


def time_ratios(model: str, stepper: Sequence[str], rounds: int) -> list[float]:
    """Of bf16's step to fp32's, in each round."""
    with contextlib.ExitStack() as stack:
        sides = {}
        for precision in PRECISIONS:
            command = [*stepper, "run", model, "--set", f"precision={precision}", *run_options(1)]
            process = stack.enter_context(Process(command, threads=1))
            process.time(1)
            sides[precision] = partial(process.time, 1)
        times = interleave(model, dict(sides), rounds)
    return [narrow / wide for narrow, wide in zip(times["bf16"], times["fp32"], strict=True)]


def compare_costs(models: Sequence[str], rounds: int) -> bool:
    stepper = str(BUILD / "benchmark_stepper")
    rows = [["Model", "fp32 MiB", "bf16 MiB", "Share", "Time against fp32", "With AVX2 alone"]]
    met = True
    for model in models:
        wide, narrow = (mib_above_state(model, precision) for precision in PRECISIONS)
        ratios = [time_ratios(model, [stepper, *only], rounds) for only in ([], ["--avx2"])]
        memory = [f"{wide:.1f}", f"{narrow:.1f}", f"{narrow / wide:.0%}"]
        rows.append([f"`{model}`", *memory, *(spread(each, 2) for each in ratios)])
        if model == "gpt":
            met = narrow / wide <= MOST_MEMORY and max(map(statistics.median, ratios)) <= MOST_TIME
    print_table(rows)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["gpt", "llama", "resnet18"], metavar="MODEL")
    parser.add_argument("--cases", type=Path, default=ROOT.parent / "shared/cases")
    parser.add_argument("--rounds", type=positive, default=7)
    args = parser.parse_args()
    met = compare_errors(args.cases)
    print()
    met &= compare_costs(args.models, args.rounds)
    print(f"\nThe targets are {'met' if met else 'missed'}.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
