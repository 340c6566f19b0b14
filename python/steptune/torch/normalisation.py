"""How a loss is normalised, which decides what each microbatch's loss counts for."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from .cutting import Batch
from .nested import Path, find_tensors, map_tensors, members_of, spell
from .plan import PlanError
from .terms import Term

USUAL_IGNORE_INDEX = -100


def tensors_of(batch: Batch) -> dict[Path, Tensor]:
    """The target's first, as the likeliest to be counted."""
    return dict(
        [*find_tensors(batch.target, ("target",)), *find_tensors(batch.inputs, ("inputs",))]
    )


@dataclass(frozen=True)
class Normalisation:
    """A plan's `loss`. A mean is over the samples, unless a tensor of the batch is `counted`.

    Then it is over that tensor's elements from position `shift` on: those other than
    `ignore_index`, each with its class's weight; or without an `ignore_index`, over their sum.
    `terms` is how many the loss had when tuning proved this.
    """

    reduction: str = "mean"
    counted: Path | None = None
    ignore_index: int | None = None
    shift: int = 0
    class_weights: tuple[float, ...] | None = None
    terms: int | None = field(default=None, compare=False)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Normalisation":
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.items()
        }
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        if self.terms is None:
            del values["terms"]
        return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}

    def __str__(self) -> str:
        if self.reduction != "mean":
            return "a sum" if self.reduction == "sum" else "something unknown"
        if self.counted is None:
            return "a mean over the samples"
        where = spell(self.counted) + (f"[..., {self.shift}:]" if self.shift else "")
        if self.ignore_index is None:
            return f"a mean by the sum of {where}"
        kind = "a mean with class weights" if self.class_weights else "a mean"
        return f"{kind} over {where} other than {self.ignore_index}"

    @functools.cached_property
    def _class_weights(self) -> Tensor:
        return torch.tensor(self.class_weights, dtype=torch.float64, device="cpu")

    def _find(self, part: Batch) -> Tensor:
        assert self.counted
        found: Any = {"inputs": part.inputs, "target": part.target}
        for key in self.counted:
            found = members_of(found).get(key)
        if not isinstance(found, Tensor):
            raise PlanError(
                f"the plan takes the loss for {self}, but the batch has no such tensor; give "
                "microbatches() the batch as it was tuned"
            )
        return found.detach()[..., self.shift :] if self.shift else found.detach()

    def count(self, part: Batch, rows: int) -> float:
        """What the part's loss divides by, up to a factor that is the same for all parts."""
        if self.reduction != "mean" or self.counted is None:
            return rows if self.reduction == "mean" else 1
        values = self._find(part)
        if self.ignore_index is None:
            return float(values.sum(dtype=torch.float64))
        if self.class_weights is None:
            return int((values != self.ignore_index).sum())
        classes = values[values != self.ignore_index].cpu().long()
        if ((classes < 0) | (classes >= len(self.class_weights))).any():
            return math.nan
        return float(self._class_weights[classes].sum())

    def with_targets(self, part: Batch) -> Batch:
        """In place of a part that has none, so that its loss is a number."""
        if self.counted is None:
            return part
        value = 1 if self.ignore_index in (None, 0) else 0

        def fill(path: Path, tensor: Tensor) -> Tensor:
            is_counted = (Batch._fields[path[0]], *path[1:]) == self.counted
            return torch.full_like(tensor, value) if is_counted else tensor

        filled: Batch = map_tensors(fill, part)
        return filled

    def weights(self, counts: Sequence[float]) -> list[float]:
        """With no target at all, the plain loop's loss is NaN, and so is each part's."""
        if self.reduction == "sum":
            return [1.0] * len(counts)
        total = sum(counts)
        return [count / total if total else 1 / len(counts) for count in counts]


SUM, BY_SAMPLES, UNKNOWN = Normalisation("sum"), Normalisation(), Normalisation("unknown")


def _over_tensors(
    batch: Batch, rules: Iterable[tuple[int, tuple[float, ...] | None]]
) -> list[Normalisation]:
    """Each rule is an ignored index with class weights. Tensors that hold the index come first."""
    tensors = tensors_of(batch).items()
    found = [
        (not bool((tensor == index).any()), Normalisation("mean", path, index, shift, weights))
        for index, weights in rules
        for path, tensor in tensors
        for shift in range(min(tensor.ndim, 2))
        if tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.uint8, torch.bool)
        and (tensor.dtype.is_signed or index >= 0)
    ]
    return [each for _, each in sorted(found, key=lambda pair: pair[0])]


def is_mask(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and bool(((tensor == 0) | (tensor == 1)).all())


def candidates(
    batch: Batch, terms: Sequence[Term], indices: Iterable[int] = ()
) -> list[Normalisation]:
    """The ways to count in a batch, the likeliest for these terms first. `indices` may be ignored
    ones, like those of the terms."""
    declared = [
        (term.ignore_index, None if weights is None else tuple(weights.tolist()))
        for term in terms
        for weights in [term.class_weights]
        if term.ignore_index is not None
    ]
    by_labels = _over_tensors(batch, dict.fromkeys(declared))
    by_masks = _over_tensors(batch, [(each, None) for each in (USUAL_IGNORE_INDEX, 0, *indices)])
    by_masks += [
        Normalisation("mean", path, None, shift)
        for path, tensor in tensors_of(batch).items()
        for shift in range(min(tensor.ndim, 2))
        if tensor.layout == torch.strided and not tensor.is_complex()
        if tensor.is_floating_point() or tensor.ndim == 1  # Such integers may be lengths.
    ]
    masks = {path for path, each in tensors_of(batch).items() if is_mask(each)}
    by_masks.sort(key=lambda each: each.counted not in masks or each.ignore_index not in (0, None))
    if any(term.computed for term in terms):
        return list(dict.fromkeys([*by_labels, *by_masks, BY_SAMPLES]))
    return list(dict.fromkeys([BY_SAMPLES, *by_labels, *by_masks]))


def explains(normalisation: Normalisation, term: Term, count: float) -> int | None:
    """How many times that count the term's divisor is: once, or once for each feature."""
    if count == 0 or not math.isfinite(count) or not math.isfinite(term.divisor):
        return 1 if count == term.divisor else None
    times = round(term.divisor / count)
    if term.operation.startswith("NllLoss") and normalisation.counted is not None:
        times = 1
    return times if math.isclose(times * count, term.divisor, rel_tol=term.rounding) else None
