"""A library that computes wrongly on the stand-ins is dropped and named, and results stay right."""

import json
import re

import h5py
import numpy as np
import pytest
from helpers import only
from test_cuda import CUDA, MLP, TUNE, mpirun  # noqa: F401

from check_cases import differences, run_arguments

# ruff: noqa: F811
RUN = ("run", MLP, *CUDA, "--steps", 2, "--json")


def drops(result):
    """Each warning's kernel and call. None may be told twice."""
    found = re.findall(r"^steptune: warning: (.*) was dropped for (.*?): \S", result.stderr, re.M)
    assert len(found) == len(set(found)) == result.stderr.count("was dropped")
    return found


def named(result):
    return {(kernel, call.split()[0]) for kernel, call in drops(result)}


def kernels_of(plan):
    return {name for _, name in json.loads(plan)["kernels"]}


@pytest.mark.parametrize(
    ("case", "mistake", "culprit"),
    [
        ("mlp", "none", None),
        ("mlp", "bias", ("cublaslt", "matmul")),
        ("mlp", "tail", ("cublaslt", "matmul")),
        ("causal", "tf32", ("cublaslt", "matmul")),
        ("resnet-legacy", "tf32", ("cudnn", "conv")),
        ("resnet-legacy", "padding", ("cudnn", "conv_grad_weight")),
    ],
)
def test_gradients_match_pytorch_all_the_same(steptune, standin, cases, case, mistake, culprit):
    saved = steptune.folder / "gradients.h5"
    arguments = run_arguments(cases / case, saved)
    result = steptune(*arguments, *CUDA, env=standin(wrong=mistake)).expect(0)
    assert list(differences(saved, cases / case / "reference.h5")) == []
    assert culprit in named(result) if culprit else drops(result) == []


@pytest.mark.parametrize("mistake", ["none", "scale", "mask", "heads"])
def test_wrong_attention_is_dropped_both_ways(steptune, standin, mistake):
    model = "llama:layers=1,width=32,heads=4,kv_heads=2,seq=24,batch=2,vocab=16"
    run = ("run", model, "--set", "precision=bf16", "--steps", 1, "--save-gradients")
    result = steptune(*run, "gpu.h5", *CUDA, env=standin(wrong=mistake)).expect(0)
    steptune(*run, "cpu.h5", "--device", "cpu").expect(0)
    attention = {call for kernel, call in named(result) if kernel == "cudnn"}
    assert attention == (set() if mistake == "none" else {"attention", "attention_grad"})
    assert standin.used("cudnn")
    with h5py.File(steptune.folder / "gpu.h5") as gpu, h5py.File(steptune.folder / "cpu.h5") as cpu:
        for name, expected in cpu["grads"].items():
            error = np.linalg.norm(gpu["grads"][name][()] - expected[()])
            assert error < 0.03 * np.linalg.norm(expected), name


def test_the_warning_gives_shapes_types_and_the_difference(steptune, standin):
    result = steptune(*RUN, env=standin(wrong="scale")).expect(0)
    assert re.search(
        r"cublaslt was dropped for matmul of float32 \[5, 7\], float32 \[7, 33\] into "
        r"float32 \[5, 33\]: output 0 differs from the plain kernel's by [\d.]+%",
        result.stderr,
    )


def test_a_drop_on_another_rank_is_told_by_rank_0(mpirun, standin):
    wrong = mpirun(2, *RUN, env=standin(gpus=2, wrong="scale"))
    on_cpus = mpirun(2, *RUN, "--device", "cpu", "--threads", 1)
    assert ("rank 1: cublaslt", "matmul") in named(wrong)
    assert "rank 0" not in wrong.stderr
    np.testing.assert_allclose(wrong.json()["losses"], on_cpus.json()["losses"], rtol=1e-5)


def test_tune_tells_of_a_drop_once_and_stores_plans_that_name_what_ran(steptune, standin):
    result = steptune(*TUNE, *only(checkpoint="none,sqrt"), env=standin(wrong="scale"))
    assert {trial["status"] for trial in result.json()["trials"]} == {"ok"}
    assert ("cublaslt", "matmul") in named(result)
    plan = steptune("export", "run.h5", "--to", "plan").expect(0).stdout
    (steptune.folder / "plan.json").write_text(plan)
    assert kernels_of(plan) == {"plain"}
    again = steptune(*RUN, "--plan", "plan.json", "--log-level", "full", env=standin()).expect(0)
    assert "warning" not in again.stderr
    assert set(re.findall(r'matmul ".*", by (\S+)', again.stderr)) == {"plain"}


def test_a_plan_replays_where_its_kernel_is_dropped_or_missing(steptune, standin):
    plan = steptune.folder / "plan.json"
    planned = steptune("plan", MLP, *CUDA, "-o", plan, "--json", env=standin()).json()
    assert kernels_of(plan.read_text()) == {"cublaslt"}
    dropped = steptune(*RUN, "--plan", plan, env=standin(wrong="scale"))
    assert ("cublaslt", "matmul") in named(dropped)
    plan.write_text(plan.read_text().replace("cublaslt", "cutlass"))
    missing = steptune(*RUN, "--plan", plan, env=standin())
    assert re.search(r"warning: .* cutlass is missing", missing.stderr)
    for result in dropped, missing:
        assert "planned again" not in result.stderr
        assert result.json()["planned_peak_bytes"] == planned["planned_peak_bytes"]
    np.testing.assert_allclose(dropped.json()["losses"], missing.json()["losses"], rtol=1e-5)


def test_doctor_fails_on_a_wrong_library_and_names_it(steptune, standin):
    report = steptune("doctor", *CUDA, "--json", env=standin(wrong="launch")).json(1)
    failed = {row["name"]: row["detail"] for row in report["checks"] if row["status"] == "failed"}
    assert set(failed) == {"kernel matmul", "kernel matmul tf32", "kernel matmul bf16"}
    assert all("cublaslt was dropped for matmul" in detail for detail in failed.values())
