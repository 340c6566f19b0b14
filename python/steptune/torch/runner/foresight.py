"""Asks the predictions of `steptune fit` before a plan takes any memory, wherever the plain model
may not fit: on several ranks, and for a model that is not there as a whole."""

import functools
from typing import TYPE_CHECKING

from .aiming import Outlook
from .channel import DeclinedError, Json
from .costs import OFFLOAD, SELECTIVE, WHOLE
from .parallel.reference import for_one_process
from .step import EAGER, Bench
from .user.workload import bytes_of

if TYPE_CHECKING:
    from .predicting.predictor import Prediction, Predictor

DOUBT = 0.05  # A plan that is predicted to miss its budget by less is measured.
NO_TENSORS = ("context", "slack")  # Kinds of a GPU's memory.
FIXED_KINDS = ("parameters", "gradients", "optimizer_state", "communication")
HOST_COPIES = 4  # Of the weights, that the check holds.


def _tensor_bytes(prediction: "Prediction") -> int:
    return sum(size for kind, size in prediction.by_kind.items() if kind not in NO_TENSORS)


class Foresight:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.workload = bench, bench.workload

    @functools.cached_property
    def predictor(self) -> "Predictor":
        from .predicting.predictor import Predictor

        workload = self.workload
        parts = workload.model, workload.batch, workload.loss, workload.optimizer, workload.loop
        return Predictor(*parts, workload.device.place.type, self.bench.expect)

    def predict(self, plan: Json) -> "Prediction | None":
        """Of the plan without its compiler, graphs, offloading and pruning."""
        if self.workload.ranks == 1 and not self.workload.store.stands_in:
            return None
        try:
            return self.predictor.predict(
                plan | EAGER | {"graphs": None, OFFLOAD: [], "pruning": 0}
            )
        except DeclinedError:
            return None

    def room_bytes(self) -> int:
        """For a plan's tensors."""
        device, store = self.workload.device, self.workload.store
        if device.is_gpu:
            return device.capacity_bytes()
        return device.free_bytes() + self.workload.held_bytes() + bytes_of(store.parts.values())

    def hopeless(self, plan: Json, may_save_more: bool, budget_bytes: float) -> Outlook | None:
        """If it surely misses the budget or the device. What `may_save_more` of the activations
        is hopeless only if all else does."""
        if not (prediction := self.predict(plan)):
            return None
        least = _tensor_bytes(prediction)
        if may_save_more:
            least = sum(prediction.by_kind[kind] for kind in FIXED_KINDS)
        # A CPU also holds the initial values of a model from `meta`.
        is_copied = self.workload.store.initialiser and not self.workload.device.is_gpu
        copy_bytes = prediction.resident_bytes["parameters"] if is_copied else 0
        meets_budget = budget_bytes == 1 or least <= (1 + DOUBT) * budget_bytes
        if meets_budget and least + copy_bytes <= self.room_bytes():
            return None
        return Outlook(plan, _tensor_bytes(prediction), 0, prediction.resident_bytes)

    def reference(self, plan: Json, room_bytes: float) -> Json:
        """The plainest way to take the check's steps that fits the device. If one process has no
        such way, it is a sharded plan."""
        workload, units = self.workload, plan.get("units") or []
        recomputed: Json = {"graphs": None, WHOLE: list(self.bench.survey.blocks), SELECTIVE: []}
        plain: Json = plan | {"graphs": None, WHOLE: [], SELECTIVE: [], OFFLOAD: []}
        plain |= {"microbatches": 1, "chunked_loss": False}
        alone = [for_one_process(each) for each in (plain, plain | recomputed, plan | recomputed)]
        sharded = {"sharding": "zero3", "shard_ranks": 0, "units": units}
        weight_bytes = workload.resident_bytes()["parameters"]
        for each in (*alone, plain | sharded, plain | recomputed | sharded):
            own_bytes = weight_bytes / (workload.ranks if "sharding" in each else 1)
            prediction = self.predict(each)
            # Without one: weights, gradients and Adam's state, and as much again for activations.
            need = _tensor_bytes(prediction) if prediction else 8 * own_bytes
            if need + (0 if workload.device.is_gpu else HOST_COPIES * own_bytes) <= room_bytes:
                return each
        return plan | sharded if plan["sharding"] == "none" and plan["pruning"] == 0 else plan
