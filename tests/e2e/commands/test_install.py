"""`cmake --install` and a wheel, both from the build under test, and the command that pip installs.

scripts/check-packages.sh tries the other ways, and compiles afresh.
"""

import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import ROOT

# Stands in front of the compiler, and takes each object from the build under test.
REUSE_OBJECTS = """#!/bin/sh
while [ "$1" != -o ]; do shift; done
exec cp "$BUILT/$2" "$2"
"""
# As `torch`, it stops the runner at its first import of PyTorch, and tells where that was.
TELLING_TORCH = """import os, sys
with open("told", "w") as file:
    print(sys.prefix, os.path.realpath(sys.modules["steptune"].__path__[0]), sep="\\n", file=file)
os._exit(1)
"""
CLEAN = {"PYTHONPATH": "", "STEPTUNE_PROGRAM": "", "STEPTUNE_PYTHON": "", "LD_LIBRARY_PATH": ""}


def run(*command, env=None, **options):
    return subprocess.run(command, env=os.environ | CLEAN | (env or {}), check=True, **options)


def make_environment(folder):
    """A virtual environment that has nothing but TELLING_TORCH. Returns its site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "torch.py").write_text(TELLING_TORCH)
    return packages


def runner_of(steptune, *options, env=None):
    """The environment that --torch runs in, and the folder of the package that it gets there."""
    (steptune.folder / "train.py").touch()
    told = steptune.folder / "told"
    told.unlink(missing_ok=True)
    done = steptune("plan", "--torch", "train.py:setup", *options, env=CLEAN | (env or {}))
    assert told.exists(), done
    return tuple(map(Path, told.read_text().splitlines()))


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


def test_a_python_without_the_package_is_lent_the_installed_one(prefix, steptune, tmp_path):
    make_environment(tmp_path / "other")
    lent = runner_of(steptune, "--python", "other/bin/python")
    assert lent == (tmp_path / "other", prefix / "share/steptune/python/steptune")


def build_wheel(built, folder):
    """By way of the sdist, which pip unpacks and builds in folders that it then removes."""
    backend = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", backend, folder, cwd=ROOT)
    reuse = folder / "reuse"
    reuse.write_text(REUSE_OBJECTS)
    reuse.chmod(0o755)
    settings = {
        "BUILT": str(built),
        "CMAKE_GENERATOR": "Ninja",
        "SKBUILD_CMAKE_DEFINE": f"CMAKE_C_COMPILER_LAUNCHER={reuse}",
        "STEPTUNE_CUDA": "OFF",
    }
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    (sdist,) = folder.glob("*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", *offline, sdist, cwd=folder, env=settings)
    return next(folder.glob("steptune-*-py3-none-linux_*.whl"))


def test_a_wheel_works_in_a_fresh_environment(program, steptune, mpirun, tmp_path):
    """One test, since each process of pytest would build a fixture's wheel again."""
    pytest.importorskip("scikit_build_core", reason="scikit-build-core is not installed")
    cache = program.with_name("CMakeCache.txt")
    if not cache.is_file() or "STEPTUNE_SANITIZE:BOOL=OFF" not in cache.read_text():
        pytest.skip("the program under test is not in the folder of a plain build")
    version = steptune("--version").expect().stdout
    wheel = build_wheel(program.parent, tmp_path)
    assert version.split() == wheel.name.split("-")[:2]
    fresh, other = tmp_path / "fresh one", tmp_path / "other"
    package = make_environment(fresh) / "steptune"
    pip = (sys.executable, "-m", "pip", "--python", fresh / "bin/python")
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel)

    sources = (ROOT / "python/steptune").rglob("*.py")
    assert all((package / file.relative_to(ROOT / "python/steptune")).is_file() for file in sources)
    for name in "man/man1/steptune.1", "steptune/slurm/one-node.sbatch":
        assert (fresh / "share" / name).stat().st_size > 0

    steptune.program = mpirun.program = fresh / "bin/steptune"
    assert steptune("--version", env=CLEAN | {"PATH": ""}).expect().stdout == version
    assert "no.onnx" in steptune("plan", "no.onnx", env=CLEAN).expect(2).stderr
    on_two = ("run", "mlp:batch=4,layers=1", "--device", "cpu", "--threads", 1, "--json")
    assert mpirun(2, *on_two, env=CLEAN).json()["ranks"] == 2

    make_environment(other)
    activated = {"PATH": f"{other}/bin:{os.environ['PATH']}"}
    assert runner_of(steptune, env=activated) == (fresh, package)
    assert runner_of(steptune, "--python", "python3", env=activated) == (other, package)

    (package / "lib/steptune").mkdir(parents=True)
    (package / "lib/steptune/libsteptune_cuda.so").write_text("not a library")
    assert f"{package}/bin/../lib" in steptune("run", "mlp", "--device", "cuda", env=CLEAN).stderr


def test_the_package_alone_asks_for_what_the_whole_does():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "python")
    )
    for key in "name", "requires-python", "dependencies", "optional-dependencies":
        assert alone[key] == whole[key]


def test_the_build_names_all_that_is_missing_at_once(tmp_path):
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    options = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("MPI", "HDF5", "OpenMP")]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run("cmake", "-S", ROOT, "-B", tmp_path, *options, env=hidden, capture_output=True)
    said = failure.value.stderr.decode()
    assert "without: MPI, HDF5 1.10 or later, OpenMP, SLEEF, Jansson, xxHash, LibYAML\n" in said
    assert "sudo apt install libopenmpi-dev openmpi-bin libhdf5-dev " in said
    assert " sleef jansson xxhash yaml\n" in said


def test_doctor_says_how_to_get_a_missing_mpirun(steptune):
    bare = {"PATH": "/none", "STEPTUNE_CUDA_MODULE": "./none.so"}  # No device, so it ends soon.
    checks = steptune("doctor", "--device", "cuda", "--json", env=bare).json(1)["checks"]
    assert "not on PATH: load its module, or run apt install " in checks[0]["detail"]


@pytest.fixture
def package(steptune, tmp_path):
    """The package without a program, in an environment whose Python `steptune` then runs."""
    folder = make_environment(tmp_path / "env") / "steptune"
    (folder / "bin").mkdir(parents=True)
    for name in "__init__.py", "__main__.py", "program.py":
        shutil.copy(ROOT / "python/steptune" / name, folder)
    steptune.program = tmp_path / "env/bin/python"
    return folder


def link_program(package, folder, *libraries):
    """Gives the package a program that exits with status 7, and needs libraries in `folder`."""
    compile_c = {"input": "int main(void) { return 7; }", "text": True, "cwd": folder}
    for name in libraries:
        run("cc", "-shared", f"-Wl,-soname,{name}", "-o", name, "-xc", "-", **compile_c)
    output = ("-o", package / "bin/steptune")
    run("cc", "-Wl,--no-as-needed", *libraries, *output, "-xc", "-", **compile_c)


def test_the_command_becomes_the_program_with_the_signals_that_it_was_given(package, steptune):
    def as_nohup_does():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    shutil.copy(shutil.which("cat"), package / "bin/steptune")
    process = steptune.start(
        "-m", "steptune", "/proc/self/status", env=CLEAN, preexec_fn=as_nohup_does
    )
    status = steptune.finish(process).expect().stdout
    assert f"\nPid:\t{process.pid}\n" in status
    direct = run("cat", "/proc/self/status", preexec_fn=as_nohup_does, capture_output=True)
    (ignored,) = (line for line in direct.stdout.decode().splitlines() if "SigIgn" in line)
    assert ignored in status


@pytest.mark.parametrize(
    ("libraries", "commands"),
    [
        (
            ("libjansson.so.99", "libyaml-0.so.99"),
            [
                "sudo apt install libjansson-dev libyaml-dev",
                "conda install -c conda-forge jansson yaml",
            ],
        ),
        # conda has no library of Debian's name.
        (("libhdf5_serial.so.1", "libhdf5_serial_hl.so.1"), ["sudo apt install libhdf5-dev"]),
        (("libjansson.so.99", "libmpi_cray.so.12"), []),
    ],
)
def test_missing_libraries_are_named(package, steptune, tmp_path, libraries, commands):
    link_program(package, tmp_path, *libraries)
    first, *advice = steptune("-m", "steptune", env=CLEAN).expect(1).stderr.splitlines()
    assert first.endswith("not on this machine: " + ", ".join(libraries))
    assert [line.strip() for line in advice if line.startswith(" ")] == commands


def test_a_library_that_the_cuda_module_lacks_is_named(package, program, steptune, tmp_path):
    link_program(package, tmp_path, "libcudnn.so.99")
    run("cc", "-shared", "-Wl,--no-as-needed", "libcudnn.so.99", "-o", "module.so", cwd=tmp_path)
    steptune.program = program
    done = steptune("run", "mlp", "--device", "cuda", env={"STEPTUNE_CUDA_MODULE": "./module.so"})
    assert "libcudnn.so.99" in done.stderr
    assert "conda install -c conda-forge cuda-cudart" in done.stderr


def test_a_library_that_conda_put_beside_python_is_found(package, steptune, tmp_path):
    link_program(package, tmp_path / "env/lib", "libjansson.so.99")
    steptune("-m", "steptune", env=CLEAN).expect(7)


def test_the_program_is_the_packages_own_or_the_named_one_or_on_path(package, steptune, tmp_path):
    def which(**variables):
        return steptune("-m", "steptune", env=CLEAN | {"PATH": str(tmp_path)} | variables)

    def add_program(path, status):
        path.write_text(f"#!/bin/sh\nexit {status}\n")
        path.chmod(0o755)

    assert "came without the program" in which().expect(1).stderr
    add_program(tmp_path / "steptune", 4)
    which().expect(4)
    assert "STEPTUNE_PROGRAM is ./named" in which(STEPTUNE_PROGRAM="./named").expect(1).stderr
    add_program(tmp_path / "named", 5)
    which(STEPTUNE_PROGRAM="./named").expect(5)
    add_program(package / "bin/steptune", 6)
    which(STEPTUNE_PROGRAM="./named").expect(6)


def test_the_command_does_not_start_itself_for_ever(package, steptune, tmp_path):
    command = tmp_path / "env/bin/steptune"
    command.write_text(f"#!{steptune.program}\nfrom steptune.__main__ import main\nmain()\n")
    command.chmod(0o755)
    done = steptune("-m", "steptune", env=CLEAN | {"PATH": str(command.parent)}, timeout=20)
    assert f"the package in {package}, which has no program" in done.expect(1).stderr
