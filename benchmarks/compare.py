"""Count how often `steptune compare` is wrong about real runs.

It records pairs of runs of the same thing beside a busy neighbour, where any regression is a false
alarm. Then, without the neighbour, it records pairs whose new model has eleven layers for ten,
which is a slowdown of about 10% that should be found.
"""

import argparse
import functools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from common import STEPTUNE, positive, print_table, processor, run_json, spread

LAYERS, SLOWER_LAYERS = 10, 11
HOG_BYTES = 128 << 20  # Beyond any cache.


class Tuning(NamedTuple):
    name: str
    model: str  # Without its layers, which do nearly all of the work.
    search: str
    knobs: dict[str, str]


ONE = {
    "checkpoint": "none",
    "mem_opt": "no_mem_opt",
    "operator_fusion": "true",
    "constant_folding": "true",
    "graph_optimization": "true",
    "optimizer_in_backward": "false",
}
FOUR = ONE | {"checkpoint": "none,balanced,block,sqrt"}
SIXTEEN = FOUR | {"operator_fusion": "true,false", "optimizer_in_backward": "false,true"}
TUNINGS = (
    Tuning("1 plan, 100 ms", "width=128,heads=4,seq=64,batch=10", "exhaustive", ONE),
    Tuning("16 plans, 1 ms", "width=32,heads=2,seq=16,batch=3", "exhaustive", SIXTEEN),
    Tuning("4 plans, 25 ms", "width=64,heads=2,seq=64,batch=8", "exhaustive", FOUR),
    Tuning("4 plans, 25 ms", "width=64,heads=2,seq=64,batch=8", "race", FOUR),
)


def spin(until: float) -> None:
    while time.monotonic() < until:
        pass


@functools.cache
def hog_buffers() -> tuple[bytearray, bytearray]:
    return bytearray(b"x") * HOG_BYTES, bytearray(HOG_BYTES)


def copy_memory(until: float) -> None:
    source, target = hog_buffers()
    while time.monotonic() < until:
        target[:] = source


class Neighbour(NamedTuple):
    name: str
    work: Callable[[float], None]
    processes: int


CORES = len(os.sched_getaffinity(0))
NEIGHBOURS = (
    Neighbour("spins on every core", spin, CORES),
    Neighbour("spins on half", spin, max(CORES // 2, 1)),
    Neighbour("copies memory on half", copy_memory, max(CORES // 2, 1)),
)
# What the neighbour does during the old run, and during the new.
PATTERNS = (
    ("absent", "busy"),
    ("busy", "busy"),
    ("absent", "bursts"),
    ("bursts", "bursts"),
    ("busy", "absent"),
)


def live(work: Callable[[float], None], habit: str, seed: int, parent: int) -> None:
    """A neighbour's process, which does not outlive the benchmark."""
    draws = random.Random(seed)
    while os.getppid() == parent:
        work(time.monotonic() + (draws.uniform(0.05, 0.5) if habit == "bursts" else 5))
        if habit == "bursts":
            time.sleep(draws.uniform(0.05, 0.8))


@contextmanager
def beside(neighbour: Neighbour, habit: str, seed: int) -> Iterator[None]:
    processes = [
        multiprocessing.get_context("fork").Process(
            target=live, args=(neighbour.work, habit, seed, os.getpid())
        )
        for _ in range(0 if habit == "absent" else neighbour.processes)
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def record(tuning: Tuning, layers: int, results: Path) -> None:
    """Through a suite, so that the workload keeps its name whatever its layers."""
    suite = results.with_suffix(".yaml")
    model = f"gpt:layers={layers},vocab=16,{tuning.model}"
    suite.write_text(f"workloads:\n  - name: gpt\n    model: {model}\n")
    knobs = [word for pair in tuning.knobs.items() for word in ("--set", "=".join(pair))]
    options = ["--search", tuning.search, "--device", "cpu", "--threads", "1", "--json"]
    run_json([STEPTUNE, "tune", str(suite), *knobs, *options, "--force", "-o", str(results)])


def compare(old: Path, new: Path) -> Any:
    command = [STEPTUNE, "compare", str(old), str(new), "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode not in (0, 4):
        sys.exit(run.stderr)
    return json.loads(run.stdout)


def ratio_of(report: Any) -> float:
    return float(report["workloads"][0]["summary"]["ratio"])


def describe(tuning: Tuning, report: Any) -> list[str]:
    summary = report["workloads"][0]["summary"]
    busy = ", busy machine" if summary["low"] == 0 or summary["high"] is None else ""
    return [tuning.name, tuning.search, f"{ratio_of(report):.3f}", report["outcome"] + busy]


def count_false_alarms(pairs: int, old: Path, new: Path) -> str:
    """The three tables have lengths without a common factor, so each pair is another mixture."""
    rows, alarms = [["Neighbour", "Old", "New", "Tuning", "Search", "Ratio", "Outcome"]], 0
    for index in range(pairs):
        tuning = TUNINGS[index % len(TUNINGS)]
        neighbour = NEIGHBOURS[index % len(NEIGHBOURS)]
        habits = PATTERNS[index % len(PATTERNS)]
        for side, results in enumerate((old, new)):
            with beside(neighbour, habits[side], seed=2 * index + side):
                record(tuning, LAYERS, results)
        report = compare(old, new)
        alarms += report["regressed"]
        rows.append([neighbour.name, *habits, *describe(tuning, report)])
    print_table(rows)
    return f"False alarms beside a busy neighbour: {alarms} of {pairs}."


def count_slowdowns_found(pairs: int, old: Path, new: Path) -> str:
    rows, reports = [["Tuning", "Search", "Ratio", "Outcome"]], []
    for index in range(pairs):
        tuning = TUNINGS[index % len(TUNINGS)]
        record(tuning, LAYERS, old)
        record(tuning, SLOWER_LAYERS, new)
        reports.append(compare(old, new))
        rows.append(describe(tuning, reports[-1]))
    print_table(rows)
    found = sum(report["regressed"] for report in reports)
    size = spread([ratio_of(report) for report in reports], 3)
    return f"Slowdowns found without one: {found} of {pairs}. They measured {size}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=positive, default=30, help="pairs; default: 30")
    parser.add_argument("--slower", type=positive, default=10, help="pairs; default: 10")
    args = parser.parse_args()

    print(f"{processor('model name')}; {CORES} cores; one rank of one thread.\n")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        old, new = Path(folder, "old.h5"), Path(folder, "new.h5")
        print(f"\n{count_false_alarms(args.busy, old, new)}\n", flush=True)
        print(f"\n{count_slowdowns_found(args.slower, old, new)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
