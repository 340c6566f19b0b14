"""The answer to each request of docs/runners.md."""

import gc
import os
from collections.abc import Callable

import torch

from ..spill import fault_of
from . import check, flow, given
from .channel import DeclinedError, Expect, Json, UserError
from .devices.device import Cpu, Device
from .devices.gpu import Gpu
from .digests import digests
from .faults import blaming
from .group import Group
from .planner import Planner, offered_knobs
from .predicting.fit.request import answer_fit
from .step import EAGER, FIRST_STEP_SECONDS, Bench
from .trial import run_trial
from .user.recipe import recipe
from .user.survey import Survey
from .user.workload import Loop, Workload

PROTOCOL_VERSION = 1


def path_of(value: str | list[int]) -> str:
    return value if isinstance(value, str) else os.fsdecode(bytes(value))


def group_of(request: Json) -> Group:
    return Group(**(request.get("group") or {}))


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
            "fit": lambda r: answer_fit(r, path_of(r.get("hf") or r["model"]), self.expect),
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
        loop = Loop(float(request.get("clip_norm") or 0), request.get("accumulate") or 1)
        self.expect(FIRST_STEP_SECONDS)
        with blaming(source):
            workload = Workload(source, device, int(request.get("seed", "0"), 16), loop)
            self.expect(FIRST_STEP_SECONDS)
            self.bench = Bench(workload, Survey(workload), self.expect, folder)
            fingerprint = workload.fingerprint(recipe(self.bench.survey))
            batches = request.get("digest_batches") if request.get("check_data") else 0
            contents = digests(workload, batches, self.expect) if batches else {}
        self.planner = Planner(self.bench, (request.get("listed") or {}).get("precision", ()))
        gc.freeze()  # Nor must a collection spoil a step's time.
        warnings = []
        if not self.bench.survey.blocks:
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
        if folder and not device.is_gpu and (fault := fault_of(folder)):
            warnings.append(
                f"nothing is offloaded to --swap-dir {folder}: {fault}; name a folder on a disk "
                "that you may write to"
            )
        return (
            device.describe()
            | contents
            | {
                "version": PROTOCOL_VERSION,
                "runner": "pytorch",
                "knobs": offered_knobs(self.bench, self.planner.chunking),
                "workload": workload.path.stem,
                "batch": workload.size * loop.accumulate,
                "fingerprint": fingerprint,
                "libraries": f"PyTorch {torch.__version__}",
                "threads": torch.get_num_threads(),
                "held_bytes": workload.resident_bytes()["parameters"],
                "warnings": warnings,
                "has_validation": workload.validation_batches is not None,
                "groups": True,
            }
        )

    def plan_for(self, request: Json) -> Json:
        """For steps that update the weights."""
        plan = self.planner.plan(request)
        ranks = max(request.get("ranks", 1), group_of(request).size)
        if ranks > 1 and plan.get("optimizer_in_backward"):
            raise DeclinedError("optimizer_in_backward would update before the ranks average")
        return plan

    def plan(self, request: Json) -> Json:
        self.plan_for(request)
        reply = self.planner.describe(self.planner.outlook(request))
        if (file := request.get("file")) is None:
            return reply
        notices = given.loop_differences(file, self.bench.workload.loop)
        reply["file"] = reply["file"] | {"loop": self.bench.workload.describe_loop()}
        return reply | {"candidate": given.candidate_of(file), "notices": notices}

    def reference(self, request: Json) -> Json:
        exact, perturbation = bool(request.get("exact")), request["perturbation"]
        plan = self.plan_for(request) | EAGER | given.rounding_of(request.get("checks_file"))
        with self.bench.running(plan) as stepper:
            fingerprint = check.checked_steps(stepper, group_of(request), exact, perturbation)
        least = check.least_tolerance(self.bench, plan, exact)
        return {"fingerprint": fingerprint, "least_tolerance": least}

    def trial(self, request: Json) -> Json:
        return run_trial(self.planner.profiler, self.plan_for(request), request, group_of(request))

    def probe(self, request: Json) -> Json:
        plan = self.planner.plan(request)
        return flow.probe(self.bench, plan, request["steps"], group_of(request))

    def quality(self, request: Json) -> Json:
        return flow.quality(self.bench, self.plan_for(request), request["steps"], group_of(request))
