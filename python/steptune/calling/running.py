"""The modules whose top level has led to this call. Importing one would repeat all of it."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from types import ModuleType

from steptune import TuneError


def running_modules() -> list[ModuleType]:
    modules = {"__main__": sys.modules["__main__"]}  # Also if another thread is calling.
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = sys.modules.get(frame.f_globals.get("__name__", ""))
        if frame.f_code.co_name == "<module>" and module and vars(module) is frame.f_globals:
            modules[module.__name__] = module
    return list(modules.values())


def function_in_running_file(source: str) -> object | None:
    """What "FILE:FUNCTION" names, if the file is one of them."""
    file, name = source.rsplit(":", 1) if ":" in source else (source, "setup")
    for module in running_modules():
        own = getattr(module, "__file__", None)
        if own and Path(own).resolve() == Path(file).resolve():
            if not callable(function := getattr(module, name, None)):
                raise TuneError(f'{file} has no function "{name}" before it calls steptune.tune')
            found: object = function
            return found
    return None
