"""`chunked_loss` gives the loss and the gradients of plain PyTorch, or raises `PlanError`."""

import copy
import functools
import gc
from contextlib import nullcontext

import pytest
import tiny_models
import torch
import torch.nn.functional as F
from loops import WIDTH, Block, Training
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from steptune.torch import PlanError, apply, private
from steptune.torch.chunking.loss import Gradients
from steptune.torch.nested import tensors_in

CHUNKED = {"chunked_loss": True}
CLASSES, BATCH, LENGTH = 37, 5, 41  # 205 rows make four chunks, of which the last is shorter.
CLASS_WEIGHTS = torch.linspace(0.2, 2, CLASSES)


class Model(nn.Module):
    def __init__(self, bias=True, tied=False, classes=CLASSES):
        super().__init__()
        self.tokens = nn.Embedding(classes, WIDTH)
        self.top = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, classes, bias))
        self.blocks = nn.Sequential(Block(), Block())
        if tied:
            self.top[1].weight = self.tokens.weight

    def forward(self, ids):
        return self.top(self.blocks(self.tokens(ids)))


def batch(_step=0):
    ids, target = torch.randint(CLASSES, (2, BATCH, LENGTH))
    return ids, target.where(torch.arange(LENGTH) < torch.randint(9, LENGTH, (BATCH, 1)), -100)


def flat(logits, target, **options):
    return F.cross_entropy(logits.flatten(0, -2), target.flatten(), **options)


def outcome(plan, loss=flat, build=Model, around=nullcontext, backward=torch.Tensor.backward):
    torch.manual_seed(0)
    model, (ids, target) = build(), batch()
    with apply(model, plan):
        with around():
            value = loss(model(ids), target)
        backward(value)
    return value.detach(), {name: each.grad for name, each in model.named_parameters()}


def assert_alike(*arguments, plan=CHUNKED, **options):
    ours, plain = (outcome(each, *arguments, **options) for each in (plan, {}))
    assert_close(ours, plain, equal_nan=True)


def errors(found, exact):
    return torch.stack([(found[name] - each).norm() / each.norm() for name, each in exact.items()])


class Largest(private.TorchDispatchMode):
    """The most bytes that any operation's result has taken."""

    bytes = 0

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for each in tensors_in(result):
            if type(each) is torch.Tensor and not each.is_meta:
                self.bytes = max(self.bytes, each.untyped_storage().nbytes())
        return result


# ---- The loss ----


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, CLASS_WEIGHTS], ids=["even", "weighted"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_every_option_of_cross_entropy(reduction, weight, smoothing):
    def loss(logits, target):
        criterion = nn.CrossEntropyLoss(weight, reduction=reduction, label_smoothing=smoothing)
        losses = criterion(logits.transpose(1, 2), target)
        factor = torch.linspace(0, 1, LENGTH) if reduction == "none" else 0.3
        return (losses * factor).sum() / (1 if reduction == "mean" else 200)

    assert_alike(loss)


LOSSES = {
    "view": lambda z, y: F.cross_entropy(z.view(-1, z.size(-1)), y.view(-1)),
    "shift": lambda z, y: flat(z[..., :-1, :].contiguous().float(), y[:, 1:]),
    "reshape": lambda z, y: F.cross_entropy(z[:, :-1].reshape(-1, CLASSES), y[:, 1:].reshape(-1)),
    "permute": lambda z, y: F.cross_entropy(z.permute(1, 2, 0)[::2], y.T[::2]),
    "mask": lambda z, y: F.cross_entropy(z[y > 3], y[y > 3]),
    "repeated rows": lambda z, y: flat(z[[0, 0, 2]], y[[0, 0, 2]]),
    "one position": lambda z, y: F.cross_entropy(z[:, 3], y[:, 3]),
    "one row": lambda z, y: F.cross_entropy(z[0, 0], y[0, 0]),
    "no rows": lambda z, y: flat(z[:0], y[:0], reduction="sum"),
    "keywords": lambda z, y: F.cross_entropy(input=torch.t(input=z[0].T), target=y[0]),
    "a class is ignored": lambda z, y: flat(z, y.clamp(min=0), ignore_index=0),
    "all are ignored": lambda z, y: flat(z, torch.full_like(y, -100), label_smoothing=0.1),
    "a sum over none": lambda z, y: flat(z, y * 0 - 100, reduction="sum") / (y > 99).sum(),
    "two losses": lambda z, y: flat(z, y) + 0.5 * flat(z[:, :-1], y[:, 1:]),
    "a loss for the log": lambda z, y: flat(z.detach(), y) + flat(z, y) * z.new_ones(()),
}  # fmt: skip


@pytest.mark.parametrize("name", LOSSES)
def test_ways_to_write_the_loss(name):
    assert_alike(LOSSES[name])


def frozen_head():
    model = Model()
    model.top.requires_grad_(False)
    return model


def only_the_head():
    model = Model().requires_grad_(False)
    model.top[1].requires_grad_()
    return model


def normalised_head():
    model = Model()
    nn.utils.parametrizations.weight_norm(model.top[1])
    return model


@pytest.mark.parametrize(
    "build",
    [functools.partial(Model, False, True), frozen_head, only_the_head, normalised_head],
    ids=["tied", "frozen", "alone", "parametrized"],
)
def test_kinds_of_output_layer(build):
    assert_alike(build=build)


def test_a_retained_graph_serves_again():
    def twice(loss):
        (loss * 3).backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()

    assert_alike(backward=twice)


@pytest.mark.parametrize("kind", ["autocast", "weights", "float16"])
def test_16_bits_are_as_near_to_float32_as_in_the_plain_loop(kind):
    dtype = torch.float16 if kind == "float16" else torch.bfloat16
    options = {"around": lambda: torch.autocast("cpu", dtype)}
    if kind == "weights":
        options = {"build": lambda: Model().to(dtype)}
    common = {}
    if kind == "float16":  # Without a GradScaler's factor, all of its gradients would underflow.
        tiny = functools.partial(flat, weight=CLASS_WEIGHTS * 2.0**-24, reduction="sum")
        common = {"loss": tiny, "backward": lambda loss: (loss * 2.0**24).backward()}
    _, exact = outcome({}, **common)
    (loss, ours), (plain_loss, plain) = (outcome(p, **common, **options) for p in (CHUNKED, {}))
    assert_close(loss, plain_loss)
    assert (errors(ours, exact) < 1.5 * errors(plain, exact)).all()


def test_a_grad_scaler_sees_an_overflow_of_the_sum_over_the_chunks():
    def loss(logits, target):
        return 512 * flat(logits, torch.zeros_like(target), reduction="sum")

    for plan in ({}, CHUNKED):
        _, found = outcome(plan, loss, around=lambda: torch.autocast("cpu", torch.float16))
        assert found["top.1.bias"][0].isinf()


# ---- Memory and time ----


class Reentrant(Model):
    def forward(self, ids):
        return checkpoint(self.top, self.blocks(self.tokens(ids)), use_reentrant=True)


@pytest.mark.parametrize(
    ("plan", "model"), [({}, Model), ({"checkpoint": ["top"]}, Model), ({}, Reentrant)]
)
def test_no_tensor_is_as_large_as_the_logits(plan, model):
    sizes = []
    for each in ({}, CHUNKED | plan):
        with Largest() as largest:
            outcome(each, build=functools.partial(model, classes=1000))
        sizes.append(largest.bytes)
    assert sizes[1] < 0.3 * sizes[0]


def test_no_product_is_computed_twice():
    counts = []
    for plan in ({}, CHUNKED):
        with torch.profiler.profile(record_shapes=True) as profile:
            outcome(plan)
        products = [
            e for e in profile.events() if e.name in ("aten::mm", "aten::addmm", "aten::addmm_")
        ]
        factors = [e.input_shapes[e.name != "aten::mm" :][:2] for e in products]
        counts.append(sum(a[0] * a[1] * b[1] for a, b in factors))
    assert counts[0] == counts[1] > 0


def test_many_losses_do_not_each_hold_a_gradient_of_the_weight():
    def loss(logits, target):
        total = sum(flat(logits[:, i], target[:, i]) for i in range(8))
        held.append(sum(type(each) is Gradients for each in gc.get_objects()))
        return total / 8

    held = []
    gc.collect()
    assert_alike(loss)
    assert held == [1, 0]


# ---- Other reads of the logits ----


def test_harmless_reads_work():
    model, (ids, _) = Model(), batch()
    plain = model(ids)
    with apply(model, CHUNKED):
        logits = model(ids)
        for name in ("shape", "dtype", "device", "ndim", "requires_grad"):
            assert getattr(logits, name) == getattr(plain, name)
        assert len(logits) == BATCH
        assert "chunked_loss" in repr(logits)
        assert "chunked_loss" in f"{logits}"
        assert torch.equal(logits.detach().argmax(-1), plain.argmax(-1))
        assert torch.equal(torch.argmax(logits.data[:, 1:].mT, dim=1), plain[:, 1:].argmax(2))
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert torch.equal(model(ids), plain)
        assert torch.equal(copy.deepcopy(model)(ids), plain)
    assert torch.equal(model(ids), plain)


READS = {
    "softmax": lambda z: z.softmax(-1),
    "div": lambda z: z / 2,
    "cat": lambda z: torch.cat([z, z]),
    "getitem": lambda z: z[..., :5],
    "view": lambda z: z.view(-1),
    "reshape": lambda z: z.reshape(BATCH, CLASSES, LENGTH),
    "half": lambda z: z.half(),
    "argmax": lambda z: z.argmax(1),
    "numpy": lambda z: z.detach().numpy(),
    "tolist": lambda z: z.tolist(),
    "mul_": lambda z: z.mul_(2),
    "probabilities": lambda z: F.cross_entropy(z[0], torch.rand(LENGTH, CLASSES)),
    "along axis 2": lambda z: F.cross_entropy(z, torch.zeros(BATCH, CLASSES, dtype=torch.int64)),
}


@pytest.mark.parametrize("name", READS)
def test_what_needs_the_logits_whole_is_refused_by_name(name):
    with pytest.raises(PlanError, match=f'"top.1": .*{name}'):
        outcome(CHUNKED, lambda logits, _: READS[name](logits))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("read", [lambda z, _: z.argmax(-1), flat], ids=["argmax", "loss"])
def test_logits_are_not_computed_from_updated_weights(fused, read):
    model, (ids, target) = Model(), batch()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    with apply(model, CHUNKED):
        logits = model(ids)
        flat(logits, target).backward()
        read(logits, target)
        optimizer.step()
        with pytest.raises(PlanError, match="after the layer's weight has changed"):
            read(logits, target)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


def hooked(hook):
    def loss(logits, target):
        logits.register_hook(hook)
        return flat(logits, target)

    return loss


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: flat(Reverse.apply(z), y),
        hooked(lambda gradient: gradient * 2),
        hooked(lambda gradient: torch.zeros(gradient.shape)),
    ],
)
def test_a_change_to_the_logits_gradient_is_refused(loss):
    with pytest.raises(PlanError, match="gradient"):
        outcome(CHUNKED, loss)


def test_a_second_derivative_is_refused():
    model, (ids, target) = Model(), batch()
    with apply(model, CHUNKED), pytest.raises(PlanError, match="second derivative"):
        torch.autograd.grad(flat(model(ids), target), model.tokens.weight, create_graph=True)


def test_hooks_on_the_layer_and_its_weight_run():
    calls = []

    def build():
        model = Model()
        model.top[1].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
        model.top[1].register_forward_hook(lambda _, __, logits: calls.append(logits.shape))
        model.top[1].register_full_backward_hook(lambda _, inputs, __: (inputs[0] * 3,))
        model.top[1].weight.register_hook(lambda gradient: gradient.clamp(min=0))
        return model

    assert_alike(build=build)
    assert calls == [(BATCH, LENGTH, CLASSES)] * 2


# ---- The layer ----


def test_a_layer_that_does_not_suit_is_refused():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    for model, layer, message in [
        (Model(), "top.2", r'lacks: "top.2" \(did you mean'),
        (Model(), "tokens", "the forward of nn.Linear"),
        (nn.Sequential(Doubling(2, 2)), True, "the forward of nn.Linear"),
        (nn.Conv1d(2, 2, 2), True, "has none"),
    ]:
        with pytest.raises(PlanError, match=message):
            apply(model, {"chunked_loss": layer})
    with pytest.raises(PlanError, match=r'"blocks.0.b": add needs'):
        outcome({"chunked_loss": "blocks.0.b"})


def test_a_layer_that_is_never_called_is_refused():
    class Bypassing(Model):
        def forward(self, ids):
            return F.linear(self.tokens(ids), self.top[1].weight)

    with pytest.raises(PlanError, match="never calls that layer"):
        outcome(CHUNKED, build=Bypassing)


# ---- With the rest of a plan ----


def assert_same_weights(plan, **training):
    training = Training(**{"build": Model, "batch": batch, "loss": flat} | training)
    unchunked = {key: plan[key] for key in plan if key == "pruning"}
    assert_close(training.run(CHUNKED | plan), training.run(unchunked))


@pytest.mark.parametrize(
    "plan",
    [
        {"checkpoint": ["blocks.0", "top"], "selective": ["blocks.1"]},
        {"checkpoint": [""]},
        {"selective": ["top.1"]},
        {"offload": [""]},
        {"optimizer_in_backward": True},
        {"pruning": 0.5},
        {"microbatches": 3, "optimizer_in_backward": True},
    ],
    ids=str,
)
def test_it_goes_with_other_keys(plan):
    assert_same_weights(plan, build=functools.partial(Model, tied=True))


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_it_goes_with_a_reentrant_checkpoint():
    assert_same_weights({}, build=Reentrant)
    with apply(model := Reentrant(), CHUNKED), torch.no_grad():
        assert type(model(batch()[0])) is torch.Tensor


@pytest.mark.parametrize(
    "loss",
    [
        functools.partial(flat, weight=CLASS_WEIGHTS, label_smoothing=0.1),
        lambda z, y: flat(z, y, reduction="sum") / (y != -100).sum(),
        lambda z, y: flat(z, y, reduction="none").mean(),
    ],
)
def test_microbatches_see_what_it_divides_by(loss):
    assert_same_weights({"microbatches": 2}, loss=loss)


def test_microbatches_refuse_a_wrong_normalisation():
    with pytest.raises(PlanError, match="microbatches would change the gradients"):
        assert_same_weights({"microbatches": 2, "loss": {"reduction": "sum"}})


@pytest.mark.parametrize(
    "option", ["gradient_as_bucket_view", "find_unused_parameters", "static_graph"]
)
def test_ddp_averages_every_gradient(group_of_one, option):
    def halve(_, bucket):
        future = torch.futures.Future()
        future.set_result(bucket.buffer() / 2)
        return future

    def build():
        model = nn.parallel.DistributedDataParallel(Model(), **{option: True})
        model.register_comm_hook(None, halve)
        return model

    assert_same_weights({}, build=build)


class WithLoss(Model):
    def forward(self, ids, target):
        logits = super().forward(ids).float()
        return {"loss": flat(logits[:, :-1], target[:, 1:]), "logits": logits}


@pytest.mark.parametrize("plan", [{}, {"checkpoint": ["blocks.0", "top"]}], ids=str)
def test_the_blocks_are_compiled_once_and_the_logits_stay_lazy(plan):
    plan = CHUNKED | plan | {"compile": True, "compile_backend": "aot_eager"}
    model, compiled = WithLoss(), []
    plain = copy.deepcopy(model)
    model.blocks[1].run = lambda self, x: self.a(x) + torch.compiler.is_compiling()
    plain.blocks[1].run = lambda self, x: self.a(x) + 1
    with apply(model, plan), private.noting_compiles() as starts:
        for ids, target in map(batch, range(3)):
            results = model(ids, target)
            results["loss"].backward()
            plain(ids, target)["loss"].backward()
            compiled.append(len(starts))
            assert "chunked_loss" in repr(results["logits"])
    assert compiled[0] == compiled[-1] > 0
    assert_close(*([each.grad for each in m.parameters()] for m in (model, plain)))


# ---- Hugging Face ----


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize(
    ("plan", "more"),
    [({}, {}), ({}, {"num_items_in_batch": torch.tensor(50)}), ({"microbatches": 2}, {})],
    ids=["labels", "items", "microbatches"],
)
def test_a_causal_model_computes_its_own_loss(family, plan, more):
    case = tiny_models.build(family, dropout=0)
    assert_same_weights(
        plan,
        build=lambda: copy.deepcopy(case.model),
        batch=lambda _: (case.inputs | {"labels": case.target}, None),
        call=lambda model, inputs: model(**inputs, **more),
        loss=lambda output, _: output.loss,
    )


def test_lora_under_accelerate_trains_and_generates():
    import peft
    from accelerate.utils import convert_outputs_to_fp32

    case = tiny_models.build("llama", dropout=0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model, found = peft.get_peft_model(case.model, config), []
    for plan in ({}, CHUNKED):
        with apply(model, plan):
            forward = convert_outputs_to_fp32(torch.autocast("cpu", torch.bfloat16)(model.forward))
            output = forward(**case.inputs, labels=case.target)
            assert ("chunked_loss" in repr(output.logits)) == bool(plan)
            assert output.logits.dtype == torch.float32
            text = model.generate(case.inputs["input_ids"][:1], max_new_tokens=2, do_sample=False)
            found.append((output.loss, output.logits.argmax(-1), text))
    assert_close(*found)


def test_it_rounds_as_pytorch_does_over_a_large_vocabulary():
    """As in a trained GPT-2, a few classes are likely, and all rows of the output layer have much
    in common. That part has no gradient only as far as the probabilities add up to 1."""

    def build():
        model = Model(classes=50_000)
        with torch.no_grad():
            model.top[1].weight += 10 * torch.randn(WIDTH)
            model.top[1].bias[:CLASSES] += 14
        return model

    (_, ours), (_, plain) = (outcome(each, build=build) for each in (CHUNKED, {}))
    assert errors(ours, plain).max() < 2e-5
