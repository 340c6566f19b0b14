"""The answer: its sentences from made-up figures, and its names and commands from real runs."""

import json
import os
import shlex
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1, only
from made_up_results import MIB, UNTIMED, baseline, store, trial, winner

import steptune as package

GPT = "gpt:layers=4,width=16,heads=2,seq=32,batch=4,vocab=32"
SAME = (1, 1, 1)
BLOCK = {"checkpoint": "block"}
TIME_LIMIT = "the time limit came first"
SAMPLED = "the race planned only a sample of so many candidates"


@pytest.fixture
def answer(steptune, tmp_path):
    """The one answer of a made-up run, with its `text`, and its point of the curve."""

    def read(trials, baselines=(), **attributes):
        attributes = {"command": "build/steptune tune net.onnx -o run.h5"} | attributes
        store(tmp_path / "run.h5", trials, baselines, **attributes)
        shown = steptune("show", "run.h5", "--json").json()
        (found,), (point,) = shown["answers"], shown["curve"]
        text, printed = " ".join(found["sentences"]), steptune("show", "run.h5").expect().stdout
        assert text in " ".join(printed.split())
        if commands := found["next"][-1]["commands"]:
            assert " ".join(printed.replace("\\\n", "").split()).endswith(commands[-1])
        return found | point | {"text": text, "command": commands and commands[-1]}

    return read


def shell(steptune, script):
    path = f"{steptune.program.parent}:{os.environ['PATH']}"
    options = {"cwd": steptune.folder, "env": os.environ | {"PATH": path}, "text": True}
    return subprocess.check_output(["bash", "-ec", script], timeout=120, **options)


def last_step(printed):
    """The commands under the last heading."""
    return printed.rpartition(":\n")[2]


def test_a_whole_answer(answer):
    best = winner(15, 80, description="recomputes 4 of 12 blocks, 2 microbatches")
    baselines = [
        baseline("plain", 160),
        baseline("every_block", 60, (1.25, 1.2, 1.3), BLOCK),
        baseline("microbatches", 90, (1.5, 1.4, 1.6), {"microbatches": 2}),
        baseline("no_budget", 160, (0.8, 0.5, 0.9)),
        baseline("more_memory", 112, (0.9, 0.8, 0.95), description="2 microbatches"),
    ]
    assert answer([best], baselines)["sentences"] == [
        "The fastest plan that fits: recomputes 4 of 12 blocks, 2 microbatches (trial 0).",
        "A step takes 15.0 ms (range 14.5 to 15.5).",
        "It is 1.25 times as fast (95% interval 1.20 to 1.30) as the best plan by hand, which is "
        "checkpointing every block.",
        "The winner needs 80.0 MiB, which leaves 20.0 MiB of headroom (20% of the budget).",
        "The budget costs 25% more time (95% interval 11% to 100%) than the step with no budget, "
        "which needs 160 MiB.",
        "With 12.0 MiB more memory, a step would be 1.11 times as fast (95% interval 1.05 to "
        "1.25): 2 microbatches.",
    ]


GAINS = {
    "the same": ([baseline("every_block", 80, SAME)], "no gain over the best plan by hand"),
    "noise": ([baseline("plain", 90, (1.04, 0.99, 1.1))], "no proven gain"),
    "barely": ([baseline("plain", 90, (1.02, 1.001, 1.04))], "(95% interval 1.001 to 1.040) as"),
    "no interval": ([baseline("plain", 90, (1.5, np.nan, np.nan))], "no proven gain"),
    "too large": (
        [baseline("plain", 160), baseline("every_block", 120)],
        "No plan by hand fits: the plain step needs 160 MiB and checkpointing every block needs",
    ),
    "left out": (
        [
            baseline("every_block", 60, (2, 1.9, 2.1)),
            baseline("microbatches", 90, knobs={"microbatches": 4}, status="crashed", message="oh"),
        ],
        "Not compared: using 4 microbatches (crashed: oh).",
    ),
    "none": ([], "no gain is known"),
}


@pytest.mark.parametrize(("baselines", "words"), GAINS.values(), ids=GAINS)
def test_a_gain_is_claimed_only_where_it_was_measured(answer, baselines, words):
    assert words in answer([winner(15, 80)], baselines)["text"]


def test_a_faster_plan_outside_the_search_comes_with_what_to_list(answer):
    workload = {"name": "net", "listed": ["checkpoint"], "knobs": {"checkpoint": ["block"]}}
    faster = baseline("plain", 90, (0.8, 0.5, 0.9), trial=-1)
    text = answer([winner(15, 80)], [faster], settings=json.dumps({"workloads": [workload]}))[
        "text"
    ]
    assert "no gain over the best plan by hand: the plain step is 1.25 times as fast" in text
    assert "--set checkpoint=block,none" in text


def test_under_the_objective_memory_the_gain_is_of_memory(answer):
    baselines = [baseline("plain", 90, (0.5, 0.4, 0.6)), baseline("every_block", 50, (2, 1.5, 3))]
    text = answer([winner(15, 40)], baselines, objective="memory")["text"]
    assert "20% less memory than the smallest plan by hand, which is checkpointing every" in text
    assert "no budget" not in text


def test_a_prediction_is_never_shown_as_a_measurement(answer):
    untimed = baseline("no_budget", 900, status="skipped", message="no room", predicted_ratio=0.5)
    text = answer([winner(15, 80)], [untimed])["text"]
    assert "not measured" in text
    assert "was not timed (no room), but is predicted to be 2.00 times as fast." in text


def test_a_budget_that_does_not_bind_costs_nothing(answer):
    text = answer([winner(15, 80)], [baseline("no_budget", 80, SAME)])["text"]
    assert "The budget costs nothing" in text
    assert "More memory would buy nothing" in text


@pytest.mark.parametrize(("settings", "spare"), [("{}", "20.0"), ('{"runner": "x"}', "10.0")])
def test_headroom_is_by_the_peak_that_the_budget_holds(answer, settings, spare):
    best = winner(15, 80, measured_peak_bytes=90 * MIB)
    assert f"leaves {spare} MiB of headroom" in answer([best], settings=settings)["text"]


def test_knobs_that_made_no_difference_are_left_out(answer):
    knobs = {"mem_opt": "heuristics", "constant_folding": False, "microbatches": 2}
    best = trial(15, 80, knobs, best=np.int8(1), duplicate_of=-1)
    twin = trial(0, 80, knobs | {"constant_folding": True}, status="duplicate", duplicate_of=0)
    assert answer([best])["plan"] == "2 microbatches, no constant folding"
    assert answer([best, twin])["plan"] == "2 microbatches"
    described = [best | {"description": "fast, no folding"}, twin | {"description": "fast"}]
    assert answer(described)["plan"] == "fast"
    tied = described[1] | {"status": "ok", "duplicate_of": -1, "tied": np.int8(1), "step_ms": 15.0}
    first = described[0] | {"tied": np.int8(0)}
    assert answer([first, tied])["plan"] == "fast"
    assert answer([first, tied | {"description": "other"}])["plan"] == "fast, no folding"
    assert answer([first, tied | {"tied": np.int8(0)}])["plan"] == "fast, no folding"


def too_large(**columns):
    return trial(0, 160, status="over_budget", lower_bound_bytes=120 * MIB, **UNTIMED) | columns


@pytest.mark.parametrize(
    ("message", "outcome", "words", "options"),
    [
        ("declined", "impossible", "No plan can exist", "--budget 160MiB -o run-2.h5"),
        (SAMPLED, "not_found", "only a sample", "--budget 160MiB -o run-2.h5"),
        (TIME_LIMIT, "not_measured", "time limit", "-o run.h5 --resume"),
    ],
)
def test_a_budget_without_a_winner_ends_with_the_tune_that_helps(
    answer, message, outcome, words, options
):
    skipped = too_large(status="skipped", message=message, planned_peak_bytes=-1)
    found = answer([too_large(), skipped], cut_short=int(message == TIME_LIMIT))
    assert (found["outcome"], found["plan"]) == (outcome, None)
    assert words in found["text"]
    assert found["command"] == f"steptune tune net.onnx {options}"


def test_an_unfinished_run_has_not_measured_even_the_budgets_without_trials(steptune, tmp_path):
    settings = json.dumps({"workloads": [{"name": "net", "budget_bytes": [200 * MIB, 100 * MIB]}]})
    store(tmp_path / "run.h5", [too_large()], complete=0, settings=settings)
    curve = steptune("show", "run.h5", "--json").json()["curve"]
    assert [(point["budget_bytes"], point["outcome"]) for point in curve] == [
        (100 * MIB, "not_measured"),
        (200 * MIB, "not_measured"),
    ]
    assert steptune("show", "run.h5").expect().stdout.count("not measured") == 2


def test_the_next_command_keeps_each_word_a_word(answer):
    odd = r"--freeze 'it'\''s $(x); y' --data $'\x1b\xff' ; rm -- -model"
    command = f"steptune tune --force --Time_Limit=1s -oold.h5 {odd}"
    found = answer([winner(15, 80)], cut_short=1, command=command)
    assert "time limit" in found["sentences"][1]
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {found['command']}"])
    assert printed.split(b"\0")[:-1] == [
        *(b"steptune", b"tune", b"--freeze", b"it's $(x); y", b"--data", b"\x1b\xff", b";", b"rm"),
        *(b"-o", b"run.h5", b"--resume", b"--", b"-model"),
    ]


def test_a_command_that_may_hold_a_secret_is_not_repeated(answer):
    settings = json.dumps({"runner": "x", "runner_command": "run --key hunter2"})
    command = "steptune tune --runner 'run --key hunter2' -o run.h5"
    found = answer([winner(15, 80)], cut_short=1, settings=settings, command=command)
    assert "hunter2" not in json.dumps(found)
    assert "--resume" in found["next"][-1]["purpose"]


def test_a_pytorch_plan_with_microbatches_shows_the_loop(answer):
    workloads = [{"name": "net", "clip_norm": 0.5}]
    settings = json.dumps({"runner": "pytorch", "workloads": workloads})
    found = answer([trial(15, 80, {"microbatches": 2}, best=np.int8(1))], settings=settings)
    script = found["next"][0]["script"]
    compile(script, "script", "exec")
    assert "for part in applied.microbatches(inputs, target):" in script
    assert "clip_grad_norm_(model.parameters(), 0.5)" in script
    assert found["command"] == "steptune export run.h5 --to pytorch > plan.json"


def test_a_file_of_the_first_release_tells_of_its_time_limit(steptune):
    path = FORMAT_1 / "time-limit.h5"
    assert "time limit" in steptune("show", path).expect().stdout
    shown, run = steptune("show", path, "--json").json(), package.load(path)
    assert shown["cut_short"] and run.cut_short
    assert shown["baselines"] == [] and run.baselines.ratio.empty


@pytest.mark.parametrize(
    ("knobs", "description"),
    [
        ({"mem_opt": "swapping_heuristics"}, "keeps every activation"),
        ({"checkpoint": "solver"}, "keeps every activation"),
        ({"checkpoint": "block", "microbatches": "2"}, "recomputes 4 of 4 blocks, 2 microbatches"),
        ({"checkpoint": "balanced"}, "recomputes cheap operations in 4 of 4 blocks"),
        ({"precision": "bf16", "operator_fusion": "false"}, "in bf16, no operator fusion"),
    ],
)
def test_a_plan_is_named_by_what_it_does(steptune, knobs, description):
    assert steptune("plan", GPT, *only(**knobs), "--json").json()["description"] == description


def test_marked_blocks_are_counted(steptune):
    marks = ("--recompute", "blocks.[02]", *only(mem_opt="manual"))
    assert "recomputes 2 of 4 blocks\n" in steptune("plan", GPT, *marks).expect().stdout


RUNNER = """
import json, os
with open(3) as requests, open(3, "w", closefd=False) as replies:
    for request in map(json.loads, requests):
        summary = {"planned_peak_bytes": 1, "description": json.loads(os.environ["DESCRIPTION"])}
        reply = {"version": 1} if request["request"] == "open" else {"summary": summary}
        print(json.dumps(reply), file=replies, flush=True)
"""


@pytest.mark.parametrize(
    ("given", "kept"),
    [("a\nb\x1b[2J%s", "a b?[2J%s"), ("word " * 99, "word " * 39 + "word..."), (7, "")],
    ids=["controls", "long", "no text"],
)
def test_an_outside_runners_description_is_one_short_line(steptune, tmp_path, given, kept):
    (tmp_path / "runner.py").write_text(RUNNER)
    plan = ("plan", "--runner", shlex.join([sys.executable, "runner.py"]), "--json")
    assert steptune(*plan, env={"DESCRIPTION": json.dumps(given)}).json()["description"] == kept


TIMED_RUNNER = """
import json
PEAK_MIB = {"none": 200, "balanced": 90, "block": 50, "sqrt": 60}
STEP_MS = {"none": 8, "balanced": 10, "block": 16, "sqrt": 20}
with open(3) as requests, open(3, "w", closefd=False) as replies:
    for request in map(json.loads, requests):
        checkpoint = request.get("candidate", {}).get("checkpoint", "none")
        reply = {
            "version": 1,
            "knobs": {"checkpoint": {"search": list(PEAK_MIB)}},
            "summary": {"planned_peak_bytes": PEAK_MIB[checkpoint] * 2**20},
            "fingerprint": "" if request["request"] == "open" else {"w": [1.0] * 9},
            "phase_ms": [[STEP_MS[checkpoint], 0, 0]] * request.get("steps", 0),
        }
        reply = {"declined": "no"} if request["request"] == "probe" else reply
        print(json.dumps(reply), file=replies, flush=True)
"""


@pytest.fixture
def tune_timed(steptune, tmp_path):
    """Tunes a runner whose times are fixed, and gives what that prints, on one line."""
    (tmp_path / "runner.py").write_text(TIMED_RUNNER)
    runner = shlex.join([sys.executable, "runner.py"])
    tune = ("tune", "--runner", runner, "--budget", "100MiB", "-o", "run.h5")
    return lambda *options: " ".join(steptune(*tune, *options).expect().stdout.split())


@pytest.mark.parametrize("search", ["race", "exhaustive"])
def test_a_search_stores_and_tells_its_baselines(tune_timed, steptune, tmp_path, search):
    printed = tune_timed("--search", search)
    assert "fits: recomputes cheap operations (trial" in printed
    assert "It is 1.60 times as fast" in printed
    assert "The budget costs 25% more time" in printed
    assert printed == tune_timed("--search", search, "--resume")
    stored = package.load(tmp_path / "run.h5").baselines.set_index("kind")
    assert stored.status["plain"] == "over_budget"
    assert stored.ratio["every_block"] == pytest.approx(16 / 10)
    shown = steptune("show", "run.h5", "--json").json()
    assert [row["kind"] for row in shown["baselines"]] == list(stored.index)
    assert not shown["cut_short"]


def test_a_plan_by_hand_that_set_left_out_is_timed_all_the_same(tune_timed):
    printed = tune_timed("--set", "checkpoint=sqrt")
    assert "checkpointing every block is 1.25 times as fast" in printed
    assert "--set checkpoint=sqrt,block" in printed


def test_a_search_cut_short_says_so_and_its_last_command_finishes_it(steptune):
    tune = ("tune", GPT, *only(checkpoint="none,block,sqrt"), "--steps", 2, "-o", "run.h5")
    printed = steptune(*tune, "--time-limit", "1ms").expect().stdout
    assert "time limit" in printed
    assert "time limit" in steptune("show", "run.h5").expect().stdout
    assert "time limit" not in shell(steptune, last_step(printed))
    assert steptune("show", "run.h5", "--json").json()["curve"][0]["outcome"] == "found"


def test_the_command_that_ends_a_failed_search_finds_a_plan(steptune):
    knobs = only(checkpoint="none,block", microbatches="1")
    missed = steptune("tune", GPT, *knobs, "--steps", 2, "--budget=1KiB", "-o", "my run.h5")
    found = shell(steptune, last_step(missed.expect(3).stderr))
    assert "The fastest plan that fits: recomputes 4 of 4 blocks" in found
    assert "recomputes 4 of 4 blocks" in shell(steptune, last_step(found).rstrip() + " --steps 1")


@pytest.mark.parametrize(("prefix", "warns"), [("q.lora_", False), ("q.linear_", True)])
def test_an_adapter_that_starts_at_zero_is_no_cause_for_a_warning(
    steptune, tmp_path, prefix, warns
):
    path = store(tmp_path / "run.h5", [winner(15, 80)])
    with h5py.File(path, "r+") as file:
        flow = file.create_group("gradient_flow/net")
        flow.attrs["workload"] = "net"
        flow["layer"] = [f"{prefix}A", f"{prefix}B"]
        flow["layer_gradient_norms"] = flow["output_gradient_norms"] = [[0.0, 1.0]]
        for name in "layer_correlations", "vanishing_gradient_score", "exploding_gradient_score":
            flow[name] = [0.0]
    steptune("report", path, "-o", "page.html").expect()
    assert ("zero gradients" in (tmp_path / "page.html").read_text()) == warns


def test_a_suites_missed_budget_is_raised_for_its_workload_alone(steptune, tmp_path):
    knobs = dict(pair.split("=") for pair in only()[1::2]) | {"microbatches": 1}
    workloads = [
        {"name": "tight", "model": GPT, "budgets": ["1KiB"]},
        {"name": "easy", "model": "mlp:width=4"},
    ]
    (tmp_path / "suite.yaml").write_text(
        json.dumps({"knobs": knobs, "steps": 2, "workloads": workloads})
    )
    printed = steptune("tune", "suite.yaml", "-o", "run.h5").expect().stdout
    shell(steptune, last_step(printed))
    (best,) = steptune("show", "run-2.h5", "--json").json()["best"]
    assert (best["workload"], best["mem_opt"]) == (GPT, "no_mem_opt")
