"""Puts a model that arrives in inference mode into training mode, but for the modules that the user
alone took out of it.

A module's flag does not say who set it. So this watches the calls of `train` and `eval` while the
user's function builds the model.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from torch import nn

from .script import is_users


@dataclass
class _Call:
    module: nn.Module
    training: bool
    by_user: bool
    had_parent: bool
    got_parent: bool = False


def _is_called_by_user() -> bool:
    """Through `eval`, `apply` or an override of `train`, but not within a `from_pretrained`."""
    frame, callers = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        callers.append(frame.f_code)
    direct = next(each for each in callers if each.co_name not in ("train", "eval", "apply"))
    is_loading = any(each.co_name.endswith("from_pretrained") for each in callers)
    return is_users(direct.co_filename) and not is_loading


def _is_backbone(module: nn.Module) -> bool:
    has_children = any(True for _ in module.children())
    return has_children and any(each.requires_grad for each in module.parameters())


def _is_deliberate(call: _Call, model: nn.Module) -> bool:
    """Not if it is about the whole model, nor about a backbone that is to be trained, and that was
    in inference mode before it became part of anything."""
    is_whole = set(call.module.parameters()) >= set(model.parameters())
    return (
        call.by_user
        and not is_whole
        and not (_is_backbone(call.module) and call.got_parent and not call.had_parent)
    )


class Modes:
    def __init__(self) -> None:
        self.calls: list[_Call] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        plain, children, depth = nn.Module.train, set(), 0

        def train(module: nn.Module, mode: bool = True) -> nn.Module:
            nonlocal depth
            if depth == 0:
                self.calls.append(_Call(module, mode, _is_called_by_user(), id(module) in children))
            depth += 1
            try:
                return plain(module, mode)
            finally:
                depth -= 1

        def attach(_parent: nn.Module, _name: str, child: nn.Module) -> None:
            children.add(id(child))
            for call in self.calls:
                call.got_parent |= call.module is child

        with (
            mock.patch.object(nn.Module, "train", train),
            nn.modules.module.register_module_module_registration_hook(attach),
        ):
            yield

    def wake(self, model: nn.Module) -> int:
        """Returns how many modules it has put into training mode."""
        resting = {each for each in model.modules() if not each.training}
        arrived = set() if model.training else set(resting)
        # One that was built elsewhere, as in the caller of `steptune.tune`, has no calls to go by.
        watched = {each for call in self.calls for each in call.module.modules()}
        for backbone in filter(_is_backbone, resting - watched):
            arrived.update(backbone.modules())
        deliberate: set[nn.Module] = set()
        for call in self.calls:
            modules = set(call.module.modules())
            if call.training:
                arrived, deliberate = arrived - modules, deliberate - modules
            elif _is_deliberate(call, model):
                deliberate |= modules
            else:
                arrived |= modules
        self.calls = []
        staying = resting - (arrived - deliberate)
        if staying.issuperset(_leaves(model)):  # The whole model, one module at a time.
            staying = set()
        if resting - staying:
            model.train()  # An override of it may keep some modules out.
            for module in staying:
                module.training = False
        return sum(each.training for each in resting)


def _leaves(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if not any(True for _ in each.children())]
