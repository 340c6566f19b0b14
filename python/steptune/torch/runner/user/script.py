"""The user's file: importing it, what its function must return, and which code belongs to it."""

import hashlib
import importlib.machinery
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from ...weights import weights_of
from ..channel import UserError
from ..faults import PACKAGE

EXPECTED = (
    "model, (inputs, target), loss_function, optimizer; or a transformers.Trainer; or a Lightning "
    "module, its trainer and its data"
)


def import_function(source: str) -> tuple[Path, Callable[[], Any]]:
    """As if the file were run, except that its `__name__` is not "__main__"."""
    file, colon, name = source.rpartition(":")
    if not colon:
        file, name = source, "setup"
    path = Path(file).absolute()
    if not path.is_file():
        raise UserError(f"{file}: there is no such file; expected FILE:FUNCTION")
    taken = path.stem in sys.modules or not path.stem.isidentifier()
    loader = importlib.machinery.SourceFileLoader("_setup" if taken else path.stem, str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=str(path))
    spec.has_location = True
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    sys.argv = [file]
    loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise UserError(f'{file} has no function "{name}"; it must return {EXPECTED}')
    return path, function


def check_returned(source: str, returned: Any) -> None:
    if not isinstance(returned, tuple | list) or len(returned) not in (4, 6):
        raise UserError(f"{source} must return {EXPECTED}")
    model, batch, loss_function, optimizer = returned[:4]
    for value, is_right, what in (
        (model, isinstance(model, nn.Module), "a torch.nn.Module"),
        (batch, isinstance(batch, tuple | list) and len(batch) == 2, "(inputs, target)"),
        (loss_function, callable(loss_function), "a loss function"),
        (optimizer, isinstance(optimizer, torch.optim.Optimizer), "an optimizer"),
    ):
        if not is_right:
            raise UserError(
                f"{source} returned a {type(value).__name__} in place of {what}; it must return "
                f"{EXPECTED}"
            )


def check_optimizer(source: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimized = set(weights_of(optimizer))
    if not any(p.requires_grad and p in optimized for p in model.parameters()):
        raise UserError(f"{source}: the optimizer trains none of the model's parameters")


def is_users(file: str) -> bool:
    """Whether it belongs neither to Python, nor to an installed package, nor to steptune."""
    path = Path(file).absolute()
    return (
        not file.startswith("<")
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not path.is_relative_to(sysconfig.get_path("stdlib"))
        and not path.is_relative_to(PACKAGE)
    )


@contextmanager
def noting_loads(files: set[str]) -> Iterator[None]:
    """A file that is loaded by its path is in no list of modules."""
    plain = importlib.machinery.SourceFileLoader.get_code

    def get_code(loader: Any, name: str) -> Any:
        if is_users(loader.path) and name.partition(".")[0] != "torch":
            files.add(loader.path)
        return plain(loader, name)

    with mock.patch.object(importlib.machinery.SourceFileLoader, "get_code", get_code):
        yield


def code_digest(model: nn.Module, loss_function: Any, loaded: set[str]) -> bytes:
    """Of the user's files that have been imported, and wherever they lie, of those that define the
    model and the loss. It is the same from any folder."""
    files = loaded | {
        file
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and is_users(file)
        and name.partition(".")[0] != "torch"  # Its compiler imports the code that it writes.
    }
    for function in {type(each).forward for each in model.modules()}:
        files.add(getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", ""))
    files.add(getattr(getattr(loss_function, "__code__", None), "co_filename", ""))
    # The caller of `steptune.tune` may be edited to resume. What it has sent is hashed apart.
    files.discard(getattr(sys.modules["__main__"], "__file__", ""))
    paths = {Path(file).resolve() for file in files}
    return b"".join(
        sorted(hashlib.sha256(path.read_bytes()).digest() for path in paths if path.is_file())
    )
