"""Writes a function, with all that it uses, for a runner. `unpacking` is the other side.

cloudpickle copies what no other process could import, and names the rest. It goes through
`torch.save`, which keeps tensors that share memory together: batches that are slices of one tensor
would otherwise each take all of it along.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import importlib
import inspect
import linecache
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch

from steptune import TuneError

from . import unpacking
from .running import running_modules

SCRIPT = '''"""steptune.tune wrote this folder, and removes it when the search ends."""

from steptune.calling.unpacking import unpack

CODE = "{digest}"  # A resumed search compares this file.
setup = unpack(__name__, __file__)
'''
CACHED_FUNCTION = type(functools.cache(len))


def pack(setup: Any, folder: Path) -> str:
    """Returns "FILE:FUNCTION". The file's name becomes that of the workload."""
    _check(setup)
    name, contents = name_of(setup), _Contents()
    with _copying_running_modules():
        try:
            contents.save((setup, unpacking.Settings.of_this_process()), folder / unpacking.OBJECTS)
        except Exception as error:
            if isinstance(cause := error.__context__ or error, OSError) and cause.errno:
                raise TuneError(f"{folder}: cannot write {name} there: {cause.strerror}") from None
            raise TuneError(contents.explain(name, error)) from error
    paths = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100
    (folder / unpacking.SURROUNDINGS).write_bytes(pickle.dumps((paths, sys.argv, contents.lines)))
    script = folder / f"{name}.py"
    script.write_text(SCRIPT.format(digest=contents.digest()))
    return f"{script}:setup"


def _check(setup: Any) -> None:
    if not callable(setup) or isinstance(setup, torch.nn.Module):
        raise TuneError(
            f"setup must be a function, not a {type(setup).__name__}; for what you have already "
            "built, give `lambda: (model, (inputs, target), loss_function, optimizer)`"
        )
    try:
        inspect.signature(setup).bind()
    except TypeError as error:
        raise TuneError(
            f"{name_of(setup)} is called without arguments ({error}); use functools.partial"
        ) from None


def name_of(setup: Any) -> str:
    while isinstance(setup, functools.partial):
        setup = setup.func
    name = str(getattr(setup, "__name__", ""))
    return name if name.isidentifier() else "setup"


@contextlib.contextmanager
def _copying_running_modules() -> Iterator[None]:
    known = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as undo:
        for module in running_modules():
            if module.__name__ not in {"__main__", *known}:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes_in(each)


def _is_number(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_number, value))
    return isinstance(value, int | float)


def _label_of(file: str) -> str:
    """A cell is called as in the notebook's own tracebacks. No label is in angle brackets, since
    the runner takes such code for Python's own."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    cell = shell.compile.format_code_name(file) if shell else None
    return " ".join(cell) if cell else file.strip("<>")


class _Globals:
    """Becomes the dictionary of a module that stands in for a running one."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return unpacking.globals_of_stand_in, (self.attributes,)


class _Contents:
    """Pickles, and notes what it copies on the way."""

    def __init__(self) -> None:
        self.lines: dict[str, list[str]] = {}  # Of each file or cell, as they are now.
        self.facts: set[str] = set()  # What the code does, wherever it stands.
        self.uses: list[tuple[str, str, object]] = []  # A function, a variable and its value.
        self.globals: dict[int, _Globals | None] = {id(vars(m)): None for m in running_modules()}

    def save(self, value: object, target: Path) -> None:
        contents = self

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, each: object) -> Any:
                if type(each) is CodeType:
                    reduced = self.dispatch_table[CodeType](each)
                    return unpacking.code_in_file, (contents.note_code(each), *reduced)
                return contents.reduce(each, super().reducer_override(each))

        module = SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
        with target.open("wb") as file:
            torch.save(value, file, module, pickle.HIGHEST_PROTOCOL)

    def note_code(self, code: CodeType) -> str:
        """Returns the label of its file."""
        label = _label_of(code.co_filename)
        self.lines.setdefault(label, linecache.getlines(code.co_filename))
        constants = [
            sorted(map(repr, each)) if isinstance(each, frozenset) else each
            for each in code.co_consts
            if not isinstance(each, CodeType)
        ]
        self.facts.add(repr((code.co_name, code.co_code, code.co_names, constants)))
        return label

    def reduce(self, value: Any, reduced: Any) -> Any:
        if type(value) is functools.partial:
            arguments = [*enumerate(value.args, 1), *value.keywords.items()]
            self.note_uses(name_of(value), {f"argument {key}": each for key, each in arguments})
        elif isinstance(value, ModuleType) and type(value) is not ModuleType:
            return importlib.import_module, (value.__name__,)  # Such as torch.backends.cudnn.
        elif type(value) is CACHED_FUNCTION:  # It would go by its name alone.
            if id(getattr(value.__wrapped__, "__globals__", None)) in self.globals:
                return unpacking.cached, (value.__wrapped__, value.cache_parameters())
        elif type(value) is FunctionType and reduced is not NotImplemented:
            self.note_uses(value.__qualname__, _variables_of(value))
            if (key := id(value.__globals__)) in self.globals:
                make, (code, attributes, *arguments), *rest = reduced
                self.globals[key] = self.globals[key] or _Globals(attributes)
                return make, (code, self.globals[key], *arguments), *rest
        return reduced

    def note_uses(self, function: str, variables: dict[str, object]) -> None:
        for name, value in variables.items():
            self.uses.append((function, name, value))
            if _is_number(value):
                self.facts.add(repr((function, name, value)))

    def digest(self) -> str:
        """A pickle differs from one process to the next. Weights and data the runner compares."""
        return hashlib.sha256(repr(sorted(self.facts)).encode()).hexdigest()

    def explain(self, name: str, error: Exception) -> str:
        """The variables of the function that was reached last are nearest to the cause."""
        culprit = f"what {name} uses"
        for function, variable, value in reversed(self.uses):
            try:
                _Contents().save(value, Path(os.devnull))
            except Exception:
                culprit = f"{function} uses {variable}, a {type(value).__name__}, which"
                break
        return (
            f"{culprit} cannot be copied to the process that measures ({type(error).__name__}: "
            f"{error}); make it inside {name}, or in a module that {name} imports"
        )


def _variables_of(function: FunctionType) -> dict[str, object]:
    """Those that it takes from outside."""
    steps = (each for code in _codes_in(function.__code__) for each in dis.get_instructions(code))
    names = (each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not yet bound.
            variables[name] = cell.cell_contents
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return variables | {f"default {number}": each for number, each in enumerate(defaults, 1)}
