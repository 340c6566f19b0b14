"""A model that cannot be traced goes by blocks, with the cause."""

import random

import pytest
import torch
import torch.nn.functional as F
from loops import CLASSES, WIDTH, Block, stack
from solving import Solver
from torch import nn

pytestmark = [pytest.mark.usefixtures("own_process_state"), pytest.mark.slow]


def wide(self, x):
    return x + self.b(self.a(x).tanh().sin().cos())


def routed(self, x):
    rows = (x[:, 0] > 0).nonzero()[:, 0]
    return x.index_add(0, rows, self.b(self.a(x[rows]).tanh().sin().cos()))


class Skipping(nn.Sequential):
    def forward(self, x):
        for block in self:
            x = block(x) if random.random() < 0.7 else x
        return x


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: stack(lambda: Block(routed)), "change from step to step"),
        (lambda: Skipping(*(Block(wide) for _ in range(8))), "in every step"),
        (lambda: stack(lambda: Block(torch.compiler.disable(wide))), "makes no graph of it"),
    ],
)
def test_it_goes_by_blocks_and_says_why(tmp_path, build, cause):
    def setup():
        model, batch = build(), (torch.randn(256, WIDTH), torch.randint(CLASSES, (256,)))
        return model, batch, F.cross_entropy, torch.optim.SGD(model.parameters(), 0.1)

    solver = Solver(tmp_path, setup)
    reply = solver.solve(budget := solver.budget(0.5))
    (notice,) = reply["notices"]
    assert notice.startswith("checkpoint=solver goes by whole blocks") and cause in notice
    assert (
        "graphs" not in reply["file"] and reply["file"]["checkpoint"] + reply["file"]["selective"]
    )
    assert reply["summary"]["planned_peak_bytes"] <= budget
