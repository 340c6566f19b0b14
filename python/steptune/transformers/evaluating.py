"""Evaluates a Trainer's loss on as few samples at once as the plan trains on.

The logits of a whole batch alone may be more than the budget. Where the trainer wants them, as for
`compute_metrics`, it gets them whole.
"""

import functools
import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from transformers import Trainer

from ..torch.applying import Applied
from ..torch.cutting import Batch, Cutter, even_rows
from ..torch.normalisation import UNKNOWN, Normalisation
from ..torch.wrapping import Forward, around


def _loss_in_parts(
    normalisation: Normalisation,
    most_rows: int,
    compute_loss: Forward,
    model: Any,
    inputs: Mapping[str, Any],
    return_outputs: bool = False,
    num_items_in_batch: Any = None,
) -> Any:
    """stepping.py explains the weights. All ranks take every part, since FSDP gathers in each."""
    cutter, total = Cutter(), torch.zeros(())
    size = cutter.begin(Batch(dict(inputs), inputs.get("labels")))
    slices = even_rows(size, math.ceil(size / most_rows))
    parts = list(map(cutter.take, slices))
    counts = map(normalisation.count, parts, (each.stop - each.start for each in slices))
    for part, weight in zip(parts, normalisation.weights(list(counts)), strict=True):
        items = None if num_items_in_batch is None else num_items_in_batch * (weight or 1)
        loss = compute_loss(model, dict(part.inputs), num_items_in_batch=items)
        total = total.to(loss.device) + (loss * weight if weight else 0)
    return (total, {}) if return_outputs else total


def evaluate_in_parts(trainer: Trainer, applied: Applied) -> None:
    """Only if the plan says how the parts' losses add up."""
    normalisation = applied.microbatcher.recorded
    if normalisation is None or normalisation == UNKNOWN:
        return

    def predict(plain: Forward, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as undo:
            if args[0] if args else kwargs.get("prediction_loss_only"):
                rows = trainer.args.per_device_train_batch_size
                in_parts = functools.partial(_loss_in_parts, normalisation, rows)
                around(trainer, "compute_loss", in_parts, undo)
            return plain(model, inputs, *args, **kwargs)

    around(trainer, "prediction_step", predict, applied.undo)
