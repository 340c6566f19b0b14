"""A user's folder, with a file of each kind."""

import shutil

import h5py
import numpy as np
import onnx
from helpers import FORMAT_1, only
from onnx_models import make_model, noise

ONCE = ("--steps", 1, "--warmup", 0)
TUNE = (*only(), "--search", "exhaustive", *ONCE)
WORKLOAD = ("model.onnx", "--data", "data.h5", "--weights", "weights.h5")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_data(path, x):
    with h5py.File(path, "w") as data:
        data["inputs/x"], data["target"] = x, np.arange(len(x)) % 3


def write_project(steptune):
    """One file of each kind that a command reads, and the results of two runs."""
    tmp_path = steptune.folder
    external = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}
    onnx.save(make_model(), tmp_path / "model.onnx", **external)
    write_data(tmp_path / "shard.h5", noise(8, 4))
    with h5py.File(tmp_path / "data.h5", "w") as data:
        layout = h5py.VirtualLayout((8, 4), "f4")
        layout[:] = h5py.VirtualSource("shard.h5", "inputs/x", (8, 4))
        data.create_virtual_dataset("inputs/x", layout)
        data["target"] = np.arange(8) % 3
    steptune("run", "model.onnx", *ONCE, "--save-weights", "weights.h5").expect()
    steptune("plan", "model.onnx", "-o", "plan.json").expect()
    (tmp_path / "suite.yaml").write_text(
        "workloads:\n- mlp\n- {model: model.onnx, data: data.h5, weights: weights.h5}\n"
    )
    shutil.copy(FORMAT_1 / "run.h5", tmp_path / "old.h5")
    shutil.copy(FORMAT_1 / "stopped.h5.journal", tmp_path)
    return tmp_path
