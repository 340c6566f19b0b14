"""What several test files need."""

import contextlib
import json
import os
import shlex
import sys
import time
from pathlib import Path

FORMAT_1 = Path(__file__).resolve().parents[1] / "formats" / "1"
FIXED = {
    "checkpoint": "none",
    "mem_opt": "no_mem_opt",
    "operator_fusion": "true",
    "constant_folding": "true",
    "graph_optimization": "true",
    "optimizer_in_backward": "false",
}


def only(**knobs):
    """Options that search just these knobs, and fix the others."""
    return [word for pair in (FIXED | knobs).items() for word in ("--set", "=".join(pair))]


def read_until(process, text):
    """Reads standard error unbuffered, so that the rest is left for whoever waits."""
    seen = b""
    while text.encode() not in seen:
        byte = os.read(process.stderr.fileno(), 1)
        assert byte, f"no {text!r} in {seen!r}"
        seen += byte


def runners_under(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            is_runner = b"internal-runner" in Path(f"/proc/{child}/cmdline").read_bytes()
            found += [child] if is_runner else runners_under(child)
    return found


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def rank_among(rank, processes):
    """A runner is not told its rank's number, so only the rank itself matches."""
    for pid in processes:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if f"PMIX_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(
                b"\0"
            ):
                return pid
    raise AssertionError(f"rank {rank} is none of the processes {processes}")


def tune_numpy(checkpoints="none,block"):
    """Arguments for a brief tuning of numpy_runner.py, which takes faults from the environment."""
    runner = shlex.join([sys.executable, str(Path(__file__).with_name("numpy_runner.py"))])
    search = ("--set", f"checkpoint={checkpoints}", "--search", "exhaustive", "--steps", "2")
    return ("tune", "--runner", runner, *search, "-o", "run.h5")


def faults(**named):
    return {"FAULTS": json.dumps(named), "OPENBLAS_NUM_THREADS": "1"}


def wait_until(condition, describe=lambda: "waited in vain"):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)


def measured(steptune, path="run.h5"):
    """The step time of each trial that is ok so far, by id."""
    shown = steptune("show", path, "--json")
    trials = shown.json()["trials"] if shown.returncode == 0 else []
    return {trial["id"]: trial["step_ms"] for trial in trials if trial["status"] == "ok"}
