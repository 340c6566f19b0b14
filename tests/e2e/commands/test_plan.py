"""steptune plan: budgets and plan files."""

import json
import re
import resource
import shutil

import pytest

import large_models

MODEL = "gpt:layers=4,width=32,heads=2,seq=64,batch=8,vocab=64"


def plan(steptune, *options, model=MODEL):
    summary = steptune("plan", model, "--json", *options).json()
    assert summary.pop("plan_seconds") >= 0
    return summary


def test_recomputing_trades_flops_for_memory(steptune):
    kept, block = plan(steptune), plan(steptune, "--set", "checkpoint=block")
    assert kept["budget_bytes"] is None
    assert kept["recomputed_flops"] == kept["swapped_bytes"] == 0
    assert 0 < block["recomputed_flops"] < block["flops"] == kept["flops"]
    assert block["planned_peak_bytes"] < kept["planned_peak_bytes"]
    for summary in kept, block:
        assert sum(summary["peak_bytes_by_kind"].values()) == summary["live_peak_bytes"]
        assert summary["persistent_bytes"] < summary["live_peak_bytes"]
        assert summary["live_peak_bytes"] <= summary["planned_peak_bytes"]


def test_a_percentage_is_of_the_default_candidate(steptune):
    peak = plan(steptune)["planned_peak_bytes"]
    assert plan(steptune, "--budget", "100%")["budget_bytes"] == peak
    block = plan(steptune, "--budget", "75%", "--set", "checkpoint=block")
    assert block["budget_bytes"] == peak * 3 // 4


def test_the_sizes_named_for_a_missed_budget_work_when_retyped(steptune):
    result = steptune("plan", MODEL, "--budget", "1000").expect(3)
    assert result.stdout == ""
    pattern = r"it needs (.+?); the smallest plan, ([^,]+), needs (.+?) \("
    own, setting, smallest = re.search(pattern, result.stderr).groups()
    plan(steptune, "--budget", own)
    best = plan(steptune, "--budget", smallest, *(f"--set={each}" for each in setting.split()))
    assert best["budget_bytes"] < 1.02 * best["planned_peak_bytes"]
    steptune("plan", MODEL, "--budget", smallest).expect(3)


def test_a_saved_plan_replays_as_it_was(steptune, tmp_path):
    saved = plan(steptune, "--set", "checkpoint=sqrt", "-o", "plan.json")
    assert plan(steptune, "--plan", "plan.json", "-o", "again.json") == saved
    assert (tmp_path / "again.json").read_text() == (tmp_path / "plan.json").read_text()
    assert json.loads((tmp_path / "plan.json").read_text())["candidate"] == saved["candidate"]


def test_a_plan_that_does_not_fit_is_not_saved(steptune, tmp_path):
    steptune("plan", MODEL, "--budget", "1%", "-o", "plan.json").expect(3)
    assert not list(tmp_path.iterdir())


def test_a_plan_for_another_model_is_refused(steptune):
    plan(steptune, "-o", "plan.json")
    assert "plan.json" in steptune("plan", "mlp", "--plan", "plan.json").expect(2).stderr


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "{}", '{"candidate": 3}', "[" * 2048 + "]" * 2048], ids=lambda t: t[:8]
)
def test_a_malformed_plan_file_is_named(steptune, tmp_path, text):
    (tmp_path / "plan.json").write_text(text)
    assert "plan.json" in steptune("plan", MODEL, "--plan", "plan.json").expect(2).stderr


def test_a_plan_file_saved_on_windows_is_read_or_the_encoding_is_named(steptune, tmp_path):
    saved = plan(steptune, "-o", "plan.json")
    text = (tmp_path / "plan.json").read_text()
    (tmp_path / "plan.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert plan(steptune, "--plan", "plan.json")["candidate"] == saved["candidate"]
    (tmp_path / "plan.json").write_text(text, "utf-16")
    assert "not UTF-8" in steptune("plan", MODEL, "--plan", "plan.json").expect(2).stderr


@pytest.mark.parametrize("path", ["missing.json", "."])
def test_an_unreadable_plan_file_is_named(steptune, path):
    assert f"cannot read {path}" in steptune("plan", MODEL, "--plan", path).expect(2).stderr


def test_the_output_may_not_be_the_model_under_another_name(steptune, cases, tmp_path):
    original = cases / "mlp" / "model.onnx"
    shutil.copy(original, tmp_path)
    (tmp_path / "link").symlink_to("model.onnx")
    assert "is the model" in steptune("plan", "model.onnx", "-o", "link").expect(2).stderr
    assert (tmp_path / "model.onnx").read_bytes() == original.read_bytes()


def test_a_path_need_not_be_utf8(steptune, cases, tmp_path):
    name = "caf\udce9.onnx"
    shutil.copy(cases / "mlp" / "model.onnx", tmp_path / name)
    assert plan(steptune, model=name)["workload"] == r"caf\xe9"


def test_the_text_fits_80_columns(steptune):
    text = steptune("plan", MODEL, "--set", "checkpoint=block").expect().stdout
    assert "checkpoint=block" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_chain_of_16000_nodes_plans_on_a_small_stack(steptune, tmp_path):
    """At sixteen bytes of stack for each node, any recursion along the chain would overflow."""
    large_models.pointwise(large_models.Builder(tmp_path / "chain.onnx"), 16_000)
    options = ["--device", "cpu", "--threads", 1, "--set", "checkpoint=balanced", "--json"]

    def limit_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    summary = steptune("plan", "chain.onnx", *options, preexec_fn=limit_stack).json()
    assert summary["nodes"] > 16_000
    assert summary["recomputed_flops"] > 0
    assert summary["persistent_bytes"] == 3 * 16 * 16 * 4  # One weight, and AdamW's two moments.
