"""Spreads a model over the ranks, as a plan's `sharding` says."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

import torch
from torch import Tensor, nn

from ..loop.metrics import metrics_in
from ..plan import Plan, PlanError
from ..weights import all_weights
from ..wrapping import Forward
from . import fsdp, meta, misuses, norms, states
from .counting import choose_shard_ranks
from .launching import choose_device, find_launch, start_group
from .optimizers import Optimizers
from .proving import NEED_WHOLE_WEIGHTS, prove
from .ranks import Ranks
from .replicating import Replication, sparse_modules
from .shards import is_shard, local, own_part
from .units import find_units


def refuse_misfits(model: nn.Module, plan: Plan, optimizer: torch.optim.Optimizer | None) -> None:
    is_sharded = plan.sharding != "none"
    if any(is_shard(each) for each in model.parameters()):
        cause = "a model that is sharded already"
    elif plan.optimizer_in_backward:
        cause = "optimizer_in_backward, which would update before the ranks average"
    elif plan.pruning and plan.shards_weights:
        cause = "pruning, whose masks are of whole weights"
    elif plan.shards_weights and _has_ddp(model):
        cause = "DistributedDataParallel, whose place it takes"
    elif any(
        getattr(each, "max_norm", None)
        for each in model.modules()
        if isinstance(each, nn.Embedding | nn.EmbeddingBag)
    ):
        cause = "an embedding's max_norm, by which each rank would change other rows"
    elif is_sharded and sparse_modules(model):
        cause = "the sparse gradients of an embedding"
    elif is_sharded and isinstance(optimizer, NEED_WHOLE_WEIGHTS):
        cause = f"{type(optimizer).__name__}, which needs whole weights"
    elif plan.sharding == "zero1" and optimizer is None:
        raise PlanError(
            "the plan shards the optimizer, so it needs it: apply(model, plan, optimizer=optimizer)"
        )
    else:
        return
    raise PlanError(f"sharding={plan.sharding} cannot go with {cause}")


def _has_ddp(model: nn.Module) -> bool:
    return any(isinstance(each, nn.parallel.DistributedDataParallel) for each in model.modules())


def _units_of(model: nn.Module, named: Sequence[nn.Module] | None) -> list[nn.Module]:
    units = find_units(model, named)
    for name, module in model.named_modules():
        if module in (named or ()) and module not in units:
            raise PlanError(f'"units" names "{name}", which shares a weight with another module')
    return units


class Spread:
    """Refuses when it is made, and changes the model only in `distribute`."""

    def __init__(
        self,
        model: nn.Module,
        plan: Plan,
        optimizer: torch.optim.Optimizer | None,
        units: Sequence[nn.Module] | None,
        device: torch.device | None,
    ) -> None:
        self.model, self.plan, self.optimizer = model, plan, optimizer
        self.units = _units_of(model, units)
        launch = find_launch()
        shard_ranks = choose_shard_ranks(model, plan, launch.size)
        self.sharding = str(plan.sharding) if shard_ranks > 1 else "none"
        self.shards_weights = shard_ranks > 1 and plan.shards_weights
        refuse_misfits(model, plan, optimizer)
        if self.shards_weights:
            fsdp.refuse_unshardable(model, self.units, plan)
        self.device = device or choose_device(model, launch)
        self.ranks: Ranks | None = None
        self.replication: Replication | None = None
        self.optimizers: Optimizers | None = None
        self.lasting = ExitStack()  # The hooks that shards need, which outlast the plan.
        if launch.size > 1:
            start_group(launch, self.device)
            self.ranks = Ranks(self.device, shard_ranks)
            if optimizer and shard_ranks > 1:
                prove(optimizer, self.ranks)

    def weights(self) -> list[Tensor]:
        return all_weights(self.model, self.optimizer)

    def distribute(self, is_alike: bool, undo: ExitStack) -> list[Callable[[Forward], Forward]]:
        """Returns what goes around the model's `forward`."""
        model, ranks = self.model, self.ranks
        tensors = [*self.weights(), *model.buffers()]
        if ranks and not is_alike:
            ranks.take_from_first(t for t in tensors if not t.is_meta and t.layout == torch.strided)
        initialiser = self.initialiser() if any(each.is_meta for each in tensors) else None
        self.place(tensors)
        on_join = None
        if ranks and self.sharding != "none":
            misuses.guard_tensors_on(ranks.mesh)
        if ranks and self.shards_weights:
            on_join = fsdp.shard(model, self.units, self.plan, self.optimizer, ranks)
            states.load_whole_weights(model, ranks)
            if self.plan.precision == "bf16" and self.device.type == "cpu":
                norms.widen_norms(model, undo)
        if initialiser:
            meta.refuse_unset(model, self.initialise(initialiser), undo)
        trained = [each for each in self.weights() if each.requires_grad]
        replicated = [each for each in trained if not is_shard(each)]
        if ranks and replicated and not _has_ddp(model):
            self.replication = Replication(model, replicated, undo)
        if ranks:
            hooks = self.lasting if self.shards_weights else undo.enter_context(ExitStack())
            states.load_in_place(model, hooks)
            self.optimizers = Optimizers(
                model, self.weights(), self.sharding, ranks, self.replication, on_join, hooks
            )
            if self.optimizer:
                self.optimizers.join(self.optimizer)
        return [self.replication.guarded] if self.replication else []

    def initialiser(self) -> meta.Initialiser:
        seed = torch.randint(2**62, (), device="cpu")
        if self.ranks:
            self.ranks.take_from_first([seed])
        return meta.Initialiser(self.model, int(seed))

    def place(self, tensors: Sequence[Tensor]) -> None:
        """On the device, but for the weights that FSDP moves as it shards them."""
        sharded = set(self.model.parameters()) if self.shards_weights else set()
        empty = [each for each in tensors if each.is_meta and each in sharded]
        for weight, stand_in in zip(empty, meta.share_memory(empty, self.device), strict=True):
            meta.become(weight, stand_in)
        for tensor in tensors:
            if tensor.is_meta:
                meta.become(tensor, torch.empty_like(tensor, device=self.device))
            elif tensor not in sharded and tensor.device != self.device:
                meta.become(tensor, tensor.detach().to(self.device))
        for metric in metrics_in(self.model):  # Their states are no buffers.
            metric.to(self.device)
        if self.optimizer and self.optimizer.state and not sharded and self.sharding == "none":
            self.optimizer.load_state_dict(self.optimizer.state_dict())  # Which moves it along.

    @torch.no_grad()
    def initialise(self, initialiser: meta.Initialiser) -> list[str]:
        """Returns the names of the tensors that are left without values."""
        tensors, unset = meta.named_tensors(self.model), []
        for name, values in initialiser.values(initialiser.names):
            local(tensors[name]).copy_(own_part(values, tensors[name]))
            unset += [name] if meta.is_unset(values) else []
        return unset

    def deferring(self) -> AbstractContextManager[None]:
        """For a backward pass that another follows before the update. FSDP averages all the same,
        since it would otherwise keep whole gradients."""
        return self.replication.deferring() if self.replication else nullcontext()
