"""Measure every target for speed, and print the results as Markdown.

steptune and PyTorch train the same exported models, and take single steps in turn. Ratios are taken
within a round; above 1, steptune is faster. docs/development.md gives the method.
"""

import argparse

from common import ROOT, positive, processor
from targets.harness import measure_overhead, measure_tuning
from targets.peer import exported
from targets.profile import shares_of
from targets.report import Report
from targets.steps import LEAST_SPEEDS, MODELS_OF_ROWS, compare_steps

ROWS = (*LEAST_SPEEDS, *MODELS_OF_ROWS, "overhead", "tune", "profile")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument(
        "--python",
        default=str(ROOT / ".venv-torch" / "bin" / "python"),
        help="an interpreter with the packages of benchmarks/requirements.txt",
    )
    parser.add_argument("--rounds", type=positive, default=7, help="default: 7")
    parser.add_argument("--steps", type=positive, default=1, help="in each turn (default: 1)")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}; there are {', '.join(ROWS)}")
    rows = args.rows or ROWS

    report = Report()
    try:
        compare_steps(rows, args.python, args.rounds, args.steps, report)
        if "overhead" in rows:
            measure_overhead(args.rounds, report)
        if "tune" in rows:
            measure_tuning(report)
        if "profile" in rows:
            for model in [model for model in LEAST_SPEEDS if model in rows] or LEAST_SPEEDS:
                report.shares[model] = shares_of(exported(args.python, model))
    finally:  # A late failure does not cost the rows before it.
        peer = f"; PyTorch {report.torch}" if report.torch else ""
        print(f"{processor('model name')}{peer}; fp32; AdamW; one thread unless said.")
        print(f"Median (least to most) of {args.rounds} rounds.")
        report.print()


if __name__ == "__main__":
    main()
