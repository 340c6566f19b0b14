"""Checks the shape of the source tree: small folders, and no circles of includes.

A module is a C file together with the header of the same name. No module may include itself by way
of others, and neither may a folder inside harness/ or results/.
"""

import graphlib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_FILES = 25
TOP_FOLDERS = "core kernels suite strategies results harness benchmarks docs python scripts tests"
LAYERED = ("harness", "results")
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def is_source(path: Path) -> bool:
    made = (part.startswith((".", "__pycache__", "build")) for part in path.parent.parts)
    return (ROOT / path).is_file() and not any(made)


def crowded_folders(files: list[Path]) -> Iterator[str]:
    for folder, count in Counter(file.parent for file in files).items():
        if count > MOST_FILES:
            yield f"{folder}/ holds {count} files; split it, so that none has over {MOST_FILES}"


def circles(files: list[Path], unit_of: Callable[[Path], Path]) -> Iterator[str]:
    includes: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        if file.suffix in (".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"):
            others = {unit_of(Path(name)) for name in INCLUDE.findall((ROOT / file).read_text())}
            includes[unit_of(file)] |= others - {unit_of(file)}
    while True:
        try:
            graphlib.TopologicalSorter(includes).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            includes[circle[0]].remove(circle[1])
            yield "these include each other in a circle: " + " -> ".join(map(str, circle))


def main() -> int:
    paths = (path for top in TOP_FOLDERS.split() for path in (ROOT / top).rglob("*"))
    files = sorted(filter(is_source, (path.relative_to(ROOT) for path in paths)))
    layered = [file for file in files if file.parts[0] in LAYERED]
    faults = [
        *crowded_folders(files),
        *circles(files, lambda file: file.with_suffix("")),
        *circles(layered, lambda file: Path(*file.parent.parts[:2])),
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
