"""Traces some modules, and records a step in which their graphs keep as little as they can."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from ... import private
from ...graphs.dataflow import Dataflow, Schedule
from ...graphs.eager import as_it_is, for_eager
from ...graphs.joint import Joint
from ...graphs.tracing import Graph, Traced, called, nodes_since
from ...graphs.traffic import Traffic, largest_input
from ...wrapping import Forward, wrap_forward
from ..channel import DeclinedError, Json
from ..check import Sketches, gradients_of, place_weights
from ..profile import BACKWARD, BETWEEN, FORWARD
from ..step import Bench, Stepper
from .gauging import Gauge, Gauges

MOST_TRACING_STEPS = 4


@dataclass(eq=False)
class Call:
    """One run of a graph, forward and then backward."""

    graph: Graph
    flow: Dataflow
    sizes: list[int]
    gauges: dict[int, Gauge] = field(default_factory=dict)  # By operation.
    has_backward: bool = False


@dataclass
class Visit:
    """One call of a traced module."""

    name: str
    number: int  # From 1, within one call of the model.
    traffic: Traffic
    calls: list[Call] = field(default_factory=list)


@dataclass
class Stretch:
    """Of the step: a pass of one call, or what lies between two."""

    phase: str
    call: Call | None
    start_bytes: int
    peak_bytes: int


@dataclass
class Recording:
    visits: list[Visit]
    stretches: list[Stretch]
    largest_input: int
    gradients: Sketches  # Of `gradients_of`.


class _Recorder:
    def __init__(self, bench: Bench, names: Sequence[str]) -> None:
        self.device, self.names = bench.workload.device, names
        self.gauges = Gauges(self.device, self.mark)
        self.visits: list[Visit] = []
        self.call: Call | None = None  # The one that is about to run.
        self.seen: set[str] = set()  # The modules of the last step, also those under no_grad.
        self.numbers: Counter[str] = Counter()
        self.largest_input = 0
        self.marks = 0
        self.starts: list[tuple[int, str, Call | None]] = []  # Of stretches, with their marks.

    def mark(self) -> int:
        self.device.mark()
        self.marks += 1
        return self.marks - 1

    def begin(self, phase: str, call: Call | None = None) -> None:
        if self.gauges.is_metering:
            self.starts.append((self.mark(), phase, call))

    def enter_model(self, _: Any, args: Any, kwargs: Any) -> None:
        self.numbers.clear()
        self.largest_input = max(self.largest_input, largest_input(args, kwargs))

    def watch(self, name: str, backend: Any, forward: Forward) -> Forward:
        traced = Traced(name, backend, forward)

        @torch.compiler.disable
        def run(*args: Any, **kwargs: Any) -> Any:
            if private.is_in_backward():
                raise DeclinedError(f"the model itself recomputes {called(name)}")
            self.seen.add(name)
            if not torch.is_grad_enabled():
                return forward(*args, **kwargs)
            self.numbers[name] += 1
            visit = Visit(name, self.numbers[name], Traffic(args, kwargs))
            self.visits.append(visit)
            results = traced(*args, **kwargs)
            visit.traffic.end(results)
            return results

        result: Forward = run
        return result

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        def thriftiest(_: Graph, joint: Joint) -> tuple[Schedule, Sequence[int]]:
            return joint.flow.keeping(lambda _: False), ()

        graph = Graph(module, inputs, thriftiest, self.lower)
        return graph if graph.flow is None else functools.partial(self.run, graph)

    def lower(self, module: fx.GraphModule, inputs: Sequence[Any], is_backward: bool) -> Any:
        plain, gauged = as_it_is(module, inputs, is_backward), for_eager(module)

        def run(args: list[Any]) -> Any:
            call, self.call = self.call, None
            if call is None:  # Nothing in this graph needs a gradient.
                return plain(args)
            call.has_backward |= is_backward
            self.begin(BACKWARD if is_backward else FORWARD, call)
            results = self.gauges.run(gauged, call.flow, call.gauges, args)
            self.begin(BETWEEN)
            return results

        return private.as_boxed(run)

    def run(self, graph: Graph, *args: Any) -> Any:
        assert graph.flow
        call = self.call = Call(graph, graph.flow, graph.sizes(graph.shape_of(args)))
        self.visits[-1].calls.append(call)
        self.visits[-1].traffic.note(args)
        first = private.next_operation()
        results = graph(*args)
        for node in filter(private.is_traced, nodes_since(first, (results, args))):
            node.register_prehook(lambda _: setattr(self, "call", call))
        return results

    def outline(self) -> set[Any]:
        """Of the last step, which it forgets."""
        visits, self.visits = self.visits, []
        self.numbers.clear()
        if skipped := [name for name in self.names if name not in self.seen]:
            raise DeclinedError(f"it does not call {called(skipped[0])} in every step")
        self.seen.clear()
        return {(v.name, *((call.flow, *call.sizes) for call in v.calls)) for v in visits}

    def settles(self, stepper: Stepper) -> bool:
        for _ in range(MOST_TRACING_STEPS):
            with private.noting_compiles() as compiles:
                stepper.step()
            self.outline()
            if not compiles:
                return True
        return False

    def record(self, stepper: Stepper) -> Recording:
        workload = stepper.workload
        gradients = gradients_of(stepper)
        self.outline()
        # The first step may fill caches. From the second on, other values must change nothing.
        place_weights(workload, 2)
        stepper.step([workload.resampled(1)] * workload.loop.accumulate)
        other = self.outline()
        place_weights(workload, 1)
        if not self.settles(stepper):
            raise DeclinedError("PyTorch traces it anew in every step")
        resident_bytes = sum(stepper.resident_bytes().values())
        with self.gauges.metering(), self.device.metering(resident_bytes):
            self.begin(BETWEEN)
            stepper.step()
            self.begin(BETWEEN)
        visits = self.visits
        if not other <= self.outline():
            raise DeclinedError(
                "its graphs change from step to step, as they do where shapes or branches depend "
                "on the data or on chance"
            )
        readings = self.device.readings
        stretches = [
            Stretch(
                phase,
                call,
                readings[start].level_bytes,
                max(r.peak_bytes for r in readings[start + 1 : end + 1]),
            )
            for (start, phase, call), (end, _, _) in zip(self.starts, self.starts[1:], strict=False)
        ]
        return Recording(visits, stretches, self.largest_input, gradients)


def record(bench: Bench, setting: Json, names: Sequence[str]) -> Recording:
    """Declines, with the cause, where the modules cannot be traced."""
    recorder, modules = _Recorder(bench, names), dict(bench.workload.model.named_modules())
    backend = functools.partial(recorder.compile)
    with ExitStack() as undo:
        undo.callback(torch.compiler.reset)
        undo.enter_context(
            modules[""].register_forward_pre_hook(recorder.enter_model, with_kwargs=True)
        )
        for name in names:
            wrap_forward(modules[name], functools.partial(recorder.watch, name, backend), undo)
        with bench.running(setting, traces=True) as stepper:
            recording = recorder.record(stepper)
    counts: dict[str, int] = {}
    for visit in recording.visits:
        if counts.setdefault(visit.name, len(visit.calls)) != len(visit.calls):
            raise DeclinedError(
                f"{called(visit.name)} runs other graphs each time that it is called"
            )
    if not any(counts.values()):
        raise DeclinedError("PyTorch's compiler is turned off, or makes no graph of it")
    return recording
