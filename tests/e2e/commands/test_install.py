"""`cmake --install` from the build under test. scripts/check-packages.sh tries the other ways."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def prefix(program, steptune, tmp_path):
    """An install that has been moved since. The fixture `steptune` then runs its program."""
    if not (program.parent / "cmake_install.cmake").is_file():
        pytest.skip("the program under test is not in a build folder")
    install = ["cmake", "--install", program.parent, "--prefix", tmp_path / "first"]
    subprocess.run(install, check=True)
    moved = (tmp_path / "first").rename(tmp_path / "moved here")
    # Through a link, as from ~/bin.
    steptune.program = tmp_path / "link"
    steptune.program.symlink_to(moved / "bin/steptune")
    return moved


def test_a_moved_install_runs_and_has_its_files(prefix, steptune):
    steptune("run", "mlp:batch=4,layers=1", "--device", "cpu").expect()
    for name in (
        "man/man1/steptune.1",
        "bash-completion/completions/steptune",
        "doc/steptune/LICENSE",
        "doc/steptune/docs/reference/usage.md",
        "steptune/slurm/one-node.sbatch",
        "steptune/suites/quick.yaml",
    ):
        assert (prefix / "share" / name).stat().st_size > 0
    assert not list(prefix.rglob("__pycache__"))


def test_the_cuda_module_is_loaded_from_the_prefix(prefix, program, steptune):
    module = prefix / "lib/steptune/libsteptune_cuda.so"
    assert module.exists() == (program.parent / module.name).exists()
    # The loader's complaint names the file, with or without a GPU.
    shutil.rmtree(module.parent, ignore_errors=True)
    module.parent.mkdir(parents=True)
    module.write_text("not a library")
    error = steptune("run", "mlp", "--device", "cuda").stderr
    assert f"{prefix}/bin/../lib/steptune/{module.name}" in error


def test_pytorch_is_given_the_installed_package_first(prefix, steptune, tmp_path):
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\nprintf %s "$4" >folder\n')  # After -u -c CODE.
    python.chmod(0o755)
    script = prefix / "share/steptune/examples/train.py"
    steptune("tune", "--torch", f"{script}:setup", "--python", python, "-o", "run.h5")
    folder = Path((tmp_path / "folder").read_text()).resolve()
    assert folder.is_relative_to(prefix)
    assert (folder / "steptune/torch/runner/__main__.py").is_file()
