"""Offloading keeps the gradients and autograd's errors, and really frees memory."""

import ctypes
import mmap
import os
import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from loops import BLOCKS, WIDTH, Block, Training, stack

from steptune.torch import PlanError, apply
from steptune.torch.spill import BUFFER_BYTES, Disk, SpillFile, fault_of

needs_tmpfs = pytest.mark.skipif(
    " /dev/shm tmpfs " not in Path("/proc/mounts").read_text(), reason="/dev/shm is no tmpfs"
)


class FilledLater(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factors):
        context.save_for_backward(factors)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0], None


def filled_much_later(self, x):
    factors = torch.zeros_like(x)
    result = self.b(FilledLater.apply(self.a(x), factors).tanh())
    factors.data.uniform_()
    return result


@pytest.mark.parametrize(
    "run", [lambda s, x: F.rrelu(s.b(s.a(x)), 0.1, 0.9, training=True), filled_much_later]
)
def test_a_tensor_may_be_saved_before_it_is_filled(run):
    Training(lambda: stack(lambda: Block(run))).assert_alike({"offload": BLOCKS})


@pytest.mark.parametrize("rows", [2, 64])
@pytest.mark.parametrize(
    "run", [lambda s, x: s.b(s.a(x).tanh().mul_(2)), lambda s, x: (s.a(x), x.add_(1))[0]]
)
def test_an_overwritten_tensor_raises_as_it_does_without_a_plan(run, rows):
    for plan in ({}, {"offload": BLOCKS}):
        model = stack(lambda: Block(run))
        apply(model, plan)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            model(torch.randn(rows, WIDTH)).sum().backward()


def test_what_is_spilt_comes_back_and_stays_out_of_the_page_cache():
    spill = SpillFile(Disk(None))
    pieces = [torch.randint(256, (n,), dtype=torch.uint8) for n in (1, 2 * BUFFER_BYTES + 5, 4096)]
    for offset, piece in [(spill.write(piece), piece) for piece in pieces]:
        read = torch.empty_like(piece)
        spill.read(offset, read)
        assert torch.equal(read, piece)
    with mmap.mmap(spill.file, 0) as pages:
        resident = (ctypes.c_ubyte * -(-len(pages) // mmap.PAGESIZE))()
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(len(pages)), resident) == 0
    assert not any(page & 1 for page in resident)


@needs_tmpfs
def test_a_folder_in_memory_is_refused_or_passed_over(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        with pytest.raises(PlanError, match="needs a folder on a disk"):
            apply(stack(), {"offload": BLOCKS}, offload_folder=folder)
        monkeypatch.setenv("TMPDIR", folder)
        assert os.stat(Disk(None).folder).st_dev != os.stat(folder).st_dev  # noqa: PTH116


def test_a_missing_folder_is_named(tmp_path):
    assert "No such file" in fault_of(tmp_path / "absent")
