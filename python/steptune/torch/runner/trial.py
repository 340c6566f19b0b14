"""A trial: the check, then timed steps, then the peak."""

from . import check
from .channel import Json
from .costs import Profiler, key_of
from .group import Group
from .profile import profile_step
from .step import Step


def run_trial(profiler: Profiler, plan: Json, request: Json, group: Group) -> Json:
    warmup, steps, cutoff_ms = request["warmup"], request["steps"], request.get("cutoff_ms") or 0
    reply: Json = {}
    taken: list[Step] = []
    with profiler.bench.running(plan) as stepper:
        if request.get("check") is not None:
            exact = check.is_exact(plan)
            reply["fingerprint"] = check.checked_steps(stepper, group, exact)
            draws = not exact and profiler.bench.survey.random_modules
            if draws and (fault := check.redraws(stepper)):
                reply |= {"verdict": "wrong", "message": fault}
            stepper.restart()
        if plan.get("compile"):
            stepper.step(group=group)
            stepper.restart()
        while len(taken) < warmup + steps:
            taken.append(stepper.step(group=group))
            is_first_timed = len(taken) == warmup + 1 and group.size == 1
            if is_first_timed and 0 < cutoff_ms < sum(taken[-1].phase_ms):
                break
        # Metering slows a step down, so it has one of its own, once for each plan.
        if key_of(plan) not in profiler.known:
            if not taken:
                stepper.warm_up()
            profiler.known[key_of(plan)] = profile_step(stepper)
    return reply | {
        "phase_ms": [[*step.phase_ms, 0, step.communication_ms] for step in taken[warmup:]],
        "losses": [step.loss for step in taken],
        "measured_peak_bytes": profiler.known[key_of(plan)].peak_bytes,
    }
