"""Takes a module back to where a call of it began, for as long as it is run again."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import private, snapshot

# Statistics and counters are no larger than this, and are copied without asking whether they
# change. Of a larger tensor, such as a mask or a code book, a copy is kept only if it does.
SMALL_BUFFER_BYTES, SMALL_TENSOR_BYTES = 1 << 18, 1 << 10

# What `sdpa_kernel` sets, for the CPU too: how to ask whether each is on, and how to switch it.
_ATTENTION_BACKENDS = [
    (
        getattr(torch.backends.cuda, f"{name}_sdp_enabled"),
        getattr(torch.backends.cuda, f"enable_{name}_sdp"),
    )
    for name in ("flash", "mem_efficient", "math", "cudnn")
]


class _Earlier:
    """A tensor, and its earlier values unless it still has them."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.version = tensor, private.version_of(tensor)
        self.values: Tensor | None = None

    def copy(self) -> "_Earlier":
        self.values = self.tensor.detach().clone()
        return self

    def is_unwritten(self) -> bool:
        return private.version_of(self.tensor) == self.version


# By the id of a large tensor that has not changed. Calls share these, so that one which changes the
# tensor leaves its copy to the calls before it.
_unchanged: weakref.WeakValueDictionary[int, _Earlier] = weakref.WeakValueDictionary()


def put(tensor: Tensor, values: Tensor) -> None:
    """Through `.data`, so that autograd counts no write."""
    if tensor.shape == values.shape and tensor.dtype == values.dtype and all(tensor.stride()):
        tensor.data.copy_(values)
    elif tensor.dtype != values.dtype or not torch.equal(tensor, values):
        tensor.data = values.clone()


def _can_change(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_nested or tensor.is_meta or tensor.is_inference())


class Start:
    """Is made before the first run. `settle` follows that run, and `revisited` goes around the
    others. Large tensors within `arguments` are seldom written to, and are copied only if `wary`.
    """

    def __init__(
        self, module: nn.Module, inputs: Sequence[Tensor], arguments: Sequence[Any], wary: bool
    ) -> None:
        self.snapshot = state = snapshot.Snapshot(module, arguments, inputs)
        self.autocasts = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in {"cpu", *(device.type for device in state.devices)}
            if torch.amp.is_autocast_available(kind)
        }
        self.kept: list[_Earlier] = []
        self.unsure: list[_Earlier] = []  # Those of `kept` that may turn out not to need a copy.
        self.watched: list[_Earlier] = []  # These have no copy.
        self.weights: list[_Earlier] = []
        # Running statistics and code books are often kept as frozen weights.
        statistics = [
            each
            for each in state.parameters
            if not each.requires_grad
            and _can_change(each)
            and 0 < each.untyped_storage().nbytes() <= SMALL_BUFFER_BYTES
        ]
        self.other_weights = set(state.parameters).difference(statistics)
        self.backends = [is_on() for is_on, _ in _ATTENTION_BACKENDS]
        for tensors, small_bytes, copies in (
            (statistics, SMALL_BUFFER_BYTES, True),
            (state.own_tensors, SMALL_BUFFER_BYTES, True),
            (state.other_tensors, SMALL_TENSOR_BYTES, False),
            (state.argument_tensors, SMALL_TENSOR_BYTES, wary),
        ):
            for tensor in filter(_can_change, tensors):
                self._follow(tensor, small_bytes, copies)
        state.drop_graphs()
        self.wrote_large_tensors = self.lost_values = False

    def _follow(self, tensor: Tensor, small_bytes: int, copies: bool) -> None:
        if tensor.requires_grad or (tensor.nbytes > small_bytes and not copies):
            self.watched.append(_Earlier(tensor))
        elif tensor.nbytes <= small_bytes:
            self.kept.append(_Earlier(tensor).copy())
        else:
            earlier = _unchanged.get(id(tensor))
            if earlier is None or not earlier.is_unwritten():
                earlier = _unchanged[id(tensor)] = _Earlier(tensor)
            self.kept.append(earlier.copy())
            self.unsure.append(earlier)

    def settle(self) -> None:
        for earlier in self.unsure:
            if earlier.values is not None and not torch.equal(earlier.values, earlier.tensor):
                self.wrote_large_tensors = True
                _unchanged.pop(id(earlier.tensor), None)
            else:
                earlier.values, earlier.version = None, private.version_of(earlier.tensor)
        self.lost_values = not all(each.is_unwritten() for each in self.watched)
        self.unsure, self.watched = [], []
        # As second holders of the weights' memory, these also keep `stepping` from updating them.
        self.weights = [_Earlier(weight.detach()) for weight in self.other_weights]

    def obstacle(self) -> str | None:
        """Why there is no way back, if that is known."""
        if self.lost_values:
            return "it wrote to a tensor in its arguments or attributes of which there is no copy"
        if not all(each.is_unwritten() for each in self.weights):
            return "one of its weights was changed between the forward and the backward pass"
        if not all(each.values is not None or each.is_unwritten() for each in self.kept):
            return "a large buffer was changed from outside, before the backward pass"
        return None

    @contextmanager
    def revisited(self) -> Iterator[None]:
        """Afterwards, all is as if nothing had run."""
        with ExitStack() as undo:
            undo.callback(snapshot.write, self.snapshot.present())
            undo.enter_context(private.keeping_versions(each.tensor for each in self.kept))
            for earlier in self.kept:
                if earlier.values is not None:
                    undo.callback(put, earlier.tensor, earlier.tensor.clone())
                    put(earlier.tensor, earlier.values)
            self.snapshot.restore()
            for kind, (dtype, is_on) in self.autocasts.items():
                undo.enter_context(torch.autocast(kind, dtype, is_on, cache_enabled=False))
            for (is_on, switch), was_on in zip(_ATTENTION_BACKENDS, self.backends, strict=True):
                undo.callback(switch, is_on())
                switch(was_on)
            with torch.enable_grad():
                yield
        self.weights = []
