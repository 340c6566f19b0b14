"""A plan in a loop that uses Accelerate, against the same loop without one."""

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch.utils.data import DataLoader
from trainer_jobs import distance, launched, llama, pad, peak_bytes, texts, tuned, weights

import steptune.accelerate
from steptune.torch import PlanError

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def own_state():
    """Accelerate keeps its settings for the whole process."""
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def parts():
    model = llama()
    return model, torch.optim.AdamW(model.parameters(), 0.01, eps=1e-3)


def setup_for_tuning():
    model, optimizer = parts()
    longest = sorted(texts(), key=lambda each: -len(each["input_ids"]))
    return model, (pad(longest[:4]), None), lambda output, _: output.loss, optimizer


def train(plan=None, save=None, resume=None):
    """An epoch of the manual's loop."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = parts()
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    if plan:
        applied = steptune.accelerate.apply(accelerator, model, plan, optimizer=optimizer)
    loader = DataLoader(texts(), 4, collate_fn=pad)
    schedule, model, optimizer, loader = accelerator.prepare(schedule, model, optimizer, loader)
    if resume:
        accelerator.load_state(resume)
    for batch in loader:
        with accelerator.accumulate(model):
            if plan:
                for part in applied.microbatches(batch, last=accelerator.sync_gradients):
                    accelerator.backward(model(**part.inputs).loss * part.weight)
            else:
                accelerator.backward(model(**batch).loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    if save:
        accelerator.save_state(save)
        accelerator.wait_for_everyone()
    return accelerator.unwrap_model(model)


@pytest.mark.usefixtures("own_process_state")
@pytest.mark.parametrize(("ranks", "sharding"), [(1, "none"), (2, "zero1"), (2, "zero3")])
def test_a_tuned_plan_gives_the_same_weights_within_its_budget(tmp_path, ranks, sharding):
    loop = {"clip_norm": 0.5, "accumulate": 2}
    candidate = {"checkpoint": "block", "microbatches": 2, "sharding": sharding}
    plan = tuned(f"{__file__}:setup_for_tuning", ranks, 0.7, candidate, **loop)
    budget = plan["measured"]["budget_bytes"]

    def on_rank():
        train(save=tmp_path / "plain")
        expected = weights(train(resume=tmp_path / "plain"))
        AcceleratorState._reset_state(reset_partial_state=True)
        train(plan, save=tmp_path / "planned")
        AcceleratorState._reset_state(reset_partial_state=True)
        return distance(weights(train(plan, resume=tmp_path / "planned")), expected, initial)

    def peak_of(plan):
        AcceleratorState._reset_state(reset_partial_state=True)
        with peak_bytes() as peak:
            train(plan)
        return peak[0]

    initial = weights(llama())
    for error, planned, plain in launched(ranks, lambda: (on_rank(), peak_of(plan), peak_of(None))):
        assert error < 2e-5
        assert planned <= budget < plain


def test_a_plan_of_one_rank_is_replicated_only_within_its_budget():
    gradient_bytes = sum(each.nbytes for each in llama().parameters())

    def with_headroom(size):
        plan = {"measured": {"peak_bytes": 10**6, "budget_bytes": 10**6 + size}}
        return steptune.accelerate.apply(Accelerator(cpu=True), llama(), plan).plan.sharding

    def on_rank():
        with pytest.raises(PlanError, match="tune with --ranks-per-trial 2"):
            with_headroom(gradient_bytes - 1)
        return with_headroom(gradient_bytes)

    assert launched(2, on_rank) == ["none", "none"]


def test_a_model_that_is_compiled_already_is_refused():
    with pytest.raises(PlanError, match="before it is prepared"):
        steptune.accelerate.apply(Accelerator(cpu=True), torch.compile(llama()), {})
