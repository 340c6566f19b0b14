"""Holds back what a step's microbatches log, so that Lightning gets one value for the batch."""

import copy
import inspect
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from ..torch.loop.metrics import metrics_in
from . import private
from .merging import Share, reduced
from .packages import either


def _batch_size(sizes: list[Any], rows: list[int], all_rows: int) -> Any:
    """A step gives its number of samples, a constant, or a count such as that of its tokens."""
    if sizes == rows:
        return all_rows
    return sizes[0] if all(each == sizes[0] for each in sizes) else sum(sizes)


class Logs:
    def __init__(self, module: Any) -> None:
        self.module, self.signature = module, inspect.signature(either().LightningModule.log)
        self.calls: list[tuple[dict[str, Any], bool]] = []  # Of the part that is running.
        # By name, and by how often the part had logged that name before.
        self.kept: dict[tuple[str, int], list[tuple[Share, Any, int]]] = defaultdict(list)
        self.stand_in = torch.compiler.disable(self.note)

    def note(self, *args: Any, **kwargs: Any) -> None:
        given = self.signature.bind(self.module, *args, **kwargs).arguments
        del given["self"]
        value = given["value"]
        if isinstance(value, Tensor):
            given["value"] = value.detach().clone()
        self.calls.append((given, isinstance(value, Tensor) and value.requires_grad))

    @contextmanager
    def listening(self) -> Iterator[None]:
        """For the time of one `training_step`."""
        self.calls = []
        with mock.patch.object(self.module, "log", self.stand_in):
            yield

    def keep(self, weight: float, rows: int) -> None:
        """What the last part has logged."""
        times: Counter[str] = Counter()
        for given, is_loss in self.calls:
            name = given["name"]
            share = Share(given["value"], weight, is_loss)
            self.kept[name, times[name]].append((share, given, rows))
            times[name] += 1

    def flush(self, all_rows: int) -> None:
        kept, self.kept = self.kept, defaultdict(list)
        for entries in kept.values():
            shares, calls, rows = zip(*entries, strict=True)
            given = dict(calls[-1])
            if not isinstance(given["value"], Metric):
                given["value"] = reduced(shares, given.get("reduce_fx", "mean"))
            if given.get("batch_size") is not None:
                sizes = [each["batch_size"] for each in calls]
                given["batch_size"] = _batch_size(sizes, list(rows), all_rows)
            self.module.log(**given)


class Metrics:
    """A metric's state adds up over microbatches by itself, but its value for the step would be
    that of the last one. So a copy of each sees the parts of one batch."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.is_counting = module, True
        self.copies: dict[int, Any] = {}  # By `id`, since metrics overload `==`.

    @contextmanager
    def over_one_batch(self) -> Iterator[None]:
        called: dict[int, Any] = {}

        @torch.compiler.disable
        def update(metric: Any, args: Any, kwargs: Any, _value: Any) -> None:
            if self.is_counting:
                called[id(metric)] = metric
                with torch.no_grad():
                    self.copies[id(metric)].update(*args, **kwargs)

        with ExitStack() as hooks:
            for metric in metrics_in(self.module):
                if id(metric) not in self.copies:
                    self.copies[id(metric)] = twin = copy.deepcopy(metric)
                    twin.distributed_available_fn = lambda: False
                    twin.reset()
                hooks.enter_context(metric.register_forward_hook(update, with_kwargs=True))
            yield
        for key, metric in called.items():
            private.set_step_value(metric, self.copies[key].compute())
            self.copies[key].reset()

    @contextmanager
    def not_counting(self) -> Iterator[None]:
        """For a part that only makes this rank take as many passes as the others."""
        states = [(each, copy.deepcopy(each.metric_state)) for each in metrics_in(self.module)]
        with mock.patch.object(self, "is_counting", False):
            yield
        for metric, state in states:
            for name, value in state.items():
                setattr(metric, name, value)
