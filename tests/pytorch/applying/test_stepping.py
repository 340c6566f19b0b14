"""Stepping in the backward pass gives the plain loop's weights, or is refused in the first step."""

import copy

import pytest
import torch
import torch.nn.functional as F
from loops import BLOCKS, WIDTH, Block, Training, ordinary_batch, stack
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from steptune.torch import PlanError, apply
from steptune.torch.stepping import SEPARABLE, SpentGradient

PLAN = {"optimizer_in_backward": True}


@pytest.mark.parametrize("name", sorted(set(SEPARABLE) - {"SparseAdam"}))
def test_each_known_optimizer_gives_the_same_weights_and_state(name):
    def optimizer(weights):
        return getattr(torch.optim, name)([w for w in weights if w.ndim == 2], lr=0.01)

    Training(optimizer=optimizer).assert_alike(PLAN)


def test_sparse_gradients_give_the_same_weights():
    Training(
        lambda: nn.Embedding(9, WIDTH, sparse=True),
        lambda _: (torch.randint(9, (4,)), torch.randint(5, (4,))),
        optimizer=torch.optim.SparseAdam,
    ).assert_alike(PLAN)


@pytest.mark.parametrize("more", [{}, {"checkpoint": BLOCKS}, {"offload": BLOCKS}])
def test_gradients_are_freed_as_the_backward_pass_goes(more):
    def check(model, _):
        assert all(isinstance(each.grad, SpentGradient) for each in model.parameters())

    Training(before_step=check).run(PLAN | more)


@pytest.mark.parametrize("more", [{}, {"checkpoint": BLOCKS}])
@pytest.mark.parametrize("stop", [torch.Tensor.detach, lambda weight: weight.data])
def test_a_weight_that_the_backward_pass_has_yet_to_read_waits(stop, more):
    def run(self, x):
        return self.b(F.linear(self.b(x), stop(self.a.weight)).tanh()) @ self.a.weight

    Training(lambda: stack(lambda: Block(run))).assert_alike(PLAN | more)


def loop_with(step):
    """The weights after three calls of `step`, without the plan and with it."""
    results = []
    for plan in ({}, PLAN):
        torch.manual_seed(0)
        model = stack()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        apply(model, plan, optimizer=optimizer)
        for number in range(3):
            x, y = ordinary_batch(number)
            used = model if number != 1 else model[:2]
            step(optimizer, lambda: F.cross_entropy(used(x), y).backward())  # noqa: B023
            scheduler.step()
        results.append(model.double().state_dict())
    return results


@pytest.mark.parametrize(
    "step",
    [
        lambda optimizer, backward: (optimizer.zero_grad(), backward(), optimizer.step()),
        lambda optimizer, backward: (backward(), optimizer.step(), optimizer.zero_grad(False)),
        lambda optimizer, backward: optimizer.step(lambda: (optimizer.zero_grad(), backward())),
    ],
    ids=["zeroed first", "zeros kept", "closure"],
)
def test_the_usual_ways_to_write_a_loop_work(step):
    assert_close(*loop_with(step), rtol=0, atol=0)


def test_the_optimizers_hooks_run_once_a_step():
    calls = []

    def optimizer(weights):
        made = torch.optim.SGD(weights, 0.1)
        made.register_step_post_hook(lambda *_: calls.append(1))
        return made

    Training(optimizer=optimizer).run(PLAN)
    assert len(calls) == 3


def with_clipping_hook(weights):
    optimizer = torch.optim.SGD(weights, 0.1)
    optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(weights, 0.1))
    return optimizer


class Subclass(torch.optim.SGD):
    pass


def shared_and_reentrant():
    block = Block(lambda s, x: checkpoint(s.a, x, use_reentrant=True))
    return nn.Sequential(Block(), block, block)


def second_pass(logits, target):
    logits.sum().backward(retain_graph=True)
    return F.cross_entropy(logits, target)


REFUSED = {
    "clipping by norm": (
        Training(before_step=lambda m, _: nn.utils.clip_grad_norm_(m.parameters(), 1)),
        "uses the gradient.*clipping",
    ),
    "clipping by hand": (
        Training(before_step=lambda m, _: m[2].b.bias.grad.data.clamp_(-1, 1)),
        r'uses the gradient of "2\.b\.bias"',
    ),
    "clipping in a hook": (Training(optimizer=with_clipping_hook), "uses the gradient"),
    "accumulating": (Training(accumulate=2), "second forward and backward pass"),
    "two passes": (Training(lambda: nn.Linear(WIDTH, 5), loss=second_pass), "arrives twice"),
    "shared": (Training(shared_and_reentrant), "arrives twice"),
    "late schedule": (
        Training(before_step=lambda _, o: o.param_groups[0].update(lr=0.5)),
        "changes the learning rate",
    ),
    "weights written": (
        Training(before_step=lambda m, _: m[0].a.weight.data.mul_(0.99)),
        "writes to",
    ),
    "dropped": (Training(before_step=lambda m, _: m[0].zero_grad()), "drops or replaces"),
    "subclass": (Training(optimizer=lambda w: Subclass(w, 0.1)), "Subclass is not known"),
    "lbfgs": (Training(optimizer=torch.optim.LBFGS), "LBFGS is not known"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_loop_that_it_would_change_is_refused_in_its_first_step(name):
    training, cause = REFUSED[name]
    training.steps = 1
    with pytest.raises(PlanError, match=cause):
        training.run(PLAN)


def test_a_loop_that_never_clears_its_gradients_is_refused():
    with pytest.raises(PlanError, match="without zero_grad"):
        loop_with(lambda optimizer, backward: (backward(), optimizer.step()))


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_is_refused(fused):
    model, scaler = stack(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    apply(model, PLAN, optimizer=optimizer)
    scaler.scale(model(torch.randn(4, WIDTH)).sum()).backward()
    with pytest.raises(PlanError, match="gradient scaler"):
        scaler.step(optimizer)


@pytest.mark.parametrize("order", ["wrapper given", "wrapped before", "wrapped after"])
def test_ddp_is_refused_before_any_weight_changes(group_of_one, order):
    model = stack()
    before = copy.deepcopy(model.state_dict())
    wrapper = None if order == "wrapped after" else DistributedDataParallel(model)
    with pytest.raises(PlanError, match="DistributedDataParallel"):
        planned = wrapper if order == "wrapper given" else model
        apply(planned, PLAN, optimizer=torch.optim.SGD(model.parameters(), 0.1))
        (wrapper or DistributedDataParallel(model))(torch.randn(4, WIDTH)).sum().backward()
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_ddp_around_a_part_of_the_model_is_refused(group_of_one):
    model = stack()
    apply(model, PLAN, optimizer=torch.optim.SGD(model.parameters(), 0.1))
    model[1] = DistributedDataParallel(model[1])
    with pytest.raises(PlanError, match="DistributedDataParallel"):
        model(torch.randn(4, WIDTH)).sum().backward()
