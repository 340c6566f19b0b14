"""The rows of speed.py that time the harness: what it adds to a step, and a whole tuning run."""

import os
import statistics
import tempfile
import time
from collections.abc import Sequence

from common import STEPTUNE, run_json, spread
from targets.report import Report
from targets.sides import on_one_core, run_options, start_steptune

STEP_MS, MOST_OVERHEAD = 10, 0.01
EMPTY_MODEL, EMPTY_STEPS = "mlp:batch=1,inputs=1,width=1,layers=1,classes=2", 20_000
SHORT_MODEL, SHORT_STEPS = "mlp:width=512", 50  # Its step takes about that long.
TUNE, MOST_TUNE_SECONDS = ("tune", "gpt", "--budget", "279MiB"), 90
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def seconds_of(command: Sequence[str]) -> float:
    start = time.perf_counter()
    run_json(command, os.environ | AS_ROOT)
    return time.perf_counter() - start


def fixed_ms() -> float:
    """A further step of a model with next to no work: clocks, dispatch, and the reply's JSON."""
    command = on_one_core([STEPTUNE, "run", EMPTY_MODEL, *run_options(1), "--json", "--steps"])
    few, many = (seconds_of([*command, str(steps)]) for steps in (10, 10 + EMPTY_STEPS))
    return 1e3 * (many - few) / EMPTY_STEPS


def measure_overhead(rounds: int, report: Report) -> None:
    overheads, steps = [], []
    with start_steptune([SHORT_MODEL]) as short:
        for _ in range(rounds):
            steps.append(short.time(SHORT_STEPS))
            replies = [short.ask() for _ in range(SHORT_STEPS)]
            feeding_ms = statistics.median(each["wall_ms"] - each["step_ms"] for each in replies)
            overheads.append((fixed_ms() + feeding_ms) / STEP_MS)
    report.steps.append([SHORT_MODEL, "steptune", spread(steps, 1)])
    report.judge(
        f"Timing and harness, in percent of a {STEP_MS} ms step",
        spread([100 * each for each in overheads], 2),
        f"under {100 * MOST_OVERHEAD:.0f}",
        statistics.median(overheads) < MOST_OVERHEAD,
    )


def measure_tuning(report: Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--device", "cpu", "--threads", "1", "--json", "-o", f"{folder}/run.h5"]
        seconds = seconds_of(["mpirun", "-np", "2", STEPTUNE, *TUNE, *options])
    row = f"`{' '.join(TUNE)}` on two ranks, in seconds"
    report.judge(row, f"{seconds:.0f}", f"under {MOST_TUNE_SECONDS}", seconds < MOST_TUNE_SECONDS)
