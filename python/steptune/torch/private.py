"""All that steptune takes from PyTorch under a private name.

Such names may change in any release. So they stand here alone, each behind a function that says
what it is for, and test_private.py tries each on the oldest and the newest PyTorch.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode"]

# ---- Modules and optimizers ----

BatchNorm = nn.modules.batchnorm._BatchNorm
Convolution = nn.modules.conv._ConvNd


def is_within_ddp() -> bool:
    """Whether the forward pass of a DistributedDataParallel is running."""
    return nn.parallel.DistributedDataParallel._get_active_ddp_module() is not None


def unvalidated_distributions() -> AbstractContextManager[Any]:
    """In the meantime a distribution does not check its arguments, unless it is told to."""
    return mock.patch.object(torch.distributions.Distribution, "_validate_args", False)


def step_without_hooks(optimizer: torch.optim.Optimizer) -> None:
    type(optimizer).step.__wrapped__(optimizer)


# ---- Tensors ----


def version_of(tensor: Tensor) -> int:
    """Counts the writes in place, other than those through `.data`."""
    return 0 if tensor.is_inference() else int(tensor._version)


def keeping_versions(tensors: Iterable[Tensor]) -> AbstractContextManager[None]:
    """Writes to these tensors in the meantime go uncounted."""
    counted = tuple(tensor for tensor in tensors if not tensor.is_inference())
    context: AbstractContextManager[None] = torch.autograd._unsafe_preserve_version_counter(counted)
    return context


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def _use_count(tensor: Tensor) -> int:
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


@functools.cache
def _use_count_of_one() -> int:
    return _use_count(torch.empty(1, device="cpu"))


def holders_of(tensor: Tensor) -> int:
    """How many tensors keep this one's memory alive, itself included."""
    return _use_count(tensor) - _use_count_of_one() + 1


class Hollow(Tensor):
    """Has the shape, type and device of another tensor, but no memory. Every operation on it, also
    one that C++ starts, goes to the `__torch_dispatch__` of the subclass."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, like: Tensor, *_: Any) -> Any:
        return Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=like.dtype, device=like.device
        )


def without_subclass_functions() -> AbstractContextManager[Any]:
    """In the meantime no tensor's `__torch_function__` is called."""
    context: AbstractContextManager[Any] = torch._C.DisableTorchFunctionSubclass()
    return context


# ---- Operations, as a dispatch mode or a traced graph has them ----


CPU_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def name_of(operation: Any) -> str:
    """As in "addmm"; empty for what is no operation of ATen."""
    name: str = getattr(getattr(operation, "_schema", None), "name", "")
    return name.removeprefix("aten::") if name.startswith("aten::") else ""


def arguments_of(operation: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Those that were given, by name."""
    declared = getattr(getattr(operation, "_schema", None), "arguments", ())
    return dict(zip((each.name for each in declared), args, strict=False)) | dict(kwargs or {})


@functools.cache
def written_by(operation: Any) -> tuple[str, ...]:
    """The names of the arguments that it writes to."""
    declared = getattr(getattr(operation, "_schema", None), "arguments", ())
    return tuple(each.name for each in declared if each.alias_info and each.alias_info.is_write)


# ---- Autograd ----


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def is_in_custom_function() -> bool:
    """Whether the `forward` of an `autograd.Function` is running, or inference mode is on."""
    return not torch._C._is_fwd_grad_enabled()


def has_accumulation_hooks(tensor: Tensor) -> bool:
    """Whether it has one from `register_post_accumulate_grad_hook`."""
    return bool(tensor._post_accumulate_grad_hooks)


def unobserved_grad_mode() -> AbstractContextManager[Any]:
    """In the meantime `no_grad` and its like work, but no function mode or tracer hears of them."""
    switch = torch._C._set_grad_enabled

    def switch_unobserved(enabled: bool) -> None:
        with torch._C.DisableTorchFunction():
            switch(enabled)

    return mock.patch.object(torch._C, "_set_grad_enabled", switch_unobserved)


def current_operation() -> int:
    """While a tensor is being saved: the number of the operation that saves it."""
    return int(torch.autograd._get_sequence_nr()) - 1


def is_result_of_current_operation(tensor: Tensor) -> bool:
    return tensor.grad_fn is not None and tensor.grad_fn._sequence_nr() == current_operation()


def saved_by(node: Any, name: str) -> Any:
    """What a node of the backward graph has saved under that name, or None."""
    value = getattr(node, f"_saved_{name}", None)
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value  # It has no sign.


def profiled_events(profile: Any) -> list[Any]:
    """As they were recorded. The public `events()` leaves out most of those of memory."""
    return list(profile.kineto_results.events())


# ---- CUDA's allocators. A build without CUDA lacks these names ----


def free_cublas_workspaces() -> None:
    """PyTorch keeps one in its allocator for each thread and stream, and makes them anew."""
    torch._C._cuda_clearCublasWorkspaces()


def free_pinned_cache() -> None:
    """Gives back the pinned host memory that no tensor uses, where PyTorch has a way to."""
    if empty_cache := getattr(torch._C, "_host_emptyCache", None):
        empty_cache()


def configure_allocator(settings: str) -> None:
    """As $PYTORCH_CUDA_ALLOC_CONF does when the allocator starts."""
    newer = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    (newer or torch._C._cuda_cudaCachingAllocator_set_allocator_settings)(settings)


# ---- The compiler ----


@contextmanager
def noting_compiles() -> Iterator[list[Any]]:
    """The list gets an entry whenever the compiler starts on a forward or a backward pass."""
    from torch._dynamo import callback_handler

    starts: list[Any] = []
    callback_handler.register_start_callback(starts.append)
    try:
        yield starts
    finally:
        with suppress(ValueError):  # Resetting the compiler removes it too.
            callback_handler.remove_start_callback(starts.append)


def compiler_backend(name: str) -> Callable[[Any, Any], Any]:
    from torch._dynamo import lookup_backend

    backend: Callable[[Any, Any], Any] = lookup_backend(name)
    return backend


@contextmanager
def tracing_backward_without_autocast() -> Iterator[None]:
    """As a loop runs it. The compiler would assume the autocast that the forward pass starts in."""
    from torch._functorch import config

    with config.patch(backward_pass_autocast="off"):
        yield


@contextmanager
def partitioning(
    budget: float | None, also_save: Callable[[list[Any]], list[Any]]
) -> Iterator[None]:
    """While the compiler splits a step into a forward and a backward graph: its memory budget, and
    a function that picks, from the forward nodes, those to save whatever the budget."""
    from torch._functorch import config, partitioners

    choose = partitioners.choose_saved_values_set

    def choose_more(graph: Any, nodes: Any, *args: Any, **kwargs: Any) -> list[Any]:
        chosen = choose(graph, nodes, *args, **kwargs)
        # What a checkpoint recomputes, the compiler gives the random state that it had.
        forward = [
            each for each in nodes.required_fw_nodes if not partitioners.must_recompute(each)
        ]
        return list(dict.fromkeys([*chosen, *also_save(forward)]))

    with (
        config.patch({} if budget is None else {"activation_memory_budget": float(budget)}),
        mock.patch.object(partitioners, "choose_saved_values_set", choose_more),
    ):
        yield
