"""`steptune tune`, with and without mpirun."""

import contextlib
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import time

import h5py
import pytest
from helpers import is_running, only, read_until, runners_under

MODEL = "gpt:layers=4,width=32,heads=2,seq=32,batch=2,vocab=64"
TUNE = (
    "tune",
    MODEL,
    *only(checkpoint="none,block,sqrt"),
    "--search",
    "exhaustive",
    "-o",
    "run.h5",
)
QUICK = (*TUNE, "--steps", 3)


@pytest.fixture(params=[1, 2], ids=["alone", "two_ranks"])
def ranks(request):
    return request.param


@pytest.fixture
def launch(ranks, steptune, mpirun):
    """Starts the program, and returns its process and a function that waits for it."""

    def start(*arguments, **options):
        launcher, count = (steptune, ()) if ranks == 1 else (mpirun, (ranks,))
        process = launcher.start(*count, *arguments, **options)
        return process, lambda: launcher.finish(process)

    return start


@pytest.fixture
def run(launch):
    return lambda *arguments, **options: launch(*arguments, **options)[1]()


@pytest.fixture
def slow(steptune):
    """A command whose trials last about half a second each."""
    step_ms = steptune("run", MODEL, "--threads", 1, "--json").json()["step_ms"]
    return (*TUNE, "--threads", 1, "--steps", int(500 / step_ms) + 1)


def complaints(result):
    return [line for line in result.stderr.splitlines() if line.startswith("steptune:")]


def test_every_rank_measures_and_the_fastest_is_best(run, ranks, steptune, tmp_path):
    results = run(*TUNE, "--json").json()
    trials = results["trials"]
    assert [trial["status"] for trial in trials] == ["ok"] * 3
    assert {trial["rank"] for trial in trials} == set(range(ranks))
    assert results["best"] == [min(trials, key=lambda trial: trial["step_ms"])]
    assert all(trial["gradient_error"] <= trial["gradient_tolerance"] for trial in trials)
    assert results == steptune("show", "run.h5", "--json").json()
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]
    with h5py.File(tmp_path / "run.h5") as file:
        assert len(file["samples/step"]) == 3 * 20
        assert file["ranks/threads"][:].sum() <= max(ranks, len(os.sched_getaffinity(0)))
        assert trials[0]["budget_bytes"] == file["ranks/free_bytes"][:].min() // ranks


def test_a_percentage_is_of_the_default_plan(run, steptune):
    peak = steptune("plan", MODEL, "--threads", 1, "--json").json()["planned_peak_bytes"]
    result = run(*QUICK, "--threads", 1, "--budget", "90%").expect()
    shown = steptune("show", "run.h5", "--json").json()
    (best,) = shown["best"]
    assert best["planned_peak_bytes"] <= best["budget_bytes"] == pytest.approx(0.9 * peak, abs=1)
    assert shown["trials"][0]["status"] == "over_budget"
    assert f"The fastest plan that fits: {best['description'].split()[0]}" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\033" not in result.stderr


def test_the_budget_that_is_named_when_nothing_fits_works(run, tmp_path):
    (message,) = complaints(run(*QUICK, "--budget", "1KiB").expect(3))
    assert not any(tmp_path.iterdir())
    run(*QUICK, "--budget", re.search(r"the smallest needs (\S+ \w+)", message)[1]).expect()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("missing.onnx", "-o", "run.h5"), "missing.onnx"),
        ((MODEL, "-o", "no/run.h5"), "cannot write no/run.h5"),
        ((MODEL, "-o", "run.h5", "--data", "missing.h5"), "missing.h5"),
    ],
    ids=["model", "output", "data"],
)
def test_bad_input_is_reported_once_and_leaves_nothing(run, tmp_path, arguments, cause):
    (message,) = complaints(run("tune", *arguments).expect(2))
    assert cause in message
    assert not any(tmp_path.iterdir())


def test_all_ranks_fail_alike_when_one_cannot_read_the_model(mpirun, cases, tmp_path, monkeypatch):
    for rank in "012":
        (tmp_path / rank).mkdir()
        if rank != "1":
            shutil.copy(cases / "mlp" / "model.onnx", tmp_path / rank)
    wrapper = tmp_path / "wrapper"
    wrapper.write_text('#!/bin/sh\ncd "$OMPI_COMM_WORLD_RANK"; "$@"; echo "status $?"\n')
    wrapper.chmod(0o755)
    program = mpirun.program
    monkeypatch.setattr(mpirun, "program", wrapper)
    result = mpirun(3, program, "tune", "model.onnx", "-o", "run.h5").expect()
    assert result.stdout.splitlines() == ["status 2"] * 3
    (message,) = complaints(result)
    assert "model.onnx" in message


def test_old_results_are_replaced_only_by_force_and_only_by_new_ones(steptune, tmp_path):
    output = tmp_path / "run.h5"
    output.write_text("old")
    assert "--force" in steptune(*QUICK).expect(2).stderr
    steptune(*QUICK, "--force", "--budget", "1KiB").expect(3)
    assert output.read_text() == "old"
    steptune(*QUICK, "--force").expect()
    assert h5py.is_hdf5(output)


@pytest.mark.parametrize("output", ["model.onnx", "./reference.h5"])
def test_inputs_are_never_overwritten(steptune, cases, tmp_path, output):
    shutil.copytree(cases / "mlp", tmp_path, dirs_exist_ok=True)
    steptune("tune", "model.onnx", "--data", "reference.h5", "-o", output, "--force").expect(2)
    assert (tmp_path / output).read_bytes() == (cases / "mlp" / output).read_bytes()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, "crashed"), (signal.SIGSTOP, "timeout")]
)
def test_a_runner_that_dies_or_freezes_costs_one_trial(launch, slow, number, status):
    process, finish = launch(*slow, "--json", "--trial-timeout", "5s")
    read_until(process, "measuring")
    victim = runners_under(process.pid)[-1]
    os.kill(victim, number)
    statuses = [trial["status"] for trial in finish().json()["trials"]]
    assert sorted(statuses) == sorted([status, "ok", "ok"])
    assert not is_running(victim)


def test_when_no_trial_succeeds_the_results_say_why(run, steptune):
    result = run(*TUNE, "--steps", 1000000, "--trial-timeout", "50ms").expect(1)
    (message,) = complaints(result)
    assert "no trial ended ok" in message
    assert "timeout" in message
    shown = steptune("show", "run.h5", "--json").json()
    assert (shown["complete"], shown["best"]) == (True, [])
    assert [trial["status"] for trial in shown["trials"]] == ["timeout"] * 3
    assert "no best plan" in steptune("export", "run.h5", "--to", "plan").expect(2).stderr


def test_a_killed_run_keeps_its_trials_and_takes_its_runner_along(steptune, slow, tmp_path):
    process = steptune.start(*slow)
    read_until(process, "trial 1 on rank 0")
    (runner,) = runners_under(process.pid)
    process.kill()
    steptune.finish(process)  # The runner holds standard error open for as long as it lives.
    while is_running(runner):
        time.sleep(0.01)
    with h5py.File(tmp_path / "run.h5") as file:
        assert file.attrs["complete"] == 0
    shown = steptune("show", "run.h5", "--json").json()
    assert [trial["status"] for trial in shown["trials"]] == ["ok", "ok"]
    assert "unfinished" in steptune("show", "run.h5").expect().stdout


def test_a_full_disk_fails_the_run_and_spares_the_old_results(steptune, tmp_path):
    (tmp_path / "run.h5").write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    (message,) = complaints(steptune(*QUICK, "--force", preexec_fn=limit).expect(1))
    assert "cannot write run.h5" in message
    assert (tmp_path / "run.h5").read_text() == "old"


def test_a_terminal_gets_a_live_line_with_the_time_left(launch):
    ours, theirs = pty.openpty()
    _, finish = launch(*QUICK, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    finish().expect()
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert re.search(rb"\rmeasuring: \d of 3, about [^\r]* left\033\[K", shown)


def test_binding_that_leaves_cores_unused_is_mentioned(mpirun, monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    unbound = mpirun.command

    def bound(*arguments):
        return ["hwthread" if word == "none" else word for word in unbound(*arguments)]

    monkeypatch.setattr(mpirun, "command", bound)
    (message,) = complaints(mpirun(1, *QUICK).expect())
    assert "--bind-to none" in message


def test_awkward_names_stay_text_and_the_commands_can_be_pasted(steptune, cases, tmp_path):
    model = os.fsdecode(b"it's $HOME \xff\xe6\xa8\xa1.onnx")
    shutil.copy(cases / "mlp" / "model.onnx", tmp_path / model)
    arguments = ("tune", model, "-o", "my run.h5", "--steps", "2", "--optimizer", "sgd", *only())
    printed = steptune(*arguments).expect().stdout
    with h5py.File(tmp_path / "my run.h5") as file:
        command = file.attrs["command"]
        assert file["trials/workload"].asstr()[0] == "it's $HOME \\xff\u6a21"

    def shell(script):
        path = f"{steptune.program.parent}:{os.environ['PATH']}"
        options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "capture_output": True}
        return subprocess.run(["bash", "-ec", script], check=True, **options)

    words = shell(f"printf '%s\\0' {command}").stdout.split(b"\0")[1:-1]
    assert words == [os.fsencode(word) for word in arguments]
    replay = shell(printed.split("To use it:\n")[1].rstrip() + " --device cpu --json")
    (best,) = steptune("show", "my run.h5", "--json").json()["best"]
    assert json.loads(replay.stdout)["planned_peak_bytes"] == best["planned_peak_bytes"]
    assert replay.stderr == b""
