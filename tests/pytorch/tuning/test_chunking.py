"""When the runner offers `chunked_loss`, and what the tuner makes of it."""

import json
import sys

import pytest
import torch
from runners import SOURCE, Runner, plain_losses

pytestmark = pytest.mark.usefixtures("own_process_state")

SEARCHED = {"search": [False, True]}
LOGITS_BYTES = 512 * 2000 * 4
WIDE = "model.last, target = nn.Linear(16, 2000), torch.randint(2000, (512,))\n"
TORCH = ("--torch", "job.py:setup", "--python", sys.executable, "--device", "cpu", "--threads", 1)
BRIEF = ("--warmup", 0, "--steps", 2, "--set", "compile=false", "--set", "mem_opt=no_mem_opt")


def write_job(folder, change):
    (folder / "job.py").write_text(SOURCE.replace("CHANGE", change))


def test_wide_logits_are_searched_and_their_plan_passes_the_check(tmp_path):
    runner = Runner(tmp_path, WIDE)
    assert runner.opened["knobs"]["chunked_loss"] == SEARCHED
    planned = runner.plan(chunked_loss=True)
    assert planned["file"]["chunked_loss"] == "last"
    assert runner.peak(chunked_loss=True) < runner.peak() - 2.5 * LOGITS_BYTES
    assert runner.error_of(chunked_loss=True, microbatches=2, checkpoint="block")[0] < 1e-4


def test_the_probe_leaves_no_trace(tmp_path):
    runner = Runner(tmp_path, WIDE + "model.first = nn.Sequential(model.first, nn.BatchNorm1d(16))")
    model, fresh = runner.server.bench.workload.model, runner.afresh()
    assert not any("forward" in vars(each) for each in model.modules())
    assert all(each.grad is None for each in model.parameters())
    torch.testing.assert_close(model.state_dict(), fresh[0].state_dict(), rtol=0, atol=0)


def test_gradient_flow_is_that_of_the_plain_model(tmp_path):
    overlapping = """
entropy = nn.functional.cross_entropy
loss = lambda z, y: entropy(z, y) + entropy(z[100:], y[:-100], reduction="none").square().mean()
"""
    runner = Runner(tmp_path, WIDE + overlapping.strip())
    plain, ours = (
        runner.ask("probe", steps=1, candidate={"chunked_loss": c}) for c in (False, True)
    )
    for key in ("norms", "output_norms"):
        assert ours[key][0] == pytest.approx(plain[key][0], rel=1e-5)


def test_a_classifier_is_not_searched_but_may_be_listed(tmp_path):
    runner = Runner(tmp_path)
    assert runner.opened["knobs"]["chunked_loss"] == {}
    assert runner.error_of(chunked_loss=True)[0] < 1e-4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("loss = lambda z, y: nn.CrossEntropyLoss()(z, y) + z.logsumexp(1).mean()", "logsumexp"),
        ("model.last.register_forward_hook(lambda _, __, z: z.tanh())", "tanh needs"),
        ("model.last.register_forward_hook(lambda _, x, z: x[0])\ntarget %= 16", "saves nothing"),
        ("head = model.last; model.get_output_embeddings = lambda: head; model.last = nn.Identity()"
         "\ntarget %= 16", "never calls"),
        ("model.register_forward_pre_hook(lambda _, x: x[0] + torch.rand(4))", "random numbers"),
    ],
)  # fmt: skip
def test_where_it_cannot_be_used_it_is_declined_with_the_cause(tmp_path, change, cause):
    runner = Runner(tmp_path, WIDE + change)
    assert runner.opened["knobs"]["chunked_loss"] == {}
    assert cause in json.dumps(runner.plan(chunked_loss=True))


@pytest.mark.usefixtures("own_switches")
def test_it_runs_on_a_mock_gpu(tmp_path, gpu):
    gpu.kernel_ms = 8  # Steps of a second, which need little warming.
    runner = Runner(tmp_path, WIDE + "model.blocks = nn.ModuleList()", device="cuda")
    assert runner.opened["knobs"]["chunked_loss"] == SEARCHED
    reply = runner.ask("trial", warmup=0, steps=2, candidate={"chunked_loss": True})
    assert reply["losses"] == pytest.approx(plain_losses(*runner.afresh(), steps=2))


@pytest.mark.slow
def test_tune_finds_it_where_nothing_else_fits(program, tmp_path):
    write_job(tmp_path, WIDE)
    listed = ("--set", "checkpoint=none", "--set", "microbatches=1")
    done = program("tune", *TORCH, *BRIEF, *listed, "--budget", "40%", "-o", "run.h5")
    assert "computes the loss in chunks" in " ".join(done.stdout.split())
    plan = json.loads(program("export", "run.h5", "--to", "pytorch").stdout)
    assert (plan["chunked_loss"], plan["format_version"]) == ("last", 4)


@pytest.mark.slow
@pytest.mark.long
def test_a_smallest_plan_is_found_for_a_model_that_declines_it(program, tmp_path):
    write_job(tmp_path, "loss = lambda z, _: z.square().mean()")
    done = program("plan", *TORCH, "--budget", "1KiB", status=3)
    assert "chunked_loss" not in done.stderr
    assert "no plan fits" not in done.stderr  # Which it says if it has found no smaller one.
