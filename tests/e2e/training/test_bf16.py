"""precision=bf16 on the CPU: every part of steptune sees activations of 16 bits."""

import json
import re

import h5py
import numpy as np
import onnx
import pytest
from helpers import only

from check_cases import differences, read_step, run_arguments

CPU = ("--device", "cpu", "--threads", 1)
BF16 = ("--set", "precision=bf16")
GPT = "gpt:layers=3,width=32,heads=2,seq=32,batch=4,vocab=50,dropout=0.1"


def above_state(plan):
    return plan["planned_peak_bytes"] - plan["persistent_bytes"]


@pytest.mark.parametrize("model", ["gpt", "llama"])
def test_a_decoder_needs_at_most_65_percent_above_the_same_weights_and_state(steptune, model):
    wide, narrow = (steptune("plan", model, *CPU, *each, "--json").json() for each in ((), BF16))
    assert narrow["persistent_bytes"] == wide["persistent_bytes"]
    assert above_state(narrow) <= 0.65 * above_state(wide)


@pytest.mark.parametrize("name", ["mistral-legacy-opset19", "wav2vec2-opset20", "resnet-legacy"])
def test_gradients_match_pytorch_but_for_rounding(steptune, cases, tmp_path, name):
    saved = tmp_path / "gradients.h5"
    steptune(*run_arguments(cases / name, saved), *CPU, *BF16).expect(0)
    assert list(differences(saved, cases / name / "reference.h5", "bf16")) == []
    assert list(differences(saved, cases / name / "reference.h5")) != []


def test_memory_plans_and_their_replays_train_the_same_float32_weights(steptune, tmp_path):
    def weights(name, *options):
        saving = ("--steps", 3, "--save-weights", f"{name}.h5")
        steptune("run", GPT, *CPU, *saving, *options).expect(0)
        with h5py.File(tmp_path / f"{name}.h5") as file:
            return np.concatenate([each[()].ravel() for each in file["weights"].values()])

    solved = ("--set", "checkpoint=solver", "--set", "optimizer_in_backward=true")
    steptune("plan", GPT, *CPU, *BF16, *solved, "--budget", "75%", "-o", "plan.json").expect(0)
    plain = weights("plain", *BF16)
    assert plain.dtype == np.float32 and np.any(plain.view(np.uint32) & 0xFFFF)
    assert np.array_equal(plain, weights("block", *BF16, "--set", "checkpoint=block"))
    assert np.array_equal(plain, weights("swapped", *BF16, "--swap", "*", "--swap-dir", tmp_path))
    assert np.array_equal(plain, weights("solved", "--plan", "plan.json"))


def test_the_log_gives_the_sizes_as_stored(steptune):
    def sizes(*options):
        log = steptune("run", "mlp", *CPU, "--steps", 1, "--log-level", "medium", *options).expect(
            0
        )
        return set(re.findall(r"checkpointed tensor \d+ \[64, 256\], ([^,]+),", log.stderr))

    assert (sizes(), sizes(*BF16)) == ({"64.0 KiB"}, {"32.0 KiB"})


def test_two_ranks_give_the_gradients_of_one_with_both_batches(steptune, mpirun, tmp_path):
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["inputs/input"], file["target"] = random.integers(50, size=(2, 4, 16))
    model = "gpt:layers=2,width=16,heads=2,seq=16,vocab=50,batch={}"
    step = (*CPU, *BF16, "--data", "data.h5", "--steps", 1, "--warmup", 0, "--save-gradients")
    steptune("run", model.format(4), *step, "one.h5").expect(0)
    mpirun(2, "run", model.format(2), *step, "two.h5").expect(0)
    one, two = (read_step(tmp_path / name)[1] for name in ("one.h5", "two.h5"))
    for name, gradient in one.items():  # Halving rounds nothing, and sums are float32.
        np.testing.assert_allclose(two[name], gradient, atol=1e-5 * np.abs(gradient).max() + 1e-9)


@pytest.mark.parametrize("model", [GPT, "resnet18:batch=4,size=32,classes=10"])
def test_fused_plans_pass_the_check_however_rounding_moves_the_gradients(steptune, model):
    knobs = only(precision="bf16", operator_fusion="false,true")
    search = ("--search", "exhaustive", "--steps", 1, "-o", "run.h5", "--json")
    trials = steptune("tune", model, *CPU, *knobs, *search).json()["trials"]
    assert [trial["status"] for trial in trials] == ["ok", "ok"]


def test_gradient_flow_is_that_of_float32_but_for_rounding(steptune):
    run = ("run", GPT, *CPU, "--steps", 1, "--json")
    wide, narrow = (steptune(*run, *each).json()["gradient_flow"] for each in ((), BF16))
    assert narrow["layer"] == wide["layer"]
    for norms in "layer_gradient_norms", "output_gradient_norms":
        assert narrow[norms] == pytest.approx(wide[norms], rel=0.02)
        assert narrow[norms] != wide[norms]


def test_the_smallest_plan_that_a_refusal_names_has_the_precision_asked_for(steptune):
    # Rounding the weights takes more room than the few activations save.
    miss = steptune("plan", "mlp:batch=1", *CPU, *BF16, "--budget", "1KiB", "--json").expect(3)
    assert json.loads(miss.stdout)["smallest_candidate"]["precision"] == "bf16"


def write_step(folder, nodes, weights, x):
    """Writes a model from "x" to "y", which has its shape, and a batch whose target is 0."""
    ends = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape) for n in "xy"]
    stored = [onnx.numpy_helper.from_array(np.float32(v), name) for name, v in weights.items()]
    nodes = [onnx.helper.make_node(op, inputs.split(), [output]) for output, op, inputs in nodes]
    graph = onnx.helper.make_graph(nodes, "step", ends[:1], ends[1:], stored)
    opset = onnx.helper.make_opsetid("", 17)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset]), folder / "model.onnx")
    with h5py.File(folder / "data.h5", "w") as file:
        file["inputs/x"], file["target"] = np.float32(x), np.zeros(x.shape, np.float32)
    return "model.onnx", "--data", "data.h5", "--loss", "mse", *CPU


def test_what_is_added_to_a_large_input_is_not_rounded_away(steptune, tmp_path):
    random = np.random.default_rng(0)
    x, shift = np.float32(random.normal(200, size=(4, 8))), np.float32(random.normal(size=8))
    nodes = [("h", "Add", "x shift"), ("y", "LayerNormalization", "h scale")]
    step = write_step(tmp_path, nodes, {"shift": shift, "scale": np.ones(8)}, x)
    saving = ("--steps", 1, "--warmup", 0, "--save-gradients", "gradients.h5")
    steptune("run", *step, *BF16, *saving).expect(0)
    h = np.float64(x) + shift
    squares = (h - h.mean(1, keepdims=True)) ** 2 / h.var(1, keepdims=True)
    gradient = read_step(tmp_path / "gradients.h5")[1]["scale"]
    np.testing.assert_allclose(gradient, 2 * squares.sum(0) / h.size, rtol=0.01)


@pytest.mark.parametrize("precisions", ["fp32,bf16", "bf16,fp32"])
@pytest.mark.parametrize("search", ["race", "exhaustive"])
def test_a_precision_at_which_the_model_is_not_finite_is_left_out(
    steptune, tmp_path, precisions, search
):
    # The factor 1.001 rounds to 1, and then the root is that of a negative number.
    nodes = [("h", "MatMul", "x w"), ("d", "Sub", "h b"), ("y", "Sqrt", "d")]
    weights = {"w": np.eye(2), "b": np.full(2, 1.0005)}
    step = (*write_step(tmp_path, nodes, weights, np.full((2, 2), 1.001)), "--lr", 1e-9)
    step += ("--search", search, "--steps", 1, "--json", "-o")
    knobs = only(precision=precisions, mem_opt="default_mem_opt,manual")
    trials = steptune("tune", *step, "run.h5", *knobs).json()["trials"]
    assert [trial["precision"] for trial in trials if trial["best"]] == ["fp32"]
    narrow = next(trial for trial in trials if trial["precision"] == "bf16")
    assert narrow["status"] == "skipped" and "at precision=bf16: the model's" in narrow["message"]
    alone = steptune("tune", *step, "alone.h5", *only(precision="bf16")).expect(2)
    assert "at precision=bf16" in alone.stderr
