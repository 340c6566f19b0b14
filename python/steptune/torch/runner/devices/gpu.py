"""The clock and the memory meter of a GPU. They have run only on a mock of `torch.cuda`.

PyTorch's allocator takes segments from the driver, cuts tensors out of them, and keeps them when
the tensors go. What runs out is therefore what it has *reserved*, which is more than its tensors,
and depends on all that the process has done since the cache was last emptied.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ... import private, samples
from .. import sketch
from ..channel import Json
from .device import Device, Reading

MIB = 1 << 20
# What a training job takes outside the allocator, beyond the context that is already there. Both
# are estimates: kernels that load on first use, with their handles and stacks; and NCCL's buffers.
LIBRARY_BYTES, NCCL_BYTES = 768 * MIB, 768 * MIB

ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # The first that is set.


def allocator_settings() -> str:
    return next(filter(None, map(os.environ.get, ALLOCATOR_VARIABLES)), "")


class Gpu(Device):
    is_gpu = True

    def __init__(self, host_rank: int) -> None:
        super().__init__(torch.device("cuda", host_rank % torch.cuda.device_count()))
        self.settings = allocator_settings()
        self.earlier_peak_bytes = 0  # Reserved, before a mark reset the allocator's own peak.
        torch.cuda.set_device(self.place)

    def heed_script(self) -> None:
        """It may have chosen another GPU, or configured an allocator that had already started."""
        torch.cuda.set_device(self.place)
        if self.settings != (settings := allocator_settings()):
            self.settings = settings
            private.configure_allocator(settings)

    def describe(self) -> Json:
        properties = torch.cuda.get_device_properties(self.place)
        self.empty_cache()
        capacity = self.capacity_bytes()
        return {
            "device_kind": "cuda",
            "device_name": properties.name,
            "device_identity": f"GPU-{properties.uuid}",
            "free_bytes": capacity - min(LIBRARY_BYTES + NCCL_BYTES, capacity // 2),
        }

    def capacity_bytes(self) -> int:
        free, total = torch.cuda.mem_get_info(self.place)
        allowed = torch.cuda.get_per_process_memory_fraction(self.place) * total
        return int(min(free + self.reserved_bytes(), allowed))

    def free_bytes(self) -> int:
        self.empty_cache()
        return self.capacity_bytes() - self.reserved_bytes()

    def empty_cache(self) -> None:
        """Only a segment without any tensor can go. So whatever was made amid an earlier step, and
        would outlive it, goes first: cuBLAS's workspaces, our own tables, and garbage in cycles."""
        torch.cuda.synchronize(self.place)
        samples.forget_places()
        sketch.forget_signs()
        gc.collect()
        private.free_cublas_workspaces()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.place)
        self.earlier_peak_bytes = 0

    def empty_host_cache(self) -> None:
        private.free_pinned_cache()

    def reserved_bytes(self) -> int:
        return int(torch.cuda.memory_reserved(self.place))

    def reserved_peak_bytes(self) -> int:
        return max(self.earlier_peak_bytes, int(torch.cuda.max_memory_reserved(self.place)))

    def now(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.place))
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        start.synchronize()
        end.synchronize()
        return float(start.elapsed_time(end))

    def mark(self) -> None:
        level = torch.cuda.memory_allocated(self.place)
        self.readings.append(Reading(level, torch.cuda.max_memory_allocated(self.place)))
        self.reset_peaks()

    def reset_peaks(self) -> None:
        self.earlier_peak_bytes = self.reserved_peak_bytes()
        torch.cuda.reset_peak_memory_stats(self.place)

    @contextmanager
    def metering(self, resident_bytes: int) -> Iterator[None]:
        self.readings = []
        self.reset_peaks()
        yield
