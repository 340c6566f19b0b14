"""The program's commands, as Python gives them. The program alone knows which options there are."""

from __future__ import annotations

import datetime
import json
import os
import subprocess
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from steptune import ResultsError, TuneWarning, program

# By these a launcher tells a process that it is a rank. It is our caller that they mean.
RANK_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TORCHELASTIC_")
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def environment() -> dict[str, str]:
    """The program's, as if no launcher had started us."""
    prefixes: tuple[str, ...] = RANK_PREFIXES
    if "OMPI_COMM_WORLD_RANK" in os.environ:  # Then Open MPI's settings describe that job.
        prefixes += ("OMPI_MCA_", "OMPI_UNIVERSE_SIZE")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(prefixes) and name not in RANK_VARIABLES
    }
    return program.environment(kept)


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.timedelta):
        return _spell(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable):
        return ",".join(map(_spell, value))
    return str(value)


def options_of(keywords: Mapping[str, object]) -> list[str]:
    """`clip_norm=1` is --clip-norm=1. True is a switch, and False and None leave it out. A mapping
    repeats the option for each of its items."""
    words = []
    for keyword, value in keywords.items():
        option = "--" + keyword.replace("_", "-")
        if value is True:
            words.append(option)
        elif isinstance(value, Mapping):
            words += [f"{option}={key}={_spell(each)}" for key, each in value.items()]
        elif value is not None and value is not False:
            words.append(f"{option}={_spell(value)}")
    return words


def as_typed(path: Path) -> Path:
    """From the current folder, if it lies there. Messages name a file as it was given."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def ask(command: str, path: Path, options: Mapping[str, object]) -> dict[str, Any]:
    """What a command that reads a results file prints as JSON. It is called by a method of `Run`,
    so warnings point at the caller of that."""
    done = subprocess.run(
        [program.find(), command, "--json", *options_of(options), "--", as_typed(path)],
        env=environment(),
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        check=False,
    )
    if done.returncode != 0:
        raise ResultsError(done.stderr.strip().removeprefix("steptune: "))
    for line in done.stderr.splitlines():
        if (warning := line.removeprefix("steptune: warning: ")) != line:
            warnings.warn(warning, TuneWarning, stacklevel=3)
    printed: dict[str, Any] = json.loads(done.stdout)
    return printed
