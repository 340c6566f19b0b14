"""steptune doctor, on the CPU and on a GPU that is faulty by design."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def idle_gpu(program, tmp_path_factory):
    """The environment in which idle_device.c stands in for the CUDA module."""
    module = tmp_path_factory.mktemp("module") / "idle.so"
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    options = ["-shared", "-fPIC", f"-I{ROOT}", f'-DSTEPTUNE_VERSION="{version}"']
    subprocess.run(["cc", *options, HERE / "idle_device.c", "-o", module], check=True)
    return {"STEPTUNE_CUDA_MODULE": str(module)}


def by_name(report):
    return {check["name"]: (check["status"], check["detail"]) for check in report["checks"]}


def kernel_statuses(report):
    return [check["status"] for check in report["checks"] if check["name"].startswith("kernel ")]


def unwrapped(text):
    return re.sub(r"\n +", " ", text)


def test_a_sound_machine_gets_a_line_for_each_check(steptune):
    text = steptune("doctor", "--device", "cpu", "--threads", 1).expect().stdout
    assert max(map(len, text.splitlines())) <= 80
    *lines, blank, summary = unwrapped(text).splitlines()
    assert re.match(r"skipped +mpi .*mpirun", lines[0])
    assert all(line.startswith("ok ") for line in lines[1:])
    for name in "device", "rank 0", "binding", "all-reduce", "kernel copy", "kernel adamw":
        assert re.search(rf"^ok +{name}  ", text, re.MULTILINE)
    assert blank == ""
    assert summary.startswith(f"{len(lines) - 1} ok, 0 warnings, 0 failed, 1 skipped")


def test_under_mpirun_every_rank_is_checked_and_the_sums_are_right(mpirun):
    report = mpirun(3, "doctor", "--device", "cpu", "--json").json()
    assert report["passed"]
    assert report["hosts"] == 1
    assert [(rank["rank"], rank["host"], rank["gpu"]) for rank in report["ranks"]] == [
        (rank, socket.gethostname(), None) for rank in range(3)
    ]
    checks = by_name(report)
    assert checks["mpi"] == ("ok", f"{report['mpi']}, 3 ranks on 1 host")
    assert checks["all-reduce"][0] == "ok"
    assert "over 3 ranks" in checks["all-reduce"][1]
    assert set(kernel_statuses(report)) == {"ok"}


@pytest.mark.long
def test_more_threads_than_cores_is_a_warning(steptune):
    core = max(os.sched_getaffinity(0))
    options = ["--device", "cpu", "--threads", 2, "--json"]
    report = steptune("doctor", *options, preexec_fn=lambda: os.sched_setaffinity(0, {core})).json()
    assert report["ranks"][0]["cores"] == str(core)
    assert by_name(report)["rank 0"][0] == "warning"


def test_a_missing_device_fails_with_the_reason_and_skips_the_rest(steptune):
    result = steptune("doctor", "--device", "cuda", env={"STEPTUNE_CUDA_MODULE": "./none.so"})
    assert re.search(
        r"^FAILED +device .*none\.so", unwrapped(result.expect(1).stdout), re.MULTILINE
    )
    assert re.search(r"^skipped +kernels ", result.stdout, re.MULTILINE)
    assert result.stderr == "steptune: 1 check failed\n"


def test_wrong_results_fail_and_a_crash_costs_one_check(mpirun, idle_gpu):
    report = mpirun(2, "doctor", "--json", env=idle_gpu).json(1)
    checks = by_name(report)
    assert not report["passed"]
    assert [rank["gpu"] for rank in report["ranks"]] == ["GPU-0", "GPU-1"]
    assert checks["binding"][0] == "ok"
    assert checks["all-reduce"] == ("failed", "rank 0: the sum of element 0 is 2, not 3")
    assert "signal 9" in checks["kernel matmul"][1]
    assert re.search(r"element \d+ of .* is .*, not ", checks["kernel adamw"][1])
    assert set(kernel_statuses(report)) == {"failed"}
    products = ("matmul", "conv", "conv_grad_input", "conv_grad_weight")
    assert [name for name in checks if name.endswith(("tf32", "bf16"))] == [
        f"kernel {name} tf32" for name in products
    ]


def test_ranks_that_share_a_gpu_fail_before_they_reduce(mpirun, idle_gpu):
    checks = by_name(mpirun(3, "doctor", "--json", env=idle_gpu).json(1))
    assert checks["binding"][0] == "failed"
    assert "ranks 0 and 2 have the same GPU" in checks["binding"][1]
    assert checks["all-reduce"][0] == "skipped"


def test_a_device_that_hangs_is_given_up(steptune, idle_gpu):
    hanging = idle_gpu | {"IDLE_DEVICE_HANGS": "1"}
    report = steptune("doctor", "--trial-timeout", "2s", "--json", env=hanging).json(1)
    assert by_name(report)["all-reduce"] == ("failed", "the runner did not finish within 2 s")
    first, *rest = kernel_statuses(report)
    assert (first, set(rest)) == ("failed", {"skipped"})


def test_the_seed_chooses_the_samples(steptune, idle_gpu):
    def findings(seed):
        return steptune("doctor", "--seed", seed, "--json", env=idle_gpu).json(1)["checks"]

    assert findings(1) == findings(1) != findings(2)


def test_doctor_takes_no_model(steptune):
    assert "takes only options" in steptune("doctor", "mlp").expect(2).stderr


def test_a_cpu_has_bf16_checked_but_no_tf32(steptune):
    checks = by_name(steptune("doctor", "--device", "cpu", "--threads", 1, "--json").json())
    assert not any(name.endswith("tf32") for name in checks)
    assert checks["kernel matmul bf16"][0] == checks["kernel layer_norm bf16"][0] == "ok"
