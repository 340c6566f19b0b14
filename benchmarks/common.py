"""What the benchmarks share: running a program for its JSON, taking turns, and printing tables."""

import argparse
import json
import multiprocessing
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
STEPTUNE = os.environ.get("STEPTUNE", str(ROOT / "build" / "steptune"))
MODELS = ("gpt", "resnet18")
MPIRUN = ["mpirun", "-np", "2", "--oversubscribe", *(["--allow-run-as-root"] * (os.geteuid() == 0))]

Times = dict[str, list[float]]  # By side, the step of each round in ms.


def run_json(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Any:
    """The JSON that a command prints. Ends the benchmark if the command fails."""
    try:
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    if run.returncode:
        sys.exit(f"{shlex.join(command)}: exit status {run.returncode}\n{run.stderr}")
    return json.loads(run.stdout)


def processor(field: str) -> str:
    """A field of /proc/cpuinfo, or nothing where this architecture lacks it."""
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def interleave(model: str, sides: dict[str, Callable[[], float]], rounds: int) -> Times:
    """In an order that rotates, so that a change in the machine's speed falls on all sides."""
    names = list(sides)
    times: Times = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(sides[name]())
            print(f"{model}, round {index + 1}, {name}: {times[name][-1]:.0f} ms", file=sys.stderr)
    return times


def share_one_core(steps: Sequence[Callable[[], None]], rounds: int) -> list[list[float]]:
    """For each single-threaded step, its processor seconds in each round.

    A virtual machine's speed may change by a fifth from one whole step to the next. So
    each runs in a process of its own, all at once on one core, where they take turns every few ms.
    """
    forks = multiprocessing.get_context("fork")
    start, core = forks.Barrier(len(steps), timeout=600), max(os.sched_getaffinity(0))
    seconds = [forks.Array("d", rounds + 1) for _ in steps]

    def take(step: Callable[[], None], own: Any) -> None:
        os.sched_setaffinity(0, {core})
        for index in range(rounds + 1):  # The first copies the pages that the processes share.
            start.wait()
            began = time.process_time()
            step()
            own[index] = time.process_time() - began

    processes = [forks.Process(target=take, args=pair) for pair in zip(steps, seconds, strict=True)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode:
            sys.exit(f"a step ended with status {process.exitcode}")
    return [list(each[1:]) for each in seconds]


def spread(values: Sequence[float], digits: int) -> str:
    middle, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Markdown that also reads well as it is. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("|", " | ".join(cells), "|")
