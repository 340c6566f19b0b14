"""Between the one batch that `training_step` takes, and a plan's inputs and target."""

from collections.abc import Mapping
from typing import Any

from ..torch.cutting import Batch
from ..torch.nested import tensors_in

LABELS = "labels"


def _is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple)


def _length(field: Any) -> int | None:
    if _is_sequence(field):
        return len(field)
    return next((len(each) for each in tensors_in(field) if each.ndim), None)


class Form:
    """How the batches of one loader are put together. A pair is inputs and a target, and anything
    else is all inputs. With `finds_labels`, the "labels" of a dict are the target too."""

    def __init__(self, batch: Any, finds_labels: bool = False) -> None:
        self.kind = type(batch)
        # A DataLoader gives fields as a list, which `Cutter` could take for a list of samples.
        self.has_fields = self.kind is tuple or (
            self.kind is list and len(set(map(_length, batch))) == 1
        )
        self.pair = [type(each) for each in batch] if self.has_fields and len(batch) == 2 else None
        self.has_labels = finds_labels and isinstance(batch, Mapping) and LABELS in batch

    def split(self, batch: Any) -> Batch:
        if self.pair:
            inputs, target = batch
            return Batch(_packed(inputs), list(target) if _is_sequence(target) else target)
        if self.has_fields:
            return Batch(tuple(batch), None)
        return Batch(_packed(batch), batch[LABELS] if self.has_labels else None)

    def join(self, inputs: Any, target: Any) -> Any:
        if self.pair:
            first, second = self.pair
            target = second(target) if second in (list, tuple) else target
            return self.kind([_unpacked(first, inputs), target])
        if self.has_fields:
            return self.kind(inputs)
        return _unpacked(self.kind, {**inputs, LABELS: target} if self.has_labels else inputs)


def _packed(inputs: Any) -> Any:
    """Inputs that are a tuple are always fields, so a list of samples becomes the one field."""
    return (list(inputs),) if _is_sequence(inputs) else inputs


def _unpacked(kind: Any, inputs: Any) -> Any:
    """The runner makes a dict of any mapping, such as a tokenizer's."""
    if kind in (list, tuple):
        return kind(inputs[0])
    if not issubclass(kind, Mapping):
        return inputs
    entries = dict(inputs)  # A step may pop some.
    return entries if hasattr(kind, "default_factory") else kind(entries)
