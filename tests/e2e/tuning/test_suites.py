"""Suite files."""

import json
import re

import h5py
import pytest
from conftest import ROOT
from helpers import only

SUITE = """\
budgets: [100%, 90%]
search: exhaustive
steps: 2
knobs:
  checkpoint: [none, sqrt]
  mem_opt: no_mem_opt
  operator_fusion: true
  constant_folding: true
  graph_optimization: true
  optimizer_in_backward: false
  microbatches: 1
workloads:
  - mlp:width=8,batch=512
  - model: gpt:layers=2,width=8,heads=2,seq=8,vocab=8
    name: tiny
    budgets: 1GiB
    dims: {batch: 2}
    recompute: [blocks.0]
    knobs: {checkpoint: block}
"""


@pytest.fixture
def tune(steptune, tmp_path):
    def run(text, *arguments):
        (tmp_path / "suite.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return steptune("tune", "suite.yaml", "-o", "run.h5", "--force", "--json", *arguments)

    return run


def outline(result):
    keys = ("workload", "budget_bytes", "batch", "candidate", "status")
    return [[trial[key] for key in keys] for trial in result.json()["trials"]]


def test_a_workload_overrides_the_file_and_the_command_line_both(tune):
    trials = tune(SUITE).json()["trials"]
    assert [(t["workload"], t["checkpoint"]) for t in trials[3:]] == [
        ("mlp:width=8,batch=512", "sqrt"),
        ("tiny", "block"),
    ]
    assert (trials[4]["budget_bytes"], trials[4]["batch"]) == (1 << 30, 2)
    trials = tune(SUITE, "--set", "checkpoint=balanced", "--budget", "2GiB").json()["trials"]
    assert [(t["checkpoint"], t["budget_bytes"]) for t in trials] == [("balanced", 2 << 30)] * 2


def test_it_reads_the_same_however_it_is_typed(tune):
    respelt = (
        SUITE.replace("budgets: [100%, 90%]", "Budgets :   [ '100%' ,\"90%\" ]  # two")
        .replace("no_mem_opt", '" NoMemOpt "')
        .replace("operator_fusion: true", "OPERATOR-FUSION: True")
        .replace("workloads", "'WorkLoads'")
        .replace("exhaustive", "EXHAUSTIVE")
    )
    expected = outline(tune(SUITE))
    for text in ("\ufeff" + SUITE, SUITE.replace("\n", "\r\n"), respelt, SUITE.encode("utf-16")):
        assert outline(tune(text)) == expected


def test_merge_keys_and_null_give_what_is_written_out(tune):
    merged = SUITE.replace("workloads:", "data: null\nlr: ~\nfreeze: []\nworkloads:")
    merged = merged[: merged.index("  - model: gpt")] + "  - {<<: [*first, *second], name: tiny}\n"
    held = """\
x-unused: {any: thing}
first: &first {name: lost, budget: 1GiB, weights: , dims: {batch: 2}}
.second: &second
  <<: {recompute: [blocks.0]}
  model: gpt:layers=2,width=8,heads=2,seq=8,vocab=8
  budgets: 1KiB
  knobs: {<<: {checkpoint: block}, mem_opt: null}
"""
    assert outline(tune(held + merged)) == outline(tune(SUITE))


def test_names_times_and_alpha_are_taken(tune, steptune, tmp_path):
    text = """\
trial_timeout: 1-00:00:00
time_limit: 00:10:00
workloads:
  - {name: a/b, model: "mlp:layers=2", alpha: 0.3}
  - {name: a_b, model: "mlp:layers=3"}
"""
    assert len(tune(text, *only(), "--steps", 1).json()["best"]) == 2
    with h5py.File(tmp_path / "run.h5") as file:
        settings = json.loads(file.attrs["settings"])
        layers = {g.attrs["workload"]: len(g["layer"]) for g in file["gradient_flow"].values()}
    assert settings["trial_timeout_seconds"] == 86400
    assert "--alpha 0.3" in settings["workloads"][0]["arguments"]
    assert layers["a_b"] == layers["a/b"] + 1
    steptune("show", "run.h5").expect()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budgets: [100", "budgest: [100", 'line 1: unknown key "budgest"; did you mean "budgets"'),
        ("    name:", "    nmae:", "line 15: unknown key"),
        ("workloads", "worklaods", 'line 12: unknown key "worklaods"; did you mean "workloads"'),
        ("  mem_opt", "  mem_otp", "line 6: unknown knob"),
        ("mem_opt: no_mem_opt", "pruning: [0, 1.0]", "line 6: "),
        ("[none, sqrt]", "[none, sqr]", "The choices are none, balanced"),
        ("steps: 2", "steps: [2, 3]", "line 3: steps takes one value"),
        ("steps: 2", "search: race", 'line 3: "search" is given twice'),
        ("steps: 2", "steps: [2", "not YAML"),
        ("steps: 2", "steps: " + "[" * 100000, "nested more than 16 deep"),
        ("  - model: gpt", "  - data: gpt", 'line 14: the workload has no "model"'),
        (SUITE, "", "is empty"),
        ("  mem_opt", "\tmem_opt", "line 6 is indented with a tab"),
        ("steps: 2", "steps:\u00a02", "line 3 has a no-break space"),
        ("steps: 2", "time_limit: 1h30", "line 3: "),
        ("steps: 2", "<<: 2", "line 3: << merges mappings"),
        ("knobs:\n", "knobs: &all\n  <<: *all\n", "merged into itself"),
        ("steps: 2", "stpes: &unused 2", 'line 3: unknown key "stpes"'),
    ],
    ids=range(18),
)
def test_a_fault_is_named_with_its_file_and_line(tune, old, new, message):
    errors = tune(SUITE.replace(old, new, 1)).expect(2).stderr
    assert "suite.yaml" in errors
    assert message in errors


@pytest.mark.parametrize("name", ["quick", "standard", "gpu"])
def test_the_shipped_suites_open(steptune, name):
    suite = ROOT / "suites" / f"{name}.yaml"
    result = steptune("tune", suite, *only(microbatches="1"), "--budget", "1MB", "-o", "run.h5")
    assert "no plan fits" in result.expect(3).stderr


def test_each_workload_of_the_gpu_suite_fits_its_least_budget_only_by_saving_memory(steptune):
    text = (ROOT / "suites" / "gpu.yaml").read_text()
    workloads = re.findall(r"model: (\S+)\n +budgets: \[.*?(\d+)(GiB|MiB)\]", text)
    assert len(workloads) == text.count("model:")
    for model, size, unit in workloads:
        plan = ("plan", model, "--device", "cpu", "--threads", 1, "--set", "precision=bf16")
        kept, recomputed = (
            steptune(*plan, "--set", f"checkpoint={kind}", "--json").json()["planned_peak_bytes"]
            for kind in ("none", "block")
        )
        assert recomputed < int(size) * {"MiB": 2**20, "GiB": 2**30}[unit] < kept, model


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("torch: a.py:f\nlr: 0.1\n", (), "line 2: lr is for steptune's own executor"),
        ("workloads: [mlp]\n", ("--torch", "a.py:f"), "line 1: --torch names the model"),
        ("accumulate: 2\nworkloads: [mlp]\n", (), "line 1: --accumulate describes a PyTorch loop"),
        ("workloads:\n  - mlp\n  - torch: a.py:f\n", (), "line 3: a run has one runner"),
        ("steps: 1\ntorch: gone.py:f\n", (), "line 2: cannot read gone.py"),
        ("torch: a.py\n", (), 'line 1: --torch: "a.py" is not FILE:FUNCTION'),
    ],
)
def test_what_cannot_go_with_torch_is_refused_at_its_line(
    steptune, tmp_path, text, options, message
):
    (tmp_path / "a.py").touch()
    (tmp_path / "suite.yaml").write_text(text)
    done = steptune("tune", "suite.yaml", *options, "-o", "run.h5").expect(2)
    assert f"suite.yaml: {message}" in done.stderr
