"""The memory modes, the log, the trace and gradient flow, from the command line."""

import json
import re
from itertools import pairwise

import h5py
import numpy as np
import pytest
from helpers import only

GPT = "gpt:layers=3,width=32,heads=2,seq=64,batch=4,vocab=64"
ONCE = ("--steps", 1, "--warmup", 0)
MEM_OPTS = ["DefaultMemOpt", "NO_MEM_OPT", "manual", "Heuristics", "swapping-heuristics"]


def plan(steptune, *arguments):
    return steptune("plan", GPT, "--json", *arguments).json()


def test_mem_opt_has_tensorflows_numbers(steptune):
    for number, name in enumerate(MEM_OPTS):
        by_number, by_name = (plan(steptune, "--set", f"mem_opt={v}") for v in (number, name))
        assert by_number["candidate"] == by_name["candidate"]
    assert "swapping_heuristics" in steptune("plan", GPT, "--set", "mem_opt=7").expect(2).stderr


@pytest.mark.parametrize("option", ["--recompute", "--swap"])
def test_marks_lower_the_peak_and_must_match(steptune, option):
    manual = ("--set", "mem_opt=manual")
    marked = plan(steptune, *manual, option, "blocks.[01]")
    assert marked["planned_peak_bytes"] < 0.8 * plan(steptune, *manual)["planned_peak_bytes"]
    assert (marked["swapped_bytes"] > 0) == (option == "--swap")
    assert (marked["recomputed_flops"] > 0) == (option == "--recompute")
    assert "matches no node" in steptune("plan", GPT, option, "blokcs.*").expect(2).stderr


def test_swapping_keeps_the_losses_and_leaves_no_file(steptune, tmp_path):
    arguments = ("run", GPT, "--steps", 2, "--json")
    result = steptune(*arguments, "--budget", "60%", "--swap-dir", tmp_path)
    if "tmpfs" in result.stderr:
        pytest.skip("the temporary folder is in memory")
    assert result.json()["swapped_bytes"] > 0
    assert result.json()["losses"] == steptune(*arguments).json()["losses"]
    assert not any(tmp_path.iterdir())
    assert "tmpfs" in steptune(*arguments, "--swap-dir", "/dev/shm").expect(2).stderr


def test_each_log_level_adds_to_the_one_before(steptune, tmp_path):
    arguments = ("run", GPT, "--steps", 2, "--warmup", 1, "--set", "checkpoint=balanced", "--json")
    quiet = steptune(*arguments)
    assert "autodiff" not in quiet.stderr
    before = set()
    for level, words in (
        ("Basic", ["forward pass 3: backward graph of", "strategy balanced"]),
        ("medium", ["checkpointed tensor", "recomputed tensor"]),
        ("FULL", ["forward: traversing node", "backward: recomputing node"]),
    ):
        logged = steptune(*arguments, "--log-level", level, "--log-file", "log")
        assert logged.json()["losses"] == quiet.json()["losses"]
        lines = set((tmp_path / "log").read_text().splitlines())
        assert lines > before
        assert all(any(word in line for line in lines - before) for word in words)
        before = lines


@pytest.mark.parametrize(
    ("phase", "expected"),
    [(None, {"forward", "backward", "optimizer"}), ("BWD", {"backward"}), ("step", {"optimizer"})],
)
def test_a_trace_has_phases_kernels_transfers_and_memory(steptune, tmp_path, phase, expected):
    narrow = ("--phase", phase) if phase else ()
    result = steptune("run", GPT, *ONCE, "--budget", "60%", "--trace", "t.json", *narrow, "--json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert {event["name"] for event in slices if event["cat"] == "phase"} == expected
    assert {event["cat"] for event in slices} == expected | {"phase"}
    for track in {event["tid"] for event in slices}:
        spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in slices if e["tid"] == track)
        assert all(a[1] <= b[0] + 1e-6 for a, b in pairwise(spans))
    if not phase:
        assert {"swap_out", "swap_in", "attention"} <= {event["name"] for event in slices}
        peak = max(sum(event["args"].values()) for event in events if event["ph"] == "C")
        assert 0.95 <= peak / result.json()["live_peak_bytes"] <= 1


@pytest.mark.parametrize(
    ("gain", "word"), [(0.5, "vanishing"), (1, None), (2.1, "exploding"), (0, "zero")]
)
def test_the_scores_tell_a_bad_initialisation(steptune, gain, word):
    result = steptune("run", f"mlp:layers=12,gain={gain}", *ONCE, "--device", "cpu", "--json")
    flow = result.json()["gradient_flow"]
    for kind in ("vanishing", "exploding"):
        score = flow[f"{kind}_gradient_score"]
        assert score > 2 if kind == word else score < 1
    assert (f"warning: {word} gradients" in result.stderr) if word else result.stderr == ""
    assert not word or '"layers.' in result.stderr


def test_layer_norms_are_those_of_pytorchs_gradients(steptune, shared):
    model, data = (shared / "cases" / "gpt2" / name for name in ("model.onnx", "reference.h5"))
    flow = steptune("run", model, "--data", data, *ONCE, "--json").json()["gradient_flow"]
    with h5py.File(data) as file:
        squares = {name: np.sum(value[:] ** 2.0) for name, value in file["grads"].items()}
    assert np.sum(np.square(flow["layer_gradient_norms"])) == pytest.approx(
        sum(squares.values()), rel=1e-4
    )
    (layer,) = (name for name in flow["layer"] if name.endswith("h.1.mlp.c_fc"))
    assert flow["layer_gradient_norms"][flow["layer"].index(layer)] == pytest.approx(
        np.sqrt(squares[f"{layer}.weight"] + squares[f"{layer}.bias"]), rel=1e-4
    )


@pytest.mark.parametrize("knob", ["checkpoint=none", "optimizer_in_backward=true"])
def test_two_ranks_with_half_the_batch_equal_one_with_all(steptune, mpirun, knob):
    common = ("--steps", 3, "--json", "--set", knob)
    model = "gpt:layers=2,width=16,heads=2,seq=8,vocab=32,dropout=0.2,batch={}"
    whole = steptune("run", model.format(4), *common).json()
    halves = mpirun(2, "run", model.format(2), *common).json()
    assert halves["losses"] == pytest.approx(whole["losses"], rel=1e-5)
    for key in ("layer_gradient_norms", "output_gradient_norms"):
        assert halves["gradient_flow"][key] == pytest.approx(whole["gradient_flow"][key], rel=1e-4)
    assert all(-1 <= value <= 1 for value in halves["gradient_flow"]["layer_correlations"])


def test_tune_stores_the_flow_of_all_ranks(mpirun, tmp_path):
    result = mpirun(2, "tune", "mlp:layers=12,gain=0.5", *only(), "-o", "run.h5").expect()
    assert len(re.findall("vanishing gradients", result.stderr)) == 1
    with h5py.File(tmp_path / "run.h5") as file:
        flow = file["gradient_flow/mlp:layers=12,gain=0.5"]
        assert flow["layer"].asstr()[-1] == "head"
        assert flow["layer_gradient_norms"].shape == (len(flow["vanishing_gradient_score"]), 13)
        assert flow["layer_correlations"].shape == (12,)
