"""Files from torch.onnx.export are refused exactly when they train otherwise than their model."""

import copy
import json

import h5py
import pytest
import torch
from exports import Net, around, assert_gradients_match, read_group, run_one_step
from torch import nn
from torch.nn import functional

from steptune.torch import export

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters' own.
NAMES = {"input_names": ["features"], "output_names": ["logits"]}


def folded_norm():
    """The convolution has no bias, so that the folded one has other parameters."""
    layers = nn.Conv1d(3, 4, 1, bias=False), nn.BatchNorm1d(4)
    return nn.Sequential(*layers)


def tied_layers(bias=True):
    first, second = nn.Linear(8, 8, bias=bias), nn.Linear(8, 8, bias=bias)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def tied_layers_without_biases():
    return tied_layers(bias=False)


def layer_called_twice():
    return Net(lambda net, h: net.inner(net.inner(h).tanh()))


def tied_head():
    table = nn.Embedding(5, 8)
    return Net(lambda net, h: functional.linear(h, table.weight) @ table.weight, table=table)


def equal_norms():
    return Net(lambda net, h: net.b(net.inner(net.a(h))), a=nn.LayerNorm(8), b=nn.LayerNorm(8))


def norm_without_parameters():
    """The first norm's scale of ones equals the second's parameter."""
    plain = nn.LayerNorm(8, elementwise_affine=False)
    return nn.Sequential(plain, nn.Linear(8, 8), nn.LayerNorm(8))


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.temperature = nn.Linear(8, 4), nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.layer(x) / self.temperature


def residual_weight():
    weight = nn.Parameter(torch.ones(()))
    return Net(lambda net, h: h + net.inner(h) * net.residual_weight, residual_weight=weight)


def detached_gate():
    return Net(lambda net, h: h * net.inner(h).detach())


def times_itself_detached():
    return Net(lambda _, h: h * h.detach())


def detached_constant():
    return Net(lambda net, h: torch.where(h > 0, net.inner(h).clone(), torch.tensor(-1.0)))


def padded_table():
    table = nn.Embedding(2, 8, padding_idx=-1)
    return Net(lambda net, h: h * (net.table((h[..., 0] > 0).long()) + 1), table=table)


def cut_table():
    return Net(lambda net, h: h + net.table[:3], table=nn.Parameter(torch.randn(5, 8)))


def copied_blocks():
    block = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh())
    return nn.Sequential(block, copy.deepcopy(block))


def copied_layers():
    layer = nn.Linear(8, 8)
    return nn.Sequential(layer, nn.Tanh(), copy.deepcopy(layer))


def class_token():
    token = nn.Parameter(torch.randn(1, 1, 8))
    return Net(lambda net, h: torch.cat([net.token.expand(len(h), -1, -1), h], 1), token=token)


def by_dynamo(model, x, path, **options):
    torch.onnx.export(model, (x,), path, **NAMES, dynamo=True, verbose=False, **options)


def by_legacy(model, x, path, **options):
    torch.onnx.export(model, (x,), path, **NAMES, dynamo=False, **options)


def by_dynamo_recipe(model, x, path):
    by_dynamo(model, x, path, optimize=False)


def by_legacy_recipe(model, x, path):
    training = torch.onnx.TrainingMode.TRAINING
    by_legacy(model.train(), x, path, do_constant_folding=False, training=training)


def by_steptune(model, x, path):
    export(model, x, path)


def in_order(gradients):
    """Their elements, however an exporter has named, transposed or joined the parameters."""
    return torch.cat([each.flatten() for each in gradients if each is not None]).sort().values


@pytest.mark.parametrize(
    ("build", "write", "change"),
    [
        (folded_norm, by_dynamo, "batch norm was folded"),
        (folded_norm, by_legacy, "batch norm was folded"),
        (folded_norm, by_legacy_recipe, None),
        (tied_layers, by_dynamo, None),
        (tied_layers, by_legacy, "untied"),
        (tied_layers, by_steptune, None),
        (tied_layers_without_biases, by_legacy, "unties"),
        (layer_called_twice, by_legacy, "untied"),
        (tied_head, by_dynamo, "untied"),
        (tied_head, by_legacy, "untied"),
        (tied_head, by_legacy_recipe, None),
        (equal_norms, by_dynamo, "merged"),
        (equal_norms, by_legacy, None),
        (equal_norms, by_dynamo_recipe, None),
        (norm_without_parameters, by_dynamo, "merged with equal buffers or constants"),
        (Tempered, by_dynamo, 'folded away ("temperature")'),
        (residual_weight, by_dynamo, 'folded away ("residual_weight")'),
        (detached_gate, by_dynamo_recipe, None),
        (detached_gate, by_dynamo, "a detach was removed"),
        (times_itself_detached, by_dynamo, "a detach was removed"),
        (detached_constant, by_dynamo, None),
        (padded_table, by_dynamo, None),
        (cut_table, by_dynamo, "folded into other tensors"),
        (cut_table, by_legacy, "folded into other tensors"),
        (copied_blocks, by_dynamo, "merged"),
        (copied_blocks, by_legacy, None),
        (copied_layers, by_legacy, None),
        (class_token, by_dynamo, None),
    ],
)
def test_only_another_model_is_refused(program, tmp_path, build, write, change):
    torch.manual_seed(0)
    model, x = build().eval(), torch.randn(1, 3, 8)
    write(model, x, tmp_path / "model.onnx")
    output = model(x)
    target = torch.randn_like(output)
    functional.mse_loss(output, target).backward()
    with h5py.File(tmp_path / "batch.h5", "w") as file:
        file["inputs/input" if write is by_steptune else "inputs/features"] = x.numpy()
        file["target"] = target.numpy()

    run = ["run", "model.onnx", "--data", "batch.h5", "--loss", "mse", "--warmup", 0, "--steps", 1]
    if change:
        message = program(*run, status=2).stderr
        assert change in message
        assert "export with steptune.torch.export" in message
        run.append("--as-exported")
    program(*run, "--save-gradients", "grads.h5")
    found = in_order(read_group(tmp_path, "grads").values())
    expected = in_order(each.grad for each in model.parameters())
    alike = found.shape == expected.shape and torch.allclose(found, expected, atol=1e-5)
    assert alike == (change is None)


def test_batch_norm_trains_as_it_was_traced(program, tmp_path):
    case = around(lambda net, h: net.norm(h).tanh(), norm=nn.BatchNorm1d(8, momentum=0.3))
    case.model.first.bias = None  # Its gradient would be nothing but rounding.
    by_dynamo_recipe(copy.deepcopy(case.model), case.inputs, tmp_path / "model.onnx")
    found, weights = run_one_step(program, tmp_path, case)
    expected = copy.deepcopy(case.model)
    expected(case.inputs)
    assert_gradients_match(found, case)
    for name, statistic in expected.norm.named_buffers("norm"):
        if statistic.is_floating_point():
            torch.testing.assert_close(weights[name], statistic)


def test_a_norm_whose_statistics_were_merged_is_refused(program, tmp_path):
    case = around(lambda net, h: net.norm(h.tanh()), norm=nn.BatchNorm1d(8, affine=False))
    by_dynamo(case.model, case.inputs, tmp_path / "model.onnx")
    assert "batch norm was in training mode" in program("run", "model.onnx", status=2).stderr


def test_the_dropout_within_attention_drops_or_is_refused(program, tmp_path):
    class Attending(nn.Module):
        """Each row attends to one key, so an output is 0, or 1 / (1 - 0.75) if it is kept."""

        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.tensor([0.5, 0.5]))

        def forward(self, x):
            h = 2 * x * self.scale
            return functional.scaled_dot_product_attention(h, h, h, dropout_p=0.75)

    x = torch.ones(100, 100, 1, 2)
    with h5py.File(tmp_path / "batch.h5", "w") as file:
        file["inputs/features"], file["target"] = x.numpy(), 0 * x.numpy()
    run = ("run", "model.onnx", "--data", "batch.h5", "--warmup", 0, "--steps", 1, "--json")
    by_dynamo_recipe(Attending(), x, tmp_path / "model.onnx")
    assert json.loads(program(*run).stdout)["losses"][0] == pytest.approx(0.25 * 4**2, rel=0.08)
    by_dynamo(Attending(), x, tmp_path / "model.onnx")
    assert "dropout within attention was removed" in program(*run, status=2).stderr
