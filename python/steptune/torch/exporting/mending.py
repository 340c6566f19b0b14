"""Puts back into the ONNX graph what PyTorch's exporter leaves out of it."""

import ast
import itertools
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from .. import private
from .errors import refusal
from .marks import DOMAIN, STOP
from .reference import Observation

_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_SCOPES = "pkg.torch.onnx.name_scopes"
REQUIRES_GRAD = "steptune.requires_grad"  # Read by suite/onnx/format/model.c.


def _scopes(node: Any) -> list[str]:
    """The modules around an ONNX node, outermost first, and then the traced operation's name."""
    return list(ast.literal_eval(node.metadata_props.get(_SCOPES, "[]")))


def _module_at(model: nn.Module, path: str) -> Any:
    """The tracer spells a path as the code reached it, as in "layers.slice(1, 4, None).0"."""
    found: Any = model
    for part in path.split(".") if path else ():
        if part.startswith("slice(") and found is not None:
            found = found[slice(*ast.literal_eval(part.removeprefix("slice")))]
        elif part != "_modules":
            found = getattr(found, part, None)
    return found


def _respell_modules(graph: Any, model: nn.Module) -> None:
    names = {id(module): name for name, module in model.named_modules()}
    for node in graph.all_nodes():
        if scopes := _scopes(node):
            modules = [id(_module_at(model, path)) for path in scopes[:-1]]
            paths = [names[module] for module in modules if module in names]
            node.metadata_props[_SCOPES] = repr([*(paths or [""]), scopes[-1]])


def _restore_training_mode(program: Any) -> None:
    """The exporter writes batch norm, and the dropout within attention, in inference mode."""
    from onnxscript import ir

    traced = {node.name: node for node in program.exported_program.graph.nodes}
    for node in list(program.model.graph):
        source = traced.get((_scopes(node) or [""])[-1])
        if source is None:
            continue
        given = private.arguments_of(source.target, source.args, source.kwargs)
        if node.op_type == "Dropout" and len(node.inputs) == 2 and given.get("dropout_p"):
            true = ir.node("Constant", [], {"value": ir.tensor(True)})
            true.outputs[0].name = f"{node.outputs[0].name}_training"
            node.prepend(true)
            node.resize_inputs(3)
            node.replace_input_with(2, true.outputs[0])
        elif node.op_type == "BatchNormalization" and given.get("training"):
            node.attributes["training_mode"] = ir.AttrInt64("training_mode", 1)
            node.attributes["momentum"] = ir.AttrFloat32("momentum", 1 - given["momentum"])
            node.resize_outputs(3)
            for output, role in zip(node.outputs[1:], ("mean", "variance"), strict=True):
                output.name = f"{node.outputs[0].name}_running_{role}"


def _avoid_clashes(graph: Any, model: nn.Module) -> None:
    """The exporter may name an input or a result as the model does a weight, such as "mean"."""
    weights = {*graph.initializers, *dict(model.named_parameters())}
    values = [*graph.inputs, *(each for node in graph.all_nodes() for each in node.outputs)]
    taken = weights | {each.name for each in values}
    for value in values:
        if value.name in weights and not value.is_initializer():
            names = (f"{value.name}_{number}" for number in itertools.count(1))
            value.name = next(name for name in names if name not in taken)
            taken.add(value.name)


def _mark_parameters(graph: Any, model: nn.Module, reached: Collection[str]) -> None:
    """Leaves one initializer for each parameter, named as `named_parameters()` names it."""
    from onnxscript import ir

    # It lists the second names of tied parameters too, which would then seem lost.
    graph.metadata_props.pop(_SIGNATURE, None)
    copies: dict[Tensor, list[Any]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        copies.setdefault(parameter, [])
        if name in graph.initializers:
            copies[parameter].append(graph.initializers.pop(name))
    for name, parameter in model.named_parameters():
        if copies[parameter]:
            value = copies[parameter][0]
            value.name = name
        else:  # The exporter drops what is not used.
            data = ir.tensor(parameter.detach().cpu(), name=name)
            value = ir.Value(
                name=name, shape=data.shape, type=ir.TensorType(data.dtype), const_value=data
            )
        for twin in copies[parameter][1:]:
            ir.convenience.replace_all_uses_with(twin, value)
        graph.register_initializer(value)
        value.metadata_props[_KIND] = "PARAMETER"
        if not parameter.requires_grad or (value.uses() and name not in reached):
            value.metadata_props[REQUIRES_GRAD] = "False"


def _define_stop(model: Any) -> None:
    """To any reader but steptune, a stop is a function that returns its argument."""
    from onnxscript import ir

    if any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        x = ir.Value(name="x")
        identity = ir.node("Identity", [x], outputs=[ir.Value(name="y")])
        opsets = {"": model.opset_imports[""]}
        body = ir.Graph([x], identity.outputs, nodes=[identity], opset_imports=opsets)
        function = ir.Function(DOMAIN, STOP, graph=body, attributes=[])
        model.functions[function.identifier()] = function
        model.opset_imports[DOMAIN] = 1


def _check_paths(graph: Any, model: nn.Module, seen: Observation) -> None:
    """A plan names modules, so each that has trained weights must be found in the file."""
    paths = {path for node in graph.all_nodes() for path in _scopes(node)[:-1]}
    for name, module in model.named_modules():
        own = (each for each, _ in module.named_parameters(name, recurse=False))
        if name and module in seen.called and name not in paths and seen.reached & set(own):
            raise refusal(f'no node of the export has the path of module "{name}"')


def mend(program: Any, model: nn.Module, seen: Observation) -> None:
    graph = program.model.graph
    _avoid_clashes(graph, model)
    _restore_training_mode(program)
    _respell_modules(graph, model)
    _mark_parameters(graph, model, seen.reached)
    _define_stop(program.model)
    _check_paths(graph, model, seen)
