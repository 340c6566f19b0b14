"""Every opset that the onnx package writes, and what the old and the new ones do differently."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import refusal
from test_operators import (
    assert_like_the_reference,
    case,
    joined,
    make_model,
    noise,
    reference,
    step,
)

NEWEST = onnx.defs.onnx_opset_version()
A, IMAGE = noise(3, 4), noise(2, 2, 4, 6)
HEADS = {"q": noise(1, 2, 6, 4), "k": noise(1, 2, 4, 4), "v": noise(1, 2, 4, 3)}


def test_every_opset_is_read_and_a_later_one_is_refused(steptune):
    for opset in range(1, NEWEST + 1):
        onnx.save(make_model("r = Relu(a)", {"a": A}, opset), steptune.folder / "model.onnx")
        assert steptune("inspect", "model.onnx", "--json").json()["parameters"][0]["name"] == "a"
    message = refusal(steptune, make_model("r = Relu(a)", {"a": A}, NEWEST + 1))
    assert f"opset {NEWEST + 1} is not supported; export with one up to {NEWEST}" in message


NEW = [
    joined(
        "Attention<left_window_size = 1, right_window_size = 2>(q, k, v)",
        "Attention<left_window_size = 2, right_window_size = 1, is_causal = 1>(q, k, v)",
        "Attention<right_window_size = 0, left_window_size = -1>(q, k, v)",
        "Attention(q, k, v, bias)",
        "Attention(q, k, v, seen)",
        opset=25,
        **HEADS,
        bias=noise(6, 3),
        seen=noise(6, 2) > 0,
    ),
    joined(
        "Gemm<transA = 1, transB = 1, beta = 0.5>(a, b, c)",
        "Gemm<transA = 1>(c, b)",
        opset=29,
        a=noise(2, 3, 4),
        b=noise(5, 3),
        c=noise(5),
    ),
    joined(
        'ScatterND<reduction = "mean">(a, rows, u)',
        'ScatterElements<reduction = "mean">(a, places, u)',
        opset=29,
        a=A,
        rows=np.int32([[0], [-1], [0]]),
        places=[[0, 1, 2, 0], [0, 0, 2, 1], [0, 1, 1, 1]],
        u=A[::-1] + 1,
    ),
    joined(
        "MeanVarianceNormalization<epsilon = 0.5>(a)",
        "MeanVarianceNormalization<axes: ints = []>(a)",
        'SpaceToDepth<blocksize = 2, mode = "CRD">(a)',
        opset=29,
        a=IMAGE,
    ),
    joined(
        "SwiGLU<alpha = 0.5>(a, b)",
        'GeGLU<approximate = "tanh">(a, b)',
        "Mod(a, b)",
        "Log1p(c)",
        "Expm1(a)",
        "CumProd<exclusive = 1, reverse = 1>(a, one)",
        opset=29,
        a=A,
        b=np.copysign(abs(A[::-1]) + 0.5, A[::-1]),  # Mod jumps often where b is small.
        c=abs(A) - 0.5,
        one=1,
    ),
    case("n = Range<stash_type = 1>(i, j, i) f = CastLike(n, a) r = Mul(f, a)", 27, i=1, j=5, a=A),
]


@pytest.mark.parametrize(("nodes", "same_as", "operands", "opset"), NEW)
def test_what_new_opsets_add_is_honoured(steptune, nodes, same_as, operands, opset):
    assert_like_the_reference(steptune, nodes, same_as, operands, opset)


@pytest.mark.parametrize(("operator", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_numbers_keep_their_digits(steptune, operator, function):
    a = np.array([1e-8, -1e-5, 0.06, -0.06, 0.07, 30])
    model = make_model(f"f = {operator}(a) r = Div(f, exact)", {"a": a, "exact": function(a)}, 29)
    assert step(steptune, model, np.ones((1, a.size)))[0] < 1e-12


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "r = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(a)"),
        (8, "r = BatchNormalization<spatial = 1>(a, two, two, two, two)"),
        (9, 'r = Upsample<mode = "linear">(a, more)'),
        (9, "r, i = TopK<k = 2>(a)"),
        (9, "r = Scatter<axis = 3>(a, places, updates)"),
        (10, "r = Resize(a, less)"),
    ],
)
def test_old_operators_give_what_onnx_runtime_gives(steptune, opset, nodes):
    operands = {"a": IMAGE, "two": [0.5, 2], "more": [1, 1, 2, 2.5], "less": [1, 1, 0.6, 1.5]}
    operands |= {"places": np.full((2, 2, 4, 1), 3), "updates": noise(2, 2, 4, 1)}
    model = make_model(nodes, {k: v for k, v in operands.items() if k in nodes}, opset)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, {"x": np.zeros((1, 1), np.float32)})
    assert step(steptune, model, expected)[0] < 1e-11


@pytest.mark.parametrize(
    ("opset", "nodes", "cause"),
    [
        (6, "r = Add<broadcast = 1>(a, a)", 'attribute "broadcast"'),
        (7, "r = BatchNormalization<spatial = 0>(a, a, a, a, a)", "spatial = 0"),
        (25, "r = Attention<left_window_size = -2>(q, k, v)", "left_window_size"),
        (28, "r = Cast<to = 27>(a)", "float6e2m3"),
        (28, "r = Gemm(q, a)", "needs matrices"),
        (29, 'r = ScatterElements<reduction = "mean">(i, i, i)', '"mean" is supported on floats'),
        (29, "r = GroupedMatMul(a, a)", "unsupported operator: GroupedMatMul"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(steptune, opset, nodes, cause):
    assert cause in refusal(steptune, make_model(nodes, {"a": A, "i": [0], **HEADS}, opset))


def test_a_group_norm_of_opset_18_may_have_a_scale_for_each_channel(steptune):
    """As PyTorch writes it when it cannot convert to the opset that was asked for."""
    nodes = "r = GroupNormalization<num_groups = 2>(a, scale, bias)"
    operands = {"a": noise(2, 4, 3), "scale": noise(4), "bias": noise(4)}
    expected = reference(nodes, operands, 21)
    loss, _ = step(steptune, make_model(nodes, operands, 18), np.ones_like(expected))
    assert loss == pytest.approx(np.mean((expected - 1) ** 2), rel=1e-4)
