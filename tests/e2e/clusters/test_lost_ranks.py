"""Ranks that stop answering, ranks that only seem to, and runners whose peer has died."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from helpers import (
    descendants,
    faults,
    is_running,
    measured,
    only,
    rank_among,
    read_until,
    tune_numpy,
    wait_until,
)

PTRACE_SEIZE = 0x4206
TIMEOUT_SECONDS = 2
IMPATIENT = ("--rank-timeout", f"{TIMEOUT_SECONDS}s")


@pytest.fixture
def start_held(mpirun, steptune, tmp_path):
    """Starts two ranks, and returns once one trial is stored. The other waits on `hold`."""

    def start(*options):
        (tmp_path / "hold").touch()
        process = mpirun.start(2, *tune_numpy(), *IMPATIENT, *options, env=faults(block="held"))
        read_until(process, "numpy is held")
        wait_until(lambda: measured(steptune))
        return process

    return start


@pytest.mark.parametrize(("rank", "group"), [(0, 1), (1, 1), (1, 2)])
def test_a_stopped_rank_is_named_and_the_run_resumes(start_held, mpirun, steptune, rank, group):
    process = start_held("--ranks-per-trial", group)
    before, job = measured(steptune), descendants(process.pid)
    os.kill(rank_among(rank, job), signal.SIGSTOP)
    message = mpirun.finish(process).expect(75).stderr
    assert f"rank {rank} on {socket.gethostname()} has not answered" in message
    assert "--resume" in message
    wait_until(lambda: not any(map(is_running, job)))
    mpirun(2, *tune_numpy(), "--ranks-per-trial", group, "--resume", env=faults()).expect()
    after = measured(steptune)
    assert (len(before), len(after)) == (1, 2)
    assert before.items() <= after.items()


def test_a_rank_that_is_stopped_before_mpi_starts_is_named(mpirun, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$PMIX_RANK" = 0 ] || kill -STOP $$\nexec "{mpirun.program}" "$@"\n'
    )
    wrapper.chmod(0o755)
    mpirun.program = wrapper
    message = mpirun(2, *tune_numpy(), *IMPATIENT).expect(75).stderr
    assert f"rank 1 on {socket.gethostname()} has not answered" in message


STOP_IN_ALL_REDUCE = """
#include <mpi.h>
#include <signal.h>
int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm to) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (type == MPI_FLOAT && rank == STOPPED_RANK)
        raise(SIGSTOP);
    return PMPI_Allreduce(in, out, count, type, op, to);
}
"""


@pytest.mark.skipif(not shutil.which("mpicc"), reason="mpicc is not installed")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_stops_within_a_collective_is_named(mpirun, tmp_path, rank):
    shim = tmp_path / "shim.so"
    compiler = ["mpicc", "-shared", "-fPIC", f"-DSTOPPED_RANK={rank}", "-xc", "-", "-o", shim]
    subprocess.run(compiler, input=STOP_IN_ALL_REDUCE, text=True, check=True)
    tune = ("tune", "mlp", *only(), "--ranks-per-trial", 2, *IMPATIENT, "-o", "run.h5", "--resume")
    message = mpirun(2, *tune, env={"LD_PRELOAD": str(shim)}, timeout=60).expect(75).stderr
    assert f"rank {rank} on {socket.gethostname()} has not answered" in message
    assert mpirun(2, *tune, "--json").json()["complete"]


def test_a_rank_whose_runner_cannot_be_ended_is_named(start_held, mpirun):
    """As in a hung driver: a parent hears of a traced child's end only after the tracer."""
    process = start_held("--ranks-per-trial", 2, "--rank-timeout", "1s")
    (runner,) = descendants(rank_among(1, descendants(process.pid)))
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, runner, None, None) != 0:
        pytest.skip("ptrace is not allowed here")
    os.kill(runner, signal.SIGKILL)
    try:
        message = mpirun.finish(process).expect(75).stderr
    finally:
        os.waitpid(runner, 0)
    assert f"rank 1 on {socket.gethostname()} has not answered" in message


def test_a_suspended_job_and_a_slow_rank_go_on(start_held, mpirun, steptune, tmp_path):
    process = start_held()
    job = [process.pid, *descendants(process.pid)]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for pid in job:
            os.kill(pid, number)
        time.sleep(1.5 * TIMEOUT_SECONDS)
    (tmp_path / "hold").unlink()
    mpirun.finish(process).expect()
    assert len(measured(steptune)) == 2


def test_a_runner_that_waits_for_a_dead_peer_is_stopped(mpirun):
    """Left alone, it would be taken for hung after two minutes."""
    arguments = (*tune_numpy("block,sqrt"), "--ranks-per-trial", 2, "--json")
    trials = mpirun(2, *arguments, env=faults(block="deserted"), timeout=60).json()["trials"]
    outcomes = {trial["candidate"]["checkpoint"]: trial for trial in trials}
    assert (outcomes["block"]["status"], outcomes["sqrt"]["status"]) == ("crashed", "ok")
    assert "rank 1: the runner was killed by signal 6" in outcomes["block"]["message"]
