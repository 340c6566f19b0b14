"""Names the results file, so that a second call never loses what the first has found."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

USUAL = Path("steptune.h5")


def _series(first: Path) -> Iterator[Path]:
    yield first
    for number in itertools.count(2):
        yield first.with_stem(f"{first.stem}-{number}")


def is_taken(path: Path) -> bool:
    """A run that was killed may have left only its journal."""
    return path.exists() or Path(f"{path.resolve()}.journal").exists()


def choose_output(given: str | os.PathLike[str] | None, resume: bool, force: bool) -> Path:
    first = USUAL if given is None else Path(given)
    if given is not None and (resume or force or first.is_dir()):
        return first
    taken = list(itertools.takewhile(is_taken, _series(first)))
    return taken[-1] if resume and taken else next(p for p in _series(first) if p not in taken)
