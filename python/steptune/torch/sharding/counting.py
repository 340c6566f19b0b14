"""Whether a plan holds on the ranks that were started, and with how many to a copy of the model."""

from torch import nn

from ..plan import Plan, PlanError

# Of a weight's padding, in its gathered form, its gradient, and the buffers that both travel in.
PADDED_COPIES = 4


def _takes_no_more(model: nn.Module, before: int, now: int) -> bool:
    """More shards are smaller, but a weight is padded to a multiple of their number."""

    def shard_bytes(shards: int) -> int:
        return sum(
            -(-len(weight) // shards) * (weight.nbytes // len(weight))
            for weight in model.parameters()
            if weight.ndim and len(weight)
        )

    old, new = shard_bytes(before), shard_bytes(now)
    return now > before and old - new >= PADDED_COPIES * (now * new - before * old)


def choose_shard_ranks(model: nn.Module, plan: Plan, size: int) -> int:
    """A rank's memory follows from how many share a copy, and not from the number of copies."""
    planned = plan.shard_ranks or plan.ranks or size
    if plan.sharding == "none":
        return 1
    if not plan.shard_ranks and _takes_no_more(model, planned, size):
        return size
    if size % planned == 0:
        return planned
    raise PlanError(
        f"the plan shards the model over {planned} ranks, but "
        f"{'this process is alone' if size == 1 else f'{size} were started'}, and so it may miss "
        f"its budget; start {plan.ranks or planned} with torchrun or srun (or mpirun, for "
        f"`steptune run`), or tune again with --ranks-per-trial {size}"
    )
