"""Blocks whose class is also that of the model, and of parts that are no blocks."""

import pytest
import torch
import torch.nn.functional as F
from loops import CLASSES, WIDTH, Training
from solving import Solver
from torch import nn

from steptune.torch import PlanError, apply

pytestmark = [pytest.mark.usefixtures("own_process_state"), pytest.mark.slow]


def block():
    return nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, WIDTH))


def build():
    """The model is no row of blocks itself, since half of its parts are none."""
    row, bare = nn.Sequential(block(), block()), nn.Sequential(nn.Tanh())
    return nn.Sequential(block(), bare, row, block(), nn.Identity(), nn.Identity())


def batch(_step=0):
    return torch.randn(256, WIDTH), torch.randint(CLASSES, (256,))


def test_only_further_blocks_are_taken_to_lack_a_graph(tmp_path):
    def setup():
        model = build()
        return model, batch(), F.cross_entropy, torch.optim.SGD(model.parameters(), 0.1)

    solver = Solver(tmp_path, setup)
    reply = solver.solve(solver.budget(0.5))
    plan = reply["file"]
    assert not reply["notices"] and list(plan["graphs"]["modules"]) == ["0", "2.0", "2.1", "3"]
    Training(build, batch).assert_alike(plan)
    with apply(deeper := build().append(block()), plan), pytest.raises(PlanError, match='for "6"'):
        deeper(batch()[0])
