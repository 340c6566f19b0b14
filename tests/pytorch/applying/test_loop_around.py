"""What a loop does around the model gives the plain loop's result under a plan, or is refused."""

import copy

import pytest
import torch
import torch.nn.functional as F
from loops import BLOCKS, WIDTH, Block, Training, ordinary_batch, stack
from torch import nn
from torch.testing import assert_close

from steptune.torch import PlanError, apply

PARTS = {"microbatches": 4}
BY_SAMPLES = PARTS | {"loss": {}}


def by_optimizer(model):
    torch.optim.SGD(model.parameters(), 0.1).step()


def gradients(plan, backward, loss=F.cross_entropy, listed=iter, update=by_optimizer):
    torch.manual_seed(0)
    model = stack()
    for part in listed(apply(model, plan).microbatches(*ordinary_batch(0))):
        backward(loss(model(part.inputs), part.target), part)
    update(model)
    return [each.grad for each in model.parameters()]


def unweighted(loss, _part):
    loss.backward()


@pytest.mark.parametrize("listed", [iter, list])
@pytest.mark.parametrize("plan", [PARTS, BY_SAMPLES])
def test_a_loop_that_leaves_out_the_weight_is_refused(plan, listed):
    with pytest.raises(PlanError, match=r"does not multiply the loss by part\.weight"):
        gradients(plan, unweighted, listed=listed)


def test_without_the_weight_a_loop_may_measure_but_not_update_by_hand():
    model, batch = stack(), ordinary_batch(0)
    applied = apply(model, PARTS)
    for _ in range(2):
        for part in applied.microbatches(*batch):
            F.cross_entropy(model(part.inputs), part.target).backward()
    by_optimizer(stack())
    model[0].a.bias.data -= model[0].a.bias.grad
    with pytest.raises(PlanError, match="does not multiply"):
        applied.microbatches(*batch)


def test_a_sum_needs_no_weight():
    def loss(logits, target):
        return F.cross_entropy(logits, target, reduction="sum")

    plan = PARTS | {"loss": {"reduction": "sum"}}
    assert_close(gradients(plan, unweighted, loss), gradients({}, unweighted, loss))


@pytest.mark.parametrize(
    "backward",
    [
        lambda loss, part: (loss * float(part.weight)).backward(),
        lambda loss, part: loss.backward(torch.tensor(float(part.weight))),
    ],
)
def test_a_weight_that_never_meets_the_loss_needs_the_plan_to_know_the_loss(backward):
    assert_close(gradients(BY_SAMPLES, backward), gradients({}, unweighted))
    with pytest.raises(PlanError, match="does not say how the loss is normalised"):
        gradients(PARTS, backward)


def test_the_gradient_of_an_input_needs_no_weight():
    def attacked(model, x):
        x = x.clone().requires_grad_()
        return model(x + 0.1 * torch.autograd.grad(model(x).sum(), x)[0].sign())

    Training(call=attacked).assert_alike(PARTS)


def test_a_contrastive_loss_is_refused_but_classes_as_many_as_the_samples_are_not():
    def contrastive(y, _):
        return F.cross_entropy(F.normalize(y[:, :12]) @ y[:, 12:].T, torch.arange(len(y)))

    with pytest.raises(PlanError, match="compares the samples with each other"):
        Training(loss=contrastive, steps=1).run(PARTS)

    def by_prototypes(self, x):
        return F.normalize(self.a(x)) @ F.normalize(self.b.weight[:4]).T

    Training(
        lambda: Block(by_prototypes), lambda _: (torch.randn(16, WIDTH), torch.randint(4, (16,)))
    ).assert_alike(PARTS)


# ---- Hooks within recomputed modules ----


def penalised(collect):
    """`collect` gives a hook, and a function that takes a penalty from what that has collected."""

    def build():
        model = stack()
        hook, model.penalty = collect()
        for block in model:
            block.a.register_forward_hook(hook)
        return model

    return Training(build, call=lambda model, x: model(x) * (1 + model.penalty()))


def in_a_list(earlier=0):
    terms = [0] * earlier

    def penalty():
        total, terms[earlier:] = sum(terms), []
        return total

    return lambda _, __, y: terms.append(y.square().mean()), penalty


def in_a_tensor():
    average = torch.zeros(())
    return lambda _, __, y: average.lerp_(y.detach().std(), 0.5) is None or None, average.clone


def in_a_variable():
    average = 0.0

    def hook(_module, _inputs, y):
        nonlocal average
        average = (average + y.std().item()) / 2

    return hook, lambda: average


class Meter:
    def __init__(self):
        self.total, self.count = 0.0, 0

    def hook(self, _module, _inputs, y):
        self.total, self.count = self.total + y.detach().std(), self.count + 1


def in_an_object():
    meter = Meter()
    return meter.hook, lambda: meter.total / meter.count


@pytest.mark.parametrize(
    "collect", [in_a_list, lambda: in_a_list(2000), in_a_tensor, in_a_variable, in_an_object]
)
def test_a_hook_within_a_recomputed_module_collects_once(collect):
    penalised(collect).assert_alike({"checkpoint": BLOCKS})


def test_training_on_what_a_second_run_has_left_behind_is_refused():
    terms = []

    def run(self, x):
        terms.append((y := self.a(x)).square().mean())
        return self.b(y.tanh())

    def loss(logits, target):
        total, terms[:] = sum(terms), []
        return F.cross_entropy(logits, target) + total

    with pytest.raises(PlanError, match="kept a result of its second run"):
        Training(lambda: stack(lambda: Block(run)), loss=loss).run({"checkpoint": BLOCKS})


# ---- Weights that the backward pass has updated ----

EARLY = {"optimizer_in_backward": True}


@pytest.mark.parametrize(
    "read",
    [
        lambda model: torch.zeros(WIDTH).lerp_(model[0].a.bias, 0.1),
        lambda model: torch._foreach_norm(list(model.parameters())),
        lambda model: model[0].a.bias.data,
        lambda model: model[0].a.bias.tolist(),
        lambda model: model.state_dict(),
        copy.deepcopy,
    ],
)
def test_reading_a_weight_that_was_updated_early_is_refused(read):
    with pytest.raises(PlanError, match=r'reads or writes to "0\.a\.'):
        Training(before_step=lambda model, _: read(model), steps=1).run(EARLY)


def test_a_weight_that_was_updated_early_tells_its_shape_and_is_plain_after_the_step():
    def count(model, _):
        counted = sum(w.numel() for w in model.parameters() if w.requires_grad and w.shape)
        assert counted == 6 * WIDTH * (WIDTH + 1)

    model = stack()
    Training(before_step=count).assert_alike(EARLY)
    with apply(model, EARLY, optimizer=torch.optim.SGD(model.parameters())):
        model(torch.ones(WIDTH)).sum().backward()
    assert {(type(each), *vars(each)) for each in model.parameters()} == {(nn.Parameter,)}


# ---- Batches that are larger than the tuned one ----


ACTIVATION_BYTES = 1_000_000  # The weights take 14,400 bytes.


def tuned(room, **more):
    """As for batches of 8 sequences of 4, with `room` times the activations to spare."""
    peak = 4 * sum(each.nbytes for each in stack().parameters()) + ACTIVATION_BYTES
    measured = {"peak_bytes": peak, "budget_bytes": peak + room * ACTIVATION_BYTES}
    return {"loop": {"largest_input": [8, 4, WIDTH]}, "measured": measured, **more}


def train_on(plan, rows, length, steps=1):
    model = stack()
    applied = apply(model, plan)
    for _ in range(steps):
        for part in applied.microbatches(torch.ones(rows, length, WIDTH)):
            (model(part.inputs).mean() * part.weight).backward()
    return model


@pytest.mark.parametrize(
    ("plan", "shape"),
    [(tuned(0), (8, 5)), (tuned(0.2), (10, 4)), (tuned(0.5, **PARTS), (2, 16))],
)
def test_a_batch_that_would_miss_the_budget_is_refused(plan, shape):
    with pytest.raises(PlanError, match=r"was made for \[8, 4, 24\].*would miss its budget"):
        train_on(plan, *shape)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("plan", "shape"),
    [(tuned(0), (2, 16)), (tuned(0.3), (8, 5)), (tuned(0) | {"measured": None}, (80, 4))],
)
def test_a_batch_for_which_the_budget_has_room_trains(plan, shape):
    assert train_on(plan, *shape)[0].a.weight.grad.any()


@pytest.mark.parametrize(
    "plan", [tuned(0.25), tuned(0) | {"measured": {"budget_bytes": 2 * ACTIVATION_BYTES}}]
)
def test_a_batch_that_may_fit_trains_with_one_warning(plan):
    with pytest.warns(UserWarning, match="may miss its budget") as caught:
        assert train_on(plan, 8, 5, steps=2)[0].a.weight.grad.any()
    assert len(caught) == 1


def test_a_larger_batch_is_refused_in_a_plain_loop_too_but_may_be_evaluated():
    model, x = stack(), torch.ones(8, 9, WIDTH)
    apply(model, tuned(0))
    with torch.no_grad():
        model(x)
    with pytest.raises(PlanError, match="would miss its budget"):
        model(x)


def test_a_trainer_may_give_the_model_more_rows_than_its_batch_has():
    model, plan = stack(), tuned(0)
    plan["loop"]["trainer"] = "transformers"
    for part in apply(model, plan).microbatches(torch.ones(8, 4, WIDTH)):
        assert len(model(part.inputs.repeat(2, 1, 1))) == 16
