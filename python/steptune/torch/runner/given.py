"""What a plan file from the user comes to. It may have been written by hand, or edited, or carried
over from steptune's own executor, so its `candidate` is only a note."""

from ..plan import Plan
from .channel import Json
from .user.training import Loop


def candidate_of(file: Json) -> Json:
    """The values of the knobs that say what the plan does."""
    plan = Plan.from_dict(file)
    noted = plan.candidate or {}
    strategy = noted.get("checkpoint", "none")
    if plan.graphs:
        strategy = "solver"
    elif not (plan.checkpoint or plan.selective):
        strategy = "none"
    elif strategy not in ("balanced", "block", "sqrt"):
        strategy = "solver"  # Which stands for any choice of modules.
    share = plan.compile_memory_budget
    return {
        "checkpoint": strategy,
        "mem_opt": "swapping_heuristics" if plan.offload else "default_mem_opt",
        "pruning": plan.pruning,
        "pruning_pattern": plan.pruning_pattern,
        "optimizer_in_backward": plan.optimizer_in_backward,
        "precision": plan.precision,
        "microbatches": plan.microbatches,
        "chunked_loss": bool(plan.chunked_loss),
        "compile": plan.compile,
        "compile_memory_budget": 1 if share is None else share,
        "sharding": plan.sharding or "none",
        "shard_ranks": plan.shard_ranks,
    }


def rounding_of(file: Json | None) -> Json:
    """The part of it that the reference must share, or the two could not be compared."""
    return {} if file is None else {"enforce_precision": Plan.from_dict(file).enforce_precision}


def loop_differences(file: Json, loop: Loop) -> list[str]:
    """Warnings, since another loop has another peak."""
    then = file.get("loop") or {}
    options = {"--accumulate": loop.accumulate, "--clip-norm": loop.clip_norm}
    return [
        f"the plan was made for a loop with {option} {before:g}, and is measured with {now:g}, "
        f"so its peak may differ; give the {option} of your own loop"
        for option, now in options.items()
        if isinstance(before := then.get(option[2:].replace("-", "_")), int | float)
        and before != now
    ]
