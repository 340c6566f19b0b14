"""In a runner: reads the function that `packing` wrote, and sets up its caller's surroundings."""

from __future__ import annotations

import functools
import linecache
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from steptune.torch.precision import read_switches, write_switches

SURROUNDINGS = "surroundings.pickle"  # What must be in place before the objects can be read.
OBJECTS = "objects.pt"


@dataclass(frozen=True)
class Settings:
    """PyTorch's, for the whole process. A script's top level sets them, and the plan must hold
    under them."""

    tf32: tuple[str, bool, list[str]]
    dtype: torch.dtype
    device: str
    cudnn: dict[str, bool]
    deterministic: tuple[bool, bool]
    attention: dict[str, bool]

    @classmethod
    def of_this_process(cls) -> Settings:
        cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
        kernels = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
        return cls(
            read_switches(),
            torch.get_default_dtype(),
            torch.get_default_device().type,
            {name: getattr(cudnn, name) for name in ("enabled", "benchmark", "deterministic")},
            (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ),
            {name: getattr(cuda, f"{name}_enabled")() for name in kernels},
        )

    def take_effect(self) -> None:
        usual = self.of_this_process()
        if self.tf32 != usual.tf32:
            write_switches(*self.tf32)
        torch.set_default_dtype(self.dtype)
        if self.device != usual.device:  # Even "cpu" would put a mode before every operation.
            torch.set_default_device(self.device)
        for name, value in self.cudnn.items():
            setattr(torch.backends.cudnn, name, value)
        if self.deterministic != usual.deterministic:
            is_on, only_warns = self.deterministic
            torch.use_deterministic_algorithms(is_on, warn_only=only_warns)
        for name, value in self.attention.items():
            getattr(torch.backends.cuda, f"enable_{name}")(value)


def globals_of_stand_in(attributes: dict[str, Any]) -> dict[str, Any]:
    """PyTorch's compiler looks a function's globals up in the module of their name."""
    module = sys.modules[attributes["__name__"]] = ModuleType(attributes["__name__"])
    vars(module).update(attributes)
    return vars(module)


def code_in_file(label: str, make: Callable[..., CodeType], arguments: tuple[Any, ...]) -> CodeType:
    """cloudpickle drops the name of the file, without which a traceback has no lines."""
    return make(*arguments).replace(co_filename=label)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    wrapped: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return wrapped


def _to_own_gpu(storage: Any, location: str) -> Any:
    """The caller's GPU is only one rank's. None leaves a storage to `torch.load`."""
    return storage.cuda() if location.startswith("cuda") else None


def unpack(module: str, script: str) -> Callable[[], object]:
    """Stands for the top level of a user's file."""
    folder = Path(script).parent
    # The script is named after the function, and must not hide a module of the same name.
    sys.modules.pop(module, None)
    sys.path[:], sys.argv, lines = pickle.loads((folder / SURROUNDINGS).read_bytes())
    for label, own in lines.items():  # Without a time, an entry is never checked against a file.
        linecache.cache[label] = (sum(map(len, own)), None, own, label)
    setup: Callable[[], object]
    setup, settings = torch.load(folder / OBJECTS, _to_own_gpu, weights_only=False)
    settings.take_effect()
    return setup
