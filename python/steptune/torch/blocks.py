"""Finds a model's blocks, such as a transformer's layers, which plans treat one by one."""

from collections import Counter
from collections.abc import Sequence

from torch import nn


def _is_composite(module: nn.Module) -> bool:
    return any(True for _ in module.children()) and any(True for _ in module.parameters())


def _is_stack(module: nn.Module) -> bool:
    """Whether it is mostly a row of like blocks, as a ResNet's stage is."""
    if not isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict):
        return False
    kinds = Counter(type(child) for child in module.children() if _is_composite(child))
    return any(count > max(1, len(module) / 2) for count in kinds.values())


def may_be_block(module: nn.Module) -> bool:
    """It is made of layers, and is no row of blocks, nor holds one."""
    return _is_composite(module) and not any(map(_is_stack, (module, *module.children())))


def is_callable(module: nn.Module) -> bool:
    """A list of modules is never called itself."""
    return type(module).forward is not nn.Module.forward or "forward" in vars(module)


def members_called(module: nn.Module) -> list[nn.Module]:
    """The module itself, or the members that a list of modules stands for."""
    if is_callable(module):
        return [module]
    return [each for child in module.children() for each in members_called(child)]


def find_blocks(model: nn.Module, called: Sequence[nn.Module]) -> list[nn.Module]:
    """The outermost modules of a repeated class that are no mere stacks, in the order of calls."""
    kinds = Counter(type(module) for module in called if module is not model)
    runs, found = set(called), set()

    def descend(parent: nn.Module) -> None:
        for child in filter(_is_composite, parent.children()):
            if child in runs and kinds[type(child)] > 1 and may_be_block(child):
                found.add(child)
            else:
                descend(child)

    descend(model)
    return [module for module in called if module in found]
