"""A trial: the check, the timed steps and the peak."""

import math

from . import check
from .channel import Json
from .costs import Profiler, key_of
from .group import Group
from .profile import profile_afresh, profile_step
from .settling import Run


def run_trial(profiler: Profiler, plan: Json, request: Json, group: Group) -> Json:
    warmup, steps, cutoff_ms = request["warmup"], request["steps"], request.get("cutoff_ms") or 0
    device, key = profiler.bench.workload.device, key_of(plan)
    reply: Json = {}
    with profiler.bench.running(plan) as stepper:
        if request.get("check") is not None:
            exact = check.is_exact(plan)
            reply["fingerprint"] = check.checked_steps(stepper, group, exact)
            draws = not exact and profiler.bench.survey.random_modules
            if draws and (fault := check.redraws(stepper)):
                reply |= {"verdict": "wrong", "message": fault}
        # On a GPU this comes first, since it also has the libraries choose and load their kernels.
        if device.is_gpu and key not in profiler.known:
            stepper.restart()
            profiler.known[key] = profile_afresh(stepper)
        run = Run(stepper, group)
        for step in run.times(warmup, steps):
            if len(run.timed) == 1 and group.size == 1 and 0 < cutoff_ms < sum(step.phase_ms):
                break
        if request.get("must_stay_finite") and not any(math.isinf(s.loss) for s in run.taken):
            weights = stepper.workload.trained().values()
            reply["stayed_finite"] = all(weight.isfinite().all() for weight in weights)
        # Metering slows a step down, so it has one of its own, once for each plan.
        if key not in profiler.known:
            if not run.taken:
                stepper.warm_up()
            profiler.known[key] = profile_step(stepper)
        peak_bytes = max(profiler.known[key].peak_bytes, device.reserved_peak_bytes())
    return reply | {
        "phase_ms": [[*step.phase_ms, 0, step.communication_ms] for step in run.timed],
        # Of as many steps as were asked for, so that the last is the same however long it warmed.
        "losses": [step.loss for step in run.taken[: warmup + len(run.timed)]],
        "measured_peak_bytes": peak_bytes,
    }
