"""Operators against ONNX's reference in double: their values, and gradients by its differences."""

import h5py
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from check_cases import read_step


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def make_model(nodes, operands, opset, real=np.float32):
    """Flattens r, which the nodes compute. Operands in double become parameters of type `real`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    ending = "flat = CastLike(r, x) row = Flatten<axis = 0>(flat) y = Add(row, x)"
    if opset < 15:
        ending = "row = Flatten<axis = 0>(r) y = Add(row, x)"
    text = f"{header} model (float[1, 1] x) => (float[] y) {{ {nodes} {ending} }}"
    model = onnx.parser.parse_model(text)
    for name, value in operands.items():
        array = np.asarray(value)
        array = array.astype(real) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def reference(nodes, operands, opset):
    model = make_model(nodes, operands, opset, np.float64)
    return ReferenceEvaluator(model).run(None, {"x": np.zeros((1, 1))})[0]


def step(steptune, model, target):
    onnx.save(model, steptune.folder / "model.onnx")
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        data["inputs/x"], data["target"] = np.zeros((1, 1), np.float32), target.astype(np.float32)
    options = ("--data", "data.h5", "--loss", "mse", "--steps", 1, "--warmup", 0, "--threads", 1)
    steptune("run", "model.onnx", *options, "--save-gradients", "saved.h5").expect(0)
    return read_step(steptune.folder / "saved.h5")


def case(nodes, opset=22, same_as=None, **operands):
    """`same_as` computes the same in other nodes, where the reference lacks something."""
    return pytest.param(nodes, same_as or nodes, operands, opset, id=nodes[:70])


def joined(*expressions, **operands):
    """Several results in one run."""
    count = len(expressions)
    nodes = "".join(f"r{i} = {text} " for i, text in enumerate(expressions))
    nodes += "".join(f"f{i} = Flatten<axis = 0>(r{i}) " for i in range(count))
    return case(
        f"{nodes} r = Concat<axis = 1>({', '.join(f'f{i}' for i in range(count))})", **operands
    )


def einsum(equation, *shapes):
    operands = {f"a{i}": noise(*shape) + i for i, shape in enumerate(shapes)}
    return case(f'r = Einsum<equation = "{equation}">({", ".join(operands)})', **operands)


def resize(*attributes):
    calls = [f"Resize<{each}, axes = [2, 3]>(a, , , s)" for each in attributes]
    return joined(*calls, a=noise(1, 2, 9, 5), s=[4, 8])


def recurrent(operator, gates, attributes="", directions=1, more="", **operands):
    nodes = (
        f"all, last = {operator}<hidden_size = 3{attributes}>(a, w, u, b, , h{more}) "
        "r = Mul(all, last)"
    )
    shapes = {"w": (3 * gates, 5), "u": (3 * gates, 3), "b": (6 * gates,), "h": (2, 3)}
    weights = {name: noise(directions, *shape) / 2 for name, shape in shapes.items()}
    return case(nodes, a=noise(4, 2, 5), **weights, **operands)


def scatters(operator, reductions, **operands):
    return joined(*[f'{operator}reduction = "{each}">(a, i, u)' for each in reductions], **operands)


def grid_samples(mode, image, grid):
    calls = [
        f'GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(a, g)'
        for padding in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ]
    return joined(*calls, a=noise(*image), g=noise(*grid))


A = noise(3, 4)
IMAGE = noise(2, 8, 4, 6)
REDUCTIONS = ("L1", "L2", "SumSquare", "LogSumExp", "Prod", "Max", "Min", "Mean")
CASES = [
    einsum("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("bhwc,hkc->bhwk", (2, 3, 4, 5), (3, 6, 5)),
    einsum("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    einsum("bn,anm,bm->ba", (2, 3), (4, 3, 5), (2, 5)),
    einsum("iji,kl->lji", (3, 2, 3), (4, 5)),
    einsum("ii", (4, 4)),
    einsum("bA,c", (2, 3), (4,)),
    einsum("i...,i...->...", (3, 2), (1, 2)),
    einsum("abcd,dbe->eca", (2, 3, 1, 4), (4, 3, 5)),
    case(
        'n = Einsum<equation = "ij,jk">(i, i) f = CastLike(n, a) r = Mul(f, a)',
        i=[[1, 2], [3, -4]],
        a=noise(2, 2),
    ),
    joined(
        *[f"{name}(a)" for name in ("Tan", "Sinh", "Cosh", "Asinh", "Asin", "Acos", "Atanh")],
        "Acosh(b)",
        "Atan(c)",
        a=np.append(np.tanh(A) * 0.9, 0),
        b=1.2 + A**2,
        c=np.append(A**5, 0),
    ),
    case(
        "w = Cast<to = 1>(i) h = Mul(w, k) n = Round(h) f = CastLike(n, a) r = Mul(f, a)",
        i=np.arange(-12, 12).reshape(2, 3, 4),
        k=np.float32(0.25),
        a=A,
    ),
    joined(
        "Softsign(a)",
        "Celu<alpha = 2.0>(a)",
        "ThresholdedRelu<alpha = 0.3>(a)",
        "Shrink<bias = 0.2>(a)",
        "Hardmax<axis = 0>(a)",
        "Mish(a)",
        a=A,
    ),
    joined(
        "Pow(b, a)",
        "Mod<fmod = 1>(a, b)",
        "PRelu(a, b)",
        "Clip(a, low, high)",
        "Pad(a, pads, low)",
        "CumSum<reverse = 1>(a, axis)",
        a=A,
        b=0.3 + noise(4) ** 2,
        low=-0.4,
        high=0.5,
        pads=[1, 0, 0, 2],
        axis=1,
    ),
    joined(
        *[f"Reduce{name}(a, axes)" for name in REDUCTIONS],
        "ReduceLogSum(b, axes)",
        "ReduceProd(c, axes)",
        "ReduceLogSumExp(d, axes)",
        a=A,
        b=A**2,
        c=np.array([[0.0, 2, 3], [0, 0, 4]]),
        d=A * 100,
        axes=[1],
    ),
    joined("LpNormalization<p = 1>(b)", "LpNormalization<axis = 0>(a)", a=A, b=abs(A)),
    joined(
        "DepthToSpace<blocksize = 2>(a)",
        'DepthToSpace<blocksize = 2, mode = "CRD">(a)',
        "SpaceToDepth<blocksize = 2>(a)",
        a=IMAGE,
    ),
    case(
        "r = MeanVarianceNormalization(a)",
        17,
        a=IMAGE,
        same_as="m = ReduceMean<axes = [0, 2, 3]>(a) c = Sub(a, m) q = Mul(c, c) "
        "v = ReduceMean<axes = [0, 2, 3]>(q) d = Sqrt(v) r = Div(c, d)",
    ),
    case("r = LRN<size = 4, alpha = 0.7>(a)", a=noise(5, 5, 2, 3)),
    case("v, i = TopK<axis = 0>(a, k) f = CastLike(i, v) r = Add(v, f)", a=noise(5, 3), k=[3]),
    case(
        "v, i = TopK<largest = 0>(t, k) f = CastLike(i, a) r = Mul(f, a)",
        t=[2, 1, 2, 1, 0],
        k=[4],
        a=A,
    ),
    case(
        "i = ArgMin<axis = 1, keepdims = 0>(a) r = OneHot<axis = 0>(i, n, v)",
        a=A,
        n=5,
        v=[0.5, 2.0],
    ),
    case("e = EyeLike<k = 1>(a) r = Mul(e, a)", a=A),
    case("n = NonZero(m) i = Transpose(n) r = GatherND(a, i)", a=A, m=A > 0),
    joined("Compress<axis = 1>(a, m)", "Compress(a, m)", a=A, m=[True, False, True]),
    case(
        "n = BitwiseNot(m) o = BitwiseOr(n, k) p = BitwiseAnd(o, m) q = BitwiseXor(p, n) "
        "r = Where(q, a, b)",
        m=A > 0,
        k=A**2 > 0.5,
        a=A,
        b=noise(4),
    ),
    scatters(
        "ScatterND<", ("add", "mul", "max", "min"), a=A, i=[[2], [0], [-1], [2], [0]], u=noise(5, 4)
    ),
    scatters(
        "ScatterElements<axis = 1, ",
        ("none", "add", "mul", "max"),
        a=A,
        i=[[3, 0], [-2, 1]],
        u=noise(2, 2),
    ),
    case(
        "s = ScatterND(n, i, u) d = Sub(s, n) f = CastLike(d, a) r = Mul(f, a)",
        n=np.full(4, 2**40),
        i=[[3], [0], [3], [1], [3]],
        u=2**40 + np.arange(1, 6),
        a=A,
    ),
    case(
        "s = ScatterElements(m, i, u) r = Where(s, a, b)",
        m=[True, False, True, False],
        i=[0, 3],
        u=[False, True],
        a=A,
        b=noise(4),
    ),
    case(
        "v, i = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]>(a) "
        "f = CastLike(i, v) r = Mul(v, f)",
        a=noise(1, 1, 5, 6),
    ),
    case(
        'r = Pad<mode = "reflect">(a, pads)',
        a=A,
        pads=[0, -1, 0, 2],
        one=[1],
        four=[4],
        rest=[0, 0, 0, 2],
        same_as='s = Slice(a, one, four, one) r = Pad<mode = "reflect">(s, rest)',
    ),
    resize(
        'mode = "cubic"',
        'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
        'mode = "cubic", coordinate_transformation_mode = "align_corners"',
    ),
    resize(
        'mode = "cubic", antialias = 1',
        'mode = "linear", antialias = 1',
        'mode = "linear", antialias = 1, exclude_outside = 1',
    ),
    resize(
        'mode = "linear", keep_aspect_ratio_policy = "not_larger"',
        'keep_aspect_ratio_policy = "not_smaller"',
    ),
    grid_samples("linear", (2, 2, 3, 4), (2, 2, 3, 2)),
    case(
        "r = Col2Im<pads = [1, 0, 0, 1], strides = [2, 1], dilations = [1, 2]>(a, image, block)",
        a=noise(2, 12, 8),
        image=[4, 5],
        block=[3, 2],
    ),
    grid_samples("nearest", (1, 2, 3, 4), (1, 2, 3, 2)),
    grid_samples("linear", (1, 1, 2, 3, 4), (1, 2, 1, 2, 3)),
    recurrent("RNN", 1, ', activations = ["Tanh"]'),
    recurrent("GRU", 3),
    recurrent("GRU", 3, ', linear_before_reset = 1, direction = "reverse"'),
    recurrent("LSTM", 4, more=", c, p", c=noise(1, 2, 3) + 1, p=noise(1, 9)),
    recurrent("LSTM", 4, ', direction = "bidirectional"', 2),
    case(
        "all, r = GRU<hidden_size = 3>(a, w, u, , n)",
        a=noise(4, 2, 5),
        w=noise(1, 9, 5),
        u=noise(1, 9, 3),
        n=np.int32([2, 2]),
        zero=[0],
        two=[2],
        same_as="s = Slice(a, zero, two) all, r = GRU<hidden_size = 3>(s, w, u)",
    ),
    case(
        "r = Attention(q, k, v, bias)",
        23,
        q=noise(1, 2, 3, 4),
        k=noise(1, 2, 5, 4),
        v=noise(1, 2, 5, 3),
        bias=noise(1, 2, 3, 5),
    ),
    case(
        "p = Cast<to = 3>(i) q = Cast<to = 2>(i) e = CastLike(p, a) f = CastLike(q, a) "
        "g = Add(e, f) r = Mul(g, a)",
        i=[-300, -128, 128, 1000],
        a=A,
    ),
    case(
        "s = ReduceL1<axes = [0]>(a) h = Hardmax(b) t = Softmax(b) u = Add(h, t) r = Mul(s, u)",
        11,
        a=A,
        b=noise(2, 3, 4),
        shape=[2, 3, 4],
        same_as="s = ReduceL1<axes = [0]>(a) f = Flatten(b) h = Hardmax<axis = 1>(f) "
        "t = Softmax<axis = 1>(f) v = Add(h, t) u = Reshape(v, shape) r = Mul(s, u)",
    ),
]


def assert_like_the_reference(steptune, nodes, same_as, operands, opset):
    expected = reference(same_as, operands, opset)
    # So near that an error of a part in a thousand shows in the loss.
    offset = 0.02 * (0.2 + abs(expected)) * noise(*expected.shape)
    loss, gradients = step(steptune, make_model(nodes, operands, opset), expected + offset)
    assert loss == pytest.approx(np.mean(offset**2), rel=1e-3)
    for name, value in operands.items():
        if np.asarray(value).dtype != np.float64:
            continue
        way = np.random.default_rng(1).standard_normal(np.shape(value))
        above, below = (
            reference(same_as, operands | {name: value + size * way}, opset)
            for size in (1e-4, -1e-4)
        )
        slopes = -2 * offset * (above - below) / 2e-4 / offset.size
        found = np.sum(gradients.get(name, 0) * way)
        assert found == pytest.approx(slopes.sum(), abs=2e-3 * np.linalg.norm(slopes) + 1e-9), name


@pytest.mark.parametrize(("nodes", "same_as", "operands", "opset"), CASES)
def test_values_and_gradients_are_the_references(steptune, nodes, same_as, operands, opset):
    assert_like_the_reference(steptune, nodes, same_as, operands, opset)


def test_an_element_on_a_bound_of_clip_keeps_its_gradient(steptune):
    nodes = "p = Constant<value_float = -1.0>() q = Constant<value_float = 2.0>() r = Clip(a, p, q)"
    _, gradients = step(steptune, make_model(nodes, {"a": [-1.0, 2, 3, -4]}, 20), np.zeros((1, 4)))
    assert list(gradients["a"]) == [-0.5, 1, 0, 0]


def test_dropouts_mask_is_the_one_that_it_used(steptune):
    nodes = "d, m = Dropout(a, half, on) f = CastLike(m, a) e = Mul(d, half) r = Sub(e, f)"
    model = make_model(nodes, {"a": np.ones(64), "half": 0.5, "on": True}, 20)
    assert step(steptune, model, np.zeros((1, 64)))[0] == 0


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        ("Bernoulli(p)", 0.3, 0.21),
        ("RandomUniformLike<low = 1.0, high = 4.0>(p)", 2.5, 0.75),
        ("RandomNormal<mean = 1.0, scale = 2.0, shape = [20000]>()", 1, 4),
    ],
)
def test_random_numbers_have_their_moments(steptune, draw, mean, variance):
    ones = np.ones(20000)
    model = make_model(f"n = {draw} r = Add(n, a)", {"a": 0 * ones, "p": 0.3 * ones}, 20)
    drawn = step(steptune, model, 0 * ones[None])[1]["a"] * ones.size / 2
    assert (drawn.mean(), drawn.var()) == pytest.approx((mean, variance), rel=0.06)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ('r = Einsum<equation = "ij,jk">(a)', "one term for each input"),
        ('r = Einsum<equation = "ij">(a, a)', "one term for each input"),
        ('r = Einsum<equation = "ij,jk">(a, a)', "different sizes"),
        ('r = Einsum<equation = "ijk">(a)', "operand's rank"),
        ('r = Einsum<equation = "ij->k">(a)', "in no input"),
        ('r = Einsum<equation = "i.j">(a)', "not letters"),
        ("r, i = TopK(a, five)", "k of 5"),
        ("r = BitwiseAnd(five, five)", "not on integers"),
        ("r = NonZero(x)", "known before the model runs"),
        ("r = DepthToSpace<blocksize = 2>(a)", "needs 4 axes"),
        ("r = LSTM(a, a, a)", 'input "a" is [3, 4]'),
        ("r = GridSample(a, a)", "does not fit"),
    ],
)
def test_a_faulty_node_is_refused_with_its_cause(steptune, nodes, cause):
    onnx.save(make_model(nodes, {"a": A, "five": [5]}, 20), steptune.folder / "model.onnx")
    assert cause in steptune("inspect", "model.onnx").expect(2).stderr
