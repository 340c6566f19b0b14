"""`steptune.torch.export`: steptune must train the file as autograd trains the model."""

import ast
import copy

import onnx
import pytest
import torch
import torch.nn.functional as F
from exports import assert_gradients_match, run_one_step
from tiny_models import Case, build
from torch import nn
from torch.testing import assert_close

from steptune.torch import ExportError, export


@pytest.mark.parametrize("family", ["gpt", "resnet18", "gpt2", "llama"])
def test_steptune_finds_autograds_gradients_and_the_blocks(program, tmp_path, family):
    case = build(family, 0)
    list(case.model.parameters())[2].requires_grad_(False)
    state, random_state = copy.deepcopy(case.model.state_dict()), torch.get_rng_state()
    export(case.model, case.inputs, tmp_path / "model.onnx")
    assert_close(case.model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training and not module._forward_hooks for module in case.model.modules())

    blocks = [word for block in case.blocks for word in ("--recompute", block)]
    found, weights = run_one_step(program, tmp_path, case, *blocks)
    assert_gradients_match(found, case)
    for name, statistic in case.model.named_buffers():
        if "running" in name:
            assert_close(weights[name], statistic, rtol=1e-3, atol=1e-4)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.layers[2].weight = self.layers[1].weight
        self.first = self.layers[0]
        self.teacher, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)
        self.layers[0].bias.requires_grad_(False)

    def forward(self, x):
        with torch.no_grad():
            hint = self.teacher(x)
        x = self.first(x) + hint
        for layer in self.layers[1:]:
            x = layer(x)
        return x - x.detach().amax(1, keepdim=True)  # The loss is blind to this shift.


def test_ties_slices_unused_and_frozen_parameters_are_kept(program, tmp_path):
    case = Case(Awkward(), torch.randn(5, 4), torch.randint(4, (5,)), [])
    export(case.model, case.inputs, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    notes = [note for node in graph.node for note in node.metadata_props]
    paths = {ast.literal_eval(note.value)[-2] for note in notes if note.key.endswith("name_scopes")}
    assert paths - {""} == {"teacher", "layers.0", "layers.1", "layers.2"}
    assert {each.name for each in graph.initializer} == set(dict(case.model.named_parameters()))
    assert_gradients_match(
        run_one_step(program, tmp_path, case, "--recompute", "layers.2")[0], case
    )

    case.model.layers[0].bias.requires_grad_(True)
    thawed, _ = run_one_step(program, tmp_path, case, "--freeze", "!layers.0.bias")
    assert_gradients_match(thawed, case)


class Attends(nn.Linear):
    def forward(self, x):
        x = super().forward(x)[:, None]
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)[:, 0]


def test_dropout_within_attention_stays_on(program, tmp_path):
    case = Case(Attends(4, 4), torch.randn(2, 8, 4), torch.randint(4, (2, 8)), [])
    export(case.model, case.inputs, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    first, second = (run_one_step(program, tmp_path, case, "--seed", seed)[0] for seed in (1, 2))
    assert not torch.equal(first["weight"], second["weight"])


def test_a_trained_tensor_that_would_be_lost_is_an_error(tmp_path):
    scale = torch.ones(4, requires_grad=True)

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * scale

    with pytest.raises(ExportError, match=r"shape \[4\] is not among the model's parameters"):
        export(Scaled(4, 4), torch.randn(2, 4), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
