"""The request "fit", and the command that sends it."""

import json
import sys

import pytest
from conftest import ROOT
from runners import Runner

from steptune.torch.runner.channel import UserError
from steptune.torch.runner.server import Server

pytestmark = pytest.mark.usefixtures("own_process_state")

HUGE = """
import torch
from torch import nn

def setup():
    model = nn.Sequential(*(nn.Linear(1 << 14, 1 << 14, False) for _ in range(64))).cuda()
    inputs = torch.ones(4, 1 << 14, device="cuda")
    assert inputs.sum() == 4 << 14
    return model, (inputs, inputs), nn.MSELoss(), torch.optim.SGD(model.parameters())
"""


def fit(folder, budget=1 << 30, ranks=(1,), device="cpu", **listed):
    request = {"model": f"{folder}/job.py:setup", "group_sizes": ranks, "budget_bytes": budget}
    request |= {"request": "fit", "device": device, "listed": listed}
    return json.loads(json.dumps(Server(lambda _: None).answer(request)))


def test_a_row_is_the_plan_that_tune_makes_of_its_candidate(tmp_path):
    runner = Runner(tmp_path)
    rows = fit(tmp_path, checkpoint=["block", "sqrt", "balanced", "none"])["rows"]
    assert [row["candidate"]["checkpoint"] for row in rows] == ["none", "balanced", "sqrt", "block"]
    for row in rows:
        summary = runner.plan(**row["candidate"])["summary"]
        assert row["description"] == summary["description"]
        assert row["planned_peak_bytes"] == pytest.approx(summary["planned_peak_bytes"], rel=0.02)


def test_microbatches_come_only_where_nothing_else_fits(tmp_path):
    budget = Runner(tmp_path).peak(microbatches=4) * 101 // 100
    rows = fit(tmp_path, budget, checkpoint=["none"])["rows"]
    found = [(row["candidate"]["microbatches"], row["fits"]) for row in rows]
    assert found == [(1, False), (4, True)]
    assert rows[0]["largest_batch"] < 512 <= rows[1]["largest_batch"]


def test_what_cannot_be_predicted_is_skipped_with_the_reason(tmp_path):
    Runner(tmp_path)
    reply = fit(tmp_path, 1, checkpoint=["none", "solver"], compile=["false", "true"])
    assert len(reply["rows"]) == 1
    reasons = [each["reason"].split()[:3] for each in reply["skipped"]]
    assert reasons == [["what", "the", "compiler"], *[["checkpoint=solver", "decides", "by"]] * 2]


def test_a_sharding_that_apply_would_refuse_has_no_row(tmp_path):
    (tmp_path / "job.py").write_text(HUGE.replace("SGD", "Adafactor").replace("64", "2"))
    reply = fit(tmp_path, ranks=(2,), sharding=["none", "zero1"], checkpoint=["none"])
    assert {row["candidate"]["sharding"] for row in reply["rows"]} == {"none"}
    assert "Adafactor, which needs whole weights" in reply["skipped"][0]["reason"]


def test_64_gib_of_weights_that_are_built_plainly_for_a_gpu_need_neither(tmp_path):
    (tmp_path / "job.py").write_text(HUGE)
    reply = fit(tmp_path, 80 << 30, (1, 8), "cuda", sharding=["none", "zero1"])
    assert (reply["parameters"], reply["batch"]) == (1 << 34, 4)
    assert "the CUDA context" in reply["unmeasured"]
    found = [(row["ranks"], row["candidate"]["sharding"], row["fits"]) for row in reply["rows"]]
    assert found == [(1, "none", False), (8, "none", False), (8, "zero1", False)]
    assert reply["rows"][0]["peak_bytes_by_kind"]["parameters"] == 64 << 30


def test_weights_with_fewer_rows_than_ranks_get_a_notice(tmp_path):
    Runner(tmp_path, "model.experts = nn.Parameter(torch.zeros(2, 1 << 20))")
    reply = fit(tmp_path, ranks=(2, 8), sharding=["zero3"], checkpoint=["none"])
    (notice,) = reply["notices"]
    assert "multiple of 8 ranks, which makes this model 4.0 times as large" in notice


def test_an_error_in_the_model_is_the_users(tmp_path):
    (tmp_path / "job.py").write_text(HUGE.replace("nn.MSELoss()", "lambda *_: 1 / 0"))
    with pytest.raises(UserError, match="ZeroDivisionError") as raised:
        fit(tmp_path)
    assert "job.py" in raised.value.details


@pytest.mark.slow
def test_the_command_predicts_from_a_config(tmp_path, program, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    config = {"model_type": "gpt2", "n_layer": 2, "n_embd": 16, "n_head": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = "--dim seq=64 --budget 4GiB --ranks-per-trial 1,8 --set checkpoint=block --json"
    done = program("fit", "--hf", ".", "--python", sys.executable, *options.split())
    rows = json.loads(done.stdout)["rows"]
    assert {(row["ranks"], row["candidate"]["sharding"]) for row in rows} == {
        (1, "none"), (8, "none"), (8, "zero1"), (8, "zero2"), (8, "zero3"),
    }  # fmt: skip
    assert any(row["candidate"]["chunked_loss"] for row in rows)  # The logits are most of it.
