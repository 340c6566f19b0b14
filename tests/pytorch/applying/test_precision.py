"""Whose TF32 and autocast settings hold: the script's, or those of a plan that enforces its own."""

import json

import pytest
import torch
from conftest import FORMATS
from runners import Runner
from torch import nn

from steptune.torch import PlanError, apply

pytestmark = pytest.mark.usefixtures("own_process_state", "own_switches")

BACKENDS = torch.backends
CUDA = (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn)
SCRIPTS = [
    "pass",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.set_float32_matmul_precision('high'); CUDA[0].fp32_precision = 'ieee'",
]


def older_switches():
    return [
        torch.get_float32_matmul_precision,
        lambda: BACKENDS.cuda.matmul.allow_tf32,
        lambda: BACKENDS.cudnn.allow_tf32,
    ]


def switches():
    found = [each.fp32_precision for each in (*CUDA, BACKENDS.mkldnn.matmul, BACKENDS)]
    for read in older_switches():
        try:
            found.append(read())
        except RuntimeError:
            found.append("mixed")
    return found


def enforcing(precision, **keys):
    return {"precision": precision, "enforce_precision": True, **keys}


@pytest.mark.parametrize("script", SCRIPTS)
def test_tf32_is_the_plans_in_both_interfaces_and_then_the_scripts_again(script):
    exec(script)
    before = switches()
    for precision, newer, older in (
        ("fp32", "ieee", ["highest", False, False]),
        ("tf32", "tf32", ["high", True, True]),
        ("bf16", "ieee", ["highest", False, False]),
    ):
        with apply(nn.Tanh(), enforcing(precision)):
            assert [each.fp32_precision for each in CUDA] == [newer] * 3
            assert [read() for read in older_switches()] == older
        assert switches() == before
    with apply(nn.Tanh(), {"precision": "tf32"}):
        assert [each.fp32_precision for each in CUDA] == ["tf32"] * 3
    assert switches() == before
    for precision in ("fp32", "bf16"):
        with apply(nn.Tanh(), {"precision": precision}):
            assert switches() == before


def test_a_switch_still_follows_the_general_one_after_a_plan():
    BACKENDS.fp32_precision = "tf32"
    apply(nn.Tanh(), enforcing("fp32")).remove()
    BACKENDS.fp32_precision = "ieee"
    assert BACKENDS.cuda.matmul.fp32_precision == "ieee"


def test_tf32_that_is_turned_on_after_apply_does_not_reach_the_loop():
    with apply(nn.Tanh(), enforcing("fp32")) as applied:
        torch.set_float32_matmul_precision("high")
        with applied.autocast():
            assert not BACKENDS.cuda.matmul.allow_tf32


class Casting(nn.Module):
    """Returns a product under its own autocast, and one that it keeps out of any."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        with torch.autocast("cpu", torch.float16):
            narrow = self.layer(x).sin()
            with torch.autocast("cpu", enabled=False):
                return narrow, self.layer(x)


@pytest.mark.parametrize(
    "keys", [{}, {"checkpoint": [""]}, {"compile": True, "compile_backend": "aot_eager"}], ids=str
)
def test_a_models_own_autocast_stands_unless_the_precision_is_enforced(keys):
    model = Casting()
    for plan, expected in (
        (enforcing("fp32"), torch.float32),
        (enforcing("bf16"), torch.bfloat16),
        ({"precision": "fp32"}, torch.float16),
    ):
        with apply(model, plan | keys) as applied:
            with applied.autocast():
                narrow, wide = model(torch.ones(2, 4))
            (narrow.sum() + wide.sum()).backward()
        assert (narrow.dtype, wide.dtype) == (expected, torch.float32)


def test_a_region_without_autocast_gets_its_float32_gradient_from_a_compiled_plan():
    model, x = Casting(), torch.randn(8, 4)
    (expected,) = torch.autograd.grad(model.layer(x).square().sum(), model.layer.weight)
    plan = enforcing("bf16") | {"compile": True, "compile_backend": "aot_eager"}
    with apply(model, plan) as applied:
        with applied.autocast():
            wide = model(x)[1]
        wide.square().sum().backward()
    torch.testing.assert_close(model.layer.weight.grad, expected)


def test_what_the_script_compiled_itself_follows_the_plan_too():
    model = torch.compile(Casting(), backend="aot_eager")
    assert model(torch.ones(4))[0].dtype == torch.float16
    with apply(model, enforcing("fp32")):
        assert model(torch.ones(4))[0].dtype == torch.float32
    assert model(torch.ones(4))[0].dtype == torch.float16


def test_autocast_that_was_left_on_is_off_until_the_plan_is_removed():
    model = nn.Linear(2, 2)
    torch.set_autocast_enabled("cpu", True)
    with apply(model, enforcing("fp32")):
        assert model(torch.ones(2)).dtype == torch.float32
    assert model(torch.ones(2)).dtype == torch.bfloat16


def test_two_models_share_an_enforced_precision_and_cannot_differ_in_it():
    before = switches()
    first, second = (apply(nn.Tanh(), enforcing("tf32")) for _ in range(2))
    with pytest.raises(PlanError, match="another plan enforces precision tf32"):
        apply(nn.Tanh(), enforcing("fp32"))
    first.remove()
    assert BACKENDS.cuda.matmul.allow_tf32
    second.remove()
    assert switches() == before


@pytest.mark.parametrize(("version", "expected"), [(1, "medium"), (2, "medium"), (3, "highest")])
def test_fp32_in_a_stored_plan_means_what_it_meant(version, expected):
    plan = json.loads((FORMATS / f"{version}/pytorch-plan.json").read_text())
    model = nn.ModuleDict({"blocks": nn.ModuleList([nn.Tanh(), nn.Tanh()])})
    torch.set_float32_matmul_precision("medium")
    with apply(model, plan):
        assert plan["precision"] == "fp32" and torch.get_float32_matmul_precision() == expected


SMALL = "\ndel model.blocks[:]"
AUTOCASTS = "model.forward = torch.autocast('cpu', torch.bfloat16)(model.forward)"


@pytest.mark.parametrize("change", [AUTOCASTS, "torch.set_autocast_enabled('cpu', True)"])
def test_the_scripts_autocast_is_measured_unless_fp32_is_listed(tmp_path, change):
    def facts(change, listed):
        torch.set_autocast_enabled("cpu", False)
        runner = Runner(tmp_path, change + SMALL, listed={"precision": listed})
        least = runner.ask("reference", perturbation=0)["least_tolerance"]
        return runner.trial()["losses"], least, runner.plan()["file"]["enforce_precision"]

    in_float32, least, _ = facts("pass", [])
    assert facts(change, ["fp32"]) == (in_float32, least, True) and least == 1e-4
    for listed in ([], ["bf16"]):
        losses, least, enforces = facts(change, listed)
        assert losses != in_float32 and (least, enforces) == (0.05, False)
        assert losses == pytest.approx(in_float32, rel=0.01)


@pytest.mark.parametrize(
    ("change", "listed", "least"),
    [
        ("pass", [], 1e-4),  # cuDNN's TF32 is on, but it has nothing to do.
        ("model.first = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 16, 4), nn.Flatten())",
         [], 0.01),
        ("torch.backends.cuda.matmul.fp32_precision = 'tf32'", [], 0.01),
        ("torch.backends.cuda.matmul.allow_tf32 = True", ["fp32"], 1e-4),
    ],
)  # fmt: skip
def test_the_tolerance_suits_the_tf32_that_a_gpu_would_use(gpu, tmp_path, change, listed, least):
    runner = Runner(tmp_path, change + SMALL, device="cuda", listed={"precision": listed})
    before = switches()
    assert runner.ask("reference", perturbation=0)["least_tolerance"] == least
    assert switches() == before
