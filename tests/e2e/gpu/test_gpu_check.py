"""scripts/gpu-check.sh: its verdicts and its log, on the CPU, the stand-ins, or scripts."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

import h5py
import pytest
from conftest import ROOT, Launcher

import check_cases

SCRIPT = ROOT / "scripts" / "gpu-check.sh"


@pytest.fixture
def gpu_check(program, tmp_path):
    """Returns the exit status, and each step's outcome from the summary in the log."""

    def run(*arguments, **env):
        with contextlib.closing(Launcher(SCRIPT, tmp_path)) as launcher:
            result = launcher(*arguments, "--log", "log", env={"STEPTUNE": str(program)} | env)
        assert (tmp_path / "log").read_text() == result.stdout
        summary = result.stdout.split("== summary")[1].splitlines()[1:-1]
        return result.returncode, dict(line.split(": ", 1) for line in summary)

    return run


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_a_rehearsal_passes_and_says_why_it_skips(gpu_check):
    names = ("bf16", "graphs", "tune", "torch", "benchmark", "memcheck")
    status, steps = gpu_check("--device", "cpu", *names, PYTHON="false")
    assert status == 0
    for name in names[:3]:
        assert steps.pop(name).startswith("passed")
    assert steps == {
        "torch": "skipped: false has no PyTorch",
        "benchmark": "skipped: false has no PyTorch",
        "memcheck": "skipped: compute-sanitizer is for GPUs",
    }


def test_graphs_change_no_loss_on_the_stand_ins(gpu_check, standin, tmp_path):
    """Their clock is made up, and is faster in a graph."""
    log = tmp_path / "log"
    status, steps = gpu_check("--small", "graphs", **standin())
    assert (status, steps["graphs"].split()[0]) == (0, "passed")
    times = re.findall(r"([\d.]+) ms a step with graphs, ([\d.]+) without", log.read_text())
    assert [float(replayed) < float(plain) for replayed, plain in times] == [True] * 4


def test_a_failed_capture_does_not_pass_for_a_graph(gpu_check, standin):
    status, steps = gpu_check("--small", "graphs", **standin(graph="invalid", dry=1))
    assert status == 1
    assert "a CUDA graph could not be made" in steps["graphs"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"losses": [4.0, 3.0001]}, None),
        ({"losses": [4.0, 3.03]}, "loss 2 is 3.03 with graphs, and 3 without"),
        ({"losses": [4.0, None]}, "loss 2 is 0 with graphs"),
        ({"losses": [4.0]}, "losses are missing"),
        ({"backward_ms": 0.0}, "a phase was not timed"),
    ],
)
def test_replayed_steps_must_match_plain_ones(gpu_check, tmp_path, change, complaint):
    plain = {"step_ms": 2.0, "forward_ms": 0.5, "backward_ms": 1.0, "losses": [4.0, 3.0]}
    (tmp_path / "0").write_text(json.dumps(plain, indent=2))
    (tmp_path / "default").write_text(json.dumps(plain | {"step_ms": 1.5} | change, indent=2))
    fake = write_script(tmp_path / "fake", f'cat "{tmp_path}/${{STEPTUNE_CUDA_GRAPHS:-default}}"')
    status, _ = gpu_check("--device", "cpu", "graphs", STEPTUNE=fake, STEPTUNE_CUDA_GRAPHS="0")
    assert status == bool(complaint)
    line = (
        f"swapping: 1.500 ms a step with graphs, 2.000 without; {complaint or 'the losses agree'}"
    )
    assert line in (tmp_path / "log").read_text()


def test_a_dropped_kernel_fails_a_step_whose_results_are_right(gpu_check, program, tmp_path, cases):
    warning = "steptune: warning: a kernel was dropped"
    noisy = write_script(tmp_path / "noisy", f'echo "{warning}" >&2; exec "{program}" "$@"')
    status, steps = gpu_check("--device", "cpu", "tune", STEPTUNE=noisy)
    assert status == 1
    assert steps["tune"].startswith("FAILED")
    assert steps["tune"].endswith(warning)
    command = [sys.executable, check_cases.__file__, noisy, cases / "mlp", "--", "--device", "cpu"]
    assert warning in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize(("name", "factor"), [("causal", 1.2), ("resnet-legacy", 0.4)])
def test_the_tolerance_of_bf16_still_finds_a_wrong_gradient(cases, tmp_path, name, factor):
    reference = cases / name / "reference.h5"
    saved = shutil.copy(reference, tmp_path / "saved.h5")
    with h5py.File(saved, "r+") as file:
        wrong = next(name for name in file["grads"] if name.endswith("weight"))
        file["grads"][wrong][()] *= factor
    (difference,) = check_cases.differences(saved, reference, "bf16")
    assert difference.startswith(wrong)


def test_it_goes_on_after_a_failure(gpu_check):
    status, steps = gpu_check("doctor", "tune", STEPTUNE_CUDA_MODULE="./none.so")
    assert status == 1
    assert [outcome.split()[0] for outcome in steps.values()] == ["FAILED", "FAILED"]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("echo ERROR SUMMARY: 0 errors", "passed"),
        ("echo ERROR SUMMARY: 0 errors; exit 1", "FAILED"),
        ("echo ERROR SUMMARY: 3 errors", "FAILED"),
        ("true", "FAILED"),
        ("echo Device not supported; exit 1", "skipped"),
    ],
)
def test_only_a_clean_sanitizer_run_passes(gpu_check, tmp_path, body, verdict):
    write_script(tmp_path / "compute-sanitizer", body)
    status, steps = gpu_check("memcheck", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert steps["memcheck"].startswith(verdict)
    assert status == (verdict == "FAILED")
