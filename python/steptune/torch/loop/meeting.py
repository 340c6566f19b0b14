"""Finds in a backward graph where the samples of a batch meet: in a table of each against every
other, as in a contrastive loss, or in a statistic of them all, as in a balancing one. Microbatches
would let each sample meet only those of its own part."""

from typing import Any

from ..private import saved_by, shape_of_result
from ..terms import is_models_result, name_of, nodes_from

_LAYERS = ("Addmm", "Mm", "Convolution", "Embedding")
_CURVED_ALONG_AN_AXIS = {
    "Std", "Var", "StdMean", "VarMean", "Softmax", "LogSoftmax", "Logsumexp", "Amax", "Amin",
    "LinalgVectorNorm",
}  # fmt: skip
_CURVED = _CURVED_ALONG_AN_AXIS | {
    "Pow", "Sqrt", "Rsqrt", "Reciprocal", "Log", "Log1P", "Exp", "Xlogy", "Abs", "Relu", "Tanh",
    "Sigmoid", "Softplus", "SpecialEntr", "MseLoss", "SmoothL1Loss", "HuberLoss",
    "BinaryCrossEntropy", "BinaryCrossEntropyWithLogits",
}  # fmt: skip


def _comes_from_a_layer(node: Any) -> bool:
    """Otherwise it is a weight, however it was scaled or normalised."""
    return any(name_of(each) in _LAYERS for each in nodes_from(node))


def compares_samples(start: Any, rows: int) -> bool:
    """The table may hold two views of each sample, as in SimCLR."""
    for node in nodes_from(start):
        if name_of(node) == "Mm":
            sizes = saved_by(node, "self_sym_sizes"), saved_by(node, "mat2_sym_sizes")
            is_table = all(sizes) and sizes[0][0] == sizes[1][1] and sizes[0][0] in (rows, 2 * rows)
            if is_table and all(_comes_from_a_layer(each) for each, _ in node.next_functions):
                return True
    return False


def _is_curved(node: Any) -> bool:
    """Whether the operation is known not to be linear in what the samples give it."""
    name, operands = name_of(node), [each for each, _ in node.next_functions]
    if name in ("Mul", "Div", "Dot") and operands[1:]:
        curving = operands[1:] if name == "Div" else operands
        return all(curving) and all(map(_comes_from_a_layer, curving))
    return name in _CURVED


def _pooled_shape(node: Any) -> tuple[int, ...]:
    """Of the operand, if the operation runs along its first axis. That of a stack is no batch's."""
    operand, number = node.next_functions[0]
    shape, axes = shape_of_result(operand, number), saved_by(node, "dim")
    axes = [axes] if isinstance(axes, int) else axes or [0]
    has_first = any((axis + len(shape)) % 2**64 in (0, len(shape)) for axis in axes)
    return shape if has_first and name_of(operand) != "Stack" else ()


def pooled_shapes(start: Any) -> list[tuple[int, ...]]:
    """Of the tensors between the model's results and `start` that are pooled along their first
    axis, where the loss is not linear in the outcome."""
    found, waiting, seen = [], [(start, False)], set()
    while waiting:
        node, is_curved = entry = waiting.pop()
        if node is None or entry in seen:
            continue
        seen.add(entry)
        name = name_of(node)
        pools = name in _CURVED_ALONG_AN_AXIS or (is_curved and name in ("Sum", "Mean"))
        if pools and (shape := _pooled_shape(node)) and _comes_from_a_layer(node):
            found.append(shape)
        if node is start or not is_models_result(node):
            waiting += [(each, is_curved or _is_curved(node)) for each, _ in node.next_functions]
    return found


def pools_samples(start: Any, rows: int) -> bool:
    """The first axis may also run over all the samples' tokens, unless they have another axis."""
    return any(
        first == rows or (rows > 1 and first % rows == 0 and rows not in others[:-1])
        for first, *others in pooled_shapes(start)
    )
