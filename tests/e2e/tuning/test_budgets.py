"""Measured costs, several budgets, and budgets that nothing meets."""

import json

import pytest
from helpers import only

MODEL = "gpt:layers=2,width=16,heads=2,seq=32,batch=4,vocab=32"
PLAIN = ("--threads", 1, "--set", "mem_opt=no_mem_opt")
SOLVER = (*PLAIN, "--set", "checkpoint=solver")
TUNE = ("tune", MODEL, "--threads", 1, "--search", "exhaustive", "--steps", 2, "-o", "run.h5")


def test_plan_estimates_what_run_measures(steptune):
    assert "a roofline estimate" in steptune("plan", MODEL, *SOLVER).expect().stdout
    planned = steptune("plan", MODEL, *SOLVER, "--json", "-o", "plan.json").json()
    assert planned["cost_source"] == "roofline"
    assert planned["predicted_step_ms"] == planned["predicted_ms"]
    for choice in (SOLVER, ("--threads", 1, "--plan", "plan.json")):
        ran = steptune("run", MODEL, *choice, "--steps", 1, "--json").json()
        assert ran["cost_source"] == "measured"
        assert 0 < ran["predicted_step_ms"] != ran["predicted_ms"]


def test_ranks_with_measured_costs_train_as_with_the_plain_plan(mpirun):
    run = ("run", MODEL, "--steps", 2, "--json")
    plain = mpirun(2, *run, *PLAIN).json()
    budget = plain["planned_peak_bytes"] * 9 // 10
    solved = mpirun(
        2, *run, "--threads", 1, "--set", "checkpoint=solver", "--budget", budget
    ).json()
    assert solved["cost_source"] == "measured"
    assert solved["losses"] == pytest.approx(plain["losses"], rel=1e-5)
    assert solved["gradient_flow"] is not None


@pytest.mark.parametrize(
    "command",
    [("plan", MODEL, *PLAIN), ("run", MODEL, *PLAIN), (*TUNE, *only(microbatches="1"))],
    ids=["plan", "run", "tune"],
)
def test_no_plan_found_is_not_no_plan_exists(steptune, command):
    bound = steptune("plan", MODEL, *PLAIN, "--json").json()["lower_bound_bytes"]
    for budget, outcome, words in [
        (bound - 1, "impossible", "no plan can exist"),
        (bound, "not_found", "no plan found"),
    ]:
        result = steptune(*command, "--budget", budget, "--json").expect(3)
        miss = json.loads(result.stdout)
        assert (miss["outcome"], miss["lower_bound_bytes"]) == (outcome, bound)
        assert miss["lower_bound_candidate"]["mem_opt"] == "no_mem_opt"
        assert words in result.stderr


def test_several_budgets_give_a_curve_that_never_rises(steptune):
    tune = (*TUNE, *only(checkpoint="none,block,solver"), "--budget", "200%,1%,85%,150%")
    text = steptune(*tune).expect().stdout
    assert "no plan can exist below" in text.partition("The best plan for each budget")[2]
    shown = steptune("show", "run.h5", "--json").json()
    hopeless, *met = shown["curve"]
    assert hopeless["outcome"] == "impossible"
    times = [point["step_ms"] for point in met]
    assert times == sorted(times, reverse=True)
    largest = [t for t in shown["trials"] if t["budget_bytes"] == met[-1]["budget_bytes"]]
    assert [t["status"] for t in largest] == ["duplicate", "duplicate", "skipped", "ok"]
    assert steptune("export", "run.h5", "--to", "plan", "--budget", "200%").json()["schedule"]


def test_clipping_rules_out_updates_in_the_backward_pass(steptune):
    tune = (*TUNE, *only(optimizer_in_backward="false,true"), "--clip-norm", 1, "--json")
    after, during = steptune(*tune).json()["trials"]
    assert (after["status"], during["status"]) == ("ok", "skipped")
    assert "--clip-norm" in during["message"]


def test_a_replayed_plan_keeps_to_its_own_budget(steptune, tmp_path):
    """Attention's workspace grows with the threads."""
    model = "gpt:layers=3,width=64,heads=2,seq=64,batch=4,vocab=128"
    fitted = ("--threads", 1, "--budget", "85%", "--set", "checkpoint=solver", "-o", "plan.json")
    budget = steptune("plan", model, *fitted, "--json").json()["budget_bytes"]
    replay = ("plan", model, "--plan", "plan.json", "--json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    for written in plan, {key: plan[key] for key in plan if key != "budget_bytes"}:
        (tmp_path / "plan.json").write_text(json.dumps(written))
        assert steptune(*replay, "--threads", 2).json()["planned_peak_bytes"] <= budget
        missed = steptune("run", *replay[1:], "--threads", 256)
        assert missed.json(3)["budget_bytes"] <= budget
        assert "the plan's own budget" in missed.stderr
    given = steptune(*replay, "--threads", 256, "--budget", "1GiB").json()
    assert given["planned_peak_bytes"] > budget


def test_an_exported_plan_has_its_trials_budget(steptune):
    search = (*only(), "--steps", 1, "--budget", "1GiB,2GiB")
    steptune("tune", "mlp", *search, "-o", "run.h5").expect()
    for size in 1, 2:
        plan = steptune("export", "run.h5", "--to", "plan", "--budget", f"{size}GiB").json()
        assert plan["budget_bytes"] == size << 30
