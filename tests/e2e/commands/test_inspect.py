"""steptune inspect, against what PyTorch saved and against closed forms."""

import math

import h5py

from check_cases import read_step

LAYERS, WIDTH, SEQ, BATCH, VOCAB = 3, 16, 8, 2, 32
GPT = f"gpt:layers={LAYERS},width={WIDTH},heads=2,seq={SEQ},batch={BATCH},vocab={VOCAB}"


def test_inputs_and_parameters_are_those_of_pytorch(steptune, cases):
    model = steptune("inspect", cases / "causal" / "model.onnx", "--json").json()
    _, gradients = read_step(cases / "causal" / "reference.h5")
    parameters = {name: list(value.shape) for name, value in gradients.items()}
    with h5py.File(cases / "causal" / "reference.h5") as reference:
        inputs = {name: list(value.shape) for name, value in reference["inputs"].items()}
    assert {row["name"]: row["shape"] for row in model["parameters"]} == parameters
    assert {row["name"]: row["shape"] for row in model["inputs"]} == inputs
    assert model["parameter_count"] == sum(map(math.prod, parameters.values()))


def test_a_transformers_blocks_and_flops(steptune):
    model = steptune("inspect", GPT, "--json").json()
    per_token = LAYERS * (24 * WIDTH**2 + 4 * SEQ * WIDTH) + 2 * WIDTH * VOCAB
    flops = {row["name"]: row["flops"] for row in model["operations"]}
    assert flops["matmul"] == BATCH * SEQ * per_token
    assert sum(flops.values()) == model["forward_flops"] < model["flops"]
    assert sum(row["nodes"] for row in model["operations"]) == model["forward_nodes"]
    assert len(model["blocks"]) == LAYERS
    assert model["output"]["shape"] == [BATCH, SEQ, VOCAB]


def test_the_optimizer_decides_the_state(steptune):
    adamw = steptune("inspect", GPT, "--json").json()
    sgd = steptune("inspect", GPT, "--json", "--optimizer", "sgd").json()
    assert adamw["persistent_bytes"] == 3 * sgd["persistent_bytes"]


def test_the_text_has_every_section_within_80_columns(steptune, cases):
    for model in GPT, cases / "resnet-legacy" / "model.onnx":
        text = steptune("inspect", model).expect().stdout
        for title in "Input", "Parameters", "Operations", "Blocks", "FLOPs", "activations":
            assert title in text
        assert max(map(len, text.splitlines())) <= 80
