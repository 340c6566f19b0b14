"""Finds the program `steptune`, and sees to it that the program can start."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import steptune

# What the program loads: the start of a file's name, and its package on Debian and conda-forge.
# Debian's -dev packages are named, since those of the libraries change names between releases.
_PACKAGES = {
    "libmpi.so.40": ("openmpi-bin", "openmpi"),
    "libmpi.so.12": (None, "mpich"),
    "libmpich.": ("mpich", None),
    "libhdf5_serial": ("libhdf5-dev", None),
    "libhdf5_openmpi": ("libhdf5-openmpi-dev", None),
    "libhdf5.": (None, "hdf5"),
    "libhdf5_hl.": (None, "hdf5"),
    "libcurl.so.4": ("libcurl4", "libcurl"),
    "libcrypto.so.3": ("libssl3", "openssl"),
    "libdnnl.so.2": ("libdnnl-dev", "'onednn=2.*=*omp*'"),
    "libdnnl.so.3": ("libdnnl-dev", "'onednn=3.*=*omp*'"),
    "libz.so.1": ("zlib1g", "libzlib"),
    "libstdc++.": ("libstdc++6", "libstdcxx"),
    "libgomp.": ("libgomp1", "libgomp"),
    "libomp.": ("libomp-dev", "llvm-openmp"),
    "libsleef.": ("libsleef-dev", "sleef"),
    "libjansson.": ("libjansson-dev", "jansson"),
    "libxxhash.": ("libxxhash-dev", "xxhash"),
    "libyaml-": ("libyaml-dev", "yaml"),
    "liblzf.": ("liblzf-dev", "liblzf"),
}
_BUILD_HERE = "build steptune on this machine, with `pip install .` in its source tree"


class ProgramError(RuntimeError):
    """The program is not installed, or cannot start on this machine."""


def find() -> Path:
    """The program that was installed with this package, else $STEPTUNE_PROGRAM, else PATH's."""
    if own := _own():
        return own
    named = os.environ.get("STEPTUNE_PROGRAM")
    if found := shutil.which(named or "steptune"):
        return Path(found).absolute()
    if named:
        raise ProgramError(f"STEPTUNE_PROGRAM is {named}, which is not a program")
    raise ProgramError(
        f"the package in {steptune.__path__[0]} came without the program, and there is no steptune "
        "on PATH; run `pip install .` in the root of the source tree, or set STEPTUNE_PROGRAM"
    )


def environment(given: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables to start the program with. Raises `ProgramError` if it lacks a library."""
    variables = {**given, "STEPTUNE_PYTHON": given.get("STEPTUNE_PYTHON") or interpreter()}
    if not (own := _own()):
        return variables
    missing = _missing_libraries(own, variables)
    # conda installs libraries beside Python, where the loader does not look by itself.
    beside = Path(sys.prefix, "lib")
    if any((beside / name).exists() for name in missing):
        folders = (variables.get("LD_LIBRARY_PATH"), str(beside))
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        missing = _missing_libraries(own, variables)
    if missing:
        raise ProgramError(_advice(missing))
    return variables


def _own() -> Path | None:
    # An editable install has two folders: the source, and what was built from it.
    places = (Path(folder, "bin", "steptune") for folder in steptune.__path__)
    return next(filter(Path.is_file, places), None)


def interpreter() -> str:
    """This Python, by one name however it was started, since --resume compares the names."""
    usual = Path(sys.executable).with_name("python3")
    return str(usual) if usual.exists() and usual.samefile(sys.executable) else sys.executable


def _missing_libraries(program: Path, variables: Mapping[str, str]) -> list[str]:
    # As ldd does it. Left to itself, the loader stops at the first that is missing.
    try:
        trace = subprocess.run(
            [program, "--version"],
            env={**variables, "LD_TRACE_LOADED_OBJECTS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise ProgramError(f"cannot start {program}: {error.strerror}") from error
    if old := re.search(r"(\S+): version `(.*)' not found", trace.stdout + trace.stderr):
        raise ProgramError(
            f"{old[1]} is too old for the program, as it lacks {old[2]}; {_BUILD_HERE}"
        )
    return sorted(set(re.findall(r"(\S+) => not found", trace.stdout)))


def _advice(missing: list[str]) -> str:
    lines = [f"the program needs libraries that are not on this machine: {', '.join(missing)}"]
    rows = [
        next((row for start, row in _PACKAGES.items() if name.startswith(start)), (None, None))
        for name in missing
    ]
    commands = (
        "On Debian or Ubuntu:\n    sudo apt install",
        "With conda, in this Python's environment:\n    conda install -c conda-forge",
    )
    for command, packages in zip(commands, zip(*rows, strict=True), strict=True):
        if all(packages):  # A command that mends only a part would lead nowhere.
            lines.append(" ".join([command, *dict.fromkeys(packages)]))
    lines.append(
        "If it was built with a cluster's modules, load them. If this system has other versions of "
        f"the libraries, {_BUILD_HERE}."
    )
    return "\n".join(lines)
