"""Reads PyTorch's joint graph of a forward and a backward pass as a dataflow."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from .. import private
from ..compiling import draws
from ..nested import tensors_in
from .dataflow import Dataflow, Operation
from .rewrites import rewrite


def _has_effects(node: fx.Node) -> bool:
    """One from outside ATen may have, such as a collective or a user's kernel."""
    is_foreign = not private.name_of(node.target)
    return is_foreign or draws(node) or node.is_impure(impure_random=False) or "once" in node.meta


def _name(node: fx.Node) -> str:
    return private.name_of(node.target) or str(getattr(node.target, "__name__", node.target))


class Joint:
    """A *value* is a storage, of which any number of nodes may be views."""

    def __init__(self, module: fx.GraphModule, output_count: int) -> None:
        rewrite(module.graph)
        self.module, self.output_count = module, output_count
        self.nodes: list[fx.Node] = []  # Of each operation.
        self.sizes: list[Any] = []  # Of each value in bytes; symbolic if the graph's shapes are.
        self.values: dict[int, int | None] = {}  # By storage; None for inputs and constants.
        self.backward_nodes: set[fx.Node] = set()
        operations: list[Operation] = []
        tangents: list[int] = []
        for node in module.graph.nodes:
            if private.is_backward(node) or self.backward_nodes & {*node.all_input_nodes}:
                self.backward_nodes.add(node)
            if node.op == "placeholder" and node in self.backward_nodes:
                tangents += self.new_values(node)
            elif node.op in ("placeholder", "get_attr"):
                self.values.update(dict.fromkeys(self.storages(node)))
            elif node.op == "call_function" and (operation := self.operation_of(node)):
                operations.append(operation)
                self.nodes.append(node)
        results = module.graph.output_node().args[0]
        assert isinstance(results, list | tuple)
        self.outputs, self.gradients = list(results[:output_count]), list(results[output_count:])
        outputs, gradients = self.values_of(self.outputs), self.values_of(self.gradients)
        lasting = gradients if private.BACKWARD_FREES_TANGENTS else (*gradients, *tangents)
        self.flow = Dataflow(tuple(operations), outputs, tuple(tangents), lasting)

    def storages(self, node: fx.Node) -> dict[int, Tensor]:
        return {private.storage_of(each): each for each in tensors_in(node.meta.get("val"))}

    def values_of(self, nodes: Any) -> tuple[int, ...]:
        keys = (key for node in nodes if isinstance(node, fx.Node) for key in self.storages(node))
        return tuple(dict.fromkeys(v for key in keys if (v := self.values.get(key)) is not None))

    def new_values(self, node: fx.Node) -> tuple[int, ...]:
        first = len(self.sizes)
        for key, tensor in self.storages(node).items():
            if key not in self.values:
                self.values[key] = len(self.sizes)
                self.sizes.append(private.expression_of(tensor.untyped_storage().nbytes()))
        return tuple(range(first, len(self.sizes)))

    def operation_of(self, node: fx.Node) -> Operation | None:
        """None for a view, for one of an operation's several results, and for a size."""
        if node.target is operator.getitem:
            return None
        if private.written_by(node.target):
            raise NotImplementedError(f"{_name(node)} writes to a tensor in the backward pass")
        reads, writes = self.values_of(node.all_input_nodes), self.new_values(node)
        is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
        if not writes and (self.storages(node) or (is_number and not reads)):
            return None
        once = _has_effects(node) or not writes
        return Operation(_name(node), reads, writes, node in self.backward_nodes, once)
