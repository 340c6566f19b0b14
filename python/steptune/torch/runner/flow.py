"""Gradient flow as docs/reference/gradient-flow.md defines it, and the quality of a lossy model."""

import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .. import private
from ..chunking.logits import LazyLogits
from ..chunking.norm import squared_gradient_norm
from ..cutting import Batch
from ..nested import tensors_in
from ..sharding.shards import whole
from .channel import DeclinedError, Json
from .parallel.group import ALONE, Group
from .parallel.own_gradients import OwnGradients
from .step import EAGER, Bench, Stepper


def squared_norm(tensor: Tensor) -> float:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return float(torch.linalg.vector_norm(tensor.detach().to_dense(), dtype=wide)) ** 2


def find_layers(bench: Bench) -> dict[nn.Module, list[str]]:
    """A layer is a module with trained parameters of its own, or of parts that it never calls, as
    attention has. A parameter beside other layers, such as a table of positions, has no output of
    its own to watch, and is left out. Parameters go by name, since shards may take their place."""
    called, layers = bench.survey.flops, {}
    seen: set[Tensor] = set()
    for module in called:
        if not any(
            inner in called and inner is not module and any(True for _ in inner.parameters())
            for inner in module.modules()
        ):
            own = {n: p for n, p in module.named_parameters() if p.requires_grad and p not in seen}
            seen.update(own.values())
            if own:
                layers[module] = list(own)
    return layers


def probe_step(
    stepper: Stepper, layers: dict[nn.Module, list[str]], batch: Batch, group: Group
) -> dict[str, list[float]]:
    squares: dict[nn.Module, float] = defaultdict(float)
    rows: dict[str, list[float]] = {}
    weights = [list(map(layer.get_parameter, names)) for layer, names in layers.items()]

    def watch(layer: nn.Module, _: Any, output: Any) -> None:
        measure: Callable[[Any], float] = squared_norm
        if isinstance(output, LazyLogits):
            measure = functools.partial(squared_gradient_norm, output.source)

        def add(gradient: Tensor | None) -> None:
            squares[layer] += 0 if gradient is None else measure(gradient)

        for tensor in [t for t in tensors_in(output) if t.grad_fn][:1]:
            # A hook on a view is lost if it is then changed in place; one on its base is not.
            base = private.base_of(tensor)
            is_whole = base.grad_fn and base.numel() == tensor.numel()
            (base if is_whole else tensor).register_hook(add)

    def norms() -> list[float]:
        return [
            math.sqrt(sum(squared_norm(whole(p.grad)) for p in own if p.grad is not None))
            for own in weights
        ]

    def read() -> None:
        rows["norms"] = rows["averaged_norms"] = norms()
        if group.size > 1 and not own:  # Ranks that share no trial have no process group.
            group.average_gradients([p for each in weights for p in each])
            rows["averaged_norms"] = norms()

    with ExitStack() as hooks:
        passes = stepper.applied.plan.microbatches
        own = OwnGradients(layers, passes, squared_norm, hooks) if stepper.group.size > 1 else None
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(watch))
        # A rank's norms are those of its own loss, whatever that counts for among all.
        weight = stepper.step([batch], before_update=read, updates=False).weight or 1
    if own:
        rows["norms"] = [math.sqrt(each) / weight for each in own.squared_norms()]
    return rows | {"output_norms": [math.sqrt(squares[layer]) / weight for layer in layers]}


def for_any_batch(bench: Bench, plan: Json) -> Json:
    """Graphs are planned for the one batch, and without hooks. Blocks do in their place."""
    blocks = {"graphs": None, "checkpoint": list(bench.survey.blocks)}
    return plan | blocks if plan.get("graphs") else plan


def probe(bench: Bench, plan: Json, steps: int, group: Group) -> Json:
    layers = find_layers(bench)
    if not layers:
        raise DeclinedError("the model has no module with trained parameters of its own")
    names = {module: name for name, module in bench.workload.model.named_modules()}
    # Hooks see nothing inside compiled code, and updates would change the weights.
    plan = for_any_batch(bench, plan) | EAGER | {"optimizer_in_backward": False}
    ranks = bench.workload.ranks
    if ranks > 1:  # All groups probe together, as copies of one.
        plan |= {"ranks": group.size, "shard_ranks": plan.get("shard_ranks") or ranks}
    with bench.running(plan, group if ranks > 1 else ALONE) as stepper:
        torch.manual_seed((bench.workload.seed + group.rank) % 2**64)
        batches = itertools.islice(bench.workload.batches(group.rank, group.size), steps)
        rows = [probe_step(stepper, layers, batch, group) for batch in batches]
    return {"layers": [names[layer] or type(layer).__name__ for layer in layers]} | {
        key: [row[key] for row in rows] for key in ("norms", "output_norms", "averaged_norms")
    }


def scores(norms: list[float], output_norms: list[float]) -> Json:
    points = [(i, math.log10(norm)) for i, norm in enumerate(output_norms) if 0 < norm < math.inf]
    slope = statistics.linear_regression(*zip(*points, strict=True)).slope if points[1:] else 0
    decades = -slope * (len(output_norms) - 1)
    is_finite = all(map(math.isfinite, norms + output_norms))
    return {"vanishing": max(0, -decades), "exploding": max(0, decades) if is_finite else math.inf}


def quality(bench: Bench, plan: Json, steps: int, group: Group) -> Json:
    workload = bench.workload
    flow = probe(bench, plan, 1, group)
    reply = scores(flow["averaged_norms"][0], flow["output_norms"][0])
    if workload.validation_batches is None:
        return reply
    with bench.running(for_any_batch(bench, plan), group) as stepper, ExitStack() as undo:
        batches = workload.batches(group.rank, group.size)
        for _ in range(steps):
            stepper.step(list(itertools.islice(batches, workload.loop.accumulate)))
        for module in workload.roots.modules():
            undo.callback(setattr, module, "training", module.training)
        workload.roots.eval()
        losses = []
        with torch.set_grad_enabled(bench.survey.keeps_graph), stepper.applied.autocast():
            for batch in workload.validation_batches:
                bench.expect(stepper.seconds)
                losses.append(workload.loss(*workload.placed(batch)).item())
    return reply | {"validation_loss": statistics.fmean(losses) if losses else math.nan}
