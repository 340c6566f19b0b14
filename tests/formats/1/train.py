"""The script of torch.h5.journal, which holds a hash of it. No value is drawn at random."""

import torch
from torch import nn


def ramp(*shape):
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) % 7 - 3) / 16


def setup():
    blocks = (nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8)) for _ in range(4))
    model = nn.Sequential(*blocks)
    for parameter in model.parameters():
        parameter.data = ramp(*parameter.shape)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    return model, (ramp(64, 8), -ramp(64, 8)), nn.MSELoss(), optimizer
