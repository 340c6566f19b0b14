"""Tries an optimizer on tiny weights, whole and sharded, before it gets the real shards.

One that takes norms, or assigns to `data`, may silently give another update on shards.
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from ..plan import PlanError
from ..stepping import SEPARABLE
from ..weights import weights_of
from .ranks import Ranks, is_rehearsal
from .shards import whole

NEED_WHOLE_WEIGHTS = torch.optim.LBFGS, torch.optim.Adafactor, torch.optim.Muon
STEPS, TOLERANCE = 2, 1e-3


def _updates(
    optimizer: torch.optim.Optimizer, ranks: Ranks, place: Callable[[Tensor], Tensor]
) -> Tensor:
    """Of a twin of the optimizer, which has a tiny weight for each of its own."""
    draws = torch.Generator().manual_seed(0)

    def drawn(axes: int) -> Tensor:
        shape = [2 * ranks.shard_ranks, 3, 2][:axes] + [1] * (axes - 3)
        return place(torch.randn(shape, generator=draws, device="cpu").to(ranks.device))

    tiny = {id(each): nn.Parameter(drawn(max(1, each.ndim))) for each in weights_of(optimizer)}
    twin = object.__new__(type(optimizer))
    for name, value in vars(optimizer).items():
        if "hook" in name and isinstance(value, dict):
            setattr(twin, name, type(value)())
        elif name != "step":  # Which a scheduler has replaced.
            setattr(
                twin, name, copy.deepcopy(value, tiny | {id(optimizer.state): defaultdict(dict)})
            )
    for group in twin.param_groups:
        group["lr"] = 0.1
    trained = list({each.ndim: each for each in tiny.values()}.values())
    before = [whole(each).detach().clone() for each in trained]
    for _ in range(STEPS):
        for weight in trained:
            weight.grad = drawn(weight.ndim)
        twin.step()
    return torch.cat(
        [(whole(w).detach() - old).flatten() for w, old in zip(trained, before, strict=True)]
    )


def prove(optimizer: torch.optim.Optimizer, ranks: Ranks) -> None:
    """PyTorch's own need no proof, and one that cannot be tried on tiny weights gets none."""
    name, expected = type(optimizer).__name__, None
    is_known = name in SEPARABLE and type(optimizer) is getattr(torch.optim, name)
    if (is_known and not isinstance(optimizer, NEED_WHOLE_WEIGHTS)) or is_rehearsal():
        return
    with torch.random.fork_rng([]), suppress(Exception):
        expected = _updates(optimizer, ranks, lambda each: each)
    if expected is None:
        return
    refusal = f"the optimizer {name} does not update a sharded weight as it does a whole one"
    try:
        with torch.random.fork_rng([]):
            found = _updates(
                optimizer, ranks, lambda t: ranks.as_shard(t[ranks.rows(t)].clone(), t)
            )
    except Exception as error:
        raise PlanError(f"{refusal} ({error}); use sharding=none") from error
    if not (found - expected).norm() <= TOLERANCE * expected.norm():
        raise PlanError(f"{refusal}; use sharding=none")
