"""What each treatment of each block costs, from as few profiled steps as will do."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from ..loop import heap
from .channel import DeclinedError, Json, RequestError
from .faults import OutOfMemoryError
from .profile import BACKWARD, FORWARD, Profile, Share, profile_afresh, profile_step
from .solver import Cost, peak_of
from .step import Bench

# The treatments. All but the first are a plan's keys.
KEEP, SELECTIVE, WHOLE, OFFLOAD = "keep", "selective", "checkpoint", "offload"

QUICK_STEP_MS = 200  # Such a step is profiled twice, as first calls weigh heavily in it.
USABLE_SHARE = 0.8  # Of the free memory, for a profile.
# Of a block's forward pass. A difference of two timings may come out as nothing, or less.
LEAST_EXTRA_SHARE = 0.1


def treatments_by(strategy: str, count: int) -> list[str]:
    """For so many blocks, under a value of `checkpoint` other than `solver`."""
    last = math.isqrt(count)
    return {
        "none": [KEEP] * count,
        "balanced": [SELECTIVE] * count,
        "block": [WHOLE] * count,
        "sqrt": [WHOLE] * (count - last) + [KEEP] * last,
    }[strategy]


def key_of(plan: Json) -> str:
    return json.dumps({k: v for k, v in plan.items() if k != "candidate"}, sort_keys=True)


class Profiler:
    """Remembers every plan's profile, or why it has none."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.known: dict[str, Profile] = {}
        self.known_in_group: dict[str, Profile] = {}
        self.refused: dict[str, tuple[type[RequestError], str]] = {}

    def profile(self, plan: Json) -> Profile:
        key = key_of(plan)
        if key in self.refused:
            kind, message = self.refused[key]
            raise kind(message)
        if key not in self.known:
            try:
                self.known[key] = self.measure(plan)
            except (DeclinedError, OutOfMemoryError) as error:
                # A CPU's room changes with the other ranks, so there it may fit another time.
                if isinstance(error, DeclinedError) or self.bench.workload.device.is_gpu:
                    self.refused[key] = type(error), str(error)
                raise
        return self.known[key]

    def measure(self, plan: Json) -> Profile:
        with self.bench.running(plan) as stepper:
            if self.bench.workload.device.is_gpu:
                return profile_afresh(stepper)
            stepper.warm_up()
            profile = profile_step(stepper)
            heap.make_room(profile.peak_bytes * self.bench.workload.ranks)
            return profile_step(stepper) if profile.step_ms < QUICK_STEP_MS else profile


class Costs:
    """Under one setting of all else in a plan."""

    def __init__(self, profiler: Profiler, setting: Json) -> None:
        self.profiler, self.setting = profiler, setting
        self.blocks = list(profiler.bench.survey.blocks)
        self.sources: dict[str, list[Profile]] = {}  # By treatment, each block's profile.
        self.extras: dict[str, list[float]] = {}
        # Blocks, with a treatment for which there is no room even while all others are recomputed.
        self.unprofiled: set[tuple[int, str]] = set()

    def plan(self, treatments: Sequence[str]) -> Json:
        pairs = list(zip(self.blocks, treatments, strict=True))
        return self.setting | {
            key: [block for block, treatment in pairs if treatment == key]
            for key in (WHOLE, SELECTIVE, OFFLOAD)
        }

    def everywhere(self, treatment: str) -> Profile:
        return self.profiler.profile(self.plan([treatment] * len(self.blocks)))

    def thriftiest_plan(self) -> Json:
        try:
            self.everywhere(WHOLE)
        except DeclinedError:
            return self.plan([KEEP] * len(self.blocks))
        return self.plan([WHOLE] * len(self.blocks))

    def thriftiest(self) -> Profile:
        return self.profiler.profile(self.thriftiest_plan())

    def overhead_bytes(self) -> int:
        """A guess at what an allocator reserves beyond the tensors, for a plan that has not run."""
        profile = self.thriftiest()
        return profile.peak_bytes - profile.tensor_peak_bytes

    def profiles(self, treatment: str) -> list[Profile]:
        """A model that is being tuned may not fit the device as it is. So only as many blocks get
        the treatment at once as surely have room, while the others are recomputed."""
        if treatment not in self.sources:
            try:
                whole = self.everywhere(WHOLE)
            except DeclinedError:
                return [self.everywhere(treatment)] * len(self.blocks)
            batches = self.batches_with_room(whole) if treatment in (KEEP, SELECTIVE) else None
            self.sources[treatment] = [
                profile
                for batch in batches or [range(len(self.blocks))]
                for profile in self.profile_batch(treatment, batch)
            ]
        return self.sources[treatment]

    def batches_with_room(self, whole: Profile) -> list[range]:
        free_bytes = USABLE_SHARE * self.profiler.bench.workload.device.free_bytes()
        room = free_bytes - (whole.peak_bytes - whole.resident_bytes["parameters"])
        batches, first, taken = [], 0, 0
        for i in range(len(self.blocks)):
            share = self.share(whole, i)
            most = share.peak_bytes - share.start_bytes  # Recomputing it holds all that it keeps.
            if taken and taken + most > room:
                batches.append(range(first, i))
                first, taken = i, 0
            taken += most
        return [*batches, range(first, len(self.blocks))]

    def profile_batch(self, treatment: str, batch: range) -> list[Profile]:
        treatments = [treatment if i in batch else WHOLE for i in range(len(self.blocks))]
        try:
            return [self.profiler.profile(self.plan(treatments))] * len(batch)
        except OutOfMemoryError:
            if not batch:
                raise
        if len(batch) == 1:
            self.unprofiled.add((batch[0], treatment))
            return [self.everywhere(WHOLE)]
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        return [profile for half in halves for profile in self.profile_batch(treatment, half)]

    def share(self, profile: Profile, index: int) -> Share:
        """A model may skip blocks at random; one that did not run gets its neighbour's start."""
        later = (profile.shares.get(name) for name in self.blocks[index:])
        starts = [share.start_bytes for share in later if share]
        start = starts[0] if starts else profile.outside_bytes
        return profile.shares.get(self.blocks[index], Share(start, start))

    def cost(self, index: int, treatment: str) -> Cost:
        profile = self.profiles(treatment)[index]
        share = self.share(profile, index)
        following = self.share(profile, min(index + 1, len(self.blocks) - 1))
        held_before = share.start_bytes - self.share(profile, 0).start_bytes
        # Such a block is taken to hold all that it needs while it is recomputed.
        is_unprofiled = (index, treatment) in self.unprofiled
        return Cost(
            (share.peak_bytes if is_unprofiled else following.start_bytes) - share.start_bytes,
            max(share.peak_bytes - held_before, profile.outside_bytes if index == 0 else 0),
            self.extra_ms(treatment)[index],
        )

    def typical_ms(self, treatment: str, *phases: str) -> list[float]:
        """Like blocks share the median of their times."""
        survey = self.profiler.bench.survey
        kinds = [(type(block), survey.flops[block]) for block in survey.blocks.values()]
        times = defaultdict(list)
        for i, profile in enumerate(self.profiles(treatment)):
            times[kinds[i]].append(sum(self.share(profile, i).ms[phase] for phase in phases))
        return [statistics.median(times[kind]) for kind in kinds]

    def extra_ms(self, treatment: str) -> list[float]:
        """Recomputing a whole block costs its forward pass, which is known better than a
        difference of two steps is."""
        if treatment not in self.extras:
            forward = self.typical_ms(KEEP, FORWARD)
            plain, treated = (self.typical_ms(t, FORWARD, BACKWARD) for t in (KEEP, treatment))
            self.extras[treatment] = [
                {KEEP: 0, WHOLE: once}.get(treatment, max(ms - base, LEAST_EXTRA_SHARE * once))
                for once, base, ms in zip(forward, plain, treated, strict=True)
            ]
        return self.extras[treatment]

    def predict(self, treatments: Sequence[str]) -> tuple[int, float]:
        """The peak of the tensors in bytes, and the step in ms."""
        if not self.blocks:
            profile = self.everywhere(KEEP)
            return profile.tensor_peak_bytes, profile.step_ms
        costs = [self.cost(i, treatment) for i, treatment in enumerate(treatments)]
        profile = self.profiles(KEEP)[0]
        others = [i for i, other in enumerate(self.profiles(KEEP)) if other is not profile]
        recomputed_ms = sum(self.extra_ms(WHOLE)[i] for i in others)
        plain_ms = max(profile.step_ms - recomputed_ms, profile.step_ms / 2)
        return peak_of(costs), plain_ms + sum(cost.ms for cost in costs)
