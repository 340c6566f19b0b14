"""Who is to blame for an exception: the user's code, the plan, or a lack of memory."""

import errno
import os
import resource
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..plan import PlanError
from .channel import DeclinedError, GroupBrokenError, RequestError, UserError

PACKAGE = Path(__file__).parents[2]

SURE_SIGNS = ("DefaultCPUAllocator", "std::bad_alloc", os.strerror(errno.ENOMEM))
# What CUDA, Triton, cuBLAS and cuDNN say of memory that they take outside PyTorch's allocator.
GPU_SIGNS = (
    "CUDA error: out of memory",
    "CUDA driver error: out of memory",
    "[CUDA]: out of memory",
    "_STATUS_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
)
# What Python, the loader and oneDNN say when they are refused a mapping.
SIGNS_UNDER_ULIMIT = (
    "can't start new thread",
    "failed to map segment",
    "cannot map zero-fill pages",
    "could not create a primitive",
)
# What gloo and NCCL say when a peer has gone.
PEER_SIGNS = ("gloo/transport", "by peer", "NCCL communicator was aborted", "remote process exit")


class OutOfMemoryError(RequestError):
    pass


def headline(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0][:400]}" if lines else "")


def users_traceback(error: BaseException) -> str:
    """Without our own frames, nor those that lead to the user's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(PACKAGE)
        and not frame.filename.startswith("<frozen")
        and not frame.filename.endswith("/contextlib.py")
    ]
    return "".join(report.format()).rstrip()


def is_limited() -> bool:
    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(each)[0] != resource.RLIM_INFINITY for each in limits)


def shows(error: BaseException, signs: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError | OSError | ImportError) and any(
        sign in str(error) for sign in signs
    )


def is_gpus(error: BaseException) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError) or shows(error, GPU_SIGNS)


def is_out_of_memory(error: BaseException) -> bool:
    signs = SURE_SIGNS + (SIGNS_UNDER_ULIMIT if is_limited() else ())
    return isinstance(error, MemoryError) or is_gpus(error) or shows(error, signs)


def has_lost_gpu() -> bool:
    """After a kernel's fault every call of CUDA fails, until the process ends."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@contextmanager
def blaming(source: str | None) -> Iterator[None]:
    """An exception is the fault of the user's `source`, or with None, of the plan that runs."""
    try:
        yield
    except RequestError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            code = "out_of_device_memory" if is_gpus(error) else "out_of_memory"
            raise OutOfMemoryError(f"out of memory ({headline(error)})", code) from None
        if shows(error, PEER_SIGNS) and torch.distributed.is_initialized():
            raise GroupBrokenError(headline(error)) from None
        if source is None and has_lost_gpu():  # To decline would keep this runner in service.
            raise RequestError(f"the GPU failed under this plan: {headline(error)}") from None
        if isinstance(error, PlanError):
            raise DeclinedError(str(error)) from None
        if source is None:
            raise DeclinedError(f"the model fails under this plan: {headline(error)}") from None
        raise UserError(f"{source}: {headline(error)}", users_traceback(error)) from None
