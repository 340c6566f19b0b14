"""What the runners of a group tell each other through steptune: see "Several ranks" in runners.md.
Trials exchange their gradients in a process group, which these messages set up."""

import json
import mmap
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..channel import GroupBrokenError

SOCKET, WINDOW, WINDOW_FLOATS, SUM = 4, 5, 1 << 20, 1
MESSAGE_BYTES = 4096


@cache
def window() -> Tensor:
    return torch.frombuffer(mmap.mmap(WINDOW, 4 * WINDOW_FLOATS), dtype=torch.float32)


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1

    def anywhere(self, facts: Sequence[bool]) -> list[bool]:
        """For each, whether it holds on any rank."""
        if self.size == 1:
            return list(facts)
        shares = torch.tensor(facts, dtype=torch.float32, device="cpu")
        self.average(shares)
        return [share > 0 for share in shares.tolist()]

    def from_first(self, value: Any) -> Any:
        """Rank 0's, which must be short JSON."""
        text = (
            json.dumps(value).encode().ljust(MESSAGE_BYTES)
            if self.rank == 0
            else bytes(MESSAGE_BYTES)
        )
        codes = torch.tensor(list(text), dtype=torch.float32, device="cpu")
        self.average(codes)
        return json.loads(bytes((codes * self.size).round().long().tolist()))

    def average_gradients(self, parameters: list[Tensor]) -> None:
        """A parameter without a gradient may have one on another rank, so it counts as zero."""
        used = torch.tensor([float(p.grad is not None) for p in parameters], device="cpu")
        self.average(used)
        for parameter, share in zip(parameters, used.tolist(), strict=True):
            if share > 0:
                own = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                values = own.to_dense().flatten()
                self.average(values)
                mean = values.view(own.shape)
                if own.is_sparse:
                    parameter.grad = mean.to_sparse(own.sparse_dim())
                else:
                    parameter.grad = own.copy_(mean)

    def average(self, values: Tensor) -> None:
        for piece in values.split(WINDOW_FLOATS) if values.numel() else ():
            shared = window()[: len(piece)]
            shared.copy_(piece).div_(self.size)
            os.write(SOCKET, struct.pack("qq", SUM, len(piece)))
            if os.read(SOCKET, 1) != b"\1":
                raise GroupBrokenError
            piece.copy_(shared)


ALONE = Group()
