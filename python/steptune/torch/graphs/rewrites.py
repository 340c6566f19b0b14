"""Changes to a joint graph that let more of it be recomputed, and leave its results as they are."""

import operator
from typing import Any

import torch
from torch import fx

from .. import private

ATEN = torch.ops.aten


def _add_before(node: fx.Node, like: fx.Node, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new operation in the pass of `like`."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, args, kwargs)
    new.meta = private.pass_of(like)
    values, options = fx.map_arg((args, kwargs), lambda each: each.meta["val"])
    with private.fake_mode_of(values):
        new.meta["val"] = target(*values, **options)
    return new


def _copy_overwritten_inputs(graph: fx.Graph) -> None:
    """By the backward pass an input such as batch norm's running mean has its new value."""
    for node in private.overwritten_inputs(graph):
        if readers := [each for each in graph.nodes if each in node.users and each.op != "output"]:
            copy = _add_before(readers[0], node, ATEN.clone.default, node)
            copy.meta["once"] = True
            for reader in readers:
                reader.replace_input_with(node, copy)


def _split_dropout(node: fx.Node) -> None:
    """Only the mask must be kept, at a byte for each element. The result can be made from it."""
    source, chance, is_training = node.args
    results = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    if not isinstance(source, fx.Node) or not isinstance(chance, float) or len(results) < 2:
        return
    if is_training is False or not 0 < chance < 1:
        return
    result, mask, like, scale = results[0], results[1], source.meta["val"], 1 / (1 - chance)
    if like.device.type == "cpu":  # There eager dropout rounds its factor, and draws like this.
        with private.without_modes():
            scale = torch.ones((), dtype=like.dtype, device="cpu").div_(1 - chance).item()
        for user in list(mask.users):
            if user.target is ATEN.native_dropout_backward.default:
                user.update_arg(2, scale)
        blank = _add_before(node, node, ATEN.empty_like.default, source, dtype=torch.bool)
        drawn = _add_before(node, node, ATEN.bernoulli.p, blank, 1 - chance)
        mask.replace_all_uses_with(drawn)
        mask, unused = drawn, [result, mask, node]
    else:
        unused = [result]
    scaled = _add_before(mask.next, node, ATEN.native_dropout_backward.default, source, mask, scale)
    result.replace_all_uses_with(scaled)
    for each in unused:
        node.graph.erase_node(each)


def _draw_in_memory_order(node: fx.Node) -> None:
    """A CPU fills a blank mask in the order of its memory, and the traced operation in that of its
    axes. So the axes are put into the order of the memory first."""
    blank, chance = node.args
    if not isinstance(blank, fx.Node) or blank.target is not ATEN.empty_like.default:
        return
    like = blank.meta["val"]
    order = sorted(range(like.ndim), key=lambda axis: -private.hint_of(like.stride(axis)))
    if like.device.type != "cpu" or order == sorted(order):
        return
    drawn = _add_before(node, node, ATEN.permute.default, blank, order)
    drawn = _add_before(node, node, ATEN.bernoulli.p, drawn, chance)
    drawn = _add_before(node, node, ATEN.permute.default, drawn, [*map(order.index, sorted(order))])
    if like.dtype != torch.bool:  # Its readers were traced with this layout.
        drawn = _add_before(
            node, node, ATEN.clone.default, drawn, memory_format=torch.contiguous_format
        )
    node.replace_all_uses_with(drawn)
    node.graph.erase_node(node)


def _split_convolution_backward(node: fx.Node) -> None:
    """The weight's gradient can then wait, where it is larger than what it is made from."""
    *operands, wanted = node.args
    if not isinstance(wanted, list | tuple) or not (wanted[0] and wanted[1]):
        return
    for_input = _add_before(node, node, node.target, *operands, [True, False, False])
    for_input.meta["val"] = (node.meta["val"][0], None, None)
    node.update_arg(len(operands), [False, *wanted[1:]])
    node.meta["val"] = (None, *node.meta["val"][1:])
    for user in [each for each in node.users if each.args[1] == 0]:
        user.replace_input_with(node, for_input)


def retarget(node: fx.Node, target: Any) -> None:
    """Has another function make the same result from the same arguments."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, node.args)
    node.replace_all_uses_with(new, propagate_meta=True)
    node.graph.erase_node(node)


def _reshape(node: fx.Node) -> None:
    """A kernel may lay its result out otherwise than was traced, and a view of it would fail."""
    retarget(node, ATEN.reshape.default)


def _derive_sizes_from_inputs(graph: fx.Graph) -> None:
    """A tensor whose size is read would have to be kept, or recomputed, for that alone."""
    for node in list(graph.nodes):
        reads_tensor = any(
            isinstance(n.meta.get("val"), torch.Tensor) for n in node.all_input_nodes
        )
        if reads_tensor and isinstance(node.meta.get("val"), torch.SymInt):
            private.derive_size(node)


def rewrite(graph: fx.Graph) -> None:
    _derive_sizes_from_inputs(graph)
    _copy_overwritten_inputs(graph)
    for target, change in (
        (ATEN.native_dropout.default, _split_dropout),
        (ATEN.convolution_backward.default, _split_convolution_backward),
        (ATEN.bernoulli.p, _draw_in_memory_order),
        (ATEN.view.default, _reshape),
        (private.UNCHECKED_VIEW, _reshape),
    ):
        for node in graph.find_nodes(op="call_function", target=target):
            change(node)
