"""The private names with which a step runs without values."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from steptune.torch import private


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


def test_a_storage_lies_at_the_address_that_it_is_given():
    values = torch.arange(4.0)
    storage = private.storage_at(values.data_ptr(), 1 << 40)
    assert storage.nbytes() == 1 << 40
    assert torch.empty(0).set_(storage, 1, (2,), (1,)).tolist() == [1, 2]


def test_operations_are_found_by_name_and_say_what_they_return():
    assert private.operation_named("add.Tensor") is torch.ops.aten.add.Tensor
    assert private.operation_named("no_such_thing") is None
    names = ("mm", "mm.out", "add_.Tensor", "rrelu_with_noise", "_foreach_zero_")
    found = [private.returns_what_it_writes(private.operation_named(each)) for each in names]
    assert found == [False, True, True, False, False]


@pytest.mark.parametrize("key", ["AutogradCPU", "AutocastCPU"])
def test_a_kernel_is_replaced_for_a_while(key):
    ones = torch.ones(2)
    with torch.autocast("cpu"):
        with private.replacing_kernels(key, {"dropout": lambda tensor, *_: tensor + 6}):
            assert F.dropout(ones, 1).tolist() == [7, 7]
        assert F.dropout(ones, 1).tolist() == [0, 0]


def test_a_modules_tables_hold_its_tensors():
    module = nn.BatchNorm1d(2)
    module.extra = torch.ones(1)
    tables = private.tables_of_tensors(module)
    for table, name in zip(tables, ("weight", "running_mean", "extra"), strict=True):
        table[name] = other = torch.zeros(3)
        assert getattr(module, name) is other


def test_function_modes_stay_on_in_a_backward_pass_unless_they_are_turned_off():
    def hook(gradient):
        gradient.sin()
        with private.without_function_modes():
            gradient.cos()

    weight = torch.ones((), requires_grad=True)
    weight.register_hook(hook)
    with Calls() as calls:
        private.run_backward(3 * weight)
    assert weight.grad == 3
    assert "sin" in calls.names
    assert "cos" not in calls.names
