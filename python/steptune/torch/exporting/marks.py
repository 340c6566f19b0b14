"""The node that stops a gradient, for which ONNX has no operator. It works only in a trace."""

import torch
from torch import Tensor

DOMAIN, STOP = "steptune", "StopGradient"  # Read by suite/onnx/lowering/lower.c.


def stop(x: Tensor) -> Tensor:
    with torch.no_grad():
        y = torch.onnx.ops.symbolic(
            f"{DOMAIN}::{STOP}", (x,), dtype=x.dtype, shape=x.shape, version=1
        )
        return y if y.device == x.device else y.to(x.device)


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """`value`, but the gradient goes to `other`."""
    return stop(value) + (other - stop(other))
