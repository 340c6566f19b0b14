"""A model that holds and updates metrics of TorchMetrics, whose hashes change with their states."""

import pytest
import torch
import torch.nn.functional as F
from loops import BLOCKS, CLASSES, WIDTH, Block, Training
from solving import SETUP, Solver
from torch import nn

from steptune.torch import apply
from steptune.torch.runner.server import Server

torchmetrics = pytest.importorskip("torchmetrics", reason="TorchMetrics is not installed")

pytestmark = [pytest.mark.usefixtures("own_process_state"), pytest.mark.slow]


@pytest.fixture(autouse=True)
def _own_hashes(monkeypatch):
    """As they are before any plan."""
    for kind in (torchmetrics.MeanMetric, torchmetrics.CatMetric):
        monkeypatch.setattr(kind, "__hash__", torchmetrics.Metric.__hash__)


def scored(self, x):
    """One state is a tensor that is replaced, and the other a list that grows."""
    self.mean(x.detach())
    self.seen.update(x.detach()[:, 0])
    return x + self.b(self.a(x).tanh().sin().cos())


def build():
    return nn.Sequential(
        *(
            Block(scored, mean=torchmetrics.MeanMetric(), seen=torchmetrics.CatMetric())
            for _ in BLOCKS
        )
    )


def setup():
    model, batch = build(), (torch.randn(256, WIDTH), torch.randint(CLASSES, (256,)))
    return model, batch, F.cross_entropy, torch.optim.SGD(model.parameters(), 0.1)


def test_its_blocks_are_solved(tmp_path):
    solver = Solver(tmp_path, setup)
    reply = solver.solve(budget := solver.budget(0.5))
    assert not reply["notices"] and list(reply["file"]["graphs"]["modules"]) == BLOCKS
    assert reply["summary"]["planned_peak_bytes"] <= budget
    Training(build).assert_alike(reply["file"])


def test_its_peak_is_predicted(tmp_path):
    SETUP[:] = [setup]
    (tmp_path / "job.py").write_text("from solving import SETUP\n\nsetup = SETUP[0]\n")
    request = {"request": "fit", "model": f"{tmp_path}/job.py:setup", "group_sizes": [1]}
    request |= {"budget_bytes": 1 << 30, "device": "cpu", "listed": {"checkpoint": ["none"]}}
    predicted = Server(lambda _: None).answer(request)["rows"][0]["planned_peak_bytes"]
    measured = Solver(tmp_path, setup).ask(None)["summary"]["planned_peak_bytes"]
    assert predicted == pytest.approx(measured, rel=0.05)


def test_sharding_moves_the_states_with_the_model():
    apply(model := nn.Sequential(torchmetrics.MeanMetric()), {"sharding": "none"}, device="meta")
    assert model[0].mean_value.is_meta


def test_each_sample_counts_once_and_the_plan_comes_off():
    model, inputs = build(), torch.randn(16, WIDTH)
    with apply(model, {"checkpoint": BLOCKS}):
        model(inputs).sum().backward()
    assert torch.equal(model[0].seen.compute(), inputs[:, 0])
    for block in model:
        block.seen.reset()
    apply(model, {}).remove()


def test_an_update_does_not_make_the_compiler_trace_anew():
    model, inputs = build()[0], torch.randn(16, WIDTH)
    with apply(model, {"compile": True, "compile_backend": "eager"}):
        model(inputs)
        with torch.compiler.set_stance("fail_on_recompile"):
            for _ in range(3):
                model(inputs)
