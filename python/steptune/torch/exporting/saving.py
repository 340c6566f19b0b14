"""Lets a file be written and checked beside its place, and moves it there only when it is right."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import ExportError


def _destination(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if os.path.lexists(real) and not real.is_file():
        raise ExportError(f"{path} exists and is no regular file; choose another name")
    if not real.parent.is_dir():
        raise ExportError(f"there is no folder {real.parent}; create it first")
    if not os.access(real.parent, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise ExportError(f"{real} or its folder is read-only; choose another name")
    return real


def _replace(new: Path, old: Path) -> None:
    if old.exists():
        shutil.copymode(old, new)
    new.replace(old)


def _place_data(written: Path, model: Path, path: Path) -> None:
    """Readers look for external data beside the name that they were given, which may be a link."""
    data, link = _destination(model.parent / written.name), path.parent / written.name
    if os.path.lexists(link) and Path(os.path.realpath(link)) != data:
        raise ExportError(f"{link} would be taken for the weights of {model}; remove it first")
    with tempfile.TemporaryDirectory(prefix=".steptune-", dir=data.parent) as folder:
        moved = Path(shutil.move(written, folder))  # The data's folder may be on another disk.
        if not os.path.lexists(link) and Path(os.path.realpath(link)) != data:
            link.symlink_to(os.path.relpath(data, os.path.realpath(link.parent)))
        _replace(moved, data)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Where to write. After an exception nothing is left of it, and `path` is as it was."""
    model = _destination(path)
    with tempfile.TemporaryDirectory(prefix=".steptune-", dir=model.parent) as folder:
        draft = Path(folder, model.name)
        yield draft
        for data in set(draft.parent.iterdir()) - {draft}:
            _place_data(data, model, path)
        _replace(draft, model)
