"""The private names around joint graphs and autograd's nodes still do what they are taken for."""

import weakref

import pytest
import torch
from torch import nn

from steptune.torch import private
from steptune.torch.graphs.eager import as_it_is

ATEN = torch.ops.aten


@pytest.fixture(autouse=True)
def own_compiler():
    yield
    torch.compiler.reset()


def traced(function, look=lambda *_: None, lower=as_it_is, **options):
    """Saves all that the backward pass reads. `look` gets the joint graph and the inputs."""

    def backend(module, inputs):
        def partition(joint, output_count):
            look(joint.graph, inputs)
            late = set()
            for node in joint.graph.nodes:
                if private.is_backward(node) or late & set(node.all_input_nodes):
                    late.add(node)
            saved = [
                n
                for n in joint.graph.nodes
                if n not in late and late & set(n.users) - {joint.graph.output_node()}
            ]
            tensors = [n for n in saved if isinstance(n.meta["val"], torch.Tensor)]
            numbers = [n for n in saved if n not in tensors]
            return private.split_joint(joint, joint.graph, tensors, numbers, output_count)

        return private.compile_passes(module, inputs, partition, lower)

    return torch.compile(function, backend=backend, **options)


def test_a_joint_graph_tells_its_passes_its_writes_and_its_storages():
    def function(x, count):
        count.add_(1)
        return count * 2, x.sin().t()

    def look(graph, _):
        (sine,), (cosine,) = (
            graph.find_nodes(op="call_function", target=t.default) for t in (ATEN.sin, ATEN.cos)
        )
        (view,) = sine.users
        assert private.is_backward(cosine) and not private.is_backward(sine)
        assert (
            private.pass_of(cosine)
            and not private.pass_of(cosine).keys() & private.without_pass(cosine).keys()
        )
        storages = [private.storage_of(each.meta["val"]) for each in (sine, view, cosine)]
        assert storages[0] == storages[1] != storages[2]
        assert [each.meta["val"].shape for each in private.overwritten_inputs(graph)] == [(1,)]
        assert list(private.tangent_places(graph).values()) == [2]
        with private.fake_mode_of([sine.meta["val"]]):
            assert torch.ones(2**40).shape == (2**40,)
            with private.without_modes():
                seen.append(torch.ones(2).sum().item())

    seen, x = [], torch.ones(2, 3, requires_grad=True)
    result = traced(function, look)(x, torch.zeros(1))[1].sum()
    for keeps in (True, False):
        result.backward(retain_graph=keeps)
    assert seen == [2] and torch.equal(x.grad, 2 * x.cos())


def test_symbolic_sizes_are_evaluated_and_derived_from_the_inputs():
    def look(graph, inputs):
        ((symbol, place),) = private.symbols_among(inputs).items()
        (joined,) = graph.find_nodes(op="call_function", target=ATEN.cat.default)
        size = joined.meta["val"].shape[0]
        assert private.hint_of(inputs[place]) == 5
        assert private.evaluate(private.expression_of(size), {symbol: 7}) == 14
        with graph.inserting_after(joined):
            read = graph.call_function(ATEN.sym_size.int, (joined, 0))
        with graph.inserting_after(read):
            user = graph.call_function(ATEN.ones.default, ([read],))
        read.meta["val"] = size
        private.derive_size(read)
        (derived,) = user.all_input_nodes
        assert [each.op for each in derived.all_input_nodes] == ["placeholder"]
        seen.append(private.evaluate(private.expression_of(derived.meta["val"]), {symbol: 7}))

    seen = []
    traced(lambda x: torch.cat([x, x]).sin(), look, dynamic=True)(torch.ones(5, requires_grad=True))
    assert seen == [14]


def test_a_backward_pass_frees_its_tangents_where_that_is_assumed():
    def lower(module, inputs, is_backward):
        run = as_it_is(module, inputs, is_backward)

        def watched(arguments):
            tangent = weakref.ref(arguments[-1].untyped_storage())
            results = run(arguments)
            freed.append(tangent() is None)
            return results

        return private.as_boxed(watched) if is_backward else run

    freed = []
    traced(lambda x: x.sin(), lower=lower)(torch.ones(4, requires_grad=True)).cos().sum().backward()
    assert freed == [private.BACKWARD_FREES_TANGENTS]


def test_the_compiler_notices_new_hooks_up_to_its_limit_and_has_errors_of_one_kind():
    model, graphs = nn.Sequential(nn.Tanh()), []
    compiled = torch.compile(
        lambda x: 2 * model(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    with private.tracing_whole_graphs(10):
        for _ in range(12):
            compiled(torch.ones(1))
            model[0].register_forward_hook(lambda _, __, y: y + 1)
    assert len(graphs) == 10
    with pytest.raises(private.compiler_errors()):
        torch.compile(lambda x: x.sin(), backend=lambda *_: 1 / 0)(torch.ones(1))


def test_an_unchecked_view_is_one():
    x = torch.ones(4)
    assert private.storage_of(private.UNCHECKED_VIEW(x, [2, 2])) == private.storage_of(x)


def test_autograds_nodes_have_numbers_and_kinds():
    x, seen = torch.ones(2, requires_grad=True), []
    first = private.next_operation()
    sine, total = x.sin().grad_fn, (x + 1).grad_fn
    assert [private.number_of(n) for n in (sine, total, sine.next_functions[0][0])] == [
        first,
        first + 1,
        -1,
    ]
    assert private.may_save(sine) and not private.may_save(total)
    y = traced(lambda x: x.cos())(x)
    assert private.is_traced(y.grad_fn) and not private.is_traced(sine)
    y.grad_fn.register_prehook(lambda _: seen.append(private.running_node()))
    y.sum().backward()
    assert seen == [y.grad_fn]


@pytest.mark.slow
def test_inductor_compiles_a_pass_with_eagers_layouts_and_random_numbers():
    def function(x):
        return (x * torch.rand_like(x)).t().sin()

    results = []
    for each in (function, traced(function, lower=private.lower_with_inductor)):
        torch.manual_seed(0)
        y = each(x := torch.ones(3, 5, requires_grad=True))
        results.append((y, torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*results)
    assert results[0][0].stride() == results[1][0].stride()
