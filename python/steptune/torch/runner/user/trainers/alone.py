"""Has the setup function make a trainer for one process on the host, whatever its script is for.

Otherwise every runner's trainer would take the first GPU, and one that asks for bf16 would refuse
to be made where there is none. The runner moves the model itself.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch


def _keep_arguments_on_host(undo: ExitStack) -> None:
    from transformers import TrainingArguments

    plain = TrainingArguments.__post_init__

    def finish(args: Any) -> None:
        args.use_cpu = True
        args.tf32 = args.tf32 if torch.cuda.is_available() else None
        args.fsdp = args.fsdp_config = args.ddp_backend = None  # The plan decides on these.
        args.push_to_hub, args.report_to = False, "none"
        plain(args)

    undo.enter_context(mock.patch.object(TrainingArguments, "__post_init__", finish))


@contextmanager
def alone() -> Iterator[Callable[[], None]]:
    """Gives what to call once the user's file is imported, and so the packages that it uses."""
    with ExitStack() as undo:

        def on_import() -> None:
            if "transformers" in sys.modules:
                _keep_arguments_on_host(undo)
            if "lightning.pytorch" in sys.modules or "pytorch_lightning" in sys.modules:
                from .lightning import keep_trainers_on_host

                keep_trainers_on_host(undo)

        yield on_import
