"""Hashes of the weights and the data, by which `--resume` notices that either has changed."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..nested import tensors_in
from .channel import Expect, Json
from .step import FIRST_STEP_SECONDS
from .user.workload import Workload

PIECE_BYTES = 1 << 24


def pieces_of(tensor: Tensor) -> Iterator[bytearray]:
    if tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()
        yield from pieces_of(entries.indices())
        tensor = entries.values()
    for values in tensor.detach().flatten().split(PIECE_BYTES // tensor.itemsize):
        piece = bytearray(values.nbytes)
        if piece:
            torch.frombuffer(piece, dtype=values.dtype).copy_(values)
            yield piece


def digest(tensors: Iterable[Tensor], expect: Expect) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(repr((tensor.shape, tensor.dtype)).encode())
        for piece in pieces_of(tensor):
            hashed.update(piece)
        expect(FIRST_STEP_SECONDS)
    return hashed.hexdigest()


def digest_of_batches(workload: Workload, batches: Any, count: int, expect: Expect) -> str:
    """Of a whole list, or of a loader's first batches. Empty for a loader that gives others each
    time, since those say nothing about a change, and for one that can be gone through only once."""
    if batches is None or isinstance(batches, Iterator):
        return ""

    def once() -> str:
        workload.reset()
        taken = batches if isinstance(batches, Sequence) else itertools.islice(batches, count)
        return digest((t for batch in taken for t in tensors_in(workload.placed(batch))), expect)

    first = once()
    return first if isinstance(batches, list | tuple) or once() == first else ""


def digests(workload: Workload, count: int, expect: Expect) -> Json:
    """`count` is how many batches the search will train on."""
    with workload.leaving_no_trace():
        weights = digest([*workload.store.whole.values(), *workload.roots.buffers()], expect)
        data = [digest(tensors_in(workload.batch), expect)] + [
            digest_of_batches(workload, batches, count, expect)
            for batches in (workload.training_batches, workload.validation_batches)
        ]
    return {"weights_digest": weights, "data_digest": " ".join(data)}
