"""One step's loss and gradients are PyTorch's, under every value of every lossless knob."""

import os
import re
import shutil

import h5py
import numpy as np
import pytest
from conftest import ROOT

from check_cases import differences, run_arguments

OWN_CASES, FURTHER_CASES = (
    sorted(path.parent.name for path in folder.glob("cases/*/reference.h5"))
    for folder in (ROOT / "tests", ROOT.parent / "shared")
)
# Between them, these give each knob that `tune` always searches each of its values.
CANDIDATES = (
    "checkpoint=none mem_opt=default_mem_opt",
    "checkpoint=sqrt mem_opt=no_mem_opt operator_fusion=false graph_optimization=false",
    "checkpoint=balanced mem_opt=heuristics optimizer_in_backward=true",
    "checkpoint=block mem_opt=recomputation_heuristics graph_optimization=false",
    "mem_opt=manual constant_folding=false optimizer_in_backward=true",
    "mem_opt=scheduling_heuristics operator_fusion=false constant_folding=false",
    "checkpoint=block mem_opt=swapping_heuristics",
    "checkpoint=solver mem_opt=scheduling_heuristics optimizer_in_backward=true",
)


def disagreements(steptune, case, *options):
    saved = steptune.folder / "gradients.h5"
    steptune(*run_arguments(case, saved), *options).expect(0)
    return list(differences(saved, case / "reference.h5"))


def smallest_budget(steptune, case, *options):
    arguments = run_arguments(case, steptune.folder / "gradients.h5")
    refusal = steptune(*arguments, *options, "--budget", 1).expect(3)
    return re.search(r"needs ([\d.]+ \w+)", refusal.stderr).group(1)


def assert_candidates_agree(steptune, case, turn, count):
    """Cases take `count` candidates each in turn, or all with STEPTUNE_EVERY_CANDIDATE=1."""
    if os.environ.get("STEPTUNE_EVERY_CANDIDATE") == "1":
        count = len(CANDIDATES)
    for i in range(turn * count, (turn + 1) * count):
        candidate = CANDIDATES[i % len(CANDIDATES)]
        options = [word for setting in candidate.split() for word in ("--set", setting)]
        if "manual" in candidate:
            options += ["--recompute", "*"]
        if "solver" in candidate:
            options += ["--budget", smallest_budget(steptune, case, "--threads", 1, *options)]
        assert disagreements(steptune, case, "--threads", 1, *options) == [], candidate


@pytest.mark.parametrize("name", OWN_CASES)
def test_gradients_match_pytorch(steptune, cases, name):
    assert_candidates_agree(steptune, cases / name, OWN_CASES.index(name), 3)


@pytest.mark.parametrize("name", FURTHER_CASES or ["absent"])
def test_gradients_of_further_exports_match_pytorch(steptune, shared, name):
    assert_candidates_agree(steptune, shared / "cases" / name, FURTHER_CASES.index(name), 2)


@pytest.mark.parametrize(
    "turn, name",
    list(enumerate(["mlp", "causal", "gpt2-dynamic-legacy", "mistral-legacy-opset19"])),
)
def test_microbatches_give_the_gradients_of_the_whole_batch(steptune, cases, turn, name):
    with h5py.File(cases / name / "reference.h5") as file:
        knobs = [*CANDIDATES[turn].split(), f"microbatches={len(file['target'])}"]
    settings = [f"--set={each}" for each in knobs]
    assert disagreements(steptune, cases / name, "--threads", 1, *settings) == []


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["resnet-legacy", "causal"])
def test_gradients_match_pytorch_on_any_number_of_threads(steptune, cases, name, threads):
    assert disagreements(steptune, cases / name, "--threads", threads) == []


@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_the_comparison_notices_one_wrong_element(cases, tmp_path, factor):
    reference = cases / "mlp" / "reference.h5"
    saved = shutil.copyfile(reference, tmp_path / "gradients.h5")
    assert list(differences(saved, reference)) == []
    with h5py.File(saved, "r+") as file:
        name, gradient = next(iter(file["grads"].items()))
        gradient[np.unravel_index(np.abs(gradient).argmax(), gradient.shape)] *= factor
    (difference,) = differences(saved, reference)
    assert difference.startswith(f"{name}: off by")
