"""Where memory is short, the gaps in a CPU's heap do not undo a plan."""

import ctypes
import resource
from pathlib import Path

import pytest
import torch
from ranks import on_ranks

from steptune.torch import apply
from steptune.torch.loop import heap

MIB = 1 << 20


def status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(each.split()[1]) for each in lines if each.startswith(field))


@pytest.mark.parametrize(("room_mib", "has_gaps"), [(300, False), (1000, True)])
def test_freed_tensors_leave_the_process_only_if_memory_is_short(room_mib, has_gaps):
    def kept_bytes(_rank):
        ctypes.CDLL(None).mallopt(heap.M_MMAP_THRESHOLD, 32 * MIB)  # As after a large tensor.
        _in_older_gaps = [torch.empty(8 * MIB, dtype=torch.uint8) for _ in range(100)]
        resource.setrlimit(resource.RLIMIT_RSS, (status_bytes("VmRSS") + room_mib * MIB,) * 2)
        apply(torch.nn.Linear(1, 1), {"measured": {"peak_bytes": 100 * MIB}})
        tensors = [torch.ones(8 * MIB, dtype=torch.uint8) for _ in range(40)]
        before = status_bytes("VmRSS")
        del tensors[:-1:2]
        return 160 * MIB - (before - status_bytes("VmRSS"))

    (kept,) = on_ranks(1, kept_bytes)
    assert (kept > 120 * MIB) == has_gaps


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_room_is_within_each_control_group(tmp_path, monkeypatch, line, file):
    files = {
        "self/cgroup": line, "self/status": "VmSize: 9 kB\nVmData: 8 kB\nVmRSS:\t 7 kB",
        "meminfo": "MemAvailable: 100 kB", "job/step/memory.max": "max", file: "10240",
    }  # fmt: skip
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(heap, "PROC", tmp_path)
    monkeypatch.setattr(heap, "CGROUPS", tmp_path)
    assert heap.room_bytes() == 3 * 1024
