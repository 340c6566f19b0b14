"""How the ranks start, and where none may."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Sequence

from steptune import TuneError

# The variables in which launchers count their processes.
SIZES = {
    "WORLD_SIZE": "torchrun",
    "OMPI_COMM_WORLD_SIZE": "mpirun",
    "PMI_SIZE": "mpiexec",
    "SLURM_STEP_NUM_TASKS": "srun",
}


def check_alone() -> None:
    if "STEPTUNE_IN_RUNNER" in os.environ:
        raise TuneError(
            "steptune.tune was called by the code that is being tuned; call it outside the setup "
            'function, and in a file that is imported, under `if __name__ == "__main__":`'
        )
    for variable, launcher in SIZES.items():
        size = os.environ.get(variable, "")
        is_shell = launcher == "srun" and "SLURM_PTY_PORT" in os.environ  # Of `srun --pty`.
        if size.isdigit() and int(size) > 1 and not is_shell:
            raise TuneError(
                f"{launcher} started {size} processes ({variable}={size}), and each would do the "
                "whole search; start this with plain python, and give steptune.tune "
                f"ranks_per_trial={size}, so that it starts the ranks itself"
            )


def launcher_words(
    launcher: str | Sequence[str] | None, ranks: int | None, ranks_per_trial: int
) -> list[str]:
    """What comes before the program on its command line."""
    if launcher is not None and ranks is not None:
        raise TuneError("a launcher says itself how many ranks it starts; leave out ranks")
    name, count = ("ranks_per_trial", ranks_per_trial) if ranks is None else ("ranks", ranks)
    if not str(count).isdigit() or int(count) < 1:
        raise TuneError(f"{name} must be a whole number from 1, not {count!r}")
    if launcher is None:  # Left to itself, mpirun would pin each of two ranks to one core.
        launcher = ["mpirun", "-np", str(count), "--bind-to", "none"] if int(count) > 1 else []
    words = shlex.split(launcher) if isinstance(launcher, str) else list(map(str, launcher))
    if words and not shutil.which(words[0]):
        raise TuneError(
            f"{words[0]} starts the ranks, but is not on PATH; install or load the MPI that "
            "steptune was built with, or name another launcher"
        )
    return words
