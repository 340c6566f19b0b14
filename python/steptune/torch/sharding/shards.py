"""Between a sharded tensor, this rank's part of it, and the whole. Plain tensors pass through."""

import torch
from torch import Tensor


def is_shard(value: object) -> bool:
    """By name, since importing DTensor would slow down every program that has none."""
    return type(value).__name__ == "DTensor"


def rows_of(length: int, place: int, shards: int) -> slice:
    """As `torch.chunk` and FSDP cut an axis. The last shards may be short, or empty."""
    each = -(-length // shards)
    return slice(min(place * each, length), min((place + 1) * each, length))


def local(tensor: Tensor) -> Tensor:
    """This rank's part, in the same memory."""
    with torch.no_grad():
        return tensor.to_local() if is_shard(tensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """All ranks must gather it at once."""
    return tensor.detach().full_tensor() if is_shard(tensor) else tensor


def own_rows(tensor: Tensor) -> slice | None:
    """None if it is whole."""
    if not is_shard(tensor):
        return None
    mesh = tensor.device_mesh
    return rows_of(len(tensor), mesh.get_coordinate()[-1], mesh.shape[-1])


def own_part(values: Tensor, like: Tensor) -> Tensor:
    """Of whole `values`, the part that this rank holds of `like`."""
    return values[rows] if (rows := own_rows(like)) else values


def assembled(part: Tensor, like: Tensor) -> Tensor:
    """The other way round, which all ranks must do at once."""
    if not is_shard(like):
        return part
    part = part.to(like.device).view(local(like).shape)
    layout = {"shape": like.shape, "stride": like.stride()}
    return whole(type(like).from_local(part, like.device_mesh, like.placements, **layout))
