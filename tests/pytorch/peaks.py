"""Predicts the peak of a small job, and measures it by the profiler in a loop of its own."""

import torch
import torch.nn.functional as F
from torch import nn

from steptune.torch import apply
from steptune.torch.cutting import Batch
from steptune.torch.nested import tensors_in
from steptune.torch.runner.devices.device import Cpu
from steptune.torch.runner.predicting import Predictor
from steptune.torch.runner.user.training import Loop
from steptune.torch.runner.user.workload import bytes_of

BLOCKS = ["blocks.0", "blocks.1", "blocks.2"]


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        self.up, self.down = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        heads = self.up(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=self.dropout, is_causal=True)
        return x + self.down(F.gelu(mixed.transpose(1, 2).flatten(2)))


class Language(nn.Module):
    """Neither two nor four ranks divide its vocabulary."""

    def __init__(self, width=32, vocab=499, dropout=0.0, block=Block, is_tied=True):
        super().__init__()
        self.table, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab, bias=False)
        self.blocks = nn.ModuleList(block(width, dropout) for _ in BLOCKS)
        if is_tied:
            self.head.weight = self.table.weight

    def forward(self, tokens):
        x = self.table(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Job:
    def __init__(self, model, shape=(4, 64), optimizer=torch.optim.AdamW, batch=None, accumulate=1):
        self.model, self.loop = model, Loop(accumulate=accumulate)
        self.batch = Batch(*(batch or (torch.randint(40, shape), torch.randint(40, shape))))
        self.optimizer = optimizer(model.parameters(), lr=1e-3)

    def loss(self, inputs, target):
        output = self.model(**inputs) if isinstance(inputs, dict) else self.model(inputs)
        return F.cross_entropy(getattr(output, "logits", output).flatten(0, -2), target.flatten())

    def predictor(self, device="cpu"):
        parts = self.model, self.batch, self.loss, self.optimizer, self.loop
        return Predictor(*parts, device, lambda _: None)

    def step(self, applied):
        for _ in range(self.loop.accumulate):
            for part in applied.microbatches(*self.batch, count=len):
                with applied.autocast():
                    loss = self.loss(part.inputs, part.target)
                (loss * part.weight).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def measure(self, plan):
        with apply(self.model, plan, optimizer=self.optimizer) as applied:
            self.step(applied)
            weights, state = list(self.model.parameters()), list(self.optimizer.state.values())
            resident = bytes_of([*weights, *self.model.buffers(), *tensors_in([self.batch, state])])
            if plan.get("sharding") in ("none", "zero1"):
                resident += bytes_of(each for each in weights if each.requires_grad)
            meter = Cpu()
            with meter.metering(resident):
                self.step(applied)
                meter.mark()
        return meter.readings[0].peak_bytes
