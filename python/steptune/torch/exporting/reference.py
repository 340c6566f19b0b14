"""Runs the model itself under autograd, and refuses what it does that no file can."""

import traceback
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import private
from ..applying import has_plan
from .conditions import Conditions, applied
from .errors import ExportError, place_among, refusal
from .shielding import tensors_of
from .sketches import Outcome, differentiate


@dataclass
class Observation:
    reached: set[str] = field(default_factory=set)  # The parameters that get a gradient.
    called: set[nn.Module] = field(default_factory=set)
    custom_functions: set[str] = field(default_factory=set)
    padding: dict[int, int] = field(default_factory=dict)  # Each input's padding token, by number.
    has_blind_queries: bool = False  # Whether an attention mask hides every key from a query.


def _address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def _written_weight(name: str, place: str) -> ExportError:
    return refusal(
        f'the model writes to parameter "{name}" as it runs{place}, as a moving average or '
        "max_norm does, but in a file only the optimizer changes weights"
    )


class _Guard(private.TorchDispatchMode):
    """Stops a write to a parameter before it happens."""

    def __init__(self, model: nn.Module, inputs: Iterable[Tensor], seen: Observation) -> None:
        super().__init__()
        self._seen = seen
        self._weights = {_address(v): k for k, v in model.named_parameters() if v.numel()}
        self._inputs = {_address(each): number for number, each in enumerate(inputs)}
        self.own_memory = {*self._weights, *self._inputs}  # With all that the run has allocated.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = private.arguments_of(func, args, kwargs)
        for each in tensors_of([given.get(name) for name in private.written_by(func)]):
            if name := self._weights.get(_address(each)):
                raise _written_weight(name, place_among(traceback.extract_stack()))
        is_padded = private.name_of(func) == "embedding" and given.get("padding_idx", -1) >= 0
        if is_padded and (number := self._inputs.get(_address(given["indices"]))) is not None:
            self._seen.padding[number] = given["padding_idx"]
        result = func(*args, **(kwargs or {}))
        if not getattr(func, "is_view", True):
            self.own_memory.update(map(_address, tensors_of(result)))
        return result


class _Masks(torch.overrides.TorchFunctionMode):
    def __init__(self, seen: Observation) -> None:
        super().__init__()
        self._seen = seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if mask is not None and mask.dtype == torch.bool:
                self._seen.has_blind_queries |= not mask.any(-1).all()
        return func(*args, **kwargs)


def _survey(outputs: Iterable[Tensor], own_memory: set[int], seen: Observation) -> None:
    """Walks autograd's graph."""
    waiting, visited = [output.grad_fn for output in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            seen.custom_functions.add(type(node).__name__.removesuffix("Backward"))
        elif hasattr(node, "variable") and _address(node.variable) not in own_memory:
            raise ExportError(
                f"a trained tensor of shape {list(node.variable.shape)} is not among the model's "
                "parameters; make it an nn.Parameter of one of its modules"
            )


def check_model(model: nn.Module) -> None:
    """Refuses what shows without running it."""
    if has_plan(model):
        raise ExportError("the model has a plan applied; remove() it first")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise ExportError(f'"{name}" is lazy and has no shape yet; run the model once first')
        if tensor.is_meta:
            raise refusal(f'"{name}" is on the meta device, and has no values to write')
        if private.has_accumulation_hooks(tensor):
            raise refusal(
                f'parameter "{name}" has a post-accumulate-grad hook, which may change its '
                "gradient or step an optimizer; if it does neither, remove it for the export"
            )
    for name, module in model.named_modules():
        is_norm = isinstance(module, private.BatchNorm)
        if is_norm and module.training and module.track_running_stats and module.momentum is None:
            raise refusal(f'batch norm "{name}" has momentum=None, but ONNX needs a number')


def run_model(
    model: nn.Module,
    conditions: Conditions,
    seen: Observation,
    wanted: Collection[int] | None = None,
) -> Outcome:
    """Differentiates the outputs of these numbers, by default all, and adds to `seen`."""
    weights = list(model.named_parameters())
    with applied(model, conditions) as undo:
        for module in model.modules():
            undo.enter_context(module.register_forward_pre_hook(lambda m, _: seen.called.add(m)))
        inputs, addresses = conditions.inputs(), [_address(each) for _, each in weights]
        guard = undo.enter_context(_Guard(model, tensors_of(inputs), seen))
        with _Masks(seen):
            outputs = model(*inputs.args, **inputs.kwargs)
        if not outputs:
            raise ExportError("the model returns no tensor, nor a tuple, list or dict with one")
        for (name, weight), address in zip(weights, addresses, strict=True):
            if _address(weight) != address:  # As after `weight.data = ...`.
                raise _written_weight(name, "")
        _survey(outputs, guard.own_memory, seen)
        chosen = {n: each for n, each in enumerate(outputs) if wanted is None or n in wanted}
        outcome = differentiate(chosen, weights, conditions.scale)
    seen.reached.update(outcome.gradients)
    return outcome
