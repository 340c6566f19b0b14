"""Steps that are replayed as CUDA graphs, and which of them are timed, on the stand-ins.

Their clock is made up, and the same on every run: see tests/cuda/standins/standin.h.
"""

import os

import h5py
import numpy as np
import pytest
from helpers import only
from test_cuda import CUDA, GPT, GROUPS, MLP, ORDERS, TUNE, mpirun  # noqa: F401

# ruff: noqa: F811
PLAINLY = {"STEPTUNE_CUDA_GRAPHS": "0"}
FELL_BACK = "a CUDA graph could not be made"
SWAP = ("--set", "mem_opt=manual", "--swap", "*")
TINY = "mlp:batch=2,inputs=3,width=4,layers=2"
STEPS = 3
# The rehearsal's, every step's, and those of the probe of gradient flow after its first.
REPLAYS = 1 + STEPS + (STEPS - 1)


def count(standin, name, gpu=0):
    path = standin.folder / f"count.{name}.{gpu}"
    return path.stat().st_size if path.exists() else 0


def train(launch, folder, model, *options, env=None):
    """The losses and the weights of a few steps."""
    run = ("run", model, "--warmup", 0, "--steps", STEPS, "--lr", 0.05, "--json")
    result = launch(*run, "--save-weights", "weights.h5", *options, env=env)
    found = {"losses": result.json()["losses"]}
    with h5py.File(folder / "weights.h5") as file:
        file.visititems(
            lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {})
        )
    assert len(found["losses"]) == STEPS
    return found, result.stderr


def on_two_ranks(mpirun):
    return lambda *arguments, env: mpirun(2, *arguments, env=env)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_replayed_steps_train_as_plain_ones_do(steptune, mpirun, standin, ranks, order):
    launch = steptune if ranks == 1 else on_two_ranks(mpirun)
    run = (launch, steptune.folder, f"{GPT},dropout=0.2", *CUDA, *SWAP, "--optimizer", "adamw")
    env = standin(gpus=ranks, order=order)
    plain, _ = train(*run, env=env | PLAINLY)
    assert count(standin, "captures") == 0
    replayed, said = train(*run, env=env)
    np.testing.assert_equal(replayed, plain)
    assert FELL_BACK not in said
    assert count(standin, "replays", gpu=ranks - 1) == REPLAYS
    assert standin.used("pinned")
    assert not standin.used("abort")


@pytest.mark.parametrize("early", ["false", "true"])
def test_settling_leaves_weights_statistics_and_data_alone(steptune, standin, cases, early):
    """A CPU does not settle, so it shows what just these steps give."""
    model = cases / "resnet-legacy" / "model.onnx"
    options = ("--optimizer", "sgd", "--lr", 0.001, "--set", f"optimizer_in_backward={early}")
    on_cpu, _ = train(steptune, steptune.folder, model, *options, "--device", "cpu")
    on_gpu, _ = train(steptune, steptune.folder, model, *options, *CUDA, env=standin())
    assert any("running_mean" in name for name in on_cpu)
    for name, expected in on_cpu.items():
        np.testing.assert_allclose(on_gpu[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_step_has_one_event_node_for_its_start_and_one_for_each_phase(steptune, standin):
    steptune("run", TINY, *CUDA, *only(), "--warmup", 0, "--steps", 1, env=standin()).expect(0)
    assert (count(standin, "captures"), count(standin, "event-nodes")) == (1, 4)


def test_a_failed_capture_costs_no_trial_and_is_told_once(steptune, standin):
    result = steptune(*TUNE, *only(operator_fusion="true,false"), env=standin(graph="invalid"))
    assert [trial["status"] for trial in result.json()["trials"]] == ["ok"] * 2
    assert count(standin, "captures") >= 2
    assert count(standin, "replays") == 0
    assert result.stderr.count(FELL_BACK) == 1


@pytest.mark.parametrize("fault", ["invalid", "memory", "nccl"])
def test_no_rank_replays_if_one_cannot(mpirun, standin, fault):
    run = (on_two_ranks(mpirun), mpirun.folder, MLP, *CUDA)
    found, said = train(*run, env=standin(gpus=2, graph=fault))
    assert said.count(FELL_BACK) == 1
    assert [count(standin, "captures", gpu) for gpu in (0, 1)] == [2, 2]  # With the probe's.
    assert [count(standin, "replays", gpu) for gpu in (0, 1)] == [0, 0]
    assert standin.used("abort") == (fault == "nccl")
    np.testing.assert_equal(found, train(*run, env=standin(gpus=2))[0])


def test_an_all_reduce_that_stalls_in_a_graph_is_given_up(mpirun, standin):
    env = standin(gpus=2, graph="stall") | {"STEPTUNE_NCCL_TIMEOUT": "3"}
    result = mpirun(2, "run", TINY, *CUDA, env=env).expect(1)
    assert "NCCL stalled" in result.stderr
    assert "requires" not in result.stderr
    assert standin.used("abort")


def cold(standin, nvml, **settings):
    path = [str(standin.built / "nvml"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return standin(cold=600, **settings) | ({"LD_LIBRARY_PATH": ":".join(path)} if nvml else {})


def timed_steps(folder):
    with h5py.File(folder / "run.h5") as file:
        return sum(
            file["samples"][f"{name}_ms"][()] for name in ("forward", "backward", "optimizer")
        )


def warm_step_ms(launch, standin, *options, **settings):
    """Of a step that comes long after every first time, on a GPU that is never cold."""
    run = ("run", TINY, *CUDA, *only(), "--warmup", 5, "--steps", 1, "--json", *options)
    return launch(*run, env=standin(**settings)).json()["step_ms"]


@pytest.mark.parametrize("nvml", [True, False], ids=["nvml", "no-nvml"])
@pytest.mark.parametrize("options", [(), ("--save-gradients", "gradients.h5")])
def test_the_first_timed_step_of_a_cold_gpu_is_a_warm_one(steptune, standin, nvml, options):
    run = ("run", TINY, *CUDA, *only(), "--warmup", 0, "--steps", 1, "--json", *options)
    first_ms = steptune(*run, env=cold(standin, nvml)).json()["step_ms"]
    assert first_ms == pytest.approx(warm_step_ms(steptune, standin))


def test_every_sample_of_a_race_is_warm(steptune, standin):
    knobs = only(constant_folding="true,false", optimizer_in_backward="false,true")
    tune = ("tune", TINY, *CUDA, *knobs, "--warmup", 0, "-o", "run.h5")
    steptune(*tune, env=cold(standin, nvml=True)).expect(0)
    np.testing.assert_allclose(timed_steps(steptune.folder), warm_step_ms(steptune, standin), 1e-6)


def test_a_group_times_neither_its_first_connection_nor_one_cold_rank(mpirun, standin):
    tune = ("tune", TINY, *CUDA, *only(), *GROUPS, "--search", "exhaustive", "-o", "run.h5")
    mpirun(2, *tune, "--warmup", 0, "--steps", 2, env=cold(standin, nvml=True, gpus=2)).expect(0)
    warm_ms = warm_step_ms(on_two_ranks(mpirun), standin, gpus=2)
    np.testing.assert_allclose(timed_steps(mpirun.folder), [warm_ms] * 4, 1e-6)
