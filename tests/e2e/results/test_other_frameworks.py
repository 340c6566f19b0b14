"""`export --to pytorch`, `tensorflow` and `burn`, as far as they go without those frameworks."""

import ast
import json
import shutil
import sys
import tomllib
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import FORMAT_1, only
from onnx_models import make_model, noise, save

STORED = FORMAT_1 / "run.h5"
GPT = "gpt:layers=4,width=16,heads=2,seq=32,batch=2,vocab=32"
RESNET = "resnet18:batch=2,size=32,classes=4"
BLOCKS = [f"blocks.{n}" for n in range(4)]
ODD = "a\"b'''\nraise SystemExit\r*/ </script> coding: x 層\U0001f600\u2028\u202e %s\\"


@pytest.fixture
def store(tmp_path):
    """Makes a results file without a budget, whose trial 1, the best, has this plan."""

    def make(plan, name=None, **settings):
        path = shutil.copyfile(STORED, tmp_path / "run.h5")
        with h5py.File(path, "r+") as file:
            file["plans/1"][()] = json.dumps(plan)
            stored = json.loads(file.attrs["settings"])
            stored["workloads"][0]["budgets"] = ["default"]
            file.attrs["settings"] = json.dumps(stored | settings)
            if name:
                file["trials/workload"][1] = name
                file["ranks/host"][:] = name
        return path

    return make


def export(steptune, path, target, *options):
    return steptune("export", path, "--to", target, "--trial", 1, "--json", *options).json()


def tuned(steptune, target, *options, model=GPT, **knobs):
    steptune("tune", model, *only(**knobs), *options, "-o", "run.h5", "--steps", 1).expect()
    return steptune("export", "run.h5", "--to", target, "--json").json()


def lists(plan):
    return [plan[key] for key in ("checkpoint", "selective", "offload")]


def notes(document):
    return "\n".join(document["not_carried_over"])


def execute(snippet):
    """Runs it with stand-ins for the frameworks, and returns its variables."""
    proto = "tensorflow.core.protobuf.rewriter_config_pb2"
    modules = {
        name: mock.MagicMock() for name in ("steptune", "steptune.torch", "tensorflow", proto)
    }
    variables = {"model": None, "optimizer": None, "loader": []}
    with mock.patch.dict(sys.modules, modules):
        exec(compile(snippet.encode(), "snippet", "exec"), variables)
    return variables


@pytest.mark.parametrize(
    ("knobs", "options", "expected"),
    [
        ({}, (), [[], [], []]),
        ({"checkpoint": "block", "microbatches": "2"}, (), [BLOCKS, [], []]),
        ({"checkpoint": "balanced"}, (), [[], BLOCKS, []]),
        ({"mem_opt": "manual"}, ("--recompute", "blocks.2"), [["blocks.2"], [], []]),
        ({"mem_opt": "manual"}, ("--swap", "blocks.1"), [[], [], ["blocks.1"]]),
    ],
)
def test_decisions_become_lists_of_modules(steptune, knobs, options, expected):
    plan = tuned(steptune, "pytorch", *options, **knobs)
    assert lists(plan) == expected
    assert plan["microbatches"] == int(knobs.get("microbatches", 1))
    assert plan["compile"] is False
    assert "torch.compile" in notes(plan)
    assert (plan["measured"]["runner"], plan["measured"]["device"]) == ("steptune", "cpu")


def test_the_blocks_of_resnet18_have_torchvisions_names(steptune, tmp_path):
    steptune(
        "plan", "resnet18:batch=2,size=32", "--set", "checkpoint=block", "-o", "p.json"
    ).expect()
    blocks = json.loads((tmp_path / "p.json").read_text())["by_module"]["blocks"]
    assert [b["module"] for b in blocks] == [f"layer{s}.{n}" for s in "1234" for n in "01"]
    # Two 3 x 3 convolutions of 64 channels, on 2 images of 8 x 8.
    assert blocks[0]["expensive_recomputed_flops"] == 2 * (2 * 9 * 64 * 64) * (2 * 8 * 8)


def summary(*recomputed_percent, name="h"):
    blocks = [
        {"module": f"{name}.{n}", "expensive_flops": 100, "expensive_recomputed_flops": percent}
        for n, percent in enumerate(recomputed_percent)
    ]
    elsewhere = {"swapped_bytes": 3 << 20}
    return {"format": "steptune-plan", "by_module": {"blocks": blocks, "elsewhere": elsewhere}}


def test_parts_of_many_blocks_add_up_to_whole_ones(steptune, store):
    plan = export(steptune, store(summary(*[20] * 10, 100, 0)), "pytorch")
    assert plan["checkpoint"] == ["h.1", "h.6", "h.10"]
    assert "h.11" not in plan["selective"]
    assert "h.8, h.9." in notes(plan)
    assert "3.00 MiB are swapped" in notes(plan)


def test_an_outside_runners_plan_says_what_is_unknown(steptune, store):
    printed = steptune("export", store({"format": "theirs"}), "--to", "pytorch")
    plan = printed.json()
    assert lists(plan) == [[], [], []]
    assert "checkpoint=block" in notes(plan)
    assert "unknown" in notes(plan)
    assert printed.stderr == plan["snippet"]


@pytest.mark.parametrize(
    ("workload", "is_kept"),
    [
        ({"listed": ["optimizer_in_backward"], "searched": ["false", "true"]}, True),
        ({"listed": ["checkpoint"], "searched": ["false", "true"]}, False),
        ({"searched": ["false", "true"]}, False),
        ({"searched": ["true"]}, True),
    ],
)
def test_stepping_in_backward_is_exported_only_if_it_was_listed(steptune, store, workload, is_kept):
    workload |= {"name": "net", "knobs": {"optimizer_in_backward": workload["searched"]}}
    stored = {"format": "steptune-pytorch-plan", "optimizer_in_backward": True}
    plan = export(steptune, store(stored, "net", workloads=[workload]), "pytorch")
    assert plan["optimizer_in_backward"] == is_kept
    assert any("did not list it" in note for note in plan["not_carried_over"]) != is_kept


def test_a_default_search_carries_no_stepping_in_backward_over(steptune):
    knobs = [word for word in only(optimizer_in_backward="false") if word != "--set"]
    settings = [word for knob in knobs if "optimizer" not in knob for word in ("--set", knob)]
    options = ("--objective", "memory", "--steps", 1, "-o", "run.h5", "--json")
    (best,) = steptune("tune", "mlp", *settings, *options).json()["best"]
    plan = steptune("export", "run.h5", "--to", "pytorch").json()
    assert best["candidate"]["optimizer_in_backward"] and not plan["optimizer_in_backward"]


def test_a_plan_that_pytorch_ran_is_kept_as_it_is(steptune, store):
    stored = {"format": "steptune-pytorch-plan", "offload": [""], "compile_memory_budget": 0.3}
    plan = export(steptune, store(stored, runner="pytorch"), "pytorch")
    assert stored.items() <= plan.items()
    assert execute(plan["snippet"])["plan"] == stored
    assert plan["not_carried_over"] == []
    assert plan["measured"]["runner"] == "pytorch"


def test_graphs_stay_in_the_file_and_out_of_the_snippet(steptune, store):
    stored = {"format": "steptune-pytorch-plan", "format_version": 4, "chunked_loss": "head"}
    stored |= {"checkpoint": [], "graphs": {"blocks.0": {"kept": list(range(7000, 7500))}}}
    path = store(stored, "net", workloads=[{"name": "net", "listed": ["precision"]}])
    plan = export(steptune, path, "pytorch")
    assert stored.items() <= plan.items()
    assert "7000" not in plan["snippet"]
    apply = execute(plan["snippet"])["steptune"].torch.apply
    apply.assert_called_once_with(None, "plan.json", optimizer=None)
    assert "`graphs`" in notes(export(steptune, path, "tensorflow"))
    assert export(steptune, path, "burn")["checkpoint_strategy"] == "BalancedCheckpointing"


def test_what_apply_cannot_do_is_left_out(steptune):
    lossy = {"pruning": "0.5", "pruning_pattern": "channel"}
    steptune("tune", "mlp", *only(**lossy), "-o", "run.h5", "--steps", 1, "--quality-steps", 1)
    plan = steptune("export", "run.h5", "--to", "pytorch", "--trial", 0).json()
    assert plan["pruning"] == 0
    assert "pruning_pattern=channel" in notes(plan)


def test_tensorflow_gets_the_rewriter_config(steptune):
    knobs = {"checkpoint": "block", "mem_opt": "5", "operator_fusion": "false", "microbatches": "2"}
    document = tuned(steptune, "tensorflow", **knobs)
    assert document["rewriter_config"] == {
        "memory_optimization": "RECOMPUTATION_HEURISTICS",
        "remapping": "OFF",
        "constant_folding": "ON",
        "arithmetic_optimization": "ON",
        "common_subgraph_elimination": "ON",
    }
    assert f"tf.recompute_grad: {', '.join(BLOCKS)}." in notes(document)
    assert "microbatches=2" in notes(document)
    assert "pruning" not in notes(document)
    config = execute(steptune("export", "run.h5", "--to", "tensorflow").expect().stdout)
    constants = config["RewriterConfig"]
    expected = {k: getattr(constants, v) for k, v in document["rewriter_config"].items()}
    constants.assert_called_once_with(**expected)


def recommended(document):
    """The modules that the notes list for tf.recompute_grad, and those that they warn of."""
    lines = [note for note in document["not_carried_over"] if "cannot checkpoint" in note]
    listed = [(note, note.rpartition(": ")[2].removesuffix(".").split(", ")) for note in lines]
    return [
        [name for note, names in listed if word in note for name in names]
        for word in ("recompute_grad", "dropout")
    ]


@pytest.mark.parametrize(
    ("model", "fusion"),
    [(f"{GPT},dropout=0.1", "true"), (f"{GPT},dropout=0.1", "false"), (RESNET, "true")],
)
def test_tensorflow_is_not_told_to_rerun_dropout_or_batch_norm(steptune, model, fusion):
    document = tuned(
        steptune, "tensorflow", model=model, checkpoint="block", operator_fusion=fusion
    )
    assert "recompute_grad" not in document["snippet"]
    whole = steptune("export", "run.h5", "--to", "pytorch").json()["checkpoint"]
    assert whole and recommended(document) == [[], whole]


@pytest.mark.parametrize(
    "draw",
    ["Dropout(t1, half, yes)", "RandomUniformLike(t1)", "BatchNormalization(t1, v, v, m, m)"],
)
def test_side_effects_in_a_submodule_count_for_that_block_alone(steptune, draw):
    nodes, weights = [], {"v": noise(4), "m": np.ones(4, "f4")}
    for n in range(3):
        weights |= {f"h.{n}.{name}": noise(4, 4, seed=n) for name in ("up", "down")}
        nodes += [
            (f"h.{n}/up", f'u{n} = MatMul({f"x{n}" if n else "x"}, "h.{n}.up")'),
            (f"h.{n}/act", f"t{n} = Tanh(u{n})"),
            (f"h.{n}/inner/noise", f"r{n} = {draw if n == 1 else f'Sin(t{n})'}"),
            (f"h.{n}/inner", f"m{n} = Mul(t{n}, r{n})"),
            (f"h.{n}/down", f'{f"x{n + 1}" if n < 2 else "y"} = MatMul(m{n}, "h.{n}.down")'),
        ]
    model = make_model(
        " ".join(text for _, text in nodes), half=np.float32(0.5), yes=True, **weights
    )
    for node, (path, _) in zip(model.graph.node, nodes, strict=True):
        node.name = f"/{path}/{node.op_type}"
    marks = ("--recompute", "h.*")
    document = tuned(steptune, "tensorflow", *marks, model=save(steptune, model), mem_opt="manual")
    assert recommended(document) == [["h.0", "h.2"], ["h.1"]]


@pytest.mark.parametrize(
    "plan", [summary(100), {"format": "steptune-pytorch-plan", "checkpoint": ["h.0"]}]
)
def test_tensorflow_is_told_where_the_plan_cannot_say_what_a_module_holds(steptune, store, plan):
    document = export(steptune, store(plan), "tensorflow")
    assert recommended(document) == [[], ["h.0"]]
    assert "do not say whether" in notes(document)


def test_burn_gets_the_strategy_and_the_log_level(steptune):
    plain = steptune("export", STORED, "--to", "burn", "--trial", 0).expect().stdout
    assert "Autodiff<B, NoCheckpointing>" in plain
    assert 'level = "disabled"' in plain
    document = export(steptune, STORED, "burn", "--log-level", "medium")
    assert document["checkpoint_strategy"] == "BalancedCheckpointing"
    assert tomllib.loads(document["burn_toml"])["autodiff"]["logger"]["level"] == "medium"
    assert "checkpoint=block" in notes(document)


@pytest.mark.parametrize("target", ["pytorch", "tensorflow", "burn"])
def test_names_stay_text(steptune, store, target):
    def snippet_for(name):
        path = store(summary(100, 50, name=name), name, device_name=name, runner=name)
        document = export(steptune, path, target)
        for key in ("workload", "host", "device_name", "runner"):
            assert document["measured"][key] == name
        return document["snippet"]

    def code(snippet):
        return [line for line in snippet.splitlines() if not line.startswith("//")]

    odd, plain = snippet_for(ODD), snippet_for("plain")
    assert "層" in odd
    assert not any(text in odd for text in ("</script>", "*/", "\u202e"))
    if target == "pytorch":
        assert execute(odd)["plan"]["checkpoint"] == [f"{ODD}.0", f"{ODD}.1"]
    elif target == "tensorflow":
        assert ast.dump(ast.parse(odd.encode())) == ast.dump(ast.parse(plain))
    else:
        assert code(odd) == code(plain)
