"""Takes some samples out of a batch, whatever holds them: tensors, arrays, lists or objects."""

import functools
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .nested import DEEPEST, Path, is_plain_object, members_of, spell, with_members
from .plan import PlanError


class Batch(NamedTuple):
    inputs: Any
    target: Any


Rows = slice | list[int]

# A DataLoader gives the fields of a batch as a list. One this short is taken for that if in doubt.
MOST_FIELDS = 3


def _length(value: Any) -> int | None:
    """Of the first axis of a tensor or an array."""
    is_array = isinstance(value, Tensor) or hasattr(value, "__array_interface__")
    return len(value) if is_array and value.ndim > 0 else None


def _lengths(value: Any, depth: int = 0) -> Iterator[tuple[bool, int]]:
    """Whatever may be the batch's size, and whether that is the length of a list."""
    if (length := _length(value)) is not None:
        yield False, length
    elif depth < DEEPEST:
        found = [each for m in members_of(value).values() for each in _lengths(m, depth + 1)]
        if isinstance(value, list) or (isinstance(value, tuple) and depth > 0):
            yield True, len(value)
        yield from found


class Cutter:
    """Remembers what earlier batches have shown not to hold samples, since an epoch's last batch
    may be just as long as a mask or a list of settings."""

    def __init__(self) -> None:
        self.shared: set[Path] = set()
        self.size, self.comes_as_lists = 0, False

    def begin(self, batch: Batch) -> int:
        """Returns the number of samples."""
        self.batch, self.size = batch, self._size_of(batch)
        return self.size

    def _size_of(self, batch: Batch) -> int:
        """Inputs such as positions and masks have first axes of their own, so the target has a
        say."""
        given, wanted = (list(_lengths(each)) for each in batch)
        axes, sizes = ([n for is_list, n in each if not is_list] for each in (given, wanted))
        if given and wanted and given[0] == (True, wanted[0][1]):
            count = wanted[0][1]
            are_fields = wanted[0][0] and count <= MOST_FIELDS and len({*axes, *sizes}) == 1
            if self.comes_as_lists or not are_fields:
                self.comes_as_lists |= set(axes) != {count}
                return count
        if axes[:1] == [1] and 1 in sizes:
            return 1
        lengths = [n for n in axes if n != 1] or axes or [n for _, n in given]
        if not lengths:
            raise PlanError("microbatches need a tensor or a list of samples among the inputs")
        return next((n for n in lengths if n in sizes), lengths[0])

    def take(self, rows: Rows) -> Batch:
        inputs, target = self.batch
        return Batch(self._take(inputs, rows, ("inputs",)), self._take(target, rows, ("target",)))

    def _take(self, value: Any, rows: Rows, path: Path) -> Any:
        if (length := _length(value)) is not None:
            return self._take_from_array(value, length, rows, path)
        if isinstance(value, PackedSequence):
            raise _refusal(path, "a PackedSequence has no axis of samples")
        if isinstance(value, tuple | list) and self._lists_samples(value, path):
            return type(value)(value[rows] if isinstance(rows, slice) else (value[i] for i in rows))
        if isinstance(value, str | bytes) or callable(value) or len(path) > DEEPEST:
            return value
        members = members_of(value)
        cut = with_members(value, {k: self._take(m, rows, (*path, k)) for k, m in members.items()})
        if not isinstance(value, tuple | list):
            self._check_object(value, cut is not value, path)
        return cut

    def _note_shared(self, path: Path, length: int) -> None:
        if length > 1:  # What is broadcast or empty today may hold samples tomorrow.
            self.shared.add(path)

    def _take_from_array(self, array: Any, length: int, rows: Rows, path: Path) -> Any:
        if length == self.size and path not in self.shared:
            return array[rows]
        if path[0] == "inputs":
            self._note_shared(path, length)
            return array
        if length % self.size:
            raise _refusal(path, f"its first axis has {length} elements, for {self.size} samples")
        inner = array.shape[1:]  # The targets of all samples, end to end.
        return array.reshape(self.size, -1, *inner)[rows].reshape(-1, *inner)

    def _lists_samples(self, items: Sequence[Any], path: Path) -> bool:
        """Or else it lists the fields of the batch, as a tuple of arguments does."""
        if len(items) != self.size:
            self._note_shared(path, len(items))
            return False
        if path in self.shared or hasattr(items, "_fields"):
            return False
        batched = [any(n == self.size for _, n in _lengths(item, 1)) for item in items]
        if isinstance(items, tuple) and (any(batched) or path == ("inputs",)):
            return False
        if self.comes_as_lists or not all(batched):
            return True
        if len(path) == 1 and self.size <= MOST_FIELDS:
            return False
        raise _refusal(
            path, f"its {self.size} entries may be samples or fields; give fields as a tuple"
        )

    def _check_object(self, value: Any, was_cut: bool, path: Path) -> None:
        kind = type(value).__name__
        if was_cut and is_plain_object(value):
            for name, member in members_of(value).items():
                if type(member) is int and member != self.size:
                    self.shared.add((*path, name))
                elif type(member) is int and (*path, name) not in self.shared:
                    raise _refusal(path, f'the {kind}\'s "{name}" may count the samples')
        elif not was_cut and isinstance(value, Sized) and not hasattr(value, "ndim"):
            is_named = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
            if len(value) != self.size:
                self._note_shared(path, len(value))
            elif not is_named and path not in self.shared:
                raise _refusal(path, f"a {kind} has an entry for each sample; make it a list")
        if hasattr(type(value), "__slots__") and not members_of(value):
            slots = [getattr(value, name, None) for name in type(value).__slots__]
            if any(n == self.size for _, n in _lengths(slots)):
                raise _refusal(path, f"a {kind} keeps its samples in __slots__")


@contextmanager
def refusing_cut_sequences(model: nn.Module, rows: int) -> Iterator[None]:
    """PyTorch's recurrent and attention layers take time for the first axis, unless told not to."""

    @torch.compiler.disable
    def check(name: str, _: nn.Module, args: tuple[Any, ...]) -> None:
        shape = list(args[0].shape) if args and isinstance(args[0], Tensor) else []
        if len(shape) == 3 and shape[0] == rows and shape[1] % rows:
            raise PlanError(
                f'microbatches would cut the sequences of "{name}", whose first axis is time; put '
                "the samples first in the batch"
            )

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and not module.batch_first:
                hooks.enter_context(
                    module.register_forward_pre_hook(functools.partial(check, name))
                )
        yield


def _refusal(path: Path, cause: str) -> PlanError:
    return PlanError(f"{spell(path)} cannot be cut into microbatches: {cause}")


def parts_that_divide(size: int, least: int) -> int:
    """The fewest equal parts of a batch, but at least so many if it has as many samples."""
    return next(parts for parts in range(min(least, size), size + 1) if size % parts == 0)


def even_rows(size: int, parts: int) -> list[slice]:
    """The longer ones first. A batch of fewer samples than parts gives one for each sample."""
    parts = min(size, parts)
    ends = [i * (size // parts) + min(i, size % parts) for i in range(parts + 1)]
    return [slice(ends[i], ends[i + 1]) for i in range(parts)]
