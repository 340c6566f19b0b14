"""Real jobs: `tune` under mpirun and training under torchrun, and ranks on different networks."""

import ctypes
import multiprocessing
import os
import shutil
import subprocess

import h5py
import pytest
import torch
from conftest import PROGRAM, ROOT
from ranks import on_ranks, relaying
from torch import distributed

from steptune.torch.runner.channel import UserError
from steptune.torch.runner.devices.device import Cpu
from steptune.torch.runner.parallel.group import Group
from steptune.torch.runner.parallel.world import World

CLONE_NEWNET = 0x40000000

DYING = f"""
import os, sys, torch
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
import sharding

def setup():
    returned = sharding.setup()
    layers = returned[0].model.layers

    def die_under_zero2(*_):
        is_second = torch.distributed.is_initialized() and torch.distributed.get_rank() == 1
        has_stayed_whole = type(layers[0].mlp.up_proj.weight) is torch.nn.Parameter
        if is_second and type(layers[0]).__name__.startswith("FSDP") and has_stayed_whole:
            os.kill(os.getpid(), 9)

    layers[1].register_forward_pre_hook(die_under_zero2)
    return returned
"""


@pytest.mark.slow
def test_a_llama_above_the_budget_is_tuned_despite_a_death_and_trains_as_one_process(
    tmp_path, monkeypatch
):
    import sharding

    monkeypatch.setattr(sharding, "STEPTUNE", str(PROGRAM))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    (tmp_path / "dying.py").write_text(DYING)
    knobs = (*sharding.NARROW[:2], "checkpoint=block", "chunked_loss=false", "microbatches=1")
    plan, trained = sharding.tune_and_train(tmp_path, 2, knobs, tmp_path / "dying.py")
    assert (plan["sharding"], plan["ranks"], plan["format_version"]) == ("zero3", 2, 6)
    assert trained["error"] < 1e-4
    assert trained["peak_bytes"] <= sharding.BUDGET_BYTES
    assert trained["peak_bytes"] == pytest.approx(plan["measured"]["peak_bytes"], rel=0.01)
    with h5py.File(tmp_path / "2.h5") as results:
        statuses = [each for each in results["trials/status"].asstr() if each != "duplicate"]
    assert statuses == ["over_budget"] * 4 + ["crashed", "ok"]


@pytest.mark.parametrize("is_joined", [True, False])
def test_ranks_meet_across_network_namespaces(monkeypatch, is_joined):
    """Both have a bridge with the same address, as hosts with containers do."""
    if (
        not shutil.which("ip")
        or subprocess.run(["unshare", "--net", "true"], check=False).returncode
    ):
        pytest.skip("this needs iproute2, and the right to make network namespaces")
    relaying(monkeypatch, 2)
    second = multiprocessing.get_context("fork").Value("i")

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    def run(rank):
        group = Group(rank, 2)
        del os.environ["GLOO_SOCKET_IFNAME"]
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        ip("link set lo up")
        ip("link add bridge0 type veth peer name bridge1")
        ip("address add 172.17.0.1/16 dev bridge0")
        if rank == 1:
            second.value = os.getpid()
        group.anywhere([True])
        if rank == 0:
            ip(f"link add cable0 type veth peer name cable1 netns {second.value}")
        group.anywhere([True])
        ip(f"address add 10.0.0.{1 + rank}/24 dev cable{rank}")
        if is_joined or rank == 0:
            ip(f"link set cable{rank} up")
        group.anywhere([True])
        total = torch.tensor([1.0 + rank])
        try:
            with World(Cpu()).of(group, 2):
                distributed.all_reduce(total)
        except UserError as error:
            return str(error)
        return float(total)

    results = on_ranks(2, run, has_group=False)
    if is_joined:
        assert results == [3, 3]
    else:
        assert all("(172.17.0.1, 10.0.0.1)" in each for each in results)


def test_a_group_forms_again_after_a_failure_amid_a_collective(monkeypatch):
    relaying(monkeypatch, 2)

    def run(rank):
        world, group, total = World(Cpu()), Group(rank, 2), torch.tensor([1.0 + rank])
        with pytest.raises(ArithmeticError), world.of(group, 2):
            if rank == 0:
                distributed.all_reduce(torch.ones(9), async_op=True)
            raise ArithmeticError
        with world.of(group, 2):
            distributed.all_reduce(total)
        return float(total)

    assert on_ranks(2, run, has_group=False) == [3, 3]
