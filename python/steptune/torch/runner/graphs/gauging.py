"""Measures the operations of traced graphs on the device, with the step's own tensors."""

import statistics
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx

from ...graphs.dataflow import Dataflow
from ...graphs.emitting import OPERATION
from ..devices.device import Device
from ..user.survey import flop_counter

TIMINGS = 3


@dataclass
class Gauge:
    """Of all operations with the same arguments, values aside."""

    ms: float = 0
    flops: int = 0
    workspace_bytes: int = 0
    mark: int | None = None  # The number of the meter's reading that follows its run.


def _kind(value: Any) -> Any:
    return (value.shape, value.stride(), value.dtype) if isinstance(value, Tensor) else value


class Gauges:
    def __init__(self, device: Device, mark: Callable[[], int]) -> None:
        self.device, self.mark = device, mark
        self.known: dict[Hashable, Gauge] = {}
        self.is_metering = False

    @contextmanager
    def metering(self) -> Iterator[None]:
        """Around the device's own. Its meter would spoil the timings, so those come before."""
        self.is_metering = True
        yield
        for gauge in self.known.values():
            if gauge.mark is not None:
                reading = self.device.readings[gauge.mark]
                gauge.workspace_bytes = reading.peak_bytes - reading.level_bytes

    def gauge(self, run: Callable[[], Any], once: bool) -> Gauge:
        if once or self.is_metering:
            return Gauge()
        with flop_counter() as counter:
            run()
        ticks = [self.device.now()]
        for _ in range(TIMINGS):
            run()
            ticks.append(self.device.now())
        times = map(self.device.elapsed_ms, ticks, ticks[1:])
        return Gauge(statistics.median(times), counter.get_total_flops())

    def run(
        self, module: fx.GraphModule, flow: Dataflow, found: dict[int, Gauge], args: list[Any]
    ) -> Any:
        """Runs one pass, and puts its operations' gauges into `found`."""
        gauges = self

        class Gauging(fx.Interpreter):
            def run_node(self, node: fx.Node) -> Any:
                index, run = node.meta.get(OPERATION), super().run_node
                if index is None or node.op != "call_function":
                    return run(node)
                key = (
                    node.target,
                    repr(fx.node.map_aggregate(self.fetch_args_kwargs_from_env(node), _kind)),
                )
                if key not in gauges.known:
                    gauges.known[key] = gauges.gauge(lambda: run(node), flow.operations[index].once)
                gauge = found[index] = gauges.known[key]
                if not gauges.is_metering or gauge.mark is not None:
                    return run(node)
                gauges.mark()
                result = run(node)
                gauge.mark = gauges.mark()
                return result

        return Gauging(module).boxed_run(args)
