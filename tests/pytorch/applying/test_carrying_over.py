"""From `steptune tune` through `export --to pytorch` to a model that trains under the plan."""

import copy
import json
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from conftest import FORMATS
from torch import nn
from torch.testing import assert_close

from peer_models import GPT
from steptune.torch import Plan, apply

FIXED = {
    "mem_opt": "no_mem_opt",
    "operator_fusion": "true",
    "constant_folding": "true",
    "graph_optimization": "true",
    "optimizer_in_backward": "false",
}


def tune(program, model, *options, **knobs):
    settings = [word for pair in (FIXED | knobs).items() for word in ("--set", "=".join(pair))]
    program("tune", model, *settings, *options, "--steps", 1, "-o", "run.h5")
    return program("export", "run.h5", "--to", "pytorch")


def count_runs(model):
    runs = Counter()
    for name, module in model.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: runs.update([name]))
    return runs


def loss_function(logits, target):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten())


def test_the_snippet_trains_as_the_plain_loop_does(program):
    printed = tune(
        program, "gpt:layers=3,width=16,heads=2,seq=8,batch=4,vocab=32",
        "--recompute", "blocks.0", "--swap", "blocks.1",
        checkpoint="none", mem_opt="manual", microbatches="2", optimizer_in_backward="true",
    )  # fmt: skip
    assert json.loads(printed.stdout)["offload"] == ["blocks.1"]
    torch.manual_seed(0)
    plain = GPT(layers=3, width=16, heads=2, seq=8, vocab=32)
    model, loader = copy.deepcopy(plain), torch.randint(32, (2, 2, 4, 8))
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.5)
    for inputs, target in loader:
        loss_function(plain(inputs), target).backward()
        optimizer.step()
        optimizer.zero_grad()

    runs = count_runs(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    variables = {"model": model, "optimizer": optimizer, "loader": loader}
    exec(printed.stderr, variables | {"loss_function": loss_function})
    assert_close(model.state_dict(), plain.state_dict())
    # Two steps of two microbatches.
    assert [runs[f"blocks.{n}.qkv"] for n in range(3)] == [8, 4, 4]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


class Nested(nn.Module):
    """As in nanoGPT, the containers are never called, so the older exporter leaves them out."""

    def __init__(self, names):
        super().__init__()
        numbered = names[0].isdigit()
        blocks = {name: Residual() for name in names}
        layers = nn.ModuleList(blocks.values()) if numbered else nn.ModuleDict(blocks)
        self.body = nn.ModuleDict({"stem": nn.Linear(4, 8), "h": layers})

    def forward(self, x):
        x = self.body.stem(x)
        for block in self.body.h.children():
            x = block(x)
        return x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dynamo", "names"),
    [(True, ["0", "1", "2"]), (False, ["0", "1", "2"]), (False, ["low", "middle", "high"])],
)
def test_modules_have_pytorchs_names(program, tmp_path, dynamo, names):
    model, x = Nested(names), torch.randn(2, 4)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=dynamo, optimize=False)
    (tmp_path / "plan.json").write_text(tune(program, "model.onnx", checkpoint="block").stdout)
    runs = count_runs(model)
    with apply(model, tmp_path / "plan.json"):
        model(x).sum().backward()
    assert [runs[f"body.h.{name}.up"] for name in names] == [2, 2, 2]
    assert runs["body.stem"] == 1


@pytest.mark.parametrize("knobs", [{}, {"precision": "fp32"}], ids=str)
def test_the_own_executors_precision_is_enforced_only_if_it_was_listed(program, knobs):
    model = "gpt:layers=2,width=16,heads=2,seq=8,vocab=16,batch=4"
    plan = json.loads(tune(program, model, checkpoint="none", **knobs).stdout)
    assert Plan.from_dict(plan).enforce_precision == bool(knobs)
    assert plan["format_version"] == (3 if knobs else 1)


def test_a_stored_plan_of_format_1_still_applies():
    model = GPT(layers=2, width=16, heads=2, seq=8, vocab=16)
    ids = torch.randint(16, (4, 8))
    runs = count_runs(model)
    with apply(model, FORMATS / "1/pytorch-plan.json") as applied:
        for part in applied.microbatches(ids, ids):
            loss_function(model(part.inputs), part.target).backward()
    assert (runs["head"], runs["blocks.1.qkv"]) == (2, 4)


def test_a_stored_plan_of_format_2_still_applies():
    model, ids = GPT(layers=2, width=16, heads=2, seq=8, vocab=16), torch.randint(16, (4, 8))
    labels = ids.where(torch.arange(8) < torch.tensor([[8], [2], [3], [3]]), -100)
    with apply(model, FORMATS / "2/pytorch-plan.json") as applied:
        assert [part.weight for part in applied.microbatches(ids, labels)] == [10 / 16, 6 / 16]
