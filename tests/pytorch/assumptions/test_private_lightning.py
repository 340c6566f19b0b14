"""Each private name of Lightning and TorchMetrics still does what steptune takes it for."""

from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.distributed._composable_state import _get_module_state
from torch.distributed.fsdp import fully_shard

L = pytest.importorskip("lightning.pytorch", reason="Lightning is not installed")
import torchmetrics  # noqa: E402

from steptune.lightning import private  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.events = nn.Parameter(torch.ones(2)), []

    def training_step(self, batch):
        self.events.append(("step", private.is_last_before_update(self.trainer)))
        return (self.weight * batch).sum()

    def on_before_zero_grad(self, _):
        self.events.append("zero")

    def on_after_backward(self):
        self.events.append("backward")

    def on_before_batch_transfer(self, batch, _):
        return batch + 1

    def on_after_batch_transfer(self, batch, _):
        return batch * 10

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer_of(**settings):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(accelerator="cpu", max_epochs=1, **quiet | settings)


def test_the_closure_zeroes_first_and_leaves_the_backward_pass_to_steptune():
    trainer, module, given = trainer_of(accumulate_grad_batches=2), Module(), []
    private.take_over_backward(trainer, given.append, ExitStack())
    trainer.fit(module, iter(torch.ones(3)))
    assert module.events == ["zero", ("step", False), ("step", True), "zero", ("step", True)]
    given[-1](3 * module.weight.sum())
    assert module.events[-1] == "backward" and module.weight.grad.tolist() == [3, 3]


def test_the_data_and_its_batches_are_those_of_fit():
    trainer, data = trainer_of(precision="64-true"), torch.utils.data.DataLoader([1.0])
    trainer.fit(Module(), data)
    assert private.training_data(trainer) is data and private.validation_data(trainer) is None
    batch = private.prepared(trainer, torch.ones(()))
    assert (batch.item(), batch.dtype) == (20, torch.float64)
    trainer.fit(Module(), data, data)
    assert private.validation_data(trainer) is data


def test_a_compiled_module_gives_its_plain_methods():
    module = Module()
    compiled, step = torch.compile(module, backend="eager"), module.training_step
    assert private.uncompiled(compiled) is module and not private.own_compiling(module)
    trainer_of(limit_train_batches=0).fit(compiled, [])
    assert private.own_compiling(module)["training_step"] == step != module.training_step


def test_strategies_are_exchanged_and_show_their_hooks():
    trainer, strategy = trainer_of(), L.strategies.DDPStrategy(ddp_comm_hook=print)
    assert not private.has_communication_hook(L.strategies.DDPStrategy())
    private.set_strategy(trainer, strategy)
    assert trainer.strategy is strategy and private.has_communication_hook(strategy)


def test_the_device_is_only_noted():
    module = Module()
    private.set_device(nn.Sequential(module), torch.device("meta"))
    assert module.device.type == "meta" and module.weight.is_cpu


def test_twins_share_what_either_gets_later():
    module, twin = nn.Linear(1, 1), nn.Module()
    private.share_tables(module, twin)
    module.child, twin.bias = nn.Linear(1, 1), None
    module.register_buffer("cache", torch.ones(1), persistent=False)
    assert list(twin.state_dict()) == ["weight", "child.weight", "child.bias"]
    assert module.bias is None and twin.cache is module.cache


@pytest.mark.usefixtures("group_of_one")
def test_fsdp_forgets_a_module():
    module = fully_shard(nn.Linear(2, 2), mesh=torch.distributed.init_device_mesh("cpu", (1,)))
    assert _get_module_state(module) is not None
    private.forget_fsdp(module)
    assert _get_module_state(module) is None


@pytest.mark.usefixtures("group_of_one")
def test_fully_shard_is_exchanged_under_the_name_that_a_script_has_imported():
    module, mesh = nn.Linear(2, 2), torch.distributed.init_device_mesh("cpu", (1,))
    with private.instead_of_fully_shard(lambda *args, **options: (args, options)):
        assert fully_shard(module, mesh=mesh) == ((module,), {"mesh": mesh})
    assert _get_module_state(module) is None
    assert _get_module_state(fully_shard(module, mesh=mesh)) is not None


def test_a_strategy_takes_over_the_ranks_and_a_module_gets_its_mesh():
    own, module = trainer_of(strategy="ddp", sync_batchnorm=True).strategy, Module()
    private.take_over_ranks(own, successor := L.strategies.DDPStrategy())
    assert own.launcher and successor.launcher is own.launcher
    assert isinstance(successor._layer_sync, L.plugins.TorchSyncBatchNorm)
    private.set_mesh(module, "mesh")
    assert module.device_mesh == "mesh"


def test_a_metric_is_logged_with_the_value_that_was_set():
    class Logging(Module):
        def training_step(self, batch):
            self.total(batch)
            private.set_step_value(self.total, torch.tensor(7.0))
            self.log("total", self.total)

    trainer, module = trainer_of(), Logging()
    module.total = torchmetrics.SumMetric()
    trainer.fit(module, iter(torch.ones(1)))
    assert trainer.callback_metrics["total"] == 7
