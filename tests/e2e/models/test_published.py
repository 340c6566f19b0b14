"""A model as it is published: onnx/model.onnx of Xenova/all-MiniLM-L6-v2, from Hugging Face."""

import os
from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import only

from check_cases import read_step

BATCH, SEQ = 3, 12
SIZES = ("--dim", f"batch_size={BATCH}", "--dim", f"sequence_length={SEQ}")


@pytest.fixture
def minilm():
    if "STEPTUNE_MINILM" not in os.environ:
        pytest.skip("STEPTUNE_MINILM does not name the ONNX file of Xenova/all-MiniLM-L6-v2")
    return Path(os.environ["STEPTUNE_MINILM"]).resolve()


@pytest.fixture
def inputs():
    """Sentences of three lengths, padded on the right."""
    rng = np.random.default_rng(0)
    mask = (np.arange(SEQ) < np.array([[SEQ], [7], [3]])).astype(np.int64)
    return {
        "input_ids": rng.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(2, size=mask.shape) * mask,
    }


def runtime_of(model):
    """A function from inputs to ONNX Runtime's output. Any weight may be among the inputs."""
    for weight in model.graph.initializer:
        info = onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        model.graph.input.append(info)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[0].astype(np.float64)


def step(steptune, model, inputs, target):
    """The mean squared error, and its gradients."""
    with h5py.File(steptune.folder / "data.h5", "w") as file:
        file.update({f"inputs/{name}": values for name, values in inputs.items()})
        file["target"] = target.astype(np.float32)
    options = ("--data", "data.h5", "--loss", "mse", "--steps", 1, "--warmup", 0, "--threads", 1)
    steptune("run", model, *SIZES, *options, "--save-gradients", "step.h5").expect(0)
    return read_step(steptune.folder / "step.h5")


def test_the_output_is_onnx_runtimes(steptune, minilm, inputs):
    output = runtime_of(onnx.load(minilm))(inputs)
    loss, _ = step(steptune, minilm, inputs, output)
    assert np.sqrt(loss) < 1e-5 * output.std()


def test_gradients_are_the_slopes_of_onnx_runtimes_loss(steptune, minilm, inputs):
    model = onnx.load(minilm)
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    del weights["embeddings.position_ids"]
    run = runtime_of(model)
    target = np.random.default_rng(1).normal(size=run(inputs).shape)
    _, gradients = step(steptune, minilm, inputs, target)
    assert gradients.keys() == weights.keys()
    for name, gradient in gradients.items():
        length = np.linalg.norm(gradient)
        if name.endswith("key.bias"):  # Softmax ignores what it adds.
            assert length < 1e-6
            continue
        shift = 0.005 * gradient / length
        above, below = (
            np.mean((run(inputs | {name: weights[name] + s}) - target) ** 2)
            for s in (shift, -shift)
        )
        assert (above - below) / 0.01 == pytest.approx(length, rel=0.01), name


def test_it_tunes_on_synthetic_data(steptune, minilm):
    search = (*only(checkpoint="none,block"), "--search", "exhaustive", "--steps", 2, "--warmup", 0)
    results = steptune("tune", minilm, *SIZES, *search, "-o", "run.h5", "--json").json()
    assert [trial["status"] for trial in results["trials"]] == ["ok"] * 2
    assert len(results["best"]) == 1
