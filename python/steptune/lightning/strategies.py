"""Reconciles a plan with a trainer that shards by `FSDPStrategy` or `ModelParallelStrategy`.

Tuning measures the module without that sharding. So where the plan says how to spread the module,
the trainer gets a DDP strategy for the same ranks, and ranks.py goes on from there.
"""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel

from ..torch.plan import Plan, PlanError
from ..torch.sharding.meta import named_tensors
from ..torch.wrapping import Forward, around
from . import private
from .packages import is_a, is_lightnings, package_of

SHARDING = ("FSDPStrategy", "ModelParallelStrategy")
ADVICE = 'tune with --ranks-per-trial, or add "sharding": "zero3" to the plan'


def keeps_own_sharding(trainer: Any, plan: Plan) -> bool:
    return is_a(trainer.strategy, *SHARDING) and not plan.sharding and trainer.world_size > 1


def obstacle(trainer: Any, plan: Plan) -> str | None:
    strategy, name = trainer.strategy, type(trainer.strategy).__name__
    is_fsdp = is_a(strategy, "FSDPStrategy")
    if not is_fsdp and strategy.device_mesh["tensor_parallel"].size() > 1:
        return (
            f"tensor parallelism; give {name} data_parallel_size={trainer.world_size} and "
            "tensor_parallel_size=1"
        )
    if not keeps_own_sharding(trainer, plan):
        cause = f'{name}, whose own methods would be lost; give the trainer strategy="ddp"'
        return None if is_lightnings(type(strategy)) else cause
    if is_fsdp:
        return f"{name}, which wraps and renames its modules, unless it shards them; {ADVICE}"
    if plan.pruning:
        return f'the shards of {name} if it has "pruning", whose masks are of whole weights'
    return None


def refuse_misfits_of_own_sharding(module: nn.Module, plan: Plan) -> None:
    """Neither a schedule nor the products that are kept know of FSDP's gathering."""
    for key, names in (("selective", plan.selective), ("graphs", plan.traced())):
        for name, outer in module.named_modules():
            is_named = name in names and not isinstance(outer, nn.ModuleList)
            inner = (each for each in outer.modules() if each is not outer or not name)
            if is_named and any(isinstance(each, FSDPModule) for each in inner):
                raise PlanError(
                    f'"{key}" names "{name}", within which the module\'s own fully_shard gathers '
                    f"weights; {ADVICE}"
                )


def _refuse_other_precision(trainer: Any, policy: Any, plan: Plan) -> None:
    """A policy of FSDP goes with the sharding that it belongs to."""
    own = {torch.bfloat16: "bf16", torch.float16: "16"}.get(getattr(policy, "param_dtype", None))
    if own and own != plan.precision and not trainer.precision.startswith(f"{own}-"):
        raise PlanError(
            f"only the script's own sharding, whose place a plan takes, computes in "
            f'{policy.param_dtype}; give the trainer precision="{own}-mixed", and tune with that'
        )


def _give_values(module: nn.Module) -> None:
    """To what was built on `meta`, as both strategies would. A checkpoint is loaded after this."""
    empty = {
        name: each
        for name, each in module.named_modules()
        if any(tensor.is_meta for tensor in named_tensors(each, recurse=False).values())
    }
    for name, each in empty.items():
        if not hasattr(each, "reset_parameters"):
            raise PlanError(
                f'"{name or type(each).__name__}" was built on the meta device, and has no '
                "reset_parameters(); give it one, or build it on the host"
            )
        each.to_empty(device="cpu", recurse=False)
    for each in empty.values():
        each.reset_parameters()


def skip_own_sharding(trainer: Any, module: Any, plan: Plan, undo: ExitStack) -> None:
    """Until `undo` closes, `fully_shard` does nothing within `configure_model`."""

    def skip(modules: nn.Module | Sequence[nn.Module], **options: Any) -> Any:
        _refuse_other_precision(trainer, options.get("mp_policy"), plan)
        return modules

    def configure(plain: Forward) -> None:
        try:
            with private.instead_of_fully_shard(skip):
                plain()
        except AttributeError as error:
            if error.name not in vars(FSDPModule):
                raise
            raise PlanError(
                f"configure_model calls {error.name}, but a plan takes the place of its "
                "fully_shard; call that only if isinstance(module, FSDPModule)"
            ) from error
        if any(isinstance(each, FullyShardedDataParallel) for each in module.modules()):
            raise PlanError(
                "configure_model makes a FullyShardedDataParallel, whose place a plan cannot take; "
                "use torch.distributed.fsdp.wrap.wrap"
            )
        _give_values(module)

    if is_lightnings(module.configure_model):  # Lightning asks whether it is overridden.
        _give_values(module)
    else:
        around(module, "configure_model", configure, undo)


def _usual_precision(trainer: Any) -> Any:
    """That which was tuned. FSDP's own plugin leaves casting to its wrapper, and cannot clip."""
    plugins, precision = package_of(trainer).plugins, trainer.precision
    if not is_a(trainer.precision_plugin, "FSDPPrecision"):
        return trainer.precision_plugin
    if precision.endswith("-mixed"):
        return plugins.MixedPrecision(precision, trainer.strategy.root_device.type)
    return plugins.Precision() if precision == "32-true" else plugins.HalfPrecision(precision)


def _load(plain: Forward, path: Any, **options: Any) -> Any:
    """Also a folder of shards, which the strategy saved before there was a plan."""
    if not private.is_folder_of_shards(Path(path)):
        return plain(path, **options)
    saved = private.load_folder_of_shards(Path(path))
    if "model" in saved:  # As FSDPStrategy calls it.
        saved["state_dict"] = saved.pop("model")
    states: list[dict[str, Any]] = []
    while state := saved.pop(f"optimizer_{len(states)}", None):
        states.append({"state": {}} | state)
    return saved | ({"optimizer_states": states} if states else {})


def _save(plain: Forward, checkpoint: Any, path: Any, **options: Any) -> None:
    """A file such as last.ckpt may take the place of a folder, as under the trainer's own."""
    if not private.is_folder_of_shards(Path(path)):
        plain(checkpoint, path, **options)
        return
    plain(checkpoint, beside := Path(f"{path}.whole"), **options)
    shutil.rmtree(path)
    beside.rename(path)


def replace_by_ddp(trainer: Any, plan: Plan) -> None:
    """For good, since the module stays plain after the run. The ranks have been started."""
    own = trainer.strategy
    _refuse_other_precision(trainer, getattr(own, "mixed_precision", None), plan)
    strategy = package_of(trainer).strategies.DDPStrategy(
        own.accelerator,
        own.parallel_devices,
        own.cluster_environment,
        own.checkpoint_io,
        _usual_precision(trainer),
        process_group_backend=own.process_group_backend,
    )
    strategy.num_nodes = own.num_nodes
    strategy.connect(own.lightning_module)

    def connect(plain: Forward, module: Any) -> None:
        """A later run may be of another module."""
        private.set_mesh(module, getattr(own, "device_mesh", None))
        plain(module)

    around(strategy, "connect", connect, ExitStack())
    private.take_over_ranks(own, strategy)
    private.set_strategy(trainer, strategy)
    around(strategy, "load_checkpoint", _load, ExitStack())
    if strategy.is_global_zero:
        around(strategy, "save_checkpoint", _save, ExitStack())
