"""A solved plan holds to its budget in another loop, on other shapes and graphs, or is refused."""

import copy
import json
import sys
import weakref
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from conftest import FORMATS
from solving import Solver, peak_of
from torch.testing import assert_close

from peer_models import GPT
from steptune.torch import Plan, PlanError, apply
from steptune.torch.graphs.accounts import Account
from steptune.torch.graphs.dataflow import Footprint
from steptune.torch.graphs.decisions import Decisions, PlannedGraph, PlannedModule
from steptune.torch.graphs.traffic import Traffic

BATCH, LENGTH, VOCAB = 8, 32, 16


class AnyLength(GPT):
    def __init__(self, layers=4):
        torch.manual_seed(0)
        super().__init__(layers, width=32, heads=2, seq=4 * LENGTH, vocab=VOCAB)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions[: ids.shape[1]]
        return self.head(self.norm(self.blocks(x)))


def loss_function(logits, target):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten())


def batch(rows=BATCH, length=LENGTH):
    ids, target = (torch.randint(VOCAB, (rows, length)) for _ in range(2))
    return ids, target


def setup():
    model = AnyLength()
    return model, batch(), loss_function, torch.optim.SGD(model.parameters(), 0.1)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", list(sys.argv))
        patch.setattr(sys, "path", list(sys.path))
        solver = Solver(tmp_path_factory.mktemp("job"), setup)
        budget = solver.budget(0.4)
        reply = solver.solve(budget)
    return SimpleNamespace(
        plan=reply["file"], budget=budget, summary=reply["summary"], solver=solver
    )


@pytest.fixture(autouse=True)
def without_the_program(solved, monkeypatch):
    monkeypatch.setenv("STEPTUNE_PROGRAM", "/nonexistent")


def checked_peak(model, plain, ids, target):
    """With the gradients of the plain model."""

    def step(model=model):
        loss_function(model(ids), target).backward()
        gradients = [each.grad for each in model.parameters()]
        model.zero_grad()
        return gradients

    assert_close(step(), step(plain))
    return peak_of(step, *model.parameters(), ids, target)


def test_the_peak_is_the_one_that_the_solver_predicts(solved, monkeypatch):
    monkeypatch.undo()
    (traces,) = solved.solver.server.planner.graphs.known.values()
    predicted = traces.choosers[0].choose(solved.budget).peak_bytes
    with apply(model := AnyLength(), solved.plan):
        peak = checked_peak(model, AnyLength(), *batch())
    assert 0.9 * solved.budget < peak <= solved.budget
    assert peak == pytest.approx(predicted, rel=0.002)
    assert peak == pytest.approx(solved.summary["planned_peak_bytes"], rel=0.002)


def test_a_repeated_block_is_solved_once_and_traced_a_few_times(solved):
    (traces,) = solved.solver.server.planner.graphs.known.values()
    assert len(traces.choosers[0].known) == 1
    assert list(solved.plan["graphs"]["modules"]) == [f"blocks.{i}" for i in range(4)]
    assert 1 < len(solved.plan["graphs"]["schedules"]) <= 3


@pytest.mark.slow
def test_other_shapes_within_the_budget_train_alike(solved):
    shapes = [(BATCH, LENGTH), (5, LENGTH), (BATCH, 19), (3, 7), (1, LENGTH), (4, 2 * LENGTH - 8)]
    with apply(model := AnyLength(), solved.plan):
        for shape in shapes:
            assert checked_peak(model, AnyLength(), *batch(*shape)) <= solved.budget


@pytest.mark.parametrize("shape", [(BATCH, LENGTH + 1), (2 * BATCH, LENGTH)])
def test_a_larger_batch_is_refused_but_may_be_evaluated(solved, shape):
    with apply(model := AnyLength(), solved.plan):
        with torch.no_grad():
            assert_close(model(ids := batch(*shape)[0]), AnyLength()(ids))
        with pytest.raises(
            PlanError, match=r"the model would miss the plan\'s budget.*largest batch"
        ):
            model(ids)


@pytest.mark.slow
def test_blocks_that_get_more_or_run_more_often_are_refused(solved):
    with apply(model := AnyLength(), solved.plan):
        with pytest.raises(PlanError, match=r'"blocks.0" would miss'):
            model.blocks(torch.randn(BATCH, LENGTH + 1, 32, requires_grad=True))
        model.blocks.append(model.blocks[3])
        with pytest.raises(PlanError, match=r'"blocks.3" would miss.*calls it more often'):
            model(batch()[0])


def test_a_second_derivative_is_refused(solved):
    with apply(model := AnyLength(), solved.plan), pytest.raises(PlanError, match="create_graph"):
        torch.autograd.grad(model(batch()[0]).sum(), model.positions, create_graph=True)


def test_a_graph_with_further_operations_is_adapted_within_the_budget(solved):
    def build():
        model = AnyLength()
        for block in model.blocks:
            block.proj.register_forward_hook(lambda _, __, y: y.tanh())
        return model

    with apply(model := build(), solved.plan):
        assert checked_peak(model, build(), *batch()) <= solved.budget


def test_what_crosses_new_graph_breaks_is_counted(solved):
    def build():
        model = AnyLength()
        for block in model.blocks:
            block.up.register_forward_hook(torch.compiler.disable(lambda *_: None))
        return model

    with apply(model := build(), solved.plan), suppress(PlanError):
        assert checked_peak(model, build(), *batch()) <= solved.budget


def test_a_graph_after_a_new_break_runs_on_top_of_what_is_held():
    planned = PlannedGraph([], [], [], [], held_bytes=100, peak_bytes=150)
    module = PlannedModule(1, [0], 0, 0, 0, 0, room_bytes=0)
    account = Account("block", module, Decisions([planned], {}, 0, 0, True))
    account.open(Traffic((), {}), [])
    account.charge(Footprint(100, 100, 100, 100))
    second = Footprint(0, 80, 80, 0)
    assert account.overdraft(second, second)[0] == 100 + 80 - 150


def test_a_plan_with_unknown_operations_keeps_little_and_never_everything(solved):
    plan = copy.deepcopy(solved.plan)
    for schedule in plan["graphs"]["schedules"]:
        schedule["operations"] = [f"other_{name}" for name in schedule["operations"]]
    with apply(model := AnyLength(), plan):
        assert checked_peak(model, AnyLength(), *batch()) <= solved.budget


def test_a_graph_that_cannot_fit_is_refused(solved):
    model = AnyLength()
    for block in model.blocks:
        block.proj.register_forward_hook(
            lambda _, __, y: y[..., None].repeat(1, 1, 1, 64).sin().sum(-1)
        )
    with apply(model, solved.plan), pytest.raises(PlanError, match="bytes more than there is"):
        model(batch()[0])


def test_it_is_refused_where_the_compiler_is_off(solved):
    refused = pytest.raises(PlanError, match="no longer traces all of it")
    with (
        apply(model := AnyLength(), solved.plan),
        torch.compiler.set_stance("force_eager"),
        refused,
    ):
        model(batch()[0])


def test_tracing_leaves_no_activation_behind(solved):
    model, seen = AnyLength(), []
    for block in model.blocks:
        block.register_forward_pre_hook(
            lambda _, x: seen.append(weakref.ref(x[0].untyped_storage()))
        )
    with apply(model, solved.plan):
        model(batch()[0]).sum().backward()
        assert [each() for each in seen] == [None] * 4


def test_a_hook_that_is_added_later_runs(solved):
    ids = batch()[0]
    with apply(model := AnyLength(), solved.plan):
        model(ids)
        for each in (model, plain := AnyLength()):
            each.blocks[0].down.register_forward_hook(lambda _, __, y: 2 * y)
        assert_close(model(ids), plain(ids))


def test_the_stored_plan_of_format_4_holds_under_any_pytorch():
    plan = Plan.load(FORMATS / "4/pytorch-plan.json")
    assert plan.graphs and plan.chunked_loss == "head" and plan.measured
    with apply(model := AnyLength(), plan):
        assert checked_peak(model, AnyLength(), *batch()) <= plan.measured["budget_bytes"]


def test_a_model_of_another_depth_is_refused(solved):
    with (
        apply(model := AnyLength(layers=5), solved.plan),
        pytest.raises(PlanError, match=r'no graph for "blocks.4"'),
    ):
        model(batch()[0])
    with pytest.raises(PlanError, match=r'lacks: "blocks.3"'):
        apply(AnyLength(layers=3), solved.plan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda g: g["schedules"][0]["forward"].append(999),
            r'"schedules"\]\[0\] runs operation 999',
        ),
        (
            lambda g: g["schedules"][0]["backward"].append("x"),
            r'"backward"\]\[\d+\] must be a whole',
        ),
        (lambda g: g["schedules"][0]["workspace_bytes"].pop(), "a workspace for each"),
        (lambda g: g["modules"]["blocks.1"]["calls"].append(7), r'"blocks.1"\] calls schedule 7'),
        (lambda g: g.pop("spare_bytes"), 'lacks the key "spare_bytes"'),
        (lambda g: g.update(module={}), 'unknown key "module"'),
        (lambda g: g.update(modules=[]), r'"modules"\] must be an object'),
    ],
)
def test_a_damaged_plan_names_the_file_and_the_place(solved, tmp_path, change, message):
    plan = copy.deepcopy(solved.plan)
    change(plan["graphs"])
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(PlanError, match=f"plan.json: .*{message}"):
        Plan.load(tmp_path / "plan.json")


def test_only_a_plan_with_graphs_needs_the_new_format(solved):
    assert (
        solved.plan["format_version"]
        == Plan.from_dict(solved.plan).to_dict()["format_version"]
        == 4
    )
    assert Plan(checkpoint=["a"]).to_dict()["format_version"] == 3
    with pytest.raises(PlanError, match='"checkpoint" cannot go with it'):
        Plan.from_dict(solved.plan | {"checkpoint": ["blocks.0"]})
