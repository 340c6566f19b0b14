"""Tiny ONNX models, and what the program makes of them."""

import h5py
import numpy as np
import onnx
from onnx import numpy_helper

from check_cases import read_step

LINEAR = "y = MatMul(x, w)"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def make_model(nodes=LINEAR, inputs="float[2, 4] x", opset=20, functions="", **initializers):
    """A model from ONNX's text syntax. Its output is y, and w is a 4 x 3 matrix unless given."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>'
    model = onnx.parser.parse_model(
        f"{header} model ({inputs}) => (float[] y) {{ {nodes} }} {functions}"
    )
    for name, value in ({"w": noise(4, 3)} | initializers).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def save(steptune, model):
    content = model if isinstance(model, bytes) else model.SerializeToString()
    (steptune.folder / "model.onnx").write_bytes(content)
    return "model.onnx"


def refusal(steptune, model, *options):
    message = steptune("inspect", save(steptune, model), *options).expect(2).stderr
    assert message.startswith("steptune: model.onnx: ")
    return message


def trained(steptune, model):
    """The names of the parameters, and the warnings."""
    result = steptune("inspect", save(steptune, model), "--json")
    return {parameter["name"] for parameter in result.json()["parameters"]}, result.stderr


def step(steptune, model, x, target, *more):
    """The mean squared error of the first step, and its gradients."""
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        data["inputs/x"], data["target"] = x, target
    options = ("--data", "data.h5", "--loss", "mse", "--steps", 1, "--warmup", 0, *more)
    saved = steptune.folder / "saved.h5"
    saved.unlink(missing_ok=True)
    steptune("run", save(steptune, model), *options, "--save-gradients", saved).expect(0)
    return read_step(saved)
