"""Which axis cross-entropy takes for the classes, and when there are none."""

import h5py
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import make_model, noise, save

IMAGE, TOKENS = (2, 4, 4, 4), (2, 4, 4)  # No axis can be told by its size.
CONV = {"w": noise(4, 4, 1, 1)}
LINEAR = {"w": noise(4, 4)}


def shape_of(name, *sizes):
    return f"{name} = Constant<value_ints = {list(sizes)}>()"


def build(nodes, shape, weights):
    return make_model(nodes, f"float{list(shape)} x", **weights)


def first_loss(steptune, model, x, target, *options):
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        data["inputs/x"], data["target"] = x, target
    once = ("--data", "data.h5", "--steps", 1, "--warmup", 0, "--json")
    return steptune("run", save(steptune, model), *once, *options).json()["losses"][0]


def cross_entropy(model, x, axis):
    """Labels, of which one is ignored, and their loss."""
    y = np.moveaxis(ReferenceEvaluator(model).run(None, {"x": x})[0], axis, -1).astype(float)
    labels = np.random.default_rng(1).integers(y.shape[-1], size=y.shape[:-1])
    each = np.log(np.exp(y).sum(-1)) - np.take_along_axis(y, labels[..., None], -1)[..., 0]
    labels.flat[0] = -100
    return labels, each[labels >= 0].mean()


@pytest.mark.parametrize(
    ("nodes", "shape", "weights", "axis"),
    [
        ("y = Conv(x, w)", IMAGE, CONV, 1),
        ("y = ConvTranspose(x, w)", IMAGE, CONV, 1),
        ("y = Conv(x, w)", TOKENS, {"w": noise(4, 4, 1)}, 1),
        ("c = Conv(x, w)  y = Transpose<perm = [0, 2, 3, 1]>(c)", IMAGE, CONV, 3),
        ("c = Conv(x, w)  r = Relu(c)  y = Add(r, x)", IMAGE, CONV, 1),
        (f"c = Conv(x, w)  {shape_of('s', 2, 4, 16)}  y = Reshape(c, s)", IMAGE, CONV, 1),
        (f"c = Conv(x, w)  {shape_of('s', 2, 4, 8, 8)}  y = Resize(c, , , s)", IMAGE, CONV, 1),
        ("y = MatMul(x, w)", TOKENS, LINEAR, 2),
        ("m = MatMul(x, w)  y = Transpose<perm = [0, 2, 1]>(m)", TOKENS, LINEAR, 1),
        ("y = MatMul(w, x)", TOKENS, LINEAR, 1),
        ("y = Conv(x, w)", (2, 4, 1, 1), CONV, 1),
    ],
    ids=range(11),
)
def test_the_graph_tells_the_axis(steptune, nodes, shape, weights, axis):
    model, x = build(nodes, shape, weights), noise(*shape, seed=2)
    assert steptune("inspect", save(steptune, model), "--json").json()["class_axis"] == axis
    labels, expected = cross_entropy(model, x, axis)
    assert first_loss(steptune, model, x, labels) == pytest.approx(expected, rel=1e-5)


def test_the_targets_shape_outranks_the_graph(steptune):
    model, x = build("y = Conv(x, w)", (2, 4, 5), {"w": noise(3, 4, 1)}), noise(2, 4, 5)
    labels, expected = cross_entropy(model, x, 2)
    assert first_loss(steptune, model, x, labels) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "m = MatMul(x, w)  y = MatMul(a, m)",
        "m = MatMul(x, w)  t = Transpose<perm = [0, 2, 1]>(m)  y = MatMul(t, a)",
        f"m = MatMul(x, w)  {shape_of('s', 2)}  u = Unsqueeze(m, s)  d = Mul(u, a)"
        f"  {shape_of('t', 3)}  y = ReduceSum<keepdims = 0>(d, t)",
    ],
    ids=["adjacency", "mixer", "prototypes"],
)
def test_what_follows_the_classifier_may_leave_the_axis_open(steptune, nodes):
    model = build(nodes, TOKENS, LINEAR | {"a": noise(4, 4, seed=1)})
    assert "--class-axis" in steptune("run", save(steptune, model)).expect(2).stderr


def test_the_bias_of_one_value_is_not_taken_for_a_buffer(steptune):
    model = build("m = MatMul(x, w)  y = Add(m, b)", TOKENS, {"w": noise(4, 1), "b": noise(1)})
    assert "warning" not in steptune("inspect", save(steptune, model)).expect().stderr


def test_one_score_for_each_choice_is_scored_over_the_choices(steptune):
    nodes = f"m = MatMul(x, w)  {shape_of('s', 2)}  y = Squeeze(m, s)"
    model, x = build(nodes, TOKENS, {"w": noise(4, 1)}), noise(*TOKENS)
    labels, expected = cross_entropy(model, x, 1)
    assert first_loss(steptune, model, x, labels) == pytest.approx(expected, rel=1e-5)


def test_ignored_labels_are_not_learnt_as_numbers(steptune):
    model, x = build("y = MatMul(x, w)", (2, 4), {"w": noise(4, 1)}), noise(2, 4)
    assert first_loss(steptune, model, x, [1, -100], "--loss", "mse") > 1000
    refusal = steptune("run", "model.onnx", "--data", "data.h5").expect(2).stderr
    assert "data.h5: /target holds -100" in refusal


def test_the_option_settles_what_nothing_tells(steptune):
    nodes = f"m = MatMul(x, w)  {shape_of('s', 2, 4, 4)}  y = Reshape(m, s)"
    model, x = build(nodes, (2, 4), {"w": noise(4, 16)}), noise(2, 4)
    assert "--class-axis" in steptune("run", save(steptune, model)).expect(2).stderr
    assert "--class-axis" in steptune("plan", "model.onnx").expect().stderr
    assert "no such axis" in steptune("run", "model.onnx", "--class-axis", 3).expect(2).stderr
    for axis in 1, -1:
        labels, expected = cross_entropy(model, x, axis)
        loss = first_loss(steptune, model, x, labels, "--class-axis", axis)
        assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("nodes", "shape", "weights"),
    [("y = MatMul(x, w)", (2, 4), LINEAR), ("y = Conv(x, w)", IMAGE, CONV)],
)
def test_labels_may_have_an_axis_of_one(steptune, nodes, shape, weights):
    model, x = build(nodes, shape, weights), noise(*shape)
    labels, expected = cross_entropy(model, x, 1)
    assert first_loss(steptune, model, x, labels[:, None]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("nodes", "shape", "weight"),
    [
        ("y = MatMul(x, w)", (2, 4), (4, 1)),
        ("y = MatMul(x, w)", (2, 4), (4,)),
        ("y = MatMul(x, w)", TOKENS, (4, 1)),
        (f"m = MatMul(x, w)  {shape_of('s', 1)}  y = Squeeze(m, s)", (2, 4), (4, 1)),
        ("y = Conv(x, w)", IMAGE, (1, 4, 1, 1)),
        (f"m = MatMul(x, w)  {shape_of('s', 2)}  y = Squeeze(m, s)", TOKENS, (4, 1)),
        (f"m = MatMul(x, w)  {shape_of('s', -1)}  y = Reshape(m, s)", TOKENS, (4, 1)),
        ("c = Conv(x, w)  y = DepthToSpace<blocksize = 2>(c)", IMAGE, (4, 4, 1, 1)),
    ],
    ids=range(8),
)
def test_one_value_gets_the_squared_error(steptune, nodes, shape, weight):
    model, x = build(nodes, shape, {"w": noise(*weight)}), noise(*shape, seed=2)
    assert steptune("inspect", save(steptune, model), "--json").json()["loss"] == "mse"
    y = ReferenceEvaluator(model).run(None, {"x": x})[0].squeeze()
    for target in noise(*y.shape, seed=3), np.arange(y.size).reshape(y.shape) % 2:
        expected = np.mean((y - target) ** 2)
        assert first_loss(steptune, model, x, target) == pytest.approx(expected, rel=1e-5)
    assert "always be 0" in steptune("run", "model.onnx", "--loss=cross_entropy").expect(2).stderr
