"""The private names of Lightning and TorchMetrics that steptune uses, and those of PyTorch that
only a Lightning module needs. Each has a test."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..torch.wrapping import Forward, around
from .packages import either

Backward = Callable[[Tensor], None]


def share_tables(module: nn.Module, twin: nn.Module) -> None:
    """From now on both have the same weights, buffers and children, whichever of them changes."""
    for name in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
        vars(twin)[name] = vars(module)[name]


def forget_fsdp(module: nn.Module) -> None:
    from torch.distributed._composable_state import _module_state_mapping

    _module_state_mapping.pop(module, None)


def _redirected(module: Any, *, _instead: Forward, **options: Any) -> Any:
    return _instead(module, **options)


@contextmanager
def instead_of_fully_shard(function: Forward) -> Iterator[None]:
    """A script has imported it already, under any name. So its code is exchanged, for code that
    Python wants to have the same free variables."""
    from torch.distributed.fsdp import fully_shard

    shard: Any = fully_shard
    own = shard.__code__, shard.__kwdefaults__
    shard.__code__ = _redirected.__code__.replace(co_freevars=shard.__code__.co_freevars)
    shard.__kwdefaults__ = {"_instead": function}
    try:
        yield
    finally:
        shard.__code__, shard.__kwdefaults__ = own


def is_folder_of_shards(path: Path) -> bool:
    return (path / "meta.pt").is_file()


def load_folder_of_shards(path: Path) -> dict[str, Any]:
    """Whole and on the host. An optimizer's state is by the names of its weights."""
    tool = importlib.import_module(".utilities.consolidate_checkpoint", either().__name__)
    saved: dict[str, Any] = tool._load_distributed_checkpoint(path)
    return saved


def take_over_backward(trainer: Any, begin: Callable[[Backward], None], undo: ExitStack) -> None:
    """Lightning calls `training_step`, then zeroes the gradients, and then takes the backward pass.
    From now on it zeroes them first, and hands the backward pass to `begin` before each step."""

    def make_closure(plain: Forward, *args: Any, **kwargs: Any) -> Any:
        closure = plain(*args, **kwargs)
        step, zero, backward = closure._step_fn, closure._zero_grad_fn, closure._backward_fn

        def whole_step() -> Any:
            if zero:
                zero()
            begin(backward or (lambda _loss: None))
            return step()

        closure._step_fn, closure._zero_grad_fn, closure._backward_fn = whole_step, None, None
        return closure

    around(trainer.fit_loop.epoch_loop.automatic_optimization, "_make_closure", make_closure, undo)


def is_last_before_update(trainer: Any) -> bool:
    return not trainer.fit_loop._should_accumulate()


def has_communication_hook(strategy: Any) -> bool:
    return getattr(strategy, "_ddp_comm_hook", None) is not None


def own_compiling(module: Any) -> dict[str, Forward]:
    """If the trainer got `torch.compile(module)`: the methods that it compiled, as they were."""
    entries = (module._compiler_ctx or {}).items()
    return {k.removeprefix("original_"): v for k, v in entries if k.startswith("original_")}


def uncompiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def set_strategy(trainer: Any, strategy: Any) -> None:
    trainer._accelerator_connector.strategy = strategy


def take_over_ranks(own: Any, successor: Any) -> None:
    """What ends the ranks' processes, and what `sync_batchnorm` asks for."""
    successor._launcher, successor._layer_sync = own.launcher, own._layer_sync


def set_mesh(module: Any, mesh: Any) -> None:
    module._device_mesh = mesh


def set_device(module: nn.Module, device: torch.device) -> None:
    """What `self.device` says, in the module and those within it. It moves nothing."""
    for each in module.modules():
        if isinstance(vars(each).get("_device"), torch.device):
            each._device = device


def prepared(trainer: Any, batch: Any) -> Any:
    """A loader's batch, as `training_step` would get it on the host."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch)
    return trainer.strategy.batch_to_device(batch, torch.device("cpu"))


def training_data(trainer: Any) -> Any:
    """What `train_dataloader()` returns, or `fit` was given."""
    return trainer.fit_loop._data_source.dataloader()


def validation_data(trainer: Any) -> Any:
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    return source.dataloader() if source.is_defined() else None


def set_step_value(metric: Any, value: Any) -> None:
    """What `self.log(name, metric)` logs for this step."""
    metric._forward_cache = value
