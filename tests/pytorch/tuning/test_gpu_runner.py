"""The runner on a mock GPU: what it holds against a budget, and which steps it times."""

import gc

import mock_cuda
import pytest
import torch
from mock_cuda import device
from mock_cuda.allocator import MIB
from runners import Runner, plain_losses

from steptune.torch import apply
from steptune.torch.runner import settling
from steptune.torch.runner.devices.indices import CheckedIndices

pytestmark = pytest.mark.usefixtures("own_process_state", "own_switches")

CONVOLVES = """
torch.backends.cudnn.benchmark = True
model.first = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 16, 4), nn.Flatten())
"""


@pytest.fixture
def on_gpu(gpu, tmp_path):
    gpu.kernel_ms = 8  # Steps of a second, which need little warming.
    return lambda change="pass", **keys: Runner(tmp_path, change, device="cuda", **keys)


def timed(runner, warmup=0, steps=1, **keys):
    return runner.ask("trial", warmup=warmup, steps=steps, **keys)


def users_loop(runner, plan):
    """On a GPU of its own: the losses, and the most that was allocated and reserved."""
    model, (inputs, target), loss_function, optimizer = runner.afresh()
    with mock_cuda.installed():
        model.to("cuda")
        batch = inputs.to("cuda"), target.to("cuda")
        torch.manual_seed(0)
        apply(model, plan)
        losses = plain_losses(model, batch, loss_function, optimizer, steps=3)
        return losses, torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


def test_the_peak_is_what_a_fresh_process_reserves_whatever_ran_before(tmp_path):
    on_cpu, mixed = Runner(tmp_path), {"checkpoint": ["blocks.0", "blocks.1"]}
    losses, allocated, reserved = users_loop(on_cpu, {})
    thrifty = users_loop(on_cpu, mixed)[2]
    assert reserved > 1.05 * allocated
    with mock_cuda.installed() as gpu:
        gpu.kernel_ms = 8
        runner = Runner(tmp_path, device="cuda")
        reply = runner.trial()
        assert reply["measured_peak_bytes"] == runner.peak() == reserved
        assert reply["losses"] == pytest.approx(losses)
        assert timed(runner, file=mixed)["measured_peak_bytes"] == thrifty < reserved
        assert runner.peak(checkpoint="sqrt") == thrifty


def test_a_trial_leaves_only_the_model_and_its_batch_reserved(on_gpu):
    runner = on_gpu()
    before = torch.cuda.memory_reserved()
    runner.trial(0, 1, candidate={"checkpoint": "block"})
    assert torch.cuda.memory_reserved() == before < device.CUBLAS_WORKSPACE_BYTES


@pytest.mark.slow
def test_a_plan_is_chosen_by_what_it_reserves(on_gpu):
    runner = on_gpu()
    reserved = runner.peak()
    tensors = max(p.tensor_peak_bytes for p in runner.server.planner.profiler.known.values())
    for budget in ((tensors + reserved) // 2, int(0.85 * reserved)):
        plan = runner.plan(budget, checkpoint="solver")
        peak = timed(runner, file=plan["file"])["measured_peak_bytes"]
        assert peak == plan["summary"]["planned_peak_bytes"] <= budget


def test_the_default_budget_leaves_room_for_the_context_libraries_and_nccl(on_gpu):
    opened = on_gpu().opened
    assert opened["free_bytes"] == (8192 - 400 - 1536) * MIB
    assert (opened["device_kind"], opened["device_identity"]) == ("cuda", "GPU-0123-abcd")


def test_the_scripts_settings_of_the_allocator_hold(on_gpu, gpu, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "")
    change = """
import os
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
torch.cuda.set_per_process_memory_fraction(0.5)
"""
    assert on_gpu(change).opened["free_bytes"] == (4096 - 1536) * MIB
    assert gpu.allocator_settings == ["expandable_segments:True"]


def test_cudnns_benchmark_is_no_part_of_the_peak_but_widens_an_exact_check(on_gpu):
    runner = on_gpu(CONVOLVES)
    assert timed(runner)["measured_peak_bytes"] < 512 * MIB
    assert runner.ask("reference", perturbation=0, exact=True)["least_tolerance"] == 0.01
    torch.backends.cudnn.benchmark = False
    assert runner.ask("reference", perturbation=0, exact=True)["least_tolerance"] is None


@pytest.mark.slow
def test_a_gpu_too_small_for_the_plain_loop_costs_that_trial_and_still_gets_a_plan(on_gpu, gpu):
    runner = on_gpu()
    candidate = {"checkpoint": "block"}
    expected = timed(runner, candidate=candidate)
    room = expected["measured_peak_bytes"] + 4 * MIB
    gpu.allocator.outside_bytes = device.TOTAL_BYTES - room
    gc.disable()  # What the exception holds must go all the same.
    try:
        error = timed(runner)["error"]
        assert error["status"] == 1 and "out of memory" in error["message"]
        again = timed(runner, candidate=candidate)
    finally:
        gc.enable()
    assert again["measured_peak_bytes"] == expected["measured_peak_bytes"]
    assert runner.peak() > room
    assert runner.plan(room, checkpoint="solver")["summary"]["planned_peak_bytes"] <= room


@pytest.mark.parametrize(
    ("message", "sticks", "words"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", False, "out of mem"),
        ("CUDA error: an illegal memory access was encountered", True, "the GPU failed"),
    ],
)
def test_a_fault_of_cuda_ends_the_runner_rather_than_skips_the_plan(
    on_gpu, gpu, message, sticks, words
):
    def fail(*_):
        gpu.fault = message if sticks else None
        raise RuntimeError(message)

    runner = on_gpu()
    with runner.server.bench.workload.model.last.register_forward_hook(fail):
        error = timed(runner, candidate={"checkpoint": "block"})["error"]
    assert error["status"] == 1 and words in error["message"]


def test_no_timed_step_loads_a_kernel_takes_a_segment_or_has_a_low_clock(on_gpu, gpu):
    gpu.kernel_ms = 0.4
    runner = on_gpu()
    timed(runner, 0, 0)
    gpu.cool_down()
    reply = timed(runner, steps=2)
    settled = sum(timed(runner, warmup=4)["phase_ms"][0])
    assert [sum(each) for each in reply["phase_ms"]] == pytest.approx([settled] * 2, rel=0.005)
    assert len(reply["losses"]) == 2


def test_a_slow_step_is_not_timed_while_the_cache_grows(on_gpu, gpu):
    gpu.kernel_ms = 30
    runner = on_gpu("model.calls = 0")
    timed(runner, 0, 0)

    def grow(model, *_):
        model.calls += 1
        if model.calls == 3:
            torch.empty(1 << 20, device="cuda")

    with runner.server.bench.workload.model.register_forward_hook(grow):
        times = [sum(each) for each in timed(runner, steps=3)["phase_ms"]]
    assert times == pytest.approx([times[0]] * 3, abs=device.SEGMENT_MS / 10)


def test_a_clock_that_never_settles_is_not_waited_for_without_end():
    warmth, steps = settling.Warmth(), 0
    while not warmth.has_settled:
        steps += 1
        warmth.add(100 + 50 * (steps % 2))
    assert steps == 16  # Two seconds.


@pytest.mark.parametrize(
    "candidate",
    [
        {"checkpoint": "balanced"},
        {"checkpoint": "block", "optimizer_in_backward": True},
        {"microbatches": 2},
    ],
    ids=str,
)
@pytest.mark.slow
def test_plans_pass_the_check_with_cuda_as_the_scripts_default_device(on_gpu, candidate):
    runner = on_gpu("torch.set_default_device('cuda'); del model.blocks[2:]")
    assert runner.error_of(**candidate)[0] < 1e-4


def test_gradient_flow_and_pruning_run_on_a_gpu(on_gpu):
    runner = on_gpu("more = [(inputs, target)], [(inputs, target)]")
    reply = runner.ask("quality", steps=1, candidate={"pruning": 0.5})
    assert 0 < reply["validation_loss"] < 2


@pytest.mark.slow
def test_made_up_padding_never_reaches_a_kernel_as_an_index(on_gpu, gpu):
    loss = "lambda y, t: -y.log_softmax(1).gather(1, t[:, None])[t != -7].mean()"
    runner = on_gpu(f"loss = {loss}; del model.blocks[:]")
    assert "error" not in runner.plan(microbatches=2) and not gpu.fault


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x.view(1, 3, 5)[x[:1, 0] > 0, :, i],
        lambda x, i: x.gather(1, i[None]),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.scatter_(1, i[None], 1.0),
        lambda x, i: torch.nn.functional.embedding(i, x),
        lambda x, i: torch.nn.functional.cross_entropy(x[:1], i, ignore_index=-4),
    ],
)
def test_indices_are_refused_just_where_a_cpu_refuses_them(use):
    for index in (torch.tensor([each]) for each in range(-6, 6)):
        try:
            use(torch.ones(3, 5), index)
        except (IndexError, RuntimeError):
            with CheckedIndices(), pytest.raises(IndexError, match="a value outside"):
                use(torch.ones(3, 5), index)
        else:
            with CheckedIndices():
                use(torch.ones(3, 5), index)
