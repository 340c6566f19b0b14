"""How the model is trained, which a config file or a variable may change under the same code."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from .survey import Survey


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_setting, value))
    return isinstance(value, bool | float | str)


class _Calls(TorchFunctionMode):
    """Notes each function once, and of a layer's or loss's also settings such as dropout's rate.
    Other arguments may be computed from data, and so round otherwise on another rank."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_layer = getattr(func, "__module__", "") == "torch.nn.functional"
        settings = [each for each in (*args, *kwargs.values()) if is_layer and _is_setting(each)]
        self.seen.add(f"{getattr(func, '__name__', '')}{settings}")
        return func(*args, **kwargs)


def recipe(survey: Survey) -> str:
    """What the model and the loss call, and the optimizer with its settings."""
    workload = survey.workload
    with workload.leaving_no_trace(), _Calls() as calls:
        survey.forward()
    groups = [
        [(name, value) for name, value in group.items() if _is_setting(value)]
        for group in workload.optimizer.param_groups
    ]
    return repr((sorted(calls.seen), type(workload.optimizer).__name__, groups))
