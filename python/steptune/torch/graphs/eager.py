"""Runs a pass on eager PyTorch's own kernels."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .. import private
from .rewrites import retarget


def _scale_kept(values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Dropout by a given mask. A CPU converts bytes several times as fast as booleans."""
    return values * mask.view(torch.uint8).to(values.dtype).mul_(scale)


def for_eager(module: fx.GraphModule) -> fx.GraphModule:
    """A copy with the quickest kernels."""
    own = fx.GraphModule(module, copy.deepcopy(module.graph))
    for node in own.graph.nodes:
        is_dropout = node.target is torch.ops.aten.native_dropout_backward.default
        if is_dropout and node.meta["val"].device.type == "cpu":
            retarget(node, _scale_kept)
    return own


class _TakingList(fx.graph.CodeGen):
    def gen_fn_def(self, free_vars: list[str], *_: Any, **__: Any) -> str:
        names = "".join(each.partition(":")[0].strip() + ", " for each in free_vars)
        return f"def forward(self, arguments):\n    [{names}] = arguments\n    arguments.clear()"


def as_it_is(module: fx.GraphModule, _: Sequence[Any], __: bool) -> Callable[[list[Any]], Any]:
    own = for_eager(module)
    own.graph.set_codegen(_TakingList())
    own.recompile()
    return private.as_boxed(functools.partial(own.forward))
