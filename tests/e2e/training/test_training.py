"""Ten steps of training give PyTorch's losses, which tests/tools/make_training.py stored."""

import h5py
import pytest

from check_cases import dimension_options

STEPS = 10
TOLERANCE = 1e-4
RECIPES = ("adamw", "adamw-fast", "sgd", "sgd-fast")
MODELS = ("mlp", "resnet-legacy", "causal", "gpt2-dynamic-legacy")


@pytest.fixture
def train(steptune, cases):
    """Returns steptune's losses, and PyTorch's within the tolerance."""

    def run(name, recipe, *more, loss="cross_entropy", warmup=0):
        model, data = cases / name / "model.onnx", cases / name / f"training-{loss}.h5"
        with h5py.File(data) as file:
            stored = file["losses"][recipe]
            expected, options = stored[:].tolist(), stored.attrs["options"].split()
        # The reference holds one batch, and so gives the size of a dynamic batch axis.
        options += dimension_options(model, cases / name / "reference.h5")
        options += ["--steps", STEPS - warmup, "--warmup", warmup, *more]
        report = steptune("run", model, "--data", data, "--json", *options).json()
        return report["losses"], pytest.approx(expected, rel=TOLERANCE)

    return run


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", MODELS)
def test_losses_follow_pytorch(train, name, recipe):
    losses, expected = train(name, recipe)
    assert losses == expected


@pytest.mark.parametrize("recipe", RECIPES)
def test_mse_follows_pytorch_when_a_batch_straddles_the_end_of_the_data(train, recipe):
    losses, expected = train("mlp", recipe, loss="mse")
    assert losses == expected


@pytest.mark.parametrize("checkpoint", ["block", "sqrt"])
@pytest.mark.parametrize("name", MODELS)
def test_recomputation_does_not_change_training(train, name, checkpoint):
    losses, expected = train(name, "adamw-fast", "--set", f"checkpoint={checkpoint}")
    assert losses == expected


def test_warm_up_steps_train_like_timed_ones(train):
    losses, expected = train("mlp", "adamw-fast", warmup=3)
    assert losses == expected
