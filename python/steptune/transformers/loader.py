"""Makes a plan's microbatches the Trainer's own batches.

A loader with the smaller batch size would not do. It would drop, repeat and share out other samples
at an epoch's end, and a collator would draw other masks. So the loader stays as it is, and each of
its batches is handed on in parts.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from transformers import Trainer

from ..torch.cutting import Batch, Cutter, even_rows
from ..torch.plan import PlanError
from ..torch.wrapping import Forward, around
from . import private


class Part(dict[str, Any]):
    """The rows of one microbatch, by which the trainer counts targets and tokens."""

    def __init__(self, rows: Mapping[str, Any], whole: Mapping[str, Any], number: int) -> None:
        super().__init__(rows)
        self.whole, self.number = whole, number


class PartsLoader:
    def __init__(self, loader: Any, parts: int, most_rows: float) -> None:
        self.loader, self.parts, self.most_rows, self.cutter = loader, parts, most_rows, Cutter()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("loader"), name)

    def __len__(self) -> int:
        return len(self.loader) * self.parts

    def __iter__(self) -> Iterator[Part]:
        """A batch with too few samples ends in empty parts."""
        for batch in self.loader:
            if not isinstance(batch, Mapping):
                raise PlanError(
                    f"the trainer's batches are of type {type(batch).__name__}, and microbatches "
                    'need dicts; set "microbatches" to 1'
                )
            whole = dict(batch)
            if (size := self.cutter.begin(Batch(whole, None))) > self.most_rows:
                raise PlanError(
                    f"the collator makes {size} rows of {self.most_rows} samples, and microbatches "
                    'could part rows that belong together; set "microbatches" to 1'
                )
            slices = even_rows(size, self.parts)
            slices += [slice(0, 0)] * (self.parts - len(slices))
            for number, rows in enumerate(slices):
                yield Part(self.cutter.take(rows).inputs, whole, number)


def _divide(trainer: Trainer, parts: int) -> None:
    trainer.args.per_device_train_batch_size //= parts
    trainer.args.gradient_accumulation_steps *= parts
    private.set_batch_size(trainer, max(1, private.batch_size_of(trainer) // parts))


def _multiply(trainer: Trainer, parts: int) -> None:
    trainer.args.per_device_train_batch_size *= parts
    trainer.args.gradient_accumulation_steps //= parts
    private.set_batch_size(trainer, private.batch_size_of(trainer) * parts)


def _sizes(trainer: Trainer) -> tuple[int, int]:
    return trainer.args.per_device_train_batch_size, trainer.args.gradient_accumulation_steps


def cut_batches(trainer: Trainer, parts: int, is_checked: bool, undo: ExitStack) -> None:
    """`parts` divides the batch size. `is_checked` says that the parts' losses are known to add up,
    wherever a batch is cut."""
    most_rows = math.inf if is_checked else private.batch_size_of(trainer)

    @contextmanager
    def with_own_sizes() -> Iterator[None]:
        if _sizes(trainer) != divided:
            raise PlanError(
                "the trainer's batch size or accumulation has changed since the plan's "
                "microbatches were written into them; set them before apply()"
            )
        _multiply(trainer, parts)
        try:
            yield
        finally:
            _divide(trainer, parts)

    def from_start(plain: Forward) -> PartsLoader:
        with with_own_sizes():
            return PartsLoader(plain(), parts, most_rows)

    def resumed(plain: Forward, loader: PartsLoader, num_batches: int) -> PartsLoader:
        with with_own_sizes():
            return PartsLoader(plain(loader.loader, num_batches // parts), parts, most_rows)

    around(trainer, "get_train_dataloader", from_start, undo)
    around(trainer, "get_resumed_dataloader", resumed, undo)
    _divide(trainer, parts)
    divided = _sizes(trainer)
    undo.callback(_multiply, trainer, parts)
