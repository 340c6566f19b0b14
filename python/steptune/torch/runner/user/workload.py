"""What the user's setup function returns, and the way back to its initial state."""

import copy
import hashlib
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...cutting import Batch, Cutter
from ...loop.holdings import Held
from ...loop.metrics import steady_metrics
from ...loop.sizes import largest_shape
from ...nested import map_tensors, tensors_in
from ...plan import PlanError
from ...rewinding import SMALL_TENSOR_BYTES, put
from ...sharding.shards import local
from ...snapshot import Snapshot
from ...weights import all_weights
from ..channel import Expect, Json, UserError
from ..devices.device import Device
from .modes import Modes
from .script import check_optimizer, check_returned, code_digest, noting_loads
from .trainers import from_trainer
from .trainers.alone import alone
from .training import Loop, from_parts
from .weights import Weights, host_copy

# Gives the file that defines the workload, and its setup function.
Finder = Callable[[str], tuple[Path, Callable[[], Any]]]

TRAINERS_OWN_BYTES = 1 << 15  # For its running loss, its norms and its generators' states.


def bytes_of(tensors: Iterable[Tensor]) -> int:
    """Tied tensors count once."""
    return sum(local(tensor).nbytes for tensor in set(tensors) if not tensor.is_sparse)


def ballast_bytes(loop: Loop, batch_bytes: int) -> int:
    return (loop.held_batches - 1) * batch_bytes + TRAINERS_OWN_BYTES if loop.trainer else 0


def seed_everything(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


class Workload:
    def __init__(
        self,
        source: str,
        find: Finder,
        device: Device,
        seed: int,
        loop: Loop,
        ranks: int,
        expect: Expect,
    ) -> None:
        self.source, self.device, self.seed, self.loop = source, device, seed, loop
        self.ranks = ranks  # That share a trial.
        self.loaded_files: set[str] = set()
        with noting_loads(self.loaded_files):
            self.set_up(find, expect)
        self.roots = nn.ModuleList([self.model])  # A loss function may have weights too.
        if isinstance(self.loss_function, nn.Module):
            self.roots.append(self.loss_function)
        self.store = Weights(self.roots, self.weights(), device.place, expect)
        is_shared = ranks > 1 and device.is_gpu  # A CPU holds what the script has built anyway.
        self.store.load(seed, is_shared and 2 * bytes_of(self.weights()) > device.free_bytes())
        self.batch = self.placed(self.training.batch)
        self.training.batch = None
        # Stands for what a trainer holds beside the batch, and so counts in every peak.
        self.ballast = torch.empty(
            ballast_bytes(self.loop, bytes_of(tensors_in(self.batch))),
            dtype=torch.uint8,
            device=device.place,
        )
        self.cutter = Cutter()
        try:
            self.size = self.cutter.begin(self.batch)
        except PlanError:
            self.size = 1
        self.can_resample = self.size > 1 and all(
            tensor.shape[:1] in ((), (1,), (self.size,)) for tensor in tensors_in(self.batch)
        )
        self.remember()

    def set_up(self, find: Finder, expect: Expect) -> None:
        """Runs the user's function."""
        seed_everything(self.seed)
        modes = Modes()
        with modes.watching(), alone():
            self.path, setup = find(self.source)
            self.device.heed_script()
            returned = setup()
            self.device.heed_script()
            training = from_trainer(returned, self.loop, self.device.place, self.ranks, expect)
        self.woken_modules = 0
        if training is None:
            check_returned(self.source, returned)
            training = from_parts(returned, self.loop)
            self.woken_modules = modes.wake(training.model)
        check_optimizer(self.source, training.model, training.optimizer)
        self.training, self.loop = training, training.loop
        self.model, self.optimizer = training.model, training.optimizer
        self.loss_function = training.loss_function
        for root in (self.model, self.loss_function):
            if isinstance(root, nn.Module):
                steady_metrics(root, ExitStack())
        self.training_batches = training.training_batches
        self.validation_batches = training.validation_batches

    def placed(self, batch: Any) -> Batch:
        inputs, target = batch
        inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs  # Such as a tokenizer's.
        batch = Batch(tuple(inputs) if isinstance(inputs, list) else inputs, target)
        moved: Batch = map_tensors(lambda _, tensor: tensor.to(self.device.place), batch)
        return moved

    def loss(self, inputs: Any, target: Any) -> Tensor:
        torch.clear_autocast_cache()  # Of weights' casts, if the script has left autocast on.
        loss = self.training.loss(inputs, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise UserError(f"{self.source}: the loss function must return a tensor of one number")
        return loss

    def describe_loop(self) -> Json:
        """For the loop that `steptune export` writes."""
        forms = {dict: "dict", tuple: "tuple"}
        form = next(
            (name for kind, name in forms.items() if isinstance(self.batch[0], kind)), "one"
        )
        loop = self.loop
        described = {"inputs": form, "clip_norm": loop.clip_norm, "accumulate": loop.accumulate}
        described["largest_input"] = largest_shape(self.batch[0])
        return described | ({"trainer": loop.trainer} if loop.trainer else {})

    def describe_loop_with_state(self, optimizer_bytes: int) -> Json:
        """For a plan's file, by which `apply` knows a training that holds more."""
        return self.describe_loop() | {"held": asdict(Held.by(self.model, optimizer_bytes))}

    def weights(self) -> list[Tensor]:
        return all_weights(self.roots, self.optimizer)

    def trained(self) -> dict[str, Tensor]:
        """Also those outside the model, such as a loss function's."""
        names = {weight: name for name, weight in self.model.named_parameters()}
        return {
            names.get(weight, f"parameter {number} outside the model"): weight
            for number, weight in enumerate(self.weights())
            if weight.requires_grad
        }

    def resident_bytes(self) -> dict[str, int]:
        """Of what is there between steps, by kind."""
        return {
            "parameters": bytes_of(self.weights()),
            "optimizer_state": bytes_of(tensors_in(list(self.optimizer.state.values()))),
            "constants": bytes_of(self.roots.buffers()),
            "inputs": bytes_of([*tensors_in(self.batch), self.ballast]),
        }

    def held_bytes(self) -> int:
        """Of the weights, as far as they take memory between plans."""
        return bytes_of(self.store.at_rest())

    def snapshot(self) -> Snapshot:
        """Of the Python state, which `reset` leaves alone since a plan is part of it."""
        return Snapshot(self.roots, [self.loss_function])

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """Starts from the initial state, and goes back to it. What the script compiled runs
        eagerly: an older compiler that meets a dispatch mode gives that code up for good."""
        self.reset()
        start = self.snapshot()
        try:
            with torch.compiler.set_stance("force_eager"):
                yield
        finally:
            start.restore()
            self.reset()

    def remember(self) -> None:
        """On the host, where it takes none of a GPU's memory."""
        state = self.snapshot()
        deeper = [
            each
            for each in (*state.other_tensors, *state.argument_tensors)
            if each.numel() * each.itemsize <= SMALL_TENSOR_BYTES
        ]
        self.initial_weights = self.store.at_rest()  # Of this rank's part of each.
        self.initial_tensors = [
            (each, host_copy(each))
            for each in (*state.own_tensors, *deeper)
            if each.layout == torch.strided and not each.is_inference()
        ]
        self.initial_optimizer = map_tensors(lambda _, t: host_copy(t), self.optimizer.state_dict())

    @contextmanager
    def with_real_weights(self) -> Iterator[None]:
        """For the time of a plan, once that has been applied."""
        self.initial_weights = self.store.values_for(self.weights())
        try:
            yield
        finally:
            self.release()
            self.initial_weights = self.store.at_rest()

    def release(self) -> None:
        """Frees all that steps have left. What `reset` then makes lies in segments of its own, and
        keeps none of theirs from going."""
        for weight in self.weights():
            weight.grad = None
        self.optimizer.state.clear()
        self.device.empty_cache()

    @torch.no_grad()
    def reset(self) -> None:
        self.release()
        for weight, initial in self.initial_weights.items():
            local(weight).copy_(initial)
        for tensor, initial in self.initial_tensors:
            put(tensor, initial.to(tensor.device))
        self.optimizer.load_state_dict(copy.deepcopy(self.initial_optimizer))
        seed_everything(self.seed)

    def initial_values(self) -> list[Tensor]:
        """Of each weight, as the script has made it; a stand-in if it has made none."""
        return [
            self.store.whole.get(weight, weight).detach().requires_grad_(weight.requires_grad)
            for weight in self.weights()
        ]

    def fingerprint(self, recipe: str) -> str:
        """Take it after a forward pass, which may import more."""
        digest = hashlib.sha256(
            self.path.read_bytes() + code_digest(self.roots, self.loss_function, self.loaded_files)
        )
        digest.update(recipe.encode())
        for tensor in (*self.initial_values(), *tensors_in(self.batch)):
            values = [] if tensor.is_sparse else tensor.detach().flatten()
            sample = [value.item() for value in values[:: len(values) // 4 + 1]]
            digest.update(repr((tensor.shape, tensor.dtype, tensor.requires_grad, sample)).encode())
        return digest.hexdigest()[:16]

    def batches(self, rank: int, ranks: int) -> Iterator[Batch]:
        """Without end: the training batches in turn, or else resamplings of the one batch."""
        if self.training_batches is None:
            yield from map(self.resampled, itertools.count(rank, ranks))
            return
        number = 0
        while True:
            before = number
            for batch in self.training_batches:
                if number % ranks == rank:
                    yield self.placed(batch)
                number += 1
            if number == before:
                raise UserError(
                    f"{self.source}: the training batches ran out; return a list or a DataLoader"
                )

    def resampled(self, number: int) -> Batch:
        """The bootstrap (Efron, 1979), which varies as batches of the same data would."""
        if number == 0 or not self.can_resample:
            return self.batch
        draws = torch.Generator().manual_seed(number)
        rows = torch.randint(self.size, (self.size,), generator=draws, device="cpu")
        return self.cutter.take(rows.tolist())
