"""The runs in tests/formats/1/, read without steptune, and what resuming one must keep."""

import ctypes
import ctypes.util
import json
import math
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

Row = dict[str, Any]
CHECKSUM_WIDTH = 17  # With its space.
# These follow from all trials together, so a journal's are not final.
VERDICTS = ("best", "tied", "pareto", "excluded")


@dataclass
class StoredRun:
    """Rows are as in JSON: a candidate is an object, and what was not measured is None."""

    command: str
    complete: bool
    trials: dict[int, Row] = field(default_factory=dict)
    samples: list[Row] = field(default_factory=list)
    plans: dict[int, Row] = field(default_factory=dict)

    def samples_of(self, trial: int) -> list[Row]:
        return [without(each, "id") for each in self.samples if each["trial"] == trial]

    def timed(self) -> list[int]:
        return sorted({each["trial"] for each in self.samples})

    def resuming(self) -> list[str]:
        """The arguments that continue it."""
        return [*shlex.split(self.command)[1:], "--resume"]


def without(row: Row, *names: str) -> Row:
    return {name: value for name, value in row.items() if name not in names}


def _column(dataset: h5py.Dataset) -> list[Any]:
    if dataset.dtype == object:
        return list(dataset.asstr()[:])
    if dataset.dtype.itemsize == 1:
        return [bool(each) for each in dataset]
    if dataset.dtype.kind == "f":
        return [each if math.isfinite(each) else None for each in dataset[:].tolist()]
    return [None if each == -1 else each for each in dataset[:].tolist()]


def _rows(group: h5py.Group) -> list[Row]:
    columns = map(_column, group.values())
    return [dict(zip(group, values, strict=True)) for values in zip(*columns, strict=True)]


def _read_results(path: Path) -> StoredRun:
    with h5py.File(path) as file:
        run = StoredRun(file.attrs["command"], bool(file.attrs["complete"]))
        for row in _rows(file["trials"]):
            assert row["id"] not in run.trials, f"two rows have the id {row['id']}"
            candidate = json.loads(row["candidate"])
            run.trials[row["id"]] = without(row, *candidate) | {"candidate": candidate}
        run.samples = _rows(file["samples"])
        run.plans = {int(name): json.loads(plan[()]) for name, plan in file["plans"].items()}
    return run


def _read_journal(path: Path) -> StoredRun:
    first, *entries = (json.loads(line[CHECKSUM_WIDTH:]) for line in path.read_text().splitlines())
    run = StoredRun(first["run"]["command"], complete=False)
    for entry in entries:
        if "trial" in entry:
            run.trials[entry["trial"]["id"]] = without(entry["trial"], *VERDICTS)
            run.samples += entry["samples"]
            if entry["plan"]:
                run.plans[entry["trial"]["id"]] = json.loads(entry["plan"])
    return run


def read_run(path: Path) -> StoredRun:
    return _read_journal(path) if path.suffix == ".journal" else _read_results(path)


def _checksum(text: bytes) -> int:
    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    return int(xxh3(text, len(text)))


def copy_for_device(path: Path, folder: Path, device_name: str) -> Path:
    """Copies a run as if that device had begun it. Returns the results file that it ends in."""
    copy = Path(shutil.copy(path, folder))
    if copy.suffix != ".journal":
        with h5py.File(copy, "r+") as file:
            settings = json.loads(file.attrs["settings"]) | {"device_name": device_name}
            file.attrs["settings"] = json.dumps(settings)
        return copy
    line, rest = copy.read_bytes().split(b"\n", 1)
    first = json.loads(line[CHECKSUM_WIDTH:])
    first["run"]["settings"]["device_name"] = device_name
    text = json.dumps(first, separators=(",", ":")).encode()
    copy.write_bytes(b"%016x %s\n%s" % (_checksum(text), text, rest))
    return copy.with_suffix("")


def assert_continues(before: StoredRun, after: StoredRun, runs_again: bool = False) -> None:
    """A race may time a trial further. An exhaustive search leaves it, unless it `runs_again`."""
    assert after.complete
    assert before.timed()
    assert len(after.samples) > len(before.samples)
    for trial in before.timed():
        old, new = before.trials[trial], after.trials[trial]
        old_samples, new_samples = before.samples_of(trial), after.samples_of(trial)
        assert new["candidate"].items() >= old["candidate"].items()  # it may gain later knobs
        for name in "budget_bytes", "status":
            assert new[name] == old[name], f"the {name} of trial {trial} changed"
        kept = [{name: each[name] for name in old_samples[0]} for each in new_samples]
        assert kept[: len(old_samples)] == old_samples, f"trial {trial} lost samples"
        if "--search exhaustive" in before.command and not runs_again:
            assert len(new_samples) == len(old_samples), f"trial {trial} was timed again"
            for name in "attempt", "gradient_error", "step_ms":
                assert new[name] == old[name], f"trial {trial} ran again: its {name} changed"
    budgets = {trial["budget_bytes"] for trial in before.trials.values()}
    best = [trial for trial in after.trials.values() if trial["best"]]
    assert sorted(trial["budget_bytes"] for trial in best) == sorted(budgets)
    assert all(trial["status"] == "ok" and trial["id"] in after.plans for trial in best)
