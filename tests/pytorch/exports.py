"""Holds the gradients that the program finds for an exported file against autograd's."""

import functools

import h5py
import onnx
import torch
from tiny_models import Case, gradients
from torch import nn
from torch.onnx._internal.exporter._registration import ONNXRegistry

from steptune.torch import export

# The exporter builds the same table of operators at each call, which is most of a tiny export.
ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


def run_one_step(program, folder, case, *options):
    """steptune's gradients, and its weights after the step."""
    file = onnx.load(folder / "model.onnx", load_external_data=False)
    names = [each.name for each in file.graph.input]
    inputs = case.inputs if isinstance(case.inputs, dict) else {names[0]: case.inputs}
    with h5py.File(folder / "batch.h5", "w") as file:
        for name in names:
            file[f"inputs/{name}"] = inputs[name].numpy()
        file["target"] = case.target.numpy()
    done = program(
        "run", "model.onnx", "--data", "batch.h5", "--warmup", 0, "--steps", 1,
        "--save-gradients", "grads.h5", "--save-weights", "weights.h5", *options,
    )  # fmt: skip
    assert "warning" not in done.stderr, done.stderr
    return [read_group(folder, group) for group in ("grads", "weights")]


def read_group(folder, group):
    with h5py.File(folder / f"{group}.h5") as file:
        return {name: torch.tensor(data[()]) for name, data in file[group].items()}


def assert_gradients_match(found, case):
    expected = {name: each for name, each in gradients(case).items() if each is not None}
    assert set(found) == set(expected)
    for name, each in expected.items():
        assert (found[name] - each).norm() <= 2e-3 * each.norm() + 1e-7, name


def assert_trains_alike(program, folder, case, *options):
    export(case.model, case.inputs, folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert_gradients_match(run_one_step(program, folder, case, *options)[0], case)


class Net(nn.Module):
    """`body` gets this module and the result of its first layer."""

    def __init__(self, body, **members):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4)
        self.body = body
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.last(self.body(self, self.first(x)))


def around(body, **members):
    torch.manual_seed(0)
    return Case(Net(body, **members), torch.randn(6, 8), torch.arange(6) % 4, [])
