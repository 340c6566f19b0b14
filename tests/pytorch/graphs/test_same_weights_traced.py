"""A solved plan gives the weights of the plain loop, on what real models have."""

import pytest
import tiny_models
import torch
import torch.nn.functional as F
from loops import CLASSES, WIDTH, Block, Training, seed, stack
from solving import Solver
from torch import nn
from torch.testing import assert_close

from steptune.torch import apply

pytestmark = pytest.mark.usefixtures("own_process_state")


def batch(_step):
    return torch.randn(256, WIDTH), torch.randint(CLASSES, (256,))


def solved(folder, training, share=0.3, **candidate):
    def setup():
        model = training.build()
        trained = [each for each in model.parameters() if each.requires_grad]
        return model, training.batch(0), training.loss, training.optimizer(trained)

    solver = Solver(folder, setup, accumulate=training.accumulate)
    budget = solver.budget(share, **candidate) if solver.server.bench.survey.blocks else 1
    reply = solver.solve(budget, **candidate)
    assert not reply["notices"] and "recomputes" in reply["summary"]["description"]
    assert reply["file"]["graphs"]
    return reply["file"]


def wide(self, x):
    return x + self.b(self.a(x).tanh().sin().cos())


def with_dropout(self, x):
    return x + F.dropout(self.b(F.dropout(self.a(x).tanh().sin(), 0.1).cos()), 0.3)


def with_dropout_across_memory(self, x):
    y = F.dropout(self.a(x).tanh().view(4, -1, WIDTH).permute(2, 0, 1), 0.2).sin()
    return x + self.b(F.dropout(y.cos(), 0.2, inplace=True).permute(1, 2, 0).reshape(x.shape))


def normalised(self, x):
    x = x + self.b(self.norm(self.a(x)).relu_().sin().cos())
    self.mean.lerp_(x.detach().mean(0), 0.5)
    return x


def reading_what_it_advances(self, x):
    y = (self.a(x) + self.mean).tanh().sin().cos()
    self.mean.add_(y.detach().mean(0))
    return x + self.b(y)


def broken(self, x):
    y = self.a(x).tanh().sin()
    self.seen = y.sum().item()
    torch._dynamo.graph_break()
    return x + self.b(y.cos().sin())


def tied():
    model = stack(lambda: Block(wide))
    model[2].a.weight = model[0].b.weight
    model[1].a.requires_grad_(False)
    return model


def twice():
    first, second = Block(wide), Block(wide)
    return nn.Sequential(first, second, first, second)


def without_blocks():
    layers = [each for _ in range(3) for each in (nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout())]
    return nn.Sequential(*layers)


class Transposing(nn.Sequential):
    """Its blocks get inputs and gradients whose rows do not follow each other in memory."""

    def forward(self, x):
        x = x.view(16, -1, WIDTH).transpose(0, 1)
        return super().forward(x).reshape(-1, WIDTH)


class Convolving(nn.Sequential):
    def __init__(self):
        stages = [
            (nn.Conv1d(c, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU(True)) for c in (1, 8, 8)
        ]
        super().__init__(*sum(stages, ()))

    def forward(self, x):
        return super().forward(x[:, None]).mean(1)


def stateful(run):
    return lambda: stack(
        lambda: Block(run, {"mean": torch.zeros(WIDTH)}, norm=nn.BatchNorm1d(WIDTH))
    )


MODELS = {
    "dropout": lambda: stack(lambda: Block(with_dropout)),
    "dropout on other layouts": lambda: stack(lambda: Block(with_dropout_across_memory)),
    "transposed inputs": lambda: Transposing(*MODELS["dropout"]()),
    "convolutions": Convolving,
    "batch norm": stateful(normalised),
    "a buffer that is read and advanced": stateful(reading_what_it_advances),
    "a graph break": lambda: stack(lambda: Block(broken)),
    "tied and frozen weights": tied,
    "blocks that are called twice": twice,
    "no blocks": without_blocks,
}


@pytest.mark.parametrize("name", MODELS)
def test_to_the_last_bit(tmp_path, name):
    training = Training(MODELS[name], batch)
    plan = solved(tmp_path, training)
    assert plan["graphs"]["exact"]
    training.assert_alike(plan)


@pytest.mark.slow
def test_under_autocast_with_dropout_and_accumulation(tmp_path):
    training = Training(MODELS["dropout"], batch, bf16=True, accumulate=2)
    training.assert_alike(solved(tmp_path, training, precision="bf16"))


@pytest.mark.slow
@pytest.mark.parametrize("knobs", [{"microbatches": 2}, {"optimizer_in_backward": True}])
def test_with_other_knobs(tmp_path, knobs):
    training = Training(lambda: stack(lambda: Block(wide)), batch)
    training.assert_alike(solved(tmp_path, training, **knobs))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.main, self.other = (
            without_blocks(),
            *(nn.Linear(WIDTH, WIDTH) for _ in "ab"),
        )

    def forward(self, x):
        x = self.body(x)
        return self.main(x), self.other(x)


def test_a_weight_that_the_loss_does_not_reach_gets_no_gradient_and_no_decay(tmp_path):
    training = Training(
        TwoHeads,
        batch,
        loss=lambda outputs, target: F.cross_entropy(outputs[0], target),
        optimizer=lambda weights: torch.optim.AdamW(weights, 0.1, weight_decay=0.5),
    )
    training.assert_alike(solved(tmp_path, training))


def test_under_ddp_and_a_second_backward_pass(tmp_path, group_of_one):
    training = Training(MODELS["dropout"], batch)
    plan, results = solved(tmp_path, training), []
    for each in (plan, {}):
        seed(0)
        model, (inputs, target) = training.build(), batch(0)
        with apply(model, each):
            parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001)
            for _ in range(3):
                F.cross_entropy(parallel(inputs), target).backward()
            del parallel
            loss = F.cross_entropy(model(inputs), target)
            weights = list(model.parameters())
            twice = [torch.autograd.grad(loss, weights, retain_graph=True) for _ in range(2)]
        results.append(([each.grad for each in weights], twice))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", pytest.param("gpt2", marks=pytest.mark.long)])
def test_hugging_face_with_lora_padding_and_a_cache(tmp_path, family):
    import peft

    case = tiny_models.build(family)
    inputs = {key: each.repeat(16, 2) for key, each in case.inputs.items()}

    def build():
        config = peft.LoraConfig(
            r=2, lora_dropout=0.1, target_modules="all-linear", fan_in_fan_out=family == "gpt2"
        )
        return peft.get_peft_model(tiny_models.build(family).model, config)

    training = Training(
        build,
        lambda _: (inputs, case.target.repeat(16, 2)),
        call=lambda model, inputs: model(**inputs),
        loss=lambda output, target: F.cross_entropy(output.logits.flatten(0, 1), target.flatten()),
    )
    plan = solved(tmp_path, training, 0.2)
    expected = training.run()
    assert_close(training.run(plan), expected, rtol=1e-5, atol=1e-7)

    def build_checkpointing():
        (model := build()).gradient_checkpointing_enable()
        return model

    if family == "llama":  # The plan takes the place of the model's own checkpoints.
        training.build = build_checkpointing
        assert_close(training.run(plan), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.slow
def test_with_inductor_which_draws_the_same_masks(tmp_path):
    training = Training(lambda: nn.Sequential(Block(with_dropout), Block(with_dropout)), batch)
    training.assert_alike(
        solved(tmp_path, training, 0) | {"compile": True, "compile_backend": "inductor"}
    )
