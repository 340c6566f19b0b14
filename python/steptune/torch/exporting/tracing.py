"""Takes a model through PyTorch's tracer and exporter, and says in a sentence why that failed."""

import io
import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .. import private
from .errors import ExportError, place_among, refusal
from .reference import Observation
from .shielding import Example, shielded
from .stops import Stops
from .switches import hidden_switches

_LONGEST_CAUSE = 300


def _exponential(x: Tensor, lambd: float = 1, generator: torch.Generator | None = None) -> Tensor:
    """Releases of PyTorch derive it from a uniform number in different ways, and the comparison
    must know which. It is never 0, so that its logarithm is finite."""
    draws = -torch.log(1 - torch.rand_like(x)) / lambd
    return x.copy_(draws.clamp(min=torch.finfo(x.dtype).tiny))


class _Detours(torch.overrides.TorchFunctionMode):
    """Leads the trace around what the tracer or the exporter would get wrong."""

    def __init__(self, seen: Observation) -> None:
        super().__init__()
        self._has_blind_queries = seen.has_blind_queries
        self._coins: set[Tensor] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # LayerDrop branches on `torch.rand([]) < rate`, also where the rate is 0.
        is_toss = func in (Tensor.lt, Tensor.__lt__) and len(args) == 2 and args[0] in self._coins
        if is_toss and isinstance(args[1], int | float) and args[1] <= 0:
            return False
        if func is Tensor.exponential_:
            return _exponential(*args, **kwargs)
        result = func(*args, **kwargs)
        if func is torch.rand and result.dim() == 0:
            self._coins.add(result)
        # A query that may see no key gets zeros in PyTorch, but the values' mean in the export.
        if func is F.scaled_dot_product_attention and self._has_blind_queries:
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if mask is not None and mask.dtype == torch.bool:
                return torch.where(mask.any(-1, keepdim=True), result, 0)
        return result


def _hook(model: nn.Module, seen: Observation, undo: ExitStack) -> None:
    """The modes must be entered within the tracer's own, to see each call before those do."""
    # A trace that fails skips `leave`, even with `always_call`. Two modes would then stay on
    # PyTorch's stack, and take part in all that the process does later.
    modes = undo.enter_context(ExitStack())
    stops: list[Stops] = []

    def enter(*_: Any) -> None:
        stops.append(Stops(model))
        modes.enter_context(_Detours(seen))
        modes.enter_context(stops[-1])

    def leave(_module: nn.Module, _inputs: Any, outputs: Any) -> Any:
        modes.close()
        return outputs and tuple(map(stops.pop().stopped, outputs))

    undo.enter_context(model.register_forward_pre_hook(enter, prepend=True))
    undo.enter_context(model.register_forward_hook(leave))


@contextmanager
def _quiet() -> Iterator[None]:
    """A tracer that fails prints its whole graph."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _explain(error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, GuardOnDataDependentSymNode):
        error = error.__cause__
    place = place_among(traceback.extract_tb(error.__traceback__))
    if isinstance(error, GuardOnDataDependentSymNode):
        return f"a shape, branch or number{place} is data-dependent, as in a mixture of experts"
    cause = str(error).strip().partition("\n")[0][:_LONGEST_CAUSE].rstrip(".")
    return f"PyTorch's exporter fails{place} with {type(error).__name__}: {cause}"


def trace(model: nn.Module, example: Example, seen: Observation) -> Any:
    """The exporter's ONNX program, with stops."""
    with shielded(model) as undo, _quiet():
        # A frozen weight may be thawed by `--freeze`, and then needs its stops too.
        for parameter in model.parameters():
            if parameter.is_floating_point() and not parameter.is_inference():
                undo.callback(parameter.requires_grad_, parameter.requires_grad)
                parameter.requires_grad_()
        _hook(model, seen, undo)
        try:
            # Left to itself, the exporter falls back on tracers that follow the example's branch.
            with hidden_switches(), private.unvalidated_distributions():
                traced = torch.export.export(model, *example.copy(), strict=False)
            return torch.onnx.export(traced, dynamo=True, optimize=False, verbose=False)
        except (ExportError, MemoryError, ImportError):  # These say what is wrong as they are.
            raise
        except Exception as error:
            raise refusal(_explain(error)) from None
