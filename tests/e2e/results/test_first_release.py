"""What the first release stored opens whole, and its unfinished runs resume."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import numpy_runner
import pandas as pd
import pytest
from helpers import FORMAT_1, faults

from steptune import load
from stored_runs import assert_continues, copy_for_device, read_run, without

MODEL = "mlp:batch=256,inputs=8,width=16,layers=6"
RESULTS = ["budgets.h5", "time-limit.h5"]
JOURNALS = [f"{name}.h5.journal" for name in ("race", "defaults", "exhaustive", "runner", "torch")]
PHASES = ["forward_ms", "backward_ms", "optimizer_ms"]
every_file = pytest.mark.parametrize("name", RESULTS + JOURNALS)


def as_stored(rows, stored):
    """By id, and without the columns that later releases added."""
    assert sorted(row["id"] for row in rows) == sorted(stored)
    return {row["id"]: {key: row[key] for key in stored[row["id"]]} for row in rows}


def records(frame):
    return frame.astype(object).where(pd.notna(frame), None).to_dict("records")


def assert_loads_whole(path):
    stored, run = read_run(path), load(path)
    trials = [row | {"candidate": json.loads(row["candidate"])} for row in records(run.trials)]
    assert run.complete
    assert as_stored(trials, stored.trials) == stored.trials
    assert records(run.samples[list(stored.samples[0])]) == stored.samples
    assert {trial: run.plan(trial) for trial in stored.plans} == stored.plans


@every_file
def test_show_lists_every_trial(steptune, name):
    stored = read_run(FORMAT_1 / name)
    shown = steptune("show", FORMAT_1 / name, "--json").json()
    assert shown["complete"] == stored.complete
    assert as_stored(shown["trials"], stored.trials) == stored.trials
    table = steptune("show", FORMAT_1 / name, "--all").expect().stdout
    assert sorted(map(int, re.findall(r"(\d+) checkpoint=", table))) == sorted(stored.trials)


@every_file
def test_export_gives_every_plan(steptune, name):
    stored = read_run(FORMAT_1 / name)
    assert stored.plans
    for trial, plan in stored.plans.items():
        exported = steptune("export", FORMAT_1 / name, "--to", "plan", "--trial", trial).json()
        assert without(exported, "budget_bytes") == without(plan, "budget_bytes")


@every_file
def test_the_report_holds_every_trial(steptune, tmp_path, name):
    stored = read_run(FORMAT_1 / name).trials
    steptune("report", FORMAT_1 / name, "-o", "report.html").expect()
    data = re.search(r'<script id="data".*?>(.*?)</script>', (tmp_path / "report.html").read_text())
    table = json.loads(data[1])["trials"]
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    for trial, row in as_stored(rows, stored).items():
        knobs = dict(zip(table["knobs"], row.pop("candidate"), strict=True))
        assert knobs == stored[trial]["candidate"]
        assert row == pytest.approx(without(stored[trial], "candidate"))


@every_file
def test_compare_goes_by_the_stored_samples(steptune, name):
    stored = read_run(FORMAT_1 / name)
    (workload,) = steptune("compare", *[FORMAT_1 / name] * 2, "--json").json()["workloads"]
    sides = [each[side] for each in workload["candidates"] for side in ("old", "new")]
    medians = {
        trial: np.median([sum(map(each.get, PHASES)) for each in stored.samples_of(trial)])
        for trial in stored.timed()
    }
    compared = {side["timed_as"]: side["step_ms"] for side in sides if side["step_ms"]}
    assert compared == pytest.approx(medians)


@pytest.mark.parametrize("name", RESULTS)
def test_python_loads_every_row_sample_and_plan(name):
    assert_loads_whole(FORMAT_1 / name)


def test_every_plan_replays_to_the_loss_that_was_stored(steptune, tmp_path):
    stored = read_run(FORMAT_1 / "budgets.h5")
    assert len(stored.plans) > 1
    for trial, plan in stored.plans.items():
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        options = ("--plan", "plan.json", "--device", "cpu", "--threads", 1, "--steps", 3)
        replay = steptune("run", MODEL, *options, "--json").json()
        assert replay["candidate"].items() >= stored.trials[trial]["candidate"].items()
        if loss := stored.trials[trial]["loss"]:
            assert replay["losses"][-1] == pytest.approx(loss, rel=1e-4)


def test_saved_weights_are_taken_up(steptune, tmp_path):
    model = "mlp:batch=4,inputs=3,width=4,layers=2"
    unmoved = ("--optimizer", "sgd", "--lr", "1e-30", "--steps", 1, "--save-weights", "again.h5")
    steptune("run", model, "--weights", FORMAT_1 / "weights.h5", *unmoved).expect()
    with h5py.File(FORMAT_1 / "weights.h5") as stored, h5py.File(tmp_path / "again.h5") as again:
        assert list(again["weights"]) == list(stored["weights"]) != []
        for name, weight in stored["weights"].items():
            np.testing.assert_allclose(again["weights"][name], weight, atol=1e-20)


@pytest.mark.parametrize(
    "name", ["race.h5.journal", "defaults.h5.journal", "exhaustive.h5.journal", "time-limit.h5"]
)
def test_an_unfinished_run_resumes(steptune, tmp_path, name):
    before = read_run(FORMAT_1 / name)
    device = steptune("plan", "mlp", "--device", "cpu", "--json").json()["device_name"]
    output = copy_for_device(FORMAT_1 / name, tmp_path, device)
    steptune(*before.resuming(), "--time-limit", "1h").expect()
    assert_continues(before, read_run(output))
    assert_loads_whole(output)


def test_an_outside_runner_is_asked_only_for_what_is_left(steptune, tmp_path):
    before = read_run(Path(shutil.copy(FORMAT_1 / "runner.h5.journal", tmp_path)))
    shutil.copy(numpy_runner.__file__, tmp_path)
    # Its own fingerprint changes with each edit of its file.
    opened = numpy_runner.answer_open({}) | {"fingerprint": "unchanged"}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = steptune(*before.resuming(), env=faults(open=opened) | {"PATH": path}).expect()
    assert_continues(before, read_run(tmp_path / "runner.h5"))
    assert_loads_whole(tmp_path / "runner.h5")
    left = len(numpy_runner.STRIDES) - len(before.timed())
    assert done.stderr.count("numpy is asked to trial") == left
