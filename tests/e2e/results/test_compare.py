"""steptune compare, on a stored run and on edited copies of it."""

import json
import shutil

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1, only

STORED = FORMAT_1 / "run.h5"
MODEL = "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32"


def edited(path, source=STORED, slow=None, **columns):
    """A copy in which steps take 10 ms, give or take 1%, times `slow[trial]`."""
    shutil.copyfile(source, path)
    with h5py.File(path, "r+") as file:
        samples = file["samples"]
        factors = np.array([(slow or {}).get(trial, 1) for trial in samples["trial"][:]])
        factors = factors * np.random.default_rng(list(path.name.encode())).normal(
            1, 0.01, len(factors)
        )
        for phase, ms in [("forward", 3), ("backward", 6), ("optimizer", 1)]:
            samples[f"{phase}_ms"][:] = ms * factors
        for column, values in columns.items():
            file["trials"][column][:] = values
    return path


@pytest.fixture
def compare(steptune, tmp_path):
    def run(*options, status=0, source=STORED, **edits):
        old, new = edited(tmp_path / "old.h5", source), edited(tmp_path / "new.h5", source, **edits)
        return steptune("compare", old, new, *options).expect(status)

    return run


def test_noise_is_no_regression(compare):
    result = compare()
    assert "No regression beyond 5%" in result.stdout and not result.stderr


def test_one_slow_candidate_is_named_whatever_the_adjustment(compare):
    edits = {"slow": {2: 1.1}, "adjustment": 1 / 1.1}
    report = json.loads(compare("--json", status=4, **edits).stdout)
    slow, same = report["workloads"][0]["candidates"]
    assert slow["candidate"]["checkpoint"] == "sqrt" and slow["verdict"] == "slower"
    assert 1 < slow["low"] < 1.1 < slow["high"] and same["verdict"] == "inconclusive"
    text = compare(status=4, **edits).stdout
    assert "REGRESSED" in text and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("factor", "threshold", "status", "verdict"),
    [(1.1, "5%", 4, "slower"), (1.1, "0.2", 0, "slower"), (0.8, "0", 0, "faster")],
)
def test_a_change_of_all_is_held_against_the_threshold(compare, factor, threshold, status, verdict):
    result = compare("--json", "--threshold", threshold, status=status, slow={1: factor, 2: factor})
    summary = json.loads(result.stdout)["workloads"][0]["summary"]
    assert summary["verdict"] == verdict and summary["ratio"] == pytest.approx(factor, rel=0.02)


@pytest.mark.parametrize(
    ("now", "status", "key"), [("wrong", 4, "broken"), ("skipped", 0, "only_old")]
)
def test_a_candidate_that_no_longer_runs(steptune, tmp_path, now, status, key):
    new = edited(tmp_path / "new.h5", status=["over_budget", "ok", now])
    result = steptune("compare", edited(tmp_path / "old.h5"), new, "--json").expect(status)
    (lost,) = json.loads(result.stdout)["workloads"][0][key]
    assert lost["candidate"]["checkpoint"] == "sqrt" and lost["new"]["status"] == now


def test_an_older_file_matches_and_each_program_counts_once(steptune, tmp_path):
    run = tmp_path / "run.h5"
    knobs = only(checkpoint="none,block,sqrt")
    steptune("tune", MODEL, *knobs, "--budget", "90%,100%", "--threads", "1", "-o", run)
    with h5py.File(run, "r+") as file:
        timed = set(file["samples/trial"][:])
        file["ranks/threads"][:] = 7
    report = json.loads(steptune("compare", run, run, "--json").stdout)
    pairs = report["workloads"][0]["candidates"]
    assert sorted(pair["old"]["timed_as"] for pair in pairs) == sorted(timed)
    assert {pair["ratio"] for pair in pairs} == {1}

    old, new = edited(tmp_path / "old.h5"), edited(tmp_path / "new.h5", run)
    result = steptune("compare", old, new, "--json")
    matched = json.loads(result.stdout)["workloads"][0]["candidates"]
    assert matched and {pair["candidate"]["checkpoint"] for pair in matched} <= {"block", "sqrt"}
    assert "threads: was 1, is now 7" in result.stderr
    assert 'search: was "exhaustive", is now "race"' in result.stderr


def test_bad_input_exits_2_with_the_cause(steptune, tmp_path):
    def refusal(*arguments):
        return steptune("compare", STORED, *arguments).expect(2).stderr

    assert "needs two results files" in refusal()
    assert "did you mean 5%?" in refusal(STORED, "--threshold", "5")
    assert "share no workload" in refusal(edited(tmp_path / "other.h5", workload=["mlp"] * 3))
    assert "same batch" in refusal(edited(tmp_path / "batch.h5", batch=4))
    assert "new run has no timed" in refusal(edited(tmp_path / "none.h5", status=["skipped"] * 3))
    (tmp_path / "cut.h5").write_bytes(STORED.read_bytes()[:5000])
    assert "cut.h5" in refusal(tmp_path / "cut.h5")
    h5py.File(tmp_path / "foreign.h5", "w").close()
    assert "foreign.h5" in refusal(tmp_path / "foreign.h5")
    with h5py.File(edited(tmp_path / "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 2
    assert "newer.h5" in refusal(tmp_path / "newer.h5")
