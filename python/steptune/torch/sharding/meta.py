"""Gives values to a model that was built on `meta`, without ever holding all of them.

One piece at a time gets memory, in a skeleton of the model, and the model's own initialisers run
there. So the values depend on the seed, and not on the ranks or the plan.
"""

import copy
import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from .. import private
from ..plan import PlanError
from .constructors import is_library, written_through_data
from .shards import local
from .units import find_units

_UNSET_BYTE = 0xAB  # What has no NaN is filled with this.


def named_tensors(model: nn.Module, recurse: bool = True) -> dict[str, Tensor]:
    return dict([*model.named_parameters(recurse=recurse), *model.named_buffers(recurse=recurse)])


def become(tensor: Tensor, values: Tensor) -> None:
    """Keeps the object, which an optimizer may hold."""
    if not tensor.is_meta:
        tensor.data = values
        return
    if isinstance(tensor, nn.Parameter):
        values = nn.Parameter(values, tensor.requires_grad)
    vars(values).update(vars(tensor))
    torch.utils.swap_tensors(tensor, values)


def share_memory(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Stand-ins for these, which all lie in the same memory."""
    pools = {
        dtype: torch.empty(
            max(each.numel() for each in tensors if each.dtype == dtype), dtype=dtype, device=device
        )
        for dtype in {each.dtype for each in tensors}
    }
    return [pools[each.dtype][: each.numel()].view(each.shape).data for each in tensors]


def _unset(like: Tensor) -> Tensor:
    values = torch.empty(like.shape, dtype=like.dtype, device="cpu")
    if like.is_floating_point():
        return values.fill_(torch.nan).data  # Which has not been written to yet.
    values.view(-1).view(torch.uint8).fill_(_UNSET_BYTE)
    return values.data


def is_unset(values: Tensor) -> bool:
    if values.is_floating_point():
        return bool(values.isnan().any())
    return values.numel() > 0 and bool((values.flatten().view(torch.uint8) == _UNSET_BYTE).all())


def _on_meta(tensor: Tensor) -> Tensor:
    twin = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    return nn.Parameter(twin, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else twin


def _not_default(model: nn.Module) -> tuple[set[Tensor], set[Tensor]]:
    """The weights of PyTorch's layers that may not hold the layer's default. A *foreign* one has
    never been written to, so it was put there or copied. A *tied* one is either of two kinds'."""
    kinds: dict[Tensor, set[type]] = defaultdict(set)
    in_layers: set[Tensor] = set()
    copied: set[Tensor] = set()
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            kinds[weight].add(type(module))
        if any(origin.startswith("torch.") for origin, _ in private.initialisers(module, ())):
            in_layers.update(module.parameters(recurse=False))
        if isinstance(module, nn.TransformerEncoder | nn.TransformerDecoder):  # Of one new layer.
            copied.update(module.layers.parameters())
    tied = {each for each in in_layers if len(kinds[each]) > 1}
    return {each for each in in_layers - copied - tied if not private.version_of(each)}, tied


def _forget(weights: Iterable[Tensor]) -> None:
    for weight in weights:
        weight.data.fill_(torch.nan)


def _reset_adapters(layer: Any, owners: Sequence[nn.Module]) -> None:
    """LoRA's, as their config says. Its other ways need the weights that they adapt."""
    configs: Any = next((each.peft_config for each in owners if hasattr(each, "peft_config")), {})
    for adapter in layer.r:
        way = getattr(configs.get(adapter), "init_lora_weights", True)
        if way is False and adapter in layer.lora_A:  # The model's own rule is not for these.
            layer.lora_A[adapter].reset_parameters()
            layer.lora_B[adapter].reset_parameters()
        elif way in (True, "gaussian"):
            layer.reset_lora_parameters(adapter, way)
        else:
            _forget(w for name, w in layer.named_parameters() if adapter in name.split("."))


class Initialiser:
    def __init__(self, model: nn.Module, seed: int) -> None:
        tensors = named_tensors(model)
        self.names = [name for name, each in tensors.items() if each.is_meta]
        self.seed = seed
        # A tensor on `meta` has no values, but still counts how often it has been written to.
        uncounted = written_through_data(model)
        self.writes = {
            name: math.inf if tensors[name] in uncounted else private.version_of(tensors[name])
            for name in self.names
        }
        self.skeleton = copy.deepcopy(model, {id(t): _on_meta(t) for t in tensors.values()})
        twins = dict(zip(tensors.values(), named_tensors(self.skeleton).values(), strict=True))
        self.foreign, self.tied = ({twins[w] for w in found} for found in _not_default(model))

    def values(self, names: Collection[str]) -> Iterator[tuple[str, Tensor]]:
        """Of some of the tensors that were on `meta`. What no initialiser sets `is_unset`, and so
        is what the script has written to more often than they do, as its values are unknown."""
        units = find_units(self.skeleton)
        within = {each for unit in units for each in unit.modules() if each is not unit}
        waiting = set(names)
        for path, module in self.skeleton.named_modules():
            own = named_tensors(module, recurse=module in units)
            piece = [each for name in own if (each := f"{path}.{name}".lstrip(".")) in waiting]
            if piece and module not in within:
                waiting -= set(piece)
                yield from self.initialise(path, piece, module in units)

    def initialise(self, path: str, piece: list[str], is_unit: bool) -> list[tuple[str, Tensor]]:
        """Children come before their parents, which may set their weights again."""
        modules, tensors = dict(self.skeleton.named_modules()), named_tensors(self.skeleton)
        inner = [name for name in modules if is_unit and name.startswith(f"{path}.")]
        for name in piece:
            become(tensors[name], _unset(tensors[name]))
        with torch.random.fork_rng([]), torch.no_grad(), torch.device("cpu"):
            torch.default_generator.manual_seed((self.seed + zlib.crc32(path.encode())) % 2**64)
            for name in (*sorted(inner, key=lambda each: -each.count(".")), *_upward(path)):
                self.run_initialisers(modules[name], [modules[each] for each in _upward(name)])
        tensors = named_tensors(self.skeleton)
        found = []
        for name in piece:
            tensor = tensors[name]
            is_known = private.version_of(tensor) >= self.writes[name]
            found.append((name, tensor.data if is_known else _unset(tensor)))
            torch.utils.swap_tensors(tensor, _on_meta(tensor))
        return found

    def run_initialisers(self, module: nn.Module, owners: Sequence[nn.Module]) -> None:
        own = set(module.parameters(recurse=False))
        for origin, initialiser in private.initialisers(module, owners):
            initialiser()
            if is_library(origin):
                _forget(own & self.foreign)
            if origin.startswith("torch."):
                _forget(own & self.tied)
        if hasattr(type(module), "reset_lora_parameters"):
            _reset_adapters(module, owners)


def _upward(path: str) -> list[str]:
    """The name of a module, and then those of all that hold it."""
    return [path, *(_upward(path.rpartition(".")[0]) if path else ())]


def refuse_unset(model: nn.Module, names: Iterable[str], undo: ExitStack) -> None:
    """In the first forward pass. Until then, a checkpoint may be loaded."""
    tensors = named_tensors(model)
    waiting = {name: tensors[name] for name in names}

    @torch.compiler.disable
    def check(*_: Any) -> None:
        for name in list(waiting):
            if is_unset(local(waiting[name])):
                raise PlanError(
                    f'"{name}" was built on the meta device, and its values are unknown: no '
                    "initialiser sets it, or the script may have set, copied or tied it; load the "
                    "values after apply(), or set them in a reset_parameters() of its module or of "
                    "one that holds it, and nowhere else"
                )
            del waiting[name]

    undo.enter_context(model.register_forward_pre_hook(check, prepend=True))  # Ahead of FSDP's.
