"""Ordinary layers pass `export`'s check, which runs the file by its own account of each operator.

Each test has many side by side, since an export takes long however small the model is.
"""

import pytest
import torch
import torch.nn.functional as F
from exports import around, assert_trains_alike
from tiny_models import Case
from torch import nn


class SideBySide(nn.Module):
    """Each branch has weights of its own before and after it, so a wrong gradient names it."""

    def __init__(self, branches, shape):
        super().__init__()
        self.branches = branches
        self.layers = nn.ModuleList(each for each in branches if isinstance(each, nn.Module))
        self.gains = nn.ParameterList(torch.randn(shape[1:]) for _ in branches)
        self.heads = nn.ModuleList(nn.LazyLinear(3, bias=False) for _ in branches)

    def forward(self, x):
        total = 0
        for branch, gain, head in zip(self.branches, self.gains, self.heads, strict=True):
            y = branch(x * gain)
            total = total + head((y[0] if isinstance(y, tuple) else y).flatten(1))
        return total / len(self.heads)


def images():
    grid = torch.rand(2, 3, 3, 2) * 2 - 1
    return (2, 4, 6, 6), [
        nn.Conv2d(4, 2, 2, padding=1, stride=2, dilation=2, groups=2),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.PReLU(4),
        nn.PixelShuffle(2),
        nn.PixelUnshuffle(2),
        nn.ReplicationPad2d((1, 0, 0, 2)),
        nn.Upsample(scale_factor=2),
        nn.Upsample((7, 9), mode="bilinear", align_corners=True),
        nn.Sequential(nn.Unfold(2), nn.Fold((6, 6), 2)),
        lambda x: F.pad(x, (1, -1), value=2),
        lambda x: F.grid_sample(x, grid, align_corners=False),
    ]


def sequences():
    places = torch.tensor([2, 0, 2])
    return (2, 3, 4), [
        nn.LSTM(4, 2, batch_first=True, bidirectional=True),
        nn.GRU(4, 2, batch_first=True),
        nn.TransformerEncoderLayer(4, 2, 4, 0.0, "gelu", batch_first=True),
        nn.RMSNorm(4),
        nn.Sequential(nn.ELU(), nn.SELU(), nn.Mish(), nn.Hardswish(), nn.LeakyReLU(), nn.GLU()),
        lambda x: F.hardsigmoid(x) + F.softplus(x) + x.clamp(-1, 1) + x.log_softmax(1),
        lambda x: x.cumsum(1) + x.logsumexp(1, True) + x.amin(2, True) + F.normalize(x),
        lambda x: torch.einsum("bik,bjk->bij", x, x).tril(),
        lambda x: x.topk(2).values.flip(1).repeat(1, 1, 2)[..., ::2],
        lambda x: x[:, places] + x.index_add(1, places, x),
        lambda x: x * F.one_hot(x.argmax(2), 4),
        lambda x: torch.stack(x.unbind(1)[::-1], 2),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [images, sequences])
def test_ordinary_layers_are_exported_and_train_alike(program, tmp_path, kind):
    torch.manual_seed(0)
    shape, branches = kind()
    case = Case(SideBySide(branches, shape), torch.randn(shape), torch.tensor([0, 2]), [])
    case.model(case.inputs)  # Sizes the heads.
    assert_trains_alike(program, tmp_path, case)


def test_values_on_a_bound_get_autograds_gradient(program, tmp_path):
    bounded = [
        lambda x: x.clamp(0, 1),
        lambda x: torch.clamp(x, min=0),
        lambda x: x.clone().clip_(max=1),
        lambda x: x.clamp_max(1).clamp_min(-1),
        lambda x: F.hardtanh(x.clone(), inplace=True),
        lambda x: F.hardtanh(x, 0, 1),
        F.relu6,
        nn.ReLU6(),
    ]
    start = torch.tensor([-2, -1, -0.5, 0, 0, 0.5, 1, 2])
    case = around(
        lambda self, x: sum(x * f(p) + f(p) for f, p in zip(bounded, self.values, strict=True)),
        values=nn.ParameterList(start.clone() for _ in bounded),
    )
    assert_trains_alike(program, tmp_path, case)


def test_weights_may_be_named_like_an_operation_or_the_input(program, tmp_path):
    case = around(
        lambda self, x: F.linear(x - x.mean(1, True) - self.mean, self.linear) + self.x,
        linear=nn.Parameter(torch.eye(8)),
        x=nn.Parameter(torch.ones(8)),
    )
    case.model.register_buffer("mean", torch.randn(8))
    assert_trains_alike(program, tmp_path, case)
