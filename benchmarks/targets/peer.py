"""PyTorch for speed.py: its exports, the ways to run it, and which of them is fastest."""

import contextlib
import ctypes.util
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from common import ROOT, interleave, processor
from targets.sides import Process

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "steptune-benchmark"
IMAGE_MODELS = ("resnet18", "mobilenet")
TUNING_PREFIXES = ("MALLOC_", "OPENBLAS_", "LD_PRELOAD")
QUALIFYING_ROUNDS, RUNOFF_ROUNDS = 1, 2
RUNOFF_MARGIN = 1.25  # Whatever is within this factor of the fastest is timed again.


def exported(python: str, model: str) -> list[str]:
    """The ONNX file and its data, as arguments of steptune. Kept until their source changes."""
    source = ROOT / "benchmarks" / "peer_models.py"
    versions = source.with_name("requirements.txt")
    key = hashlib.sha256(source.read_bytes() + versions.read_bytes()).hexdigest()[:12]
    folder = CACHE / f"{model}-{key}"
    if not folder.exists():
        for stale in CACHE.glob(f"{model}-*"):
            shutil.rmtree(stale)
        partly = folder.with_suffix(".partial")
        partly.mkdir(parents=True)
        print(f"{model}: exporting", file=sys.stderr)
        command = [python, str(source), str(partly), model]
        try:
            subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"cannot export {model}: {getattr(error, 'stderr', error)}")
        partly.rename(folder)
    return [str(folder / f"{model}.onnx"), "--data", str(folder / f"{model}.h5")]


@dataclass
class Setting:
    name: str
    variables: dict[str, str] = field(default_factory=dict)
    options: Sequence[str] = ()


def openblas() -> dict[str, str]:
    """In place of MKL, which is slow on AMD processors."""
    library = ctypes.util.find_library("openblas")
    if not library:
        sys.exit("tuned PyTorch needs OpenBLAS: apt-get install libopenblas0-pthread")
    variables = {"LD_PRELOAD": library}
    # It falls back to slow kernels on processors newer than itself, unless told.
    flags = processor("flags").split()
    if "avx512f" in flags:
        variables["OPENBLAS_CORETYPE"] = "SKYLAKEX"
    elif "avx2" in flags:
        amd = processor("vendor_id") == "AuthenticAMD"
        variables["OPENBLAS_CORETYPE"] = "ZEN" if amd else "HASWELL"
    return variables


def settings_of(model: str) -> list[Setting]:
    """Stock comes first, and then the tuned setting that does most on any processor."""
    # glibc otherwise gives large tensors back to the kernel, and faults them in on every step.
    malloc = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
    if model in IMAGE_MODELS:
        return [Setting("stock"), Setting("tuned", malloc, ["--channels-last"])]
    return [Setting("stock"), Setting("tuned", malloc), Setting("OpenBLAS", malloc | openblas())]


@dataclass
class Variant:
    setting: Setting
    mode: str
    process: Process
    qualifying_ms: float = 0

    @property
    def name(self) -> str:
        return f"{self.setting.name} {self.mode}"

    def time(self, steps: int = 1) -> float:
        return self.process.time(steps, mode=self.mode)


@dataclass
class Peer:
    python: str
    model: str
    stack: contextlib.ExitStack  # Ends the processes.
    first_loss: float | None = None

    def start(self, wanted: Sequence[tuple[Setting, Sequence[str]]], threads: int) -> list[Variant]:
        """A process for each setting, warm in each of its modes. Nothing is timed meanwhile."""
        print(f"{self.model}: starting and compiling PyTorch", file=sys.stderr)
        processes = [self.launch(setting, threads) for setting, _ in wanted]

        def warm(process: Process, modes: Sequence[str]) -> list[float]:
            return [process.ask(mode=mode)["loss"] for mode in modes]

        with ThreadPoolExecutor(len(processes)) as pool:
            losses = list(pool.map(warm, processes, (modes for _, modes in wanted)))
        if self.first_loss is None:
            self.first_loss = losses[0][0]
        return [
            Variant(setting, mode, process)
            for (setting, modes), process in zip(wanted, processes, strict=True)
            for mode in modes
        ]

    def launch(self, setting: Setting, threads: int) -> Process:
        variables = {k: v for k, v in os.environ.items() if not k.startswith(TUNING_PREFIXES)}
        variables.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "inductor"))
        variables["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # No pool that idles beside the timings.
        variables["OPENBLAS_NUM_THREADS"] = str(threads)
        script = str(ROOT / "benchmarks" / "peer_torch.py")
        command = [self.python, script, self.model, "--threads", str(threads), *setting.options]
        return self.stack.enter_context(Process(command, threads, variables | setting.variables))


def fastest(model: str, variants: Sequence[Variant]) -> Variant:
    """By the least of a few steps, none of which counts in the comparison that follows."""

    def qualify(entered: Sequence[Variant], rounds: int) -> None:
        times = interleave(f"{model}, qualifying", {v.name: v.time for v in entered}, rounds)
        for each in entered:
            each.qualifying_ms = min(each.qualifying_ms or float("inf"), *times[each.name])

    qualify(variants, QUALIFYING_ROUNDS)
    limit = RUNOFF_MARGIN * min(each.qualifying_ms for each in variants)
    if len(close := [each for each in variants if each.qualifying_ms <= limit]) > 1:
        qualify(close, RUNOFF_ROUNDS)
    return min(variants, key=lambda each: each.qualifying_ms)
