"""The rows of speed.py that compare steps. All sides of one model take turns in the same rounds."""

import contextlib
import math
import statistics
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial

from common import Times, interleave, run_json, spread
from targets.peer import Peer, Variant, exported, fastest, settings_of
from targets.report import Report
from targets.sides import BUILD, CORES, on_one_core, start_steptune

LEAST_SPEEDS = {"gpt": 1.3, "resnet18": 1.3, "llama": 1.2, "bert": 1.2, "mobilenet": 1.2}
LEAST_SHARE_OF_LIMIT, LEAST_SPEED_IN_BUDGET, LEAST_SCALING, TWIN_MARGIN = 0.85, 1.3, 1.8, 0.03
MODELS_OF_ROWS = {"budget": ("gpt",), "threads": ("gpt", "resnet18"), "twins": ("gpt", "resnet18")}
MODES, CHECKPOINT_MODES = ("eager", "compiled"), ("checkpoint", "checkpoint compiled")
# Without swapping, which would only move memory out of the count.
IN_BUDGET = ("checkpoint=solver", "optimizer_in_backward=true", "mem_opt=scheduling_heuristics")
LOSS_TOLERANCE = 1e-4
MIB = 1 << 20

OURS, TWIN, OURS_2, OURS_IN_BUDGET = (
    f"steptune{how}" for how in ("", ", built in", ", two threads", ", in the budget")
)
OURS_IN_HALVES = f"{OURS_IN_BUDGET}, in two microbatches"
THEIRS, THEIRS_2, CHECKPOINTED = (
    f"PyTorch{how}" for how in ("", ", two threads", ", every block checkpointed")
)
LIMIT = "the limit"


def rows_of(model: str, rows: Collection[str]) -> set[str]:
    return {row for row in rows if model in MODELS_OF_ROWS.get(row, (row,))}


def limit_ms(flops: int) -> float:
    command = on_one_core(["env", "OMP_NUM_THREADS=1", str(BUILD / "benchmark_gemm_rate")])
    return 1e3 * flops / float(run_json(command)["flops_per_second"])


class Match:
    """Gathers the sides that the chosen rows need of one model, times them, and judges the rows."""

    def __init__(self, peer: Peer, steps: int, report: Report) -> None:
        self.model, self.peer, self.steps, self.report = peer.model, peer, steps, report
        self.files = exported(peer.python, peer.model)
        self.sides: dict[str, Callable[[], float]] = {}
        self.notes: dict[str, str] = {}
        self.times: Times = {}
        self.peak_bytes: dict[str, int] = {}
        self.budget_bytes = 0

    def add_steptune(self, side: str, arguments: Sequence[str], threads: int = 1) -> float:
        """Returns the first loss."""
        process = self.peer.stack.enter_context(start_steptune(arguments, threads))
        first = process.ask()
        self.sides[side] = partial(process.time, self.steps)
        self.notes[side] = f"{first['peak_bytes'] / MIB:.1f} MiB"
        self.peak_bytes[side] = first["peak_bytes"]
        return float(first["loss"])

    def add_pytorch(self, side: str, variants: Sequence[Variant]) -> Variant:
        winner = fastest(self.model, variants)
        self.sides[side], self.notes[side] = partial(winner.time, self.steps), winner.name
        figures = ", ".join(f"{each.name} {each.qualifying_ms:.0f}" for each in variants)
        self.report.qualifying.append([self.model + side.removeprefix(THEIRS), figures])
        return winner

    def check_loss(self, ours: float, variant: Variant) -> None:
        facts, theirs = variant.process.ask(want="facts"), self.peer.first_loss
        self.report.torch = facts["torch"]
        if facts["has_dropout"] or theirs is None:
            return
        if not math.isclose(ours, theirs, rel_tol=LOSS_TOLERANCE):
            sys.exit(f"{self.model}: steptune's first loss is {ours}, but PyTorch's is {theirs}")
        self.report.losses.append([self.model, f"{ours:.6f}", f"{theirs:.6f}"])

    def add_budget(self, variants: Sequence[Variant]) -> None:
        """The budget is the eager mode's peak, whichever mode is faster."""
        self.add_pytorch(CHECKPOINTED, variants)
        peak = variants[0].process.ask(mode=CHECKPOINT_MODES[0], want="peak")
        self.budget_bytes = peak["peak_bytes"]
        knobs = [word for setting in IN_BUDGET for word in ("--set", setting)]
        arguments = [*self.files, "--budget", str(self.budget_bytes), *knobs]
        self.add_steptune(OURS_IN_BUDGET, arguments)
        self.add_steptune(OURS_IN_HALVES, [*arguments, "--set", "microbatches=2"])

    def add_threads(self, winner: Variant) -> None:
        """Tuned eager takes part too, in case the best on one thread scales badly."""
        wanted = [(winner.setting, [winner.mode])]
        tuned = settings_of(self.model)[1]
        if winner.setting != tuned:
            wanted.append((tuned, []))
        if MODES[0] not in wanted[-1][1]:
            wanted[-1][1].append(MODES[0])
        self.add_pytorch(THEIRS_2, self.peer.start(wanted, threads=2))
        self.add_steptune(OURS_2, self.files, threads=2)

    def gather(self, rows: Collection[str]) -> None:
        loss = self.add_steptune(OURS, self.files)
        if "twins" in rows:  # Next in turn, since a few percent are at stake.
            self.add_steptune(TWIN, [self.model])
        modes = MODES if self.model in rows or "threads" in rows else ()
        checkpoint_modes = CHECKPOINT_MODES if "budget" in rows else ()
        if not modes and not checkpoint_modes:
            return
        wanted = [(setting, (*modes, *checkpoint_modes)) for setting in settings_of(self.model)]
        variants = self.peer.start(wanted, threads=1)
        self.check_loss(loss, variants[0])
        if modes:
            winner = self.add_pytorch(THEIRS, [each for each in variants if each.mode in modes])
            if self.model == "gpt" and "gpt" in rows:
                flops = winner.process.ask(want="flops")["flops"]
                self.sides[LIMIT], self.notes[LIMIT] = (
                    partial(limit_ms, flops),
                    f"{flops / 1e9:.0f} GFLOP",
                )
            if "threads" in rows:
                self.add_threads(winner)
        if checkpoint_modes:
            self.add_budget([each for each in variants if each.mode in checkpoint_modes])

    def speed(self, side: str, against: str) -> list[float]:
        return [b / a for a, b in zip(self.times[side], self.times[against], strict=True)]

    def judge_unconstrained(self) -> None:
        row, least = f"`{self.model}`: speed against PyTorch", LEAST_SPEEDS[self.model]
        speed = self.speed(OURS, THEIRS)
        if LIMIT not in self.times:
            self.report.judge_speed(row, speed, least)
            return
        share = self.speed(OURS, LIMIT)
        self.report.judge(
            f"{row}; share of the limit",
            f"{spread(speed, 2)}; {spread(share, 2)}",
            f"{least}, or {LEAST_SHARE_OF_LIMIT}",
            statistics.median(speed) >= least or statistics.median(share) >= LEAST_SHARE_OF_LIMIT,
        )

    def judge_budget(self) -> None:
        row = f"`{self.model}` in {self.budget_bytes / MIB:.0f} MiB: speed against checkpointing"
        for side, name in (OURS_IN_BUDGET, row), (OURS_IN_HALVES, f"{row}, in two microbatches"):
            if self.peak_bytes[side] > self.budget_bytes:
                self.report.judge(name, "does not fit", f"{LEAST_SPEED_IN_BUDGET}", False)
            else:
                self.report.judge_speed(name, self.speed(side, CHECKPOINTED), LEAST_SPEED_IN_BUDGET)

    def judge_threads(self) -> None:
        ours, theirs = self.speed(OURS_2, OURS), self.speed(THEIRS_2, THEIRS)
        self.report.judge(
            f"`{self.model}`: two threads against one",
            spread(ours, 2),
            f"{LEAST_SCALING}, or PyTorch's {spread(theirs, 2)}",
            statistics.median(ours) >= min(LEAST_SCALING, statistics.median(theirs)),
        )

    def judge_twins(self) -> None:
        speed = self.speed(OURS, TWIN)
        self.report.judge(
            f"`{self.model}`: speed imported against built in",
            spread(speed, 3),
            f"within {TWIN_MARGIN:.0%}",
            abs(statistics.median(speed) - 1) <= TWIN_MARGIN,
        )

    def play(self, rows: Collection[str], rounds: int) -> None:
        self.gather(rows)
        self.times = interleave(self.model, self.sides, rounds)
        for side, times in self.times.items():
            self.report.steps.append([self.model, f"{side} ({self.notes[side]})", spread(times, 0)])
        for row, judge in (
            (self.model, self.judge_unconstrained),
            ("budget", self.judge_budget),
            ("threads", self.judge_threads),
            ("twins", self.judge_twins),
        ):
            if row in rows:
                judge()


def compare_steps(
    rows: Collection[str], python: str, rounds: int, steps: int, report: Report
) -> None:
    if "threads" in rows and len(CORES) < 2:
        print("threads: skipped, as there is only one core", file=sys.stderr)
        rows = set(rows) - {"threads"}
    for model in LEAST_SPEEDS:
        if own := rows_of(model, rows):
            with contextlib.ExitStack() as stack:
                Match(Peer(python, model, stack), steps, report).play(own, rounds)
