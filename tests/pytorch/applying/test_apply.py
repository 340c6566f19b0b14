"""`steptune.torch.apply` against the plain model, as PyTorch trains it."""

import copy
import inspect
import io
import itertools
import json
import weakref

import pytest
import torch
from tiny_models import FAMILIES, Case, build, gradients, loss_of
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from steptune.torch import Plan, PlanError, apply
from steptune.torch.stepping import SpentGradient

MEANS = ("checkpoint", "selective", "offload")
COMPILE = {"compile": True, "compile_backend": "aot_eager"}


class Operations(TorchDispatchMode):
    """Lists the operations that run, and watches the storages of their results."""

    def __init__(self):
        super().__init__()
        self.names, self.storages = [], weakref.WeakSet()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not func.is_view:
            self.storages.add(result.untyped_storage())
        return result


def assert_trains_alike(case, plan):
    plain = copy.deepcopy(case)
    expected = gradients(plain)
    random_state = torch.get_rng_state()
    with apply(case.model, plan):
        assert_close(gradients(case), expected)
        assert_close(case.model.state_dict(), plain.model.state_dict())
        assert torch.equal(torch.get_rng_state(), random_state)


def train(case, applied, optimizer, steps=2):
    for _ in range(steps):
        for part in applied.microbatches(case.inputs, case.target):
            with applied.autocast():
                loss = loss_of(case.model, part.inputs, part.target)
            (loss * part.weight).backward()
        optimizer.step()
        optimizer.zero_grad()


def small(*layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(*layers), nn.Linear(8, 4))
    return Case(model, torch.randn(6, 8), torch.randint(4, (6,)), ["1"])


@pytest.mark.parametrize("means", MEANS)
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_and_statistics_are_the_plain_models(family, means):
    case = build(family)
    assert_trains_alike(case, {means: case.blocks})


def test_means_nest_and_a_list_stands_for_its_members():
    plan = {
        "checkpoint": ["model.layers", "model.layers.0.mlp"],
        "selective": ["model.layers.1.self_attn"],
        "offload": ["", "model.layers.1"],
    }
    assert_trains_alike(build("llama"), plan)


def test_each_means_keeps_less_and_recomputes_what_it_says():
    kept, repeated = {}, {}
    for means in (None, *MEANS):
        case = build("gpt", 0)
        case.inputs, case.target = case.inputs.repeat(4, 1), case.target.repeat(4, 1)
        apply(case.model, {means: case.blocks} if means else {})
        with Operations() as forward:
            loss = loss_of(case.model, case.inputs, case.target)
        kept[means] = sum(each.nbytes() for each in forward.storages)
        with Operations() as backward:
            loss.backward()
        repeated[means] = {"addmm", "gelu"} & set(backward.names)
    assert kept["offload"] < kept["checkpoint"] < kept["selective"] < kept[None]
    assert repeated == {
        None: set(), "checkpoint": {"addmm", "gelu"}, "selective": {"gelu"}, "offload": set()
    }  # fmt: skip


@pytest.mark.parametrize("means", ["checkpoint", "selective"])
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8)],
        lambda: [nn.BatchNorm1d(8, momentum=None), nn.Tanh()],
        lambda: [nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)), nn.Tanh()],
    ],
    ids=["overwritten product", "cumulative statistics", "power iteration"],
)
def test_modules_that_write_in_place_are_recomputed_rightly(layers, means):
    torch.manual_seed(0)
    assert_trains_alike(small(*layers()), {means: ["1"]})


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_recomputed_block_reads_the_cache_as_it_was_and_appends_once(family):
    results = []
    for planned in (False, True):
        case = build(family)
        apply(case.model, {"checkpoint": case.blocks if planned else []})
        torch.manual_seed(1)
        ids = case.inputs["input_ids"]
        first = case.model(ids[:, :5], use_cache=True)
        (name,) = set(first) - {"logits"}
        case.model(
            ids[:, 5:], use_cache=True, **{name: first[name]}
        ).logits.square().sum().backward()
        assert first[name].get_seq_length() == 8
        results.append([each.grad for each in case.model.parameters()])
    assert_close(*results)


def test_a_compiled_model_keeps_its_keys_gradients_and_statistics():
    def block():
        return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())

    plan = {"checkpoint": ["1.0"], "selective": ["1.1"], "offload": ["1.2"], **COMPILE}
    assert_trains_alike(small(block(), block(), block()), plan)


def test_the_memory_budget_reaches_the_compiler():
    case, products = small(nn.Tanh(), nn.Linear(8, 8), nn.Tanh()), {}
    for budget in (1, 0):
        with apply(case.model, {**COMPILE, "compile_memory_budget": budget}):
            loss = loss_of(case.model, case.inputs, case.target)
            with Operations() as backward:
                loss.backward()
        products[budget] = backward.names.count("addmm")
    assert products == {1: 0, 0: 2}


@pytest.mark.parametrize(
    ("backend", "budget", "recomputed"),
    [
        *itertools.product(["aot_eager_decomp_partition"], [0, 0.5], [[], ["1"]]),
        pytest.param("inductor", 0, [], marks=pytest.mark.slow),
    ],
)
def test_the_memory_budget_never_redraws_a_mask(backend, budget, recomputed):
    """Without biases, a network of ReLUs is homogeneous in each weight: <W, dL/dW> = L."""
    torch.manual_seed(0)
    layers = [[nn.Linear(32, 32, bias=False), nn.ReLU(), nn.Dropout(0.5)] for _ in range(3)]
    model = nn.Sequential(*(nn.Sequential(*each) for each in layers))
    plan = {"compile": True, "compile_backend": backend, "compile_memory_budget": budget}
    with apply(model, plan | {"checkpoint": recomputed}):
        loss = model(torch.randn(64, 32)).sum()
        loss.backward()
    for weight in model.parameters():
        assert (weight.grad * weight).sum().item() == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize("means", ["checkpoint", "selective"])
def test_a_recomputed_block_is_compiled_into_the_models_graph(means):
    from torch._dynamo import register_backend

    graphs, name = [], f"counting_{means}"
    register_backend(lambda graph, _: graphs.append(graph) or graph.forward, name)
    case = small(nn.Linear(8, 8), nn.Tanh())
    with apply(case.model, {means: ["1"], "compile": True, "compile_backend": name}):
        case.model(case.inputs)
    assert ["checkpoint" in graph.code for graph in graphs] == [True]


@pytest.mark.parametrize("form", ["tensor", "tuple", "dict"])
def test_microbatches_add_up_to_the_batch_with_ignored_targets(form):
    case = build("llama" if form == "dict" else "gpt", 0)
    case.target[1] = case.target[2, 1:] = -100
    if form == "tuple":
        case.inputs = (case.inputs,)
    elif form == "dict":
        case.inputs["position_ids"] = torch.arange(8)[None]
    expected = gradients(copy.deepcopy(case))
    parts = list(apply(case.model, {"microbatches": 4}).microbatches(case.inputs, case.target))
    for part in parts:
        (loss_of(case.model, part.inputs, part.target) * part.weight).backward()
    assert [len(part.target) for part in parts] == [1, 1, 1]
    assert_close({name: each.grad for name, each in case.model.named_parameters()}, expected)


def test_microbatches_are_refused_where_they_would_change_the_step():
    case = small(nn.BatchNorm1d(8))
    with pytest.raises(PlanError, match=r'batch norm "1\.0"'):
        apply(case.model, {"microbatches": 4})
    applied = apply(case.model.eval(), {"microbatches": 4})
    assert [len(part.target) for part in applied.microbatches(case.inputs, case.target)] == [
        2,
        2,
        1,
        1,
    ]
    case.model.train()
    with pytest.raises(PlanError, match="batch norm"):
        applied.microbatches(case.inputs[:4], case.target[:4])


@pytest.mark.parametrize("microbatches", [1, 2])
def test_stepping_in_backward_trains_as_the_optimizer_does(microbatches):
    states = []
    for early in (False, True):
        case = build("gpt2")
        weights = list(case.model.parameters())
        groups = [{"params": weights[:5], "lr": 0.1}, {"params": weights[5:]}]
        optimizer = torch.optim.SGD(groups, lr=0.3, momentum=0.9, weight_decay=0.1)
        plan = Plan(checkpoint=case.blocks, microbatches=microbatches, optimizer_in_backward=early)
        torch.manual_seed(1)
        applied = apply(case.model, plan, optimizer=optimizer)
        train(case, applied, optimizer)
        states.append(copy.deepcopy(case.model.state_dict()))
        freed = []
        for part in applied.microbatches(case.inputs, case.target):
            loss_of(case.model, part.inputs, part.target).backward()
            freed.append(all(isinstance(each.grad, SpentGradient) for each in weights))
        assert freed == [False] * (microbatches - 1) + [early]
    assert_close(*states)


def test_bf16_is_autocast_also_when_recomputed():
    case, plain = build("gpt"), build("gpt")
    applied = apply(case.model, {"precision": "bf16", "selective": case.blocks})
    for each, context in (
        (case, applied.autocast()),
        (plain, torch.autocast("cpu", torch.bfloat16)),
    ):
        torch.manual_seed(1)
        with context:
            logits = each.model(each.inputs)
        assert logits.dtype == torch.bfloat16
        logits.square().sum().backward()
    assert_close(case.model.positions.grad, plain.model.positions.grad)


@pytest.mark.parametrize("pattern", ["unstructured", "2:4"])
def test_the_smallest_weights_go_and_stay_gone(pattern):
    case = small(nn.Tanh())
    optimizer = torch.optim.Adam(case.model.parameters(), lr=0.01)
    with apply(case.model, {}) as applied:
        train(case, applied, optimizer)
    keys, weight = list(case.model.state_dict()), case.model[0].weight
    sizes = weight.detach().abs().view(-1, 4 if pattern == "2:4" else 64)
    plan = {"pruning": 0.5, "pruning_pattern": pattern}
    applied = apply(case.model, plan, optimizer=optimizer)
    train(case, applied, optimizer)
    removed = (sizes <= sizes.median(dim=1, keepdim=True).values).view(8, 8)
    assert torch.equal(weight == 0, removed)
    assert torch.equal(gradients(case)["0.weight"] == 0, removed)
    assert list(case.model.state_dict()) == keys
    applied.remove()
    assert gradients(case)["0.weight"].all()


def test_a_plan_comes_off_and_is_not_applied_twice():
    model = build("gpt").model
    before = [set(vars(module)) for module in model.modules()]
    with apply(model, {"checkpoint": ["blocks.0"], "offload": ["blocks.0"], **COMPILE}):
        assert list(inspect.signature(model.forward).parameters) == ["ids"]
        for each in (model, model.blocks, nn.Sequential(model)):
            with pytest.raises(PlanError, match="already has a plan"):
                apply(each, {})
    assert [set(vars(module)) for module in model.modules()] == before
    apply(model, {})


def test_copies_and_pickles_are_plain_models_of_their_own():
    case = build("gpt")
    expected = gradients(copy.deepcopy(case))
    apply(case.model, {"checkpoint": case.blocks, "offload": ["blocks"], **COMPILE})
    file = io.BytesIO()
    torch.save(case.model, file)
    assert b"steptune" not in file.getvalue()
    file.seek(0)
    for twin in (copy.deepcopy(case.model), torch.load(file, weights_only=False)):
        apply(twin, {"selective": case.blocks})
        assert_close(gradients(Case(twin, case.inputs, case.target, [])), expected)
    assert all(each.grad is None for each in case.model.parameters())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"offload": ["block.1"]}, r'GPT lacks: "block\.1" \(did you mean "blocks\.1"'),
        ({"offload": ["module.norm"]}, 'did you mean "norm"'),
        ({"format": "steptune-plan"}, "export RESULTS --to pytorch"),
        ({"format_version": 7}, "install a newer"),
        ({"microbatch": 2}, 'did you mean "microbatches"'),
        ({"loss": {"shifted": 1}}, 'did you mean "shift"'),
        ({"loss": {"counted": "labels"}}, '"counted" of "loss" must be'),
        ({"microbatches": True}, "whole number"),
        ({"offload": "blocks.0"}, "list of module names"),
        ({"selective": ["blocks.0"]}, "both"),
        ({"precision": "fp8"}, "fp32 or tf32 or bf16"),
        ({"compile_memory_budget": float("nan")}, "from 0 to 1"),
        ({"compile": True, "compile_backend": "inducter"}, 'did you mean "inductor"'),
        ({"optimizer_in_backward": True}, "needs the optimizer"),
        ({"pruning_pattern": "channel"}, "changes the shapes"),
    ],
)
def test_a_wrong_plan_is_refused_and_changes_nothing(fault, message):
    model = build("gpt").model
    with pytest.raises(PlanError, match=message):
        apply(model, {"checkpoint": ["blocks.0"], "pruning": 0.5, **fault})
    assert not any("forward" in vars(module) for module in model.modules())
    assert_close(model.state_dict(), build("gpt").model.state_dict())


@pytest.mark.parametrize("content", [b"{", b"[]", b"\x89HDF\r\n"])
def test_a_malformed_file_is_named(tmp_path, content):
    (tmp_path / "plan.json").write_bytes(content)
    with pytest.raises(PlanError, match=r"plan\.json: .*JSON"):
        apply(nn.Tanh(), tmp_path / "plan.json")


def test_a_plan_survives_its_file(tmp_path):
    plan = Plan(
        checkpoint=["a"], compile_memory_budget=0.5, precision="bf16", measured={"trial": 3}
    )
    (tmp_path / "plan.json").write_text(json.dumps(plan.to_dict()))
    loaded = Plan.load(tmp_path / "plan.json")
    assert (loaded, loaded.measured) == (plan, {"trial": 3})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "plan.json").write_bytes('{\r\n"checkpoint": ["é"]\r\n}\r\n'.encode(encoding))
    assert Plan.load(tmp_path / "plan.json") == Plan(checkpoint=["é"])


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "plan.json").write_text('{"checkpoint": ["a"], "checkpoint": ["b"]}')
    with pytest.raises(PlanError, match=r'plan\.json: "checkpoint" is given twice'):
        Plan.load(tmp_path / "plan.json")


def test_a_compiled_model_stays_compiled_for_many_kinds_of_input():
    class Telling(nn.Module):
        def forward(self, x, kind):
            return x + len(kind) * 0 + torch.compiler.is_compiling()

    model = Telling()
    with apply(model, {"compile": True, "compile_backend": "eager"}):
        assert all(model(torch.zeros(1), "a" * n).item() for n in range(1, 12))
