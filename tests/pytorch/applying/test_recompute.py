"""A rerun sees what the first run saw, or is refused."""

import gc
import itertools
import random
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from loops import BLOCKS, WIDTH, Block, Training, residual, stack
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from steptune.torch import PlanError, apply

pytestmark = pytest.mark.parametrize("means", ["checkpoint", "selective"])

OUTSIDE = SimpleNamespace(factor=1.0)
GENERATOR = torch.Generator()


def scaled_by(factor, **state):
    """Blocks whose hidden values are multiplied by `factor(block)`."""

    def run(self, x):
        return x + self.b((self.a(x) * factor(self)).tanh())

    return lambda: stack(lambda: Block(run, **{name: make() for name, make in state.items()}))


def counted(self):
    self.calls += 1
    return 1 + self.calls % 3


def cycled(self):
    self.state.queue.rotate()
    return self.state.queue[0]


def advanced(self):
    self.array += 1
    return float(self.array[0] % 3)


STATES = {
    "python": scaled_by(lambda _: random.uniform(0.5, 2)),
    "numpy": scaled_by(lambda _: np.random.uniform(0.5, 2)),
    "own torch": scaled_by(lambda s: torch.rand(WIDTH, generator=s.own), own=torch.Generator),
    "own python": scaled_by(lambda s: s.own.random(), own=lambda: random.Random(1)),
    "own numpy": scaled_by(lambda s: s.own[0].random(), own=lambda: [np.random.default_rng(1)]),
    "older numpy": scaled_by(lambda s: s.own.rand(), own=lambda: np.random.RandomState(1)),
    "bound method": scaled_by(lambda s: s.draw(), draw=lambda: random.Random(1).random),
    "counter": scaled_by(counted, calls=int),
    "object": scaled_by(cycled, state=lambda: SimpleNamespace(queue=deque([1, -1, 2, 3]))),
    "frozen weight": scaled_by(
        lambda s: s.w.data.add_(0.3).clone(), w=lambda: nn.Parameter(torch.ones(WIDTH), False)
    ),
    "array": scaled_by(advanced, array=lambda: np.zeros(2)),
    "tensor": scaled_by(lambda s: s.t.add_(0.3).clone(), t=lambda: torch.ones(WIDTH)),
}


@pytest.mark.parametrize("state", STATES)
def test_state_that_the_forward_pass_advances_is_put_back(means, state):
    Training(STATES[state]).assert_alike({means: BLOCKS})


def test_a_generator_that_is_a_global_is_put_back(means):
    def build():
        GENERATOR.manual_seed(1)
        return stack(lambda: Block(lambda s, x: s.a(x * torch.rand(WIDTH, generator=GENERATOR))))

    Training(build).assert_alike({means: BLOCKS})


WRITES = {
    "in place": lambda s, new: s.book.lerp_(new, 0.5),
    "through data": lambda s, new: s.book.data.lerp_(new, 0.5),
    "new data": lambda s, new: setattr(s.book, "data", s.book + new),
    "new tensor": lambda s, new: setattr(s, "book", s.book + new),
    "every other call": lambda s, new: s.turn.add_(1) % 2 or s.book.add_(new),
}


@pytest.mark.parametrize("rows", [8, 4096])
@pytest.mark.parametrize("write", WRITES)
def test_a_buffer_of_any_size_is_seen_as_it_was(means, write, rows):
    def run(self, x):
        h, book = self.a(x), self.book.clone()
        WRITES[write](self, h.detach().mean(0))
        return x + self.b((h @ book.t()).softmax(-1) @ book)

    def build():
        block = Block(run, {"book": torch.randn(rows, WIDTH), "turn": torch.zeros(())})
        return nn.Sequential(block, block)

    Training(build).assert_alike({means: ["0"]})


def test_no_copy_is_kept_of_a_large_buffer_that_stays_as_it_is(means):
    model = stack(lambda: Block(buffers={"table": torch.randn(4096, WIDTH)}))
    apply(model, {means: BLOCKS})
    loss = model(torch.randn(4, WIDTH)).sum()
    tables = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == (4096, WIDTH)]
    assert len({t.data_ptr() for t in tables if torch.equal(t, model[0].table)}) == 1
    loss.backward()


def test_each_call_sees_the_adapter_and_the_mode_that_it_had(means):
    import peft

    def build():
        config = peft.LoraConfig(target_modules=["a"], lora_dropout=0.3, init_lora_weights=False)
        model = peft.get_peft_model(stack(), config, "first")
        model.add_adapter("second", config)
        return model.requires_grad_()

    def call(model, x):
        results = []
        for name, is_training in (("first", True), ("second", False)):
            for layer in model.train(is_training).modules():
                if isinstance(layer, peft.tuners.lora.LoraLayer):
                    layer._active_adapter = [name]
            results.append(model(x))
        return sum(results)

    Training(build, call=call).assert_alike({means: [f"base_model.model.{n}" for n in BLOCKS]})


def test_weights_and_hooks_that_are_there_for_one_call_are_seen_again(means):
    def call(model, x):
        doubled = {name: 2 * weight for name, weight in model.named_parameters()}
        with model[1].a.register_forward_hook(lambda _, __, y: y.sin()):
            return torch.func.functional_call(model, doubled, x)

    Training(call=call).assert_alike({means: BLOCKS})


def test_attention_is_run_again_by_the_same_backend(means):
    def call(model, x):
        with sdpa_kernel(SDPBackend.MATH):
            return model(x[None, None])[0, 0]

    attending = lambda: Block(lambda s, x: F.scaled_dot_product_attention(s.a(x), x, s.b(x)))  # noqa: E731
    Training(lambda: stack(attending), call=call).assert_alike({means: BLOCKS})


def test_a_shared_block_in_bf16_keeps_the_plain_loops_rounding(means):
    training = Training(lambda: nn.Sequential(*[Block()] * 3), bf16=True)
    training.assert_alike({means: ["0"]})


@pytest.mark.parametrize(
    "run",
    [
        lambda s, x: F.rrelu(s.b(s.a(x)), 0.1, 0.9, training=True),
        lambda s, x: s.b(s.a(x.relu_())),
        lambda s, x: s.b(F.linear(x[None], s.a.weight).mul_(2).relu_())[0],
        lambda s, x: (
            x + torch.autograd.grad(s.b(s.a(x).tanh()).sin().sum(), x, create_graph=True)[0]
        ),
    ],
    ids=["saved before it is filled", "input overwritten", "product overwritten", "own gradient"],
)
def test_what_writes_in_place_or_takes_gradients_is_recomputed_rightly(means, run):
    def call(model, x):
        h = model[0](x)
        return model[1](h) + h  # After the block, which may have overwritten it.

    Training(lambda: nn.Sequential(Block(), Block(run)), call=call).assert_alike({means: ["1"]})


def test_a_graph_can_be_gone_through_twice(means):
    def loss(logits, target):
        logits.square().mean().backward(retain_graph=True)
        return F.cross_entropy(logits, target)

    Training(loss=loss).assert_alike({means: BLOCKS})


def between_the_passes(change):
    def call(model, x):
        result = model(x)
        with torch.no_grad():
            change(model[1])
        return result

    return call


def zero_ended():
    model = scaled_by(lambda s: s.next(), next=lambda: itertools.cycle([1, -1, 2, 3]).__next__)()
    for block in model:
        nn.init.zeros_(block.b.weight)
    return model


def behind_a_frozen_product():
    def block():
        made = Block(lambda s, x: s.b(s.a(x) * next(s.count)).tanh(), count=itertools.count(1))
        made.b.requires_grad_(False)
        return made

    return stack(block)


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        (
            Training(scaled_by(lambda s: s.a.weight.data.mul_(0.999999) is None or 1)),
            "writes to a weight",
        ),
        (Training(zero_ended), "computes something else"),
        (Training(behind_a_frozen_product), "computes something else"),
        (
            Training(
                scaled_by(lambda _: OUTSIDE.factor),
                call=between_the_passes(lambda _: vars(OUTSIDE).update(factor=-OUTSIDE.factor)),
            ),
            "computes something else",
        ),
        (Training(call=between_the_passes(lambda s: s.a.bias.add_(1e-7))), "weights was changed"),
        (
            Training(
                scaled_by(lambda s: s.b.bias.exp()),
                call=between_the_passes(lambda s: s.b.bias.data.add_(1)),
            ),
            "something else",
        ),
        (
            Training(
                scaled_by(lambda s: s.book[0].clone(), book=lambda: torch.ones(4096, WIDTH)),
                call=between_the_passes(lambda s: s.book.add_(1)),
            ),
            "large buffer was changed",
        ),
        (
            Training(scaled_by(lambda s: next(s.once), once=lambda: iter([1]))),
            "second run fails",
        ),
    ],
    ids=[
        "decay",
        "iterator",
        "hidden iterator",
        "global",
        "weight",
        "weight's data",
        "buffer",
        "exception",
    ],
)
def test_what_cannot_be_put_back_is_refused_in_the_first_step(means, training, cause):
    training.steps = 1
    with pytest.raises(PlanError, match=f"cannot be recomputed.*{cause}.*{means}"):
        training.run({means: BLOCKS})


def test_an_attribute_with_a_graph_does_not_keep_every_step_alive(means):
    def run(self, x):
        self.statistic = x.square().mean()
        return residual(self, x)

    model, inputs = stack(lambda: Block(run)), []
    apply(model, {means: BLOCKS})
    for _ in range(4):
        x = torch.randn(4, WIDTH, requires_grad=True)
        model(x).sum().backward()
        inputs.append(weakref.ref(x.untyped_storage()))
    assert [each() is not None for each in inputs] == [False, False, False, True]


@pytest.mark.parametrize("state", ["own torch", "counter"])
def test_a_block_that_the_compiler_gives_up_on_is_still_put_back(means, state):
    plan = {means: BLOCKS, "compile": True, "compile_backend": "aot_eager"}
    Training(STATES[state]).assert_alike(plan)


@pytest.mark.parametrize("names", [BLOCKS, [""]])
def test_blocks_may_be_sharded(means, names, group_of_one):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def build():
        model, mesh = stack(), init_device_mesh("cpu", (1,))
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
        return model

    weights = (Training(build).run(plan)[0] for plan in (None, {means: names}))
    torch.testing.assert_close(*({k: v.full_tensor() for k, v in each.items()} for each in weights))
