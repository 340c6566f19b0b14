"""steptune run: what it reports, what it saves, and what it leaves behind."""

import os
import re
import resource
import shutil
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

from check_cases import read_step

TINY = "gpt:layers=2,width=16,heads=2,seq=8,batch=2,vocab=32"
SLOW = ("gpt:layers=2,width=64,heads=2,seq=64,batch=4,vocab=64", "--steps", 1000000)
ONE_STEP = ("--warmup", 0, "--steps", 1)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def runner_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    return int(wait_for(children.read_text))


def is_gone(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def write_linear_model(folder, names, shape):
    """y = x @ (a + b), and a batch for it. Returns x and the first step's y - target."""
    helper, rng = onnx.helper, np.random.default_rng(0)
    x, target = (rng.standard_normal((4, size), np.float32) for size in shape)
    a, b = (rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for _ in names)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", name], [f"y{i}"]) for i, name in enumerate(names)]
        + [helper.make_node("Add", ["y0", "y1"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, target.shape)],
        list(map(onnx.numpy_helper.from_array, (a, b), names)),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "linear.onnx")
    with h5py.File(folder / "data.h5", "w") as data:
        data["inputs/x"], data["target"] = x, target
    return x, x @ (a + b) - target


def test_the_default_is_2_plus_20_steps(steptune):
    run = steptune("run", TINY, "--json").json()
    assert len(run["losses"]) == 22
    assert 0 < run["step_ms_low"] <= run["step_ms"] <= run["step_ms_high"]
    for phase in "forward_ms", "backward_ms", "optimizer_ms":
        assert 0 < run[phase] < run["step_ms"]
    assert run.keys() >= steptune("plan", TINY, "--json").json().keys()
    assert run["budget_bytes"] > run["planned_peak_bytes"]


@pytest.mark.parametrize("knob", ["checkpoint=none", "checkpoint=block", "operator_fusion=false"])
def test_the_rate_counts_attention_in_full_and_no_recomputation(steptune, knob):
    layers, width, seq, vocab = 2, 128, 128, 64
    model = f"gpt:layers={layers},width={width},heads=1,seq={seq},batch=1,vocab={vocab}"
    run = steptune("run", model, "--device", "cpu", "--set", knob, *ONE_STEP, "--json").json()
    weights = 12 * layers * width**2 + width * vocab
    flops = seq * (6 * weights + 12 * layers * width * seq)  # Chowdhery et al., 2022, appendix B.
    assert run["tflops_per_second"] * 1e9 * run["step_ms"] == pytest.approx(flops, rel=0.02)
    assert run["peak_tflops_per_second"] is run["share_of_peak"] is None


def test_a_cpu_has_a_rate_but_no_share_of_a_peak(steptune):
    shown = steptune("run", TINY, "--device", "cpu", *ONE_STEP).expect().stdout
    assert re.search(r"^Arithmetic +[\d.]+ GFLOP/s$", shown, re.MULTILINE)


def test_a_known_card_has_a_share_of_its_peak(steptune, standin, tmp_path):
    name, module = b"CUDA stand-in", Path(standin()["STEPTUNE_CUDA_MODULE"]).read_bytes()
    (tmp_path / "l40s.so").write_bytes(module.replace(name, b"NVIDIA L40S".ljust(len(name), b"\0")))
    env = standin() | {"STEPTUNE_CUDA_MODULE": "./l40s.so"}
    run = ("run", "mlp:batch=5,inputs=7,width=33,layers=3", "--device", "cuda", *ONE_STEP)
    found = steptune(*run, "--set", "precision=tf32", "--json", env=env).json()
    assert found["share_of_peak"] == pytest.approx(found["tflops_per_second"] / 183)
    assert "% of the card's fp32 peak of 91.6 TFLOP/s" in steptune(*run, env=env).expect().stdout


def test_losses_follow_from_the_seed_alone(steptune):
    def losses(*options):
        return steptune("run", TINY, "--json", *options).json()["losses"]

    plain = losses("--warmup", 0, "--steps", 3)
    assert losses("--warmup", 2, "--steps", 1) == plain
    assert losses("--warmup", 0, "--steps", 3, "--save-gradients", "g.h5") == plain
    assert losses("--warmup", 0, "--steps", 3, "--seed", 1) != plain


def test_a_saved_plan_is_the_one_that_runs(steptune):
    planned = steptune("plan", TINY, "--set", "checkpoint=block", "-o", "p.json", "--json").json()
    result = steptune("run", TINY, "--plan", "p.json", "--device", "cpu", "--json", *ONE_STEP)
    assert result.stderr == ""
    for key in "candidate", "planned_peak_bytes", "recomputed_flops":
        assert result.json()[key] == planned[key]


def test_large_gradients_with_odd_names_are_saved(steptune, tmp_path):
    names = ["layer.0/weight", "layer.0/größe::1"]
    x, residual = write_linear_model(tmp_path, names, (700, 501))  # Over one chunk of 1 MiB.
    steptune("run", "linear.onnx", "--data", "data.h5", "--save-gradients", "g.h5").expect()
    loss, gradients = read_step(tmp_path / "g.h5")
    assert loss == pytest.approx(np.mean(residual**2), rel=1e-5)
    assert gradients.keys() == set(names)
    for gradient in gradients.values():
        np.testing.assert_allclose(gradient, 2 * x.T @ residual / residual.size, atol=1e-6)


def test_names_that_clash_in_hdf5_are_refused(steptune, tmp_path):
    write_linear_model(tmp_path, ["w", "w/b"], (3, 2))
    result = steptune("run", "linear.onnx", "--data", "data.h5", "--save-gradients", "g.h5")
    assert "clashes" in result.expect(2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.h5", "linear.onnx"]


def test_a_run_that_diverges_fails_at_that_step(steptune, tmp_path):
    write_linear_model(tmp_path, ["a", "b"], (3, 2))
    options = ("--data", "data.h5", "--optimizer", "sgd", "--lr", "1e30", "--json")
    result = steptune("run", "linear.onnx", *options).expect(1)
    assert "the loss is not finite in step 2" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("path", ["missing/g.h5", ".", "/dev/null"])
def test_an_unwritable_output_is_refused_before_measuring(steptune, path):
    assert path in steptune("run", *SLOW, "--save-gradients", path).expect(2).stderr


def test_the_gradients_may_not_replace_the_data(steptune, cases, tmp_path):
    shutil.copy(cases / "mlp" / "reference.h5", tmp_path / "data.h5")
    options = ("--data", "data.h5", "--save-gradients", "./data.h5")
    assert "is the data" in steptune("run", cases / "mlp/model.onnx", *options).expect(2).stderr


@pytest.mark.parametrize("limit", [1000, 30000])
def test_a_failed_save_keeps_the_old_file(steptune, tmp_path, limit):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    (tmp_path / "g.h5").write_text("old")
    result = steptune("run", TINY, "--save-gradients", "g.h5", preexec_fn=limit_file_size)
    assert "File too large" in result.expect(1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_missed_budget_runs_nothing(steptune):
    assert "smallest" in steptune("run", *SLOW, "--budget", "10%").expect(3).stderr


def test_a_killed_runner_is_reported(steptune, tmp_path):
    process = steptune.start("run", *SLOW, "--save-gradients", "g.h5")
    os.kill(runner_of(process), signal.SIGKILL)
    assert "runner was killed by signal 9" in steptune.finish(process).expect(1).stderr
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_leaves_no_file(steptune, tmp_path):
    process = steptune.start("run", *SLOW, "--save-gradients", "g.h5")
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
    process.terminate()
    steptune.finish(process).expect(-signal.SIGTERM)
    assert not list(tmp_path.iterdir())


def test_a_runner_dies_with_its_supervisor_even_if_it_hangs(steptune, tmp_path):
    process = steptune.start("run", *SLOW, "--save-gradients", "g.h5")
    runner = runner_of(process)
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
    os.kill(runner, signal.SIGSTOP)
    process.kill()
    steptune.finish(process).expect(-signal.SIGKILL)
    wait_for(lambda: is_gone(runner))


def test_the_text_fits_80_columns(steptune):
    text = steptune("run", TINY).expect().stdout
    for word in "forward", "backward", "optimizer", "Measured peak", "Loss":
        assert word in text
    assert max(map(len, text.splitlines())) <= 80
