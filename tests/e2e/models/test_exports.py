"""What is said of an export. The models are the traces that PyTorch's exporters leave."""

import numpy as np
import pytest
from helpers import only
from onnx import helper
from onnx_models import make_model, noise, save, step

IMAGE = "float[2, 3, 4, 4] x"
BY_US = "steptune.torch.export"
BY_LEGACY = "training=torch.onnx.TrainingMode.TRAINING"
BY_DYNAMO = "dynamo=True, optimize=False"
NORM = {name: np.ones(3, np.float32) for name in ("scale", "bias", "mean", "variance")}


def by_dynamo(model, parameters, buffers=(), modules=(), folded=None, unmarked=()):
    graph, kinds = model.graph, dict.fromkeys(parameters, "PARAMETER")
    kinds |= dict.fromkeys(buffers, "BUFFER")
    signature = "\n".join(f"p: {kind} target='{name}'" for name, kind in kinds.items())
    graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature", value=signature
    )
    for name in (tensor.name for tensor in graph.initializer if tensor.name not in unmarked):
        graph.value_info.append(helper.make_tensor_value_info(name, 1, None))
        notes = graph.value_info[-1].metadata_props
        if name in kinds:
            notes.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kinds[name])
        elif name in (folded or {}):
            notes.add(key="pkg.onnxscript.optimizer.folded_from", value=str(folded[name]))
    for node, module in zip(graph.node, modules, strict=False):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", module, "op"]))
    return model


def inference_norm():
    return make_model("y = BatchNormalization(x, scale, bias, mean, variance)", IMAGE, **NORM)


def legacy_folded_norm():
    weights = {"onnx::Conv_1": noise(3, 3, 1, 1), "onnx::Conv_2": noise(3)}
    return make_model('y = Conv(x, "onnx::Conv_1", "onnx::Conv_2")', IMAGE, **weights)


def dynamo_folded_norm():
    model = make_model("y = Conv(x, w, w_bias)", IMAGE, w=noise(3, 3, 1, 1), w_bias=noise(3))
    buffers = ["n.running_var"]
    return by_dynamo(model, ["w", "n.weight"], buffers, ["n"], unmarked=["w", "w_bias"])


def head(matrix, name="onnx::MatMul_1"):
    return make_model(f'e = Gather(w, x)  y = MatMul(e, "{name}")', "int64[2] x", **{name: matrix})


def legacy_untied():
    return head(noise(4, 3).T)


def dynamo_untied():
    return by_dynamo(head(noise(4, 3).T, "val_1"), ["w"], folded={"val_1": ["w"]})


def dynamo_folded_table():
    model = make_model("y = Add(x, w)", "float[4, 3] x")
    return by_dynamo(model, ["table"], folded={"w": ["arange", "table"]})


def shared_bias(more=""):
    model = make_model(f'h = Add(x, "a.bias")  y = Add(h, "a.bias") {more}', **{"a.bias": noise(4)})
    return by_dynamo(model, ["a.bias", "b.bias", "idle.bias"], modules=["a", "b"])


@pytest.mark.parametrize(
    ("build", "finding", "recipe"),
    [
        (legacy_folded_norm, "batch norm was folded", BY_LEGACY),
        (dynamo_folded_norm, "batch norm was folded", BY_LEGACY),
        (legacy_untied, 'untied ("w")', BY_DYNAMO),
        (dynamo_untied, 'untied ("w")', BY_DYNAMO),
        (dynamo_folded_table, 'folded into other tensors ("table")', BY_DYNAMO),
        (shared_bias, 'merged with equal ones or folded away ("b.bias")', BY_DYNAMO),
    ],
)
def test_a_changed_export_is_refused_with_the_recipe(steptune, build, finding, recipe):
    message = steptune("run", save(steptune, build()), "--steps", 1).expect(2).stderr
    assert message.startswith("steptune: model.onnx: ")
    assert message.count("export with") == 1
    places = [message.index(text) for text in (finding, BY_US, recipe, "--as-exported")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    "command",
    [("run", "--save-weights", "out.h5"), ("tune", "-o", "out.h5", "--search", "exhaustive")],
    ids=["run", "tune"],
)
def test_a_changed_export_is_trained_only_as_exported(steptune, tmp_path, command):
    arguments = (*command, save(steptune, legacy_untied()), *only(), "--steps", 1)
    assert 'untied ("w")' in steptune(*arguments).expect(2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert steptune(*arguments, "--as-exported").expect(0).stderr.count('untied ("w")') == 1
    assert (tmp_path / "out.h5").exists()


@pytest.mark.parametrize(
    ("for_all", "for_it", "status"),
    [
        ("", "", 2),
        ("as_exported: true", "", 0),
        ("", ", as_exported: true", 0),
        ("as_exported: true", ", as_exported: false", 2),
    ],
)
def test_a_suite_says_which_models_to_take_as_exported(steptune, tmp_path, for_all, for_it, status):
    model = save(steptune, legacy_untied())
    suite = f"{for_all}\nworkloads: ['mlp:width=8', {{model: {model}{for_it}}}]"
    (tmp_path / "suite.yaml").write_text(suite)
    done = steptune("tune", "suite.yaml", "-o", "run.h5", *only(), "--steps", 1).expect(status)
    assert 'untied ("w")' in done.stderr
    assert (tmp_path / "run.h5").exists() == (status == 0)


@pytest.mark.parametrize("command", ["inspect", "plan"])
def test_commands_that_train_nothing_warn_of_a_changed_export(steptune, command):
    message = steptune(command, save(steptune, legacy_untied())).expect(0).stderr
    assert 'untied ("w")' in message
    assert "--as-exported" in message


def test_batch_norm_in_inference_mode_is_only_a_warning(steptune):
    message = steptune("run", save(steptune, inference_norm()), "--steps", 1).expect(0).stderr
    (warning,) = (line for line in message.splitlines() if "warning" in line)
    assert "inference mode" in warning
    assert warning.index(BY_US) < warning.index(BY_LEGACY)


def with_unmarked(nodes, value):
    model = make_model(f"{nodes}  y = MatMul(h, w)", t=np.float32(value))
    model.producer_name = "pytorch"
    return model


@pytest.mark.parametrize(
    ("nodes", "value", "apply"),
    [("h = Sub(x, t)", noise(4), np.subtract), ("h = Add(x, t)", np.tri(2, 4), np.add)],
    ids=["input mean", "mask"],
)
def test_what_looks_like_a_buffer_is_not_trained_unasked(steptune, nodes, value, apply):
    model, x, target = with_unmarked(nodes, value), noise(2, 4, seed=1), noise(2, 3, seed=2)
    message = steptune("run", save(steptune, model), "--steps", 1).expect(2).stderr
    assert 'like a buffer would be trained ("t")' in message
    assert "warning" not in steptune("inspect", "model.onnx", "--freeze", "t").expect(0).stderr

    _, gradients = step(steptune, model, x, target, "--freeze", "t")
    h = apply(x, value)
    assert set(gradients) == {"w"}
    np.testing.assert_allclose(gradients["w"], h.T @ (h @ noise(4, 3) - target) / 3, atol=1e-5)
    assert set(step(steptune, model, x, target, "--as-exported")[1]) == {"t", "w"}


@pytest.mark.parametrize("table", [noise(2, 4), np.zeros((2, 4))], ids=["random", "zeros"])
def test_a_learnt_table_of_positions_is_trained(steptune, table):
    model = with_unmarked("h = Add(x, t)", table)
    assert set(step(steptune, model, noise(2, 4), noise(2, 3))[1]) == {"t", "w"}


@pytest.mark.parametrize(
    ("name", "status"),
    [("fc.weight", 0), ("fc.parametrizations.weight.original1", 0), ("fc.weights_mask", 2)],
)
def test_a_weight_that_is_normalised_before_use_is_known_by_its_name(steptune, name, status):
    nodes = f'n = ReduceL2("{name}")  v = Div("{name}", n)  y = MatMul(x, v)'
    model = make_model(nodes, **{name: noise(4, 3)})
    model.producer_name = "pytorch"
    steptune("run", save(steptune, model), "--steps", 1).expect(status)


def test_safe_exports_get_no_warning(steptune, cases):
    tied = shared_bias("c = Constant<value_int = 1>()")
    scaled = make_model('y = Mul(x, "onnx::Mul_1")', IMAGE, **{"onnx::Mul_1": noise(3, 1, 1)})
    for model in tied, scaled, head(noise(3, 4, seed=1)):
        assert "warning" not in steptune("inspect", save(steptune, model)).expect(0).stderr
    for name in "causal", "mlp", "resnet-legacy":
        assert "warning" not in steptune("inspect", cases / name / "model.onnx").expect(0).stderr


def test_a_convolution_that_took_in_a_batch_norm_is_trained_with_one_warning(steptune):
    model = save(steptune, dynamo_folded_norm())
    parameters = steptune("inspect", model, "--json").json()["parameters"]
    assert {row["name"] for row in parameters} == {"w", "w_bias"}
    done = steptune("run", model, "--steps", 1, "--as-exported").expect(0)
    assert done.stderr.count("export with") == 1


def test_each_untrained_tensor_has_its_reason(steptune):
    nodes = """n = BatchNormalization(x, scale, bias, mean, variance)  s = Sign(gate)
               y = Sum(n, s, mask, offset)"""
    model = make_model(nodes, IMAGE, **NORM, gate=noise(4), mask=noise(4), offset=noise(4))
    model = save(steptune, by_dynamo(model, ["scale", "bias", "gate", "w"], ["mask"]))
    report = steptune("inspect", model, "--json", "--freeze", "bias").json()
    assert [row["name"] for row in report["parameters"]] == ["scale"]
    assert {row["name"]: row["reason"] for row in report["untrained"]} == {
        "bias": "frozen",
        "gate": "no_gradient",
        "w": "unused",
        "mean": "running_statistic",
        "variance": "running_statistic",
        "mask": "buffer",
        "offset": "constant",
    }


def test_hundreds_of_parameters_take_a_few_rows(steptune):
    model = "gpt:layers=40,width=16,heads=2,seq=8,batch=2,vocab=32"
    text = steptune("inspect", model, "--freeze", "*.bias").expect(0).stdout
    assert "blocks.*." in text
    assert "40 x [16]" in text
    assert "frozen by --freeze" in text
