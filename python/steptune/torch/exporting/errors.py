"""How an export fails."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable

_PACKAGES = ("steptune", "torch", "onnx", "onnx_ir", "onnxscript")


class ExportError(RuntimeError):
    """The file would not train as the model does."""


def refusal(cause: str) -> ExportError:
    """For what no file can hold."""
    return ExportError(
        f"{cause}. To tune the model in PyTorch itself, with no file, use `steptune tune --torch`"
    )


def _is_machinery(filename: str) -> bool:
    """Whether the file is Python's, PyTorch's, the exporter's or this package's."""
    if filename.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in filename:
        return True
    packages = (getattr(sys.modules.get(name), "__path__", ()) for name in _PACKAGES)
    return filename.startswith(("<", *(folder + os.sep for each in packages for folder in each)))


def place_among(frames: Iterable[traceback.FrameSummary]) -> str:
    """As in " at model.py:12": the innermost frame that is the model's own code, if any is."""
    for frame in reversed(list(frames)):
        if not _is_machinery(frame.filename):
            return f" at {frame.filename}:{frame.lineno}"
    return ""
