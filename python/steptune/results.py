"""A results file as pandas frames. docs/reference/results.md describes every column."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd

from steptune import ResultsError, commands
from steptune.answer import Answer
from steptune.program import ProgramError

if TYPE_CHECKING:
    from steptune.plots import Plots

FORMAT_VERSION = 1
MAX_ROWS = 100_000_000
TIME_LIMIT_MESSAGE = "the time limit came first"
PHASES = ["forward_ms", "backward_ms", "optimizer_ms"]
REQUIRED = {
    "trials": ["id", "workload", "budget_bytes", "candidate", "status", "step_ms", "best"],
    "samples": ["trial"],
    "ranks": ["rank"],
    "baselines": ["workload", "budget_bytes", "kind", "candidate", "status"],
}
BASELINE_COLUMNS = [
    *("id", *REQUIRED["baselines"], "description", "trial", "batch", "message"),
    *("planned_peak_bytes", "measured_peak_bytes", "step_ms"),
    *("ratio", "ratio_low", "ratio_high", "predicted_ratio"),
]
FLOW_BY_LAYER = ["layer_gradient_norms", "output_gradient_norms"]
FLOW_BY_STEP = ["vanishing_gradient_score", "exploding_gradient_score"]
FLOW_COLUMNS = [
    *("workload", "step", "position", "layer", *FLOW_BY_LAYER, "layer_correlations", *FLOW_BY_STEP)
]
NO_ANSWER = (ProgramError, ResultsError, OSError)  # The frames outlast the program and the file.


class Run:
    """One tuning run, as it was when it was loaded.

    `trials`, `samples`, `ranks`, `baselines` and `gradient_flow` are frames, and `trials` is
    indexed by id. Flags are booleans, and what was not measured is missing.

    It prints as the answer, and a notebook displays the answer and a plot.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        with _open(self.path) as file:
            self.attributes = {name: _plain(value) for name, value in file.attrs.items()}
            self.complete = bool(self.attributes.get("complete"))
            self.settings: dict[str, Any] = json.loads(self.attributes.get("settings", "{}"))
            self.trials = _table(file, "trials").set_index("id", drop=False).rename_axis(None)
            self.samples = _table(file, "samples")
            self.ranks = _table(file, "ranks")
            self.baselines = (
                _table(file, "baselines")
                if "baselines" in file
                else pd.DataFrame(columns=BASELINE_COLUMNS)
            )
            flows = [_flow(group) for group in file.get("gradient_flow", {}).values()]
        # In a file without that attribute, the trials that the time limit left untried say so.
        left_untried = TIME_LIMIT_MESSAGE in set(self.trials.get("message", ()))
        self.cut_short = bool(self.attributes.get("cut_short", left_untried))
        self.samples["step_ms"] = self.samples.reindex(columns=PHASES).sum(axis=1, skipna=False)
        self.gradient_flow = (
            pd.concat(flows, ignore_index=True) if flows else pd.DataFrame(columns=FLOW_COLUMNS)
        )
        self._answer: Answer | None = None

    def __repr__(self) -> str:
        state = ", cut short" if self.cut_short else "" if self.complete else ", unfinished"
        timed = (self.trials.status == "ok").sum()
        name = f"<steptune run {str(self.path)!r}: {len(self.trials)} trials, {timed} ok{state}>"
        try:
            return f"{name}\n\n{self.answer().text()}"
        except NO_ANSWER as error:
            return f"{name}\n\nThere is no answer to show: {error}"

    def _repr_html_(self) -> str | None:
        """IPython's hook. With None it shows the text."""
        try:
            answer = self.answer()
        except NO_ANSWER:
            return None
        png = io.BytesIO()
        self.plot.overview().savefig(png, format="png")
        return answer.html(png.getvalue())

    def answer(self) -> Answer:
        """What `steptune show` concludes. The first call asks the program."""
        if self._answer is None:
            self._check_file()
            shown = commands.ask("show", self.path, {})
            self._answer = Answer(shown, commands.as_typed(self.path))
        return self._answer

    def _check_file(self) -> None:
        with _open(self.path) as file:
            if _plain(file.attrs.get("created")) != self.attributes.get("created"):
                raise ResultsError(f"{self.path}: another run has replaced it; load it again")

    def pytorch_plan(
        self,
        budget: str | float | None = None,
        *,
        workload: str | None = None,
        trial: int | None = None,
        **options: object,
    ) -> dict[str, Any]:
        """The best plan, for `steptune.torch.apply` or a trainer, as `export --to pytorch` gives.

        Where there are several, `budget` and `workload` choose, and `trial` takes any trial's.
        `options` are the others of `steptune export --help`.
        """
        self._check_file()
        chosen = {"to": "pytorch", "budget": budget, "workload": workload, "trial": trial}
        return commands.ask("export", self.path, chosen | options)

    @property
    def best(self) -> pd.DataFrame:
        """The winner of each workload and budget that has one."""
        return self.trials[self.trials.best]

    def by_rank(self, trial: int) -> pd.DataFrame:
        """What each rank took in a trial: the medians of its raw times, and its largest peak."""
        source = self.trials.reindex(columns=["duplicate_of"]).duplicate_of[trial]
        own = self.samples[self.samples.trial == (trial if pd.isna(source) else source)]
        times = ["step_ms", *PHASES, "swap_wait_ms", "communication_ms"]
        summaries = dict.fromkeys(times, "median") | {"measured_peak_bytes": "max"}
        return own.reindex(columns=["rank", *summaries]).groupby("rank").agg(summaries)

    @property
    def plot(self) -> Plots:
        """The plots, as in `run.plot.pareto()`. Only they need matplotlib."""
        from steptune.plots import Plots

        return Plots(self)

    def plan(self, trial: int) -> dict[str, Any]:
        """A trial's plan file. Plans are large, so this reads the results file again."""
        self._check_file()
        with _open(self.path) as file:
            stored = file.get(f"plans/{trial}")
            plan: dict[str, Any] | None = None if stored is None else json.loads(stored[()])
        if plan is None:
            raise KeyError(f"{self.path} has no plan for trial {trial}")
        return plan


@contextlib.contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    """Checks the format, and turns whatever goes wrong in reading into a ResultsError."""
    if path.exists() and not path.is_file():
        raise ResultsError(f"{path}: not a regular file")
    with path.open("rb") as stream:
        start = stream.read(64)
    if b"steptune-journal" in start:
        raise ResultsError(f"{path}: a journal, which `steptune show` reads; load the .h5 file")
    if not h5py.is_hdf5(path):
        cause = "it is not HDF5" if start else "the file is empty"
        raise ResultsError(f"{path}: not a steptune results file: {cause}")
    try:
        # Results are replaced whole, never changed, and many cluster file systems have no locks.
        with h5py.File(path, "r", locking=False) as file:
            if str(_plain(file.attrs.get("format"))) != "steptune":
                raise ResultsError(f"{path}: not a steptune results file, though it is HDF5")
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise ResultsError(
                    f"{path}: format version {version} is newer than this steptune, which reads "
                    f"up to {FORMAT_VERSION}"
                )
            yield file
    except ResultsError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise ResultsError(f"{path}: the file is truncated or damaged: {error}") from error


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _read(dataset: h5py.Dataset) -> Any:
    if dataset.size > MAX_ROWS:
        raise ValueError(f"{dataset.name} has {dataset.size} values; the limit is {MAX_ROWS}")
    if h5py.check_string_dtype(dataset.dtype):
        return dataset.asstr("utf-8", "backslashreplace")[()]
    return dataset[()]


def _column(dataset: h5py.Dataset) -> Any:
    values = _read(dataset)
    if values.dtype.kind not in "iu":
        return values
    if values.itemsize == 1:
        return values != 0
    return pd.arrays.IntegerArray(values, values < 0)


def _table(file: h5py.File, name: str) -> pd.DataFrame:
    group = file[name]
    for column in REQUIRED[name]:
        if column not in group:
            raise ValueError(f"it has no /{name}/{column}")
    rows = len(group[REQUIRED[name][0]])
    columns = {}
    for key, item in group.items():
        if (
            isinstance(item, h5py.Dataset) and item.ndim == 1
        ):  # Later releases may add other things.
            if len(item) != rows:
                raise ValueError(f"{item.name} has {len(item)} rows, and its table {rows}")
            columns[key] = _column(item)
    return pd.DataFrame(columns)


def _flow(group: h5py.Group) -> pd.DataFrame:
    """A row for each probed step and layer."""
    names = _read(group["layer"])
    steps = len(group[FLOW_BY_LAYER[0]])
    with_next = np.append(_read(group["layer_correlations"]), np.nan)[: len(names)]
    columns = {
        "workload": _plain(group.attrs["workload"]),
        "step": np.arange(steps).repeat(len(names)),
        "position": np.tile(np.arange(len(names)), steps),
        "layer": np.tile(names, steps),
        "layer_correlations": np.tile(with_next, steps),
        **{name: _read(group[name]).ravel() for name in FLOW_BY_LAYER},
        **{name: _read(group[name]).repeat(len(names)) for name in FLOW_BY_STEP},
    }
    return pd.DataFrame(columns)[FLOW_COLUMNS]
