"""Leaves a weight without a gradient where eager PyTorch would.

A traced graph takes an output that the loss does not use to have a gradient of zero. The weights
that only this output depends on would get zeros too, and the optimizer would decay them.
"""

from typing import Any

import torch
from torch import Tensor, fx

from .. import private
from ..plan import PlanError
from .joint import Joint

Gradients = tuple[Tensor | None, ...]


class Tangents:
    """Knows for each input's gradient the outputs from which it comes."""

    def __init__(self, joint: Joint) -> None:
        graph = joint.module.graph
        places = private.tangent_places(graph)
        sources: dict[Any, frozenset[int]] = {n: frozenset([i]) for n, i in places.items()}
        for node in graph.nodes:
            if node not in sources:
                sources[node] = frozenset().union(*(sources[n] for n in node.all_input_nodes))
        inputs = [node for node in graph.find_nodes(op="placeholder") if node not in places]
        self.places, self.output_count = list(places.values()), joint.output_count
        self.sources = [
            sources[gradient] if isinstance(gradient, fx.Node) else frozenset()
            for node, gradient in zip(inputs, joint.gradients, strict=False)
            if isinstance(node.meta.get("val"), Tensor)
        ]

    def watch(self, node: Any) -> None:
        """`node` is a call of the graph, in autograd's own."""
        node.register_prehook(self.see)

    def see(self, tangents: Gradients) -> None:
        if torch.is_grad_enabled():
            raise PlanError(
                "a traced graph has no second derivative; leave out create_graph, or have the loss "
                "function of setup take it too, and tune again"
            )
        # A hook that comes after the node keeps its tangents alive, so it is added only now.
        if len(tangents) != self.output_count:
            is_whole = all(each is not None for each in tangents)
        else:
            is_whole = all(tangents[place] is not None for place in self.places)
        if not is_whole:
            private.running_node().register_hook(self.drop_zeros)

    def drop_zeros(self, gradients: Gradients, tangents: Gradients) -> Gradients:
        if (len(gradients), len(tangents)) != (len(self.sources), self.output_count):
            raise PlanError(
                "the loss leaves an output of a traced graph unused, and steptune cannot tell "
                "which weights then get no gradient; use a plan that goes by blocks"
            )
        return tuple(
            None if places and all(tangents[place] is None for place in places) else gradient
            for gradient, places in zip(gradients, self.sources, strict=True)
        )
