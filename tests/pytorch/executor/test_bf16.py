"""steptune's own executor at bf16, against PyTorch's autocast."""

import os

import pytest
from conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "causal", "gpt2-dynamic-legacy", "resnet-legacy"])
def test_gradients_err_at_most_twice_as_much_as_under_autocast(name):
    from rounding_errors import autocast_error, steptune_error

    program, case = (
        os.environ.get("STEPTUNE", str(ROOT / "build/steptune")),
        ROOT / "tests/cases" / name,
    )
    theirs = autocast_error(case)
    for fusion in "true", "false":
        ours = steptune_error(program, case, ["--device", "cpu", f"--set=operator_fusion={fusion}"])
        assert theirs / 10 < ours <= 2 * theirs
