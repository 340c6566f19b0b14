"""What the runner asks of a device, which is a clock and a memory meter, and those of a CPU."""

import gc
import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler

from ... import private
from ..channel import Json

MARK = "steptune mark"

# Otherwise the profiler reports each start and stop, and an error wherever there is no GPU.
os.environ.setdefault("KINETO_LOG_LEVEL", "6")


@dataclass
class Reading:
    """Tensor bytes at a mark: those held then, and the most since the mark before."""

    level_bytes: int
    peak_bytes: int


def field_of(path: str, name: str) -> str:
    for line in Path(path).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


class Device(ABC):
    is_gpu = False

    def __init__(self, place: torch.device) -> None:
        self.place = place
        self.readings: list[Reading] = []
        # What a CPU's memory limits allow, as steptune tells with each request.
        self.room_bytes: int | None = None

    @abstractmethod
    def describe(self) -> Json:
        """Its part of the reply to `open`."""

    @abstractmethod
    def free_bytes(self) -> int:
        """How much more can be taken now."""

    @abstractmethod
    def now(self) -> Any:
        """The moment at which the device will have done all that it has been given."""

    @abstractmethod
    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def mark(self) -> None:
        """Adds a reading, which is there once the metering has ended."""

    @abstractmethod
    def metering(self, resident_bytes: int) -> AbstractContextManager[None]: ...

    # The rest is for a device whose allocator has a cache.

    def heed_script(self) -> None:
        """Follows each piece of the user's setup."""
        return

    def empty_cache(self) -> None:
        """Also starts `reserved_peak_bytes` anew."""
        return

    def empty_host_cache(self) -> None:
        """Of the pinned memory that a plan has offloaded to."""
        return

    def reserved_bytes(self) -> int:
        return 0

    def reserved_peak_bytes(self) -> int:
        return 0

    def capacity_bytes(self) -> int:
        """The most that the allocator can reserve."""
        return 0


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))

    def describe(self) -> Json:
        return {
            "device_kind": "cpu",
            "device_name": field_of("/proc/cpuinfo", "model name") or platform.machine(),
        }

    def free_bytes(self) -> int:
        if self.room_bytes is not None:
            return self.room_bytes
        return 1024 * int(field_of("/proc/meminfo", "MemAvailable").split()[0])

    def now(self) -> Any:
        return time.perf_counter()

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(1e3 * (end - start))

    def mark(self) -> None:
        with profiler.record_function(MARK):
            pass

    @contextmanager
    def metering(self, resident_bytes: int) -> Iterator[None]:
        """The CPU's allocator keeps no statistics, but tells the profiler of all that it does."""
        gc.collect()  # Or tensors that the compiler has left behind would go amid the step.
        with profiler.profile(profile_memory=True, use_kineto=True) as profile:
            yield
        events = [e for e in private.profiled_events(profile) if e.name() in ("[memory]", MARK)]
        level = peak = resident_bytes
        self.readings = []
        for event in sorted(events, key=lambda each: each.start_ns()):
            if event.name() == MARK:
                self.readings.append(Reading(level, peak))
                peak = level
            else:
                level += event.nbytes()
                peak = max(peak, level)
