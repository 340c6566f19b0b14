"""Branches, loops, sequences and local functions, against the same arithmetic in NumPy."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import make_model, noise, refusal, save, step, trained

CONSTANTS = {"zero": 0, "one": 1, "three": 3, "last": -1, "many": 1 << 62, "yes": True}
BODY = "body (int64 i, bool c, float[] h) => (bool d, float[] g)"


def function(signature, nodes, opset=20, overload=""):
    overload = overload and f', overload: "{overload}"'
    header = f'<domain: "my"{overload}, opset_import: ["" : {opset}, "my" : 1]>'
    return f"{header} {signature} {{ {nodes} }} "


def branch(condition, then, otherwise, output="y"):
    return f"""{output} = If({condition}) <then_branch = t () => (float[] {output}1) {{ {then} }},
                               else_branch = e () => (float[] {output}2) {{ {otherwise} }}>"""


def loop(nodes, trips="three", start="x"):
    return f'y = Loop({trips}, "", {start}) <body = {BODY} {{ d = Identity(c) {nodes} }}>'


def model_of(nodes, functions="", **more):
    return make_model(nodes, functions=functions, **({"w": noise(4, 4)} | CONSTANTS | more))


def leaky(x, alpha):
    return np.where(x > 0, x, alpha * x)


LAYERS = function(
    "Layer <slope: float = 0.5> (a, b, bias) => (r)",
    "p = Gemm(a, b, bias) r = LeakyRelu<alpha: float = @slope>(p)",
) + function(
    "Pair <first> (a, b) => (r, unsupported)",
    "p = my.Layer<slope: float = @first>(a, b) r = my.Layer(p, b) unsupported = Det(r)",
)

PROGRAMS = {
    "if": (
        "n = Size(x) c = Less(n, three)" + branch("c", "y1 = Det(x)", "y2 = MatMul(x, w)"),
        lambda x, w: x @ w,
    ),
    "unsorted": (
        branch("yes", "y1 = Tanh(p)", "y2 = Neg(x)") + "p = MatMul(x, w)",
        lambda x, w: np.tanh(x @ w),
    ),
    "nested": (
        loop("f = Equal(i, one)" + branch("f", "g1 = Tanh(h)", "g2 = MatMul(h, w)", "g")),
        lambda x, w: np.tanh(x @ w) @ w,
    ),
    "no-trip": ("p = MatMul(x, w)" + loop("g = Det(h)", "zero", "p"), lambda x, w: x @ w),
    "early-exit": (
        """z, y = Loop(many, yes, x) <body = b (int64 i, bool c, float[] h)
           => (bool d, float[] g, float[] s) { d = Less(i, one) g = MatMul(h, w) s = Neg(g) }>""",
        lambda x, w: -np.stack([x @ w, x @ w @ w]),
    ),
    "scan": (
        """z, y = Scan(x, w) <num_scan_inputs = 1, scan_input_axes = [1],
           scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
           body = b (float[] h, float[] v) => (float[] g, float[] s)
           { g = Add(h, v) s = Tanh(g) }>""",
        lambda x, w: np.tanh(x[..., None] + np.cumsum(w[:, ::-1], 1)[:, ::-1]),
    ),
    "sequences": (
        """p = MatMul(x, w) n = Tanh(p) e = SequenceEmpty() a = SequenceInsert(e, x)
           b = SequenceInsert(a, p) c = SequenceInsert(b, n) fork = SequenceInsert(b, x)
           d = SequenceInsert(c, p, zero) f = SequenceErase(d, one) g = Identity(f)
           k = SequenceLength(fork) at = Sub(k, one) t = SequenceAt(fork, at)
           s = SequenceInsert(g, t, last) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
        lambda x, w: np.stack([x @ w, x @ w, x, np.tanh(x @ w)], -1),
    ),
    "map": (
        """s = SequenceConstruct(x, w) o = Optional(s) t = OptionalGetElement(o)
           m = SequenceMap(t, w) <body = b (float[] a, float[] v) => (float[] r)
           { r = MatMul(a, v) }> y = ConcatFromSequence<axis = 0>(m)""",
        lambda x, w: np.concatenate([x, w]) @ w,
    ),
    "optional": (
        "o = Optional() c = OptionalHasElement(o)" + branch("c", "y1 = Neg(x)", "y2 = Gemm(x, w)"),
        lambda x, w: x @ w,
    ),
    "functions": (
        "p = my.Pair<first = 0.25>(x, w) y = my.Pair(p, w)",
        lambda x, w: leaky(leaky(leaky(leaky(x @ w, 0.25) @ w, 0.5) @ w, 0.5) @ w, 0.5),
        LAYERS,
    ),
    "overloads": (
        "p = my.F:a(x, w) y = my.F:b(p)",
        lambda x, w: np.tanh(x @ w)[None],
        function("F (a, b) => (r)", "r = MatMul(a, b)", overload="a")
        + function("F (a) => (r)", "t = Tanh(a) r = Unsqueeze<axes = [0]>(t)", 11, "b"),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_control_flow_gives_the_loss_and_gradient_of_its_arithmetic(steptune, name):
    nodes, compute, *functions = PROGRAMS[name]
    x, w, direction = noise(2, 4, seed=1), noise(4, 4), noise(4, 4, seed=2).astype(float)
    target = noise(*compute(x, w).shape, seed=3)
    below, expected, above = (
        np.mean((compute(x, w + k * direction) - target) ** 2) for k in (-1e-6, 0, 1e-6)
    )
    loss, gradients = step(steptune, model_of(nodes, *functions), x, target)
    assert loss == pytest.approx(expected, rel=1e-4)
    assert set(gradients) == {"w"}
    assert np.sum(gradients["w"] * direction) == pytest.approx((above - below) / 2e-6, rel=1e-3)


def test_an_initializer_of_a_body_is_one_parameter_with_its_own_name(steptune):
    model = model_of("p = MatMul(x, w)" + loop("v = Identity(w) g = MatMul(h, v)", start="p"))
    body = model.graph.node[1].attribute[0].g
    body.initializer.append(numpy_helper.from_array(noise(4, 4, seed=1), "w"))
    assert trained(steptune, model) == ({"w", "w_2"}, "")


@pytest.mark.parametrize(
    "nodes",
    [
        "a = my.Drop(p, ratio, yes) b = my.Drop(a, ratio, yes) y = my.Drop(b, ratio, yes)",
        loop("g = Dropout(h, ratio, yes)", start="p"),
    ],
    ids=["calls", "trips"],
)
def test_each_call_and_trip_draws_its_own_dropout_mask(steptune, nodes):
    x = np.ones((200, 200), np.float32)
    drop = function("Drop (a, b, c) => (r)", "r = Dropout(a, b, c)")
    model = make_model(
        f"p = Mul(x, w) {nodes}",
        "float[200, 200] x",
        20,
        drop,
        w=x[0],
        ratio=np.float32(0.25),
        **CONSTANTS,
    )
    assert step(steptune, model, x, 0 * x)[0] == pytest.approx(1 / 0.75**3, rel=0.03)


@pytest.mark.parametrize(
    ("nodes", "module"),
    [("y = my.Pair(x, w)", "Pair.0.Layer.1"), (loop("g = MatMul(h, w)"), "loop.2")],
    ids=["calls", "trips"],
)
def test_each_call_and_trip_is_a_module(steptune, nodes, module):
    path = save(steptune, model_of(nodes, LAYERS))
    steptune("plan", path, "--recompute", module).expect(0)
    steptune("plan", path, "--recompute", module[:-1] + "3").expect(2)


def doubling(depth):
    calls = [f"p = my.F{i + 1}(a) r = my.F{i + 1}(p)" for i in range(depth)] + ["r = Neg(a)"]
    return "".join(function(f"F{i} (a) => (r)", nodes) for i, nodes in enumerate(calls))


INNER = "b (int64 j, bool e, float[] k) => (bool e, float[] k) {}"
CHOICE = branch("c", "y1 = MatMul(x, w)", "y2 = Neg(x)")
FAULTS = {
    "input": ("s = ReduceSum(x) c = Cast<to = 9>(s)" + CHOICE, "data-dependent control flow"),
    "weight": ("s = ReduceSum(w) c = Cast<to = 9>(s)" + CHOICE, '"w", which training changes'),
    "undefined": (loop("g = Neg(v)"), '(Loop): node 1 (Neg): input "v" is undefined'),
    "duplicate": (loop("g = Neg(h) g = Neg(h)"), '"g" is defined twice'),
    "shadow": (loop("x = Neg(h) g = Neg(x)"), '"x" is defined outside the subgraph too'),
    "cycle": (loop("g = Neg(y)"), "a cycle"),
    "unsupported": (loop("g = Det(h)"), "unsupported operator: Det"),
    "arity": (f'y = Loop(one, "", x, x) <body = {BODY} {{ d = Not(c) g = Neg(h) }}>', "2 values"),
    "position": ("s = SequenceEmpty() t = SequenceErase(s) y = SequenceAt(t, zero)", "outside"),
    "trips": (loop("g = Neg(h)", "many"), "more trips than the limit of 16384"),
    "loops": (loop(f'g = Loop(k1000, "", h) <body = {INNER}>', "k1000"), "limit of 131072 nodes"),
    "calls": ("y = my.F0(x)", "limit of 131072 nodes", doubling(28)),
    "nesting": ("y = my.F0(x)", "nested deeper than the limit of 32", doubling(40)),
    "recursion": ("y = my.F(x)", "calls itself", function("F (a) => (r)", "r = my.F(a)")),
    "closure": ("y = my.F(x)", '"w" is undefined', function("F (a) => (r)", "r = Add(a, w)")),
    "functions": ("y = my.F0(x)", '"F0" is defined twice', 2 * doubling(0)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_control_flow_is_refused_with_its_cause(steptune, name):
    nodes, cause, *functions = FAULTS[name]
    assert cause in refusal(steptune, model_of(nodes, *functions, k1000=1000))


def test_subgraphs_nest_only_so_deep(steptune):
    model = model_of(branch("yes", "y1 = Neg(x)", "y2 = Neg(x)"))
    outermost = onnx.NodeProto()
    outermost.CopyFrom(node := model.graph.node[0])
    for depth in range(32):
        body = node.attribute[0].g
        node = body.node[0]
        node.CopyFrom(outermost)
        node.output[0] = body.output[0].name = f"inner{depth}"
    assert "subgraphs are nested deeper than the limit of 32" in refusal(steptune, model)
