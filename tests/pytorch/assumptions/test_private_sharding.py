"""The private names of FSDP and process groups still do what `private` takes them for."""

from contextlib import contextmanager

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from steptune.torch import private


@pytest.fixture
def mesh():
    private.start_rehearsing_group(2)
    yield init_device_mesh("cpu", (2,))
    assert distributed.group.WORLD in private.abandon_process_groups(has_nccl=False)
    assert not distributed.is_initialized()
    private.forget_sharded_operations()


def test_the_groups_of_nccl_can_be_aborted():
    assert callable(distributed.distributed_c10d._abort_process_group)


def test_a_group_tells_its_store(mesh):
    assert isinstance(private.store_of_group(), distributed.Store)


def test_fsdp_is_undone_and_done_again(mesh):
    model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 2))
    weights, attributes = list(model.parameters()), set(vars(model[0]))
    for _ in range(2):
        with private.undoing_fsdp(model):
            fully_shard(model[0], mesh=mesh)
            assert private.modules_outside_fsdp(model) == [model, model[1]]
            assert private.values_within(model[0].weight).shape == (2, 2)
        assert list(map(id, model.parameters())) == list(map(id, weights))
        assert (type(model[0]), set(vars(model[0]))) == (nn.Linear, attributes)
        assert not model[0]._forward_pre_hooks


def test_a_recurrent_layer_has_its_own_weights_again(mesh):
    model, inputs = nn.GRU(2, 4), torch.ones(3, 2)
    expected = model(inputs)[0]
    with private.undoing_fsdp(model):
        fully_shard(model, mesh=mesh)
    assert model(inputs)[0].equal(expected)


def test_a_ranks_own_gradients_are_seen_and_filled_before_fsdp_reduces_them(mesh):
    model, seen, exchanges = nn.Linear(2, 4), {}, []
    model.unused = nn.Parameter(torch.ones(4))
    fully_shard(model, mesh=mesh)

    def see(gathered):
        seen.update({shard: weight.grad for shard, weight in gathered.items()})
        private.give_zero_gradient(gathered[unused])

    @contextmanager
    def around():
        exchanges.append(private.is_in_backward())
        yield

    unused = model.unused
    private.before_fsdp_reduces(model, see)
    with private.around_fsdp_exchanges(around):
        model(torch.ones(3, 2)).sum().backward()
    assert seen[model.bias].tolist() == [3] * 4
    assert seen[unused] is None and unused.grad is not None
    assert set(exchanges) == {False, True}


def test_no_result_has_the_mesh_of_an_earlier_group(mesh):
    shard = torch.distributed.tensor.ones(4, device_mesh=mesh)
    assert (shard + 1).device_mesh is mesh
    private.forget_sharded_operations()
    later = init_device_mesh("cpu", (2,))
    assert (torch.distributed.tensor.ones(4, device_mesh=later) + 1).device_mesh is later


def test_callbacks_follow_a_backward_pass_in_their_order():
    weight, order = torch.ones(1, requires_grad=True), []
    assert not private.has_gradient_hooks(weight)

    def first():
        order.append(float(weight.grad))
        private.after_backward(lambda: order.append("third"))

    def queue(_):
        private.after_backward(first)
        private.after_backward(lambda: order.append("second"))

    weight.register_hook(queue)
    assert private.has_gradient_hooks(weight)
    (2 * weight).sum().backward()
    assert order == [2, "second", "third"]


def test_attention_and_an_owners_rule_initialise():
    class Owner(nn.Module):
        def _init_weights(self, module):
            nn.init.constant_(module.in_proj_bias, 2)

    attention = nn.MultiheadAttention(4, 2)
    nn.init.constant_(attention.in_proj_weight, 9)
    found = private.initialisers(attention, [attention, Owner()])
    assert [origin for origin, _ in found] == [nn.MultiheadAttention.__module__, __name__]
    for _, initialiser in found:
        initialiser()
    assert attention.in_proj_weight.abs().max() < 1
    assert attention.in_proj_bias.eq(2).all()
