"""steptune's Python side: `tune` searches for a plan, `load` reads a results file, and
`steptune.torch` works with PyTorch."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steptune.results import Run

__version__ = "0.1.0"

# Each imports its framework, which takes seconds and may not be installed.
_FRAMEWORKS = ("accelerate", "lightning", "torch", "transformers")


def __getattr__(name: str) -> Any:
    if name in _FRAMEWORKS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class ResultsError(ValueError):
    """A file that is foreign, damaged, or of a later format."""


class TuneError(RuntimeError):
    """The search failed, or its input was refused."""


class BudgetError(TuneError):
    """No plan fits. `smallest_bytes` is what the smallest needs, if that is known."""

    smallest_bytes: int | None = None


class TuneWarning(UserWarning):
    """What the program warns of."""


def tune(
    setup: Callable[[], object] | str,
    budget: str | float | Sequence[str | float] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    knobs: Mapping[str, object] | None = None,
    ranks: int | None = None,
    ranks_per_trial: int = 1,
    launcher: str | Sequence[str] | None = None,
    resume: bool = False,
    force: bool = False,
    progress: bool | None = None,
    **options: object,
) -> Run:
    """Finds the plan that makes a PyTorch training step fastest within a memory budget.

    Args:
        setup: Takes no arguments, and returns `model, (inputs, target), loss_function, optimizer`
            or a trainer. It runs in another process, on copies of whatever it uses, so your own
            objects do not change. It may also be given as "FILE:FUNCTION".
        budget: For each rank: "20GiB", "60%", a number of bytes, or a list of those. The default
            is the memory that is free.
        output: The results file, by default steptune.h5. If that exists, the results go to
            steptune-2.h5 and so on.
        knobs: The values to search, as in `{"compile": False, "microbatches": [1, 2]}`.
        ranks: How many processes mpirun starts. The default is `ranks_per_trial`.
        ranks_per_trial: How many of them train together, as your job will.
        launcher: The command that starts the ranks in place of mpirun, as in "srun -n 8".
        resume: Goes on with the search in `output`, or without that with the latest.
        force: Overwrites `output`.
        progress: Whether to show a bar. By default a terminal and a notebook get one.
        options: Any other option of `steptune tune --help`, as in `device="cpu"`, `clip_norm=1`,
            `accumulate=4` or `time_limit="10m"`.

    Returns:
        What `load` does. It prints as the answer, and goes wherever a plan does.

    Raises:
        BudgetError: No plan fits.
        TuneError: Any other failure, with the program's message.
    """
    from steptune.calling.launching import launcher_words
    from steptune.calling.tuning import search

    given = {"budget": budget, "set": knobs, "ranks_per_trial": ranks_per_trial}
    return search(
        setup,
        launcher_words(launcher, ranks, ranks_per_trial),
        output,
        {**given, "resume": resume, "force": force} | options,
        progress,
    )


def load(path: str | os.PathLike[str]) -> Run:
    """Reads what `steptune tune -o` wrote."""
    # Only now, since a training script or a runner may have neither pandas nor h5py.
    from steptune.results import Run

    return Run(path)
