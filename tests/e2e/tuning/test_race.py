"""The race, its objectives, stopping, resuming, and groups of ranks."""

import contextlib
import json
import os
import random
import re
import signal
import time
from pathlib import Path

import h5py
import pytest
from helpers import is_running, only, read_until, runners_under

MODEL = "gpt:layers=3,width=32,heads=2,seq=32,batch=2,vocab=64"
TUNE = ("tune", MODEL, "--threads", 1, "-o", "run.h5")
KNOBS = only(checkpoint="none,balanced,block,sqrt", operator_fusion="true,false")
LONG = (*TUNE, *KNOBS, "--search", "exhaustive", "--steps", 100)
KILLS = int(os.environ.get("STEPTUNE_KILLS", "5"))


def test_a_race_passes_over_plans_and_ends_with_a_final(mpirun, tmp_path):
    """The noisier the machine, the more it times. tests/harness/race.c holds it to a number."""
    results = mpirun(2, *TUNE, "--budget", "70%", "--json").json()
    timed = [trial for trial in results["trials"] if trial["status"] == "ok"]
    assert len(timed) > 3
    assert any("too slow to win" in trial["message"] for trial in results["trials"])
    (best,) = results["best"]
    assert best["finalist"]
    assert best["step_ms"] == min(trial["step_ms"] for trial in timed if trial["finalist"])
    front = sorted((t["step_ms"], t["planned_peak_bytes"]) for t in timed if t["pareto"])
    assert front[-1][1] == min(trial["planned_peak_bytes"] for trial in timed)
    with h5py.File(tmp_path / "run.h5") as file:
        assert set(file["samples/rank"][:][file["samples/trial"][:] == best["id"]]) == {0, 1}


def test_the_objective_may_be_memory_or_throughput(steptune):
    results = steptune(*TUNE, *KNOBS, "--objective", "memory", "--json").json()
    peaks = [
        trial["planned_peak_bytes"] for trial in results["trials"] if trial["planned_peak_bytes"]
    ]
    assert results["best"][0]["planned_peak_bytes"] == min(peaks)

    sizes = (
        "tune",
        "mlp",
        *only(),
        "--dim",
        "batch=1,64,100000",
        "--budget",
        "20MiB",
        "-o",
        "b.h5",
    )
    assert "throughput" in steptune(*sizes).expect(2).stderr
    results = steptune(*sizes, "--objective", "throughput", "--threads", 1, "--json").json()
    assert [trial["status"] for trial in results["trials"]] == ["ok", "ok", "over_budget"]
    most = max(results["trials"][:2], key=lambda trial: trial["batch"] / trial["step_ms"])
    assert [trial["batch"] for trial in results["best"]] == [most["batch"]]
    assert f"--dim batch={most['batch']} " in steptune("show", "b.h5").expect().stdout


def test_a_time_limit_returns_the_best_so_far_and_can_be_lifted(steptune):
    results = steptune(*LONG, "--time-limit", "1ms", "--json").json()
    assert results["complete"]
    assert len(results["best"]) == 1
    assert [trial["status"] for trial in results["trials"]] == ["ok"] + ["skipped"] * 7
    resumed = steptune(*LONG, "--resume", "--json").json()["trials"]
    assert [trial["status"] for trial in resumed] == ["ok"] * 8
    assert resumed[0]["step_ms"] == results["trials"][0]["step_ms"]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_cleanly(steptune, mpirun, tmp_path, number):
    launcher, ranks = (mpirun, (2,)) if number == signal.SIGUSR1 else (steptune, ())
    process = launcher.start(*ranks, *LONG, "--steps", 1000)
    read_until(process, "trial 0")
    runners = runners_under(process.pid)
    process.send_signal(number)
    assert "--resume" in launcher.finish(process).expect(75).stderr
    assert not any(map(is_running, runners))
    with h5py.File(tmp_path / "run.h5") as file:
        assert (file.attrs["complete"], file["trials/status"].asstr()[0]) == (0, "ok")


def test_slurms_deadline_stops_it_and_srun_without_mpi_is_refused(steptune):
    endless = (*TUNE, *KNOBS, "--search", "exhaustive", "--steps", 1000000)
    steptune(*endless, env={"SLURM_JOB_END_TIME": str(int(time.time()) + 2)}).expect(75)
    assert "--mpi=pmix" in steptune(*TUNE, env={"SLURM_STEP_NUM_TASKS": "2"}).expect(2).stderr


def test_kills_at_random_moments_lose_and_double_nothing(steptune, mpirun, tmp_path):
    """Each kill hits every process of the job. A finished run is checked, and another begun."""
    chance, output = random.Random(0), tmp_path / "run.h5"
    seen = {}

    def check():
        if output.exists():
            h5py.File(output).close()
            trials = steptune("show", "run.h5", "--json").json()["trials"]
            now = {trial["id"]: trial["step_ms"] for trial in trials}
            assert len(now) == len(trials)
            assert seen.items() <= now.items()
            seen.update(now)

    def finish():
        trials = mpirun(3, *LONG, "--resume", "--json").json()["trials"]
        check()
        assert [(t["id"], t["status"]) for t in trials] == [(i, "ok") for i in range(8)]
        with h5py.File(output) as file:
            assert len(file["samples/step"]) == 8 * 100
        assert [path.name for path in tmp_path.glob("run.h5*")] == ["run.h5"]
        output.unlink()
        seen.clear()

    for _ in range(KILLS):
        launcher, ranks = chance.choice([(steptune, ()), (mpirun, (2,))])
        process = launcher.start(*ranks, *LONG, "--resume")
        read_until(process, "reading the model")
        time.sleep(chance.uniform(0, 0.6))
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        for victim in [*map(int, children.split()), process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)
        launcher.finish(process)
        check()
        if len(seen) == 8:
            finish()
    finish()


def test_a_race_resumes_without_repeating_its_heats(steptune, tmp_path):
    process = steptune.start(*TUNE, *KNOBS)
    read_until(process, "ms a step")
    process.kill()
    steptune.finish(process)
    (first, *_) = (t for t in steptune("show", "run.h5", "--json").json()["trials"] if t["step_ms"])
    result = steptune(*TUNE, *KNOBS, "--resume", "--json")
    assert len(result.json()["best"]) == 1
    assert f"trial {first['id']} " not in result.stderr
    before = (tmp_path / "run.h5").read_bytes()
    assert steptune(*TUNE, *KNOBS, "--resume", "--json").json() == result.json()
    assert (tmp_path / "run.h5").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--budget", "99%"), '--budget differs: it was ["default"], and is now ["99%"]'),
        (("--dim", "seq=16"), "an option of the model differs"),
        (("--set", "checkpoint=block"), "--set checkpoint differs"),
        (("--threads", 2), "--threads differs"),
    ],
)
def test_another_job_is_not_resumed(steptune, change, named):
    tune = ("tune", "gpt:layers=1,width=8,heads=1,vocab=8", *only(), "--threads", 1, "-o", "run.h5")
    steptune(*tune, "--steps", 1).expect()
    assert named in steptune(*tune, "--steps", 1, *change, "--resume").expect(2).stderr


def test_two_jobs_never_write_one_output(steptune):
    process = steptune.start(*LONG, "--steps", 1000000)
    read_until(process, "reading the model")
    assert "another run is writing" in steptune(*LONG, "--resume").expect(2).stderr


def test_groups_time_data_parallel_steps_and_survive_a_death(mpirun, tmp_path):
    knobs = only(checkpoint="none,block,sqrt")
    tune = (*TUNE, *knobs, "--search", "exhaustive", "--ranks-per-trial", 2, "--steps", 500)
    assert "does not divide" in mpirun(3, *tune).expect(2).stderr
    process = mpirun.start(4, *tune, "--json")
    read_until(process, "measuring")
    os.kill(runners_under(process.pid)[-1], signal.SIGKILL)
    trials = mpirun.finish(process).json()["trials"]
    assert sorted(trial["status"] for trial in trials) == ["crashed", "ok", "ok"]
    for trial in trials:
        assert trial["ranks"] == 2
        if trial["status"] == "ok":
            assert 0 < trial["communication_ms"] < trial["step_ms"]
        else:
            assert "killed by signal 9" in trial["message"]
    with h5py.File(tmp_path / "run.h5") as file:
        assert len(file["samples/step"]) == 2 * 2 * 500
    assert "mpirun -np 2 steptune run" in mpirun(1, "show", "run.h5").expect().stdout


def tune_a_million(steptune, *options):
    seeds, parts = (",".join(map(str, values)) for values in (range(32), range(1, 33)))
    lists = (f"solver_seed={seeds}", f"microbatches={parts}", "precision=fp32,bf16")
    knobs = [word for each in lists for word in ("--set", each)]
    model = "mlp:batch=32,width=16,layers=2"
    return steptune("tune", model, *knobs, "-o", "run.h5", "--json", *options)


@pytest.mark.long
def test_a_race_that_finds_no_fit_in_a_million_candidates_says_that_it_took_a_sample(steptune):
    ran = tune_a_million(steptune, "--budget", "1KiB").expect(3)
    tried = int(re.search(r"of the (\d+) candidates that the race came to", ran.stderr)[1])
    assert 8192 <= tried < 10000
    assert json.loads(ran.stdout)["outcome"] == "not_found"  # a sample proves nothing


def test_a_million_candidates_leave_rows_only_for_those_that_were_planned(steptune):
    trials = tune_a_million(steptune, "--steps", 2).json()["trials"]
    assert 35 < len(trials) < 1000
    assert all(trial["planned_peak_bytes"] or trial["status"] == "skipped" for trial in trials)
    assert not any("another way" in trial["message"] for trial in trials)
