"""The mock of `torch.cuda` has the real module's signatures, and keeps PyTorch's rules."""

import inspect
import re
from pathlib import Path

import mock_cuda
import pytest
import torch
from mock_cuda import allocator, streams
from mock_cuda.allocator import MIB


def parameters(function):
    return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]


def test_each_function_has_the_real_ones_signature():
    cuda = mock_cuda.Cuda(mock_cuda.Gpu())
    for name in (each for each in vars(mock_cuda.Cuda) if not each.startswith("_")):
        assert parameters(getattr(cuda, name)) == parameters(getattr(torch.cuda, name)), name
    for kind, names in (
        ("Event", ("record", "query", "synchronize", "elapsed_time")),
        ("Stream", ("synchronize", "record_event", "wait_event", "wait_stream")),
    ):
        for name in names:
            ours, real = (getattr(getattr(each, kind), name) for each in (streams, torch.cuda))
            assert parameters(ours) == parameters(real), name


def test_the_allocators_sizes_are_those_of_pytorchs_headers():
    header = Path(torch.__file__).parent / "include/c10/core/AllocatorConfig.h"
    if not header.exists():
        pytest.skip("this PyTorch came without its headers")
    text = header.read_text()
    sizes = {name: int(size) for name, size in re.findall(r"size_t (k\w+) =\s+(\d+);", text)}
    assert [
        sizes[name]
        for name in ("kMinBlockSize", "kSmallSize", "kSmallBuffer", "kMinLargeAlloc", "kRoundLarge")
    ] == [
        allocator.LEAST_BLOCK, allocator.MOST_SMALL, allocator.SMALL_SEGMENT,
        allocator.LEAST_OWN_SEGMENT, allocator.SEGMENT_UNIT,
    ]  # fmt: skip


def test_a_small_tensor_keeps_a_whole_segment_reserved():
    books = allocator.Allocator(100 * MIB, 0)
    books.free(books.allocate(61 * MIB))
    kept = books.allocate(2 * MIB)
    books.empty_cache()
    assert (books.allocated, books.reserved) == (2 * MIB, 62 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        books.allocate(61 * MIB)
    books.free(kept)
    books.allocate(99 * MIB)  # For which it gives its cache back.
    assert (books.allocated, books.reserved) == (100 * MIB, 100 * MIB)


def test_misuse_raises(gpu):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    x = torch.ones(4, device="cuda")
    end.record()
    with pytest.raises(RuntimeError, match="completed"):
        start.elapsed_time(end)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(4)
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(AssertionError, match="races"):
        x + 1
    end.synchronize()
    assert start.elapsed_time(end) > 0
