"""Trains a small language model on several ranks under a plan, and in one process without any."""

import json
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from ranks import on_ranks
from torch import nn
from torch.testing import assert_close

from steptune.torch import apply

VOCAB, WIDTH, ROWS, LENGTH = 23, 10, 3, 6  # Three and four ranks divide few of them.
COUNTED = {"reduction": "mean", "counted": ["target"], "ignore_index": -100}
BLOCKS = ["blocks.0", "blocks.1", "blocks.2"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.down, self.gate = nn.Linear(3 * WIDTH, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh()) * self.gate(x).sigmoid()


class Language(nn.Module):
    def __init__(self, block=Block):
        super().__init__()
        self.tokens, self.unused = nn.Embedding(VOCAB, WIDTH), nn.Linear(2, 2)
        self.blocks = nn.ModuleList(block() for _ in BLOCKS)
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def padded_batch(number, rank):
    """Later ranks have far fewer targets, and in the second batch rank 1 has none."""
    draws = torch.Generator().manual_seed(10 * number + rank)
    ids, target = torch.randint(VOCAB, (2, ROWS, LENGTH), generator=draws)
    is_padding = torch.rand(target.shape, generator=draws) < 0.25 * rank
    return ids, target.masked_fill(is_padding | ((number, rank) == (1, 1)), -100)


def cross_entropy(logits, target):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten())


def grouped_adamw(model):
    weights = [each for each in model.parameters() if each.requires_grad]
    groups = [
        {"params": [each for each in weights if each.ndim > 1], "weight_decay": 0.3},
        {"params": [each for each in weights if each.ndim <= 1], "weight_decay": 0.1, "lr": 0.02},
    ]
    return torch.optim.AdamW(groups, 0.01, eps=1e-3)


@dataclass
class Job:
    ranks: int = 2
    build: object = Language
    batch: object = padded_batch
    loss: object = cross_entropy
    optimizer: object = grouped_adamw
    accumulate: int = 1
    steps: int = 3
    clip_norm: float = 0.5

    def begin(self, seed=0):
        torch.manual_seed(seed)
        model = self.build()
        optimizer = self.optimizer(model)
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

    def update(self, model, optimizer, scheduler):
        if self.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), self.clip_norm)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()

    def alone(self):
        """The plain loop, on the batches of all ranks put together."""
        model, optimizer, scheduler = self.begin()
        for number in range(self.steps * self.accumulate):
            batches = [self.batch(number, rank) for rank in range(self.ranks)]
            inputs, target = map(torch.cat, zip(*batches, strict=True))
            (self.loss(model(inputs), target) / self.accumulate).backward()
            if (number + 1) % self.accumulate == 0:
                self.update(model, optimizer, scheduler)
        return {"model": dict(model.state_dict()), "optimizer": optimizer.state_dict()}

    def train(self, applied, scheduler, rank, steps):
        for number in range(steps.start * self.accumulate, steps.stop * self.accumulate):
            last = (number + 1) % self.accumulate == 0
            for part in applied.microbatches(*self.batch(number, rank), last=last):
                with applied.autocast():
                    loss = self.loss(applied.model(part.inputs), part.target)
                (loss * part.weight / self.accumulate).backward()
            if last:
                self.update(applied.model, applied.optimizer, scheduler)

    def run(self, plan, rank):
        """Only rank 0 starts from the weights of the plain loop."""
        model, optimizer, scheduler = self.begin(seed=rank)
        applied = apply(model, plan, optimizer=optimizer)
        self.train(applied, scheduler, rank, range(self.steps))
        return applied.state_dict()

    def assert_alike(self, *plans, tolerance=2e-6):
        expected = self.alone()
        for states in on_ranks(self.ranks, lambda rank: [self.run(each, rank) for each in plans]):
            for plan, state in zip(plans, states, strict=True):
                assert_same(state, expected, tolerance, plan)


def assert_same(state, expected, tolerance=2e-6, note=""):
    settings = [json.dumps(each["optimizer"]["param_groups"]) for each in (state, expected)]
    assert settings[0] == settings[1]
    assert_close(
        (state["model"], state["optimizer"]["state"]),
        (expected["model"], expected["optimizer"]["state"]),
        rtol=10 * tolerance,
        atol=tolerance,
        msg=lambda message: f"{note}: {message}",
    )
