"""The answer to "fit", which comes without an "open" before it."""

import gc

import torch

from ....plan import Plan
from ...channel import DeclinedError, Expect, Json
from ...faults import blaming
from ...step import FIRST_STEP_SECONDS
from ...user.workload import Finder, Loop
from .. import gpu
from ..predictor import Predictor
from ..tracing import Setting
from .candidates import Candidates
from .table import Table
from .workload import PhantomWorkload


def answer_fit(request: Json, source: str, find: Finder, expect: Expect) -> Json:
    """`source` is the user's FILE:FUNCTION, or the operand of --hf."""
    device, is_hf = request.get("device") or "cuda", bool(request.get("hf"))
    # Some of a CPU's kernels have a buffer for each thread.
    torch.set_num_threads(request.get("threads") or 1)
    loop = Loop(float(request.get("clip_norm") or 0), request.get("accumulate") or 1)
    expect(FIRST_STEP_SECONDS)
    with blaming(source):
        workload = PhantomWorkload(source, find, int(request.get("seed") or "0", 16), loop)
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
        "parameters": sum(each.numel() for each in predictor.weights),
        "trained_parameters": sum(each.numel() for each in predictor.weights if each.requires_grad),
        "device": device,
        "unmeasured": list(gpu.UNMEASURED) if device == "cuda" else [],
        "notices": notices,
        "skipped": [each for table in tables for each in table.skipped],
        "rows": [table.describe(row) for table in tables for row in table.rows],
    }
