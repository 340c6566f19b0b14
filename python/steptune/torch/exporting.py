"""Exports a model to ONNX as it trains, and checks the result against a run of the model."""

import ast
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from . import private
from .applying import has_plan

_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_SCOPES = "pkg.torch.onnx.name_scopes"
_REQUIRES_GRAD = "steptune.requires_grad"  # Read by suite/onnx/model.c.


class ExportError(RuntimeError):
    """The file would not train as the model does."""


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


def _shield(model: nn.Module, undo: ExitStack) -> None:
    """Until `undo` closes, the model returns a tuple of tensors, and running it changes nothing."""
    devices = {each.device.index for each in model.parameters() if each.is_cuda}
    undo.enter_context(torch.random.fork_rng(devices))
    undo.enter_context(torch.enable_grad())
    undo.enter_context(model.register_forward_hook(lambda _, __, output: tuple(_tensors(output))))
    copies = {buffer: buffer.detach().clone() for buffer in model.buffers()}
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            undo.callback(setattr, module, name, buffer)
            setattr(module, name, copies[buffer])
        config = getattr(module, "config", None)
        if config is not None and getattr(config, "use_cache", False) is True:
            undo.callback(setattr, config, "use_cache", True)  # Training needs no such cache.
            config.use_cache = False


@dataclass
class _Run:
    """What PyTorch itself does with the model."""

    reached: set[Tensor] = field(default_factory=set)  # The leaves that get a gradient.
    called: set[nn.Module] = field(default_factory=set)
    drops: bool = False
    batch_norms: int = 0  # Those that use the statistics of the batch.
    detaches: bool = False
    runs_module_without_grad: bool = False

    def note_call(self, module: nn.Module, _inputs: Any) -> None:
        self.called.add(module)
        has_weights = any(True for _ in module.parameters(recurse=False))
        self.runs_module_without_grad |= not torch.is_grad_enabled() and has_weights


class _Watch(torch.overrides.TorchFunctionMode):
    def __init__(self, run: _Run) -> None:
        super().__init__()
        self.run = run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.dropout:
            self.run.drops |= kwargs["training"] and kwargs["p"] > 0
        elif func is nn.functional.scaled_dot_product_attention:
            self.run.drops |= (args[4] if len(args) > 4 else kwargs.get("dropout_p", 0)) > 0
        elif func is nn.functional.batch_norm:
            self.run.batch_norms += kwargs["training"]
        result = func(*args, **kwargs)
        stops = func in (Tensor.detach, torch.detach) or not torch.is_grad_enabled()
        if stops and isinstance(result, Tensor) and result.is_floating_point():
            self.run.detaches |= any(each.grad_fn is not None for each in _tensors(args))
        return result


def _observe(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Run:
    run = _Run()
    with ExitStack() as undo:
        _shield(model, undo)
        for module in model.modules():
            undo.enter_context(module.register_forward_pre_hook(run.note_call))
        # Only the shape of the backward graph is wanted, so no activation is kept.
        with torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None), _Watch(run):
            outputs = model(*args, **kwargs)
    if not outputs:
        raise ExportError("the model returns no tensor, nor a tuple, list or dict with one")
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                run.reached.add(node.variable)
    return run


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


def _mark_parameters(graph: Any, model: nn.Module, run: _Run) -> None:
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
        # ONNX cannot say no_grad, so what is used only under it is frozen too.
        if not parameter.requires_grad or (value.uses() and parameter not in run.reached):
            value.metadata_props[_REQUIRES_GRAD] = "False"


def _losses(graph: Any, model: nn.Module, run: _Run) -> Iterator[str]:
    """What the graph lacks, of all that the run showed."""
    for name, parameter in model.named_parameters():
        if parameter in run.reached and not graph.initializers[name].uses():
            yield f'parameter "{name}" is not read'
    for leaf in run.reached - set(model.parameters()):
        yield f"a trained tensor of shape {list(leaf.shape)} is not among the model's parameters"
    nodes = list(graph.all_nodes())
    paths = {path for node in nodes for path in _scopes(node)[:-1]}
    for name, module in model.named_modules():
        is_trained = any(each in run.reached for each in module.parameters(recurse=False))
        if name and module in run.called and is_trained and name not in paths:
            yield f'no node has the path of module "{name}"'
    if run.drops and not any(n.op_type == "Dropout" and len(n.inputs) == 3 for n in nodes):
        yield "dropout is not in training mode"
    norms = [node for node in nodes if node.op_type == "BatchNormalization"]
    if run.batch_norms and not any(node.attributes.get_int("training_mode") for node in norms):
        yield "batch norm is not in training mode"


def export(model: nn.Module, example_inputs: Any, path: str | os.PathLike[str]) -> None:
    """Writes `model`, in the mode that it is in, for the shapes of `example_inputs`.

    These are a tensor, a tuple of arguments or a dict of keyword arguments. The model is left as it
    was. If anything would be lost, this raises `ExportError` and writes nothing.
    """
    if has_plan(model):
        raise ExportError("the model has a plan applied; remove() it first")
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    if isinstance(example_inputs, Mapping):
        kwargs = dict(example_inputs)
    else:
        is_sequence = isinstance(example_inputs, tuple | list)
        args = tuple(example_inputs) if is_sequence else (example_inputs,)

    run = _observe(model, args, kwargs)
    run.reached -= set(_tensors(example_inputs))
    with ExitStack() as undo:
        _shield(model, undo)
        # Nodes lose their module's path where the model switches gradients off.
        with warnings.catch_warnings(), torch.set_grad_enabled(not run.runs_module_without_grad):
            warnings.filterwarnings("ignore", ".*in training mode")
            program = torch.onnx.export(
                model, args, kwargs=kwargs, dynamo=True, optimize=False, verbose=False
            )
    graph = program.model.graph
    _restore_training_mode(program)
    _respell_modules(graph, model)
    _mark_parameters(graph, model, run)
    if lost := list(_losses(graph, model, run)):
        raise ExportError(f"{path} was not written, since in the export " + "; ".join(lost))
    if run.detaches:
        warnings.warn(
            "ONNX has neither detach() nor no_grad, so in steptune gradients may flow where the "
            "model stops them",
            stacklevel=2,
        )
    program.save(path)
