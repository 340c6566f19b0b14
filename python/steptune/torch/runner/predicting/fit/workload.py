"""Runs the user's setup function so that its weights take no memory, while its data stays real."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor, nn

from .... import private
from ...channel import Expect
from ...devices.device import Cpu
from ...user.training import Loop
from ...user.workload import Finder, Workload
from ..phantoms.memory import is_phantom, phantom_like
from ..phantoms.pretending import Pretending
from ..phantoms.shapes import Shapes
from ..phantoms.twins import WithoutGpu


def _give_up_memory(_module: nn.Module, _name: str, weight: Tensor) -> None:
    """Most layers have not written to a weight yet when they register it."""
    is_plain = type(weight) is nn.Parameter and weight.is_cpu and weight.layout == torch.strided
    if is_plain and not is_phantom(weight):
        with private.without_modes():
            weight.data = phantom_like(weight)


@contextmanager
def _building() -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(
            nn.modules.module.register_module_parameter_registration_hook(_give_up_memory)
        )
        for name in ("set_device", "synchronize"):
            undo.enter_context(mock.patch.object(torch.cuda, name, lambda *_, **__: None))
        # Modes hold for one thread, and Transformers would load its weights in others.
        undo.enter_context(mock.patch.dict("os.environ", HF_DEACTIVATE_ASYNC_LOAD="1"))
        undo.enter_context(Pretending(Shapes(), is_being_built=True))
        undo.enter_context(WithoutGpu())
        yield


class PhantomWorkload(Workload):
    """Has a workload's model, batch, loss and optimizer, but no values to go back to."""

    def __init__(
        self, source: str, find: Finder, seed: int, loop: Loop, ranks: int, expect: Expect
    ) -> None:
        self.source, self.device, self.seed, self.loop = source, Cpu(), seed, loop
        self.ranks = ranks
        with _building():
            self.set_up(find, expect)
        self.batch = self.placed(self.training.batch)
