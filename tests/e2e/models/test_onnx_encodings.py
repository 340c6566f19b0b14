"""One model in many encodings. Python's protobuf says which of them mean the same."""

import shutil

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import make_model, noise, refusal, save, step
from respelling import BYTES, FIXED32, GROUP, GROUP_END, VARINT, Speller

from check_cases import read_step

PLAIN = Speller()
X, TARGET = noise(2, 4, seed=1), noise(2, 3, seed=2)


def listed(array, name=""):
    """A tensor with its elements in float_data, int32_data or the like."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor(name, kind, array.shape, array.flatten())


def list_every_other_tensor(model):
    constants = [each.t for node in model.graph.node for each in node.attribute if each.t.raw_data]
    for tensor in [*model.graph.initializer, *constants][::2]:
        if tensor.data_location != TensorProto.EXTERNAL:
            tensor.CopyFrom(listed(numpy_helper.to_array(tensor), tensor.name))
    return model


def respelled(model, seed):
    content = Speller(seed, boldness=(0.2, 0.5, 0.8)[seed % 3]).message(model)
    decoded = onnx.ModelProto.FromString(content)
    decoded.DiscardUnknownFields()
    assert decoded == model
    return content


def assert_same_step(found, expected):
    assert found[0] == expected[0]
    assert found[1].keys() == expected[1].keys()
    for name, gradient in expected[1].items():
        np.testing.assert_array_equal(found[1][name], gradient, name)


@pytest.mark.parametrize("name", ["causal", "mlp-external", "resnet-legacy", "gpt2-dynamic-legacy"])
def test_an_export_trains_alike_in_every_encoding(steptune, cases, name):
    shutil.copytree(cases / name, steptune.folder, dirs_exist_ok=True)
    model = onnx.load(cases / name / "model.onnx", load_external_data=False)
    options = ["--data", "reference.h5", "--steps", 1, "--warmup", 0, "--threads", 1]
    if "dynamic" in name:
        with h5py.File(cases / name / "reference.h5") as data:
            batch, length = data["inputs/input_ids"].shape
        options += ["--dim", f"batch={batch}", "--dim", f"seq={length}"]

    def train(content, saved):
        steptune("run", save(steptune, content), *options, "--save-gradients", saved).expect(0)
        return read_step(steptune.folder / saved)

    expected = train(model, "plain.h5")
    list_every_other_tensor(model)
    for seed in range(3):
        assert_same_step(train(respelled(model, seed), f"{seed}.h5"), expected)


def model_of_every_field():
    """Has a list of each type, attributes of each kind, a subgraph and a function."""
    numbers = np.array([-100, 7, -1])
    types = ["float64", "float16", "bool"]
    types += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    arrays = {f"a_{t}": (abs(numbers) if t[0] == "u" else numbers).astype(t) for t in types}
    casts = " ".join(f"f{name} = Cast<to = 1>({name})" for name in arrays)
    nodes = f"""{casts} sum = Sum({", ".join(f"f{name}" for name in arrays)})
        reals = Constant<value_floats = [0.5, -1.5, 2.0]>()
        shape = Constant<value_ints = [-1, 3]>()
        yes = Constant<value = bool {{1}}>()
        h = If(yes) <
            then_branch = a () => (float[2, 3] p) {{ q = MatMul(x, w) p = Mul(q, sum) }},
            else_branch = b () => (float[2, 3] r) {{ r = MatMul(x, w) }}>
        g = my.Scale<factor = 0.25>(h)  s = Mul(g, reals)  t = Reshape(s, shape)
        rows = Constant<value_ints = [4999, 1366]>()  picked = Gather(long, rows)
        u = Gelu<approximate = "tanh">(picked)  y = Add(t, u)"""
    function = """<domain: "my", opset_import: ["" : 20]>
        Scale <factor> (a) => (b) { k = Constant<value_float: float = @factor>() b = Mul(a, k) }"""
    model = make_model(nodes, functions=function)
    arrays["long"] = noise(5000, 3)
    model.graph.initializer.extend(listed(array, name) for name, array in arrays.items())
    return model


@pytest.mark.parametrize("seed", range(12))
def test_every_field_means_the_same_in_every_encoding(steptune, seed):
    model = model_of_every_field()
    expected = step(steptune, model, X, TARGET)
    (output,) = ReferenceEvaluator(model).run(None, {"x": X})
    assert expected[0] == pytest.approx(np.mean((output - TARGET) ** 2), rel=1e-5)
    assert_same_step(step(steptune, respelled(model, seed), X, TARGET), expected)


def with_initializer(encoded):
    """A file whose `w` is given in a second piece of the graph, after the rest of the model."""
    model = make_model()
    del model.graph.initializer[:]
    return model.SerializeToString() + PLAIN.field(7, BYTES, PLAIN.field(5, BYTES, encoded))


def test_raw_data_is_taken_before_a_list(steptune):
    tensor = listed(noise(4, 3, seed=5), "w")
    tensor.raw_data = noise(4, 3).tobytes()
    loss, _ = step(steptune, with_initializer(tensor.SerializeToString()), X, TARGET)
    assert loss == pytest.approx(np.mean((X @ numpy_helper.to_array(tensor) - TARGET) ** 2))


def test_a_model_may_start_like_a_pickle(steptune):
    content = PLAIN.field(32, VARINT, b"\x00") + make_model().SerializeToString()
    assert content.startswith(b"\x80\x02")
    assert onnx.ModelProto.FromString(content).graph.node
    steptune("inspect", save(steptune, content)).expect(0)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (PLAIN.field(4, FIXED32, bytes(4)), "has 13 elements, but float [4, 3] takes 12"),
        (PLAIN.field(4, BYTES, bytes(3)), "past the end"),
        (PLAIN.field(99, GROUP), "past the end"),
        (PLAIN.field(99, GROUP) + PLAIN.field(98, GROUP_END), "has not begun"),
        (PLAIN.field(99, GROUP) * 100_000, "limit of 100"),
    ],
    ids=range(5),
)
def test_a_damaged_tensor_is_refused(steptune, ending, cause):
    content = with_initializer(listed(noise(4, 3), "w").SerializeToString() + ending)
    assert cause in refusal(steptune, content)
