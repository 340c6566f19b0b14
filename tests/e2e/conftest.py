"""Fixtures that run the built program as a user would, each test in a folder of its own.

    def test_plan_counts_nodes(steptune):
        assert steptune("plan", "mlp", "--json").json()["nodes"] > 0

    def test_a_missing_model_is_named(mpirun):
        assert "no.onnx" in mpirun(2, "tune", "no.onnx", "-o", "run.h5").expect(2).stderr

The program is $STEPTUNE, or else build/steptune. It runs in `tmp_path`.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 120
GRACE_SECONDS = 5  # mpirun takes 2 s to end its ranks.

MPI_ENVIRONMENT = {
    "OMPI_MCA_btl": "self,vader",  # Otherwise ranks listen on every network interface.
    "OMPI_MCA_pml": "ob1",  # Saves the search for fabrics.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Containers often forbid it.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
# Tests run side by side, so a thread or rank that spins takes the core from one with work to do.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OMPI_MCA_mpi_yield_when_idle": "1"}
# Unbound, since tests that run side by side would all be pinned to the same core.
MPIRUN = ("mpirun", "--oversubscribe", "--bind-to", "none")

# A shell ignores SIGINT in its background jobs, and the program under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Completed(subprocess.CompletedProcess):
    """A finished command, with its output as text."""

    def __str__(self):
        return (
            f"$ {shlex.join(self.args)}\nexit status {self.returncode}\n"
            f"--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"
        )

    def expect(self, status=0):
        """Assert the exit status, showing all output if it differs. Returns self."""
        __tracebackhide__ = True
        if self.returncode != status:
            pytest.fail(f"expected exit status {status}\n{self}")
        return self

    def json(self, status=0):
        """Assert the exit status, and that standard output is one strict JSON object."""
        __tracebackhide__ = True
        value = json.loads(self.expect(status).stdout, parse_constant=refuse_constant)
        assert isinstance(value, dict)
        return value


class Launcher:
    """Runs the program. Arguments may be paths or numbers; `env` adds to the environment."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.started = []

    def __call__(self, *arguments, timeout=TIMEOUT_SECONDS, **options):
        return self.finish(self.start(*arguments, **options), timeout)

    def command(self, *arguments):
        return [str(self.program), *map(str, arguments)]

    def start(self, *arguments, env=None, **options):
        """Start without waiting. `options` go to subprocess.Popen."""
        defaults = {
            "cwd": self.folder,
            "env": {**os.environ, **MPI_ENVIRONMENT, **NO_SPINNING, **(env or {})},
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
            "errors": "replace",
            "start_new_session": True,
        }
        self.started.append(subprocess.Popen(self.command(*arguments), **(defaults | options)))
        return self.started[-1]

    def finish(self, process, timeout=TIMEOUT_SECONDS):
        """Wait for a started process, and fail the test if it outlasts the timeout."""
        try:
            output = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            output = stop(process)
            result = Completed(process.args, process.returncode, *output)
            pytest.fail(f"still running after {timeout} s\n{result}")
        return Completed(process.args, process.returncode, *output)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                stop(process)


class MpiLauncher(Launcher):
    """The same under mpirun: the first argument is the number of ranks."""

    def command(self, ranks, *arguments):
        return [*MPIRUN, "-np", str(ranks), *super().command(*arguments)]


class StandIn:
    """The environment that loads the stand-ins, and what they leave in their folder."""

    def __init__(self, built, folder):
        self.built = built
        self.folder = folder

    def __call__(self, **settings):
        return {
            "STEPTUNE_CUDA_MODULE": str(self.built / "libcuda_standin.so"),
            "STANDIN_FOLDER": str(self.folder),
        } | {f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()}

    def used(self, feature):
        return (self.folder / f"used.{feature}").exists()


def stop(process):
    """End a process group, politely first so that mpirun ends its ranks. Returns the output."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=GRACE_SECONDS)
    return "", "(an orphan holds the output open)"


@pytest.fixture(scope="session")
def program():
    """The path of the program under test."""
    path = Path(os.environ.get("STEPTUNE", ROOT / "build" / "steptune")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} is not built; run scripts/test.sh e2e", pytrace=False)
    return path


@pytest.fixture
def steptune(program, tmp_path):
    """steptune(ARGUMENT..., env=, timeout=) runs the program without mpirun."""
    with contextlib.closing(Launcher(program, tmp_path)) as launcher:
        yield launcher


@pytest.fixture
def mpirun(program, tmp_path):
    """mpirun(RANKS, ARGUMENT..., env=, timeout=) runs the program on that many ranks."""
    with contextlib.closing(MpiLauncher(program, tmp_path)) as launcher:
        yield launcher


@pytest.fixture
def standin(program, tmp_path):
    built = program.parent / "tests" / "cuda"
    if not (built / "libcuda_standin.so").exists():
        pytest.skip("the CUDA stand-ins are not built: they need the toolkit, cuDNN and NCCL")
    (tmp_path / "standin").mkdir()
    return StandIn(built, tmp_path / "standin")


@pytest.fixture(scope="session")
def cases():
    """The folder of small PyTorch exports: NAME/model.onnx and NAME/reference.h5."""
    return ROOT / "tests" / "cases"


@pytest.fixture(scope="session")
def shared():
    """The optional folder of further test data beside the checkout."""
    path = ROOT.parent / "shared"
    if not (path / "cases").is_dir():
        pytest.skip("the optional test data, ../shared, is not beside the checkout")
    return path
