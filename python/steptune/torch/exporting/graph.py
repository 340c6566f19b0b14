"""Reads a written file back, and runs it in PyTorch so that autograd can differentiate it."""

import math
import re
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .errors import ExportError, place_among, refusal
from .marks import DOMAIN, STOP
from .mending import REQUIRES_GRAD
from .operators import DTYPES, OPERATORS

_STACK = "pkg.torch.onnx.stack_trace"

# The inputs that steptune must know before the model runs, since they decide a shape or a branch.
_DECIDING = {
    **dict.fromkeys(("NonZero", "Unique", "ConstantOfShape", "If"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "Reshape", "Tile", "TopK", "Pad", "OneHot"), (1,)),
    **dict.fromkeys(("Split", "SplitToSequence", "SequenceAt", "Squeeze", "Unsqueeze"), (1,)),
    "Trilu": (1,), "Loop": (0, 1), "Range": (0, 1, 2), "Resize": (2, 3), "Slice": (1, 2, 3, 4),
}  # fmt: skip
_RANDOM = ("Random", "Bernoulli", "Dropout", "Multinomial")


@dataclass
class Node:
    operator: str
    inputs: list[str]  # "" where one is left out.
    outputs: list[str]
    attributes: dict[str, Any]
    place: str  # In the model's code.

    @property
    def bodies(self) -> list["Body"]:
        return [each for each in self.attributes.values() if isinstance(each, Body)]

    @property
    def reads(self) -> set[str]:
        """With what its subgraphs use."""
        inner = [body.outputs for body in self.bodies]
        inner += [list(node.reads) for body in self.bodies for node in body.nodes]
        return set(self.inputs).union(*inner)


@dataclass
class Body:
    inputs: list[str]
    nodes: list[Node]
    outputs: list[str]


def _tensor(stored: Any, device: torch.device) -> Tensor:
    dtype, shape = DTYPES[stored.dtype], stored.shape.numpy()
    if not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.frombuffer(bytearray(stored.tobytes()), dtype=dtype).view(shape).to(device)


def _read_node(node: Any, device: torch.device) -> Node:
    from onnxscript import ir

    attributes = {}
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR:
            attributes[name] = _tensor(attribute.value, device)
        elif attribute.type == ir.AttributeType.GRAPH:
            attributes[name] = _read_body(attribute.value, device)
        else:
            attributes[name] = attribute.value
    lines = re.findall(r'File "(.*)", line (\d+)', node.metadata_props.get(_STACK, ""))
    frames = (traceback.FrameSummary(file, int(n), "", lookup_line=False) for file, n in lines)
    return Node(
        f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        [each.name if each else "" for each in node.inputs],
        [each.name for each in node.outputs],
        attributes,
        place_among(frames),
    )


def _read_body(graph: Any, device: torch.device) -> Body:
    nodes = [_read_node(node, device) for node in graph]
    return Body([each.name for each in graph.inputs], nodes, [each.name for each in graph.outputs])


def _needed_for(names: Iterable[str], nodes: Sequence[Node]) -> list[Node]:
    wanted, needed = set(names), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            needed.append(node)
            wanted |= node.reads - {""}
    return needed[::-1]


def _find_obstacle(nodes: Iterable[Node], varying: set[str]) -> str | None:
    """Why steptune cannot run these nodes. `varying` are the values that may differ by step."""
    for node in nodes:
        places = _DECIDING.get(node.operator, ())
        if node.attributes.get("reduction") in ("mul", "max", "min"):  # Of a scatter.
            places = (1,)
        if any(name in varying for number, name in enumerate(node.inputs) if number in places):
            return (
                f"a shape or a branch{node.place} is data-dependent ({node.operator}), as in a "
                "mixture of experts"
            )
        if node.operator not in OPERATORS and node.operator not in ("If", "Loop"):
            return f"the model needs the operator {node.operator}{node.place}, which steptune lacks"
        for body in node.bodies:
            if obstacle := _find_obstacle(body.nodes, varying):
                return obstacle
        reads = {node.inputs[0]} if node.operator == "CastLike" else node.reads
        takes_values = node.operator not in ("Shape", "Size", "EyeLike", "SequenceLength")
        if node.operator.startswith(_RANDOM) or (takes_values and reads & varying):
            varying.update(name for name in node.outputs if name)
    return None


def _run_body(body: Body, inputs: Sequence[Any], outer: dict[str, Any]) -> list[Any]:
    values = outer | dict(zip(body.inputs, inputs, strict=True))
    for node in body.nodes:
        _run_node(node, values)
    return [values[name] for name in body.outputs]


def _run_loop(body: Body, inputs: Sequence[Any], values: dict[str, Any]) -> tuple[Any, ...]:
    trips, goes_on, *carried = inputs
    goes_on = torch.tensor(True) if goes_on is None else goes_on
    scanned: list[list[Tensor]] = []
    while goes_on and (trips is None or len(scanned) < trips):
        goes_on, *rest = _run_body(body, [torch.tensor(len(scanned)), goes_on, *carried], values)
        scanned.append(rest[len(carried) :])
        carried = rest[: len(carried)]
    return (*carried, *map(torch.stack, zip(*scanned, strict=True)))


def _run_node(node: Node, values: dict[str, Any]) -> None:
    inputs = [values[name] if name else None for name in node.inputs]
    if node.operator == "If":
        branch = node.attributes["then_branch" if inputs[0] else "else_branch"]
        results = tuple(_run_body(branch, [], values))
    elif node.operator == "Loop":
        results = _run_loop(node.attributes["body"], inputs, values)
    else:
        try:
            results = OPERATORS[node.operator](*inputs, **node.attributes)
        except (NotImplementedError, TypeError, ValueError, IndexError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
            raise refusal(f"the file's {node.operator}{node.place} cannot run: {cause}") from None
    results = results if isinstance(results, tuple) else (results,)
    values.update(zip(node.outputs, results, strict=False))


class Graph:
    """The file's parameters are checked against the model's and then dropped, to save memory."""

    def __init__(self, path: Path, model: nn.Module) -> None:
        from onnxscript import ir

        file = ir.load(path)
        file.functions.pop((DOMAIN, STOP, ""), None)
        ir.passes.common.InlinePass()(file)
        parameters = dict(model.named_parameters())
        self._device = next((each.device for each in parameters.values()), torch.device("cpu"))
        self.constants: dict[str, Tensor] = {}
        self.trained: set[str] = set()
        for name, value in file.graph.initializers.items():
            stored = _tensor(value.const_value, self._device)
            if name not in parameters:
                self.constants[name] = stored
                continue
            if not torch.allclose(stored, parameters[name].to(self._device), 0, 0, equal_nan=True):
                raise ExportError(f'parameter "{name}" has other values in the file')
            if value.metadata_props.get(REQUIRES_GRAD) != "False":
                self.trained.add(name)
        body = _read_body(file.graph, self._device)
        self._inputs = body.inputs
        self.outputs: dict[int, str] = {}  # The first, and the others that steptune can compute.
        for number, name in enumerate(body.outputs):
            needed = _needed_for([name], body.nodes)
            obstacle = _find_obstacle(needed, {*body.inputs, *self.trained})
            if obstacle and number == 0:
                raise refusal(obstacle)
            if not obstacle:
                self.outputs[number] = name
        self._nodes = _needed_for(self.outputs.values(), body.nodes)

    def run(self, inputs: Sequence[Tensor], values: dict[str, Any]) -> dict[int, Tensor]:
        """The file spells out what PyTorch fuses, such as attention, and would keep more for the
        backward pass than the model does. So stretches of it are recomputed there."""
        values = values | dict(zip(self._inputs, inputs, strict=True))
        last_read = {name: n for n, node in enumerate(self._nodes) for name in node.reads}
        last_read |= dict.fromkeys(self.outputs.values(), len(self._nodes))

        def run_stretch(first: int, end: int, known: dict[str, Any]) -> dict[str, Any]:
            known = dict(known)
            with torch.device(self._device):
                for n, node in enumerate(self._nodes[first:end], first):
                    _run_node(node, known)
                    for name in (*node.reads, *node.outputs):
                        if last_read.get(name, n) <= n:
                            known.pop(name, None)
            return known

        length = 4 * math.isqrt(len(self._nodes)) + 1
        for first in range(0, len(self._nodes), length):
            values = checkpoint(run_stretch, first, first + length, values, use_reentrant=False)
        return {number: values[name] for number, name in self.outputs.items()}
