"""steptune compare, on edited copies of a stored run, and on runs beside a neighbour."""

import json
import shlex
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1, only

STORED = FORMAT_1 / "run.h5"
MODEL = "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32"


def edited(path, source=STORED, slow=None, load=None, **columns):
    """A copy in which steps take 10 ms, give or take 1%, times `slow[trial]`.

    `load` has the samples' columns on how busy the machine was, which the stored run lacks.
    """
    shutil.copyfile(source, path)
    with h5py.File(path, "r+") as file:
        samples = file["samples"]
        factors = np.array([(slow or {}).get(trial, 1) for trial in samples["trial"][:]])
        factors = factors * np.random.default_rng(list(path.name.encode())).normal(
            1, 0.01, len(factors)
        )
        for phase, ms in [("forward", 3), ("backward", 6), ("optimizer", 1)]:
            samples[f"{phase}_ms"][:] = ms * factors
        for column, shares in (load or {}).items():
            samples[column] = [float(shares.get(trial, 0)) for trial in samples["trial"][:]]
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
    assert "threads: was 1, is now 7; if that is not the change under test" in result.stderr
    assert 'search: was "exhaustive", is now "race"' in result.stderr


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("neighbour_share", "other programs"),
        ("waiting_share", "waiting"),
        ("stolen_share", "hypervisor"),
    ],
)
def test_a_busy_machine_is_inconclusive_and_no_all_clear(compare, column, cause):
    edits = {"slow": {1: 2, 2: 2}, "load": {column: {1: 0.5, 2: 0.5}}}
    report = compare("--json", **edits).json()
    assert report["outcome"] == report["workloads"][0]["summary"]["verdict"] == "inconclusive"
    (noise,) = report["noise"]
    assert cause in noise and "new run" in noise and "record it again" in noise
    lines = compare(**edits).stdout.splitlines()
    assert "inconclusive" in lines[-1] and "machine was too noisy" in lines[-1]
    assert "No regression" not in "".join(lines) and max(map(len, lines)) <= 80


def test_a_neighbour_that_shows_only_in_the_next_visit_counts(compare):
    with h5py.File(STORED) as file:
        first, last = file["samples/trial"][[0, -1]]
    report = compare("--json", slow={first: 2}, load={"neighbour_share": {last: 0.5}}).json()
    assert "throughout the new run" in report["noise"][0]


def test_wide_intervals_are_no_all_clear(compare):
    assert compare("--json").json()["outcome"] == "passed"
    text = compare("--threshold", "0.1%").stdout
    assert text.splitlines()[-1].startswith("Result: inconclusive") and "No regression" not in text


def test_a_regression_says_if_the_load_is_unknown(compare):
    slow = {1: 1.2, 2: 1.2}
    assert "whether its machine was busy" in compare(status=4, slow=slow).stderr
    assert "busy" not in compare(status=4, slow=slow, load={"waiting_share": {}}).stderr


@pytest.fixture
def neighbour():
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        yield
        process.kill()


def test_a_rank_sees_a_real_neighbour(steptune, tmp_path, neighbour):
    search = ("--search", "exhaustive", "--steps", "1000", "--threads", "1", "--device", "cpu")
    steptune("tune", MODEL, *only(), *search, "-o", "run.h5").expect()
    with h5py.File(tmp_path / "run.h5") as file:
        assert (file["samples/neighbour_share"][:] > 0).all()
        assert (file["samples/waiting_share"][:] >= 0).all()


SIMULATOR = """
import json, sys
fingerprint, ms = {"w": [1.0] * 9}, float(sys.argv[1])
with open(3) as requests, open(3, "w", closefd=False) as replies:
    for request in map(json.loads, requests):
        steps = [[ms, 0, 0]] * request.get("steps", 0)
        print(json.dumps({
            "open": {"version": 1},
            "plan": {"summary": {"planned_peak_bytes": 1000}},
            "reference": {"fingerprint": fingerprint},
            "trial": {"fingerprint": fingerprint, "phase_ms": steps},
        }.get(request["request"], {"declined": "no"})), file=replies, flush=True)
"""


def test_a_neighbour_says_nothing_of_made_up_times(steptune, tmp_path, neighbour):
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    for ms in ("1000", "1100"):
        runner = shlex.join([sys.executable, "simulator.py", ms])
        steptune("tune", "--runner", runner, "--search", "exhaustive", "-o", f"{ms}.h5").expect()
    with h5py.File(tmp_path / "1100.h5") as file:
        assert np.isnan(file["samples/waiting_share"][:]).all()
    assert steptune("compare", "1000.h5", "1100.h5", "--json").json(4)["outcome"] == "regressed"


def test_warnings_say_what_changed_and_what_to_do(steptune, tmp_path):
    with h5py.File(edited(tmp_path / "new.h5"), "r+") as file:
        settings = json.loads(file.attrs["settings"])
        settings["workloads"][0]["fingerprint"] = "0123abcd"
        file.attrs.modify("settings", json.dumps(settings))
        file.attrs.modify("complete", 0)
    model, unfinished = steptune("compare", edited(tmp_path / "old.h5"), "new.h5", "--json").json()[
        "warnings"
    ]
    assert "the model changed; if" in model and "0123abcd" not in model
    assert "new run is unfinished" in unfinished and "--resume" in unfinished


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
