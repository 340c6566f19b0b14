"""Exports a model to ONNX as it trains, and checks the file against autograd.

In order: `reference` runs the model, `tracing` traces it with `stops`, `mending` completes the
graph, `saving` stages the file, and `comparing` differentiates what `graph` reads back from it.
"""

import os
from pathlib import Path
from typing import Any

from torch import nn

from .comparing import compare, first_conditions
from .errors import ExportError
from .graph import Graph
from .mending import mend
from .reference import Observation, check_model, run_model
from .saving import staged
from .shielding import Example
from .tracing import trace

__all__ = ["ExportError", "export"]


def _write(model: nn.Module, example: Example, seen: Observation, path: Path) -> None:
    program = trace(model, example, seen)
    mend(program, model, seen)
    program.save(path)


def export(model: nn.Module, example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Writes `model`, in the mode that it is in, for the shapes of `example_inputs`.

    These are a tensor, a tuple of arguments or a dict of keyword arguments. The model is left as it
    was. If the file would not give autograd's gradients, this raises `ExportError` and writes
    nothing.
    """
    example, seen = Example.of(example_inputs), Observation()
    try:
        check_model(model)
        with staged(Path(path)) as draft:
            run_model(model, first_conditions(model, example), seen)
            _write(model, example, seen, draft)
            compare(Graph(draft, model), model, example, seen)
    except ExportError as error:
        raise ExportError(f"{path} was not written: {error}") from None
