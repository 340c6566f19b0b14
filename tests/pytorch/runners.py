"""A PyTorch runner in this process, on a small model that each test changes as it needs."""

import json
import math

import torch

from steptune.torch.runner.channel import RequestError
from steptune.torch.runner.server import Server

SOURCE = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.up, self.drop, self.down = nn.Linear(16, inner), nn.Dropout(0.2), nn.Linear(inner, 16)

    def forward(self, x):
        return x + self.down(self.drop(self.up(x).tanh().sin()))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 16), nn.Linear(16, 3)
        self.blocks = nn.ModuleList(Block(inner) for inner in (64, 128, 32, 64))

    def forward(self, x, scale=1):
        x = self.first(x) * scale
        for block in self.blocks:
            x = block(x)
        return self.last(x)

def setup():
    model, inputs, target = Model(), torch.randn(512, 4), torch.randint(3, (512,))
    loss, more = nn.CrossEntropyLoss(), ()
    optimizer = None
    CHANGE
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    return model, (inputs, target), loss, optimizer, *more
"""


class Runner:
    def __init__(self, folder, change="pass", **opening):
        (folder / "job.py").write_text(
            SOURCE.replace("CHANGE", change.strip().replace("\n", "\n    "))
        )
        self.server = Server(lambda _: None)
        opening = {"model": f"{folder}/job.py:setup", "device": "cpu", "threads": 1, **opening}
        self.opened = self.ask("open", **opening)

    def ask(self, request, budget=None, **keys):
        asked = {"request": request, "budget_bytes": budget, "candidate": {}, **keys}
        try:
            return json.loads(json.dumps(self.server.answer(asked)))
        except RequestError as error:
            return error.reply()

    def plan(self, budget=None, **candidate):
        return self.ask("plan", budget, candidate=candidate)

    def peak(self, **candidate):
        return self.plan(**candidate)["summary"]["planned_peak_bytes"]

    def trial(self, warmup=1, steps=2, **keys):
        return self.ask("trial", warmup=warmup, steps=steps, check={}, **keys)

    def error_of(self, **candidate):
        """The candidate's largest distance from its reference, and where that is."""
        exact = self.plan(**candidate)["exact"]
        reference = self.ask("reference", perturbation=0, exact=exact)["fingerprint"]
        return distance(reference, self.trial(0, 0, candidate=candidate)["fingerprint"])

    def afresh(self):
        """What the user's file gives, untouched by the runner."""
        names = {}
        exec(self.server.bench.workload.path.read_text(), names)
        torch.manual_seed(0)
        return names["setup"]()


def distance(reference, other):
    assert {key: set(each) for key, each in reference.items()} == {
        key: set(each) for key, each in other.items()
    }
    return max(
        (math.dist(own, other[key][name]) / max(own[0], least), f"{key} of {name}")
        for key, section in reference.items()
        for least in [1e-3 * math.hypot(*(each[0] for each in section.values())) or 1]
        for name, own in section.items()
    )


def plain_losses(model, batch, loss_function, optimizer, steps):
    """Of the loop that a user would write, on what `setup` returns."""
    (inputs, target), losses = batch, []
    for _ in range(steps):
        loss = loss_function(model(inputs), target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses
