"""Files on a disk for what is offloaded from a CPU.

They are read and written past the page cache, whose pages would stay charged to the job's cgroup.
"""

import ctypes
import mmap
import os
import tempfile
import threading
import weakref
from pathlib import Path

import torch
from torch import Tensor

from .plan import PlanError

BLOCK_BYTES, BUFFER_BYTES = 4096, 1 << 21

Folder = str | os.PathLike[str]


def _open(folder: Folder) -> int:
    file, path = tempfile.mkstemp(prefix="steptune-", dir=folder)
    try:
        return os.open(path, os.O_RDWR | os.O_DIRECT)
    finally:
        os.close(file)
        Path(path).unlink()


def _is_in_memory(file: int) -> bool:
    """Asking about a page, and not about the file system, also finds a tmpfs under an overlay."""
    os.pwrite(file, mmap.mmap(-1, mmap.PAGESIZE), 0)
    resident = ctypes.c_ubyte()
    with mmap.mmap(file, mmap.PAGESIZE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        ctypes.CDLL(None).mincore(address, ctypes.c_size_t(mmap.PAGESIZE), ctypes.byref(resident))
    number = os.fstat(file).st_dev
    disk = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve().name
    return bool(resident.value & 1) or disk.startswith(("zram", "ram"))


def fault_of(folder: Folder) -> str | None:
    """Why offloading cannot go there."""
    try:
        with open(_open(folder), "rb", buffering=0) as file:
            if _is_in_memory(file.fileno()):
                return "it is held in memory (tmpfs), so offloading to it would free nothing"
    except OSError as error:
        return f"no file with direct I/O can be made there ({error.strerror})"
    return None


class Disk:
    """`folder`, or else the first of the usual ones that is on a disk."""

    def __init__(self, folder: Folder | None) -> None:
        usual = (os.environ.get("TMPDIR") or "/var/tmp", "/var/tmp", "/tmp", ".")
        faults: dict[Folder, str | None] = {}
        for self.folder in dict.fromkeys(usual) if folder is None else (folder,):
            faults[self.folder] = fault_of(self.folder)
            if not faults[self.folder]:
                break
        else:
            causes = "; ".join(f"{each}: {fault}" for each, fault in faults.items())
            raise PlanError(f"offloading from a CPU needs a folder on a disk, but {causes}")
        # Direct I/O needs memory that starts at a page, which a tensor's does not.
        self.buffer = memoryview(mmap.mmap(-1, BUFFER_BYTES))
        self.lock = threading.Lock()


class SpillFile:
    """Has no name, and goes when the last tensor in it does."""

    def __init__(self, disk: Disk) -> None:
        self.disk, self.file, self.end = disk, _open(disk.folder), 0
        weakref.finalize(self, os.close, self.file)

    def write(self, data: Tensor) -> int:
        """Takes bytes, and returns their offset."""
        offset = self.end
        self.end = self._move(data, offset, out=True)
        return offset

    def read(self, offset: int, data: Tensor) -> None:
        self._move(data, offset, out=False)

    def _move(self, data: Tensor, offset: int, out: bool) -> int:
        with self.disk.lock:
            for piece in data.split(BUFFER_BYTES):
                blocks = self.disk.buffer[: len(piece) + -len(piece) % BLOCK_BYTES]
                staged = torch.frombuffer(blocks, dtype=torch.uint8, count=len(piece))
                if out:
                    staged.copy_(piece)
                if (os.pwritev if out else os.preadv)(self.file, [blocks], offset) != len(blocks):
                    raise OSError(f"{self.disk.folder} has no room for the offloaded tensors")
                if not out:
                    piece.copy_(staged)
                offset += len(blocks)
        return offset
