"""Mends or refuses what works on a plain weight, and silently does something else on a shard."""

import functools
import io
import os
import pickle
import traceback
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from .. import private
from ..plan import PlanError
from ..samples import Marks
from .shards import is_shard, local, own_part, whole

SAMPLED_PASSES = 2  # Later ones are only watched for the writes that PyTorch counts.
_MAY_PICKLE = "torch", "multiprocessing", "copy"
_DRAWS = (
    "uniform_", "normal_", "bernoulli_", "random_", "exponential_", "cauchy_", "log_normal_",
    "geometric_",
)  # fmt: skip


def _read_number(plain: Callable[..., Any], number: Any) -> Any:
    """A norm or a sum of shards is only this rank's until something gathers it. That cannot be done
    here, since the other ranks may not be asking."""
    if any(each.is_partial() for each in number.placements):
        raise PlanError(
            "this number comes from sharded weights or gradients, and is only this rank's part; "
            "call full_tensor() on it first, on every rank"
        )
    return plain(number)


def _format(plain: Callable[..., Any], tensor: Any, style: str) -> Any:
    """As a plain tensor of one number does."""
    return format(tensor.item(), style) if style and tensor.ndim == 0 else plain(tensor, style)


def _can_write_own_rows(tensor: Any) -> bool:
    """Not where autograd would have to record the write."""
    is_tracked = tensor.requires_grad and torch.is_grad_enabled()
    return bool(tensor.placements[-1].is_shard(0)) and not is_tracked


def _assign(plain: Callable[..., Any], tensor: Any, index: Any, values: Any) -> None:
    """DTensor would gather the tensor too, but write only to that copy."""
    if not _can_write_own_rows(tensor):
        plain(tensor, index, values)
        return
    gathered = whole(tensor)
    gathered[whole(index)] = whole(values)
    local(tensor).copy_(own_part(gathered, tensor))


def _draw(plain: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """On a CPU, ranks that are seeded alike would all draw the same rows."""
    if not (tensor.is_cpu and _can_write_own_rows(tensor)):
        return plain(tensor, *args, **kwargs)
    drawn = plain(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"), *args, **kwargs)
    local(tensor).copy_(own_part(drawn, tensor))
    return tensor


def _pickle(plain: Callable[..., Any], tensor: Any, protocol: int) -> Any:
    """The compiler's cache and asynchronous checkpoints pickle shards too, and may."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    caller = next((each for each in callers if each != __name__), "")
    is_saving = caller == torch.save.__module__ or caller.partition(".")[0] not in _MAY_PICKLE
    if is_saving:
        _refuse_saving(tensor)
    return plain(tensor, protocol)


def _refuse_saving(tensor: Any) -> None:
    if not all(each.is_replicate() for each in tensor.placements):
        raise PlanError(
            "the file would hold only this rank's shards; save applied.state_dict(), which is "
            "whole, or use torch.distributed.checkpoint"
        )


class _Nowhere(io.RawIOBase):
    def write(self, data: Any) -> int:
        return memoryview(data).nbytes


class _Trial(pickle.Pickler):
    """Goes through an object as `torch.save` will, but leaves out the values of tensors."""

    def __init__(self, meshes: Container[Any]) -> None:
        super().__init__(_Nowhere())
        self.meshes = meshes

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, DTensor) and value.device_mesh in self.meshes:
            _refuse_saving(value)
        return 0 if isinstance(value, Tensor) or torch.is_storage(value) else None


def _saving_warily(plain: Callable[..., None], meshes: Container[Any]) -> Callable[..., None]:
    """`torch.save` empties its file before it looks at what to save. That file may be the only
    checkpoint, so what would fail must do so first."""

    @functools.wraps(plain)
    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if meshes and isinstance(f, str | os.PathLike):
            try:
                _Trial(meshes).dump(obj)
            except Exception as error:  # A pickler of the user's choice may manage more.
                if isinstance(error, PlanError) or not (args or "pickle_module" in kwargs):
                    raise
        plain(obj, f, *args, **kwargs)

    return save


class _Methods:
    """Replaces some of DTensor's, and `torch.save`, once in a process, for the tensors on the
    meshes of plans."""

    def __init__(self) -> None:
        self.meshes: weakref.WeakSet[Any] = weakref.WeakSet()
        self.rows: list[tuple[Tensor, Tensor]] = []  # That were picked out, and their values then.
        for name in ("item", "__float__", "__int__", "__bool__"):
            self.replace(name, _read_number)
        for name in ("__getitem__", "narrow", "select"):
            self.replace(name, self.pick)
        for name in _DRAWS:
            self.replace(name, _draw)
        self.replace("__reduce_ex__", _pickle)
        self.replace("__setitem__", _assign)
        self.replace("__format__", _format)
        torch.save = _saving_warily(torch.save, self.meshes)

    def replace(self, name: str, method: Callable[..., Any]) -> None:
        """`method` gets the plain one first."""
        plain = getattr(DTensor, name)

        def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = (
                functools.partial(method, plain) if tensor.device_mesh in self.meshes else plain
            )
            return chosen(tensor, *args, **kwargs)

        setattr(DTensor, name, call)

    def pick(self, plain: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """Rows of a sharded tensor look like a view, but are a gathered copy."""
        rows = plain(tensor, *args, **kwargs)
        is_copy = tensor.placements[-1].is_shard() and not rows.placements[-1].is_shard()
        if is_copy and private.base_of(rows) is not rows:
            self.rows.append((local(rows), local(rows).clone()))
        return rows

    def have_rows_changed(self) -> bool:
        picked, self.rows = self.rows, []
        return not all(torch.allclose(now, then, 0, 0, equal_nan=True) for now, then in picked)


_methods = functools.cache(_Methods)


def guard_tensors_on(mesh: Any) -> None:
    _methods().meshes.add(mesh)


class Shards:
    """Watches what the loop does to the shards, and checks that before each pass and update."""

    def __init__(self, model: nn.Module) -> None:
        self.shards = {name: each for name, each in model.named_parameters() if is_shard(each)}
        self.states = {name: self.state_of(each) for name, each in self.shards.items()}
        model.register_forward_pre_hook(self.check, prepend=True)
        model.register_state_dict_pre_hook(self.check)

    @staticmethod
    def state_of(shard: Tensor) -> tuple[Any, Tensor]:
        """`weight.data = values` changes the first, a mere shell, and leaves the second."""
        return shard.untyped_storage(), private.values_within(shard)

    @torch.compiler.disable
    def check(self, *_: Any) -> None:
        if _methods().have_rows_changed():
            raise PlanError(
                "the loop has written to rows of a sharded tensor, which are only a copy; assign "
                "to them instead, as in `weight[0] = 0`"
            )
        for name, shard in self.shards.items():
            (old_shell, old_values), (shell, values) = self.states[name], self.state_of(shard)
            if shell is not old_shell and values is old_values:
                raise PlanError(
                    f'assigning to the `data` of "{name}" has no effect on a sharded weight; '
                    "write to it with copy_(), under torch.no_grad()"
                )
            if private.has_gradient_hooks(shard):
                raise PlanError(
                    f'a hook from register_hook() never runs on "{name}", which is sharded; use '
                    "register_post_accumulate_grad_hook(), or sharding=zero1"
                )
            self.states[name] = shell, values


def refuse_writes(unit: nn.Module, prefix: str, names: Sequence[str]) -> None:
    """By the unit's forward pass, to its weights of those names. They are then gathered copies."""
    calls: list[tuple[dict[str, Tensor], list[int], Marks]] = []
    passes = 0

    @torch.compiler.disable
    def enter(*_: Any) -> None:
        nonlocal passes
        passes += torch.is_grad_enabled()
        weights = {name: unit.get_parameter(name) for name in names}
        marks = Marks(weights if passes <= SAMPLED_PASSES else {})
        calls[:] = [(weights, list(map(private.version_of, weights.values())), marks)]

    @torch.compiler.disable
    def leave(*_: Any) -> None:
        while calls:
            weights, versions, marks = calls.pop()
            counted = (
                n
                for n, v in zip(weights, versions, strict=True)
                if private.version_of(weights[n]) != v
            )
            if name := next(counted, None) or marks.first_changed(weights):
                raise PlanError(
                    f'the forward pass writes to "{prefix}{name}", of which sharding gives it only '
                    "a copy; write to it between steps, or use sharding=zero1"
                )

    unit.register_forward_pre_hook(enter)
    unit.register_forward_hook(leave, prepend=True)
