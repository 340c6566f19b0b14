"""The sides of a benchmark: processes that stay alive, and take a training step when asked."""

import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from common import STEPTUNE

CORES = sorted(os.sched_getaffinity(0))
BUILD = Path(STEPTUNE).parent


class Process(contextlib.AbstractContextManager["Process"]):
    """Answers each line of JSON with another. The benchmark ends if it fails."""

    def __init__(
        self, command: Sequence[str], threads: int, environment: Mapping[str, str] | None = None
    ) -> None:
        self.command, self.threads = command, threads
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        try:
            self.child = subprocess.Popen(
                command, env=environment, text=True,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors,
            )  # fmt: skip
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")

    def __exit__(self, *_: object) -> None:
        if self.child.returncode is None:
            self.child.kill()
            self.child.communicate()
        self.errors.close()

    def ask(self, **request: str) -> Any:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.child.stdin, flush=True)
        if reply := self.child.stdout.readline():
            return json.loads(reply)
        status = self.child.wait()
        self.errors.seek(0)
        sys.exit(f"{shlex.join(self.command)}: exit status {status}\n{self.errors.read()}")

    def time(self, steps: int, **request: str) -> float:
        """The median step in ms, on the same cores as every other side with so many threads."""
        for thread in Path(f"/proc/{self.child.pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), CORES[-self.threads :])
        return statistics.median(float(self.ask(**request)["step_ms"]) for _ in range(steps))


def run_options(threads: int) -> list[str]:
    return ["--device", "cpu", "--threads", str(threads), "--lr", "1e-4"]


def start_steptune(arguments: Sequence[str], threads: int = 1) -> Process:
    """With the model and options of `steptune run`."""
    program = str(BUILD / "benchmark_stepper")
    return Process([program, "run", *arguments, *run_options(threads)], threads)


def on_one_core(command: Sequence[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(CORES[-1]), *command]
