"""Puts twins in the place of a model's tensors, and the CPU in the place of any GPU."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .... import private
from ....snapshot import Snapshot
from .memory import is_phantom, phantom_like
from .pretending import Pretending, is_small, needs_values
from .shapes import mapped

_RAW_READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)  # No dispatch mode hears of these.


def _on_cpu(value: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device("cpu") if is_gpu else value


class WithoutGpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to:
            args = ["cpu" if type(each) is int else _on_cpu(each) for each in args]
        if kwargs and "device" in kwargs:
            device = kwargs["device"]
            kwargs = kwargs | {"device": "cpu" if type(device) is int else _on_cpu(device)}
        return func(*args, **(kwargs or {}))


class Twins(WithoutGpu):
    """A weight's twin is a phantom, of its type in `types` if it has one there. Any other tensor's
    is a copy if that is small. As a mode, it catches the tensors that no module holds, such as a
    loss function's."""

    def __init__(self, pretending: Pretending, types: Mapping[Tensor, torch.dtype]) -> None:
        super().__init__()
        self.pretending, self.types = pretending, types
        self.twins: dict[Tensor, Tensor] = {}
        self.on_weight: Callable[[Tensor, Tensor], None] = lambda _weight, _twin: None

    def of(self, tensor: Tensor) -> Tensor:
        if tensor not in self.twins:
            with private.without_modes(), private.without_function_modes():
                self.twins[tensor] = twin = self.make(tensor)
                if twin.requires_grad:
                    self.on_weight(tensor, twin)
        return self.twins[tensor]

    def make(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(phantom_like(tensor, self.types.get(tensor)), tensor.requires_grad)
            vars(twin).update(vars(tensor))
            if twin.dtype != tensor.dtype and hasattr(twin, "grad_dtype"):
                twin.grad_dtype = None  # A newer FSDP takes a gradient in whatever type it comes.
            self.twins[twin] = twin
            return twin
        if tensor.is_meta or is_phantom(tensor) or not is_small(tensor.shape, tensor.dtype):
            twin = phantom_like(tensor)
        else:
            twin = tensor.detach().to("cpu", copy=True)
            self.pretending.is_true[twin.untyped_storage()] = True
        return twin.requires_grad_(tensor.requires_grad)

    @contextmanager
    def installed(self, model: nn.Module, loss: Any) -> Iterator[None]:
        """Afterwards the model's tensors, attributes and hooks and all generators are as before."""
        before = Snapshot(model, [loss])
        try:
            for module in model.modules():
                for table in private.tables_of_tensors(module):
                    for name, value in list(table.items()):
                        if isinstance(value, Tensor):
                            table[name] = self.of(value)
                        elif name == "_flat_weights":  # A recurrent layer's.
                            table[name] = mapped(self.of, Tensor, value)
            yield
        finally:
            before.restore()

    def replace(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, private.Hollow):
            return tensor
        is_stray = isinstance(tensor, nn.Parameter) or tensor.is_cuda
        return self.of(tensor) if is_stray else self.twins.get(tensor, tensor)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args = mapped(self.replace, Tensor, args)
        kwargs = {name: mapped(self.replace, Tensor, each) for name, each in (kwargs or {}).items()}
        is_raw = func in _RAW_READS and not isinstance(args[0], private.Hollow)
        if is_raw and not self.pretending.has_values(args[0]):
            raise needs_values(f"what it reads with {func.__name__.strip('_')}()")
        return super().__torch_function__(func, types, args, kwargs)
