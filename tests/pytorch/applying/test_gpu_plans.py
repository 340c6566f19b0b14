"""`apply` on a mock GPU."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from steptune.torch import PlanError, apply
from steptune.torch.offload import Offloader

pytestmark = pytest.mark.usefixtures("gpu", "own_switches")


def step(plan):
    """The gradients, the memory that the forward pass left, and the next random number."""
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(8, 64), nn.Dropout(), nn.Linear(64, 8)) for _ in range(2))
    model, inputs = nn.Sequential(*blocks).to("cuda"), torch.randn(256, 8, device="cuda")
    with apply(model, plan):
        model(inputs).sum().backward()  # For cuBLAS's workspaces.
        before = torch.cuda.memory_allocated()
        loss = model(inputs).square().sum()
        held = torch.cuda.memory_allocated() - before
        loss.backward()
    return [each.grad for each in model.parameters()], held, torch.rand((), device="cuda").item()


@pytest.mark.parametrize("key", ["checkpoint", "selective", "offload"])
def test_a_plan_saves_memory_and_keeps_the_gpus_random_numbers(key):
    (expected, plainly_held, draw), (found, held, drawn) = step({}), step({key: ["0", "1"]})
    assert all(map(torch.equal, expected, found)) and drawn == draw
    assert held < (0.7 if key == "selective" else 0.2) * plainly_held


def test_a_tensor_saved_on_another_stream_is_offloaded_and_fetched_in_order():
    offloader, side = Offloader(None, needs_disk=False), torch.cuda.Stream()
    with torch.cuda.stream(side):
        saved = offloader.pack(torch.full((1024,), 3.0, device="cuda"))
    offloader.sweep()
    assert torch.cuda.memory_allocated() == 0
    assert saved.unpack().sum().item() == 3 * 1024


class RoundsOtherwiseInTheBackwardPass(nn.Conv1d):
    calls = iter(())

    def forward(self, x):
        return (super().forward(x) * next(type(self).calls)).tanh()


@pytest.mark.parametrize("benchmarks", [False, True])
def test_a_rerun_may_differ_by_tf32s_rounding_only_under_cudnns_benchmark(benchmarks):
    torch.backends.cudnn.benchmark = benchmarks
    RoundsOtherwiseInTheBackwardPass.calls = iter([1, 1 + 2**-11])
    model = RoundsOtherwiseInTheBackwardPass(2, 2, 1).to("cuda")
    with apply(model, {"checkpoint": [""]}):
        loss = model(torch.zeros(1, 2, 4, device="cuda")).sum()
        with nullcontext() if benchmarks else pytest.raises(PlanError, match="something else"):
            loss.backward()
