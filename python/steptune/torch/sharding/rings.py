"""FSDP's two collectives for a CPU, as rings that work in place, like NCCL's.

gloo's own copy all that they are given, in a thread that frees the copy when it pleases. That costs
the memory of a unit, and makes the peak differ from step to step.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, distributed

from .ranks import is_rehearsal


class _Ring:
    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)


def _pass_on(group: Any, sent: Tensor, received: Tensor) -> None:
    """To the next rank, and from the one before. In a rehearsal it gets its own back."""
    if is_rehearsal():
        received.copy_(sent)
        return
    rank, size = group.rank(), group.size()
    receiving = distributed.irecv(received, group=group, group_src=(rank - 1) % size)
    distributed.send(sent, group=group, group_dst=(rank + 1) % size)
    receiving.wait()


class AllGather(_Ring):
    def __init__(self, watching: Callable[[], AbstractContextManager[None]]) -> None:
        self.watching = watching

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, **_: Any) -> None:
        rank, shards = group.rank(), output_tensor.view(group.size(), -1)
        shards[rank].copy_(input_tensor)
        with self.watching():
            for turn in range(group.size() - 1):
                _pass_on(group, shards[rank - turn], shards[rank - turn - 1])


class ReduceScatter(_Ring):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, op: Any) -> None:
        rank, size = group.rank(), group.size()
        shards = input_tensor.view(size, -1)
        for turn in range(1, size):
            _pass_on(group, shards[rank - turn], output_tensor)
            shards[rank - turn - 1] += output_tensor
        torch.div(shards[rank], size if op == distributed.ReduceOp.AVG else 1, out=output_tensor)
