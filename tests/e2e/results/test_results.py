"""Results files: as other tools read them, through `show` and `export`, and from old releases."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from helpers import FORMAT_1, only

MODEL = "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32"  # Of the stored files too.
PHASES = ["forward_ms", "backward_ms", "optimizer_ms"]


def frame(group):
    return pd.DataFrame({k: v.asstr()[:] if v.dtype == object else v[:] for k, v in group.items()})


@pytest.fixture
def fresh(steptune, tmp_path):
    knobs = (*only(checkpoint="none,block,sqrt"), "--search", "exhaustive")
    steptune("tune", MODEL, *knobs, "--budget", "90%", "-o", "run.h5", "--steps", 7).expect()
    return tmp_path / "run.h5"


@pytest.fixture
def stored(tmp_path):
    """A copy of the stored file, to change."""
    return Path(shutil.copy(FORMAT_1 / "run.h5", tmp_path))


def test_pandas_reads_the_tables_and_they_agree(fresh):
    with h5py.File(fresh) as file:
        attributes = dict(file.attrs)
        trials, samples, ranks = (frame(file[name]) for name in ("trials", "samples", "ranks"))
        assert file["trials/step_ms"].attrs["units"] == "ms"
        assert file["trials/budget_bytes"].attrs["units"] == "bytes"
        plans = {int(name): json.loads(plan[()]) for name, plan in file["plans"].items()}
    assert [attributes[k] for k in ("format", "format_version", "complete")] == ["steptune", 1, 1]
    assert list(trials)[:7] == [
        *("id", "workload", "budget_bytes", "batch", "ranks", "candidate", "checkpoint")
    ]
    assert list(ranks["rank"]) == [0]
    for trial in trials.itertuples():
        assert plans[trial.id]["candidate"] == json.loads(trial.candidate)
        assert plans[trial.id]["candidate"]["checkpoint"] == trial.checkpoint
    ok, unrun = trials[trials.status == "ok"], trials[trials.status == "over_budget"]
    medians = samples[PHASES].sum(axis=1).groupby(samples.trial).median()
    np.testing.assert_allclose(ok.step_ms, medians[ok.id])
    np.testing.assert_allclose(ok[PHASES], samples.groupby("trial")[PHASES].median().loc[ok.id])
    assert list(trials.id[trials.best == 1]) == [medians.idxmin()]
    assert len(unrun) > 0
    assert unrun[["step_ms", "loss", "gradient_error", *PHASES]].isna().all(axis=None)
    assert (unrun[["rank", "measured_peak_bytes"]] == -1).all(axis=None)


def test_xarray_finds_one_dimension_in_each_table(fresh):
    for table, dimension in [("trials", "id"), ("samples", "id"), ("ranks", "rank")]:
        with xarray.open_dataset(fresh, group=table, engine="h5netcdf") as dataset:
            assert list(dataset.load().dims) == [dimension]


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
def test_h5dump_prints_the_whole_file(fresh):
    dump = subprocess.run(["h5dump", fresh], capture_output=True, text=True, check=True)
    assert '"over_budget"' in dump.stdout
    assert dump.stderr == ""


def test_any_trials_plan_can_be_exported_and_replayed(steptune, fresh, tmp_path):
    for trial in steptune("show", fresh, "--json").json()["trials"]:
        exported = steptune("export", fresh, "--to", "plan", "--trial", trial["id"]).expect()
        assert ("warning" in exported.stderr) == (trial["status"] == "over_budget")
        (tmp_path / "plan.json").write_text(exported.stdout)
        replay = steptune("run", MODEL, "--plan", "plan.json", "--steps", 7, "--json").json()
        assert replay["candidate"] == trial["candidate"]
        assert replay["planned_peak_bytes"] == trial["planned_peak_bytes"]
        if trial["status"] == "ok":
            assert replay["losses"][-1] == pytest.approx(trial["loss"], rel=1e-5)


def test_a_duplicate_of_a_wrong_trial_is_not_exported(steptune, stored):
    with h5py.File(stored, "r+") as file:
        trials = file["trials"]
        trials["status"][1], trials["message"][1] = "wrong", "a gradient is off"
        trials["status"][2], trials["duplicate_of"][2] = "duplicate", 1
    refused = steptune("export", stored, "--to", "plan", "--trial", 2).expect(2)
    assert "trial 2 failed the check (a gradient is off)" in refused.stderr


def test_export_chooses_among_several_workloads_and_budgets(steptune, stored):
    with h5py.File(stored, "r+") as file:
        trials = file["trials"]
        trials["best"][:] = [0, 1, 1]
        trials["workload"][2] = "other"
        trials["budget_bytes"][2] = 3 << 20
        plans = [json.loads(file["plans"][name][()]) for name in "012"]
        for plan, budget in zip(plans, trials["budget_bytes"], strict=True):
            plan["budget_bytes"] = budget
    export = ("export", stored, "--to", "plan")
    assert "--workload other --budget 3145728" in steptune(*export).expect(2).stderr
    assert steptune(*export, "--workload", "other").json() == plans[2]
    assert steptune(*export, "--budget", "3MiB").json() == plans[2]
    assert steptune(*export, "--budget", "90%").json() == plans[1]
    assert "the choices are" in steptune(*export, "--budget", "1GiB").expect(2).stderr
    assert "no trial 9" in steptune(*export, "--trial", 9).expect(2).stderr
    assert steptune("show", stored).expect().stdout.count("To use it") == 2


def test_files_of_format_1_still_open(steptune):
    with h5py.File(FORMAT_1 / "run.h5") as file:
        trials = frame(file["trials"])
    shown = steptune("show", FORMAT_1 / "run.h5", "--json").json()
    assert [trial["status"] for trial in shown["trials"]] == ["over_budget", "ok", "ok"]
    assert shown["best"][0]["step_ms"] == trials.step_ms.min()
    plan = json.loads((FORMAT_1 / "plan.json").read_text())
    exported = steptune("export", FORMAT_1 / "run.h5", "--to", "plan").json()
    assert exported == plan | {"budget_bytes": shown["best"][0]["budget_bytes"]}
    replay = steptune("run", MODEL, "--plan", FORMAT_1 / "plan.json", "--json").json()
    assert replay["candidate"]["checkpoint"] == plan["candidate"]["checkpoint"]


def test_a_journal_of_format_1_still_opens(steptune):
    journal = FORMAT_1 / "stopped.h5.journal"
    entries = [json.loads(line[17:]) for line in journal.read_text().splitlines()[1:]]
    shown = steptune("show", journal, "--json").json()
    assert not shown["complete"]
    assert [trial["step_ms"] for trial in shown["trials"]] == [
        entry["trial"]["step_ms"] for entry in entries if "trial" in entry
    ]
    assert shown["best"][0]["status"] == "ok"


def edit(change):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return spoil


def shorten_column(file):
    del file["trials/loss"]
    file["trials/loss"] = [1.0]


SPOILED = {
    "No such file": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "not HDF5": lambda path: path.write_text("id,step_ms\n"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "not a steptune results file": edit(lambda file: file.attrs.pop("format")),
    "version 2 is newer": edit(lambda file: file.attrs.modify("format_version", 2)),
    "/trials/status": edit(lambda file: file.pop("trials/status")),
    "/trials/loss": edit(shorten_column),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(steptune, stored, cause):
    SPOILED[cause](stored)
    for command in (["show"], ["export", "--to", "plan"]):
        result = steptune(*command, "run.h5").expect(2)
        (message,) = result.stderr.splitlines()
        assert message.startswith("steptune: run.h5: ")
        assert cause in message
        assert result.stdout == ""


def test_columns_and_knobs_of_other_releases_do_no_harm(steptune, stored):
    with h5py.File(stored, "r+") as file:
        del file["trials/duplicate_of"]
        file["trials/energy_joules"] = [1.0, 2.0, 3.0]
        file["trials/candidate"][1] = '{"checkpoint": "block", "warp_drive": true}'
    assert steptune("show", stored, "--json").json()["trials"][1]["warp_drive"] is True
    assert "warp_drive" in steptune("show", stored).expect().stdout
