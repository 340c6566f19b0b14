"""`plan --torch`, `run --torch`, and suite files with PyTorch."""

import json
import runpy
import sys

import pytest
import torch
from conftest import FORMATS
from runners import plain_losses

from steptune.torch import apply

TORCH = ("--torch", "train.py:setup", "--python", sys.executable, "--device", "cpu", "--threads", 1)
BRIEF = ("--warmup", 0, "--steps", 2)

# Each sample then depends on the whole batch, so the batch cannot be cut.
CENTRED = """
plain = setup
def setup():
    model, *rest = plain()
    model[0].register_forward_pre_hook(lambda _, x: (x[0] - x[0].mean(0),))
    return model, *rest
"""


@pytest.fixture(autouse=True)
def script(tmp_path):
    (tmp_path / "train.py").write_text((FORMATS / "1/train.py").read_text())
    return tmp_path / "train.py"


@pytest.mark.slow
def test_a_saved_plan_is_checked_timed_and_held_to_its_budget(program, script, tmp_path):
    options = ("--set", "checkpoint=block", "--budget", "200%", "-o", "plan.json", "--json")
    planned = json.loads(program("plan", *TORCH, *options).stdout)
    model = runpy.run_path(str(script))["setup"]()[0]
    with apply(model, tmp_path / "plan.json") as applied:
        assert applied.plan.checkpoint == ("0", "1", "2", "3")

    ran = json.loads(program("run", *TORCH, *BRIEF, "--plan", "plan.json", "--json").stdout)
    assert ran["candidate"] == planned["candidate"]
    assert ran["measured_peak_bytes"] <= ran["budget_bytes"] == planned["budget_bytes"]
    assert ran["gradient_error"] <= ran["gradient_tolerance"]
    expected = plain_losses(*runpy.run_path(str(script))["setup"](), steps=2)
    torch.testing.assert_close(ran["losses"], expected, rtol=1e-5, atol=0)

    tight = ("--budget", ran["measured_peak_bytes"] - 1, "--json")
    missed = program("run", *TORCH, *BRIEF, "--plan", "plan.json", *tight, status=3)
    assert json.loads(missed.stdout)["budget_bytes"] == ran["measured_peak_bytes"] - 1


@pytest.mark.parametrize("pruning", [pytest.param(0, marks=pytest.mark.long), 0.25])
@pytest.mark.slow
def test_a_plan_by_hand_that_changes_the_step_fails(program, script, tmp_path, pruning):
    (tmp_path / "plan.json").write_text(json.dumps({"microbatches": 2, "pruning": pruning}))
    program("run", *TORCH, *BRIEF, "--plan", "plan.json")
    script.write_text(script.read_text() + CENTRED)
    done = program("run", *TORCH, *BRIEF, "--plan", "plan.json", "--json", status=1)
    assert "plan.json: " in done.stderr and "microbatches=2" in done.stderr
    failure = json.loads(done.stdout)
    assert failure["gradient_error"] > failure["gradient_tolerance"]


@pytest.mark.parametrize(
    ("budget", "status"), [(1100.5, 3), ("1KiB", 2), pytest.param(-1, 2, marks=pytest.mark.long)]
)
@pytest.mark.slow
def test_an_edited_budget_holds_or_is_refused(program, tmp_path, budget, status):
    measured = {"budget_bytes": budget, "planned_peak_bytes": 40000}
    (tmp_path / "plan.json").write_text(json.dumps({"measured": measured}))
    done = program("run", *TORCH, *BRIEF, "--plan", "plan.json", status=status)
    assert "plan.json: " in done.stderr


@pytest.mark.slow
def test_a_run_that_diverges_after_the_check_fails(program, script):
    script.write_text(script.read_text().replace("0.01)", "30.0)"))
    done = program("run", *TORCH, "--steps", 100, status=1)
    assert "the loss is not finite in step" in done.stderr


@pytest.mark.slow
def test_a_plan_by_hand_is_checked_at_its_own_precision(program, tmp_path):
    plan = {"precision": "bf16", "enforce_precision": True, "loop": {"accumulate": 4}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    done = program("run", *TORCH, *BRIEF, "--plan", "plan.json")
    assert "precision=bf16" in done.stdout and "plain step at bf16" in done.stdout
    assert "made for a loop with --accumulate 4" in done.stderr


@pytest.mark.slow
@pytest.mark.long
def test_a_suite_names_scripts_from_its_own_folder(program, script, tmp_path):
    (tmp_path / "suites").mkdir()
    (tmp_path / "suites/both.yaml").write_text(
        "search: exhaustive\nsteps: 1\nwarmup: 0\ntorch: ../train.py:setup\n"
        "knobs: {checkpoint: block, compile: false, mem_opt: no_mem_opt}\n"
        "workloads:\n  - {name: plain}\n  - {name: adding, accumulate: 2}\n"
    )
    done = program("tune", "suites/both.yaml", *TORCH[2:], "-o", "run.h5", "--json")
    best = json.loads(done.stdout)["best"]
    assert {each["workload"]: each["batch"] for each in best} == {"plain": 64, "adding": 128}
    plan = json.loads(program("export", "run.h5", "--to", "pytorch", "--workload", "adding").stdout)
    assert plan["loop"]["accumulate"] == 2
