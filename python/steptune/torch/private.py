"""All that steptune takes from PyTorch under a private name.

Such names may change in any release. So they stand here alone, each behind a function that says
what it is for, and tests/pytorch/assumptions/ tries each on the oldest and the newest PyTorch.
"""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx, nn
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


_RESETS = "reset_parameters", "_reset_parameters"
INITIALISERS = *_RESETS, "_init_weights"


def initialisers(module: nn.Module, owners: Sequence[nn.Module]) -> list[tuple[str, Any]]:
    """What to call, each with the Python module that defines it: first by PyTorch's convention,
    and then by that of Hugging Face and nanoGPT, in which the nearest of the `owners` has a rule
    for each module. A wrapper may pass on attributes, so only classes are asked."""
    resets = [getattr(module, name) for name in _RESETS if hasattr(type(module), name)]
    found = [(each.__module__, each) for each in resets[:1]]
    rules = (each._init_weights for each in owners if hasattr(type(each), "_init_weights"))
    if rule := next(rules, None):
        arguments = [module][: len(inspect.signature(rule).parameters)]
        found.append((rule.__module__, functools.partial(rule, *arguments)))
    return found


# ---- FSDP ----

_CONTAINERS = dict, OrderedDict, list


def _fsdp_groups(module: nn.Module) -> list[Any]:
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    return [each for each in groups if each]


def store_of_group() -> Any:
    """The keys and values by which the ranks of the default process group have met."""
    return torch.distributed.distributed_c10d._get_default_store()


def modules_outside_fsdp(module: nn.Module) -> list[nn.Module]:
    """Those whose weights `fully_shard(module)` would take."""
    if hasattr(type(module), "_get_fsdp_state"):
        return []
    return [module, *(each for child in module.children() for each in modules_outside_fsdp(child))]


def before_fsdp_reduces(module: nn.Module, see: Callable[[dict[Tensor, Tensor]], None]) -> None:
    """`see` gets the unit's gathered weights, by their shards, with this rank's own gradients."""

    def reduce(group: Any, *args: Any) -> None:
        if group.is_unsharded:
            see({each.sharded_param: each.unsharded_param for each in group.fsdp_params})
        type(group).post_backward(group, *args)

    for group in _fsdp_groups(module):
        group.post_backward = functools.partial(reduce, group)


def values_within(shard: Tensor) -> Tensor:
    """The very object that a DTensor keeps its part in."""
    return shard._local_tensor


def give_zero_gradient(weight: Tensor) -> None:
    """A newer FSDP asks for gradients in another type than their weight's."""
    weight.grad = torch.zeros_like(weight, dtype=getattr(weight, "grad_dtype", None))


@contextmanager
def around_fsdp_exchanges(around: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """All in which FSDP packs, sends, awaits and unpacks weights and gradients."""
    from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

    def wrap(name: str) -> Callable[..., Any]:
        method = getattr(FSDPParamGroup, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            with around():
                return method(*args, **kwargs)

        return call

    names = ("unshard", "wait_for_unshard", "post_backward", "_wait_for_post_backward")
    wrapped: dict[str, Any] = {name: wrap(name) for name in names}
    with mock.patch.multiple(FSDPParamGroup, **wrapped):
        yield


@contextmanager
def undoing_fsdp(model: nn.Module) -> Iterator[None]:
    """At the end each module has its class, attributes, hooks and weights again, as objects."""
    from torch.distributed._composable_state import _module_state_mapping

    def contents_of(module: nn.Module) -> dict[str, Any]:
        """Its tables, and lists such as that in which a recurrent layer has its weights again."""
        return {n: each.copy() for n, each in vars(module).items() if type(each) in _CONTAINERS}

    before = [(m, type(m), dict(vars(m)), contents_of(m)) for m in model.modules()]
    try:
        yield
    finally:
        for module, kind, attributes, contents in before:
            _module_state_mapping.pop(module, None)
            module.__class__ = kind
            vars(module).clear()
            vars(module).update(attributes)
            for name, entries in contents.items():
                attributes[name].clear()
                (attributes[name].extend if type(entries) is list else attributes[name].update)(
                    entries
                )


def start_rehearsing_group(size: int) -> None:
    """A default process group of which this process is rank 0, and whose collectives do nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=size)


def abandon_process_groups(has_nccl: bool) -> list[Any]:
    """Ends them without waiting for a collective that a failed rank will never join. gloo's would
    wait as they are freed, so keep what this returns."""
    from torch.distributed import distributed_c10d

    groups = list(distributed_c10d._world.pg_map)
    if has_nccl:
        distributed_c10d._abort_process_group()
    else:
        distributed_c10d.destroy_process_group()
    return groups


def forget_sharded_operations() -> None:
    """DTensor remembers each operation's result with its mesh, also when that group has gone."""
    from torch.distributed.tensor import DTensor

    DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear()
    getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", lambda: None)()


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


UNCHECKED_VIEW = torch.ops.aten._unsafe_view.default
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


def has_gradient_hooks(tensor: Tensor) -> bool:
    """Whether it has one from `register_hook`."""
    return bool(tensor._backward_hooks)


def after_backward(callback: Callable[[], None]) -> None:
    """Has it called when the backward pass that is running ends, after those queued before."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def unobserved_grad_mode() -> AbstractContextManager[Any]:
    """In the meantime `no_grad` and its like work, but no function mode or tracer hears of them."""
    switch = torch._C._set_grad_enabled

    def switch_unobserved(enabled: bool) -> None:
        with torch._C.DisableTorchFunction():
            switch(enabled)

    return mock.patch.object(torch._C, "_set_grad_enabled", switch_unobserved)


def current_operation() -> int:
    """While a tensor is being saved: the number of the operation that saves it."""
    return next_operation() - 1


def is_result_of_current_operation(tensor: Tensor) -> bool:
    return tensor.grad_fn is not None and tensor.grad_fn._sequence_nr() == current_operation()


def saved_by(node: Any, name: str) -> Any:
    """What a node of the backward graph has saved under that name, or None."""
    value = getattr(node, f"_saved_{name}", None)
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value  # It has no sign.


# PyTorch 2.9 can only unpack them, which would recompute or fetch them.
SHOWS_SAVED_TENSORS = hasattr(torch._C._autograd.SavedTensor, "data")


def tensors_kept_by(node: Any) -> list[Tensor]:
    """Those that a node of the backward graph has saved as they are, and no hook has put away."""
    saved: list[Any] = []
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            with suppress(RuntimeError):  # A backward pass has freed them.
                value = getattr(node, name)
                saved += value if isinstance(value, tuple | list) else [value]
    return [each.data for each in saved if each is not None and isinstance(each.data, Tensor)]


def shape_of_result(node: Any, number: int) -> tuple[int, ...]:
    """Of the operation that a node of the backward graph stands for."""
    result = node._input_metadata[number]
    return () if result.is_nested_tensor else tuple(result.shape)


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


# ---- Joint graphs of a forward and a backward pass ----

# Otherwise the gradients that a traced backward pass starts from stay alive until its end.
BACKWARD_FREES_TANGENTS = hasattr(torch.autograd.Function, "boxed_grads_call")

_PASS = "partitioner_tag"


def tracing_whole_graphs(most_compilations: int) -> AbstractContextManager[Any]:
    """In the meantime DDP cuts no graph into pieces, and a hook that was added is noticed."""
    from torch._dynamo import config

    context: AbstractContextManager[Any] = config.patch(
        optimize_ddp=False,
        skip_nnmodule_hook_guards=False,
        recompile_limit=most_compilations,
        accumulated_recompile_limit=most_compilations,
    )
    return context


def compiling_up_to(most_compilations: int) -> AbstractContextManager[Any]:
    """Of each function. For any further shapes, PyTorch runs it eagerly."""
    from torch._dynamo import config

    context: AbstractContextManager[Any] = config.patch(
        recompile_limit=max(most_compilations, config.recompile_limit)
    )
    return context


def compiler_errors() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    kind: type[Exception] = TorchDynamoException
    return kind


def compile_passes(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    partition: Callable[[fx.GraphModule, int], tuple[Any, Any]],
    lower: Callable[[fx.GraphModule, Sequence[Any], bool], Any],
) -> Callable[..., Any]:
    """Within a backend: traces the joint graph, which `partition` gets with the number of its
    forward outputs. `lower` gets each of the two passes, and whether it is the backward one."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch import config

    def lower_forward(graph: fx.GraphModule, examples: Sequence[Any]) -> Any:
        # A donated buffer may be overwritten, so PyTorch would refuse `retain_graph`.
        torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []
        return lower(graph, examples, False)

    backend = aot_autograd(
        fw_compiler=lower_forward,
        bw_compiler=lambda graph, examples: lower(graph, examples, True),
        partition_fn=lambda graph, _, num_fwd_outputs, **__: partition(graph, num_fwd_outputs),
    )
    settings = config.patch(enable_autograd_cache=False, donated_buffer=False)
    with settings, tracing_backward_without_autocast():
        compiled: Callable[..., Any] = backend(module, inputs)
    return compiled


def split_joint(
    owner: fx.GraphModule,
    graph: fx.Graph,
    tensors: list[fx.Node],
    numbers: list[fx.Node],
    output_count: int,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The two passes, between which those are saved. Nodes keep their order, and none is merged."""
    from torch._functorch.partitioners import _extract_fwd_bwd_modules

    joint = fx.GraphModule(owner, graph)
    forward, backward = _extract_fwd_bwd_modules(
        joint, tensors, numbers, num_fwd_outputs=output_count
    )
    return forward, backward


def as_boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Marks a pass that takes its arguments as a list, which it empties."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def lower_with_inductor(
    module: fx.GraphModule, inputs: Sequence[Any], is_backward: bool
) -> Callable[[list[Any]], Any]:
    """Compiles one pass in its own order, boxed. Its results keep their layouts, and its random
    numbers are eager PyTorch's."""
    from torch._dispatch.python import enable_python_dispatcher
    from torch._inductor import compile_fx, config
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    def run(*args: Any) -> Any:
        return fx.Interpreter(module).run(*args)

    liberties = (
        "layout_optimization",
        "comprehensive_padding",
        "reorder_for_peak_memory",
        "reorder_for_locality",
    )
    with config.patch(dict.fromkeys(liberties, False) | {"fallback_random": True}):
        with fake_mode_of(inputs), enable_python_dispatcher(), torch.no_grad():
            lowered = make_fx(run, select_decomp_table())(*inputs)
        lowered.graph.eliminate_dead_code()
        lowered.recompile()
        output = lowered.graph.output_node()
        output.meta["user_visible_output_idxs"] = [
            i for i, each in enumerate(output.args[0]) if isinstance(each, fx.Node)
        ]
        compiled: Callable[[list[Any]], Any] = compile_fx.compile_fx_inner(
            lowered, inputs, is_backward=is_backward
        )
    return compiled


def is_backward(node: fx.Node) -> bool:
    """Whether it is a tangent, or was traced in the backward pass."""
    if node.op == "placeholder":
        return "tangents" in str(node.target)
    return node.meta.get(_PASS) in ("is_backward", "must_be_in_backward")


def pass_of(node: fx.Node) -> dict[str, Any]:
    """The part of its `meta` that says which pass it is in."""
    return {key: value for key, value in node.meta.items() if key == _PASS}


def without_pass(node: fx.Node) -> dict[str, Any]:
    return {key: value for key, value in node.meta.items() if key != _PASS}


def overwritten_inputs(graph: fx.Graph) -> list[fx.Node]:
    """Those that get new values once the forward graph has run."""
    described = graph.output_node().meta["desc"]
    changed = [each.mutated_input for each in described if hasattr(each, "mutated_input")]
    return [node for node in graph.find_nodes(op="placeholder") if node.meta["desc"] in changed]


def tangent_places(graph: fx.Graph) -> dict[fx.Node, int]:
    """For each tangent, the forward output of which it is the gradient; or -1."""
    described = list(graph.output_node().meta["desc"])
    return {
        node: described.index(output) if output in described else -1
        for node in graph.find_nodes(op="placeholder")
        if is_backward(node)
        for output in [getattr(node.meta["desc"], "output", node)]
    }


def fake_mode_of(values: Any) -> AbstractContextManager[Any]:
    """Under it, operations on the traced stand-ins for tensors work out only shapes."""
    from torch._guards import detect_fake_mode

    return detect_fake_mode(list(values)) or nullcontext()


def without_modes() -> AbstractContextManager[Any]:
    """In the meantime tensors are real, also while the compiler traces."""
    from torch.utils._python_dispatch import _disable_current_modes

    context: AbstractContextManager[Any] = _disable_current_modes()
    return context


def storage_of(tensor: Tensor) -> int:
    """The same for all views of one memory, whether real or traced."""
    return int(tensor.untyped_storage()._cdata)


def expression_of(size: Any) -> Any:
    """An int, or else a formula of symbols."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def hint_of(size: Any) -> int:
    """Its value in the call that is being traced."""
    return size if isinstance(size, int) else int(size.node.hint)


def symbols_among(inputs: Sequence[Any]) -> dict[Any, int]:
    """Each symbol, with the place of the input that gives its value."""
    sizes = {
        expression_of(each): i for i, each in enumerate(inputs) if isinstance(each, torch.SymInt)
    }
    return {size: place for size, place in sizes.items() if size.is_Symbol}


def evaluate(expression: Any, symbols: dict[Any, int]) -> int:
    return expression if isinstance(expression, int) else int(expression.subs(symbols))


def derive_size(node: fx.Node) -> None:
    """Replaces a node that gives a size by arithmetic on the graph's symbols."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    graph, size = node.graph, node.meta["val"]
    tracer, first = fx.proxy.GraphAppendingTracer(graph), node.prev
    symbols = {
        expression_of(each.meta["val"]): fx.Proxy(each, tracer)
        for each in graph.find_nodes(op="placeholder")
        if isinstance(each.meta.get("val"), torch.SymInt)
    }
    if not size.node.expr.free_symbols <= symbols.keys():
        return
    with graph.inserting_before(node):
        derived = sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr)
    while (first := first.next) is not node:
        first.meta["val"] = first.target(*fx.map_arg(first.args, lambda each: each.meta["val"]))
    for user in list(node.users):
        replaced = getattr(derived, "node", derived)
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda each, new=replaced: new if each is node else each
        )
    graph.erase_node(node)


# ---- Autograd's own graph ----


def next_operation() -> int:
    """The number that autograd's next node gets in this thread."""
    return int(torch.autograd._get_sequence_nr())


def number_of(node: Any) -> int:
    """-1 for a node that only adds to a weight's gradient."""
    return -1 if hasattr(node, "variable") else int(node._sequence_nr())


def is_traced(node: Any) -> bool:
    return bool(node.name() == "CompiledFunctionBackward")


def may_save(node: Any) -> bool:
    return any(name.startswith("_raw_saved_") for name in dir(type(node)))


def running_node() -> Any:
    """During a backward pass."""
    return torch._C._current_autograd_node()


# ---- Steps without values, for predicting their memory ----


def storage_at(address: int, nbytes: int) -> torch.UntypedStorage:
    """Of the host. It takes that memory for its own, and never frees it."""
    return torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), nbytes)


def operation_named(name: str) -> Any:
    """Of ATen, as in "add.Tensor" or "_grouped_mm"; None if this PyTorch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


@contextmanager
def replacing_kernels(key: str, kernels: dict[str, Callable[..., Any]]) -> Iterator[None]:
    """In the meantime these run for those operations of ATen, at a dispatch key such as
    "AutogradCPU", whoever calls them."""
    import warnings

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That a kernel is overridden.
            for name, kernel in kernels.items():
                library.impl(name, kernel, key)
        yield


def tables_of_tensors(module: nn.Module) -> list[dict[str, Any]]:
    """Its own parameters, buffers and attributes. What is written here passes no hook."""
    return [module._parameters, module._buffers, vars(module)]


def run_backward(loss: Tensor) -> None:
    """As `loss.backward()`, within which function modes would be off."""
    torch.autograd.graph._engine_run_backward(
        (loss,), (torch.ones_like(loss),), False, False, (), True, True
    )


def returns_what_it_writes(operation: Any) -> bool:
    """As one in place does, or one with `out`."""
    returned = operation._schema.returns
    return bool(returned) and all(each.alias_info for each in returned)


def without_function_modes() -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = torch._C.DisableTorchFunction()
    return context


# ---- The user's loop ----


def forward_hooks_of(module: nn.Module) -> list[Callable[..., Any]]:
    """Those that run before it, and those that run after."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def is_whole_backward() -> bool:
    """Whether the backward pass that is running fills every `.grad`, unlike `autograd.grad`."""
    return bool(torch.autograd._is_checkpoint_valid())
