"""The runner's default process group, in which `apply` finds the other ranks.

For a trial that is the real group. A plan is made by one runner alone, which *rehearses*: it is
rank 0 of a group whose collectives do nothing, and so takes the memory that a rank would.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch import distributed

from ... import private
from ..channel import UserError
from ..devices.device import Device
from .group import Group
from .meeting import INTERFACE_VARIABLE, meet


class World:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.kind: tuple[bool, int] | None = None  # Whether it is real, and its size.
        self.is_sound = False
        self.abandoned: list[Any] = []

    @contextmanager
    def of(self, group: Group, size: int) -> Iterator[None]:
        """Real if the request has a `group`, whose ranks all come here; else of that size."""
        kind = (True, group.size) if group.size > 1 else (False, size)
        if group.anywhere([kind != self.kind or not self.is_sound])[0]:
            self.leave()
            self.join(group) if group.size > 1 else private.start_rehearsing_group(size)
            self.kind = kind
        self.is_sound = False  # A failure may leave a collective half done.
        yield
        self.is_sound = True

    def join(self, group: Group) -> None:
        store, interface = meet(group)
        with mock.patch.dict(os.environ):
            os.environ.setdefault(INTERFACE_VARIABLE, interface)
            backend = "nccl" if self.device.is_gpu else "gloo"
            distributed.init_process_group(
                backend, store=store, rank=group.rank, world_size=group.size
            )

    def leave(self) -> None:
        if self.kind is None:
            if distributed.is_initialized():
                raise UserError(
                    "the script has started a process group; steptune starts one for each trial, "
                    "so return the plain model from the setup function"
                )
            return
        from ...sharding.ranks import forget_meshes

        if self.kind[0] and not self.is_sound:
            self.abandoned += private.abandon_process_groups(self.device.is_gpu)
        else:
            distributed.destroy_process_group()
        self.kind = None
        forget_meshes()
        private.forget_sharded_operations()
