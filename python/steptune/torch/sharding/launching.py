"""Finds the processes that `torchrun` or `srun` has started, and makes them a process group."""

import os
import subprocess
from dataclasses import dataclass

import torch
from torch import distributed, nn

from ..plan import PlanError

# Under srun, a job step's port lies here: below those that Linux hands out by itself.
FIRST_PORT, PORTS, STEPS_OF_A_JOB = 16384, 16384, 16


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    size: int = 1
    host_rank: int = 0


def find_launch() -> Launch:
    """A batch script has Slurm's variables too, but only a step has that of its tasks."""
    variables = os.environ
    host_rank = int(variables.get("LOCAL_RANK") or variables.get("SLURM_LOCALID") or 0)
    if distributed.is_available() and distributed.is_initialized():
        return Launch(distributed.get_rank(), distributed.get_world_size(), host_rank)
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in variables and size in variables:
            return Launch(int(variables[rank]), int(variables[size]), host_rank)
    return Launch()


def choose_device(model: nn.Module, launch: Launch) -> torch.device:
    """A model that is still on the host goes to the rank's GPU, unless the group has no NCCL."""
    for weight in model.parameters():
        if weight.device.type not in ("cpu", "meta"):
            return weight.device
    has_group = distributed.is_initialized()
    if not torch.cuda.is_available() or (has_group and "nccl" not in _backends()):
        return torch.device("cpu")
    return torch.device("cuda", launch.host_rank % torch.cuda.device_count())


def _backends() -> str:
    return str(distributed.get_backend_config())


def _meeting_point() -> str:
    variables = os.environ
    if "MASTER_ADDR" in variables and "MASTER_PORT" in variables:
        return "env://"
    if "SLURM_STEP_NODELIST" not in variables:
        raise PlanError("the ranks cannot find each other; set MASTER_ADDR and MASTER_PORT")
    host = variables.get("MASTER_ADDR")
    if not host:
        command = ["scontrol", "show", "hostnames", variables["SLURM_STEP_NODELIST"]]
        host = subprocess.check_output(command, text=True).split()[0]
    step = int(variables["SLURM_JOB_ID"]) * STEPS_OF_A_JOB + int(variables["SLURM_STEP_ID"])
    return f"tcp://{host}:{variables.get('MASTER_PORT', FIRST_PORT + step % PORTS)}"


def start_group(launch: Launch, device: torch.device) -> None:
    """Unless the script has started one."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(
            backend, _meeting_point(), rank=launch.rank, world_size=launch.size
        )
