"""What a plan does, in a few words: "recomputes 4 of 12 blocks, 2 microbatches". The phrases are
those of steptune's own executor, in strategies/description.c."""

from collections.abc import Collection, Sequence

from ..graphs.decisions import Decisions, read_decisions
from ..plan import Plan


def which(modules: Sequence[str], blocks: Collection[str]) -> str:
    """A plan that was written by hand may name any modules, and not only blocks."""
    names = set(modules)
    if names <= set(blocks):
        return f"{len(names)} of {len(blocks)} blocks"
    return f"{len(names)} module{'s' * (len(names) > 1)}"


def solution(decisions: Decisions) -> str:
    calls = [decisions.schedules[i] for module in decisions.modules.values() for i in module.calls]
    again = sum(len({*each.forward} & {*each.backward}) for each in calls)
    total = sum(len({*each.forward}) for each in calls)
    return (
        f"recomputes {again} of {total} operations" if again else "reorders the traced operations"
    )


def recomputation(plan: Plan, blocks: Collection[str]) -> str:
    if plan.graphs:
        return solution(read_decisions(plan.graphs))
    if plan.checkpoint and plan.selective:
        more = len(set(plan.selective))
        return f"recomputes {which(plan.checkpoint, blocks)} and cheap operations in {more} more"
    if plan.selective:
        return f"recomputes cheap operations in {which(plan.selective, blocks)}"
    return f"recomputes {which(plan.checkpoint, blocks)}" if plan.checkpoint else ""


def compilation(plan: Plan) -> str:
    share = plan.compile_memory_budget
    if share is None or share == 1:
        return "compiled"
    return f"compiled to keep {share:.0%} of the activations"


def distribution(plan: Plan) -> str:
    what = {"zero1": "the optimizer's state", "zero2": "gradients and state", "zero3": "everything"}
    if plan.sharding not in what:
        return ""
    ranks = plan.shard_ranks or plan.ranks
    return f"shards {what[plan.sharding]}" + (f" over {ranks} ranks" if ranks else "")


def describe_plan(plan: Plan, blocks: Collection[str]) -> str:
    pattern = " (2:4)" if plan.pruning_pattern == "2:4" else ""
    phrases = [
        distribution(plan),
        recomputation(plan, blocks),
        f"offloads {which(plan.offload, blocks)}" if plan.offload else "",
        "computes the loss in chunks" if plan.chunked_loss else "",
        f"{plan.microbatches} microbatches" if plan.microbatches > 1 else "",
        "updates weights in the backward pass" if plan.optimizer_in_backward else "",
        compilation(plan) if plan.compile else "",
        f"in {plan.precision}" if plan.precision != "fp32" else "",
        f"prunes {0.5 if pattern else plan.pruning:.0%} of the weights{pattern}"
        if plan.pruning
        else "",
    ]
    return ", ".join(filter(None, phrases)) or "keeps every activation"
