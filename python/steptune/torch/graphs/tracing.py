"""Takes a forward graph from PyTorch's compiler, and makes it run by a schedule of our choice."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .. import private
from ..nested import tensors_in
from ..plan import PlanError
from ..wrapping import Forward
from .dataflow import Dataflow, Footprint, Schedule
from .emitting import emit
from .joint import Joint
from .tangents import Tangents

Backend = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]
# Makes a pass runnable. It is given a list that it empties, so that it can free what it has read.
Lower = Callable[[fx.GraphModule, Sequence[Any], bool], Callable[[list[Any]], Any]]

# PyTorch compiles a function only so many times. Blocks share theirs, and may each need their own.
MOST_COMPILATIONS = 1024


class Graph:
    """One traced graph under one schedule."""

    flow: Dataflow | None = None  # None if nothing in it needs a gradient.
    schedule: Schedule
    workspaces: Sequence[int]

    def __init__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        choose: Callable[["Graph", Joint], tuple[Schedule, Sequence[int]]],
        lower: Lower,
    ) -> None:
        """`choose` gives the schedule, and each operation's workspace."""
        # The compiler keeps `partition`, and would keep this call's activations with it.
        numbers = [each if isinstance(each, torch.SymInt) else None for each in inputs]

        def partition(whole: fx.GraphModule, output_count: int) -> tuple[Any, Any]:
            joint = Joint(whole, output_count)
            self.flow, self.symbolic_sizes, self.tangents = joint.flow, joint.sizes, Tangents(joint)
            self.symbols = private.symbols_among(numbers)
            self.example = tuple(private.hint_of(numbers[at]) for at in self.symbols.values())
            self.schedule, self.workspaces = choose(self, joint)
            return emit(joint, self.schedule)

        self.footprints: dict[tuple[int, ...], Footprint] = {}
        self.run = private.compile_passes(module, inputs, partition, lower)

    def shape_of(self, args: Sequence[Any]) -> tuple[int, ...]:
        """The sizes that vary from call to call."""
        return tuple(args[place] for place in self.symbols.values())

    def sizes(self, shape: tuple[int, ...]) -> list[int]:
        given = dict(zip(self.symbols, shape, strict=True))
        known = {size: private.evaluate(size, given) for size in set(self.symbolic_sizes)}
        return [known[size] for size in self.symbolic_sizes]

    def footprint(self, args: Sequence[Any]) -> Footprint:
        assert self.flow
        shape = self.shape_of(args)
        if shape not in self.footprints:
            sizes = self.sizes(shape)
            self.footprints[shape] = self.flow.footprint(self.schedule, sizes, self.workspaces)
        return self.footprints[shape]

    def __call__(self, *args: Any) -> Any:
        first = private.next_operation()
        results = self.run(*args)
        for node in nodes_since(first, (results, args)) if self.flow else ():
            if private.is_traced(node):
                self.tangents.watch(node)
        return results


def nodes_since(first: int, results: Any) -> Iterator[Any]:
    """Those of autograd's nodes behind these tensors that were made from that number on."""
    waiting, seen = [each.grad_fn for each in tensors_in(results)], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and private.number_of(node) >= first:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
            yield node


def given(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors among the arguments, but not those of an object such as a cache, which grows."""
    values = [*args, *kwargs.values()]
    values += (each for value in list(values) if isinstance(value, tuple | list) for each in value)
    return [each for each in values if isinstance(each, Tensor)]


class Traced:
    """Stands in for a module's `forward`.

    The shapes that it sees first get graphs of their own, which are the fastest. All others share
    graphs with symbolic sizes. So do those too if they are traced again, as for a number that
    changes with each call.
    """

    def __init__(self, name: str, backend: Backend, forward: Forward) -> None:
        self.name, self.fixed_tracings = name, 0
        self.fixed_shapes: list[torch.Size] | None = None
        self.fixed = torch.compile(forward, backend=backend, dynamic=False)
        self.varying = torch.compile(forward, backend=backend)

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        shapes = [each.shape for each in given(args, kwargs)]
        is_fixed = self.fixed_tracings < 2 and self.fixed_shapes in (None, shapes)
        with private.noting_compiles() as compiles:
            results = (self.fixed if is_fixed else self.varying)(*args, **kwargs)
        if is_fixed:
            self.fixed_shapes, self.fixed_tracings = shapes, self.fixed_tracings + bool(compiles)
        if compiles:  # The compiler's garbage holds activations, and might for many steps.
            gc.collect()
        return results

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            with private.tracing_whole_graphs(MOST_COMPILATIONS):
                return self.run(args, kwargs)
        except private.compiler_errors() as error:
            cause = getattr(error, "inner_exception", error)
            if isinstance(cause, PlanError | MemoryError | torch.OutOfMemoryError):
                raise cause from None
            line = next(iter(str(cause).strip().splitlines()), "")
            raise PlanError(
                f"{called(self.name)} cannot be traced ({type(cause).__name__}: {line[:300]})"
            ) from error


def called(name: str) -> str:
    return f'"{name}"' if name else "the model"
