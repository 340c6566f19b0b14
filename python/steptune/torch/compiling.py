"""`torch.compile` under a memory budget that never has the backward pass draw a mask anew."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import private
from .plan import Plan, PlanError, suggest
from .wrapping import Forward

# PyTorch's 8 are soon used up by masks that come and go, a last small batch and evaluation. What
# then ran eagerly would have another peak than was measured.
MOST_COMPILATIONS = 64


def draws(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = private.arguments_of(node.target, node.args, node.kwargs)
    is_attention = "attention" in private.name_of(node.target)
    return not is_attention or given.get("dropout_p", 0) != 0


def _random_values(forward_nodes: list[Any]) -> list[Any]:
    """Under a budget the compiler recomputes these like any others, from whatever state the
    generator has by then. Of those that are saved, it drops what the backward pass never reads."""
    return [
        each
        for node in forward_nodes
        if draws(node)
        for each in (node, *(user for user in node.users if user.target is operator.getitem))
        if isinstance(each.meta.get("val"), Tensor)
    ]


def compiler(plan: Plan) -> Callable[[Forward], Forward]:
    """Like modules that it compiles share their code."""
    name, backends = plan.compile_backend, torch.compiler.list_backends(exclude_tags=())
    if name not in backends:
        raise PlanError(f'torch.compile has no backend "{name}"{suggest(name, backends)}')

    # With a backend of its own, a plan never gets code that was compiled for another's budget. The
    # tag does the same for the cache on disk.
    def backend(graph: Any, inputs: Any) -> Any:
        tag = f"{torch.compiler.config.cache_key_tag}steptune"
        with (
            private.partitioning(plan.compile_memory_budget, _random_values),
            private.tracing_backward_without_autocast(),
            torch.compiler.config.patch(cache_key_tag=tag),
        ):
            return private.compiler_backend(name)(graph, inputs)

    def compiled(forward: Forward) -> Forward:
        run = torch.compile(forward, backend=backend)

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return run(*args, **kwargs)
            with private.compiling_up_to(MOST_COMPILATIONS):
                return run(*args, **kwargs)

        return call

    return compiled
