"""Runs a plan's modules by its schedules, or by others that keep less if those would not fit."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import fx, nn

from .. import private
from ..blocks import may_be_block
from ..plan import Plan, PlanError
from ..wrapping import Forward, wrap_forward
from .accounts import ADVICE, Account, refuse
from .adapting import Adaptation
from .dataflow import Schedule
from .decisions import Decisions, read_decisions
from .eager import as_it_is
from .joint import Joint
from .tracing import Graph, Lower, Traced
from .traffic import Traffic, largest_input

LOWERINGS: dict[str, Lower] = {
    "inductor": private.lower_with_inductor,
    "aot_eager": as_it_is,
    "eager": as_it_is,
}


def _unplanned_twins(modules: Mapping[str, nn.Module], decisions: Decisions) -> list[str]:
    """The further blocks of a model that is deeper than the one that was solved. A class such as
    `nn.Sequential` may also be that of the model itself, and of parts that are no blocks."""

    def kind(name: str) -> tuple[str, type]:
        return name.rpartition(".")[0], type(modules[name])

    kinds = {kind(name) for name in decisions.modules if name}
    planned = {modules[name] for name in decisions.modules}
    return [
        name
        for name, each in modules.items()
        if name and kind(name) in kinds and each not in planned and may_be_block(each)
    ]


def _only_evaluated(name: str, forward: Forward) -> Forward:
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            raise PlanError(
                f'the plan has no graph for "{name}", which would keep everything; {ADVICE}'
            )
        return forward(*args, **kwargs)

    return run


class Follower:
    def __init__(self, plan: Plan, modules: Mapping[str, nn.Module], undo: ExitStack) -> None:
        backend = plan.compile_backend if plan.compile else "eager"
        if backend not in LOWERINGS:
            raise PlanError(f'"graphs" cannot be compiled by "{backend}", only by "inductor"')
        decisions, self.lower = read_decisions(plan.graphs), LOWERINGS[backend]
        self.accounts = [Account(*each, decisions) for each in decisions.modules.items()]
        self.largest_input = decisions.largest_input
        self.running: list[Account] = []
        # The compiler keeps what it has traced by backend, so modules with like plans share it.
        backends: dict[tuple[int, ...], Any] = {}
        for place, account in enumerate(self.accounts):
            own = backends.setdefault(tuple(account.planned.calls), functools.partial(self.compile))
            wrap_forward(modules[account.name], functools.partial(self.follow, place, own), undo)

        for name in _unplanned_twins(modules, decisions):
            wrap_forward(modules[name], functools.partial(_only_evaluated, name), undo)

    def guarded(self, forward: Forward) -> Forward:
        """For the model's `forward`. What lies outside the graphs stays eager, as it was measured,
        also under a compiler of the user's."""

        @torch.compiler.disable
        def run(*args: Any, **kwargs: Any) -> Any:
            if (
                torch.is_grad_enabled()
                and (size := largest_input(args, kwargs)) > self.largest_input
            ):
                refuse(
                    "",
                    f"an input has {size:,} elements, and the plan is for {self.largest_input:,}",
                )
            for account in self.accounts:
                account.visits = 0
            try:
                return forward(*args, **kwargs)
            finally:
                for account in self.accounts:
                    account.visits = None

        result: Forward = run
        return result

    def follow(self, place: int, backend: Any, forward: Forward) -> Forward:
        account = self.accounts[place]
        traced = Traced(account.name, backend, forward)

        @torch.compiler.disable
        def run(*args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():
                return forward(*args, **kwargs)
            account.open(Traffic(args, kwargs), self.accounts[:place])
            self.running.append(account)
            try:
                results = traced(*args, **kwargs)
            finally:
                self.running.pop()
            account.close(results)
            return results

        result: Forward = run
        return result

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """The compiler's backend."""
        account, is_settled = self.running[-1], False
        account.traffic.note(inputs)

        def adapted(graph: Graph, joint: Joint) -> tuple[Schedule, Sequence[int]]:
            nonlocal is_settled
            adaptation = Adaptation(account.next_graph(), joint.flow)
            sizes, workspaces = graph.sizes(graph.example), adaptation.workspaces

            schedules = list(adaptation.schedules())
            footprints = {s: joint.flow.footprint(s, sizes, workspaces) for s in schedules}

            def overdraft(schedule: Schedule) -> tuple[int, int]:
                return account.overdraft(footprints[schedule], footprints[schedules[0]])

            schedule = min(schedules, key=overdraft)
            is_settled = not any(overdraft(schedule)) and (adaptation.is_same or not graph.example)
            return schedule, workspaces

        def thriftiest(_: Graph, joint: Joint) -> tuple[Schedule, Sequence[int]]:
            return joint.flow.keeping(lambda _: False), graphs[0].workspaces

        graphs = [Graph(module, inputs, adapted, self.lower)]
        if graphs[0].flow is None:
            return graphs[0]
        if not is_settled:
            graphs.append(Graph(module, inputs, thriftiest, self.lower))
        return functools.partial(self.call, graphs)

    def call(self, graphs: Sequence[Graph], *args: Any) -> Any:
        account = self.running[-1]
        account.traffic.note(args)
        faithful = graphs[0].footprint(args)
        graph = min(graphs, key=lambda each: account.overdraft(each.footprint(args), faithful))
        account.charge(graph.footprint(args))
        return graph(*args)
