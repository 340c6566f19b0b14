"""Outside runners: one in numpy, written from the manual alone, and how --torch starts Python."""

import shlex
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import numpy_runner as model
import pytest
from helpers import faults

BRIEF = ("--search", "exhaustive", "--steps", 2, "--warmup", 1)


def tune(*more, script=model.__file__):
    return ("tune", "--runner", shlex.join([sys.executable, str(script)]), "-o", "run.h5", *more)


def by_checkpoint(results):
    return {t["checkpoint"]: t for t in results["trials"] if t["microbatches"] == 1}


def test_a_race_survives_wrong_gradients_and_a_crash(steptune):
    done = steptune(*tune("net", "--json"), env=faults(balanced="wrong", sqrt="crash"))
    trials = by_checkpoint(done.json())
    assert {name: trial["status"] for name, trial in trials.items()} == {
        "none": "ok",
        "balanced": "wrong",
        "sqrt": "crashed",
        "block": "ok",
    }
    assert '"w3"' in trials["balanced"]["message"]
    assert trials["block"]["gradient_error"] < 1e-9
    assert trials["block"]["predicted_ms"] is None
    assert "numpy is asked to trial" in done.stderr
    shown = steptune("show", "run.h5").expect().stdout
    assert "runner numpy" in shown
    assert "steptune run" not in shown
    plan = steptune("export", "run.h5", "--to", "plan", "--trial", trials["block"]["id"]).json()
    assert plan == {"stride": 4, "parts": 1}
    refused = steptune("export", "run.h5", "--to", "plan", "--trial", trials["balanced"]["id"])
    assert '"w3"' in refused.expect(2).stderr
    assert not refused.stdout


def test_two_ranks_share_the_trials_and_combine_the_gradient_flow(mpirun, tmp_path):
    results = mpirun(2, *tune("net", "--json", "--budget", "70%"), env=faults(sqrt="greedy")).json()
    trials = by_checkpoint(results)
    assert trials["none"]["status"] == trials["sqrt"]["status"] == "over_budget"
    assert "when it ran" in trials["sqrt"]["message"]
    assert trials["block"]["status"] == "ok"
    weights = model.initial_weights()
    whole = np.concatenate([model.batch(0), model.batch(1)])
    _, expected = model.backward(weights, *model.forward(weights, whole, 1), 1)
    with h5py.File(tmp_path / "run.h5") as file:
        assert set(file["samples/rank"]) == {0, 1}
        np.testing.assert_allclose(file["gradient_flow/net/output_gradient_norms"][0], expected)


def test_a_group_averages_its_gradients_through_steptune(mpirun):
    arguments = tune("--json", "--ranks-per-trial", 2, "--set", "checkpoint=block", *BRIEF)
    (trial,) = mpirun(2, *arguments, env=faults()).json()["trials"]
    weights = model.initial_weights()
    for step in range(2):
        whole = np.concatenate([model.batch(2 * step), model.batch(2 * step + 1)])
        weights -= 0.01 * model.backward(weights, *model.forward(weights, whole, 1), 1)[0]
    expected = np.mean(model.forward(weights, model.batch(4), 1)[0] ** 2)
    assert trial["loss"] == pytest.approx(expected, rel=1e-7)


def test_microbatches_are_called_when_the_rest_miss_only_as_they_run(steptune):
    miss = {"verdict": "over_budget", "message": "too much"}
    arguments = tune("--json", "--set", "checkpoint=none")
    trials = steptune(*arguments, env=faults(none=miss)).json(3)["trials"]
    assert [trial["candidate"]["microbatches"] for trial in trials] == [1, 2]


def test_a_run_resumes_only_with_the_same_runner(steptune, tmp_path):
    script = shutil.copy(model.__file__, tmp_path / "my runner.py")
    arguments = tune("--json", "--resume", *BRIEF, script=script)
    stop = {"error": {"status": 2, "message": "enough"}}
    steptune(*arguments, env=faults(block=stop)).expect(2)
    trials = by_checkpoint(steptune(*arguments, env=faults(none="crash")).json())
    assert {trial["status"] for trial in trials.values()} == {"ok"}
    assert (trials["none"]["attempt"], trials["block"]["attempt"]) == (0, 1)
    own = steptune("tune", "mlp", "-o", "run.h5", "--resume", *BRIEF).expect(2)
    assert "the runner differs" in own.stderr
    Path(script).write_text(Path(script).read_text() + "# changed\n")
    assert "fingerprint differs" in steptune(*arguments, env=faults()).expect(2).stderr


def test_the_users_error_is_shown_once_and_whole(mpirun):
    details = "Traceback\n" + "  a frame\n" * 1000 + "ValueError: the end"
    error = {"error": {"status": 2, "message": "net.py failed", "details": details}}
    shown = mpirun(2, *tune(), env=faults(open=error)).expect(2).stderr
    assert shown.count("Traceback") == shown.count("steptune: net.py failed") == 1
    assert details in shown


def test_malformed_and_declined_replies_cost_one_trial_each(steptune):
    wrongs = faults(
        balanced={"phase_ms": [[1, 1, 1]]},
        block={"declined": "no blocks"},
        sqrt={"measured_peak_bytes": "much"},
        probe={"declined": "no probes"},
    )
    done = steptune(*tune("--json", *BRIEF), env=wrongs)
    trials = by_checkpoint(done.json())
    assert trials["none"]["status"] == "ok"
    assert trials["balanced"]["message"].endswith('reply to "trial": "fingerprint" is missing')
    assert '"measured_peak_bytes" is not a number' in trials["sqrt"]["message"]
    assert (trials["block"]["status"], trials["block"]["message"]) == ("skipped", "no blocks")
    assert "no probes" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "wrongs", "message"),
    [
        (tune(), {"version": 2}, "speaks protocol 2, and steptune speaks 1"),
        (
            tune("--set", "checkpoint=solver"),
            {},
            "does not offer checkpoint=solver; it offers none",
        ),
        (tune("--set", "pruning=0.5"), {}, "it offers checkpoint, microbatches, compile"),
        (tune("--lr", 1), {}, "--lr is for steptune's own executor"),
        (tune("--accumulate", 2), {}, "--accumulate describes a PyTorch loop"),
        (tune("--python", "python3"), {}, "--python runs the script of --torch"),
        (tune("--runner", "'open"), {}, "a quote is not closed"),
        (tune("--runner", "./absent"), {}, 'there is no program "./absent"'),
        (("plan", "mlp", "--set", "compile=true"), {}, "needs --torch or --runner"),
    ],
)
def test_what_cannot_work_is_refused(steptune, arguments, wrongs, message):
    assert message in steptune(*arguments, env=faults(**wrongs)).expect(2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train.py",), "is not FILE:FUNCTION"),
        (("absent.py:setup",), "cannot read absent.py"),
        (("train.py:setup", "gpt"), "--torch names the model"),
        (("train.py:setup", "--python", "python0"), 'there is no program "python0"'),
        (("train.py:setup", "-o", "bare", "--force"), "the runner may read it"),
        (("train.py:setup", "--python", "./bare"), "has no PyTorch"),
        (("train.py:setup", "-o", "train.py", "--force"), "that is the script of --torch"),
    ],
)
def test_torch_needs_a_script_and_an_interpreter(steptune, tmp_path, arguments, message):
    (tmp_path / "train.py").touch()
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    done = steptune("tune", "-o", "run.h5", "--python", sys.executable, "--torch", *arguments)
    assert message in done.expect(2).stderr


def one(command, *more):
    return (command, *tune()[1:3], *more)


def test_plan_and_run_take_a_runner_and_run_checks_it(steptune, tmp_path):
    saving = one("plan", "--set", "checkpoint=block", "-o", "plan.json", "--json")
    planned = steptune(*saving, env=faults()).json()
    assert planned["planned_peak_bytes"] == model.peak_bytes(planned["candidate"])
    assert planned["predicted_step_ms"] is None
    ran = steptune(*one("run", "--plan", "plan.json", *BRIEF[2:], "--json"), env=faults()).json()
    weights = model.initial_weights()
    first = np.mean(model.forward(weights, model.batch(0), 1)[0] ** 2)
    assert ran["losses"][0] == pytest.approx(first) and ran["gradient_error"] < 1e-9
    assert len(ran["gradient_flow"]["layer"]) == model.LAYERS
    assert ran["candidate"] == planned["candidate"]


def test_a_runners_saved_plan_keeps_to_its_budget(steptune):
    saving = one("plan", "--set", "checkpoint=block", "--budget", "90%", "-o", "plan.json")
    steptune(*saving, env=faults()).expect()
    running = one("run", "--plan", "plan.json", *BRIEF[2:])
    assert "plan.json: " in steptune(*running, env=faults(block="greedy")).expect(3).stderr


def test_keys_of_a_runners_own_do_no_harm_where_the_protocol_gained_their_names(steptune):
    extra = {
        "open": {"arena": "heap", "references": "see the paper", "files": 3},
        "plan": {"candidate": "mine", "replanned": 0},
        "trial": {"plan": {"stride": 1}},
    }
    lack = {"error": {"status": 1, "code": 12, "message": "out of memory"}}
    results = steptune(*tune("--json", *BRIEF), env=faults(extra=extra, sqrt=lack)).json()
    statuses = {name: trial["status"] for name, trial in by_checkpoint(results).items()}
    assert statuses == {"none": "ok", "balanced": "ok", "block": "ok", "sqrt": "out_of_memory"}


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("wrong", 1, "checkpoint=block does not pass the check"),
        ("diverged", 1, "model: the loss is not finite in step 3"),
        ("greedy", 3, "when it ran"),
        ("crash", 1, "killed by signal 6"),
        ({"declined": "not today"}, 2, "not today"),
    ],
)
def test_run_ends_as_its_one_trial_does(steptune, fault, status, message):
    arguments = one("run", "--set", "checkpoint=block", "--budget", "100%", *BRIEF[2:])
    assert message in steptune(*arguments, env=faults(block=fault)).expect(status).stderr


def test_a_missed_budget_names_the_smallest_that_the_runner_offers(steptune):
    miss = steptune(*one("plan", "--budget", "10%", "--json"), env=faults()).json(3)
    smallest = {"checkpoint": "block", "microbatches": 2}
    assert miss["smallest_bytes"] == model.peak_bytes(smallest)
    assert smallest.items() <= miss["smallest_candidate"].items()


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_time_limit_calls_off_a_plan_that_takes_too_long(mpirun, ranks):
    """Planning `sqrt` would take 100 s, after which it would be timed like the others."""
    done = mpirun(ranks, *tune("--json", "--time-limit", "6s"), env=faults(sqrt="ponders")).json()
    assert done["cut_short"]
    assert done["best"][0]["checkpoint"] != "sqrt"
    assert by_checkpoint(done)["sqrt"]["message"] == "the time limit came first"
    resumed = mpirun(ranks, *tune("--json", "--resume"), env=faults()).json()
    assert not resumed["cut_short"]
    assert by_checkpoint(resumed)["sqrt"]["status"] == "ok"


def test_a_budget_whose_planning_outlasts_the_time_limit_is_not_measured(steptune):
    arguments = tune("--set", "checkpoint=sqrt", "--time-limit", "1s")
    assert "time limit" in steptune(*arguments, env=faults(sqrt="ponders")).expect().stdout
    (point,) = steptune("show", "run.h5", "--json").json()["curve"]
    assert point["outcome"] == "not_measured"


def test_a_runner_that_chose_its_own_threads_is_resumed_on_more_ranks(steptune, mpirun):
    steptune(*tune("--time-limit", "1ms"), env=faults()).expect()
    assert not mpirun(2, *tune("--resume", "--json"), env=faults()).json()["cut_short"]
