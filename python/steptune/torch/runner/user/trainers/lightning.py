"""Takes the training from a Lightning module, its trainer and its data."""

import functools
import importlib
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from .....lightning import PlanCallback, packages, private, settings, strategies
from .....lightning.batches import Form
from .....lightning.logs import Logs
from .....lightning.packages import is_a
from .....lightning.root import Root, root_of
from .....lightning.stepping import loss_of
from ....cutting import Batch
from ....loop.own_checkpoints import turn_off_checkpoints
from ....plan import Plan, PlanError
from ...channel import Expect, UserError
from ..training import Loop, Training
from .longest import Longest, longest_batch

EXPECTED_SECONDS = 600  # For `prepare_data` and `setup`, which may download and tokenise.
# These write files, print, or train by themselves.
_LEFT_OUT = ("Checkpoint", "ProgressBar", "ModelSummary", "BatchSizeFinder", "LearningRateFinder")


def _module_of(package: ModuleType, name: str) -> ModuleType:
    return importlib.import_module(f".{name}", package.__name__)


def _sorted_out(returned: Any) -> tuple[Any, Any, list[Any]]:
    """The module, the trainer, and the arguments of `fit` after the module."""
    values = list(map(private.uncompiled, returned)) if isinstance(returned, tuple | list) else []
    modules = [each for each in values if is_a(each, "LightningModule")]
    trainers = [each for each in values if is_a(each, "Trainer")]
    data = [each for each in values if not is_a(each, "LightningModule", "Trainer")]
    if len(modules) != 1 or len(trainers) != 1 or len(data) > 2:
        raise UserError(
            "return the Lightning module, its trainer, and then the data as trainer.fit takes it: "
            "a LightningDataModule, a training and a validation loader, or nothing"
        )
    return modules[0], trainers[0], data


def _refuse_misfits(trainer: Any, module: Any) -> None:
    try:
        settings.refuse_other_layers(trainer)
    except PlanError as error:
        raise UserError(str(error)) from None
    name = type(module).__name__
    if not module.automatic_optimization:
        raise UserError(
            f"{name} uses manual optimization, and steptune can tune only a training_step that "
            "returns its loss"
        )
    if settings.takes_iterator(module):
        raise UserError(
            f"the training_step of {name} takes dataloader_iter, and steptune can tune only one "
            "that takes a batch"
        )
    for callback in trainer.callbacks:
        if is_a(callback, "BaseFinetuning"):
            cause = "unfreezes layers later; leave it out of the setup function, to tune for all"
        elif is_a(callback, *settings.AVERAGING_CALLBACKS):
            cause = (
                "keeps a copy of the weights; leave it out of the setup function, and take their "
                "size off the budget"
            )
        else:
            continue
        raise UserError(f"a plan would miss its budget, since {type(callback).__name__} {cause}")


class _ReadyError(Exception):
    """Ends `fit` where it would begin to train."""


@dataclass
class _Mesh:
    """Stands in for `self.device_mesh`, as the ranks have no process group yet."""

    sizes: dict[str, int]

    def __getitem__(self, names: str | tuple[str, ...]) -> "_Mesh":
        chosen = [names] if isinstance(names, str) else names
        return _Mesh({name: self.sizes[name] for name in chosen})

    def size(self, axis: int | None = None) -> int:
        sizes = list(self.sizes.values())
        return math.prod(sizes) if axis is None else sizes[axis]

    @property
    def ndim(self) -> int:
        return len(self.sizes)


@contextmanager
def _without_own_sharding(trainer: Any, module: Any, ranks: int) -> Iterator[None]:
    """As `PlanCallback` has it under a plan with `sharding`."""
    private.set_mesh(module, _Mesh({"data_parallel": ranks, "tensor_parallel": 1}))
    try:
        with ExitStack() as undo:
            strategies.skip_own_sharding(trainer, module, Plan(), undo)
            yield
    except PlanError as error:
        raise UserError(str(error)) from None
    except AttributeError as error:
        if not isinstance(error.obj, _Mesh):
            raise
        raise UserError(
            f"{type(module).__name__} needs device_mesh.{error.name}, but steptune can tune only a "
            "module that asks the mesh for its sizes and gives it to fully_shard, and so no tensor "
            "parallelism"
        ) from error


def _set_up(package: ModuleType, trainer: Any, module: Any, data: list[Any]) -> None:
    """Lightning itself calls the hooks, in its own order, and reads `configure_optimizers`."""
    plugin, accelerator = trainer.precision_plugin, package.accelerators.CPUAccelerator()
    private.set_strategy(
        trainer, package.strategies.SingleDeviceStrategy("cpu", accelerator, None, plugin)
    )
    trainer.loggers = [_module_of(package, "loggers.logger").DummyLogger()]
    trainer.num_sanity_val_steps = 0
    own = module.configure_callbacks() or []
    trainer.callbacks += own if isinstance(own, list | tuple) else [own]
    _refuse_misfits(trainer, module)
    trainer.callbacks = [
        each
        for each in trainer.callbacks
        if not is_a(each, *_LEFT_OUT) and not isinstance(each, PlanCallback)
    ]

    def stop() -> None:
        for owner in filter(None, (*trainer.callbacks, trainer.datamodule)):
            undo.enter_context(mock.patch.object(owner, "on_exception"))
        raise _ReadyError

    with ExitStack() as undo, suppress(_ReadyError):
        undo.enter_context(mock.patch.object(module, "configure_callbacks", list))
        undo.enter_context(mock.patch.object(module, "cpu"))  # On `meta` it would hide an error.
        undo.enter_context(mock.patch.object(trainer.fit_loop, "run", stop))
        trainer.fit(module, *data)
    trainer.training = True


def _combined(package: ModuleType, data: Any) -> Any:
    """Lightning takes one loader, or a list or a dict of them."""
    kind = package.utilities.CombinedLoader
    return data if isinstance(data, kind) else kind(data, "max_size_cycle")


def _longest(combined: Any, most_batches: int | None, expect: Expect) -> Longest:
    """Of each loader, put together as Lightning puts their batches."""
    loaders = combined.flattened
    found = [longest_batch(each, most_batches, expect) for each in loaders]
    combined.flattened = [[each.batch] for each in found]
    batch, _, _ = next(iter(combined))
    combined.flattened = loaders
    return Longest(batch, [warning for each in found for warning in each.warnings])


class _Batches:
    """Those of Lightning's loaders, as `(inputs, target)`."""

    def __init__(self, trainer: Any, form: Form, combined: Iterable[Any]) -> None:
        self.trainer, self.form, self.combined = trainer, form, combined

    def __iter__(self) -> Iterator[Batch]:
        for batch, _, _ in self.combined:
            if batch is not None:
                yield self.form.split(private.prepared(self.trainer, batch))


def _loss(root: Root, form: Form, logs: Logs, inputs: Any, target: Any) -> Tensor:
    """What the step logs is dropped."""
    module = root.module
    index = [0] * settings.takes_index(module)
    with logs.listening(), module.trainer.precision_plugin.train_step_context():
        loss = loss_of(root("training_step", form.join(inputs, target), *index))
    if loss is None:
        raise UserError(f"the training_step of {type(module).__name__} has returned None")
    return loss


def _loop(trainer: Any) -> Loop:
    schedules = [each for each in trainer.callbacks if is_a(each, "GradientAccumulationScheduler")]
    counts = [count for each in schedules for count in each.scheduling.values()]
    by_norm = trainer.gradient_clip_algorithm != "value"
    return Loop(
        max(0, trainer.gradient_clip_val or 0) * by_norm,
        max([trainer.accumulate_grad_batches, *counts]),
        "lightning",
        "bf16" if trainer.precision == "bf16-mixed" else "fp32",
        held_batches=3,  # This one, the last until it has this, and what it has read ahead.
    )


def take(returned: Any, place: torch.device, ranks: int, expect: Expect) -> Training:
    module, trainer, data = _sorted_out(returned)
    package = packages.package_of(trainer)
    expect(EXPECTED_SECONDS)
    with _without_own_sharding(trainer, module, ranks):
        _set_up(package, trainer, module, data)
    turn_off_checkpoints(module, ExitStack())

    loop, combined = _loop(trainer), _combined(package, private.training_data(trainer))
    most_batches = trainer.max_steps * loop.accumulate * ranks if trainer.max_steps > 0 else None
    longest = _longest(combined, most_batches, expect)
    batch = private.prepared(trainer, longest.batch)
    form, root = Form(batch), root_of(module)
    validation = private.validation_data(trainer)
    is_one_loader = isinstance(validation, DataLoader) and len(combined.flattened) == 1

    private.set_device(module, place)
    if is_a(trainer.precision_plugin, "MixedPrecision"):
        trainer.precision_plugin.device = place.type
    optimizer = trainer.optimizers[0]
    return Training(
        root,
        form.split(batch),
        functools.partial(_loss, root, form, Logs(module)),
        None,
        optimizer,
        loop,
        _Batches(trainer, form, combined),
        _Batches(trainer, form, _combined(package, validation)) if is_one_loader else None,
        longest.warnings,
    )
