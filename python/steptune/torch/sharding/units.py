"""The units of FSDP: the modules whose weights are gathered together, and only while they run. The
weights outside all units are the root's, and stay gathered from a forward to its backward pass."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor, nn

from ..blocks import find_blocks, is_callable


def find_units(model: nn.Module, blocks: Sequence[nn.Module] | None = None) -> list[nn.Module]:
    """The blocks, but for those that share a weight with a module outside them."""
    if blocks is None:
        blocks = find_blocks(model, list(filter(is_callable, model.modules())))

    def owners(root: nn.Module) -> Counter[nn.Parameter]:
        return Counter(each for module in root.modules() for each in module.parameters(False))

    everywhere = owners(model)
    return [
        block
        for block in blocks
        if all(everywhere[weight] == count for weight, count in owners(block).items())
    ]


def weights_by_unit(units: Sequence[nn.Module]) -> dict[nn.Module, list[Tensor]]:
    """A weight belongs to the innermost unit that holds it."""
    found: dict[nn.Module, list[Tensor]] = {}
    taken: set[Tensor] = set()
    for unit in sorted(units, key=lambda each: sum(1 for _ in each.modules())):
        found[unit] = [each for each in unit.parameters() if each not in taken]
        taken.update(found[unit])
    return found
