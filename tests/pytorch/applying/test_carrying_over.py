"""From `steptune tune` through `export --to pytorch` to a model that trains under the plan."""

import copy
import itertools
import json
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import FORMATS
from torch import nn
from torch.testing import assert_close

import peer_models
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


TORCH = ("--torch", "train.py:setup", "--python", sys.executable, "--device", "cpu", "--threads", 1)
BRIEF = ("--warmup", 0, "--steps", 1)
BUILT_IN = "gpt:layers=3,width=32,heads=2,seq=64,batch=4,vocab=32"
SCRIPT = f"""
import sys
import torch
sys.path.append({str(Path(peer_models.__file__).parent)!r})
from peer_models import GPT

def loss_function(logits, target):
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten())

def setup():
    print("what a script prints is no part of the plan")
    torch.manual_seed(0)
    model, batch = GPT(3, 32, 2, 64, 32), tuple(torch.randint(32, (2, 4, 64)))
    return model, batch, loss_function, torch.optim.SGD(model.parameters(), 0.5)
"""
# Each sample then depends on the whole batch, so the batch cannot be cut.
CENTRED = """
plain = setup
def setup():
    model, *rest = plain()
    model.norm.register_forward_pre_hook(lambda _, x: (x[0] - x[0].mean(0),))
    return model, *rest
"""


def prove(program, folder, *options, script=SCRIPT, status=0, **knobs):
    (folder / "train.py").write_text(script)
    settings = [word for pair in (FIXED | knobs).items() for word in ("--set", "=".join(pair))]
    tuned = program("tune", BUILT_IN, *settings, *options, "--steps", 1, "-o", "run.h5", "--json")
    printed = program("export", "run.h5", "--to", "pytorch", *TORCH, *BRIEF, status=status)
    (folder / "plan.json").write_text(printed.stdout)
    return json.loads(tuned.stdout)["best"][0], printed


def train(folder, plan):
    """The weights after two steps, and the most bytes of tensors in the second."""
    model, batch, loss, optimizer = runpy.run_path(str(folder / "train.py"))["setup"]()

    def step():
        for part in applied.microbatches(*batch):
            (loss(model(part.inputs), part.target) * part.weight).backward()
        optimizer.step()
        optimizer.zero_grad()

    with apply(model, plan, optimizer=optimizer) as applied:
        step()
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    held = sum(tensor.nbytes for tensor in (*model.parameters(), *batch))
    return model.state_dict(), held + max(itertools.accumulate(e.nbytes() for e in events))


@pytest.mark.slow
def test_a_plan_holds_its_budget_in_pytorch_and_gives_the_same_weights(program, tmp_path):
    options = ("--budget", "60%", "--optimizer", "sgd", "--set", "microbatches=1")
    best, printed = prove(program, tmp_path, *options, checkpoint="solver")
    measured = json.loads(printed.stdout)["measured"]
    assert (measured["runner"], measured["budget_bytes"]) == ("pytorch", best["budget_bytes"])
    assert "another model" not in printed.stderr
    weights, peak = train(tmp_path, tmp_path / "plan.json")
    plain_weights, plain_peak = train(tmp_path, {})
    assert peak <= best["budget_bytes"] < plain_peak
    assert measured["peak_bytes"] == pytest.approx(peak, rel=0.02)
    assert_close(weights, plain_weights)


@pytest.mark.slow
def test_microbatches_that_would_change_the_step_are_left_behind(program, tmp_path):
    knobs = {"checkpoint": "none", "microbatches": "2"}
    _, printed = prove(program, tmp_path, "--budget", "1GiB", script=SCRIPT + CENTRED, **knobs)
    assert json.loads(printed.stdout)["microbatches"] == 1
    assert "not carried over: microbatches=2" in printed.stderr


@pytest.mark.slow
def test_a_plan_without_a_budget_is_checked_as_it_is(program, tmp_path):
    _, printed = prove(program, tmp_path, "--recompute", "blocks.1", checkpoint="none", mem_opt="2")
    plan = json.loads(printed.stdout)
    assert (plan["checkpoint"], plan["measured"]["runner"]) == (["blocks.1"], "pytorch")
    assert (plan["loop"]["inputs"], plan["loop"]["largest_input"]) == ("one", [4, 64])


@pytest.mark.slow
def test_a_plan_that_fails_the_check_is_not_printed(program, tmp_path):
    knobs = {"checkpoint": "none", "microbatches": "2"}
    _, printed = prove(program, tmp_path, script=SCRIPT + CENTRED, status=1, **knobs)
    assert printed.stdout == ""
    assert "does not pass the check" in printed.stderr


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
