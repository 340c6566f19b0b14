"""Where autograd stops a gradient, so does steptune in the exported file."""

import h5py
import onnx
import pytest
import torch
import torch.nn.functional as F
from exports import around, assert_gradients_match, assert_trains_alike, run_one_step
from tiny_models import Case, build
from torch import nn
from torch.utils.checkpoint import checkpoint

from steptune.torch import export


def detached_in_place(net, h):
    y = net.inner(h)
    y.detach_()
    return h * y


def with_and_without(switch):
    def body(net, h):
        with switch():
            target = net.inner(h).tanh()
        return net.inner(h) * target

    return body


@torch.no_grad()
def enabled_within(net, h):
    gate = h.sigmoid()
    with torch.enable_grad():
        return net.inner(h) * gate


@torch.inference_mode()
def inferred(net, h):
    return net.inner(h).tanh()


def view_without_grad(net, h):
    with torch.no_grad():
        turned = net.inner.weight.T
    return net.inner(h @ turned)


def rounded_through_data(net, h):
    y = h + 0
    y.data = y.data.round()
    return net.inner(y)


def clamped_unseen(net, h):
    y = h + 0
    with torch.no_grad():
        y[:, :4].clamp_(-0.1, 0.1)
    y.data.mul_(2)
    return net.inner(y)


def filled_in(net, h):
    y = h.detach().clone()
    y[:, :4] += net.inner(h)[:, 4:]
    return y * h


def quantised(net, h):
    codes = net.inner.weight
    nearest = F.embedding((h[:, None] - codes).square().sum(-1).argmin(1), codes)
    return h + (nearest - h).detach() + (nearest - h.detach()).square()


def checkpointed(is_reentrant):
    def body(net, h):
        return checkpoint(lambda x: net.inner(x) * x.detach(), h, use_reentrant=is_reentrant)

    return body


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.detach() ** 3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def watched(net, h):
    h.register_hook(lambda gradient: None)
    return net.inner(h)


def centred(net, h):
    with torch.no_grad():
        net.norm.running_mean.lerp_(h.mean(0), 0.5)
    return net.inner(h - net.norm.running_mean)


def in_full_precision(net, h):
    with torch.autocast("cpu", enabled=False):
        return net.inner(h)


def tied_extremes(net, h):
    rounded = h + (h.round() - h).detach()
    return h * rounded.max(1, keepdim=True).values + torch.min(rounded, dim=0)[0] + h.max()


BODIES = {
    "reversal": lambda net, h: net.inner(2 * h.detach() - h),
    "autocast": in_full_precision,
    "ties": tied_extremes,
    "straight_through": lambda net, h: net.inner(h + (h.round() - h).detach()),
    "detached_weight": lambda net, h: net.inner(F.linear(h, net.inner.weight.detach()).tanh()),
    "data": lambda net, h: net.inner(h) * h.data + net.inner.bias.data,
    "detach_": detached_in_place,
    "new_leaf": lambda net, h: h * net.inner(h.detach().requires_grad_()),
    "no_grad": with_and_without(torch.no_grad),
    "set_grad_enabled": with_and_without(lambda: torch.set_grad_enabled(False)),
    "enable_grad": enabled_within,
    "inference_mode": lambda net, h: net.inner(h) + inferred(net, h),
    "view_without_grad": view_without_grad,
    "assigned_data": rounded_through_data,
    "unseen_write": clamped_unseen,
    "write_to_detached": filled_in,
    "vq_vae": quantised,
    "item": lambda net, h: net.inner(h) / h.abs().max().item(),
    "checkpoint": checkpointed(False),
    "reentrant_checkpoint": checkpointed(True),
    "true_custom_backward": lambda net, h: net.inner(Cube.apply(h)),
    "true_custom_backward_in_place": lambda net, h: net.inner(Doubled.apply(h)),
    "watching_hook": watched,
}


@pytest.mark.parametrize("name", BODIES)
def test_the_program_finds_autograds_gradients(program, tmp_path, name):
    assert_trains_alike(program, tmp_path, around(BODIES[name]))


def test_no_gradient_enters_a_moving_average(program, tmp_path):
    assert_trains_alike(program, tmp_path, around(centred, norm=nn.BatchNorm1d(8, affine=False)))


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_no_gradient_enters_the_power_iteration_of_a_spectral_norm(program, tmp_path, norm):
    case = around(lambda net, h: net.inner(h))
    norm(case.model.inner)
    assert_trains_alike(program, tmp_path, case)


def test_a_thawed_weight_is_stopped_too(program, tmp_path):
    case = around(BODIES["data"])
    case.model.first.requires_grad_(False)
    export(case.model, case.inputs, tmp_path / "model.onnx")
    assert not case.model.first.weight.requires_grad
    case.model.requires_grad_()
    assert_gradients_match(run_one_step(program, tmp_path, case, "--freeze", "!*")[0], case)


def test_a_model_that_stops_nothing_gets_plain_onnx(tmp_path):
    case = around(lambda net, h: net.inner(h) + torch.zeros_like(h) + h * (h > 0))
    export(case.model, case.inputs, tmp_path / "model.onnx")
    file = onnx.load(tmp_path / "model.onnx")
    assert not file.functions
    assert {node.domain for node in file.graph.node} == {""}


class Tied(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.table, self.options = nn.Parameter(torch.randn(5, 8)), options

    def forward(self, ids):
        return F.embedding(ids, self.table, **self.options).tanh() @ self.table.T


@pytest.mark.parametrize(
    "options",
    [
        {"padding_idx": 0},
        {"padding_idx": -1},
        {"scale_grad_by_freq": True},
        {"scale_grad_by_freq": True, "padding_idx": 4},
    ],
    ids=str,
)
def test_embeddings_keep_their_options_whatever_the_example_holds(program, tmp_path, options):
    torch.manual_seed(0)
    case = Case(Tied(**options), torch.tensor([1, 0, 0, 4, 4, 4]), torch.arange(6) % 5, [])
    export(case.model, torch.tensor([1, 2, 3, 1, 2, 3]), tmp_path / "model.onnx")
    for parts in (1, 2):
        found, _ = run_one_step(program, tmp_path, case, "--set", f"microbatches={parts}")
        assert_gradients_match(found, case)
    program("run", "model.onnx", "--steps", 1)  # Synthetic tokens still lie within the table.


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_leave_out_their_padding(program, tmp_path, mode):
    torch.manual_seed(0)
    model = nn.Sequential(nn.EmbeddingBag(5, 8, mode=mode, padding_idx=-1), nn.Linear(8, 4))
    ids = torch.tensor([[0, 1, 2], [3, 3, 4], [4, 0, 4], [4, 4, 4]])
    case = Case(model, ids, torch.arange(4), [])
    assert_trains_alike(program, tmp_path, case, "--set", "microbatches=2")


@pytest.mark.slow
def test_dora_that_starts_at_zero_trains_alike_later(program, tmp_path):
    import peft

    case = build("llama", 0)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], use_dora=True)
    case.model = peft.get_peft_model(case.model, config)
    export(case.model, case.inputs, tmp_path / "model.onnx")

    with h5py.File(tmp_path / "later.h5", "w") as file:
        for name, weight in case.model.named_parameters():
            if "lora_B" in name:
                nn.init.normal_(weight, std=0.3)
            file[f"weights/{name}"] = weight.detach().numpy()
    options = ("--weights", "later.h5", "--set", "checkpoint=block")
    assert_gradients_match(run_one_step(program, tmp_path, case, *options)[0], case)
