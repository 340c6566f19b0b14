"""Tune one model by the race and exhaustively, and compare what each took and what each picked.

Each search flatters its own pick, which it chose for a low time. So the two picks are timed again
afterwards, in turns.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import MPIRUN, STEPTUNE, positive, print_table, processor, run_json

SEARCHES = ("race", "exhaustive")
MODEL = "gpt:layers=4,width=128,heads=4,seq=64,batch=8,vocab=512"


def tune(search: str, workload: list[str], budget: str, plan: Path) -> list[str]:
    """Writes the plan that it picks, and returns a row of the table."""
    results = str(plan.with_suffix(".h5"))
    options = ["--budget", budget, "--search", search, "-o", results, "--json"]
    start = time.monotonic()
    trials = run_json([*MPIRUN, STEPTUNE, "tune", *workload, *options])["trials"]
    seconds = time.monotonic() - start
    plan.write_text(json.dumps(run_json([STEPTUNE, "export", results, "--to", "plan"])))
    timed = sum(trial["status"] == "ok" for trial in trials)
    return [search, str(len(trials)), str(timed), f"{seconds:.1f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help=f"default: {MODEL}")
    parser.add_argument("--budget", default="70%", help="default: 70%%")
    parser.add_argument("--rounds", type=positive, default=9, help="default: 9")
    args = parser.parse_args()

    workload = [args.model, "--device", "cpu", "--threads", "1"]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        plans = [Path(folder, f"{search}.json") for search in SEARCHES]
        rows = [tune(plan.stem, workload, args.budget, plan) for plan in plans]
        ratios = []
        for turn in range(args.rounds):
            step_ms = {
                plan: run_json([STEPTUNE, "run", *workload, "--plan", str(plan), "--json"])[
                    "step_ms"
                ]
                for plan in plans[:: -1 if turn % 2 else 1]
            }
            ratios.append(step_ms[plans[0]] / step_ms[plans[1]])
    print(f"{processor('model name')}; two ranks of one thread; {args.model}.\n")
    print_table([["Search", "Candidates", "Timed", "Seconds"], *rows])
    print(
        f"\nThe race's pick takes {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}) times as long a step as the other."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
