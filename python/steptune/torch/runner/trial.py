"""A trial: the check, the timed steps and the peak."""

import math

from ..sharding.shards import whole
from . import check
from .channel import Json
from .costs import Profiler, key_of
from .parallel.group import Group
from .profile import profile_afresh, profile_step
from .settling import Run


def run_trial(profiler: Profiler, plan: Json, request: Json, group: Group) -> Json:
    warmup, steps, cutoff_ms = request["warmup"], request["steps"], request.get("cutoff_ms") or 0
    device, key = profiler.bench.workload.device, key_of(plan)
    # What the planner has profiled for a group was only rehearsed.
    known = profiler.known if group.size == 1 else profiler.known_in_group
    reply: Json = {}
    with profiler.bench.running(plan, group) as stepper:
        (is_new,) = group.anywhere([key not in known])
        if request.get("check") is not None:
            exact = check.is_exact(plan)
            reply["fingerprint"] = check.checked_steps(stepper, exact)
            draws = not exact and profiler.bench.survey.random_modules
            if draws and (fault := check.redraws(stepper)):
                reply |= {"verdict": "wrong", "message": fault}
        # On a GPU this comes first, since it also has the libraries choose and load their kernels.
        if device.is_gpu and is_new:
            stepper.restart()
            known[key] = profile_afresh(stepper)
        run = Run(stepper)
        for step in run.times(warmup, steps):
            if len(run.timed) == 1 and group.size == 1 and 0 < cutoff_ms < sum(step.phase_ms):
                break
        if request.get("must_stay_finite") and not any(math.isinf(s.loss) for s in run.taken):
            weights = stepper.workload.trained().values()
            reply["stayed_finite"] = all(whole(weight).isfinite().all() for weight in weights)
        # Metering slows a step down, so it has one of its own, once for each plan.
        if is_new and not device.is_gpu:
            if not run.taken:
                stepper.warm_up()
            known[key] = profile_step(stepper)
        peak_bytes = max(known[key].peak_bytes, device.reserved_peak_bytes())
    return reply | {
        "phase_ms": [[*step.phase_ms, 0, step.communication_ms] for step in run.timed],
        # Of as many steps as were asked for, so that the last is the same however long it warmed.
        "losses": [step.loss for step in run.taken[: warmup + len(run.timed)]],
        "measured_peak_bytes": peak_bytes,
    }
