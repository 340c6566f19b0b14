"""Takes the training from a trainer that the setup function returns.

Each trainer is a row of `TRAINERS` and a module here, with `take(returned, place, ranks, expect)`.
"""

import importlib
from typing import Any

import torch

from ...channel import Expect, UserError
from ..training import Loop, Training

# The module here, by the package of a class named Trainer.
TRAINERS = {
    "transformers": "transformers",
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
}


def _module_for(returned: Any) -> str | None:
    """It imports no trainer, since most users have none."""
    for value in returned if isinstance(returned, tuple | list) else [returned]:
        for kind in type(value).__mro__:
            package = kind.__module__.partition(".")[0]
            if kind.__name__ == "Trainer" and package in TRAINERS:
                return TRAINERS[package]
    return None


def from_trainer(
    returned: Any, given: Loop, place: torch.device, ranks: int, expect: Expect
) -> Training | None:
    """None if it is no trainer. `given` is what the command line says of the loop."""
    if not (name := _module_for(returned)):
        return None
    module = importlib.import_module(f".{name}", __name__)
    training: Training = module.take(returned, place, ranks, expect)
    for group in training.optimizer.param_groups:  # A schedule may begin at 0, and hide updates.
        group["lr"] = group.get("initial_lr", group["lr"])
    for option, key in (("--clip-norm", "clip_norm"), ("--accumulate", "accumulate")):
        said, own = getattr(given, key), getattr(training.loop, key)
        if said not in (own, getattr(Loop, key)):
            raise UserError(
                f"{option} {said:g} contradicts the trainer, which has {own:g}; leave it out"
            )
    return training
