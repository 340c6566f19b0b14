"""ONNX models as users bring them: what is trained, what is computed, and what is refused."""

import json
import os
import re
import zipfile

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import LINEAR, make_model, noise, refusal, save, step, trained


def assert_computes(steptune, model, x, expected):
    loss, _ = step(steptune, model, x, expected)
    assert loss < 1e-9 * np.mean(np.square(expected))


def store_outside(model, **entries):
    """Turns w into external data, and returns its bytes."""
    tensor = model.graph.initializer[0]
    content = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return content


@pytest.mark.parametrize("form", ["raw", "typed", "external"])
@pytest.mark.parametrize("element", ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"])
def test_weights_are_read_in_every_float_encoding(steptune, element, form):
    raw = form != "typed"
    element = getattr(onnx.TensorProto, element)
    w, x = noise(4, 3).astype(helper.tensor_dtype_to_np_dtype(element)), noise(2, 4, seed=1)
    model = make_model("v = Cast<to = 1>(w) y = MatMul(x, v)")
    stored = helper.make_tensor("w", element, w.shape, w.tobytes() if raw else w.ravel(), raw)
    model.graph.initializer[0].CopyFrom(stored)
    if form == "external":
        # Beyond what 32 bits can address, in a file that takes no room.
        offset = (5 << 30) + 1
        with (steptune.folder / "weights").open("wb") as sparse:
            sparse.seek(offset)
            sparse.write(store_outside(model, location="weights", offset=offset))
    assert_computes(steptune, model, x, x @ w.astype(np.float32))


def test_a_model_of_gigabytes_is_inspected_without_its_weights(steptune):
    model = make_model(inputs="float[2, 32768] x")
    store_outside(model, location="weights")
    model.graph.initializer[0].dims[:] = [32768, 32768]
    with (steptune.folder / "weights").open("wb") as sparse:
        sparse.truncate(4 << 30)
    process = steptune.start("inspect", save(steptune, model), "--json")
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert json.loads(output)["parameter_count"] == 1 << 30
    assert usage.ru_maxrss < 1 << 20  # KiB


def test_a_deep_graph_in_reverse_order_is_sorted(steptune):
    depth = 20_000
    chain = " ".join(f"h{i + 1} = Tanh(h{i})" for i in reversed(range(depth)))
    model = make_model(f"y = Identity(h{depth}) {chain} h0 = MatMul(x, w)")
    assert steptune("inspect", save(steptune, model), "--json").json()["forward_nodes"] > depth


def test_only_the_first_output_needs_to_be_supported(steptune):
    model = make_model(f"{LINEAR} z = Det(y)")
    model.graph.output.add(name="z")
    assert trained(steptune, model) == ({"w"}, "")


def test_an_input_with_an_initializer_is_no_input(steptune):
    model = make_model(inputs="float[2, 4] x, float[4, 3] w")
    inputs = steptune("inspect", save(steptune, model), "--json").json()["inputs"]
    assert [value["name"] for value in inputs] == ["x"]


def test_an_unmarked_input_mean_is_trained_with_a_warning(steptune):
    nodes = "c = Sub(x, mean) h = MatMul(c, w) y = Add(h, bias)"
    names, warnings = trained(steptune, make_model(nodes, mean=noise(4), bias=noise(3)))
    assert names == {"mean", "w", "bias"}
    assert re.findall(r'initializer "(\w+)"', warnings) == ["mean"]


def test_marked_buffers_and_unmarked_tensors_are_constants(steptune):
    nodes = "c = Sub(x, mean) h = MatMul(c, w) y = Add(h, table)"
    model = make_model(nodes, mean=noise(4), table=noise(3))
    for name, kind in (("w", "PARAMETER"), ("mean", "BUFFER")):
        notes = model.graph.value_info.add(name=name).metadata_props
        notes.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert trained(steptune, model) == ({"w"}, "")


def test_copies_of_merged_initializers_are_separate_and_statistics_are_not_trained(steptune):
    nodes = """variance = Identity(ones) scale = Identity(ones) mean = Identity(zeros)
               h = Mul(x, ones) y = BatchNormalization(h, scale, zeros, mean, variance)"""
    model = make_model(nodes, ones=np.ones(4, np.float32), zeros=np.zeros(4, np.float32))
    names, warnings = trained(steptune, model)
    assert names == {"ones", "scale", "zeros"}
    assert "is trained, but" not in warnings


@pytest.mark.parametrize(("training", "expected"), [(False, 1), (True, 1 / 0.75**2)])
def test_two_dropouts_draw_their_own_masks_and_only_in_training(steptune, training, expected):
    nodes = "h = Mul(x, w) d = Dropout(h, ratio, on) y = Dropout(d, ratio, on)"
    x = np.ones((200, 200), np.float32)
    model = make_model(nodes, "float[200, 200] x", w=x[0], ratio=np.float32(0.25), on=training)
    assert step(steptune, model, x, 0 * x)[0] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("counts_padding", [False, True])
@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 2, 1), (2, 2, 1), (4, 3, 0), (5, 4, 2)])
def test_average_pools_round_up_as_pytorch_does(steptune, size, stride, pad, counts_padding):
    length, means = 11 + size % 2, []
    x = noise(1, 2, length)
    for start in range(-pad, min(length, length + pad - size + stride), stride):
        end = min(start + size, length + pad)
        window = x[..., max(start, 0) : end]
        means.append(window.sum(-1) / (end - start if counts_padding else window.shape[-1]))
    nodes = f"""h = Mul(x, w) y = AveragePool<kernel_shape = [{size}], strides = [{stride}],
        pads = [{pad}, {pad}], ceil_mode = 1, count_include_pad = {int(counts_padding)}>(h)"""
    model = make_model(nodes, f"float[1, 2, {length}] x", w=np.ones(1, np.float32))
    assert_computes(steptune, model, x, np.stack(means, -1))


def test_softmax_before_opset_13_spans_all_later_axes(steptune):
    x = noise(2, 3, 4)
    model = make_model("h = Mul(x, w) y = Softmax(h)", "float[2, 3, 4] x", 11, w=np.float32(1))
    assert_computes(steptune, model, x, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "u = Unsqueeze<axes = [0, -1]>(h) y = Squeeze<axes = [0]>(u)"),
        (11, "a, y = Split<axis = -1, split = [2, 3]>(h)"),
        (11, "y = ReduceSum<axes = [1, 2], keepdims = 0>(h)"),
        (20, "s = SplitToSequence<axis = 3>(h, two) y = SequenceAt(s, two)"),
        (20, "s = SplitToSequence<axis = 1, keepdims = 0>(h) y = SequenceAt(s, last)"),
        (20, "y = Gather<axis = 2>(h, last)"),
        (20, "y = GatherND(h, pairs)"),
        (20, "y = CumSum<reverse = 1, exclusive = 1>(h, last)"),
        (20, 'y = Conv<auto_pad = "SAME_UPPER", group = 2, dilations = [1, 3]>(h, kernel)'),
        (20, "y = ConvTranspose<strides=[2,3], pads=[1,0,1,2], output_padding=[1,2]>(h, kernel)"),
    ],
)  # fmt: skip
def test_operators_agree_with_the_reference_in_value_and_gradient(steptune, opset, nodes):
    x, w, direction = noise(2, 4, 3, 5), noise(3, 5, seed=1), noise(3, 5, seed=2)
    constants = {"two": 2, "last": -1, "pairs": [[1, -1], [-2, 2]], "kernel": noise(4, 2, 2, 2)}

    def model(weights):
        return make_model(
            f"h = Mul(x, w) {nodes}", "float[2, 4, 3, 5] x", opset, w=weights, **constants
        )

    def output(weights):
        return ReferenceEvaluator(model(weights)).run(None, {"x": x})[0]

    target = noise(*output(w).shape, seed=3)
    below, expected, above = (
        np.mean((output(w + k * direction) - target) ** 2) for k in (-1, 0, 1)
    )
    loss, gradients = step(steptune, model(w), x, target)
    assert loss == pytest.approx(expected, rel=1e-5)
    # The loss is quadratic in w, so a central difference is exact.
    assert np.sum(gradients["w"] * direction) == pytest.approx((above - below) / 2, rel=1e-3)


def test_names_that_are_not_printable_are_escaped(steptune):
    model = make_model("y = MatMul(x, wxyz)", wxyz=noise(4, 3)).SerializeToString()
    assert trained(steptune, model.replace(b"wxyz", b"w\x1b\xff\n"))[0] == {r"w\x1b\xff\x0a"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
        (make_model().SerializeToString()[:-20], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b'\x08\0\0\0\0\0\0\0{"w":{}}', ".safetensors"),
    ],
    ids=["empty", "html", "truncated", "lfs", "safetensors"],
)
def test_other_files_are_told_from_onnx(steptune, content, cause):
    assert cause in refusal(steptune, content)


def test_a_pytorch_checkpoint_is_recognised(steptune):
    with zipfile.ZipFile(steptune.folder / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    assert "torch.onnx.export" in steptune("inspect", "model.pt").expect(2).stderr


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Det(x) b = Det(a) c = my.Fused(b) y = STFT(c)", "operators: Det, my.Fused, STFT"),
        ("[mix] y = MatMul(x, v)", 'node "mix" (MatMul): input "v" is undefined'),
        ("z = MatMul(x, w)", 'output "y" is undefined'),
        (f"{LINEAR} y = Relu(x)", '"y" is defined twice'),
        ("a = Add(x, y) y = Relu(a)", "a cycle"),
        ("y = MatMul(w, x)", "[4, 3]"),
        ("q = QuantizeLinear(w, x) y = DequantizeLinear(q, x)", "quantised model"),
        ("a = Det(x) y = com.microsoft.MatMulNBits(a, w)", "quantised model"),
        ("y = QLinearMatMul(x, w)", "quantised model"),
        ("y = MatMulInteger(x, w)", "quantised model"),
        ("y = MatMul(x)", "does not take 1 inputs"),
        ("y = Gemm<broadcast = 1>(x, w)", 'attribute "broadcast" is not supported'),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ('y = Gelu<approximate = "erf">(x)', 'approximate "erf" is not supported'),
        ("y = Cast<to = 8>(x)", "string is not supported"),
        ("s = Constant<value_ints = [1, 1, 1, 1, 1, 1, 1, 2, 4]>() y = Reshape(x, s)", "rank 9"),
        ("s = Constant<value_ints = [4294967296, 4294967296]>() y = Reshape(x, s)", "overflows"),
        ("s = ArgMax<axis = 1, keepdims = 0>(x) y = Reshape(w, s)", "known before the model runs"),
    ],
)
def test_a_faulty_graph_is_refused_with_its_cause(steptune, nodes, cause):
    assert cause in refusal(steptune, make_model(nodes))


def test_raw_data_of_the_wrong_length_is_refused(steptune):
    model = make_model()
    model.graph.initializer[0].raw_data += b"\0" * 4
    assert 'initializer "w": its data has 52 bytes' in refusal(steptune, model)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "pointer"}, '"pointer" is a Git LFS pointer'),
        ({"location": "../absent"}, "outside the model's folder"),
        ({"location": "weights", "offset": 4}, "too short"),
        ({"location": "weights", "length": 44}, "has 44 bytes"),
        ({"location": "weights", "offset": "-4"}, "no valid location"),
        ({"location": "../weights"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
    ],
)
def test_faulty_external_data_is_refused(steptune, entries, cause):
    model, folder = make_model(), steptune.folder / "export"
    content = store_outside(model, **entries)
    folder.mkdir()
    for place in (folder, steptune.folder):
        (place / "weights").write_bytes(content)
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n" + 80 * "0")
    (folder / "link").symlink_to("../weights")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert cause in steptune("inspect", "export/model.onnx").expect(2).stderr


@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ([], 'input "x" has a dynamic axis "batch"; give its size, as in --dim batch=8'),
        (["bacth=2"], 'did you mean "batch"'),
        (["batch=0"], "NAME=N"),
        (["batch=2x"], "NAME=N"),
    ],
)
def test_a_dynamic_axis_needs_one_valid_size(steptune, dims, cause):
    options = [word for dim in dims for word in ("--dim", dim)]
    assert cause in refusal(steptune, make_model(inputs="float[batch, 4] x"), *options)


def test_a_dim_is_a_name_and_one_size(steptune):
    inspect = ("inspect", save(steptune, make_model(inputs="float[batch, 4] x")))
    assert "NAME=N" in steptune(*inspect, "--dim", "batch").expect(2).stderr
    twice = ("--dim", "batch=2", "--dim", "batch=3")
    assert "only tune takes several" in steptune(*inspect, *twice).expect(2).stderr


@pytest.mark.parametrize(
    "axis",
    ["a*b", "a + 1", "2*a - b", "(a//2)", "(a - 1)//2 + 1", "a**2 % b", "-b + 2*max(a, b, 1)"],
)
def test_an_axis_is_computed_from_the_names_in_it(steptune, axis):
    model = make_model(inputs="float[a, 4] x, float[b] unused")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = axis
    dims = ("--dim", "a=7", "--dim", "b=5")
    inputs = steptune("inspect", save(steptune, model), *dims, "--json").json()["inputs"]
    assert inputs[0]["shape"] == [eval(axis, {"a": 7, "b": 5}), 4]


@pytest.mark.parametrize(
    ("axis", "dims", "cause"),
    [
        ("past+seq", ["seq=2"], "as in --dim past=8\n"),
        ("batch-size", [], "as in --dim batch-size=8\n"),
        ("a/2", ["a=3"], "comes to 1.5"),
        ("a - 4", ["a=3"], "comes to -1"),
        ("a*2", ["a=3", "a*2=5"], "comes to 6, but was given as 5"),
    ],
)
def test_a_computed_axis_must_come_to_one_size(steptune, axis, dims, cause):
    model = make_model(inputs="float[a, 4] x")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = axis
    assert cause in refusal(steptune, model, *(word for dim in dims for word in ("--dim", dim)))


def test_the_named_output_is_trained_without_the_inputs_of_others(steptune):
    model = make_model("y = Det(other) z = MatMul(x, w)", "float[n, n] other, float[2, 4] x")
    model.graph.output.add(name="z")
    x = noise(2, 4, seed=1)
    loss, _ = step(steptune, model, x, np.zeros((2, 3), np.float32), "--model-output", "z")
    assert loss == pytest.approx(np.mean((x @ noise(4, 3)) ** 2), rel=1e-5)
    assert "y, z" in refusal(steptune, model, "--model-output", "logits")
    assert "built-in" in steptune("inspect", "mlp", "--model-output", "z").expect(2).stderr


def test_only_a_step_needs_the_file_of_weights(steptune):
    model = make_model()
    store_outside(model, location="absent")
    for command, status in (("inspect", 0), ("plan", 0), ("run", 2), ("tune -o run.h5", 2)):
        message = steptune(*command.split(), save(steptune, model)).expect(status).stderr
        assert 'external data "absent" is missing' in message


@pytest.mark.parametrize(("shape", "cause"), [([2, 5], "size 5 on axis 1"), ([6], "rank 1")])
def test_the_output_must_have_its_declared_shape(steptune, shape, cause):
    model = make_model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, shape))
    assert f"comes to [2, 3], but is declared with {cause}" in refusal(steptune, model)


def test_sparse_initializers_are_refused(steptune):
    model = make_model()
    model.graph.sparse_initializer.add().dims.append(3)
    assert "sparse initializers" in refusal(steptune, model)


def test_the_manual_lists_every_operator():
    table = (ROOT / "suite/onnx/operators/table.c").read_text()
    words = set(re.findall(r"\w+", (ROOT / "docs/reference/onnx.md").read_text()))
    operators = set(re.findall(r'\{"(\w+)",', table))
    assert operators
    assert operators <= words


@pytest.mark.parametrize(
    ("encoded", "cause"),
    [
        (b"\x08" + b"\xff" * 10 + b"\x00", "more than ten bytes"),
        (b"\x08\x80", "past the end"),
        (b"\x3a" + b"\xff" * 9 + b"\x01", "past the end"),  # A graph of 2^64 - 1 bytes.
        (b"\x08\x08\x38\x01", "it has no graph"),  # A number for the graph.
        (b"\x08\x08\x16", "unknown wire type"),
        (b"\x08\x08\x00\x00", "number is out of range"),
    ],
)
def test_a_damaged_encoding_is_refused_with_its_cause(steptune, tmp_path, encoded, cause):
    (tmp_path / "damaged.onnx").write_bytes(encoded)
    assert cause in steptune("inspect", "damaged.onnx").expect(2).stderr
