"""The candidates of `fit`, and their plans. Each means what it means to `tune`: see planner.py."""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from ....advancing import refuse_batch_statistics
from ....blocks import find_blocks
from ....plan import SHARDINGS, Plan
from ...channel import DeclinedError, Json, UserError
from ...chunking import COPIES, LEAST_SHARE, output_layer
from ...costs import SELECTIVE, WHOLE, treatments_by
from ...parallel.knobs import keys_for
from ..predictor import Predictor
from ..timelines import following

_SEARCHED: dict[str, Sequence[Any]] = {
    "sharding": SHARDINGS,
    "shard_ranks": [0],
    "checkpoint": ["none", "balanced", "sqrt", "block"],
    "chunked_loss": [False],
    "microbatches": [1],
    "precision": ["fp32"],
    "mem_opt": ["no_mem_opt"],
}
_WHEN_LISTED = (
    "optimizer_in_backward", "compile", "compile_memory_budget", "solver_seed", "pruning",
    "pruning_pattern",
)  # fmt: skip


def _value_of(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def expected_time(plan: Plan, blocks: int, is_gpu: bool) -> float:
    """A rule of thumb that only orders the rows. A plain step takes 1, of which a third is its
    forward pass, and FSDP sends weights and gradients for every microbatch."""
    recomputed = (len(plan.checkpoint) / 3 + len(plan.selective) / 12) / max(1, blocks)
    sent = {"zero1": 0.02, "zero2": 0.04 * plan.microbatches, "zero3": 0.1 * plan.microbatches}
    near = 0.9 if 0 < plan.shard_ranks < plan.ranks else 1
    speed = {"tf32": 2, "bf16": 4}.get(plan.precision, 1) if is_gpu else 1
    extras = 0.015 * (bool(plan.chunked_loss) + plan.microbatches - 1 + plan.optimizer_in_backward)
    return (1 + recomputed + near * sent.get(plan.sharding or "", 0) + extras) / speed


class Candidates:
    def __init__(self, predictor: Predictor, listed: Mapping[str, Sequence[str]]) -> None:
        for knob in listed:
            if knob not in (*_SEARCHED, *_WHEN_LISTED):
                raise UserError(f'--set {knob}: PyTorch has no knob "{knob}"')
        self.predictor, self.model = predictor, predictor.model
        self.listed = {knob: list(map(_value_of, texts)) for knob, texts in listed.items()}
        self.called = predictor.trace({}).called
        self.names = {module: name for name, module in self.model.named_modules()}
        self.blocks = {self.names[m]: m for m in find_blocks(self.model, list(self.called))}

    def on(self, ranks: int) -> Iterator[Json]:
        values = _SEARCHED | ({} if self.blocks else {"checkpoint": ["none"]})
        if "chunked_loss" not in self.listed and self.is_chunking_searched:
            values["chunked_loss"] = [False, True]
        loop, size = self.predictor.loop, self.predictor.timelines.size
        values |= {"precision": [loop.precision]} | self.listed
        counts = map(int, values["microbatches"])
        parts = (loop.parts_for(n, size) if n <= size else n for n in counts)
        values["microbatches"] = list(dict.fromkeys(parts))
        if ranks == 1:
            values |= {"sharding": ["none"], "shard_ranks": [0]}
        for chosen in itertools.product(*values.values()):
            candidate = dict(zip(values, chosen, strict=True))
            yield candidate | ({"shard_ranks": 0} if candidate["sharding"] == "none" else {})

    def is_minor(self, candidate: Json) -> bool:
        """Whether it is unasked for, and so close to another that it seldom needs a row."""
        return (candidate["checkpoint"] == "sqrt" and "checkpoint" not in self.listed) or (
            candidate["chunked_loss"] and "chunked_loss" not in self.listed
        )

    @functools.cached_property
    def output_layer(self) -> nn.Module | None:
        return output_layer(self.model, list(self.called))

    @functools.cached_property
    def is_chunking_searched(self) -> bool:
        layer = self.output_layer
        if not isinstance(layer, nn.Linear) or layer.out_features <= layer.in_features:
            return False
        if COPIES * self.called[layer] < LEAST_SHARE * sum(
            w.numel() for w in self.predictor.weights
        ):
            return False
        try:
            self.chunked_layer()
        except DeclinedError:
            return False
        return True

    def chunked_layer(self) -> bool | str:
        if self.output_layer is None:
            raise DeclinedError(
                "chunked_loss needs an output layer, and the model calls no nn.Linear"
            )
        name = self.names[self.output_layer]
        if not self.predictor.trace({"chunked_loss": name or True}).is_chunked:
            raise DeclinedError(
                f'chunked_loss saves nothing, since the loss is no cross_entropy of "{name}"'
            )
        return name or True

    def plan(self, candidate: Json, ranks: int) -> Plan:
        """Declines what `tune` would skip, and what only a measurement could tell."""
        self.refuse(candidate, ranks)
        treatments = treatments_by(candidate["checkpoint"], len(self.blocks))
        treated = list(zip(self.blocks, treatments, strict=True))
        with following("the model"):
            if candidate["microbatches"] > 1:
                refuse_batch_statistics(self.model)
            plan = Plan(
                checkpoint=[block for block, treatment in treated if treatment == WHOLE],
                selective=[block for block, treatment in treated if treatment == SELECTIVE],
                chunked_loss=candidate["chunked_loss"] and self.chunked_layer(),
                compile=candidate.get("compile", False),
                microbatches=candidate["microbatches"],
                precision=candidate["precision"],
                enforce_precision="precision" in self.listed,
                optimizer_in_backward=candidate.get("optimizer_in_backward", False),
                pruning=candidate.get("pruning", 0),
                **keys_for(candidate, ranks, self.model, self.blocks),
            )
            if plan.sharding:
                from ....sharding import fsdp, spreading  # They are slow to import.

                spreading.refuse_misfits(self.model, plan, self.predictor.optimizer)
                if plan.shards_weights:
                    units = [self.blocks[name] for name in plan.units or ()]
                    fsdp.refuse_unshardable(self.model, units, plan)
        return plan

    def refuse(self, candidate: Json, ranks: int) -> None:
        parts, size = candidate["microbatches"], self.predictor.timelines.size
        steps_early, loop = candidate.get("optimizer_in_backward"), self.predictor.loop
        if candidate["checkpoint"] == "solver":
            cause = "checkpoint=solver decides by measurements, so only `tune` can tell its peak"
        elif candidate["mem_opt"] != "no_mem_opt":
            cause = (
                f"what mem_opt={candidate['mem_opt']} offloads cannot be predicted, only measured"
            )
        elif candidate["checkpoint"] != "none" and not self.blocks:
            cause = "the model has no repeated modules to checkpoint"
        elif candidate["precision"] == "tf32" and not self.predictor.tracer.is_gpu:
            cause = "a CPU has no precision=tf32"
        elif parts > size:
            cause = f"{parts} microbatches are too many for a batch of {size}"
        elif steps_early and ranks > 1:
            cause = "optimizer_in_backward would update before the ranks average"
        elif steps_early and (obstacle := loop.obstacle_to_early_updates()):
            cause = obstacle
        else:
            return
        raise DeclinedError(cause)
