"""The PyTorch runner's answers, asked for in this process."""

import itertools
import math
import random
import weakref

import pytest
import torch
from runners import Runner, plain_losses
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from steptune.torch.blocks import find_blocks
from steptune.torch.runner import solver
from steptune.torch.runner.parallel.group import Group

pytestmark = pytest.mark.usefixtures("own_process_state")


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


def test_every_trial_trains_as_a_plain_loop_does(runner):
    training = runner.afresh()
    torch.manual_seed(0)
    expected = plain_losses(*training, steps=3)
    for candidate in ({}, {"checkpoint": "block"}, {"optimizer_in_backward": True}, {}):
        reply = runner.trial(candidate=candidate)
        assert reply["losses"] == pytest.approx(expected, rel=1e-5)
        assert len(reply["phase_ms"]) == 2


class LiveBytes(TorchDispatchMode):
    """Another way to the peak than the runner's: it follows every result's storage."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = (t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor))
        self.live.update(t.untyped_storage() for t in tensors)
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


def test_the_peak_counts_every_tensor(runner):
    model, (inputs, target), loss_function, optimizer = runner.afresh()
    with LiveBytes() as count:
        for _ in range(2):
            loss_function(model(inputs), target).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert runner.trial()["measured_peak_bytes"] == pytest.approx(count.peak, rel=0.02)
    assert runner.peak() == pytest.approx(count.peak, rel=0.02)


def test_a_mixed_plans_peak_is_predicted_without_running_it(runner):
    plan = runner.plan(checkpoint="sqrt")
    assert plan["file"]["checkpoint"] == ["blocks.0", "blocks.1"]
    measured = runner.trial(file=plan["file"])["measured_peak_bytes"]
    assert plan["summary"]["planned_peak_bytes"] == pytest.approx(measured, rel=0.02)


def test_a_model_too_large_to_run_plainly_is_profiled_in_parts(tmp_path, monkeypatch):
    expected = Runner(tmp_path).peak()
    cramped = Runner(tmp_path)
    monkeypatch.setattr(cramped.server.bench.workload.device, "free_bytes", lambda: 0)
    assert cramped.peak() == pytest.approx(expected, rel=0.03)
    assert (
        max(p.peak_bytes for p in cramped.server.planner.profiler.known.values()) < 0.8 * expected
    )


@pytest.mark.parametrize("frozen", ["nn.Module()", "model.blocks", "model.first", "model.last"])
def test_a_steps_flops_leave_out_the_gradients_that_nothing_needs(tmp_path, frozen):
    runner = Runner(tmp_path, f"{frozen}.requires_grad_(False)")
    model, (inputs, target), loss, _ = runner.afresh()
    with FlopCounterMode(display=False) as counter:
        loss(model(inputs), target).backward()
    assert runner.plan()["summary"]["flops"] == counter.get_total_flops()


def test_recomputing_is_predicted_to_add_the_blocks_forward_passes(runner):
    plain, whole = (runner.plan(checkpoint=c)["summary"] for c in ("none", "block"))
    assert plain["predicted_ms"] < whole["predicted_ms"]
    assert whole["recomputed_flops"] == 2 * 2 * 512 * 16 * (64 + 128 + 32 + 64)


@pytest.mark.parametrize(
    "candidate",
    [{"checkpoint": "solver", "solver_seed": 3}, {"mem_opt": "default_mem_opt"}],
    ids=str,
)
def test_blocks_are_chosen_to_meet_a_budget(runner, candidate):
    budget = int(0.8 * runner.peak())
    file = runner.plan(budget, **candidate)["file"]
    assert 0 < len(file["checkpoint"] + file["selective"] + file["offload"]) < 4
    assert bool(file["offload"]) == ("mem_opt" in candidate)
    assert runner.trial(file=file)["measured_peak_bytes"] <= budget
    assert runner.plan(2 * budget, **candidate)["program"] == runner.plan()["program"]


def test_the_solver_finds_what_brute_force_does():
    draw = random.Random(1).randrange
    for _ in range(100):
        choices = [
            {name: solver.Cost(draw(50), draw(80), draw(20)) for name in "abc"} for _ in range(4)
        ]
        budget, outcomes = draw(150), {}
        for names in itertools.product("abc", repeat=4):
            costs = [block[name] for block, name in zip(choices, names, strict=True)]
            peak = max(sum(c.held_bytes for c in costs[:i]) + costs[i].peak_bytes for i in range(4))
            outcomes[names] = (max(peak, budget), sum(cost.ms for cost in costs))
        assert outcomes[solver.solve(choices, budget)] == min(outcomes.values())


def test_blocks_are_found_inside_stages():
    class Unit(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU())

    stages = [nn.Sequential(Unit(), Unit()) for _ in range(2)]
    model = nn.Sequential(nn.Linear(2, 2), *stages)
    assert find_blocks(model, list(model.modules())) == [*stages[0], *stages[1]]


@pytest.mark.parametrize(
    ("change", "candidate", "reason"),
    [
        ("pass", {"microbatches": 513}, "too many for a batch of 512"),
        (
            "model.first = nn.Sequential(model.first, nn.BatchNorm1d(16))",
            {"microbatches": 2},
            "norm",
        ),
        (
            "model.blocks[0].drop.forward = lambda x: x + torch.randn_like(x)",
            {"compile": True},
            "random",
        ),
        (
            "import random; model.blocks[0].drop.forward = lambda x: x * random.random()",
            {"microbatches": 2},
            "random",
        ),
        ("del model.blocks[1:]", {"checkpoint": "block"}, "no repeated modules"),
    ],
)
def test_what_cannot_apply_is_declined_with_the_reason(tmp_path, change, candidate, reason):
    runner = Runner(tmp_path, change)
    assert reason in runner.plan(**candidate)["declined"]
    assert runner.peak() > 0


@pytest.mark.parametrize("inputs", ["(inputs, 2)", "{'x': inputs, 'scale': 2}"])
def test_inputs_may_be_a_tuple_or_a_dict(tmp_path, inputs):
    given = Runner(tmp_path, f"inputs = {inputs}").trial()["losses"][0]
    scaled = "model.first.weight.data *= 2; model.first.bias.data *= 2"
    assert given == pytest.approx(Runner(tmp_path, scaled).trial()["losses"][0])


def test_running_out_of_memory_costs_one_trial(runner):
    model = runner.server.bench.workload.model
    expected = runner.trial()["losses"]
    with model.last.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8)):
        error = runner.trial(candidate={"checkpoint": "block"})["error"]
    assert error["status"] == 1 and "out of memory" in error["message"]
    assert runner.trial()["losses"] == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("return model", "must return model, (inputs, target)"),
        ("loss = nn.CrossEntropyLoss(reduction='none')", "one number"),
        ("inputs = inputs[:, 1:]", "cannot be multiplied"),
        ("raise SystemExit(3)", "SystemExit"),
        ("model.last.weight.register_hook(lambda _: 1 / 0)", "ZeroDivisionError"),
    ],
)
def test_a_fault_in_the_users_file_is_the_users(tmp_path, change, words):
    runner = Runner(tmp_path, change)
    error = runner.opened.get("error") or runner.plan()["error"]
    assert error["status"] == 2 and words in error["message"]


def test_a_plan_for_another_model_is_refused(runner):
    error = runner.trial(file=runner.plan()["file"] | {"checkpoint": ["blocks.9"]})["error"]
    assert error["status"] == 2 and "blocks.9" in error["message"]


def test_gradient_flow_has_each_layers_norms(tmp_path):
    runner = Runner(tmp_path, "[block.drop.eval() for block in model.blocks]")
    model, (inputs, target), loss_function, _ = runner.afresh()
    layers = {n: m for n, m in model.named_modules() if isinstance(m, nn.Linear)}
    outputs = {}
    for layer in layers.values():
        layer.register_forward_hook(lambda m, _, y: outputs.update({m: y}) or y.retain_grad())
    loss_function(model(inputs), target).backward()
    flow = runner.ask("probe", steps=2, candidate={"checkpoint": "block"})
    assert [layers[name] for name in flow["layers"]] == list(outputs)
    at_outputs = [y.grad.norm().item() for y in outputs.values()]
    assert flow["output_norms"][0] == pytest.approx(at_outputs, rel=1e-4)
    own = [math.hypot(m.weight.grad.norm(), m.bias.grad.norm()) for m in outputs]
    assert flow["norms"][0] == pytest.approx(own, rel=1e-4)
    assert flow["norms"][1] != flow["norms"][0]


def test_a_pruned_model_is_trained_and_validated(tmp_path):
    runner = Runner(tmp_path, "more = [(inputs, target)], [(inputs[:64], target[:64])]")
    model, (inputs, target), loss_function, *_ = runner.afresh()
    untrained = loss_function(model.eval()(inputs[:64]), target[:64]).item()
    assert runner.opened["has_validation"]
    assert runner.plan(pruning=0.5)["summary"]["sparsity"] == pytest.approx(0.5, abs=0.02)
    assert runner.ask("quality", steps=0)["validation_loss"] == pytest.approx(untrained)
    pruned, trained = (runner.ask("quality", steps=n, candidate={"pruning": 0.5}) for n in (0, 20))
    assert trained["validation_loss"] < pruned["validation_loss"] != pytest.approx(untrained)


RECOMPILES = """
model.calls = 0
def scale(x):
    model.calls += 1
    return x * 2 if model.calls < 3 else x + x
model.first.register_forward_hook(lambda _, __, y: scale(y))
"""


@pytest.mark.parametrize(
    ("change", "candidate"),
    [
        ("pass", {"compile": True, "pruning": 0.5}),
        ("model.blocks[0].compile(backend='aot_eager')", {}),
        (RECOMPILES, {"compile": True}),
    ],
    ids=["pruned", "by the script", "again in a later step"],
)
def test_no_timed_step_compiles(tmp_path, monkeypatch, change, candidate):
    """The clock counts the compiler's graphs."""
    runner = Runner(tmp_path, change + "\ndel model.blocks[1:]")
    graphs = torch._dynamo.utils.counters["stats"]
    monkeypatch.setattr(runner.server.bench.workload.device, "now", lambda: graphs["unique_graphs"])
    before = graphs["unique_graphs"]
    reply = runner.ask("trial", warmup=0, steps=4, candidate=candidate)
    torch.compiler.reset()
    assert [sum(each) for each in reply["phase_ms"]] == [0] * 4
    assert graphs["unique_graphs"] > before


def test_ranks_wait_for_each_other_outside_timed_steps_and_repeat_anothers_compile(
    runner, monkeypatch
):
    """The other rank is an hour late for their first exchange, and compiles in its first step."""
    late_seconds, exchanges = [0], itertools.count()

    def average(_, values):
        late_seconds[0] = 3600
        if len(values) == 2 and next(exchanges) == 0:
            values[0] = 0.5

    monkeypatch.setattr(Group, "average", average)
    monkeypatch.setattr(runner.server.bench.workload.device, "now", lambda: late_seconds[0])
    reply = runner.ask("trial", warmup=0, steps=2, group={"rank": 0, "size": 2})
    assert [sum(each) for each in reply["phase_ms"]] == [0, 0] and next(exchanges) == 3
