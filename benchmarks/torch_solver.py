"""The solver on PyTorch's graphs, against what PyTorch itself offers. Its parts are:

  budget    at 60% of the memory above weights and state: peaks, and the extra time of each way
  compiled  the same under inductor, against `activation_memory_budget`
  blocks    against eager with every block checkpointed, in the memory that this takes
  chunks    `gpt` in 260 MiB, and what chunked_loss saves on distilgpt2
  deep      how long 32 layers take

The program makes the plans. They are applied, timed side by side and measured here, on one thread.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

import torch_setups
from common import STEPTUNE, positive, print_table, run_json, share_one_core, spread
from steptune.torch import apply
from torch_rivals import Loop, checkpointed, compiled, fewest_blocks, largest_share

MIB = 1 << 20
SHARE = 0.6


def planned(name: str, budget_bytes: int | None, *knobs: str) -> tuple[Loop, float]:
    """With the peak that was planned."""
    source = ["--torch", f"{torch_setups.__file__}:{name}", "--python", sys.executable]
    options = [word for knob in (*knobs, "mem_opt=no_mem_opt") for word in ("--set", knob)]
    options += ["--budget", f"{budget_bytes}B"] if budget_bytes else []
    loop = Loop(name, " ".join(knobs))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "plan.json"))
        common = ["--device", "cpu", "--threads", "1", "--json", "-o", path]
        summary = run_json([STEPTUNE, "plan", *source, *options, *common])
        loop.parts = apply(loop.model, path).microbatches
    return loop, summary["planned_peak_bytes"]


def budget_of(plain: Loop) -> int:
    peak_bytes = plain.peak_bytes
    return int(SHARE * peak_bytes + (1 - SHARE) * plain.resident_bytes())


def ratios(loops: Sequence[Loop], rounds: int) -> list[list[float]]:
    """Of each one's steps to the first one's, round by round."""
    assert all(each.peak_bytes for each in loops)  # Which warms them up.
    times = share_one_core([each.step for each in loops], rounds)
    return [[b / a for a, b in zip(times[0], each, strict=True)] for each in times]


def against_rivals(
    plain: Loop,
    budget_bytes: int,
    rivals: Sequence[Loop | None],
    ways: Sequence[Sequence[str]],
    rounds: int,
) -> None:
    """`ways` are further knobs for the solver."""
    solved = dict(planned(plain.name, budget_bytes, "checkpoint=solver", *each) for each in ways)
    loops = [plain, *solved, *filter(None, rivals)]
    times = dict(zip(loops, ratios(loops, rounds), strict=True))
    best = min((statistics.median(times[each]) - 1 for each in rivals if each), default=None)
    rows = [["Way", "Planned MiB", "Peak MiB", "Time", "Extra, of the best rival's"]]
    for loop in loops:
        share = f"{(statistics.median(times[loop]) - 1) / best:.2f}" if best else "no rival fits"
        plan = f"{solved[loop] / MIB:.2f}" if loop in solved else ""
        figures = f"{loop.peak_bytes / MIB:.2f}", spread(times[loop], 3), share * (loop in solved)
        rows.append([loop.label, plan, *figures])
    print(f"\n{plain.name} in {budget_bytes / MIB:.2f} MiB\n")
    print_table(rows)


def budget(name: str, rounds: int) -> None:
    plain = Loop(name, "eager")
    limit = budget_of(plain)
    rivals = [fewest_blocks(name, limit, selective) for selective in (False, True)]
    ways = [[], ["chunked_loss=true"]] if name in torch_setups.LANGUAGE_MODELS else [[]]
    against_rivals(plain, limit, [*rivals, largest_share(name, limit, "aot_eager")], ways, rounds)


def under_inductor(name: str, rounds: int) -> None:
    limit = budget_of(Loop(name))
    rivals = [largest_share(name, limit, "inductor")]
    against_rivals(compiled(name, "inductor"), limit, rivals, [["compile=true"]], rounds)


def against_every_block(name: str, rounds: int) -> None:
    """Some of the candidates that `tune` searches, and so what its winner at least does."""
    by_hand = checkpointed(name)
    knobs = ["checkpoint=solver", *["chunked_loss=true"] * (name in torch_setups.LANGUAGE_MODELS)]
    ways = [[], ["compile=true"]]
    if name != "resnet18":  # Whose batch norm rules microbatches out.
        ways.append(["compile=true", "microbatches=4"])
    loops = [by_hand, *(planned(name, by_hand.peak_bytes, *knobs, *each)[0] for each in ways)]
    rows = [
        [loop.label, f"{loop.peak_bytes / MIB:.2f}", spread([1 / each for each in times], 2)]
        for loop, times in zip(loops, ratios(loops, rounds), strict=True)
    ]
    print(f"\n{name}\n")
    print_table([["Way", "Peak MiB", "Speed"], *rows])


def chunks(rounds: int) -> None:
    gpt = [
        Loop("gpt", "eager"),
        planned("gpt", 260 * MIB, "checkpoint=solver", "chunked_loss=true")[0],
    ]
    distilgpt2 = [Loop("distilgpt2", "eager"), planned("distilgpt2", None, "chunked_loss=true")[0]]
    rows = [
        [loop.name, loop.label, f"{loop.peak_bytes / MIB:.1f}", spread(times, 2)]
        for loops in (gpt, distilgpt2)
        for loop, times in zip(loops, ratios(loops, rounds), strict=True)
    ]
    print_table([["Model", "Way", "Peak, MiB", "Time"], *rows])


def deep() -> None:
    limit, seconds = budget_of(Loop("deep")), []
    for budget_bytes, knob in ((None, "checkpoint=none"), (limit, "checkpoint=solver")):
        start = time.monotonic()
        loop, planned_bytes = planned("deep", budget_bytes, knob)
        seconds.append(time.monotonic() - start)
    start = time.monotonic()
    loop.step()
    first_seconds = time.monotonic() - start
    print(
        f"32 layers: `plan` takes {seconds[1]:.1f} s, against {seconds[0]:.1f} s without the "
        f"solver. The first step takes {first_seconds:.1f} s. In {limit / MIB:.2f} MiB it "
        f"planned {planned_bytes / MIB:.2f}, and takes {loop.peak_bytes / MIB:.2f}."
    )


def main() -> None:
    by_model = {"budget": budget, "compiled": under_inductor, "blocks": against_every_block}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=[*by_model, "chunks", "deep"])
    parser.add_argument(
        "--models", nargs="+", choices=torch_setups.BLOCKS, default=torch_setups.BLOCKS
    )
    parser.add_argument("--rounds", type=positive, default=9, help="default: 9")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch._dynamo.config.recompile_limit = 64  # The rivals share their functions.
    if args.part in by_model:
        for name in args.models:
            torch.compiler.reset()
            by_model[args.part](name, args.rounds)
    elif args.part == "chunks":
        chunks(args.rounds)
    else:
        deep()


if __name__ == "__main__":
    main()
