"""Refuses a model whose state would advance with each microbatch, where it did with each batch."""

from torch import Tensor, nn

from . import private
from .loop.metrics import is_metric
from .plan import PlanError
from .samples import Marks


def refuse_batch_statistics(model: nn.Module) -> None:
    for name, module in model.named_modules():
        is_norm = isinstance(module, private.BatchNorm)
        if is_norm and (module.training or not module.track_running_stats):
            cause = f'batch norm "{name}" normalises by the statistics of the batch'
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.scale_grad_by_freq:
            cause = f'embedding "{name}" scales them by the counts in the batch'
        else:
            continue
        raise PlanError(f"microbatches would change the gradients: {cause}")


def _untrained(model: nn.Module) -> dict[str, Tensor]:
    """Buffers and frozen weights. Those of batch norm are known to rest in inference mode."""
    return {
        name: tensor
        for path, module in model.named_modules()
        if not isinstance(module, private.BatchNorm)
        for name, tensor in (
            *module.named_buffers(path, recurse=False),
            *module.named_parameters(path, recurse=False),
        )
        if not tensor.requires_grad
    }


def _counters(model: nn.Module) -> dict[str, float]:
    """A metric of TorchMetrics counts its updates, and is made to add up over any parts."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        if not is_metric(module)
        for name, value in vars(module).items()
        if type(value) is int
    }


class Advancing:
    """Is made before a batch's first forward pass, and checked after each.

    What the state dict holds must not change at all. Other buffers may be caches, which the first
    pass fills. An attribute that grows in two passes running is a counter.
    """

    def __init__(self, model: nn.Module, minds_counters: bool = False) -> None:
        self.model, self.passes = model, 0
        tensors = _untrained(model)
        self.saved = set(model.state_dict(keep_vars=True)) if tensors else set()
        self.marks = Marks({name: each for name, each in tensors.items() if name in self.saved})
        self.counters = _counters(model) if minds_counters else {}

    def check(self) -> None:
        self.passes += 1
        if self.passes > 2:
            return
        tensors = _untrained(self.model)
        changed = self.marks.first_changed(tensors)
        self.marks = Marks({name: each for name, each in tensors.items() if name not in self.saved})
        now = _counters(self.model) if self.counters else {}
        self.counters = {n: now[n] for n, old in self.counters.items() if now.get(n, old) > old}
        if self.passes == 2:
            changed = changed or next(iter(self.counters), None)
        if changed:
            raise PlanError(
                f'microbatches would change "{changed}", which advances with every forward pass'
            )
