"""`steptune fit`, with a runner whose weights take 1 MB, state 2 MB and activations 2 MB."""

import shlex
import signal

import pytest
from helpers import descendants, is_running, wait_until
from simulation import BRIEF, HF, simulated_python, story  # noqa: F401

FIT = ("fit", *HF, "--ranks-per-trial", "8,1,2,8")


def test_it_advises_the_fewest_ranks_and_a_command_that_runs(steptune, mpirun, asked):
    model = ("--hf", "it's mine", "--python", "./python", "--lora", 4, "--dim", "seq=64")
    options = ("--budget", "3.2MB", "--set", "sharding=none,zero2,zero3", "--device", "cpu")
    reply = steptune("fit", *model, *options, "--ranks-per-trial", "8,1,2,8", "--json").json()
    [request] = asked("fit")
    assert not asked("open")
    assert (request["group_sizes"], request["budget_bytes"]) == ([1, 2, 8], 3_200_000)
    assert (request["device"], request["lora"], request["dims"]) == ("cpu", 4, ["seq=64"])
    assert reply["predicted"] is True
    first = next(row for row in reply["rows"] if row["fits"])
    assert (first["ranks"], first["planned_peak_bytes"]) == (2, 3_000_000)
    assert first["candidate"]["operator_fusion"] is True
    assert reply["advice"].startswith("Use 2 ranks")
    assert "recomputes every block, shards gradients and state (zero2)" in reply["advice"]
    words = shlex.split(reply["command"])
    assert words[:5] == ["mpirun", "-np", "2", "steptune", "tune"]
    mpirun(2, *words[4:], *BRIEF).expect()
    for key in ("hf", "lora", "dims", "device", "listed"):
        assert asked("open")[0][key] == request[key]
    assert {each["budget_bytes"] for each in asked("trial")} >= {3_200_000}


def test_the_commands_budget_leaves_out_a_gpus_context(steptune):
    gpu = story(more_kinds={"context": 2 << 30})
    reply = steptune(*FIT, "--budget", "10GiB", "--json", env=gpu).json()
    assert "--budget 8.00GiB" in reply["command"]


def test_the_tables_are_marked_as_predictions_and_stay_narrow(steptune):
    kinds = {f"kind\x1b_number_{i}": 1 << 20 for i in range(9)}
    text = steptune(*FIT, "--budget", "1GiB", env=story(more_kinds=kinds)).expect().stdout
    assert [line.split()[2] for line in text.splitlines() if line.startswith("Predicted")] == [
        "1",
        "2",
        "8",
    ]
    assert "fused attention and the context" in " ".join(text.split())
    assert text.count("6 candidates: it is alone") == 1
    assert max(map(len, text.splitlines())) <= 100
    assert "\x1b" not in text
    *kinds, peak = map(float, text.split(" yes ")[0].splitlines()[-1].split())
    assert peak == pytest.approx(9 + 6e6 / 2**20, abs=0.05)
    assert sum(kinds) == pytest.approx(peak, abs=0.3)
    assert "Use one rank" in text
    assert "mpirun" not in text


def test_where_nothing_fits_it_names_the_nearest(steptune):
    reply = steptune(*FIT, "--budget", "800kB", "--json").json(3)
    assert len(reply["rows"]) == 18
    assert "needs 977 KiB on 8 ranks" in reply["advice"]
    assert "cut the batch to 4 a rank" in reply["advice"]
    assert "--ranks-per-trial 8 --budget 977KiB" in reply["command"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (FIT, "fit needs --budget"),
        ((*FIT, "--budget", "50%"), "not a percentage"),
        (("fit", "--budget", "1G"), "fit needs --torch FILE:FUNCTION or --hf"),
        ((*FIT, "--budget", "1G", "--set", "shard_ranks=4"), "does not divide the group of 2"),
        (("fit", *HF, "--budget", "1G", "--set", "sharding=zero3"), "--ranks-per-trial"),
        (("fit", *HF, "--budget", "1G", "--ranks-per-trial", "2,0"), "--ranks-per-trial: "),
    ],
)
def test_bad_options_are_refused_before_python_starts(steptune, asked, arguments, message):
    assert message in steptune(*arguments).expect(2).stderr
    assert not asked("fit")


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        ({"error": {"status": 2, "message": "no config", "details": "Traceback"}}, 2, "Traceback"),
        ({"rows": [{"ranks": 2}]}, 1, 'entry 0 of "rows": "planned_peak_bytes" is missing'),
        ({"rows": []}, 2, "no candidate could be predicted: it is alone"),
    ],
)
def test_a_reply_without_predictions_gives_the_cause(steptune, reply, status, message):
    done = steptune(*FIT, "--budget", "1G", env=story(fit_reply=reply)).expect(status)
    assert message in done.stderr
    assert not done.stdout


def test_an_interrupt_ends_the_runner_too(steptune, asked):
    process = steptune.start(*FIT, "--budget", "1G", env=story(never_ends=True))
    wait_until(lambda: asked("fit"))
    [runner] = descendants(process.pid)
    process.send_signal(signal.SIGINT)
    steptune.finish(process).expect(-signal.SIGINT)
    wait_until(lambda: not is_running(runner))
