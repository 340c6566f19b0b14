"""The figures of a plan, for the results."""

import torch

from ..plan import Plan
from .aiming import Outlook
from .channel import Json
from .costs import KEEP, OFFLOAD, WHOLE, Costs
from .description import describe_plan
from .step import Bench


def _swapped_bytes(plan: Json, eager: Costs | None) -> int:
    """What the offloaded blocks would hold if they were kept, where that has been profiled."""
    if not eager or OFFLOAD not in eager.sources:
        return 0
    return sum(
        max(0, eager.cost(i, KEEP).held_bytes - eager.cost(i, OFFLOAD).held_bytes)
        for i, block in enumerate(eager.blocks)
        if block in plan.get(OFFLOAD, ())
    )


def _sparsity(bench: Bench, outlook: Outlook) -> float:
    plan = outlook.plan
    if not plan.get("pruning") or not outlook.step_ms:  # A plan that is only predicted has no time.
        return 0
    with bench.running(plan):
        weights = [
            weight
            for layer in bench.workload.model.modules()
            if not isinstance(layer, torch.nn.Embedding)
            for weight in layer.parameters(recurse=False)
            if weight.ndim > 1
        ]
        zeros = sum(int((weight == 0).sum()) for weight in weights)
        return zeros / max(1, sum(weight.numel() for weight in weights))


def summarise(bench: Bench, outlook: Outlook, eager: Costs | None) -> Json:
    """`eager` are the blocks' costs under the plan's other settings, if they are known."""
    plan, survey, workload = outlook.plan, bench.survey, bench.workload
    modules = dict(workload.model.named_modules(remove_duplicate=False))
    resident, batches = outlook.resident_bytes, workload.loop.accumulate
    recomputed = sum(survey.flops.get(modules[name], 0) for name in plan.get(WHOLE, ()))
    return {
        "description": describe_plan(Plan.from_dict(plan), survey.blocks),
        "planned_peak_bytes": outlook.peak_bytes,
        "predicted_ms": outlook.step_ms,
        "lower_bound_bytes": sum(resident.values()),
        "persistent_bytes": resident["parameters"] + resident["optimizer_state"],
        "trained_parameters": sum(p.numel() for p in workload.trained().values()),
        "flops": batches * (survey.forward_flops + survey.backward_flops),
        "recomputed_flops": batches * recomputed + outlook.recomputed_flops,
        "swapped_bytes": _swapped_bytes(plan, eager),
        "sparsity": _sparsity(bench, outlook),
    }
