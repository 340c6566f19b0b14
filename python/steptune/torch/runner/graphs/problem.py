"""States a joint graph as a problem for steptune's C solver, and has the program solve it."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from ...graphs.dataflow import Schedule
from ..channel import DeclinedError, Json
from .chain import Subject


@dataclass(frozen=True)
class Question:
    """Which schedule keeps to these limits at the least cost? If none does, one comes close."""

    held_bytes: int
    peak_bytes: int
    ms: Sequence[float]  # Of each operation.
    starts: Sequence[Schedule]
    moves: int  # The annealer's effort.
    seed: int = 0


class Problem:
    """Two nodes part the passes. The *barrier* reads the outputs, and its workspace stands for all
    that runs until the backward pass, so it limits what is held. The next makes the tangents."""

    def __init__(self, subject: Subject) -> None:
        forward, backward = subject.flow.keeping(lambda _: True)
        self.subject, self.barrier = subject, len(forward)
        self.operations = [*forward, -1, -1, *backward]  # By node.
        self.nodes = {operation: node for node, operation in enumerate(self.operations)}

    def state(self, question: Question) -> Json:
        subject, flow = self.subject, self.subject.flow
        passed, begun = len(subject.sizes), len(subject.sizes) + 1  # Values of no size.
        output_bytes = sum(subject.sizes[value] for value in flow.outputs)
        nodes: list[Json] = []
        last_once: list[int] = []
        late = set(flow.tangents)
        for node, index in enumerate(self.operations):
            if node == self.barrier:
                between = max(0, question.peak_bytes - question.held_bytes - output_bytes)
                stated = {"inputs": flow.outputs, "outputs": [passed], "workspace_bytes": between}
            elif index < 0:
                stated = {"inputs": [passed], "outputs": [begun, *flow.tangents]}
            else:
                operation = flow.operations[index]
                is_free = operation.is_backward and late.isdisjoint(operation.reads)
                late.update(operation.writes if operation.is_backward else ())
                stated = {
                    "inputs": [*operation.reads, *[begun] * is_free],
                    "outputs": operation.writes,
                    "workspace_bytes": subject.workspaces[index],
                }
            once = index < 0 or flow.operations[index].once
            cost = 0 if index < 0 else question.ms[index]
            nodes.append(stated | {"cost": cost, "once": once, "after": last_once if once else []})
            last_once = [node] if once else last_once
        # The solver wants a maker for each value, also for those of operations that nothing needs.
        made = {value for node in nodes for value in node["outputs"]}
        idle = [value for value in range(passed) if value not in made]
        nodes[self.barrier]["outputs"] += idle
        sizes = [size if value in made else 0 for value, size in enumerate((*subject.sizes, 0, 0))]
        lasting = set(flow.lasting)
        return {
            "values": [{"bytes": size, "kept": v in lasting} for v, size in enumerate(sizes)],
            "nodes": nodes,
            "starts": [self.runs_of(each) for each in question.starts],
            "budget_bytes": max(1, question.peak_bytes),
            "seed": question.seed,
            "moves": question.moves,
        }

    def runs_of(self, schedule: Schedule) -> list[int]:
        forward, backward = ([self.nodes[index] for index in runs] for runs in schedule)
        return [*forward, self.barrier, self.barrier + 1, *backward]

    def schedule_of(self, runs: list[int]) -> Schedule:
        cut, operations = runs.index(self.barrier), [self.operations[node] for node in runs]
        passes = ([i for i in part if i >= 0] for part in (operations[:cut], operations[cut:]))
        return self.subject.flow.complete(passes)


def solve(subject: Subject, questions: Sequence[Question]) -> list[Schedule]:
    """steptune names its own program as it starts the runner."""
    problem, program = Problem(subject), os.environ.get("STEPTUNE_PROGRAM", "steptune")
    lines = "".join(json.dumps(problem.state(each)) + "\n" for each in questions)
    done = subprocess.run(
        [program, "internal-solve"], input=lines, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise DeclinedError(f"the solver failed ({done.stderr.strip() or done.returncode})")
    return [problem.schedule_of(json.loads(line)["runs"]) for line in done.stdout.splitlines()]
