"""The machine code of the GPU's kernels, as nvcc and NVRTC make it for an A100 and an H100.

None of it runs. These tests read what a kernel's speed rests on, and say nothing of that speed.
"""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import pytest
from test_cuda import CUDA, compile_with_nvrtc, one_program

pytestmark = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])

PACKS = {"float32": "floatsILi4E", "bfloat16": "bf16_pack"}  # as they are in a mangled name
LOADS, STORES, SHUFFLES, ROUNDS = "LDG.128", "STG.128", "SHFL", "F2FP.BF16"
# What each kernel has for both kinds of pack. Those that write activations also round.
WRITES_ACTIVATIONS = {
    "softmax": {LOADS, STORES, SHUFFLES},
    "softmax_grad": {LOADS, STORES, SHUFFLES},
    "layer_norm": {LOADS, STORES, SHUFFLES},
    "layer_norm_grad": {LOADS, STORES, SHUFFLES},
    "cross_entropy_grad": {LOADS, STORES},
    "batch_norm": {LOADS, STORES},
    "batch_norm_grad": {LOADS, STORES},
    "max_pool": {LOADS, STORES},
    "max_pool_grad": {LOADS, STORES},
    "average_pool": {LOADS, STORES},
    "average_pool_grad": {LOADS, STORES},
}
PACKED = WRITES_ACTIVATIONS | {
    "cross_entropy": {LOADS, SHUFFLES},
    "batch_moments": {LOADS, STORES},
    "batch_gradient_sums": {LOADS, STORES},
    "reduce_rows": {LOADS, SHUFFLES},
    "reduce_columns": {LOADS},
    "scatter_add": {LOADS},
}
OTHERS = {
    "gather": {LOADS, STORES},
    "adamw": {LOADS, STORES},
    "blend": {LOADS, STORES},
    "random_mask": {STORES},
}
MODELS = (
    "gpt:layers=1,width=64,heads=2,seq=32,batch=4,vocab=131,dropout=0.1",
    "llama:layers=1,width=64,heads=4,kv_heads=2,hidden=96,seq=32,batch=4,vocab=128",
)
LEAST_ACTIVATION = 4 * 32 * 32  # elements: llama's keys


@pytest.fixture(scope="session")
def cuobjdump():
    """cuobjdump(OPTION..., FILE) gives what it prints."""
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    found = [tool for folder in folders for tool in Path(folder).glob("*/bin/cuobjdump")]
    if not found:
        pytest.skip("cuobjdump is not installed: see tests/requirements.txt")
    env = os.environ | {"NVDISASM_PATH": str(found[0].parent)}
    return lambda *arguments, cwd=None: subprocess.check_output(
        [found[0], *arguments], text=True, env=env, cwd=cwd
    )


@pytest.fixture
def module(program, cuobjdump, architecture):
    path = program.parent / "libsteptune_cuda.so"
    if not path.exists():
        pytest.skip("the CUDA module is not built: it needs the toolkit, cuDNN and NCCL")
    if f".{architecture}.cubin" not in cuobjdump("-lelf", path):
        pytest.skip(f"the CUDA module is not built for {architecture}")
    return path


def stack_bytes(cuobjdump, path, architecture):
    """By kernel. Registers that spill go to the stack."""
    usage = cuobjdump("-res-usage", "-arch", architecture, path)
    found = re.findall(r"Function (\w+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", usage)
    assert len(found) == usage.count("Function ") > 0
    return {name: int(stack) + int(local) for name, stack, local in found}


def simplified(opcode):
    """LDG.E.128.CONSTANT is LDG.128, and F2FP.BF16.F32.PACK_AB is F2FP.BF16."""
    name, *modifiers = opcode.split(".")
    return ".".join([name, *(word for word in modifiers if word in ("128", "BF16", "F32x4"))])


def opcodes(cuobjdump, path):
    """By kernel."""
    listing = cuobjdump("-sass", path)
    instruction = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+ )?([A-Z][\w.]*)", re.MULTILINE)
    return {
        text.split()[0]: {simplified(opcode) for opcode in set(instruction.findall(text))}
        for text in listing.split("Function : ")[1:]
    }


def test_no_kernel_spills_or_has_a_stack_frame(cuobjdump, module, architecture):
    sizes = stack_bytes(cuobjdump, module, architecture)
    assert {name: size for name, size in sizes.items() if size} == {}


def test_kernels_move_128_bits_and_reduce_by_shuffles(cuobjdump, module, architecture, tmp_path):
    names = stack_bytes(cuobjdump, module, architecture)

    def mangled(kernel, pack=""):
        (name,) = (name for name in names if re.match(rf"_ZL?{len(kernel)}{kernel}.*{pack}", name))
        return name

    wanted = {mangled(kernel): set(codes) for kernel, codes in OTHERS.items()}
    for pack in PACKS.values():
        wanted |= {mangled(kernel, pack): set(codes) for kernel, codes in PACKED.items()}
        if architecture == "sm_90":
            wanted[mangled("scatter_add", pack)].add("REDG.F32x4")
    for kernel in WRITES_ACTIVATIONS:
        wanted[mangled(kernel, PACKS["bfloat16"])].add(ROUNDS)
    # There is a file of machine code for each source, and only some are worth disassembling.
    cuobjdump("-xelf", f".{architecture}.cubin", module, cwd=tmp_path)
    found = {}
    for path in tmp_path.glob("*.cubin"):
        if any(name.encode() in path.read_bytes() for name in wanted):
            found |= opcodes(cuobjdump, path)
    assert {
        name: codes - found[name] for name, codes in wanted.items() if codes - found[name]
    } == {}
    in_double = {"DADD", "DMUL", "DFMA"}
    assert [name for name, codes in found.items() if codes & in_double] == []


def elements(source):
    last, width = re.search(r"i > \(I\)(\d+)", source), re.search(r"WIDTH = (\d+)", source)
    return int(last[1]) + int(width[1])


def test_generated_kernels_move_activations_128_bits_at_a_time(
    steptune, standin, cuobjdump, architecture
):
    for model in MODELS:
        run = ("run", model, *CUDA, "--set", "precision=bf16", "--steps", 1)
        steptune(*run, env=standin(dry=1)).expect(0)
    sources = [path.read_text() for path in sorted(standin.folder.glob("*.cu"))]
    large = [source for source in sources if elements(source) >= LEAST_ACTIVATION]
    code, log = compile_with_nvrtc(standin, one_program(large), architecture)
    assert code, log
    path = steptune.folder / "chains.cubin"
    path.write_bytes(code)
    sizes = stack_bytes(cuobjdump, path, architecture)
    assert set(sizes.values()) == {0}
    found = opcodes(cuobjdump, path)
    assert any(ROUNDS in codes for codes in found.values())
    for i, source in enumerate(large):
        codes = found[f"chain{i}"]
        assert STORES in codes, source
        assert "STG" not in codes, source
        assert LOADS in codes or "LDG" not in codes, source
