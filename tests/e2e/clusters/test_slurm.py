"""The batch scripts, on a throwaway Slurm cluster of one node."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import MPI_ENVIRONMENT, MPIRUN, NO_SPINNING, ROOT
from helpers import faults, is_running, measured, rank_among, tune_numpy, wait_until

CANNOT_RUN_HERE = 77
each_script = pytest.mark.parametrize("script", ["one-node", "many-nodes"])


def path_of(script):
    return ROOT / "harness" / "slurm" / f"{script}.sbatch"


class Cluster:
    """Jobs run in `work`. Each holds its last trial back while the file `hold` is there."""

    def __init__(self, folder, work, program):
        self.folder, self.work = folder, work
        self.env = os.environ | MPI_ENVIRONMENT | NO_SPINNING | faults(block="held")
        self.env["STEPTUNE"] = str(program)
        # Ranks that are killed leave these files behind.
        self.env["OMPI_MCA_btl_vader_backing_directory"] = str(folder)

    def manage(self, action, *command):
        words = [ROOT / "scripts" / "local-slurm.sh", action, self.folder, *command]
        options = {"cwd": self.work, "env": self.env, "capture_output": True, "text": True}
        return subprocess.run(list(map(str, words)), check=False, timeout=100, **options)

    def __call__(self, *command):
        return self.manage("run", *command)

    def submit(self, script, *options, arguments=()):
        shape = ("--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--output=job.log")
        tuning = (*tune_numpy()[1:], *arguments)
        return int(self("sbatch", "--parsable", *shape, *options, path_of(script), *tuning).stdout)

    def state(self, job):
        words = self("scontrol", "show", "job", job).stdout.split()
        fields = dict(word.split("=", 1) for word in words if "=" in word)
        return fields["JobState"], int(fields["Restarts"])

    def log(self):
        return "".join(path.read_text() for path in self.work.glob("*.log"))

    def wait_for_end(self, job):
        """Returns the state once this attempt is over."""
        wait_until(lambda: self.state(job)[0] not in ("RUNNING", "COMPLETING"), self.log)
        return self.state(job)

    def restart(self, job):
        """Slurm would hold a requeued job for 2 min. A start fails while the last attempt's step
        keeps its socket, and within the second in which its credential was revoked."""
        wait_until(lambda: not any(self.folder.glob("spool/stepd.slurm.pmix.*")))
        self("scontrol", "update", f"JobId={job}", "StartTime=now+2")
        wait_until(lambda: self.state(job)[0] != "PENDING", self.log)


@pytest.fixture
def slurm(program, tmp_path):
    """slurm(COMMAND...) runs a command of the cluster."""
    (tmp_path / "hold").touch()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short, for the sockets in it.
        cluster = Cluster(Path(folder), tmp_path, program)
        started = cluster.manage("start", os.getpid())
        if started.returncode == CANNOT_RUN_HERE:
            pytest.skip(started.stderr)
        assert started.returncode == 0, started.stderr
        yield cluster
        cluster.manage("stop")


@each_script
def test_a_warned_task_is_requeued_alone_and_completes(slurm, steptune, tmp_path, script):
    """The warning goes to the array's last task, whose job ID is also the whole array's."""
    array = slurm.submit(script, "--array=0-1")
    other, warned = f"{array}_0", f"{array}_1"
    wait_until(lambda: measured(steptune, "run_0.h5") and measured(steptune, "run_1.h5"), slurm.log)
    slurm("scancel", "--batch", "--signal=USR1", warned)
    assert slurm.wait_for_end(warned) == ("PENDING", 1), slurm.log()
    assert slurm.state(other) == ("RUNNING", 0)
    before = measured(steptune, "run_1.h5")

    (tmp_path / "hold").unlink()
    assert slurm.wait_for_end(other) == ("COMPLETED", 0), slurm.log()
    slurm.restart(warned)
    assert slurm.wait_for_end(warned) == ("COMPLETED", 1), slurm.log()
    after = measured(steptune, "run_1.h5")
    assert (len(before), len(after), len(measured(steptune, "run_0.h5"))) == (1, 2, 2)
    assert before.items() <= after.items()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_job_of_srun_that_loses_a_rank_is_requeued(slurm, steptune, rank):
    job = slurm.submit("many-nodes", arguments=("--rank-timeout", "2s"))
    wait_until(lambda: measured(steptune), slurm.log)
    listed = slurm("scontrol", "listpids", f"{job}.0").stdout.splitlines()[1:]
    os.kill(rank_among(rank, [int(line.split()[0]) for line in listed]), signal.SIGSTOP)
    assert slurm.wait_for_end(job) == ("PENDING", 1), slurm.log()
    assert f"rank {rank} on " in slurm.log()


def test_srun_gives_its_memory_limit_and_needs_mpi_support(slurm, program):
    run = (program, "run", "mlp", "--steps", 1, "--json")
    for limit in ("--mem=600M", "--mem-per-cpu=300M"):
        result = slurm("srun", "--mpi=pmix", "--ntasks=2", limit, *run)
        assert result.returncode == 0, result.stderr
        assert 100 << 20 < json.loads(result.stdout)["budget_bytes"] < 300 << 20
    result = slurm("salloc", "--ntasks=2", "--mem=600M", *MPIRUN, *run)
    assert 100 << 20 < json.loads(result.stdout)["budget_bytes"] < 300 << 20
    for kind in ("none", "pmi2"):
        result = slurm("srun", f"--mpi={kind}", "--ntasks=2", *run)
        assert (result.returncode, result.stdout) == (2, "")
        assert "--mpi=pmix" in result.stderr


def test_a_cluster_stops_when_its_owner_is_killed(slurm):
    slurm.manage("stop")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        slurm.manage("start", owner.pid)
        daemons = [int(path.read_text()) for path in slurm.folder.glob("*.pid")]
        assert list(map(is_running, daemons)) == [True] * 3
        owner.kill()
    wait_until(lambda: not any(map(is_running, daemons)))


@each_script
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("a.onnx -o run.h5 --log-file out.d/log", "a.onnx -o run_7.h5 --log-file out.d/log_7"),
        (
            "--Output=../a.b.h5 --log_file=/dev/stderr",
            "--Output=../a.b_7.h5 --log_file=/dev/stderr",
        ),
        ("-orun.h5 --data d.h5", "-orun_7.h5 --data d.h5"),
        ("m%a.onnx --seed %a --output %a/run.h5", "m7.onnx --seed 7 --output 7/run.h5"),
    ],
)
def test_an_array_task_gets_files_of_its_own(tmp_path, script, given, expected):
    for launcher in ("mpirun", "srun"):
        (tmp_path / launcher).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / launcher).chmod(0o755)
    job = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "12"}
    task = job | {"SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "7"}
    for env, words in ((task, expected), (job, given)):
        said = subprocess.check_output(
            ["bash", path_of(script), *given.split()], env=env, text=True
        )
        assert said.endswith(f" tune {words} --resume\n")
