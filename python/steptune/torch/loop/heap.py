"""Keeps a process on a CPU as small as its tensors, where memory is short.

glibc puts tensors of up to 32 MiB in its heap, and seldom fills the gaps that they leave. A step
may so take several times its tensors, and recomputing saves little. With pages of its own for each
tensor there are no gaps, but a step takes about a quarter longer. So that is done only if need be.
"""

import ctypes
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

GROWTH = 4  # What gaps may make of a step's peak, as a factor.
M_MMAP_THRESHOLD, OWN_PAGES_FROM_BYTES = -3, 1 << 17

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
CGROUP_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# With the field of a process's status that each one bounds. Slurm sets the last to its --mem.
RESOURCES = {
    resource.RLIMIT_AS: "VmSize",
    resource.RLIMIT_DATA: "VmData",
    resource.RLIMIT_RSS: "VmRSS",
}


def _sizes_in(path: Path) -> dict[str, int]:
    lines = (each.split() for each in path.read_text().splitlines() if each.endswith(" kB"))
    return {words[0].rstrip(":"): 1024 * int(words[1]) for words in lines}


def _cgroup_limits() -> Iterator[int]:
    for line in (PROC / "self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            files = (CGROUPS / controllers / folder / each for each in CGROUP_LIMITS)
            texts = (each.read_text().strip() for each in files if each.exists())
            yield from (int(each) for each in texts if each.isdigit())


def room_bytes() -> int:
    """How much more this process may take, under the tightest of its limits."""
    own = _sizes_in(PROC / "self/status")
    limits = [(each, "VmRSS") for each in _cgroup_limits()]
    limits += [(resource.getrlimit(kind)[0], field) for kind, field in RESOURCES.items()]
    rooms = (limit - own[field] for limit, field in limits if limit != resource.RLIM_INFINITY)
    return min([_sizes_in(PROC / "meminfo")["MemAvailable"], *rooms])


def make_room(peak_bytes: float) -> None:
    """For a step whose tensors take that much. What it changes lasts as long as the process."""
    if peak_bytes and sys.platform == "linux" and room_bytes() < GROWTH * peak_bytes:
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, OWN_PAGES_FROM_BYTES)
