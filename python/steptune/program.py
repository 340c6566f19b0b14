"""Finds the program `steptune`."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import steptune


class ProgramError(RuntimeError):
    """The program is not installed, or cannot start on this machine."""


def find() -> Path:
    """The program that was installed with this package, else $STEPTUNE_PROGRAM, else PATH's."""
    # An editable install has two folders: the source, and what was built from it.
    for folder in steptune.__path__:
        if (own := Path(folder, "bin", "steptune")).is_file():
            return own
    named = os.environ.get("STEPTUNE_PROGRAM")
    if found := shutil.which(named or "steptune"):
        return Path(found).absolute()
    if named:
        raise ProgramError(f"STEPTUNE_PROGRAM is {named}, which is not a program")
    raise ProgramError(
        f"the package in {steptune.__path__[0]} came without the program, and there is no steptune "
        "on PATH; run `pip install .` in the root of the source tree, or set STEPTUNE_PROGRAM"
    )
