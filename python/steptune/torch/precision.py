"""PyTorch's switches for TF32 and autocast: reading them, setting them, and putting them back.

They hold for the whole process, since a backward pass runs outside any context of its forward pass.

TF32 has an older interface (`allow_tf32`, `set_float32_matmul_precision`) and a newer
(`fp32_precision`). Kernels heed the newer. Setting the older sets both, but reading it raises while
the two disagree, and PyTorch's compiler does read it. So whatever is set here is set in both.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from .plan import PlanError

_CUDA, _CUDNN, _CPU = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
# The newer switches, by the type of device and the kind of operation.
_SWITCHES: dict[str, dict[str, Any]] = {
    "cuda": {"matmul": _CUDA.matmul, "conv": _CUDNN.conv, "rnn": _CUDNN.rnn},
    "cpu": {"matmul": _CPU.matmul, "conv": _CPU.conv, "rnn": _CPU.rnn},
}
_ALL_SWITCHES = [each for kinds in _SWITCHES.values() for each in kinds.values()]

TF32_EPSILON = 2.0**-10


def rounding_of(device_type: str, kind: str) -> str:
    """What a float32 "matmul", "conv" or "rnn" may now round its factors to: "fp32", "tf32" or
    "bf16". For cuDNN's two that is TF32 unless a script says otherwise."""
    switch = _SWITCHES.get(device_type, {}).get(kind)
    setting = "none" if switch is None else str(switch.fp32_precision)
    return setting if setting in ("tf32", "bf16") else "fp32"


def convolutions_vary(device_type: str) -> bool:
    """cuDNN's benchmark picks by timings, anew in each process and thread, and a GPU's backward
    pass has a thread of its own. So one convolution may round in two ways."""
    return device_type == "cuda" and bool(_CUDNN.enabled and _CUDNN.benchmark)


def read_switches() -> tuple[str, bool, list[str]]:
    """The two older ones, then the newer. The older can be told only while the newer are off."""
    newer = [each.fp32_precision for each in _ALL_SWITCHES]
    _write_newer(["ieee"] * len(newer))
    matmuls = torch.get_float32_matmul_precision()
    try:
        cudnn = bool(_CUDNN.allow_tf32)
    except RuntimeError:  # It disagrees with them.
        cudnn = True
    _write_newer(newer)
    return matmuls, cudnn, newer


def _write_newer(settings: list[str]) -> None:
    """A switch at "none" follows a more general one, and reads as that. Where it can, it goes on
    doing so."""
    for switch, setting in zip(_ALL_SWITCHES, settings, strict=True):
        switch.fp32_precision = "none"
        if switch.fp32_precision != setting:
            switch.fp32_precision = setting


def write_switches(matmuls: str, cudnn: bool, newer: list[str]) -> None:
    torch.set_float32_matmul_precision(matmuls)
    _CUDNN.allow_tf32 = cudnn
    _write_newer(newer)


@contextmanager
def _keeping_switches() -> Iterator[None]:
    before = read_switches()
    try:
        yield
    finally:
        write_switches(*before)


def _allow_only(tf32: bool) -> None:
    """TF32 on CUDA, or no rounding of float32 factors at all."""
    newer = [
        "tf32" if tf32 and device_type == "cuda" else "ieee"
        for device_type, kinds in _SWITCHES.items()
        for _ in kinds
    ]
    write_switches("high" if tf32 else "highest", tf32, newer)


@contextmanager
def exact_float32() -> Iterator[None]:
    """For comparisons that TF32's rounding would blur."""
    with _keeping_switches():
        _allow_only(tf32=False)
        yield


@contextmanager
def allowing_tf32() -> Iterator[None]:
    """On CUDA. All other settings stand."""
    with _keeping_switches():
        if rounding_of("cuda", "matmul") != "tf32":
            _CUDA.matmul.allow_tf32 = True
        _CUDNN.allow_tf32 = True
        yield


@contextmanager
def _overruling_autocast(to_bf16: bool) -> Iterator[None]:
    """Wherever the script's autocast would compute in 16 bits, it does so in bfloat16 or not at
    all. A region in which the script turns autocast off stays in float32."""
    plain_enter = torch.autocast.__enter__

    def overrule(device_type: str) -> None:
        is_narrow = torch.get_autocast_dtype(device_type).itemsize == 2
        if is_narrow and torch.is_autocast_enabled(device_type):
            torch.set_autocast_enabled(device_type, to_bf16)
            torch.set_autocast_dtype(device_type, torch.bfloat16)

    def enter(context: Any) -> Any:
        entered = plain_enter(context)
        overrule(context.device)
        return entered

    with ExitStack() as undo:
        undo.callback(torch.clear_autocast_cache)
        for kind in filter(torch.is_autocast_enabled, _SWITCHES):  # The script has left it on.
            undo.callback(torch.set_autocast_enabled, kind, True)
            undo.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
            overrule(kind)
            torch.clear_autocast_cache()
        undo.enter_context(mock.patch.object(torch.autocast, "__enter__", enter))
        # The compiler cannot see this change, neither for the code that it holds nor on its disk.
        tag = f"{torch.compiler.config.cache_key_tag}autocast={to_bf16}"
        undo.enter_context(torch.compiler.config.patch(cache_key_tag=tag))
        torch.compiler.reset()
        undo.callback(torch.compiler.reset)
        yield


class _Enforcement:
    """One for the process, since the plans of several models share its switches."""

    def __init__(self) -> None:
        self.precision, self.plans, self.undo = "", 0, ExitStack()

    @contextmanager
    def of(self, precision: str) -> Iterator[None]:
        """In the meantime this is the precision, whatever the script has set."""
        if self.plans and precision != self.precision:
            raise PlanError(
                f"another plan enforces precision {self.precision} in this process, so this one "
                f'cannot enforce {precision}; set "enforce_precision" to false in one of them'
            )
        if not self.plans:
            with ExitStack() as undo:
                undo.enter_context(_keeping_switches())
                undo.enter_context(_overruling_autocast(to_bf16=precision == "bf16"))
                _allow_only(tf32=precision == "tf32")
                self.precision, self.undo = precision, undo.pop_all()
        self.plans += 1
        try:
            yield
        finally:
            self.plans -= 1
            if not self.plans:
                self.undo.close()

    def renew(self) -> None:
        """A script or its trainer may set TF32 after it has applied the plan."""
        if not self.plans:
            return
        for device_type, kinds in _SWITCHES.items():
            wanted = "tf32" if (self.precision, device_type) == ("tf32", "cuda") else "fp32"
            if any(rounding_of(device_type, kind) != wanted for kind in kinds):
                _allow_only(tf32=self.precision == "tf32")


enforcement = _Enforcement()
