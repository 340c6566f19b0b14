"""Makes the forward and the backward graph that run a schedule."""

import operator

import torch
from torch import fx

from .. import private
from .dataflow import Schedule
from .joint import Joint

OPERATION = "operation"  # In a node's `meta`: the operation of which it is a run.


class _Emitter:
    """Writes a joint graph in which each run is a node of its own."""

    def __init__(self, joint: Joint) -> None:
        self.joint, self.graph = joint, fx.Graph()
        # By node of the old graph, for inputs, operations and the results of those.
        self.latest = {
            node: self.graph.node_copy(node)
            for node in joint.module.graph.find_nodes(op="placeholder")
        }

    def copy(self, node: fx.Node) -> fx.Node:
        new = self.graph.node_copy(node, self.read)
        new.meta = private.without_pass(node)
        return new

    def read(self, node: fx.Node) -> fx.Node:
        """A view is made anew on the latest copy of its base, so that it keeps no older one."""
        return self.latest[node] if node in self.latest else self.copy(node)

    def run(self, index: int) -> None:
        node = self.joint.nodes[index]
        self.latest[node] = self.copy(node)
        self.latest[node].meta[OPERATION] = index
        results = [node]
        while results:  # Taken out at once, or the tuple would hold them all for the last one.
            for user in results.pop().users:
                if user.target is operator.getitem:
                    self.latest[user] = self.copy(user)
                    results.append(user)


def emit(joint: Joint, schedule: Schedule) -> tuple[fx.GraphModule, fx.GraphModule]:
    emitter, old_output = _Emitter(joint), joint.module.graph.output_node()
    for index in schedule.forward:
        emitter.run(index)
    outputs = fx.map_arg(joint.outputs, emitter.read)
    earlier = [node for node in emitter.graph.nodes if not private.is_backward(node)]
    for index in schedule.backward:
        emitter.run(index)
    gradients = fx.map_arg(joint.gradients, emitter.read)
    crossing = {*earlier} & {
        *gradients,
        *(each for node in {*emitter.graph.nodes} - {*earlier} for each in node.all_input_nodes),
    }
    emitter.graph.output([*outputs, *gradients]).meta = old_output.meta
    saved = [node for node in earlier if node in crossing]
    tensors = [node for node in saved if isinstance(node.meta.get("val"), torch.Tensor)]
    numbers = [node for node in saved if not isinstance(node.meta.get("val"), torch.Tensor)]
    passes = private.split_joint(joint.module, emitter.graph, tensors, numbers, joint.output_count)
    # PyTorch leaves whatever has an effect in each graph that could run it.
    for module, runs in zip(passes, schedule, strict=True):
        own = set(runs)
        module.graph.eliminate_dead_code(
            lambda node, own=own: (
                node.op in ("placeholder", "output")
                or (
                    node.meta.get(OPERATION) in own
                    and joint.flow.operations[node.meta[OPERATION]].once
                )
            )
        )
        module.recompile()
    return passes
