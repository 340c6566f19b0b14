"""Trains small models in the plain loop and under a plan, to compare what comes of it."""

import random
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from steptune.torch import apply

WIDTH, CLASSES, BLOCKS = 24, 5, ["0", "1", "2"]


def residual(self, x):
    return x + self.b(self.a(x).tanh())


class Block(nn.Module):
    """Its forward pass is `run`, and `buffers` and `members` are its state."""

    def __init__(self, run=residual, buffers=None, **members):
        super().__init__()
        self.a, self.b, self.run = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), run
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)
        for name, value in members.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.run(self, *args)


def stack(block=Block):
    return nn.Sequential(block(), block(), block())


def ordinary_batch(_step):
    return torch.randn(16, WIDTH), torch.randint(CLASSES, (16,))


def seed(number):
    torch.manual_seed(number)
    random.seed(number)
    np.random.seed(number)


@dataclass
class Training:
    build: object = stack
    batch: object = ordinary_batch
    call: object = lambda model, inputs: model(inputs)
    loss: object = F.cross_entropy
    optimizer: object = lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9)
    before_step: object = lambda model, optimizer: None
    accumulate: int = 1
    steps: int = 3
    bf16: bool = False

    def run(self, plan=None):
        """Returns the state dicts of the model and the optimizer, and the next random numbers."""
        seed(0)
        model = self.build()
        batches = [self.batch(number) for number in range(self.steps * self.accumulate)]
        optimizer = self.optimizer([each for each in model.parameters() if each.requires_grad])
        with nullcontext() if plan is None else apply(model, plan, optimizer=optimizer) as applied:
            for number, (inputs, target) in enumerate(batches, 1):
                whole = SimpleNamespace(inputs=inputs, target=target, weight=1)
                for part in applied.microbatches(inputs, target) if applied else [whole]:
                    with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
                        loss = self.loss(self.call(model, part.inputs), part.target)
                    (loss * part.weight / self.accumulate).backward()
                if number % self.accumulate == 0:
                    self.before_step(model, optimizer)
                    optimizer.step()
                    optimizer.zero_grad()
        draws = [float(torch.rand(())), random.random(), np.random.rand()]
        return model.state_dict(), optimizer.state_dict()["state"], draws

    def assert_alike(self, plan):
        """To the last bit, unless the plan adds in another order."""
        reorders = plan.get("microbatches", 1) > 1 or plan.get("compile")
        tolerance = {"rtol": 1e-4, "atol": 1e-5} if reorders else {"rtol": 0, "atol": 0}
        assert_close(self.run(plan), self.run(), **tolerance)
