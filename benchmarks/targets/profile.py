"""The share of a step that each kind of kernel takes, from `steptune run --trace`."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from common import STEPTUNE, run_json
from targets.sides import on_one_core, run_options

# The first that matches the start of a kernel's name. Fused work counts as its first operation.
KINDS = {
    "Matmul, with what is fused into it": r"matmul|linear|\w*project",
    "Attention": r"attention",
    "Convolution": r"\w*conv",
    "Norms": r"\w*norm|running_average",
    "Softmax and loss": r"\w*softmax|\w*cross_entropy|mse",
    "Optimizer": r"adamw|sgd",
    "Pools and reductions": r"\w*pool|reduce",
    "Copies and indexing": r"copy|concat|gather|scatter|pad|fill",
    "Elementwise and the rest": r"",
}


def shares_of(arguments: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        options = ["--warmup", "0", "--steps", "1", "--trace", str(trace), "--json"]
        run_json(on_one_core([STEPTUNE, "run", *arguments, *run_options(1), *options]))
        events = json.loads(trace.read_text())["traceEvents"]
    nanoseconds: Counter[str] = Counter()
    for event in events:
        if event["ph"] == "X" and event["cat"] != "phase":
            kind = next(kind for kind, start in KINDS.items() if re.match(start, event["name"]))
            nanoseconds[kind] += round(1e3 * event["dur"])
    return {kind: part / nanoseconds.total() for kind, part in nanoseconds.items()}
