"""Launchers whose processes cannot meet through Open MPI, by the variables that they set."""

import subprocess

import pytest

HYDRA = {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2", "PMI_FD": "6"}
FOREIGN = [
    (HYDRA | {"PMI_RANK": "0"}, "Hydra"),
    (HYDRA | {"PMI_RANK": "1", "SLURM_STEP_NUM_TASKS": "1"}, "Hydra"),
    ({"PMI_PORT": "localhost:1", "PMI_ID": "0", "MPI_LOCALNRANKS": "2"}, "Hydra"),
    ({"PMI_RANK": "1", "PMI_SIZE": "2"}, "another MPI's launcher"),
    ({"MV2_COMM_WORLD_RANK": "0", "MV2_COMM_WORLD_SIZE": "4"}, "MVAPICH"),
    ({"PALS_RANKID": "3"}, "Cray"),
]


@pytest.fixture(autouse=True, scope="module")
def _open_mpi():
    about = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    if "open-mpi" not in about.stdout:
        pytest.skip("these launchers are foreign only to Open MPI")


@pytest.mark.parametrize(("env", "name"), FOREIGN)
def test_each_process_refuses_and_touches_nothing(steptune, tmp_path, env, name):
    (tmp_path / "old.h5").write_text("old")
    for command in (
        ("tune", "mlp", "-o", "old.h5", "--force", "--log-level", "basic", "--log-file", "log"),
        ("run", "mlp", "--save-weights", "new.h5"),
        ("doctor",),
    ):
        message = steptune(*command, env=env).expect(2).stderr
        assert name in message
        assert "built with Open MPI" in message
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.h5": "old"}


def test_one_process_of_another_launcher_runs(steptune):
    env = {"PMI_RANK": "0", "PMI_SIZE": "1", "MPI_LOCALNRANKS": "1"}
    assert steptune("run", "mlp", "--steps", 1, "--json", env=env).json()["ranks"] == 1


def test_mpirun_counts_inside_another_launcher(mpirun):
    env = {"PMI_RANK": "1", "PMI_SIZE": "4"}
    assert mpirun(2, "run", "mlp", "--steps", 1, "--json", env=env).json()["ranks"] == 2
