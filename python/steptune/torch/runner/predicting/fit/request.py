"""The answer to "fit", which comes without an "open" before it."""

import gc
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ....plan import Plan
from ...channel import DeclinedError, Expect, Json
from ...faults import blaming
from ...step import FIRST_STEP_SECONDS
from ...user.training import Loop
from ...user.workload import Finder
from .. import gpu
from ..layouts.fsdp import shard_shape
from ..predictor import Predictor
from ..tracing import Setting
from .candidates import Candidates
from .table import Table
from .workload import PhantomWorkload

MOST_PADDING = 1.25  # Of the weights' size, before it is worth a notice.


def _padding_notices(weights: Sequence[Tensor], tables: Sequence[Table]) -> Iterator[str]:
    """The weights of a mixture of experts may have one row for each expert."""
    plans = (row.plan for table in tables for row in table.rows if row.plan.shards_weights)
    whole = sum(each.numel() for each in weights)
    for shards in sorted({plan.shard_ranks or plan.ranks for plan in plans}):
        padded = shards * sum(math.prod(shard_shape(each, shards)) for each in weights)
        if padded > MOST_PADDING * whole:
            yield (
                f"FSDP pads each weight's first axis to a multiple of {shards} ranks, which makes "
                f"this model {padded / whole:.1f} times as large; try --set shard_ranks=N"
            )


def answer_fit(request: Json, source: str, find: Finder, expect: Expect) -> Json:
    """`source` is the user's FILE:FUNCTION, or the operand of --hf."""
    device, is_hf = request.get("device") or "cuda", bool(request.get("hf"))
    torch.set_num_threads(1)  # Some of a CPU's kernels have a buffer for each thread.
    seed, most_ranks = int(request.get("seed") or "0", 16), max(request["group_sizes"])
    expect(FIRST_STEP_SECONDS)
    with blaming(source):
        workload = PhantomWorkload(source, find, seed, Loop.of(request), most_ranks, expect)
        loop = workload.loop
        gc.freeze()  # Traces make many objects, and no collection need go through all of PyTorch.
        predictor = Predictor(
            workload.model, workload.batch, workload.loss, workload.optimizer, loop, device, expect
        )
        try:
            notices = [
                f"{source}: the model {each}" for each in sorted(predictor.trace({}).guesses)
            ]
        except DeclinedError:  # Once more, so that an error of the user's own shows as it is.
            predictor.tracer.trace(Setting(Plan()), None)
            raise
    if workload.woken_modules:
        notices.append(f"{source}: the model came in inference mode, and is taken to be training")
    candidates = Candidates(predictor, request.get("listed") or {})
    tables = [Table(candidates, ranks, request["budget_bytes"]) for ranks in request["group_sizes"]]
    return {
        "workload": source if is_hf else workload.path.stem,
        "batch": predictor.timelines.size * loop.accumulate,
        "accumulate": loop.accumulate,
        "parameters": sum(each.numel() for each in predictor.weights),
        "trained_parameters": sum(each.numel() for each in predictor.weights if each.requires_grad),
        "device": device,
        "unmeasured": list(gpu.UNMEASURED) if device == "cuda" else [],
        "notices": [
            *workload.training.warnings,
            *notices,
            *_padding_notices(predictor.weights, tables),
        ],
        "skipped": [each for table in tables for each in table.skipped],
        "rows": [table.describe(row) for table in tables for row in table.rows],
    }
