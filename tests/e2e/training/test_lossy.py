"""Pruning and distillation, against NumPy."""

import h5py
import numpy as np
import pytest
from helpers import only

MLP = "mlp:inputs=16,width=32,layers=4,classes=4,batch=32"
FROZEN = ("--steps", 1, "--warmup", 0, "--lr", 0)


@pytest.fixture
def data(tmp_path):
    """Four classes that a linear rule tells apart."""
    random = np.random.default_rng(0)
    rule = random.normal(size=(16, 4))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for group, count in (("", 2048), ("validation/", 256)):
            x = random.normal(size=(count, 16)).astype(np.float32)
            file[f"{group}inputs/input"], file[f"{group}target"] = x, (x @ rule).argmax(1)
    return ("--data", "data.h5")


@pytest.fixture
def weights(steptune, tmp_path):
    """weights(ARGUMENT...) runs, and gives the saved weights and the JSON."""

    def run(*arguments, model=MLP):
        result = steptune("run", model, *arguments, "--save-weights", "w.h5", "--json").json()
        with h5py.File(tmp_path / "w.h5") as file:
            return {name: value[:] for name, value in file["weights"].items()}, result

    return run


def pruned(sparsity, pattern):
    return ("--set", f"pruning={sparsity}", "--set", f"pruning_pattern={pattern}")


def logits(w, x, layers):
    for i in layers:
        x = np.maximum(x @ w[f"layers.{i}.weight"].T + w[f"layers.{i}.bias"], 0)
    return x @ w["head.weight"].T + w["head.bias"]


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def cross_entropy(x, target):
    return -log_softmax(x)[np.arange(len(x)), target].mean()


@pytest.mark.parametrize(("pattern", "sparsity"), [("unstructured", 0.75), ("2:4", 0.5)])
def test_the_smallest_weights_go_and_stay_gone(weights, data, pattern, sparsity):
    start, plain = weights(*FROZEN)
    trained, result = weights(*data, "--steps", 30, *pruned(sparsity, pattern))
    assert result["sparsity"] == sparsity
    assert result["flops"] >= plain["flops"]
    for name in (name for name in start if name.endswith("weight")):
        groups = np.abs(start[name]).reshape(-1, 4 if pattern == "2:4" else start[name].size)
        small = groups.argsort().argsort() < sparsity * groups.shape[1]
        assert not trained[name].ravel()[small.ravel()].any()
        assert trained[name].ravel()[~small.ravel()].all()


def test_channel_pruning_keeps_the_heaviest_and_shrinks_the_work(weights):
    start, plain = weights(*FROZEN)
    small, result = weights(*FROZEN, *pruned(0.5, "channel"))
    scores = (start["layers.0.weight"] ** 2).sum(1) + (start["layers.1.weight"] ** 2).sum(0)
    kept = np.sort(scores.argsort()[16:])
    assert np.array_equal(small["layers.0.weight"], start["layers.0.weight"][kept])
    assert small["head.weight"].shape == (4, 16)
    assert result["flops"] < 0.4 * plain["flops"]


@pytest.mark.parametrize("case", ["resnet", "mlp", "gpt2", "llama-legacy", "convnext-legacy"])
def test_channel_pruning_works_on_exported_models(steptune, shared, case):
    model = shared / "cases" / case / "model.onnx"
    plain = steptune("plan", model, "--json").json()
    small = steptune("run", model, *FROZEN, *pruned(0.5, "channel"), "--json").json()
    assert small["persistent_bytes"] < plain["persistent_bytes"]
    assert np.isfinite(small["losses"]).all()


def test_the_students_loss_mixes_the_teachers_with_the_tasks(weights, data, tmp_path):
    teacher, _ = weights(*FROZEN)
    options = ("--set", "distillation=0.5", "--temperature", 3, "--alpha", 0.7)
    student, result = weights(*data, *FROZEN, *options)
    kept = [i for i in range(4) if f"layers.{i}.weight" in student]
    assert len(kept) == 2
    with h5py.File(tmp_path / "data.h5") as file:
        x, target = file["inputs/input"][:32], file["target"][:32]
    taught, learnt = log_softmax(logits(teacher, x, range(4)) / 3), logits(student, x, kept)
    divergence = (np.exp(taught) * (taught - log_softmax(learnt / 3))).sum(1).mean()
    expected = 0.7 * 9 * divergence + 0.3 * cross_entropy(learnt, target)
    assert result["losses"][0] == pytest.approx(expected, rel=1e-4)


def test_weights_carry_a_model_over_and_validation_sees_them(steptune, weights, data, tmp_path):
    trained, _ = weights(*data, "--steps", 40, "--warmup", 0)
    with h5py.File(tmp_path / "data.h5") as file:
        first = cross_entropy(
            logits(trained, file["inputs/input"][:32], range(4)), file["target"][:32]
        )
        held_out = file["validation/inputs/input"][:], file["validation/target"][:]
    again = steptune("run", MLP, *data, *FROZEN, "--weights", "w.h5", "--json").json()
    assert again["losses"][0] == pytest.approx(first, rel=1e-4)
    assert "has shape" in steptune("run", "mlp", "--weights", "w.h5").expect(2).stderr

    arguments = ("tune", MLP, *data, *only(pruning="0,0.5"), "--quality-steps", 40, "-o", "run.h5")
    unchanged = steptune(*arguments, "--json").json()["trials"][0]
    expected = cross_entropy(logits(trained, held_out[0], range(4)), held_out[1])
    assert unchanged["validation_loss"] == pytest.approx(expected, rel=1e-3)


def test_the_validation_loss_is_the_mean_over_the_targets_that_count(
    steptune, weights, data, tmp_path
):
    initial, _ = weights(*data, *FROZEN)
    with h5py.File(tmp_path / "data.h5", "r+") as file:
        file["validation/target"][:62] = -100  # One batch has no targets, and the next has two.
        x, target = file["validation/inputs/input"][62:], file["validation/target"][62:]
    arguments = ("tune", MLP, *data, *FROZEN, *only(pruning="0,0.5"), "--quality-steps", 1)
    unchanged = steptune(*arguments, "-o", "run.h5", "--json").json()["trials"][0]
    expected = cross_entropy(logits(initial, x, range(4)), target)
    assert unchanged["validation_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_lossy_plan_wins_only_within_the_allowed_loss(steptune, data):
    knobs = only(pruning="0,0.9", pruning_pattern="channel")
    tune = ("tune", MLP, *knobs, "--objective", "memory", "-o", "run.h5", "--force", "--json")
    results = steptune(*tune, *data).json()
    lossy = results["trials"][1]
    assert lossy["status"] == "ok"
    assert lossy["vanishing_gradient_score"] is not None
    assert results["best"][0]["pruning"] == 0
    for factor, winner in ((0.9, 0), (1.1, 0.9)):
        limit = ("--max-loss-increase", factor * lossy["loss_increase"])
        assert steptune(*tune, *data, *limit).json()["best"][0]["pruning"] == winner
    assert "/validation/" in steptune(*tune, "--max-loss-increase", "2%").expect(2).stderr
