"""How an export fails."""

import os
import sysconfig
import traceback
from collections.abc import Iterable

import torch


class ExportError(RuntimeError):
    """The file would not train as the model does."""


def refusal(cause: str) -> ExportError:
    """For what no file can hold."""
    return ExportError(
        f"{cause}. To tune the model in PyTorch itself, with no file, use `steptune tune --torch`"
    )


def place_among(frames: Iterable[traceback.FrameSummary]) -> str:
    """As in " at model.py:12": the innermost frame that is the model's own code, if any is."""

    steptune = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    others = (os.path.dirname(torch.__file__) + os.sep, steptune + os.sep, "<")
    standard = sysconfig.get_path("stdlib") + os.sep
    place = ""
    for frame in frames:
        is_standard = frame.filename.startswith(standard) and "-packages" not in frame.filename
        if not frame.filename.startswith(others) and not is_standard:
            place = f" at {frame.filename}:{frame.lineno}"
    return place
