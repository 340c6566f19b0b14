"""Lists the weights that a training step deals with."""

import torch
from torch import Tensor, nn


def weights_of(optimizer: torch.optim.Optimizer | None) -> list[Tensor]:
    groups = optimizer.param_groups if optimizer else ()
    return [each for group in groups for each in group["params"]]


def all_weights(model: nn.Module, optimizer: torch.optim.Optimizer | None) -> list[Tensor]:
    """The model's, and then those that only the optimizer has, such as a loss function's."""
    return list(dict.fromkeys([*model.parameters(), *weights_of(optimizer)]))
