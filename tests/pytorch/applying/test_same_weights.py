"""Random models, loops and plans: the plain loop's weights, or `PlanError`.

$STEPTUNE_PROPERTY_CASES raises the number of cases.
"""

import itertools
import os
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from loops import CLASSES, WIDTH, Block, Training, residual
from torch import nn
from torch.utils.checkpoint import checkpoint

from steptune.torch import PlanError

CASES = int(os.environ.get("STEPTUNE_PROPERTY_CASES", "240"))
BATCHES_OF_CASES = 4


def averaged(self, x):
    y = residual(self, x - self.mean.clone())
    self.mean.data.lerp_(x.detach().float().mean((0, 1)), 0.5)
    return y


def counted(self, x):
    self.calls += 1
    return residual(self, x * (1 + self.calls % 2))


def with_zeros():
    block = Block()
    nn.init.zeros_(block.b.weight)
    return block


def half_frozen():
    block = Block()
    block.a.requires_grad_(False)
    return block


def normed(self, x):
    return residual(self, self.norm(x.transpose(1, 2)).transpose(1, 2))


# Each sample's result depends on that sample alone.
SEPARATE = [
    Block,
    with_zeros,
    half_frozen,
    lambda: Block(lambda s, x: s.b(s.a(x).relu_())),
    lambda: Block(lambda s, x: x + F.scaled_dot_product_attention(s.a(x), x, s.b(x))),
    lambda: Block(lambda s, x: s.a(F.linear(s.b(x), s.a.weight.data).tanh())),
    lambda: Block(lambda s, x: checkpoint(residual, s, x, use_reentrant=False)),
    lambda: Block(lambda s, x: checkpoint(residual, s, x, use_reentrant=True)),
]
BY_BATCH = [
    lambda: Block(averaged, {"mean": torch.zeros(WIDTH)}),
    lambda: Block(normed, norm=nn.BatchNorm1d(WIDTH)),
]
# Under microbatches, these would rightly give other weights.
STATEFUL = [
    lambda: Block(lambda s, x: residual(s, F.dropout(x, 0.3))),
    lambda: Block(lambda s, x: F.rrelu(s.a(x), training=True)),
    lambda: Block(lambda s, x: residual(s, x) if random.random() < 0.7 else s.a(x)),
    lambda: Block(lambda s, x: residual(s, x * s.own.random()), own=np.random.default_rng(0)),
    lambda: Block(lambda s, x: s.b(s.a(x) * s.next()), next=itertools.cycle([1, -1, 2]).__next__),
    lambda: Block(counted, calls=0),
]


def entropy(logits, target, **options):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **options)


LOSSES = [
    (-100, entropy),
    (0, lambda x, y: entropy(x, y, ignore_index=0, label_smoothing=0.1)),
    (-100, lambda x, y: entropy(x[:, :-1], y[:, 1:], weight=torch.linspace(1, 3, WIDTH))),
    (-100, lambda x, y: entropy(x / 20, y, reduction="sum")),
    (-100, lambda x, y: entropy(x, y, reduction="sum") / 20),
    (0, lambda x, y: F.mse_loss(x[..., 0], y.float())),
    (0, lambda x, y: F.mse_loss(x[..., 0], y.float()).sqrt()),
    (0, lambda x, y: (x[..., 0].square() * (y > 0)).sum() / (y > 0).sum()),
    (-100, lambda x, y: entropy(x, y) + 0.1 * x.square().mean()),
]
OPTIMIZERS = [
    lambda weights: torch.optim.SGD(weights, 0.02, momentum=0.9, weight_decay=0.01),
    lambda weights: torch.optim.AdamW(weights, 0.01, eps=1e-3),
    lambda weights: torch.optim.RMSprop(weights, 0.001, eps=1e-3),
]
HABITS = [
    *[lambda model, optimizer: None] * 5,
    lambda model, _: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
    lambda model, _: model[-1].zero_grad(),
    lambda _, optimizer: optimizer.param_groups[0].update(lr=0.9 * optimizer.param_groups[0]["lr"]),
]


def draw_case(draw):
    plan = {"checkpoint": [], "selective": [], "offload": []}
    plan["microbatches"] = draw.choice([1, 1, 2, 3, 8])
    plan["optimizer_in_backward"] = draw.random() < 0.25
    kinds = SEPARATE + BY_BATCH + (STATEFUL if plan["microbatches"] == 1 else 4 * SEPARATE)
    blocks, is_shared = draw.choices(kinds, k=3), draw.random() < 0.3
    for name in ["", "1", "2", "2.a", "3"]:
        if not (is_shared and name == "3") and draw.random() < (
            0.15 if name in ("", "2.a") else 0.7
        ):
            plan[draw.choice(["checkpoint", "selective"])].append(name)
        if draw.random() < 0.2:
            plan["offload"].append(name)
    padding, loss = draw.choice(LOSSES)
    sizes = [draw.choice([8, 8, 7, 5, 2, 1]) for _ in range(6)]

    def build():
        made = [make() for make in blocks]
        return nn.Sequential(nn.Linear(3, WIDTH), *made[:2], made[0] if is_shared else made[2])

    def batch(step):
        lengths = torch.randint(2, 7, (sizes[step], 1))
        target = torch.randint(1, CLASSES, (sizes[step], 6))
        return torch.randn(sizes[step], 6, 3), target.where(torch.arange(6) < lengths, padding)

    return plan, Training(
        build,
        batch,
        loss=loss,
        optimizer=draw.choice(OPTIMIZERS),
        before_step=draw.choice(HABITS),
        accumulate=draw.choice([1, 1, 1, 2]),
        bf16=plan["microbatches"] == 1 and draw.random() < 0.25,
    )


@pytest.mark.parametrize("first", range(BATCHES_OF_CASES))
def test_a_plan_gives_the_plain_loops_weights_or_is_refused(first):
    seeds, refused = range(first, CASES, BATCHES_OF_CASES), 0
    for seed in seeds:
        plan, training = draw_case(random.Random(seed))
        try:
            training.assert_alike(plan)
        except PlanError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}: {plan}") from error
    assert 0 < refused < 0.5 * len(seeds)
