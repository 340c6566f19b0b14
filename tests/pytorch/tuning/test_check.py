"""What the PyTorch runner checks, and what it learns of the user's loss, loop and model."""

import copy
import itertools
import math

import pytest
import torch
from runners import Runner, distance
from torch import nn

from steptune.torch import recompute
from steptune.torch.runner.sketch import COLUMNS, ROWS_AT_ONCE, sketch

pytestmark = pytest.mark.usefixtures("own_process_state")

ZERO_HEAD = "nn.init.zeros_(model.last.weight)"


@pytest.mark.parametrize("size", [5, 3 * COLUMNS + 1, ROWS_AT_ONCE * COLUMNS + 7])
def test_sketches_lie_as_far_apart_as_their_tensors(size):
    torch.manual_seed(0)
    a = torch.randn(size)
    others = [a + torch.randn(size) / 100 for _ in range(12)]
    ratios = [math.dist(sketch(a)[1:], sketch(b)[1:]) / float((a - b).norm()) for b in others]
    assert sum(each**2 for each in ratios) / len(ratios) == pytest.approx(1, abs=0.4)
    assert sketch(a)[0] == pytest.approx(float(a.double().norm()))


def test_the_fingerprint_has_three_steps_with_dropout_on_and_all_that_they_change(tmp_path):
    runner = Runner(tmp_path, "model.first = nn.Sequential(model.first, nn.BatchNorm1d(16))")
    fingerprint = runner.ask("reference", perturbation=0, exact=True)["fingerprint"]
    state = [f"optimizer's {key}" for key in ("step", "exp_avg", "exp_avg_sq")]
    assert set(fingerprint) == {"gradient", "update", *state, "change"}
    assert {f"last.bias, step {n}" for n in (1, 2, 3)} < set(fingerprint["update"])
    assert fingerprint["change"]["first.1.num_batches_tracked"][0] == 3
    model, (inputs, target), loss_function, optimizer = runner.afresh()
    before = copy.deepcopy(model.last.weight)
    torch.manual_seed(0)
    loss_function(model(inputs), target).backward()
    optimizer.step()
    for name, weight in model.named_parameters():
        assert fingerprint["gradient"][f"{name}, step 1"][0] == pytest.approx(
            weight.grad.norm().item(), rel=1e-5
        )
    update = (model.last.weight - before) * model.last.weight.grad
    assert fingerprint["update"]["last.weight, step 1"][0] == pytest.approx(
        update.norm().item(), rel=1e-4
    )


@pytest.mark.parametrize(
    "candidate",
    [{"checkpoint": "balanced"}, {"checkpoint": "block"}, {"optimizer_in_backward": True}],
    ids=str,
)
def test_an_exact_plan_agrees_to_the_last_bit(tmp_path, candidate):
    counter = "model.calls = 0\n"
    counter += "model.register_forward_pre_hook(lambda m, _: setattr(m, 'calls', m.calls + 1))\n"
    counter += "model.last.register_forward_hook(lambda _, __, y: y * model.calls)"
    assert Runner(tmp_path, counter).error_of(**candidate)[0] == 0


@pytest.mark.parametrize(
    "candidate",
    [
        {"microbatches": 3, "optimizer_in_backward": True},
        {"compile": True, "compile_memory_budget": 0.5},
    ],
    ids=str,
)
def test_a_plan_that_draws_other_masks_agrees_within_rounding(tmp_path, candidate):
    """A shift of all logits has only rounding for a gradient, which Adam blows up."""
    runner = Runner(
        tmp_path,
        "model.shift = nn.Parameter(torch.ones(()))\n"
        "model.last.register_forward_hook(lambda _, __, y: y + model.shift)\n"
        "optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-12)",
    )
    assert runner.error_of(**candidate)[0] < 1e-4
    assert "verdict" not in runner.trial(candidate=candidate)


def test_only_a_plan_that_rounds_otherwise_is_given_the_noise_of_moved_weights(tmp_path):
    runner = Runner(tmp_path)
    for exact in (True, False):
        runs = [runner.ask("reference", perturbation=p, exact=exact)["fingerprint"] for p in (0, 1)]
        assert distance(*runs)[0] == 0 if exact else 0 < distance(*runs)[0] < 1e-4


def test_zeros_do_not_hide_a_wrong_rerun(tmp_path, monkeypatch):
    """Behind two zero matrices, three steps of training would leave the gradient all but zero."""
    monkeypatch.setattr(recompute.Samples, "agree", lambda *_: True)
    runner = Runner(
        tmp_path,
        f"{ZERO_HEAD}; nn.init.zeros_(model.blocks[1].down.weight)\n"
        "clock = lambda: 2 if torch._C._current_graph_task_id() >= 0 else 1\n"
        "model.blocks[1].up.register_forward_hook(lambda _, __, y: y * clock())\n"
        "optimizer = torch.optim.SGD(model.parameters(), 1e-6)",
    )
    error, section = runner.error_of(checkpoint="block")
    assert error > 0.1 and "step 1" not in section


def test_a_wrong_update_shows_although_the_gradients_are_right(tmp_path, monkeypatch):
    from steptune.torch import private

    step = private.step_without_hooks
    monkeypatch.setattr(private, "step_without_hooks", lambda o: (step(o), step(o)))
    runner = Runner(tmp_path, "optimizer = torch.optim.SGD(model.parameters(), 0.1)")
    error, section = runner.error_of(optimizer_in_backward=True)
    assert error == pytest.approx(1, abs=0.9) and section.startswith("update")


def test_a_backward_pass_that_draws_its_masks_anew_is_wrong(tmp_path, monkeypatch):
    from steptune.torch import compiling

    monkeypatch.setattr(compiling, "_random_values", lambda _: [])
    candidate = {"compile": True, "compile_memory_budget": 0}
    reply = Runner(tmp_path, ZERO_HEAD).trial(candidate=candidate)
    assert reply["verdict"] == "wrong" and "draws random numbers anew" in reply["message"]


SEQUENCES = """
inputs, target = torch.randn(8, 9, 4), torch.randint(1, 3, (8, 9))
entropy = lambda x, y, **options: nn.functional.cross_entropy(x.transpose(1, 2), y, **options)
"""
OVER_TARGET = {"counted": ["target"], "ignore_index": -100}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("loss = lambda x, y: x.square().mean()", {}),
        ("loss = lambda x, y: x.square().sum() / len(x)", {}),
        ("loss = lambda x, y: entropy(x, y, reduction='sum') / 8", {"reduction": "sum"}),
        ("loss = entropy", OVER_TARGET),
        (
            "target = target[:, 0]\n"
            "loss = lambda x, y: nn.functional.cross_entropy(x[:, 0], y) + x.mean()",
            OVER_TARGET,
        ),
        (
            "target = target, target > 0\n"
            "loss = lambda x, t: nn.functional.cross_entropy(x[t[1]], t[0][t[1]])",
            {"counted": ["target", 1], "ignore_index": 0},
        ),
        ("loss = lambda x, y: entropy(x, y, ignore_index=0)", OVER_TARGET | {"ignore_index": 0}),
        ("loss = lambda x, y: entropy(x[:, :-1], y[:, 1:])", OVER_TARGET | {"shift": 1}),
        (
            "loss = lambda x, y: entropy(x, y, weight=torch.tensor([1, 0.5, 4]))",
            OVER_TARGET | {"class_weights": [1, 0.5, 4]},
        ),
        (
            "loss = lambda x, y: (x[..., 0].square() * (y != 7)).sum() / int((y != 7).sum())",
            OVER_TARGET | {"ignore_index": 7},
        ),
        (
            "target = {'y': target, 'mask': torch.ones(8, 9)}\n"
            "each = lambda x, t: entropy(x, t['y'], reduction='none') * t['mask']\n"
            "loss = lambda x, t: each(x, t).sum() / t['mask'].sum()",
            {"counted": ["target", "mask"]},
        ),
        (
            "model.bfloat16(); inputs = inputs.bfloat16()\n"
            "loss = lambda x, y: entropy(x[:, :-1], y[:, 1:])",
            OVER_TARGET | {"shift": 1},
        ),
    ],
)
def test_the_plan_records_how_the_loss_is_normalised_though_the_batch_has_no_padding(
    tmp_path, change, expected
):
    plan = Runner(tmp_path, f"{SEQUENCES}{ZERO_HEAD}\n{change}").plan(microbatches=2)["file"]
    usual = {
        "reduction": "mean",
        "counted": None,
        "ignore_index": None,
        "shift": 0,
        "class_weights": None,
        "terms": 2 if "+ x.mean()" in change else 1,
    }
    assert plan["loss"] == usual | expected


@pytest.mark.parametrize(
    "loss",
    [
        "nn.functional.cross_entropy(x[:, 0] @ x[:, 1].t(), torch.arange(len(x)))",
        "entropy(x, y) + x.square().mean()",
        "entropy(x, y).sqrt()",
        "(x[..., 0] * (y > 0)).sum() / int((y > 0).sum()); target = target.float()",
        "entropy(x, y) + 0 * (x[:, 0] @ x[:, 1].t()).mean()",
        "entropy(x, y) + 1e-7 * entropy(x, y).square()",
        "entropy(x, y) + 1e-7 * entropy(x, y).sin()",
        "entropy(x, y) + 0 * (x / 1000).softmax(-1).mean((0, 1)).square().sum()",
    ],
    ids=["contrastive", "two means", "root", "holes", "weightless", "slight", "sine", "balance"],
)
def test_a_loss_that_no_weights_would_keep_gets_no_microbatches(tmp_path, loss):
    runner = Runner(tmp_path, f"{SEQUENCES}loss = lambda x, y: {loss}")
    assert "would change the loss" in runner.plan(microbatches=2)["declined"]


def test_a_loss_over_pairs_of_rows_names_that_as_the_cause(tmp_path):
    runner = Runner(tmp_path, "loss = lambda x, _: torch.sub(*x.chunk(2)).sigmoid().mean()")
    assert "fails on 1 of the batch's rows alone" in runner.plan(microbatches=2)["declined"]


ROUTER = """
def forward(x, block=model.blocks[1]):
    h = nn.functional.dropout(block.up(x), 0.1, block.training)
    model.extra = BALANCE if block.training else 0
    return x + block.down(h + torch.randn_like(h) if block.training else h)
model.blocks[1].forward = forward
loss = lambda x, y: nn.functional.cross_entropy(x, y) + model.extra
"""


def test_what_a_noisy_module_does_only_in_training_is_not_hidden_from_the_check(tmp_path):
    assert "file" in Runner(tmp_path, ROUTER.replace("BALANCE", "0")).plan(microbatches=2)
    balanced = Runner(tmp_path, ROUTER.replace("BALANCE", "0.01 * h.mean(0).square().sum()"))
    assert "does more in training mode" in balanced.plan(microbatches=2)["declined"]


def test_statistics_in_a_frozen_weight_are_in_the_fingerprint(tmp_path):
    change = "model.seen = nn.Parameter(torch.zeros(()), False)\n"
    change += "model.register_forward_pre_hook(lambda m, _: m.seen.data.add_(1) is None or None)"
    reference = Runner(tmp_path, change).ask("reference", perturbation=0, exact=True)
    assert reference["fingerprint"]["change"]["seen"][0] == 3


def test_trials_clip_and_accumulate_as_the_users_loop_does(tmp_path):
    sgd = "optimizer = torch.optim.SGD(model.parameters(), 1)"
    runner = Runner(tmp_path, sgd, clip_norm=0.01, accumulate=3)
    model, (inputs, target), loss_function, optimizer = runner.afresh()
    torch.manual_seed(0)
    expected = [0, 0, 0]
    for step, number in itertools.product(range(3), repeat=2):
        loss = loss_function(model(inputs), target) / 3
        loss.backward()
        expected[step] += loss.item()
        if number == 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
            optimizer.zero_grad()
    assert runner.trial()["losses"] == pytest.approx(expected, rel=1e-5)
    assert runner.opened["batch"] == 3 * 512
    assert "--clip-norm" in runner.plan(optimizer_in_backward=True)["declined"]
    gradients = sum(weight.nbytes for weight in model.parameters())
    assert runner.peak() - Runner(tmp_path, sgd).peak() == pytest.approx(gradients, rel=0.3)


LOADER = "def from_pretrained(module):\n    return module.eval()\n"


@pytest.mark.parametrize(
    ("change", "resting"),
    [
        ("model.eval()", []),
        ("[module.eval() for module in model.modules()]", []),
        ("model.eval(); model.blocks[1].drop.eval()", ["blocks.1.drop"]),
        ("model.blocks[1].drop.training = False", ["blocks.1.drop"]),
        ("model.blocks[2].eval()", ["blocks.2", "blocks.2.up", "blocks.2.drop", "blocks.2.down"]),
        ("model.blocks[2].eval(); model.train(); model.eval()", []),
        ("model.blocks[0] = Block(8).eval()", []),
        (
            "import copy; model = copy.deepcopy(model); model.blocks[2].eval()",
            ["blocks.2", "blocks.2.up", "blocks.2.drop", "blocks.2.down"],
        ),
        ("import copy; model.blocks[0] = copy.deepcopy(Block(8).eval())", []),
        ("model.blocks[0].drop = nn.Dropout().eval()", ["blocks.0.drop"]),
        (f"{LOADER}from_pretrained(model.blocks); model.blocks[3].drop.eval()", ["blocks.3.drop"]),
    ],
)
def test_a_model_trains_but_for_what_the_user_alone_put_into_inference_mode(
    tmp_path, change, resting
):
    model = Runner(tmp_path, change).server.bench.workload.model
    assert [name for name, module in model.named_modules() if not module.training] == resting


@pytest.mark.parametrize(
    "loading",
    [
        "model.register_forward_pre_hook(lambda *_: __import__('helper') and None)",
        "from importlib import util\n"
        "spec = util.spec_from_file_location('x', __file__.replace('job.py', 'helper.py'))\n"
        "spec.loader.exec_module(util.module_from_spec(spec))",
    ],
    ids=["in the forward pass", "by its path"],
)
def test_the_fingerprint_follows_the_users_other_files(tmp_path, monkeypatch, loading):
    import sys

    found = []
    for factor in ("1", "2.0", "1"):
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}\n")
        monkeypatch.delitem(sys.modules, "helper", raising=False)
        found.append(Runner(tmp_path, loading).opened["fingerprint"])
    sys.modules.pop("helper", None)
    assert found[0] == found[2] != found[1]
