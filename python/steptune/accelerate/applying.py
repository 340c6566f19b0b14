"""Applies a plan to a model, and reconciles the Accelerator's settings with it."""

import dataclasses
import functools
from contextlib import ExitStack
from unittest import mock

import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import DynamoBackend
from torch import nn

from ..torch import applying
from ..torch.applying import Applied
from ..torch.loop.own_checkpoints import decides_checkpoints, turn_off_checkpoints
from ..torch.plan import Plan, PlanError, PlanLike
from ..torch.sharding.launching import find_launch
from ..torch.spill import Folder
from ..torch.wrapping import wrap_forward
from . import private, ranks
from .precision import in_mixed_precision


def refuse_other_parallelism(accelerator: Accelerator) -> None:
    kind, layout = accelerator.distributed_type, accelerator.parallelism_config
    if kind in (DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM, DistributedType.XLA):
        cause = f"{kind.value}, which manages the memory itself"
    elif layout and layout.non_data_parallel_size > 1:
        cause = "tensor, context or sequence parallelism"
    elif accelerator.mixed_precision == "fp8":
        cause = "fp8, which replaces the model's layers"
    else:
        return
    raise PlanError(f"a plan cannot go with {cause}; turn that off")


def _for_these_ranks(accelerator: Accelerator, plan: Plan) -> Plan:
    """A plan for one rank is replicated, unless the Accelerator has FSDP settings of its own."""
    has_fsdp, size = accelerator.distributed_type == DistributedType.FSDP, find_launch().size
    if plan.sharding and size != accelerator.num_processes:
        raise PlanError(
            f"there are {size} ranks, but Accelerate sees {accelerator.num_processes}; on CPUs, "
            "give TrainingArguments use_cpu=True, or Accelerator cpu=True"
        )
    if plan.sharding or has_fsdp or accelerator.num_processes == 1:
        return plan
    return dataclasses.replace(plan, sharding="none")


def apply(
    accelerator: Accelerator,
    model: nn.Module,
    plan: PlanLike,
    *,
    optimizer: torch.optim.Optimizer | None = None,
    offload_folder: Folder | None = None,
) -> Applied:
    """As `steptune.torch.apply`. Call it before `accelerator.prepare`.

    Each rank's loss counts as it does without a plan, so the weights are those of that loop.
    """
    refuse_other_parallelism(accelerator)
    plan = _for_these_ranks(accelerator, Plan.of(plan))
    if accelerator.unwrap_model(model, keep_torch_compile=False) is not model or (
        plan.sharding and private.is_prepared(model) and accelerator.num_processes > 1
    ):
        raise PlanError("the model is wrapped already; apply the plan before it is prepared")
    optimizer = getattr(optimizer, "optimizer", optimizer)
    with ExitStack() as undo:
        if decides_checkpoints(plan, model):
            turn_off_checkpoints(model, undo)
        if plan.decides_compiling:
            compiler = accelerator.state.dynamo_plugin
            undo.enter_context(mock.patch.object(compiler, "backend", DynamoBackend.NO))
        applied = applying.apply(
            model,
            plan,
            optimizer=optimizer,
            offload_folder=offload_folder,
            device=accelerator.device,
            across_ranks=False,
        )
        applied.undo.enter_context(undo.pop_all())
    if plan.precision == "bf16" and not accelerator.native_amp:
        mixed = functools.partial(in_mixed_precision, accelerator.device.type, torch.bfloat16)
        wrap_forward(model, mixed, applied.undo)
    if applied.spread and applied.spread.ranks:
        ranks.hand_over(accelerator, applied)
    return applied
