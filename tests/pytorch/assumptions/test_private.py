"""Each of PyTorch's private names still does what `steptune.torch.private` takes it for."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from steptune.torch import private

ATEN = torch.ops.aten


def test_batch_norms_and_convolutions_have_a_common_class():
    assert issubclass(nn.SyncBatchNorm, private.BatchNorm)
    assert not issubclass(nn.InstanceNorm1d, private.BatchNorm)
    assert issubclass(nn.ConvTranspose3d, private.Convolution)


@pytest.mark.skipif(not private.SHOWS_SAVED_TENSORS, reason="this PyTorch can only unpack them")
def test_a_node_shows_what_it_keeps_without_unpacking():
    x = torch.ones(3, requires_grad=True)
    y = x.sin()
    assert [each.data_ptr() for each in private.tensors_kept_by(y.grad_fn)] == [x.data_ptr()]
    y.sum().backward()
    assert private.tensors_kept_by(y.grad_fn) == []
    with saved_tensors_hooks(lambda _: "away", pytest.fail):
        assert private.tensors_kept_by(x.sin().grad_fn) == []


def test_ddp_says_when_it_runs(group_of_one):
    model, seen = nn.Linear(2, 2), []
    model.register_forward_hook(lambda *_: seen.append(private.is_within_ddp()))
    for each in (model, nn.parallel.DistributedDataParallel(model)):
        each(torch.ones(2))
    assert seen == [False, True]


def test_an_optimizer_steps_without_its_hooks():
    weight = nn.Parameter(torch.ones(1))
    weight.grad = torch.ones(1)
    optimizer = torch.optim.SGD([weight], 0.25)
    optimizer.register_step_pre_hook(lambda *_: pytest.fail("a hook ran"))
    private.step_without_hooks(optimizer)
    assert weight.item() == 0.75


def test_writes_are_counted_unless_versions_are_kept():
    x = torch.ones(2)
    x[0] = 2
    with private.keeping_versions([x]):
        x.add_(1)
    assert private.version_of(x) == 1


def test_a_view_has_a_base_and_holds_its_memory():
    x = torch.ones(4)
    assert private.holders_of(x) == 1 and private.base_of(x) is x
    view, alias = x[1:], x.detach()
    assert private.holders_of(x) == 3 and private.base_of(view) is x
    del x, view
    assert private.holders_of(alias) == 1


def test_a_hollow_tensor_passes_operations_on():
    class Named(private.Hollow):
        @classmethod
        def __torch_dispatch__(cls, func, *_):
            raise KeyError(private.name_of(func))

    hollow = Named(torch.ones(2, 3, dtype=torch.float64))
    assert (hollow.shape, hollow.dtype) == ((2, 3), torch.float64)
    with pytest.raises(KeyError, match="sin"):
        hollow.sin()


def test_a_subclass_can_be_kept_from_seeing_functions():
    class Refusing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            raise KeyError

    tensor = torch.ones(2).as_subclass(Refusing)
    with private.without_subclass_functions():
        assert tensor.sum() == 2
    with pytest.raises(KeyError):
        tensor.sum()


def test_a_dispatch_mode_sees_operations_with_their_arguments():
    seen = []

    class Mode(private.TorchDispatchMode):
        def __torch_dispatch__(self, func, _, args=(), kwargs=None):
            seen.append((list(private.arguments_of(func, args, kwargs)), private.written_by(func)))
            return func(*args, **(kwargs or {}))

    x = torch.ones(2)
    with Mode():
        x.add_(x, alpha=2)
    assert seen == [(["self", "other", "alpha"], ("self",))]
    assert private.written_by(ATEN.mm.default) == () and private.name_of(len) == ""


def test_attention_on_a_cpu_is_one_operation():
    x = torch.randn(1, 2, 4, 8)
    torch.testing.assert_close(
        private.CPU_ATTENTION(x, x, x)[0], F.scaled_dot_product_attention(x, x, x)
    )


def test_the_backward_pass_says_when_it_runs():
    x, seen = torch.ones(1, requires_grad=True), [private.is_in_backward()]
    x.register_hook(lambda _: seen.append(private.is_in_backward()))
    x.backward()
    assert seen == [False, True]


def test_saved_tensors_are_told_apart_by_their_operation():
    x, seen = torch.ones(2, requires_grad=True), []

    def pack(tensor):
        seen.append((private.current_operation(), private.is_result_of_current_operation(tensor)))

    with saved_tensors_hooks(pack, lambda _: None):
        (x * x).tanh()
    first = seen[0][0]
    assert seen == [(first, False), (first, False), (first + 1, True)]


def test_a_node_shows_what_it_has_saved():
    x = torch.ones(3, 2, requires_grad=True)
    node = F.cross_entropy(x, torch.tensor([0, 1, -100])).grad_fn
    names = ("ignore_index", "total_weight", "reduction", "weight", "absent")
    assert [private.saved_by(node, name) for name in names] == [-100, 2, 1, None, None]
    assert private.saved_by(x.mean().grad_fn, "self_sym_numel") == 6


def test_a_custom_function_is_told_from_no_grad():
    class Asks(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * private.is_in_custom_function())

    assert Asks.apply(torch.ones(1, requires_grad=True)).item() == 1
    with torch.no_grad():
        assert not private.is_in_custom_function()


def test_distributions_skip_their_checks_for_a_while(monkeypatch):
    # The compiler turns them off for good.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    with private.unvalidated_distributions():
        assert torch.distributions.Normal(0, -1).scale == -1
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0, -1)


def test_accumulation_hooks_are_told_from_others():
    weight = nn.Parameter(torch.ones(1))
    weight.register_hook(print)
    with weight.register_post_accumulate_grad_hook(print):
        assert private.has_accumulation_hooks(weight)
    assert not private.has_accumulation_hooks(weight)


def test_gradients_are_switched_off_without_a_mode_hearing_of_it():
    heard = []

    class Listens(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            heard.append(func)
            return func(*args, **(kwargs or {}))

    with private.unobserved_grad_mode(), Listens(), torch.no_grad():
        assert not torch.is_grad_enabled()
    assert not heard
    with Listens(), torch.no_grad():
        assert heard


def test_the_profiler_tells_of_every_allocation():
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        torch.empty(1000)
    sizes = [
        each.nbytes() for each in private.profiled_events(profile) if each.name() == "[memory]"
    ]
    assert sizes == [4000, -4000]


def test_the_partitioner_asks_what_else_to_save():
    asked = []

    def backend(graph, inputs):
        with private.partitioning(0, lambda nodes: asked.extend(nodes) or []):
            return private.compiler_backend("aot_eager")(graph, inputs)

    torch.compile(lambda x: x.sin().cos(), backend=backend)(torch.ones(2, requires_grad=True))
    assert ATEN.sin.default in [node.target for node in asked]


def test_a_backward_pass_is_traced_without_the_forward_passes_autocast():
    def backend(graph, inputs):
        with private.tracing_backward_without_autocast():
            return private.compiler_backend("aot_eager")(graph, inputs)

    def product(x, y):
        with torch.autocast("cpu", enabled=False):
            return x @ y

    x, y = torch.ones(1, 1, requires_grad=True), torch.full((1, 1), 1.001)
    with torch.autocast("cpu", torch.bfloat16):
        result = torch.compile(product, backend=backend)(x, y)
    result.backward()
    assert x.grad == y


def test_compiling_is_noted_but_not_running_what_was_compiled():
    function, noted = torch.compile(lambda x: x.sin() + 1, backend="eager"), []
    for x in (torch.ones(2), torch.ones(2), torch.ones(2, 2)):
        with private.noting_compiles() as compiles:
            function(x)
        noted.append(bool(compiles))
    assert noted == [True, False, True]


needs_cuda_build = pytest.mark.skipif(
    not torch.backends.cuda.is_built(), reason="this PyTorch was built without CUDA"
)


@needs_cuda_build
def test_cublas_workspaces_and_pinned_memory_can_be_freed():
    private.free_cublas_workspaces()
    private.free_pinned_cache()
    assert hasattr(torch._C, "_host_emptyCache")


@needs_cuda_build
def test_the_allocator_reads_new_settings():
    with pytest.raises((ValueError, RuntimeError), match="garbage_collect"):
        private.configure_allocator("garbage_collection_threshold:7")
    private.configure_allocator("")


def test_a_build_for_cuda_would_have_its_allocators_names():
    """PyTorch's own Python code and stubs are the same in every build."""
    folder = Path(torch.__file__).parent
    assert "def _cuda_clearCublasWorkspaces()" in (folder / "_C/__init__.pyi").read_text()
    names = (
        "_accelerator_setAllocatorSettings",
        "_cuda_cudaCachingAllocator_set_allocator_settings",
    )
    assert any(f"torch._C.{name}(" in (folder / "cuda/memory.py").read_text() for name in names)


def test_a_module_lists_its_forward_hooks():
    model = nn.ReLU()
    model.register_forward_hook(print)
    model.register_forward_pre_hook(repr)
    assert private.forward_hooks_of(model) == [repr, print]


def test_a_backward_pass_says_whether_it_fills_every_gradient():
    x, seen = torch.ones((), requires_grad=True), []
    y = x + 1
    y.register_hook(lambda _: seen.append(private.is_whole_backward()))
    torch.autograd.grad(y + 1, x)
    y.backward()
    assert seen == [False, True]
