"""Has the user's code make a trainer for one process on the host, whatever its script is for.

Otherwise every runner's trainer would take the first GPU, and one that asks for bf16 would refuse
to be made where there is none. The runner moves the model itself. A trainer's package takes seconds
to import, so it is changed only once the user's code has imported it.
"""

import functools
import importlib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from unittest import mock

import torch

_ON_HOST = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
_QUIET = {"logger": False, "profiler": None}


def _change_transformers(module: ModuleType, undo: ExitStack) -> None:
    plain = module.TrainingArguments.__post_init__

    def finish(args: Any) -> None:
        args.use_cpu = True
        args.tf32 = args.tf32 if torch.cuda.is_available() else None
        args.fsdp = args.fsdp_config = args.ddp_backend = None  # The plan decides on these.
        args.push_to_hub, args.report_to = False, "none"
        plain(args)

    undo.enter_context(mock.patch.object(module.TrainingArguments, "__post_init__", finish))


def _change_lightning(package: ModuleType, undo: ExitStack) -> None:
    plain = package.Trainer.__init__

    def make(trainer: Any, **given: Any) -> None:
        """In an environment of its own, it does not take the runners for its ranks under srun."""
        kinds = importlib.import_module(".plugins.environments", package.__name__)
        plugins = given.get("plugins") or []
        plugins = plugins if isinstance(plugins, Iterable) else [plugins]
        plugins = [each for each in plugins if not isinstance(each, kinds.ClusterEnvironment)]
        plugins.append(kinds.LightningEnvironment())
        plain(trainer, **given | _ON_HOST | _QUIET | {"plugins": plugins})
        if str(given.get("precision")) in ("16", "16-mixed"):  # On a CPU it has become bf16.
            trainer.precision_plugin.precision = "16-mixed"

    undo.enter_context(mock.patch.object(package.Trainer, "__init__", make))
    logger = logging.getLogger(package.__name__)  # It would say that it uses no GPU.
    undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.WARNING)


CHANGES = {
    "transformers.training_args": _change_transformers,
    "lightning.pytorch": _change_lightning,
    "pytorch_lightning": _change_lightning,
}


class _Finder:
    """Makes a module's change as soon as it has been imported."""

    def __init__(self, undo: ExitStack) -> None:
        self.undo = undo

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in CHANGES else None
        if spec and spec.loader:
            run = functools.partial(self.run, spec.loader.exec_module)
            self.undo.enter_context(mock.patch.object(spec.loader, "exec_module", run))
        return spec

    def run(self, plain: Any, module: ModuleType) -> None:
        plain(module)
        CHANGES[module.__name__](module, self.undo)


@contextmanager
def alone() -> Iterator[None]:
    with ExitStack() as undo:
        for name in CHANGES.keys() & sys.modules.keys():
            CHANGES[name](sys.modules[name], undo)
        sys.meta_path.insert(0, finder := _Finder(undo))
        undo.callback(sys.meta_path.remove, finder)
        yield
