"""The tests that need PyTorch. Run them with `scripts/test.sh pytorch`."""

import collections
import gc
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FORMATS = ROOT / "tests" / "formats"

# The models are tiny, and other tests run beside these.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
gc.set_threshold(50_000)  # Imports and traces make millions of objects that stay.
PROGRAM = Path(os.environ.get("STEPTUNE", ROOT / "build/steptune")).resolve()
os.environ["STEPTUNE_PROGRAM"] = str(PROGRAM)  # For the solver of a runner in this process.


class WithoutTorch(pytest.Module):
    def collect(self):
        pytest.skip("PyTorch is not installed; see scripts/setup.sh pytorch")


def pytest_pycollect_makemodule(module_path, parent):
    return None if find_spec("torch") else WithoutTorch.from_parent(parent, path=module_path)


def pytest_addoption(parser):
    parser.addoption(
        "--thin",
        action="store_true",
        help="run every sixth case of each test, but all those of assumptions/",
    )


@pytest.hookimpl(trylast=True)  # After -m and -k have chosen.
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thin", False):
        return
    seen, kept, left = collections.Counter(), [], []
    for item in items:
        test = item.parent, item.originalname
        is_kept = seen[test] % 6 == 0 or item.path.parent.name == "assumptions"
        (kept if is_kept else left).append(item)
        seen[test] += 1
    items[:] = kept
    config.hook.pytest_deselected(items=left)


@pytest.fixture(autouse=True)
def _brief_collections():
    """Each tracing and measurement collects garbage, and need not go through all of PyTorch."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton's bindings report leaks at exit.


@pytest.fixture
def program(tmp_path):
    """Runs $STEPTUNE, or else build/steptune, in `tmp_path`, and asserts its exit status."""

    def run(*arguments, status=0):
        command = [PROGRAM, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def local_mpi(monkeypatch):
    """For an mpirun that the code under test starts. tests/e2e/conftest.py has the reasons."""
    for name, value in {
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def group_of_one(tmp_path, monkeypatch):
    """For DistributedDataParallel."""
    from torch import distributed

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.fixture
def own_process_state(monkeypatch):
    """For a runner in this process."""
    monkeypatch.setenv("STEPTUNE_COMPILE_BACKEND", "aot_eager")
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def gpu():
    """`torch.cuda` with a mock GPU behind it."""
    from mock_cuda import installed

    with installed() as mock:
        yield mock


@pytest.fixture
def own_switches():
    """TF32 and autocast go back to PyTorch's defaults."""
    import torch

    yield
    backends = torch.backends
    torch.set_float32_matmul_precision("highest")
    for each in (backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul):
        each.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cudnn.benchmark = True, False
    torch.set_autocast_enabled("cpu", False)
