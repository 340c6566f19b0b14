"""The clock and the memory meter of a CPU and of a GPU."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler

from .. import private
from .channel import Json, UserError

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


class Cpu:
    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.readings: list[Reading] = []
        # What the memory limits allow, as steptune tells with each request.
        self.room_bytes: int | None = None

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
        """Adds a reading, which is there once the metering has ended."""
        with profiler.record_function(MARK):
            pass

    @contextmanager
    def metering(self, resident_bytes: int) -> Iterator[None]:
        """The CPU's allocator keeps no statistics, but tells the profiler of all that it does."""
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


class Cuda(Cpu):
    """Has never run on a GPU."""

    def __init__(self, host_rank: int) -> None:
        super().__init__()
        self.place = torch.device("cuda", host_rank % torch.cuda.device_count())
        torch.cuda.set_device(self.place)

    def describe(self) -> Json:
        properties = torch.cuda.get_device_properties(self.place)
        return {
            "device_kind": "cuda",
            "device_name": properties.name,
            "device_identity": f"GPU-{properties.uuid}",
            "free_bytes": self.free_bytes() + torch.cuda.memory_allocated(),
        }

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info()[0])

    def now(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end))

    def mark(self) -> None:
        level, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
        self.readings.append(Reading(level, peak))
        torch.cuda.reset_peak_memory_stats()

    @contextmanager
    def metering(self, resident_bytes: int) -> Iterator[None]:
        self.readings = []
        torch.cuda.reset_peak_memory_stats()
        yield


Device = Cpu | Cuda


def open_device(kind: str, threads: int, host_rank: int) -> Device:
    torch.set_num_threads(threads or len(os.sched_getaffinity(0)))
    if kind != "cpu" and torch.cuda.is_available():
        return Cuda(host_rank)
    if kind not in ("auto", "cpu"):
        raise UserError(f"PyTorch {torch.__version__} finds no {kind} device; try --device cpu")
    return Cpu()
