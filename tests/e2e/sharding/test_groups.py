"""What a runner is told of its group and of --hf, and what is refused before it starts."""

import json

import pytest
from simulation import BRIEF, HF, simulated_python  # noqa: F401

ONE = ("--set", "checkpoint=none", "--set", "chunked_loss=false", *BRIEF)


def test_plan_rehearses_a_group_without_mpi(steptune, asked, tmp_path):
    options = ("--lora", 8, "--dim", "batch=2", "--dim", "seq=64", "--ranks-per-trial", 4)
    knobs = ("--set", "sharding=zero3", "--set", "shard_ranks=2")
    report = steptune("plan", *HF, *options, *knobs, "--json", "-o", "plan.json").json()
    assert (report["ranks"], report["planned_peak_bytes"]) == (4, 4_000_000 // 2 + 2_000_000)
    [opened] = asked("open")
    assert (opened["model"], opened["hf"], opened["lora"]) == ("org/llama", "org/llama", 8)
    assert (opened["ranks"], opened["dims"]) == (4, ["batch=2", "seq=64"])
    assert [(each["ranks"], "group" in each) for each in asked("plan")] == [(4, False)]
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert (plan["sharding"], plan["ranks"], plan["shard_ranks"]) == ("zero3", 4, 2)


def test_run_tells_the_size_of_its_one_group(mpirun, asked):
    torch = ("--torch", "train.py:setup", "--python", "./python")
    assert mpirun(2, "run", *torch, "--set", "sharding=zero1", "--json").json()["ranks"] == 2
    assert [(each["ranks"], each["hf"], each["lora"]) for each in asked("open")] == [
        (2, None, 0)
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", *HF, "--ranks-per-trial", 4, "--set", "shard_ranks=3"), "does not divide"),
        (("plan", *HF, "--set", "sharding=zero3"), "give --ranks-per-trial N"),
        (("tune", *HF, "--set", "sharding=zero2,zero3", "-o", "a.h5"), "--ranks-per-trial N"),
        (("plan", "mlp", "--set", "sharding=zero1"), "needs --torch, --hf or --runner"),
        (("run", *HF, "--ranks-per-trial", 2), "start it under mpirun -np 2"),
        (("plan", *HF, "--torch", "train.py:setup"), "--hf and --torch each name the model"),
        (("plan", *HF, "gpt"), '--hf names the model, so it cannot go with "gpt"'),
        (("plan", *HF, "--lr", 1), "with --hf, the model trains on random tokens"),
        (("plan", "gpt", "--lora", 4), "--lora adapts the model of --hf"),
    ],
)
def test_what_cannot_be_is_refused_before_a_runner_starts(steptune, asked, arguments, message):
    assert message in steptune(*arguments).expect(2).stderr
    assert not asked("open")


def test_a_run_is_not_resumed_with_other_adapters(steptune):
    tune = ("tune", *HF, *ONE, "--set", "sharding=none,zero3", "-o", "run.h5", "--resume")
    trials = steptune(*tune, "--lora", 4, "--json").json()["trials"]
    assert {each["sharding"]: each["status"] for each in trials} == {
        "none": "ok",
        "zero3": "skipped",
    }
    steptune(*tune, "--lora", 4).expect()
    assert "--lora 8" in steptune(*tune, "--lora", 8).expect(2).stderr


def test_a_suite_names_a_folder_beside_it_or_a_published_model(steptune, asked, tmp_path):
    (tmp_path / "suite" / "small").mkdir(parents=True)
    for name, found in (("small", "suite/small"), ("org/llama", "org/llama")):
        suite = f"workloads:\n  - {{hf: {name}, lora: 2, dims: {{seq: 16}}}}\n"
        (tmp_path / "suite" / "s.yaml").write_text(suite)
        steptune("tune", "suite/s.yaml", *HF[2:], *ONE, "-o", "run.h5", "--force").expect()
        opened = asked("open")[-1]
        assert (opened["hf"], opened["lora"], opened["dims"]) == (found, 2, ["seq=16"])
