"""What `export --torch` asks of PyTorch's runner, and what it makes of the answers. A stand-in
gives those. tests/pytorch/applying/test_carrying_over.py has PyTorch itself."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from helpers import FORMAT_1, only

GPT = "gpt:layers=2,width=16,heads=2,seq=8,batch=8,vocab=16"
TO_PYTORCH = ("--to", "pytorch")
TORCH = (*TO_PYTORCH, "--torch", "train.py:setup", "--python", "./python")
BUDGET = 1_000_000


@pytest.fixture(autouse=True)
def _stand_in(tmp_path):
    runner = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_pytorch.py"))])
    (tmp_path / "python").write_text(f"#!/bin/sh\nexec {runner}\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "train.py").touch()


def tune(steptune, *options, budget=BUDGET, **knobs):
    options += ("--budget", budget) if budget else ()
    steptune("tune", GPT, *only(**knobs), *options, "--steps", 1, "-o", "run.h5").expect()


def export(steptune, *options, path="run.h5", **story):
    return steptune("export", path, *TORCH, *options, env={"STAND_IN": json.dumps(story)})


def asked(steptune, kind):
    requests = map(json.loads, (steptune.folder / "requests.jsonl").read_text().splitlines())
    return [request for request in requests if request["request"] == kind]


def notes(plan):
    return "\n".join(plan["not_carried_over"])


@pytest.mark.parametrize("options", [(), ("--json",), ("--trial", 0)])
def test_a_plan_with_a_budget_is_refused_without_torch(steptune, options):
    refused = steptune("export", FORMAT_1 / "run.h5", *TO_PYTORCH, *options).expect(2)
    assert refused.stdout == ""
    assert "432 KiB" in refused.stderr and "add --torch FILE:FUNCTION" in refused.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("run.h5", "--to", "burn", "--torch", "train.py:setup"), "needs --to pytorch"),
        (("run.h5", *TO_PYTORCH, "--threads", 1), "--threads is for proving"),
        (TORCH, "needs a RESULTS.h5"),
        ((FORMAT_1 / "run.h5", *TO_PYTORCH, "--torch", "no.py:setup"), "cannot read no.py"),
    ],
)
def test_options_that_cannot_work_are_refused(steptune, options, cause):
    assert cause in steptune("export", *options).expect(2).stderr


def test_a_budget_in_percent_of_the_first_release_is_kept_in_bytes(steptune):
    printed = export(steptune, "--budget", "85%", path=FORMAT_1 / "budgets.h5")
    plan = printed.json()
    expected = {"runner": "pytorch", "step_ms": 7, "peak_bytes": 1000, "budget_bytes": 174624}
    assert expected.items() <= plan["measured"].items()
    assert (plan["checkpoint"], plan["format_version"], plan["graphs"]) == ("solver", 4, {"a": [1]})
    assert "not PyTorch's" not in notes(plan) and "rounded" not in notes(plan)
    assert printed.stderr.endswith(plan["snippet"].partition("\n}\n")[2])
    assert plan["snippet"].partition("plan = ")[0] in printed.stderr
    (trial,) = asked(steptune, "trial")
    assert trial["check"] and trial["budget_bytes"] == 174624
    assert "precision" not in asked(steptune, "open")[0]["listed"]


def test_knobs_that_mean_the_same_are_kept(steptune):
    knobs = {"microbatches": "2", "precision": "fp32", "optimizer_in_backward": "true"}
    tune(steptune, "--quality-steps", 1, pruning="0.5", pruning_pattern="2:4", **knobs)
    export(steptune, "--trial", 0).json()
    expected = knobs | {"pruning": "0.5", "pruning_pattern": "2:4", "checkpoint": "solver"}
    assert asked(steptune, "open")[0]["listed"] == {k: [v] for k, v in expected.items()}


@pytest.mark.parametrize(("options", "clip_norm"), [((), 0.5), (("--clip-norm", 2), 2)])
def test_the_loop_is_the_tuned_one_unless_another_is_given(steptune, options, clip_norm):
    tune(steptune, "--clip-norm", 0.5)
    plan = export(steptune, *options, "--accumulate", 2, "--swap-dir", "disk").json()
    assert f"model.parameters(), {clip_norm})" in plan["snippet"]
    expected = {"clip_norm": clip_norm, "accumulate": 2, "swap_folder": "disk"}
    assert expected.items() <= asked(steptune, "open")[0].items()


@pytest.mark.parametrize(
    ("story", "chunks", "microbatches"),
    [
        ({"fixed": BUDGET}, False, 1),
        ({"fixed": 2 * BUDGET}, True, 1),
        ({"fixed": BUDGET, "activations": 2 * BUDGET}, True, 4),
        ({"activations": BUDGET, "declines": ["chunked_loss"]}, False, 2),
    ],
)
def test_no_more_is_added_than_the_budget_needs(steptune, story, chunks, microbatches):
    tune(steptune)
    printed = export(steptune, offers_chunks=True, **story)
    plan = printed.json()
    assert (plan["chunked_loss"], plan["microbatches"]) == (chunks, microbatches)
    assert (f"it takes {microbatches} to fit" in notes(plan)) == (microbatches > 1)
    assert printed.stderr.count("a warning of the runner's") == 1


@pytest.mark.parametrize(
    ("declines", "kept"),
    [(["microbatches"], ("solver", 1)), (["checkpoint"], ("none", 2))],
)
def test_only_what_the_runner_declines_is_left_behind(steptune, declines, kept):
    tune(steptune, microbatches="2")
    plan = export(steptune, declines=declines).json()
    assert (plan["checkpoint"], plan["microbatches"]) == kept
    assert f"declined: no {declines[0]} here." in notes(plan)


def test_a_miss_names_the_smallest_peak_and_a_search_that_may_fit(steptune):
    tune(steptune, microbatches="1", precision="bf16")
    story = {"fixed": 0, "activations": 16 << 20}
    missed = export(steptune, **story).expect(3)
    assert missed.stdout == "" and "needs 2.00 MiB" in missed.stderr
    assert len(asked(steptune, "open")) == 1, "--set fixed the microbatches"
    assert export(steptune, "--json", **story).json(3)["smallest_bytes"] == 2 << 20
    command = shlex.split(missed.stderr.partition("try: steptune ")[2])
    (best,) = steptune(*command, "--steps", 1, "--json").json()["best"]
    assert (best["budget_bytes"], best["candidate"]["precision"]) == (BUDGET, "bf16")


def test_a_failed_check_prints_no_plan(steptune):
    tune(steptune)
    assert export(steptune, gradient=2).expect(1).stdout == ""
    assert export(steptune, "--json", gradient=2).json(1)["outcome"] == "check_failed"


def test_another_model_is_noticed(steptune):
    tune(steptune)
    count = steptune("plan", GPT, "--json").json()["trained_parameters"]
    assert "another model" not in export(steptune, parameters=count).expect().stderr
    assert f"trains {count + 1} parameters" in export(steptune, parameters=count + 1).stderr


def test_a_plan_without_a_budget_is_the_same_with_torch(steptune):
    tune(steptune, budget=None, checkpoint="block", microbatches="2")
    plain, proved = steptune("export", "run.h5", *TO_PYTORCH).json(), export(steptune).json()
    assert plain["checkpoint"] and proved["checkpoint"] == plain["checkpoint"]
    assert asked(steptune, "trial")[0]["file"]["microbatches"] == 2


def test_a_plan_that_pytorch_tuned_is_checked_again_and_not_changed(steptune):
    options = ("--set", "microbatches=2", "--budget", BUDGET, "--steps", 1, "-o", "run.h5")
    steptune("tune", *TORCH[2:], *options).expect()
    plain, proved = steptune("export", "run.h5", *TO_PYTORCH).json(), export(steptune).json()
    for key in ("measured", "snippet", "candidate"):
        del plain[key], proved[key]
    assert proved == plain
    export(steptune, fixed=BUDGET + 1, offers_chunks=True).expect(3)


def test_under_mpirun_one_rank_proves_and_prints(steptune, mpirun):
    assert mpirun(2, "export", FORMAT_1 / "run.h5", *TORCH).json()["measured"]["ranks"] == 1
    assert len(asked(steptune, "open")) == 1
