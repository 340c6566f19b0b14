"""The module that a plan is applied to, in place of a Lightning module.

A plan puts its guards, its compiler and FSDP's hooks around the model's `forward`. A step need not
call that of a Lightning module, and mostly calls its children. So the root has the same children,
under the same names, and its `forward` is the whole step. The Lightning module keeps its own.
"""

from typing import Any

from torch import nn

from . import private


class Root(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        object.__setattr__(self, "module", module)  # It is no child.
        was_training = module.training
        super().__init__()
        module.training = was_training
        private.share_tables(module, self)

    @property
    def training(self) -> bool:
        return bool(self.module.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self.module.training = mode

    def train(self, mode: bool = True) -> "Root":
        self.module.train(mode)
        return self

    def forward(self, step: str, *args: Any) -> Any:
        return getattr(self.module, step)(*args)


def root_of(module: nn.Module) -> Root:
    """Its class has the name of the module's, for messages."""
    root: Root = type(type(module).__name__, (Root,), {})(module)
    return root
