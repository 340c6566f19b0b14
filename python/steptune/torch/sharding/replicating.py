"""Averages the gradients of whole weights, with DistributedDataParallel.

The model is not wrapped, so its names and its state dict stay as they are. DDP gets only the
weights, and is started by the first gradient of each backward pass, whatever led to that.
"""

import functools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

from .. import private
from ..plan import PlanError
from ..wrapping import Forward
from .ranks import is_rehearsal
from .shards import is_shard
from .waits import waits


class _Touch(torch.autograd.Function):
    """Depends on the weights, and gives them no gradient."""

    @staticmethod
    def forward(context: Any, *weights: Tensor) -> Tensor:
        context.count = len(weights)
        return weights[0].new_empty((), dtype=torch.float32)

    @staticmethod
    def backward(context: Any, _gradient: Tensor) -> tuple[None, ...]:
        return (None,) * int(context.count)


class _Weights(nn.Module):
    """DDP knows a sparse gradient by its module."""

    def __init__(self, weights: Sequence[Tensor], sparse: Sequence[nn.Module]) -> None:
        super().__init__()
        self.sparse, self.weights = nn.ModuleList(sparse), nn.ParameterList(weights)

    def forward(self) -> Any:
        return _Touch.apply(*self.weights)


def sparse_modules(model: nn.Module) -> list[nn.Module]:
    tables = (each for each in model.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag))
    return [each for each in tables if each.sparse and each.weight.requires_grad]


class Replication:
    def __init__(self, model: nn.Module, weights: Sequence[Tensor], undo: ExitStack) -> None:
        self.weights, self.hooks = weights, undo.enter_context(ExitStack())
        self.model, self.known = model, set(model.parameters())
        self.has_shards = any(map(is_shard, self.known))  # For which FSDP swaps in other weights.
        # A weight that only some ranks have used counts as zero on the others.
        self.ddp = nn.parallel.DistributedDataParallel(
            _Weights(weights, sparse_modules(model)),
            init_sync=False,
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
        )
        warnings.filterwarnings("ignore", "find_unused_parameters=True was specified")
        if is_rehearsal():
            self.ddp.register_comm_hook(None, noop_hook)
        self.hooks.callback(delattr, self, "ddp")
        self.defers = self.is_averaging = False
        self.arrived: set[Tensor] = set()  # In this backward pass.
        self.unaveraged: list[int] | None = None  # The versions of gradients that have to wait.
        self.places: dict[Tensor, Tensor] = {}  # Of the gradients, in DDP's buckets.
        self.hooks.callback(self.places.clear)
        self.nodes = [torch.autograd.graph.get_gradient_edge(each).node for each in weights]
        for weight, node in zip(weights, self.nodes, strict=True):
            self.hooks.enter_context(node.register_prehook(functools.partial(self.arrive, weight)))
            self.hooks.enter_context(weight.register_post_accumulate_grad_hook(self.settle))

    def bucket_bytes(self) -> int:
        return sum(each.nbytes for each in self.weights)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """In the meantime gradients only add up, once it is known where they lie in the buckets."""
        self.defers = bool(self.places)
        try:
            yield
        finally:
            self.defers = False

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            self.before_forward()
            return forward(*args, **kwargs)

        return call

    @torch.compiler.disable
    def before_forward(self) -> None:
        if private.is_within_ddp():  # The script's own, which takes over.
            self.hooks.close()
        elif torch.is_grad_enabled() and not self.has_shards:
            for name, weight in self.model.named_parameters():
                if (
                    isinstance(weight, nn.Parameter)
                    and weight.requires_grad
                    and weight not in self.known
                ):
                    raise PlanError(
                        f'"{name}" is new since apply(), so its gradient would not be averaged '
                        "over the ranks; apply the plan afterwards"
                    )

    @contextmanager
    def touching(self) -> Iterator[None]:
        """DDP also waits for the weights that have been frozen since it was made."""
        with ExitStack() as undo, torch.enable_grad():
            for weight in self.weights:
                if not weight.requires_grad:
                    undo.callback(weight.requires_grad_().requires_grad_, False)
            yield

    def arrive(self, weight: Tensor, _gradients: Any) -> None:
        if not self.arrived:
            private.after_backward(self.finish)
            self.is_averaging = not self.defers
            if self.is_averaging:
                with self.touching():
                    self.ddp()
        self.arrived.add(weight)

    def settle(self, weight: Tensor) -> None:
        """A gradient that waits for later ones would otherwise take memory beside its bucket."""
        if weight not in self.arrived:
            raise PlanError(
                "a weight has changed its device or its type since apply(), so its gradient would "
                "not be averaged over the ranks; call model.to() first"
            )
        place = self.places.get(weight)
        if not self.is_averaging and place is not None and weight.grad is not None:
            weight.grad = place.copy_(weight.grad)

    def finish(self) -> None:
        """DDP waits for every weight, and then for the other ranks."""
        if self.is_averaging:
            waits.begin()
            if unused := [each for each in self.weights if each not in self.arrived]:
                with self.touching():
                    _Touch.apply(*unused).backward()
            private.after_backward(self.note_places)
        self.arrived = set()
        self.unaveraged = None if self.is_averaging else self.versions()

    def versions(self) -> list[int]:
        return [private.version_of(each.grad) for each in self.weights if each.grad is not None]

    def catch_up(self) -> None:
        """For an update after a backward pass that was not to be the last, as at an epoch's end."""
        if self.unaveraged is None or not self.versions():
            return
        if self.versions() != self.unaveraged:
            raise PlanError(
                "the loop has changed the gradients, as clipping does, before the ranks averaged "
                "them; give microbatches() last=True for the last batch before each update"
            )
        self.defers = False
        with self.touching():
            _Touch.apply(*self.weights).backward()

    def note_places(self) -> None:
        waits.end()
        for weight in self.weights:
            if weight not in self.places and weight.grad is not None and not weight.grad.is_sparse:
                self.places[weight] = weight.grad.detach()
