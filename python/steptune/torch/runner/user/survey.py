"""What one forward pass shows of a model: its blocks, work, rounding and random draws."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from ... import precision, private, snapshot
from ...blocks import find_blocks
from ...cutting import Batch
from ...nested import tensors_in
from ...products import is_product
from .backward_flops import BackwardFlops
from .workload import Workload

CPU_ATTENTION = {  # PyTorch counts only the GPU's.
    private.CPU_ATTENTION: (
        lambda query, key, value, *_, **__: sdpa_flop_count(
            query, (*query[:2], *key[2:]), (*query[:2], *value[2:])
        )
    )
}


def flop_counter() -> FlopCounterMode:
    counter = FlopCounterMode(display=False, custom_mapping=CPU_ATTENTION)
    # Its own hooks on modules fail on a parameter that is passed in under no_grad.
    counter.mod_tracker = NoModules()
    return counter


class _Roundings(private.TorchDispatchMode):
    """Notes what each product may round to, by the script's own autocast and TF32 settings."""

    supports_higher_order_operators = True

    def __init__(self, survey: "Survey") -> None:
        super().__init__()
        self.survey = survey

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = private.name_of(func)
        kind = next((each for each in ("conv", "rnn") if each in name), "matmul")
        if kind == "rnn" or "attention" in name or is_product(func, args, kwargs):
            self.survey.convolves |= kind == "conv"
            for factor in tensors_in(args):
                if factor.dtype == torch.float32:
                    self.survey.roundings.add(precision.rounding_of(factor.device.type, kind))
                elif factor.is_floating_point() and factor.itemsize < 4:
                    self.survey.roundings.add("bf16")
        return func(*args, **(kwargs or {}))


class Survey:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.random_modules: set[nn.Module] = set()
        self.flops: dict[nn.Module, int] = {}  # Of the forward pass, in the order of calls.
        self.roundings: set[str] = set()
        self.convolves = self.keeps_graph = False
        self.generators = workload.snapshot().generators
        try:
            self.watch_forward()
        except RuntimeError:  # The model may take gradients itself.
            self.keeps_graph = True
            self.watch_forward()
        names = {module: name for name, module in workload.model.named_modules()}
        self.blocks = {names[m]: m for m in find_blocks(workload.model, list(self.flops))}
        self.forward_flops = self.flops.get(workload.model, 0)
        self.is_always_random = bool(self.random_modules) and self.draws_without_dropout()
        workload.can_resample = workload.can_resample and self.takes_resampled_batches()

    def forward(self, batch: Batch | None = None) -> None:
        with torch.set_grad_enabled(self.keeps_graph):
            self.workload.loss(*(batch or self.workload.batch))

    def takes_resampled_batches(self) -> bool:
        """Not if the rows of a batch are something else than samples."""
        with self.workload.leaving_no_trace():
            try:
                self.forward(self.workload.resampled(1))
            except Exception:
                return False
        return True

    def random_state(self) -> bytes:
        states = (state for _, _, state in snapshot.read(self.generators))
        return pickle.dumps([s.tolist() if isinstance(s, torch.Tensor) else s for s in states])

    def watch_forward(self) -> None:
        workload, counter = self.workload, flop_counter()
        running: list[tuple[nn.Module, int]] = [(workload.model, 0)]
        state = b""
        self.flops.clear()
        backward = BackwardFlops(counter, workload.trained().values())

        def note_draws() -> None:
            nonlocal state
            before, state = state, self.random_state()
            if before != state:
                self.random_modules.add(running[-1][0])

        def enter(module: nn.Module, _: Any) -> None:
            note_draws()
            # cuDNN draws its dropout from a state of its own, which no generator shows.
            is_stacked = isinstance(module, nn.RNNBase) and module.num_layers > 1
            if is_stacked and module.training and module.dropout:
                self.random_modules.add(module)
            self.flops.setdefault(module, 0)
            running.append((module, counter.get_total_flops()))

        def leave(module: nn.Module, *_: Any) -> None:
            note_draws()
            self.flops[module] += counter.get_total_flops() - running.pop()[1]

        with workload.leaving_no_trace(), ExitStack() as hooks, counter, backward, _Roundings(self):
            state = self.random_state()
            for module in workload.model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(enter))
                    hooks.enter_context(module.register_forward_hook(leave))
            self.forward()
            note_draws()
        self.backward_flops = backward.total

    def draws_without_dropout(self) -> bool:
        with self.workload.leaving_no_trace(), self.without_dropout():
            before = self.random_state()
            self.forward()
            return before != self.random_state()

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Only the modules that draw leave training mode, so batch norms stay as they are."""
        with ExitStack() as undo:
            for module in self.random_modules:
                # cuDNN has no backward pass for a recurrent layer in inference mode.
                name, off = (
                    ("dropout", 0.0) if isinstance(module, nn.RNNBase) else ("training", False)
                )
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, off)
            yield


class NoModules(nullcontext[None]):
    """In place of a FLOP counter's tracker of modules."""

    parents = frozenset({"Global"})
