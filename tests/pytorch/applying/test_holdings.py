"""A training that holds more than the tuned one is refused where the budget has no room for it."""

import gc
import weakref

import pytest
import torch
from ranks import on_ranks
from torch import nn
from torch.optim import SGD, AdamW

from steptune.torch import PlanError, apply, private

pytestmark = pytest.mark.filterwarnings("error:.*may miss its budget")
sees_activations = pytest.mark.skipif(
    not private.SHOWS_SAVED_TENSORS, reason="this PyTorch does not show what a graph keeps"
)

WIDTH, ROWS = 15, 1000
LAYER, ACTIVATION = 4 * WIDTH * WIDTH, 4 * ROWS * WIDTH  # In bytes.
PEAK = 3 * ACTIVATION


def network(layers=4, trained=None):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(layers)))
    model[: layers - (trained or layers)].requires_grad_(False)
    return model


def tuned(room, trained=4, state=0, **more):
    held = {"weight_bytes": 4 * LAYER, "trained_bytes": trained * LAYER, "optimizer_bytes": state}
    measured = {"peak_bytes": PEAK, "budget_bytes": PEAK + room}
    return {"loop": {"largest_input": [ROWS, WIDTH], "held": held}, "measured": measured, **more}


def step(model, optimizer, rows=ROWS):
    model(torch.ones(rows, WIDTH)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def train(plan, model, kind=SGD, rows=ROWS):
    """As a trainer, it makes its optimizer late. All weights are trained after the first step."""
    with apply(model, plan):
        optimizer = kind(model.parameters())
        for _ in range(3):
            step(model, optimizer, rows)
            model.requires_grad_()


def test_a_larger_model_is_refused_at_once():
    with pytest.raises(PlanError, match=r"the model has .* of weights.*tune again"):
        apply(network(5), tuned(2 * LAYER - 1))  # A weight and its gradient.
    apply(network(5), tuned(2 * LAYER))


def test_an_optimizer_with_more_state_is_refused():
    state = 4 * (2 * LAYER + 4)  # Two averages and a count.
    with pytest.raises(PlanError, match="the optimizer keeps"):
        train(tuned(state - 1), network(), AdamW)
    train(tuned(state), network(), AdamW)
    train(tuned(0, state=state), network(), AdamW)


def test_a_smaller_need_trains_and_so_does_a_plan_without_the_note_or_a_budget():
    train(tuned(0, state=8 * LAYER), network(2, trained=1), AdamW)
    train(tuned(0) | {"loop": {"largest_input": [ROWS, WIDTH]}}, network(9), AdamW)
    train(tuned(0) | {"measured": None}, network(9), AdamW)


def test_gradients_of_unfrozen_weights_are_refused():
    with pytest.raises(PlanError, match="the loop trains"):
        train(tuned(3 * LAYER - 1, trained=1), network(trained=1))


@sees_activations
@pytest.mark.parametrize("rows", [ROWS, ROWS // 4])
def test_unfreezing_needs_room_for_the_activations_of_the_tuned_batch(rows):
    need = 3 * (LAYER + ACTIVATION)  # Each layer keeps its input.
    with pytest.raises(PlanError, match="the loop trains"):
        train(tuned(need - 1, trained=1), network(trained=1), rows=rows)
    train(tuned(need, trained=1), network(trained=1), rows=rows)


def test_a_plan_without_a_peak_warns_once_of_what_may_fit():
    with pytest.warns(UserWarning, match="may miss its budget") as caught:
        train(tuned(0) | {"measured": {"budget_bytes": PEAK}}, network(), AdamW)
    assert len(caught) == 1


def test_other_optimizers_do_not_count_and_the_model_may_go():
    model, other = network(), network()
    apply(model, tuned(0))
    step(other, AdamW(other.parameters()))
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


@sees_activations
def test_all_ranks_refuse_together():
    def is_refused(plan, model, kind, rows=ROWS):
        optimizer = kind(model.parameters())
        try:
            with apply(model, plan, optimizer=optimizer):
                for _ in range(2):
                    step(model, optimizer, rows)
                    model.requires_grad_()
        except PlanError as error:
            return "has room for" in str(error)
        return False

    def run(rank):
        state = 4 * (2 * 4 * 8 * WIDTH + 4)  # The first rank has 8 of the 15 rows.
        verdicts = [
            is_refused(tuned(room, sharding=sharding), network(), AdamW)
            for sharding in ("zero1", "zero3")
            for room in (state - 1, state)
        ]
        plan = tuned(4 * ACTIVATION, trained=1, sharding="zero3")
        plan["loop"]["largest_input"] = None  # So that one rank may bring a larger batch.
        return [*verdicts, is_refused(plan, network(trained=1), SGD, ROWS * (1 + rank))]

    assert on_ranks(2, run) == [[True, False, True, False, True]] * 2
