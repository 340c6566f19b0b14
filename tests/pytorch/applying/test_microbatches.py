"""Microbatches add up to the batch, whatever the loss divides by and whatever holds the samples."""

import copy
from collections import UserDict, deque, namedtuple
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from conftest import FORMATS
from loops import CLASSES, WIDTH, Block, Training, stack
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from steptune.torch import Plan, PlanError, apply

PLAN = {"microbatches": 4}
CLASS_WEIGHTS = torch.linspace(0.2, 3, WIDTH)


def sequences(padding):
    def batch(step):
        rows = (16, 15, 3)[step]
        lengths = torch.randint(2, 7, (rows, 1))
        target = torch.randint(1, CLASSES, (rows, 7)).where(torch.arange(7) < lengths, padding)
        if step == 1:
            target[4:8] = padding  # A whole part.
        return torch.randn(rows, 7, WIDTH), target

    return batch


def entropy(logits, target, **options):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **options)


def masked_mean(logits, target):
    mask = target != 0
    return (entropy(logits, target, reduction="none") * mask.flatten()).sum() / mask.sum()


LOSSES = {
    "ignored": (-100, entropy),
    "other index": (0, lambda x, y: entropy(x, y, ignore_index=0)),
    "shifted": (-100, lambda x, y: entropy(x[:, :-1], y[:, 1:])),
    "class weights": (-100, lambda x, y: entropy(x, y, weight=CLASS_WEIGHTS)),
    "smoothed": (-100, lambda x, y: entropy(x, y, weight=CLASS_WEIGHTS, label_smoothing=0.1)),
    "classes second": (-100, lambda x, y: F.cross_entropy(x.transpose(1, 2), y)),
    "sum": (-100, lambda x, y: entropy(x / 9, y, reduction="sum")),
    "plain sum": (0, lambda x, _: x[:, 0, 0].tanh().sum()),
    "mask": (0, masked_mean),
    "regression": (-100, lambda x, y: 0.01 * F.mse_loss(x[..., 0], y.float())),
    "divergence": (
        0,
        lambda x, y: F.kl_div(
            x[:, 0].log_softmax(1), F.one_hot(y[:, 0], WIDTH) * 1.0, reduction="batchmean"
        ),
    ),
    "soft targets": (0, lambda x, y: F.cross_entropy(x[:, 0], F.one_hot(y[:, 0], WIDTH) * 1.0)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_weighed_by_what_it_divides_by_also_in_short_batches(name):
    padding, loss = LOSSES[name]
    Training(batch=sequences(padding), loss=loss).assert_alike(PLAN)


def test_a_penalty_on_the_weights_counts_once():
    def call(model, x):
        return model(x), sum(weight.square().sum() for weight in model.parameters())

    training = Training(batch=sequences(-100), call=call)
    training.loss = lambda results, target: entropy(results[0], target) + 0.01 * results[1]
    training.assert_alike(PLAN)


def test_a_padded_causal_model_of_transformers_needs_no_count():
    from tiny_models import VOCAB, build

    def batch(step):
        mask = (torch.arange(8) < torch.randint(2, 9, (7 - step, 1))).long()
        ids = torch.randint(VOCAB, mask.shape)
        return {"input_ids": ids, "attention_mask": mask, "labels": ids.where(mask > 0, -100)}, None

    model = build("llama", 0).model
    Training(
        lambda: copy.deepcopy(model), batch, lambda m, x: m(**x), lambda output, _: output.loss
    ).assert_alike(PLAN)


@pytest.mark.parametrize(
    ("loss", "plan", "cause"),
    [
        (lambda x, y: entropy(x, y).sqrt(), {}, "does not show what it divides by"),
        (lambda x, y: entropy(x, y, reduction="sum") / 4, {}, "does not show"),
        (lambda x, y: entropy(x, y) * len(x), {}, "does not show"),
        (lambda x, y: (x[..., 0] * (y > 0)).mean() / (y > 0).float().mean(), {}, "divides by"),
        (
            lambda x, y: entropy(x, y, reduction="sum") / int((y > 0).sum()),
            {"loss": {}},
            "divides by",
        ),
        (lambda x, y: x.square().mean(0).sum(), {}, "does not show"),
        (lambda x, y: entropy(x, y) + x.square().mean(), {}, "one term of the loss is"),
        (entropy, {"loss": {"reduction": "sum"}}, "taken for a sum"),
        (entropy, {"loss": {}}, "taken for a mean over the samples"),
        (entropy, {"loss": {"counted": ["inputs", "labels"]}}, "no such tensor"),
    ],
)
def test_a_loss_that_parts_would_change_is_refused_in_the_first_step(loss, plan, cause):
    with pytest.raises(PlanError, match=cause):
        Training(batch=sequences(-100), loss=loss, steps=1).run(PLAN | plan)


def test_a_recorded_normalisation_or_a_count_settles_what_the_graph_does_not_show():
    def loss(logits, target):
        return entropy(logits, target, reduction="sum") / int((target[:, 1:] >= 0).sum())

    recorded = {"counted": ["target"], "ignore_index": -100, "shift": 1}
    Training(batch=sequences(-100), loss=loss).assert_alike(PLAN | {"loss": recorded})
    x, y = sequences(-100)(0)
    parts = apply(stack(), PLAN).microbatches(x, y, count=lambda target: target[0, 0])
    assert [part.weight for part in parts] == pytest.approx((y[::4, 0] / y[::4, 0].sum()).tolist())


def with_term(term, weights):
    """A loop whose loss has that term with a weight for each step. With None, it is left out."""
    steps = []

    def batch(step):
        return (torch.randn(16, WIDTH), step), torch.randint(CLASSES, (16,))

    def call(model, inputs):
        steps.append(inputs[1])
        return model(inputs[0])

    def loss(x, y):
        weight = weights[steps[-1]]
        return F.cross_entropy(x, y) + (0 if weight is None else weight * term(x))

    return Training(batch=batch, call=call, loss=loss, steps=len(weights)), steps


def contrastive(x):
    return F.cross_entropy(x @ x.T, torch.arange(len(x)))


def rooted(x):
    return x.square().mean(1).sqrt().sum() / len(x)


TUNED = {"loss": {"terms": 1}}
PLANS = pytest.mark.parametrize("plan", [{}, {"loss": {}}, TUNED], ids=["bare", "vouched", "tuned"])


@PLANS
@pytest.mark.parametrize("before", [None, 0])
@pytest.mark.parametrize(
    ("term", "parts", "cause"),
    [
        (contrastive, 4, "compares the samples"),
        (contrastive, 16, "compares the samples"),
        (lambda x: x.softmax(1).mean(0).square().mean(), 4, "statistic of all the samples"),
        (lambda x: (x - x.mean()).square().mean(), 4, "statistic of all the samples"),
        (lambda x: x.std(-2).mean(), 4, "statistic of all the samples"),
        (lambda x: x.square().sum() / 4, 4, "does not show what it divides by"),
    ],
)
def test_a_wrong_term_is_refused_in_the_step_in_which_it_begins(term, parts, cause, before, plan):
    training, steps = with_term(term, [before, before, 0.1, 0.1])
    with pytest.raises(PlanError, match=cause):
        training.run(plan | {"microbatches": parts})
    assert steps[-1] == 2


@PLANS
@pytest.mark.parametrize(
    "term", [lambda x: x.logsumexp(1).square().mean(), lambda x: x.square().mean(0).mean()]
)
def test_a_term_of_each_sample_may_begin_late(term, plan):
    with_term(term, [None, 0, 0.1])[0].assert_alike(PLAN | plan)


def test_only_as_many_terms_as_were_tuned_are_taken_on_trust():
    with_term(rooted, [None, 0.1])[0].assert_alike(PLAN | {"loss": {"terms": 2}})
    with pytest.raises(PlanError, match="gained a term"):
        with_term(rooted, [0.1])[0].run(PLAN | TUNED)


@pytest.mark.parametrize(("version", "terms"), [(5, None), (6, 1)])
def test_a_stored_plan_keeps_its_format_and_its_terms(version, terms):
    plan = Plan.load(FORMATS / f"{version}/pytorch-plan.json").to_dict()
    assert (plan["format_version"], plan["loss"].get("terms")) == (version, terms)


@dataclass
class Sample:
    rows: torch.Tensor
    factors: list
    name: str = "train"


Pair = namedtuple("Pair", "rows factors")


def times(rows, factors):
    return torch.stack([row * float(factor) for row, factor in zip(rows, factors, strict=True)])


FORMS = {
    "list": (lambda x, f: (x, f), lambda v: times(*v)),
    "tuple of texts": (lambda x, f: (x, tuple(map(str, f))), lambda v: times(*v)),
    "array": (lambda x, f: [x, torch.tensor(f).numpy()], lambda v: times(*v)),
    "list of tensors": (lambda x, f: list(times(x, f)), torch.stack),
    "list of dicts": (
        lambda x, f: (x, [{"f": torch.tensor([each] * 2)} for each in f]),
        lambda v: times(v[0], [each["f"][0] for each in v[1]]),
    ),
    "dataclass": (Sample, lambda v: times(v.rows, v.factors)),
    "named tuple": (Pair, lambda v: times(v.rows, v.factors)),
    "mapping": (lambda x, f: UserDict(x=x, f=f), lambda v: times(v.data["x"], v.data["f"])),
    "settings as long as the last batch": (
        lambda x, f: (x, [1.0, 2.0, 3.0], torch.eye(3)),
        lambda v: v[0] * sum(v[1]) / v[2].sum(),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_whatever_holds_an_entry_for_each_sample_is_cut(form):
    pack, unpack = FORMS[form]

    def batch(step):
        rows = (8, 7, 3)[step]
        return pack(torch.randn(rows, WIDTH), torch.rand(rows).tolist()), torch.randint(5, (rows,))

    Training(batch=batch, call=lambda model, v: model(unpack(v))).assert_alike(PLAN)


@dataclass
class Counted:
    rows: torch.Tensor
    size: int


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (deque(range(8)), "a deque has an entry for each sample"),
        (dict.fromkeys(range(8)), "a dict has an entry"),
        (pack_sequence([torch.ones(2)] * 8), "PackedSequence"),
        (Counted(torch.ones(8), 8), '"size" may count the samples'),
        (list(torch.ones(8, 8)), "may be samples or fields"),
    ],
)
def test_what_cannot_be_cut_is_refused_by_name(more, cause):
    with pytest.raises(PlanError, match=rf'inputs\["more"\] cannot be cut.*{cause}'):
        apply(stack(), PLAN).microbatches({"x": torch.ones(8, 2), "more": more}, torch.ones(8))


def test_a_buffer_that_advances_with_each_pass_is_refused():
    def build():
        return nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, CLASSES))

    with pytest.raises(PlanError, match=r'would change ".*_u"'):
        Training(build, steps=1).run(PLAN)


def test_a_loop_that_ignores_the_microbatches_is_told_but_may_validate():
    model, x = stack(Block), torch.randn(16, WIDTH)
    applied = apply(model, PLAN)
    told = pytest.raises(PlanError, match=r"needs 4 microbatches.*applied\.microbatches")
    with told:
        model(x)
    for part in applied.microbatches(x):
        model(torch.cat([part.inputs] * 4))
        with told:
            model(x)
    for _ in applied.microbatches(x):
        with told:
            model(x / 255)
    with pytest.raises(PlanError, match="graphs of several microbatches"):
        sum(model(part.inputs).mean() * part.weight for part in applied.microbatches(x))
    with told:
        model(x)
    with torch.no_grad():
        model(x)
    loss = model.eval()(x).sum()
    with told:
        loss.backward()


def test_ranks_take_as_many_backward_passes_whatever_their_padding(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    parts = apply(stack(), PLAN).microbatches(*sequences(-100)(1))
    assert [part.weight > 0 for part in parts] == [True, True, True, False]
    for rows in (1, 2):
        parts = apply(stack(), PLAN).microbatches(torch.ones(rows, WIDTH))
        assert [part.weight for part in parts] == [1 / rows] * rows + [0] * (4 - rows)
    Training(batch=sequences(-100), loss=entropy).assert_alike(PLAN)


def averaging(self, x):
    self.mean.data.lerp_(x.detach().mean(0), 0.5)
    return self.a(x)


def counting(self, x):
    self.calls += 1
    return self.a(x) / self.calls


def with_cache_like_buffer():
    block = Block(averaging)
    block.register_buffer("mean", torch.zeros(WIDTH), persistent=False)
    return block


@pytest.mark.parametrize(
    "build",
    [
        lambda: Block(averaging, mean=nn.Parameter(torch.zeros(WIDTH), requires_grad=False)),
        with_cache_like_buffer,
        lambda: Block(counting, calls=0),
    ],
    ids=["frozen weight", "unsaved buffer", "counter"],
)
def test_other_state_that_advances_with_each_pass_is_refused(build):
    with pytest.raises(PlanError, match="advances with every forward pass"):
        Training(build, steps=1).run(PLAN)


def test_a_mask_is_not_mistaken_for_labels_that_count_the_same_by_chance():
    def batch(_step):
        mask = torch.arange(4) < torch.randint(1, 5, (8, 1))
        return torch.randn(8, 4, WIDTH), (torch.randint(3, (8, 4)), mask)

    def loss(logits, target):
        each = entropy(logits, target[0], reduction="none") * target[1].flatten()
        return each.sum() / target[1].sum()

    Training(
        batch=batch, loss=loss, steps=40, optimizer=lambda w: torch.optim.SGD(w, 0.01)
    ).assert_alike(PLAN)


def test_a_model_that_fails_on_a_part_is_told_what_was_cut():
    training = Training(lambda: Block(lambda s, x: s.a(x + torch.ones(16, WIDTH))))
    with pytest.raises(PlanError, match=r"fails on its first microbatch.*first axis"):
        training.run(PLAN)


def test_sequences_are_not_cut_along_time():
    def training(call):
        return Training(
            lambda: nn.LSTM(WIDTH, CLASSES),
            lambda _: (torch.randn(8, 3, WIDTH), torch.randint(CLASSES, (8, 3))),
            call,
            entropy,
        )

    training(lambda model, x: model(x.transpose(0, 1))[0].transpose(0, 1)).assert_alike(PLAN)
    with pytest.raises(PlanError, match="first axis is time"):
        training(lambda model, x: model(x)[0]).run(PLAN)
