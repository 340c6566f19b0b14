"""From a candidate and a budget to a plan for `steptune.torch.apply`, and what it will need."""

import hashlib
import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..loop.holdings import without_held
from ..normalisation import UNKNOWN
from ..plan import Plan, PlanError
from .aiming import Outlook, best_of, close_in
from .channel import DeclinedError, Json, UserError
from .check import is_exact
from .chunking import Chunking
from .costs import KEEP, OFFLOAD, SELECTIVE, WHOLE, Costs, Profiler, key_of, treatments_by
from .faults import OutOfMemoryError
from .foresight import Foresight
from .graphs.planning import GraphPlanner
from .normalising import find_normalisation
from .parallel import knobs
from .solver import solve
from .step import EAGER, Bench
from .summary import summarise

SWAPPING_MODES = ("default_mem_opt", "heuristics", "swapping_heuristics")

# Timings are noisy, so the other seeds go by blocks, each without one treatment. The race decides.
LEFT_OUT_BY_SEED = (None, SELECTIVE, WHOLE, OFFLOAD)

UNKNOWN_LOSS = (
    "the loss is no sum or mean over samples or targets, so no process could get it from the whole "
    "batch: each rank's own loss counts alike, as under DistributedDataParallel"
)


def left_out_by(candidate: Json) -> str | None:
    return LEFT_OUT_BY_SEED[int(candidate.get("solver_seed", 0)) % len(LEFT_OUT_BY_SEED)]


def solves_graphs(candidate: Json) -> bool:
    return candidate.get("checkpoint") == "solver" and left_out_by(candidate) is None


def offered_knobs(bench: Bench, chunking: Chunking) -> Json:
    is_gpu = bench.workload.device.is_gpu
    own = bench.workload.loop.precision
    precisions = ["fp32", "tf32", "bf16"] if is_gpu else ["fp32", "bf16"]
    return {
        "checkpoint": {"search": ["none", "balanced", "block", "sqrt", "solver"]},
        "mem_opt": {"search": ["default_mem_opt", "no_mem_opt"]},
        "solver_seed": {},
        "optimizer_in_backward": {
            "suggest": [True],
            "if": "your loop neither clips, scales nor accumulates gradients, and has no DDP",
        },
        "compile": {"search": [False, True]},
        "compile_memory_budget": {"search": [1, 0.5], "with_solver": [1]},
        "chunked_loss": chunking.offer(),
        "microbatches": {},
        "precision": {"values": precisions} | ({} if own == "fp32" else {"search": [own]}),
        "pruning": {},
        "pruning_pattern": {"values": ["unstructured", "2:4"]},
        **knobs.offer(bench.workload.ranks),
    }


class Planner:
    def __init__(self, bench: Bench, listed_precisions: Collection[str]) -> None:
        self.bench, self.profiler = bench, Profiler(bench)
        self.listed_precisions = listed_precisions
        self.chunking, self.graphs = Chunking(bench), GraphPlanner(bench, self.measured_peak)
        self.costs: dict[str, Costs] = {}
        self.outlooks: dict[str, Outlook] = {}
        self.plain_ms = 0.0
        self.foresight = Foresight(bench)
        # How the loss is normalised, or why that is unknown: for microbatches, and for ranks alone.
        self.found: dict[bool, Json | str] = {}

    def plan(self, request: Json) -> Json:
        """The one that a request is about."""
        if (file := request.get("file")) is not None:
            self.check_file(file)
            file = without_held(file)  # It follows from the plan, and is no part of its key.
            return file if file.get("sharding") else self.on_all_ranks(file)
        candidate = request["candidate"]
        if self.needs_no_choice(candidate, request.get("budget_bytes")):
            costs = self.costs_under(self.setting(candidate))
            return costs.plan([each[0] for each in self.allowed(candidate)])
        return self.outlook(request).plan

    def on_all_ranks(self, file: Json) -> Json:
        """A plan that leaves the ranks to its script is replicated."""
        if not (keys := self.keys_of_ranks({})):
            return dict(file)
        loss = file.get("loss") or self.normalisation(file.get("microbatches", 1))
        return Plan.from_dict(file | keys | {"loss": loss}).to_dict()

    def keys_of_ranks(self, candidate: Json) -> Json:
        workload = self.bench.workload
        return knobs.keys_for(candidate, workload.ranks, workload.model, self.bench.survey.blocks)

    def outlook(self, request: Json) -> Outlook:
        if request.get("file") is not None:
            plan = self.plan(request)
            return self.outlooks.get(key_of(plan)) or self.measured(plan)
        candidate, budget = request["candidate"], request.get("budget_bytes")
        outlook = self.choose(candidate, math.inf if budget is None else budget)
        outlook.plan["candidate"] = candidate
        self.outlooks[key_of(outlook.plan)] = outlook
        return outlook

    def needs_no_choice(self, candidate: Json, budget_bytes: int | None) -> bool:
        is_fixed = all(len(each) == 1 for each in self.allowed(candidate))
        return budget_bytes is None or (is_fixed and not solves_graphs(candidate))

    def check_file(self, plan: Json) -> None:
        try:
            traced = Plan.from_dict(plan).traced()
        except PlanError as error:
            raise UserError(str(error)) from None
        modules = dict(self.bench.workload.model.named_modules(remove_duplicate=False))
        for name in (
            *traced,
            *(plan.get("units") or ()),
            *(n for key in (WHOLE, SELECTIVE, OFFLOAD) for n in plan.get(key, ())),
        ):
            if name not in modules:
                raise UserError(f'the plan names a module "{name}", which the model lacks')

    def setting(self, candidate: Json) -> Json:
        """All of a plan but the blocks. Knobs that change nothing are left at rest, so that such
        candidates are known as duplicates."""
        workload, survey = self.bench.workload, self.bench.survey
        parts, compiles = candidate.get("microbatches", 1), candidate.get("compile", False)
        if parts > workload.size:
            raise DeclinedError(f"{parts} microbatches are too many for a batch of {workload.size}")
        parts = workload.loop.parts_for(parts, workload.size)
        if (parts > 1 or compiles) and survey.is_always_random:
            raise DeclinedError(
                "the model draws random numbers even without dropout, and would draw others under "
                "this plan, so its gradients could not be checked"
            )
        steps_early = candidate.get("optimizer_in_backward", False)
        if steps_early and (obstacle := workload.loop.obstacle_to_early_updates()):
            raise DeclinedError(obstacle)
        if steps_early and workload.ranks > 1:
            raise DeclinedError("optimizer_in_backward would update before the ranks average")
        share = candidate.get("compile_memory_budget", 1)
        pruning = candidate.get("pruning", 0)
        pattern = candidate.get("pruning_pattern", "unstructured")
        precision = candidate.get("precision", "fp32")
        if precision not in self.listed_precisions and workload.loop.trainer:
            precision = workload.loop.precision
        return Plan(
            compile=compiles,
            compile_memory_budget=share if compiles and share < 1 else None,
            compile_backend=os.environ.get("STEPTUNE_COMPILE_BACKEND", "inductor"),
            chunked_loss=self.chunking.layer() if candidate.get("chunked_loss") else False,
            microbatches=parts,
            loss=self.normalisation(parts),
            precision=precision,
            enforce_precision=precision in self.listed_precisions,
            optimizer_in_backward=steps_early,
            pruning=pruning or 0,
            pruning_pattern=pattern if pruning else "unstructured",
            loop=workload.describe_loop(),
            **self.keys_of_ranks(candidate),
        ).to_dict()

    def normalisation(self, parts: int) -> Json | None:
        """A plan's `loss`, if it cuts a batch or has several ranks."""
        if parts == 1 and self.bench.workload.ranks == 1:
            return None
        if (for_ranks := parts == 1) not in self.found:
            try:
                self.found[for_ranks] = find_normalisation(self.bench, for_ranks).to_dict()
            except DeclinedError as error:
                self.found[for_ranks] = UNKNOWN.to_dict() if for_ranks else str(error)
        found = self.found[for_ranks]
        if isinstance(found, str):
            raise DeclinedError(found)
        return found

    def costs_under(self, setting: Json) -> Costs:
        return self.costs.setdefault(key_of(setting), Costs(self.profiler, setting))

    def allowed(self, candidate: Json) -> list[list[str]]:
        """For each block, its treatments. The first is for when memory is no object."""
        count, strategy = len(self.bench.survey.blocks), candidate.get("checkpoint", "none")
        if strategy != "none" and not count and not solves_graphs(candidate):
            raise DeclinedError("the model has no repeated modules to checkpoint")
        kept = [KEEP, OFFLOAD] if candidate.get("mem_opt") in SWAPPING_MODES else [KEEP]
        if strategy == "solver":
            return [[t for t in (*kept, SELECTIVE, WHOLE) if t != left_out_by(candidate)]] * count
        return [kept if each == KEEP else [each] for each in treatments_by(strategy, count)]

    def measured(self, plan: Json) -> Outlook:
        profile = self.profiler.profile(plan)
        return Outlook(plan, profile.peak_bytes, profile.step_ms, profile.resident_bytes)

    def measured_peak(self, plan: Json, predicted_bytes: int) -> int:
        device = self.bench.workload.device
        try:
            return self.profiler.profile(plan).peak_bytes
        except OutOfMemoryError:
            if not device.is_gpu:
                raise
        return max(predicted_bytes, device.capacity_bytes() + 1)

    def choose(self, candidate: Json, budget_bytes: float) -> Outlook:
        setting, allowed = self.setting(candidate), self.allowed(candidate)
        planned = self.costs_under(setting)
        thriftiest = planned.plan([WHOLE if WHOLE in each else each[0] for each in allowed])
        has_choices = any(len(each) > 1 for each in allowed) or solves_graphs(candidate)
        if outlook := self.foresight.hopeless(
            thriftiest, has_choices or setting["compile"], budget_bytes
        ):
            return outlook
        # Compiled code has no blocks to profile, so its choices start from those of eager code.
        eager = self.costs_under(setting | EAGER)
        resident_bytes = eager.thriftiest().resident_bytes
        is_hopeless = sum(resident_bytes.values()) > budget_bytes > 1
        # One step's time is too noisy to tell settings apart, and the race would pass over a good
        # one. So the predictions differ only by what the treatments add.
        own_ms = eager.predict([KEEP] * len(allowed))[1]
        self.plain_ms = self.plain_ms or own_ms

        # A GPU's allocator adds gaps that no sum predicts, so a plan that might fit is measured.
        room_bytes = min(budget_bytes, self.bench.workload.device.capacity_bytes())

        def foresee(treatments: Sequence[str], checks: bool) -> Outlook:
            plan, (tensor_bytes, step_ms) = planned.plan(treatments), eager.predict(treatments)
            peak_bytes = tensor_bytes + eager.overhead_bytes()
            if (checks or setting["compile"] or tensor_bytes <= room_bytes) and not is_hopeless:
                peak_bytes = self.measured_peak(plan, peak_bytes)
            return Outlook(plan, peak_bytes, step_ms * self.plain_ms / own_ms, resident_bytes)

        def by_blocks() -> Outlook:
            unusable = {
                t
                for t in (SELECTIVE, WHOLE, OFFLOAD)
                if any(t in each[1:] for each in allowed) and not works(eager, t)
            }
            choices = [
                {t: eager.cost(i, t) for t in each if t not in unusable or t == each[0]}
                for i, each in enumerate(allowed)
            ]

            def attempt(aim: float) -> tuple[int, Outlook]:
                treatments = solve(choices, aim)
                predicted = eager.predict(treatments)[0]
                return predicted, foresee(treatments, checks=predicted <= aim or budget_bytes == 1)

            # The solver aims in eager tensors, so it is told what compiler and allocator change.
            aim = budget_bytes + eager.predict([each[0] for each in allowed])[0] - first.peak_bytes
            return close_in(attempt, aim, budget_bytes)

        first = foresee([each[0] for each in allowed], checks=False)
        tried, notices = [first], []
        if first.peak_bytes > budget_bytes and solves_graphs(candidate) and not is_hopeless:
            plain = replace(first, plan=first.plan | {"compile_memory_budget": None})
            try:
                tried.append(
                    self.graphs.choose(plain, eager, candidate.get("solver_seed", 0), budget_bytes)
                )
            except DeclinedError as error:
                way = "goes by whole blocks" if allowed else "can recompute nothing"
                notices.append(f"checkpoint=solver {way}, as it cannot trace the model: {error}")
        if tried[-1].peak_bytes > budget_bytes and any(len(each) > 1 for each in allowed):
            tried.append(by_blocks())
        return replace(best_of(tried, budget_bytes), notices=notices)

    def describe(self, outlook: Outlook) -> Json:
        """The reply to a request to plan."""
        plan = outlook.plan
        eager = self.costs.get(key_of(plan | EAGER | {WHOLE: [], SELECTIVE: [], OFFLOAD: []}))
        state_bytes = outlook.resident_bytes["optimizer_state"]
        return {
            "summary": summarise(self.bench, outlook, eager),
            "file": plan | {"loop": self.bench.workload.describe_loop_with_state(state_bytes)},
            "program": hashlib.sha256(key_of(plan).encode()).hexdigest()[:16],
            "exact": is_exact(plan),
            "notices": [
                *outlook.notices,
                *([UNKNOWN_LOSS] if plan.get("loss") == UNKNOWN.to_dict() else ()),
            ],
        }


def works(costs: Costs, treatment: str) -> bool:
    try:
        costs.profiles(treatment)
    except DeclinedError:
        return False
    return True
