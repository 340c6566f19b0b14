"""The default budget under a limit on memory, and what is said when a plan hits the limit."""

import resource
import sys

import pytest
from conftest import ROOT
from helpers import faults, only, tune_numpy

MIB = 1 << 20
UNMAPPED = 'ImportError("libtorch_cpu.so: failed to map segment from shared object")'
CPU = ("--device", "cpu", "--threads", 1)
LARGE = "mlp:layers=2,width=8192"  # Its weights and their state take over 1 GiB.


def under(kind, mebibytes):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (mebibytes * MIB,) * 2)}


each_limit = pytest.mark.parametrize(
    ("limited", "name"),
    [
        (under(resource.RLIMIT_AS, 600), "ulimit -v (600 MiB)"),
        (under(resource.RLIMIT_DATA, 600), "ulimit -d (600 MiB)"),
        ({"env": {"SLURM_MEM_PER_NODE": "600"}}, "Slurm's --mem (600 MiB)"),
        (
            under(resource.RLIMIT_RSS, 600) | {"env": {"SLURM_JOB_ID": "1"}},
            "Slurm's memory for this node (600 MiB)",
        ),
    ],
)


@each_limit
def test_the_default_budget_is_within_the_limit(steptune, limited, name):
    result = steptune("run", "mlp", *CPU, "--steps", 1, "--json", **limited).json()
    assert 200 * MIB < result["budget_bytes"] < 600 * MIB
    unswapped = ("--set", "mem_opt=no_mem_opt")
    assert (
        f"limited by {name}" in steptune("run", LARGE, *CPU, *unswapped, **limited).expect(3).stderr
    )


@each_limit
def test_a_plan_beyond_the_limit_is_out_of_memory(steptune, limited, name):
    message = steptune("run", LARGE, *CPU, *only(), "--budget", "8GiB", **limited).expect(1).stderr
    assert "out of memory" in message
    assert f"the limit is {name}" in message


def test_ulimit_m_means_nothing_outside_slurm(steptune, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    result = steptune("run", "mlp", *CPU, "--steps", 1, "--json", **under(resource.RLIMIT_RSS, 50))
    assert result.json()["budget_bytes"] > 50 * MIB


def test_a_trial_that_hits_the_limit_is_not_a_crash(steptune):
    arguments = (*tune_numpy("block,sqrt,none"), "--json")
    env = faults(block="bloated", sqrt="crash")
    trials = steptune(*arguments, env=env, **under(resource.RLIMIT_AS, 600)).json()["trials"]
    outcomes = {trial["candidate"]["checkpoint"]: trial for trial in trials}
    statuses = {checkpoint: trial["status"] for checkpoint, trial in outcomes.items()}
    assert statuses == {"block": "out_of_memory", "sqrt": "crashed", "none": "ok"}
    assert outcomes["block"]["message"] == "out of memory; the limit is ulimit -v (600 MiB)"
    assert outcomes["none"]["budget_bytes"] < 600 * MIB


def tune_torch(tmp_path, python):
    (tmp_path / "train.py").touch()
    return ("tune", "--torch", "train.py:setup", "--python", python, "-o", "run.h5")


@pytest.mark.parametrize(
    ("error", "limited", "is_memory"),
    [
        ("MemoryError", {}, True),
        (UNMAPPED, under(resource.RLIMIT_AS, 600), True),
        (UNMAPPED, {}, False),  # As on a disk that is mounted noexec.
    ],
)
def test_pytorch_may_be_too_large_to_load(steptune, tmp_path, error, limited, is_memory):
    (tmp_path / "torch.py").write_text(f"raise {error}")
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'python'}"}
    message = steptune(*tune_torch(tmp_path, sys.executable), env=env, **limited).expect(1).stderr
    assert ("out of memory: PyTorch cannot be loaded" in message) == is_memory


def test_pytorch_out_of_memory_is_told_how_to_close_the_heaps_gaps(steptune, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nexec {tune_numpy()[2]}\n")
    python.chmod(0o755)
    env = faults(plan={"error": {"status": 1, "message": "out of memory"}})
    env["SLURM_MEM_PER_NODE"] = "600"
    message = steptune(*tune_torch(tmp_path, python), env=env).expect(1).stderr
    assert "Slurm's --mem (600 MiB); raise it, or" in message
    assert "MALLOC_MMAP_THRESHOLD_" in message
