"""The CUDA device, on the stand-ins that tests/cuda/standins/standin.h describes."""

import ctypes
import os

import h5py
import numpy as np
import pytest
from conftest import ROOT
from helpers import only

from check_cases import differences, run_arguments

CASES = ("mlp", "resnet-legacy", "causal", "gpt2-dynamic-legacy")
EVERY_CASE = {
    f"{prefix}{model.parent.name}": model.parent
    for prefix, folder in (("", ROOT / "tests"), ("shared/", ROOT.parent / "shared"))
    for model in sorted(folder.glob("cases/*/model.onnx"))
}
CHAIN_KNOBS = ("checkpoint=none", "checkpoint=balanced")
ORDERS = ("late", "early")
CUDA = ("--device", "cuda")
GPT = "gpt:layers=1,width=12,heads=2,seq=9,batch=2,vocab=19"
MLP = "mlp:batch=5,inputs=7,width=33,layers=3"
TUNE = ("tune", MLP, *CUDA, "--search", "exhaustive", "--steps", 3, "-o", "run.h5", "--json")
KNOBS = only(operator_fusion="true,false", optimizer_in_backward="false,true")
GROUPS = ("--ranks-per-trial", 2)
# A runner allocates once for itself, then for each reference, the probe, and each trial.
IN_A_TRIAL = 8


@pytest.fixture
def mpirun(mpirun, monkeypatch):
    """Open MPI leaks, which would fail a sanitized build."""
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")
    return mpirun


def check_case(steptune, case, env, *options):
    saved = steptune.folder / "gradients.h5"
    result = steptune(*run_arguments(case, saved), *CUDA, "--json", *options, env=env).json()
    assert list(differences(saved, case / "reference.h5")) == []
    return result


@pytest.mark.parametrize("fusion", ["true", "false"])
@pytest.mark.parametrize("name", CASES)
def test_gradients_match_pytorch(steptune, standin, cases, name, fusion):
    check_case(steptune, cases / name, standin(), "--set", f"operator_fusion={fusion}")
    assert standin.used("cudnn") == name.startswith("resnet")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["resnet-legacy", "causal"])
def test_gradients_match_pytorch_with_swapping(steptune, standin, cases, name, order):
    swap = ("--set", "mem_opt=manual", "--swap", "*")
    assert check_case(steptune, cases / name, standin(order=order), *swap)["swapped_bytes"] > 0
    assert standin.used("pinned")


def test_training_with_dropout_follows_the_cpu(steptune, standin):
    run = ("run", f"{GPT},dropout=0.2", "--steps", 4, "--lr", 0.05, "--json")
    on_gpu = steptune(*run, *CUDA, "--trace", "trace.json", env=standin()).json()
    on_cpu = steptune(*run, "--device", "cpu").json()
    np.testing.assert_allclose(on_gpu["losses"], on_cpu["losses"], rtol=1e-3)


def test_lower_precisions_pass_the_gradient_check(steptune, standin):
    trials = steptune(*TUNE, *only(precision="fp32,tf32,bf16"), env=standin()).json()["trials"]
    assert [trial["status"] for trial in trials] == ["ok"] * 3


def test_cudnn_gets_its_thriftiest_engine_if_none_is_modest(steptune, standin, cases):
    check_case(steptune, cases / "resnet-legacy", standin(greed=5))
    assert standin.used("cudnn-strict")


@pytest.mark.parametrize(("major", "ptx"), [(8, False), (13, True)])
def test_only_a_gpu_newer_than_the_toolkit_gets_ptx(steptune, standin, cases, major, ptx):
    check_case(steptune, cases / "mlp", standin(major=major))
    assert standin.used("ptx") == ptx


@pytest.mark.parametrize("mig", [0, 1])
def test_throttled_samples_are_flagged_and_kept(steptune, standin, mig):
    path = [str(standin.built / "nvml"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    env = standin(mig=mig) | {"LD_LIBRARY_PATH": ":".join(path)}
    (trial,) = steptune(*TUNE, *only(), "--steps", 10, env=env).json()["trials"]
    with h5py.File(steptune.folder / "run.h5") as file:
        samples = {name: column[()] for name, column in file["samples"].items()}
    first = samples["visit"] == 0
    assert list(samples["step"][first]) == list(range(10))
    assert sorted(samples["clock_mhz"][first]) == [705] * 4 + [1410] * 6
    np.testing.assert_array_equal(samples["throttled"], samples["clock_mhz"] == 705)
    assert (trial["status"], trial["throttled"], trial["clock_mhz"]) == ("ok", True, 1410)


def compile_with_nvrtc(standin, source, architecture="sm_80"):
    """The machine code, which is empty if there is none, and the log."""
    nvrtc = ctypes.CDLL((standin.built / "nvrtc.txt").read_text())
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"chain.cu", 0, None, None) == 0
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={architecture}".encode())
    failed = nvrtc.nvrtcCompileProgram(program, 1, options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    code = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, code)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return b"" if failed else code.raw, log.value.decode()


def one_program(sources):
    """Starting NVRTC takes longer than a kernel does. Source i becomes the kernel `chain{i}`."""
    return "".join(
        f"#define chain chain{i}\nnamespace n{i} {{\n{source}}}\n#undef chain\n"
        for i, source in enumerate(sources)
    ).encode()


def test_the_real_nvrtc_complains_of_a_bad_kernel(standin):
    code, log = compile_with_nvrtc(standin, b"__global__ void chain() { missing(); }")
    assert not code
    assert "undefined" in log


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """A folder with the names of the sources that have compiled, shared by this run's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.mark.parametrize("name", EVERY_CASE)
def test_the_real_nvrtc_compiles_every_generated_kernel(steptune, standin, compiled, name):
    run = run_arguments(EVERY_CASE[name], steptune.folder / "gradients.h5")
    for knob in CHAIN_KNOBS:
        result = steptune(*run, *CUDA, "--set", knob, env=standin(dry=1))
        if result.returncode == 2 and name.startswith("shared/"):
            steptune(*run, "--device", "cpu").expect(2)
            pytest.skip(f"the importer refuses it: {result.stderr}")
        result.expect(0)
    sources = sorted(standin.folder.glob("*.cu"))  # Each is named by a hash of its text.
    assert sources
    fresh = [source for source in sources if not (compiled / source.name).exists()]
    if fresh:
        code, log = compile_with_nvrtc(standin, one_program(path.read_text() for path in fresh))
        assert code, log
    for source in fresh:
        (compiled / source.name).touch()


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_fails(steptune, standin):
    run = ("run", MLP, "--steps", 1)
    assert "no CUDA-capable device" in steptune(*run, env=standin(gpus=0)).expect(0).stderr
    assert "no CUDA-capable device" in steptune(*run, *CUDA, env=standin(gpus=0)).expect(1).stderr


@pytest.mark.parametrize("order", ORDERS)
def test_two_ranks_reduce_through_nccl_as_on_cpus(mpirun, standin, order):
    run = ("run", GPT, "--steps", 4, "--lr", 0.05, "--optimizer", "sgd", "--json")
    on_gpus = mpirun(2, *run, *CUDA, env=standin(gpus=2, order=order)).json()
    on_cpus = mpirun(2, *run, "--device", "cpu", "--threads", 1).json()
    assert standin.used("nccl")
    assert not standin.used("abort")
    np.testing.assert_allclose(on_gpus["losses"], on_cpus["losses"], rtol=1e-5)


@pytest.mark.parametrize("command", [("run", MLP, *CUDA), (*TUNE, *GROUPS)], ids=["run", "tune"])
def test_two_ranks_on_one_gpu_are_refused_before_nccl_starts(mpirun, standin, command):
    assert "ranks 0 and 1" in mpirun(2, *command, env=standin(gpus=1)).expect(2).stderr
    assert not standin.used("communicator")


def the_one_failure(result):
    trials = result.json()["trials"]
    failed = [trial for trial in trials if trial["status"] != "ok"]
    assert (len(trials), len(failed)) == (4, 1), str(result)
    return failed[0]


@pytest.mark.parametrize(
    ("fault", "message"), [("memory", "out of memory"), ("sticky", "illegal memory access")]
)
def test_a_fault_costs_one_trial(steptune, standin, fault, message):
    result = steptune(*TUNE, *KNOBS, env=standin(fault=f"{fault}:{IN_A_TRIAL}"))
    assert message in the_one_failure(result)["message"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("memory", "out of memory"), ("sticky", "illegal memory access"), ("stall", "NCCL stalled")],
)
def test_a_fault_in_a_group_costs_one_trial(mpirun, standin, fault, message):
    """A rank that waits in vain for the faulty one must not be blamed in its place."""
    env = standin(gpus=2, fault=f"{fault}:{IN_A_TRIAL}") | {"STEPTUNE_NCCL_TIMEOUT": "3"}
    result = mpirun(2, *TUNE, *KNOBS, *GROUPS, env=env)
    assert message in the_one_failure(result)["message"]
