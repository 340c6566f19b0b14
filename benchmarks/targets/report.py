"""What speed.py has found, and its tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from common import print_table, spread

Table = list[list[str]]


@dataclass
class Report:
    torch: str = ""
    targets: Table = field(default_factory=list)
    steps: Table = field(default_factory=list)
    qualifying: Table = field(default_factory=list)
    losses: Table = field(default_factory=list)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)  # By model and kind.

    def judge(self, row: str, measured: str, target: str, met: bool) -> None:
        self.targets.append([row, measured, target, "met" if met else "missed"])

    def judge_speed(self, row: str, ratios: Sequence[float], least: float) -> None:
        self.judge(row, spread(ratios, 2), f"{least}", statistics.median(ratios) >= least)

    def print(self) -> None:
        kinds = {kind for shares in self.shares.values() for kind in shares}
        ordered = sorted(kinds, key=lambda k: -sum(s.get(k, 0) for s in self.shares.values()))
        shares = [
            [kind, *(f"{s[kind]:.1%}" if kind in s else "" for s in self.shares.values())]
            for kind in ordered
        ]
        for heading, rows in (
            (["Row", "Measured", "Target", "Verdict"], self.targets),
            (["Model", "Side", "Step, ms"], self.steps),
            (["Model", "PyTorch's least step in qualifying, ms"], self.qualifying),
            (["Model", "steptune's first loss", "PyTorch's"], self.losses),
            (["Share of kernel time", *self.shares], shares),
        ):
            if rows:
                print()
                print_table([heading, *rows])
