"""`microbatches`: the whole batch's training, in less memory."""

import re

import pytest
from helpers import only
from test_fine_tuning import lora, numpy_losses

GPT = "gpt:layers=4,width=32,heads=2,seq=64,batch=8,vocab=64"
TINY = "gpt:layers=2,width=16,heads=2,seq=8,batch=4,vocab=32,dropout=0.3"
TRAIN = ("--steps", 3, "--warmup", 0, "--threads", 1, "--optimizer", "sgd", "--lr", 0.5, "--json")


def peak(steptune, **knobs):
    return steptune("plan", GPT, "--threads", 1, *only(**knobs), "--json").json()[
        "planned_peak_bytes"
    ]


def test_unevenly_ignored_targets_count_as_in_the_whole_batch(steptune):
    run, x, target = lora(steptune, ignored=[0, 1, 2, 9])
    result = steptune(*run, "--set=microbatches=3", "--clip-norm", 0.3, "--freeze", "w")
    assert result.json()["losses"] == numpy_losses(x, target, 0.5, 0.3, frozen=["w"])


def test_ranks_and_microbatches_draw_the_masks_of_the_global_batch(mpirun):
    knobs = {"microbatches": "2", "optimizer_in_backward": "true", "checkpoint": "block"}
    whole, parts = (mpirun(2, "run", TINY, *TRAIN, *only(**k)).json() for k in ({}, knobs))
    assert parts["losses"] == pytest.approx(whole["losses"], rel=1e-5)


def test_a_pruned_student_trains_alike(steptune):
    run = ("run", TINY, *TRAIN, "--set=distillation=0.5", "--set=pruning=0.5")
    whole, parts = (steptune(*run, f"--set=microbatches={n}").json() for n in (1, 4))
    assert parts["losses"] == pytest.approx(whole["losses"], rel=1e-5)


def test_the_peak_falls_and_each_microbatch_is_checkpointed(steptune):
    parts = peak(steptune, microbatches="4")
    assert parts < 0.5 * peak(steptune)
    for checkpoint in ("balanced", "block", "sqrt"):
        assert peak(steptune, microbatches="4", checkpoint=checkpoint) < 0.95 * parts
    assert peak(steptune, microbatches="4", mem_opt="recomputation_heuristics") < 0.95 * parts
    assert peak(steptune, microbatches="4", optimizer_in_backward="true") < 1.02 * parts


def test_a_count_must_divide_the_batch(steptune):
    result = steptune("plan", GPT, "--set=microbatches=3").expect(2)
    assert "microbatches=3 does not divide the batch of 8" in result.stderr


def rows_of_tuning(steptune, search, budgets):
    tune = ("tune", GPT, *only(), "--threads", 1, "--steps", 1, "--search", search, "--json")
    trials = steptune(*tune, "--budget", budgets, "-o", f"{search}.h5").json()["trials"]
    return sorted((t["budget_bytes"], t["microbatches"], t["status"]) for t in trials)


def test_tune_turns_to_them_only_when_nothing_else_fits(steptune):
    """Under the ample budget a race follows the clock, so tests/harness/baselines.c has that."""
    tight, ample = peak(steptune, microbatches="4"), 100 << 30
    rows = [(tight, 1, "over_budget"), (tight, 2, "over_budget"), (tight, 4, "ok")]
    assert rows_of_tuning(steptune, "race", tight) == rows
    assert rows_of_tuning(steptune, "exhaustive", f"{tight},{ample}") == [
        *rows,
        (ample, 1, "ok"),
        (ample, 4, "ok"),  # inherited from the smaller budget
    ]


def test_the_smallest_plan_that_is_named_has_them(steptune):
    message = steptune("plan", GPT, "--budget", "1KiB").expect(3).stderr
    assert re.search(r"the smallest plan, [^,]*microbatches=8", message)
