"""The ranks that train one model: what they exchange, and which shard of a tensor is whose."""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from .shards import rows_of
from .waits import waits

SMALL_BYTES = 1 << 16  # Tensors up to this size travel together.

# By process group and shape, since each mesh makes further groups that are never freed.
_meshes: weakref.WeakKeyDictionary[Any, dict[Any, DeviceMesh]] = weakref.WeakKeyDictionary()


def is_rehearsal() -> bool:
    """Whether this process only plays a rank, in a group whose collectives do nothing."""
    return bool(distributed.get_backend() == "fake")


def forget_meshes() -> None:
    _meshes.clear()


class Ranks:
    """All of the default process group. Each `shard_ranks` neighbours share one copy."""

    def __init__(self, device: torch.device, shard_ranks: int) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.device, self.shard_ranks = device, shard_ranks
        # By length. They are kept, since gloo would free them later, and in a thread of its own.
        self.messages: dict[int, Tensor] = {}

    @functools.cached_property
    def mesh(self) -> DeviceMesh:
        copies = self.size // self.shard_ranks
        shape = (self.shard_ranks,) if copies == 1 else (copies, self.shard_ranks)
        known = _meshes.setdefault(distributed.group.WORLD, {})
        if (key := (self.device.type, shape)) not in known:
            names = ("replicate", "shard")[-len(shape) :]
            known[key] = init_device_mesh(self.device.type, shape, mesh_dim_names=names)
        return known[key]

    def rows(self, tensor: Tensor) -> slice:
        return rows_of(len(tensor), self.rank % self.shard_ranks, self.shard_ranks)

    def as_shard(self, part: Tensor, of: Tensor) -> Tensor:
        """`part` holds this rank's rows of a tensor like `of`."""
        placements = [Replicate(), Shard(0)][-self.mesh.ndim :]
        strides = torch.empty(of.shape, device="meta").stride()
        shard: Tensor = DTensor.from_local(
            part, self.mesh, placements, shape=of.shape, stride=strides
        )
        return shard

    def as_replica(self, tensor: Tensor) -> Tensor:
        """For a whole tensor that is to meet sharded ones."""
        replica: Tensor = DTensor.from_local(tensor, self.mesh, [Replicate()] * self.mesh.ndim)
        return replica

    def total(self, numbers: Sequence[float]) -> list[float]:
        """The sum of each over all ranks."""
        return self._combine(numbers, distributed.ReduceOp.SUM)

    def most(self, numbers: Sequence[float]) -> list[float]:
        return self._combine(numbers, distributed.ReduceOp.MAX)

    def _combine(self, numbers: Sequence[float], operation: Any) -> list[float]:
        own = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        if len(own) not in self.messages:
            self.messages[len(own)] = torch.empty_like(own, device=self.device)
        with waits.waiting():
            values = self.messages[len(own)].copy_(own)
            distributed.all_reduce(values, operation)
            return list(values.tolist())

    @torch.no_grad()
    def take_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Gives these the values that they have on rank 0."""
        together: dict[Any, list[Tensor]] = {}
        for tensor in tensors:
            key = tensor.dtype if tensor.nbytes <= SMALL_BYTES else id(tensor)
            together.setdefault(key, []).append(tensor)
        for group in together.values():
            parts = [each.detach().to(self.device).contiguous().view(-1) for each in group]
            values = torch.cat(parts) if parts[1:] else parts[0]
            with waits.waiting():
                distributed.broadcast(values.view(torch.uint8), 0)
            for tensor, part in zip(group, values.split(list(map(len, parts))), strict=True):
                if self.rank != 0 and part.data_ptr() != tensor.data_ptr():
                    tensor.data.copy_(part.view(tensor.shape))
