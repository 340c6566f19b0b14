"""What the knobs `sharding` and `shard_ranks` come to in a plan."""

from torch import nn

from ...plan import SHARDINGS
from ...sharding.units import find_units
from ..channel import DeclinedError, Json


def offer(ranks: int) -> Json:
    return {"sharding": {"search": list(SHARDINGS)} if ranks > 1 else {}, "shard_ranks": {}}


def keys_for(candidate: Json, ranks: int, model: nn.Module, blocks: dict[str, nn.Module]) -> Json:
    """Candidates that come to the same get the same keys. One rank's plan has none."""
    sharding, shard_ranks = candidate.get("sharding", "none"), candidate.get("shard_ranks", 0)
    if ranks == 1 and sharding != "none":
        raise DeclinedError(f"sharding={sharding} needs several ranks; give --ranks-per-trial")
    if ranks == 1:
        return {}
    if shard_ranks and ranks % shard_ranks:
        raise DeclinedError(f"shard_ranks={shard_ranks} does not divide a group of {ranks}")
    sharding = "none" if shard_ranks == 1 else sharding
    units = find_units(model, list(blocks.values()))
    return {
        "sharding": sharding,
        "ranks": ranks,
        "shard_ranks": 0 if sharding == "none" else shard_ranks % ranks,
        "units": [name for name, block in blocks.items() if block in units],
    }
