"""The steps that check a plan, and their fingerprint. See docs/reference/pytorch-tuning.md."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from .. import precision, snapshot
from ..plan import FSDP_SHARDINGS
from ..sharding.shards import assembled, local, own_part, whole
from .channel import Json
from .parallel import reference
from .sketch import PROJECTIONS, real_values, sketch
from .step import Bench, Stepper
from .user.weights import host_copy
from .user.workload import Workload, seed_everything

STEPS = 3
NUDGE = 0.01  # Of a weight, between steps.
FILLING = 0.02  # For weights that are all zero.
PERTURBATION_UNITS = 2
UPDATE_UNITS = 8  # An update is known no better than this many roundings of its weight.
LEAST_TOLERANCE, MOST_TOLERANCE, MARGIN = 1e-4, 0.1, 5
# By what products round their factors to. "bf16" stands for float16 too.
LEAST_TOLERANCES = {"fp32": LEAST_TOLERANCE, "tf32": 0.01, "bf16": 0.05}
SIGNS = 65521  # A prime, so that they repeat in no step with a weight's rows.

NOTHING = [0.0] * (1 + PROJECTIONS)

Sketches = dict[str, list[float]]  # By parameter.


def is_exact(plan: Json) -> bool:
    """Whether it does the plain loop's arithmetic, and draws the same random numbers."""
    reorders = plan.get("compile") or plan.get("chunked_loss") or plan.get("microbatches", 1) > 1
    # FSDP also rounds the weights that autocast leaves alone.
    rounds = plan.get("sharding") in FSDP_SHARDINGS and plan.get("precision") == "bf16"
    return not (reorders or rounds) and (not plan.get("graphs") or bool(plan["graphs"]["exact"]))


def least_tolerance(bench: Bench, plan: Json, exact: bool) -> float | None:
    """For plans that round in their own way. An exact one does only by cuDNN's benchmark, or as
    ranks add up gradients of 16 bits."""
    survey, workload = bench.survey, bench.workload
    is_narrow = any(weight.dtype.itemsize == 2 for weight in workload.weights())
    varies = survey.convolves and precision.convolutions_vary(workload.device.place.type)
    if exact and not varies and not (is_narrow and workload.ranks > 1):
        return None
    roundings = {plan.get("precision", "fp32")}
    if not plan.get("enforce_precision"):
        roundings |= survey.roundings
    if is_narrow:
        roundings.add("bf16")
    return max(LEAST_TOLERANCES[each] for each in roundings)


def _signs(like: Tensor, draws: torch.Generator) -> Tensor:
    count = like.numel()
    bits = torch.randint(2, (min(count, SIGNS),), generator=draws, dtype=torch.int8, device="cpu")
    signs = 2 * bits - 1
    signs = signs.to(like.device).repeat(count // SIGNS + 1)[:count].view(like.shape)
    return own_part(signs, like).to(like.dtype)


@torch.no_grad()
def place_weights(workload: Workload, step: int, perturbation: int = 0) -> None:
    """Gives the trained weights the values from which every run takes that step: the initial ones
    for step 1, and then others nearby.

    Were a step to go on from the last one's update, rounding would grow from step to step, until
    it hid real faults. And a zero matrix would keep the gradients of all before it at or near zero.
    """
    nudges, roundings = (torch.Generator().manual_seed(s) for s in (step, 100 + perturbation))
    for weight in workload.trained().values():
        if weight not in workload.initial_weights:  # A stand-in.
            continue
        part = local(weight).copy_(workload.initial_weights[weight])
        if step > 1 and whole(weight).any():
            part.addcmul_(part, _signs(weight, nudges), value=NUDGE)
        elif step > 1:
            part.copy_(FILLING * _signs(weight, nudges))
        if perturbation:
            unit = PERTURBATION_UNITS * torch.finfo(weight.dtype).eps
            part.addcmul_(part, _signs(weight, roundings), value=unit)


def _change(before: Tensor, after: Tensor) -> Tensor:
    """With a few roundings of the old values added, against which a single one is small."""
    unit = torch.finfo(after.dtype).eps if after.is_floating_point() or after.is_complex() else 0
    old, new = (real_values(each).to(after.device) for each in (before, after))
    wide = torch.promote_types(new.dtype, torch.float32)
    old, new = old.to(wide), new.to(wide)
    if old.shape != new.shape:
        return new
    return torch.where(old.isfinite(), (new - old).add_(old, alpha=UPDATE_UNITS * unit), 0)


class _Fingerprint:
    """Adam turns a gradient that is nothing but rounding into a full update of any sign. So each
    element of an update or of the optimizer's state counts by the size of its gradients.

    Of a sharded tensor it keeps only this rank's part, and gathers one at a time to sketch it.
    """

    def __init__(self, workload: Workload) -> None:
        self.workload, self.weights = workload, workload.trained()
        self.sections: dict[str, Json] = defaultdict(dict)
        self.sizes: dict[str, Tensor] = {}  # On the host, like all copies.
        self.latest_sizes: dict[str, Tensor] = {}
        self.buffers = {name: host_copy(each) for name, each in self.saved_buffers().items()}

    def saved_buffers(self) -> dict[str, Tensor]:
        saved = self.workload.model.state_dict(keep_vars=True)
        return {name: each for name, each in self.workload.model.named_buffers() if name in saved}

    def begin_step(self) -> None:
        self.before = {name: host_copy(local(weight)) for name, weight in self.weights.items()}
        self.gradients = dict.fromkeys(self.weights, NOTHING)

    def see_gradient(self, name: str, gradient: Tensor) -> None:
        """With microbatches, it may see the sum grow."""
        self.gradients[name] = sketch(whole(gradient))
        self.latest_sizes[name] = real_values(local(gradient)).to("cpu").abs().float()

    def sketch_by_size(self, name: str, part: Tensor) -> list[float]:
        if name not in self.sizes:
            return NOTHING
        scaled = real_values(part) * self.sizes[name].to(part.device)
        return sketch(assembled(scaled, self.weights[name]))

    def sketch_state(self, name: str, state: Tensor) -> list[float]:
        weight, values = self.weights[name], whole(state)
        if (
            values.ndim == 0
            or values.numel() != weight.numel()
            or values.is_complex() != weight.is_complex()
        ):
            return sketch(values)
        return self.sketch_by_size(name, own_part(values, weight))

    def end_step(self, step: int) -> None:
        """The steps share their sections, and so what all of them show of the noise."""
        for name, weight in self.weights.items():
            if name in self.latest_sizes:
                self.sizes[name] = self.latest_sizes.pop(name).add_(self.sizes.get(name, 0))
            update = self.sketch_by_size(name, _change(self.before.pop(name), local(weight)))
            self.sections["gradient"][f"{name}, step {step}"] = self.gradients[name]
            self.sections["update"][f"{name}, step {step}"] = update

    def finish(self) -> Json:
        # A forward pass may keep statistics in frozen weights too.
        named = self.workload.model.named_parameters()
        frozen = {name: each for name, each in named if not each.requires_grad}
        initial = self.buffers | {n: self.workload.initial_weights[w] for n, w in frozen.items()}
        for name, held in (self.saved_buffers() | frozen).items():
            before, tensor = assembled(initial.get(name, torch.empty(0)), held), whole(held)
            is_same = tensor.layout != torch.strided or torch.equal(before.to(tensor), tensor)
            self.sections["change"][name] = NOTHING if is_same else sketch(_change(before, tensor))
        for name, weight in self.weights.items():
            for key, value in self.workload.optimizer.state.get(weight, {}).items():
                if isinstance(value, Tensor | int | float):
                    state = torch.as_tensor(value)
                    self.sections[f"optimizer's {key}"][name] = self.sketch_state(name, state)
        return dict(self.sections)


def _take_step(stepper: Stepper, step: int) -> None:
    workload = stepper.workload
    if workload.ranks > 1 and not stepper.applied.spread:
        reference.step_for_all(stepper, step, workload.ranks)
        return
    lot = reference.lot_of(stepper.group.rank)
    if workload.ranks > 1:
        reference.seed_lot(workload, step, lot)
    stepper.step(reference.batches_of(workload, step, lot))


def checked_steps(stepper: Stepper, exact: bool, perturbation: int = 0) -> Json:
    """Their fingerprint. Unless `exact`, dropout is off, since its masks would differ."""
    workload, fingerprint = stepper.workload, _Fingerprint(stepper.workload)
    for settings in workload.optimizer.param_groups:  # A warm-up begins without any update.
        if "initial_lr" in settings and not settings["lr"]:
            settings["lr"] = settings["initial_lr"]
    stepper.watcher = fingerprint.see_gradient
    with nullcontext() if exact else stepper.bench.survey.without_dropout():
        for step in range(1, STEPS + 1):
            place_weights(workload, step, 0 if exact else perturbation)
            fingerprint.begin_step()
            _take_step(stepper, step)
            fingerprint.end_step(step)
    stepper.watcher = None
    return fingerprint.finish()


@contextmanager
def _other_random_numbers(device: torch.device) -> Iterator[None]:
    state = snapshot.read(snapshot.global_generators([device]))
    seed_everything(int(torch.randint(2**62, ())))
    try:
        yield
    finally:
        snapshot.write(state)


def gradients_of(stepper: Stepper) -> Sketches:
    """Of one step with dropout on, from weights among which none is all zero."""
    found: Sketches = {}
    stepper.restart()
    place_weights(stepper.workload, STEPS)
    stepper.watcher = lambda name, gradient: found.update({name: sketch(whole(gradient))})
    stepper.step([stepper.workload.batch])
    stepper.watcher = None
    return found


def distance(plain: Sketches, other: Sketches) -> tuple[float, str]:
    """The largest error of any gradient, as a share of its norm, and whose that is."""
    least_norm = 1e-3 * math.hypot(*(each[0] for each in plain.values())) or 1
    return max(
        (math.dist(own, other.get(name, NOTHING)) / max(own[0], least_norm), name)
        for name, own in plain.items()
    )


def redraws(stepper: Stepper) -> str | None:
    """Says so if the backward pass does not keep to the random numbers of its own forward pass.

    One that does gives the same gradients whatever becomes of the generators in between.
    """
    plain = gradients_of(stepper)
    stepper.around_backward = lambda: _other_random_numbers(stepper.workload.device.place)
    error, name = distance(plain, gradients_of(stepper))
    stepper.around_backward = nullcontext
    if error <= LEAST_TOLERANCE or error <= min(
        MOST_TOLERANCE, MARGIN * distance(plain, gradients_of(stepper))[0]
    ):
        return None
    return (
        f'the backward pass draws random numbers anew, which moves the gradient of "{name}" by '
        f"{error:.2g}"
    )
