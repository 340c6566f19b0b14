"""The answer to each request of docs/reference/runners.md."""

import functools
import gc
import math
import os
from collections.abc import Callable

import torch

from .. import private
from ..spill import fault_of
from . import check, flow, given
from .channel import DeclinedError, Expect, Json, UserError
from .devices.device import Cpu, Device
from .devices.gpu import Gpu
from .digests import digests
from .faults import blaming
from .parallel.group import Group
from .parallel.world import World
from .planner import Planner, offered_knobs
from .step import EAGER, FIRST_STEP_SECONDS, Bench
from .trial import run_trial
from .user.huggingface import causal_model
from .user.recipe import recipe
from .user.script import import_function
from .user.survey import Survey
from .user.training import Loop
from .user.workload import Finder, Workload

PROTOCOL_VERSION = 1

NO_ROOM_ALONE = (
    "one process cannot train this model on this device, so plans are checked against "
    "sharding=zero3, in the plainest way that fits"
)


def path_of(value: str | list[int]) -> str:
    return value if isinstance(value, str) else os.fsdecode(bytes(value))


def group_of(request: Json) -> Group:
    return Group(**(request.get("group") or {}))


def finder_of(request: Json) -> Finder:
    if not request.get("hf"):
        return import_function
    return functools.partial(
        causal_model, dims=request.get("dims") or (), lora=request.get("lora") or 0
    )


def warnings_about(bench: Bench) -> list[str]:
    workload, folder = bench.workload, bench.offload_folder
    source = workload.source
    warnings = [f"{source}: {each}" for each in workload.training.warnings]
    if not bench.survey.blocks:
        warnings.append(
            f"{source}: the model has no repeated modules to checkpoint or offload, so only "
            "checkpoint=solver, microbatches and the compiler can save memory; to change that, "
            "group its layers into several modules of one class"
        )
    if workload.woken_modules:
        warnings.append(
            f"{source}: the model came in inference mode, and is measured in training mode; "
            "call model.train() before your loop"
        )
    if folder and not workload.device.is_gpu and (fault := fault_of(folder)):
        warnings.append(
            f"nothing is offloaded to --swap-dir {folder}: {fault}; name a folder on a disk "
            "that you may write to"
        )
    norms = (each for each in workload.model.modules() if isinstance(each, private.BatchNorm))
    if workload.ranks > 1 and any(each.training for each in norms):
        warnings.append(
            f"{source}: batch norm takes its statistics from each rank's own batch, as under "
            "DistributedDataParallel, and plans are checked against that"
        )
    return warnings


def open_device(kind: str, threads: int, host_rank: int) -> Device:
    torch.set_num_threads(threads or len(os.sched_getaffinity(0)))
    if kind != "cpu" and torch.cuda.is_available():
        return Gpu(host_rank)
    if kind not in ("auto", "cpu"):
        raise UserError(f"PyTorch {torch.__version__} finds no {kind} device; try --device cpu")
    return Cpu()


class Server:
    bench: Bench
    planner: Planner

    def __init__(self, expect: Expect) -> None:
        self.expect = expect

    def answer(self, request: Json) -> Json:
        answers: dict[str, Callable[[Json], Json]] = {
            "open": self.open,
            "plan": self.plan,
            "reference": self.reference,
            "trial": self.trial,
            "probe": self.probe,
            "quality": self.quality,
            "fit": self.fit,
        }
        if request["request"] not in answers:
            raise DeclinedError(f'the PyTorch runner has no "{request["request"]}"')
        if "room_bytes" in request:
            self.bench.workload.device.room_bytes = request["room_bytes"]
        return answers[request["request"]](request)

    def open(self, request: Json) -> Json:
        gc.freeze()  # On a GPU each reset collects garbage, and need not go through all of PyTorch.
        source = path_of(request["model"])
        device = open_device(
            request.get("device") or "auto", request.get("threads", 0), request.get("host_rank", 0)
        )
        folder = path_of(request.get("swap_folder") or "") or None
        seed = int(request.get("seed", "0"), 16)
        self.expect(FIRST_STEP_SECONDS)
        with blaming(source):
            workload = Workload(
                source,
                finder_of(request),
                device,
                seed,
                Loop.of(request),
                request.get("ranks") or 1,
                self.expect,
            )
            self.expect(FIRST_STEP_SECONDS)
            self.bench = Bench(workload, Survey(workload), self.expect, World(device), folder)
            fingerprint = workload.fingerprint(recipe(self.bench.survey))
            batches = request.get("digest_batches") if request.get("check_data") else 0
            contents = digests(workload, batches, self.expect) if batches else {}
        self.planner = Planner(self.bench, (request.get("listed") or {}).get("precision", ()))
        gc.freeze()  # Nor must a collection spoil a step's time.
        return (
            device.describe()
            | contents
            | {
                "version": PROTOCOL_VERSION,
                "runner": "pytorch",
                "knobs": offered_knobs(self.bench, self.planner.chunking),
                "workload": source if request.get("hf") else workload.path.stem,
                "batch": workload.size * workload.loop.accumulate,
                "fingerprint": fingerprint,
                "libraries": f"PyTorch {torch.__version__}",
                "threads": torch.get_num_threads(),
                "held_bytes": workload.held_bytes(),
                "warnings": warnings_about(self.bench),
                "has_validation": workload.validation_batches is not None,
                "groups": True,
            }
        )

    def fit(self, request: Json) -> Json:
        from .predicting.fit.request import answer_fit  # No other request needs all of that.

        source = path_of(request.get("hf") or request["model"])
        return answer_fit(request, source, finder_of(request), self.expect)

    def plan(self, request: Json) -> Json:
        reply = self.planner.describe(self.planner.outlook(request))
        if (file := request.get("file")) is None:
            return reply
        notices = given.loop_differences(file, self.bench.workload.loop)
        return reply | {"candidate": given.candidate_of(file), "notices": notices}

    def reference(self, request: Json) -> Json:
        exact, perturbation = bool(request.get("exact")), request["perturbation"]
        plan = self.planner.plan(request) | EAGER | given.rounding_of(request.get("checks_file"))
        group, notices = group_of(request), []
        least = check.least_tolerance(self.bench, plan, exact)
        if self.bench.workload.ranks > 1:
            plan = self.planner.foresight.reference(plan, request.get("budget_bytes") or math.inf)
            notices = [NO_ROOM_ALONE] if plan.get("sharding") else []
        if group.rank > 0 and not plan.get("sharding"):  # Only the first rank's reply counts.
            return {"fingerprint": {"nothing": check.NOTHING}}
        with self.bench.running(plan, group) as stepper:
            fingerprint = check.checked_steps(stepper, exact, perturbation)
        return {"fingerprint": fingerprint, "least_tolerance": least, "notices": notices}

    def trial(self, request: Json) -> Json:
        return run_trial(
            self.planner.profiler, self.planner.plan(request), request, group_of(request)
        )

    def probe(self, request: Json) -> Json:
        plan = self.planner.plan(request)
        return flow.probe(self.bench, plan, request["steps"], group_of(request))

    def quality(self, request: Json) -> Json:
        return flow.quality(
            self.bench, self.planner.plan(request), request["steps"], group_of(request)
        )
