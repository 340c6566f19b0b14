"""The private names of Transformers that steptune uses. Each has a test."""

from typing import Any

import torch
from transformers import Trainer, TrainingArguments

SAVE_OPTIMIZER = "_save_optimizer_and_scheduler"  # All ranks call it, for each checkpoint.


def batch_size_of(trainer: Trainer) -> int:
    """Its own note of the batch size, from which it makes its loader."""
    return int(trainer._train_batch_size)


def set_batch_size(trainer: Trainer, size: int) -> None:
    trainer._train_batch_size = size


def count_targets(trainer: Trainer, batch: Any) -> Any:
    """The `num_items_in_batch` of a step on this batch alone, or None if it counts none."""
    return trainer._get_num_items_in_batch([batch], trainer.args.device)


def set_device(args: TrainingArguments, device: torch.device) -> None:
    """Makes it the one device, to which the trainer moves its batches."""
    args._setup_devices, args._n_gpu = device, int(device.type != "cpu")
