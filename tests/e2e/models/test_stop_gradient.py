"""The mark steptune.StopGradient, written by hand, against gradients worked out in NumPy."""

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import only
from onnx_models import make_model, noise, refusal, save, step, trained

STOP = """<domain: "steptune", opset_import: ["" : 20]>
          StopGradient (x) => (y) { y = Identity(x) }"""

# The second product reads the weight that the first one trains.
GATED = """h = MatMul(x, w) s = steptune.StopGradient(h) g = Mul(h, s)
           v = steptune.StopGradient(w) y = MatMul(g, v)"""
X, W, TARGET = noise(4, 4, seed=1), noise(4, 4), noise(4, 4, seed=2)


def marked(nodes, **weights):
    model = make_model(nodes, "float[4, 4] x", functions=STOP, **({"w": W} | weights))
    model.opset_import.add(domain="steptune", version=1)
    return model


def gradient_of_gated(w):
    h = X @ w
    dy = 2 * (h * h @ w - TARGET) / TARGET.size
    return X.T @ (dy @ w.T * h)


@pytest.mark.parametrize(
    "knobs",
    [
        {},
        {"operator_fusion": "false", "constant_folding": "false", "graph_optimization": "false"},
        {"checkpoint": "balanced"},
        {"checkpoint": "sqrt"},
        {"microbatches": "2"},
    ],
    ids=str,
)
def test_no_gradient_passes_the_mark(steptune, knobs):
    _, found = step(steptune, marked(GATED), X, TARGET, *only(**knobs))
    np.testing.assert_allclose(found["w"], gradient_of_gated(W), rtol=1e-4, atol=1e-5)


def test_no_gradient_passes_the_mark_on_cuda(steptune, standin, monkeypatch):
    for name, value in standin().items():
        monkeypatch.setenv(name, value)
    _, found = step(steptune, marked(GATED), X, TARGET, "--device", "cuda")
    np.testing.assert_allclose(found["w"], gradient_of_gated(W), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("in_backward", ["false", "true"])
def test_a_stopped_weight_follows_its_updates(steptune, in_backward):
    step(steptune, marked(GATED), X, TARGET)
    options = ("--data", "data.h5", "--loss", "mse", "--optimizer", "sgd", "--lr", 0.01)
    steptune(
        "run", "model.onnx", *options, "--warmup", 0, "--steps", 3, "--save-weights", "w.h5",
        *only(optimizer_in_backward=in_backward),
    ).expect()  # fmt: skip
    w = W
    for _ in range(3):
        w = w - 0.01 * gradient_of_gated(w)
    with h5py.File(steptune.folder / "w.h5") as file:
        np.testing.assert_allclose(file["weights/w"], w, rtol=1e-4, atol=1e-5)


def test_an_early_update_waits_for_whatever_reads_the_stopped_weight(steptune):
    # The gradient of w is complete before that of u, which needs the old w.
    nodes = "h = MatMul(x, u) v = steptune.StopGradient(w) g = MatMul(h, v) y = MatMul(g, w)"
    u = noise(4, 4, seed=3)
    step(steptune, marked(nodes, u=u), X, TARGET)
    steptune(
        "run", "model.onnx", "--data", "data.h5", "--loss", "mse", "--optimizer", "sgd",
        "--lr", 0.01, "--warmup", 0, "--steps", 1, "--save-weights", "w.h5",
        *only(optimizer_in_backward="true"),
    ).expect()  # fmt: skip
    dy = 2 * (X @ u @ W @ W - TARGET) / TARGET.size
    with h5py.File(steptune.folder / "w.h5") as file:
        np.testing.assert_allclose(file["weights/u"], u - 0.01 * X.T @ dy @ W.T @ W.T, atol=1e-5)


def test_other_readers_see_an_identity():
    model = marked(GATED)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [4, 4]))
    onnx.checker.check_model(model, full_check=True)
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(y, (X @ W) ** 2 @ W, rtol=1e-4, atol=1e-5)


def test_a_weight_behind_the_mark_is_not_trained(steptune):
    model = marked("t = MatMul(x, u) s = steptune.StopGradient(t) y = MatMul(s, w)", u=W.T)
    assert trained(steptune, model)[0] == {"w"}


def test_the_mark_costs_nothing(steptune):
    def plan(mark):
        model = marked(f"t = Tanh(x) s = {mark}(t) y = MatMul(s, w)")
        found = steptune("plan", save(steptune, model), *only(), "--json").json()
        return found["flops"], found["planned_peak_bytes"], found["predicted_memory_ms"]

    assert plan("steptune.StopGradient") == plan("Identity")


@pytest.mark.parametrize("pattern", ["2:4", "channel"])
def test_pruning_sees_through_the_mark(steptune, pattern):
    def sparsity(mark):
        nodes = f"h = MatMul(x, w) s = {mark}(h) g = Mul(h, s) y = MatMul(g, v)"
        model = save(steptune, marked(nodes, v=W.T))
        knobs = only(pruning="0.5", pruning_pattern=pattern)
        return steptune("plan", model, *knobs, "--json").json()["sparsity"]

    assert sparsity("steptune.StopGradient") == sparsity("Identity") > 0


@pytest.mark.parametrize("operator", ["NonZero", "Unique"])
def test_a_data_dependent_shape_points_to_pytorch(steptune, operator):
    nodes = f"c = Greater(x, zero) n = {operator}(c) f = Cast<to = 1>(n) y = Mul(f, w)"
    model = make_model(nodes, w=np.float32(1), zero=np.float32(0))
    assert "steptune tune --torch" in refusal(steptune, model)


@pytest.mark.parametrize("decider", ["x", "w"])
def test_a_data_dependent_branch_points_to_pytorch(steptune, decider):
    nodes = f"""s = ReduceSum<keepdims = 0>({decider}) c = Greater(s, zero) h = Mul(x, w)
                y = If(c) <then_branch = yes () => (a) {{ a = Sin(h) }},
                           else_branch = no () => (b) {{ b = Cos(h) }}>"""
    model = make_model(nodes, w=np.float32(1), zero=np.float32(0))
    assert "steptune tune --torch" in refusal(steptune, model)
