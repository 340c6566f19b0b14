"""Tune models by the race and exhaustively, and compare what each took and what each picked.

Each search flatters its own pick, which it chose for a low time. So the two picks are timed again
afterwards: both stay loaded, and take single steps in turns on one core. Where a plan lies in
memory changes its time a little, so they are loaded several times, and the interval rests on those.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import MPIRUN, STEPTUNE, positive, print_table, processor, run_json
from targets.sides import start_steptune

SEARCHES = ("race", "exhaustive")
BUDGETS = {"gpt": "279MiB", "resnet18": "210MiB"}
LOADINGS, STUDENT_T = 8, 2.365  # At 95%, with one degree of freedom fewer than loadings.


def tune(search: str, model: str, budget: str, plan: Path) -> list[str]:
    """Writes the plan that it picks, and returns a row of the table."""
    results = str(plan.with_suffix(".h5"))
    options = ["--device", "cpu", "--threads", "1", "--budget", budget, "--search", search]
    start = time.monotonic()
    found = run_json([*MPIRUN, STEPTUNE, "tune", model, *options, "-o", results, "--json"])
    seconds = time.monotonic() - start
    plan.write_text(json.dumps(run_json([STEPTUNE, "export", results, "--to", "plan"])))
    timed = sum(trial["status"] == "ok" for trial in found["trials"])
    print(model, search, *found["answers"][0]["sentences"], sep="\n  ", file=sys.stderr)
    return [model, search, str(timed), f"{seconds:.0f}", found["answers"][0]["plan"]]


def log_ratio(model: str, plans: list[Path], turns: int) -> float:
    """Of the first plan's step to the second's, in one loading of each."""
    with (
        start_steptune([model, "--plan", str(plans[0])]) as first,
        start_steptune([model, "--plan", str(plans[1])]) as second,
    ):
        ratios = []
        for turn in range(turns + 1):
            ms = {side: side.time(1) for side in [first, second][:: -1 if turn % 2 else 1]}
            ratios.append(math.log(ms[first] / ms[second]))
    return statistics.median(ratios[1:])  # The first turn warms up.


def compare(model: str, plans: list[Path], turns: int) -> str:
    ratios = [log_ratio(model, plans, turns) for _ in range(LOADINGS)]
    mean = statistics.mean(ratios)
    reach = STUDENT_T * statistics.stdev(ratios) / math.sqrt(LOADINGS)
    return (
        f"{model}: the race's pick takes {math.exp(mean):.3f} times as long a step as the other "
        f"(95% interval {math.exp(mean - reach):.3f} to {math.exp(mean + reach):.3f})."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(BUDGETS), help="default: gpt resnet18")
    parser.add_argument("--budget", help="default: 279MiB for gpt, 210MiB for resnet18, else 70%%")
    parser.add_argument("--rounds", type=positive, default=10, help="in each loading; default: 10")
    args = parser.parse_args()

    rows, verdicts = [["Model", "Search", "Plans timed", "Seconds", "Its pick"]], []
    for model in args.models:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            plans = [Path(folder, f"{search}.json") for search in SEARCHES]
            budget = args.budget or BUDGETS.get(model, "70%")
            rows += [tune(plan.stem, model, budget, plan) for plan in plans]
            verdicts.append(compare(model, plans, args.rounds))
    print(f"{processor('model name')}; two ranks of one thread.\n")
    print_table(rows)
    print("", *verdicts, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
