"""Whether a model without dropout is still the user's model.

The check takes the modules that draw random numbers out of training mode. That would also hide what
else they do only in training, such as a router's balancing loss, which microbatches would change.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .channel import DeclinedError
from .step import Bench

TOLERANCE = 1e-5


class _Noiseless(torch.overrides.TorchFunctionMode):
    """Gives the usual kinds of noise their mean, and leaves every module in its mode."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name:
            return args[0]
        place = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}.get(name)
        if place is not None and len(args) > place:
            args = (*args[:place], 0.0, *args[place + 1 :])
        elif place is not None:
            kwargs["dropout_p"] = 0.0
        result = func(*args, **kwargs)
        if name in ("randn", "randn_like"):
            return torch.zeros_like(result)
        if name in ("uniform_", "bernoulli_") and not any(isinstance(a, Tensor) for a in args[1:]):
            bounds = args[1:] or ((0, 1) if name == "uniform_" else (kwargs.get("p", 0.5),))
            return result.fill_(sum(bounds) / len(bounds))
        return result


def refuse_hidden_training(bench: Bench, batch: Any) -> None:
    """Modules without weights or parts, such as dropout itself, are taken to be noise alone."""
    survey, workload = bench.survey, bench.workload
    doubtful = [
        module
        for module in survey.random_modules
        if any(True for _ in (*module.children(), *module.parameters()))
        and not isinstance(module, nn.RNNBase)
    ]
    if not doubtful:
        return
    with survey.without_dropout(), torch.set_grad_enabled(survey.keeps_graph), _Noiseless():
        resting = workload.loss(*batch).item()
        for module in doubtful:
            module.training = True
        training = workload.loss(*batch).item()
    if not math.isclose(resting, training, rel_tol=TOLERANCE):
        raise DeclinedError(
            f"microbatches could not be checked: {type(doubtful[0]).__name__}, or another module "
            "that draws random numbers, does more in training mode than add noise"
        )
