"""The default budget under a limit on memory, and what is said when a plan hits the limit."""

import resource

import pytest
from helpers import faults, only, tune_numpy

MIB = 1 << 20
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
    assert f"limited by {name}" in steptune("run", LARGE, *CPU, *unswapped, **limited).expect(3).stderr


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
