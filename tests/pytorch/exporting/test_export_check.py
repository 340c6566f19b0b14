"""`export` refuses a file whose gradients are not autograd's, and only such a file."""

import copy
import random
import re

import onnx
import pytest
import torch
import torch.nn.functional as F
from exports import around, assert_gradients_match, assert_trains_alike, run_one_step
from tiny_models import Case, build
from torch import nn
from torch.testing import assert_close

from steptune.torch import ExportError, export
from steptune.torch.exporting import mending, stops


def custom(forward, backward):
    class Custom(torch.autograd.Function):
        pass

    Custom.forward = staticmethod(lambda _, x: forward(x))
    Custom.backward = staticmethod(lambda _, gradient: backward(gradient))
    return Custom.apply


reverse = custom(torch.clone, torch.neg)


def refusal(folder, case):
    with pytest.raises(ExportError, match=r"model\.onnx was not written.*tune --torch") as caught:
        export(case.model, case.inputs, folder / "model.onnx")
    assert not list(folder.iterdir())
    return str(caught.value)


def hooked(net, h):
    h.register_hook(lambda gradient: gradient / 2)
    return h


@pytest.mark.parametrize(
    "body",
    [
        lambda net, h: reverse(h),
        lambda net, h: custom(torch.round, torch.clone)(h),
        lambda net, h: custom(torch.clone, lambda g: g.clamp(-1000, 1000))(h),
        lambda net, h: custom(torch.clone, lambda g: 1.01 * g)(h),
        lambda net, h: F.dropout(reverse(h), 0.5),
        hooked,
    ],
)
def test_another_backward_pass_is_refused(tmp_path, body):
    assert 'gradient of "first.' in refusal(tmp_path, around(body))


@pytest.mark.parametrize(
    "hook",
    [
        lambda layer: layer.weight.register_hook(torch.triu),
        lambda layer: layer.register_full_backward_hook(lambda _, given, __: (2 * given[0],)),
        lambda layer: layer.register_full_backward_pre_hook(lambda _, given: (-given[0],)),
        lambda layer: layer.weight.register_post_accumulate_grad_hook(lambda w: w.grad.zero_()),
    ],
)
def test_hooks_that_change_gradients_are_refused(tmp_path, hook):
    case = around(lambda net, h: net.inner(h))
    hook(case.model.inner)
    assert "hook" in refusal(tmp_path, case)


def test_a_module_hook_that_only_looks_is_no_obstacle(program, tmp_path):
    case = around(lambda net, h: net.inner(h))
    case.model.inner.register_full_backward_hook(lambda *_: None)
    assert_trains_alike(program, tmp_path, case)


def test_weights_that_start_at_zero_hide_nothing(tmp_path):
    case = around(lambda net, h: h + net.inner(reverse(h)))
    nn.init.zeros_(case.model.inner.weight)
    assert "the model has Custom" in refusal(tmp_path, case)


def test_an_example_without_padding_hides_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(stops, "SPELLED_OUT", {})
    case = Case(nn.Embedding(5, 4, padding_idx=0), torch.tensor([1, 2, 3]), None, [])
    assert 'gradient of "weight"' in refusal(tmp_path, case)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_precisions_are_judged_too(program, tmp_path, dtype):
    wrong = around(lambda net, h: custom(torch.clone, lambda g: 1.2 * g)(h))
    wrong.model, wrong.inputs = wrong.model.to(dtype), wrong.inputs.to(dtype)
    assert "gradient" in refusal(tmp_path, wrong)

    case = build("llama")
    del case.model.model.layers[1]
    case.model.to(dtype).model.layers[0].mlp.requires_grad_(False)
    export(case.model, case.inputs, tmp_path / "model.onnx")
    assert {each.dtype for each in case.model.parameters()} == {dtype}
    program("inspect", "model.onnx")


@pytest.mark.parametrize(
    "body",
    [
        lambda net, h: F.dropout(h.T, 0.3).T,
        lambda net, h: F.dropout1d(h.view(6, 4, 2), 0.3).flatten(1),
        lambda net, h: h * h.new_empty(6, 1).bernoulli_(0.7),
        lambda net, h: h + net.inner(h).exp() * torch.randn_like(h),
        lambda net, h: h * (torch.rand(6, 8) + 0.5).floor(),
        lambda net, h: h * torch.randint(1, 4, (6, 8)),
        lambda net, h: torch.distributions.Normal(h, h.exp()).rsample(),
        lambda net, h: F.gumbel_softmax(h, tau=0.5, hard=True),
        lambda net, h: h if torch.rand([]) < 0.0 else net.inner(h),
    ],
)
def test_randomness_is_no_difference(program, tmp_path, body):
    case = around(body)
    export(case.model, case.inputs, tmp_path / "model.onnx")
    program("inspect", "model.onnx")


def test_randomness_that_the_file_would_lose_is_refused(tmp_path):
    assert "output 0" in refusal(tmp_path, around(lambda net, h: h * random.random()))


def test_dropout_that_the_file_would_lose_is_refused(tmp_path, monkeypatch):
    def attend(net, h):
        return F.scaled_dot_product_attention(*[h[None, None]] * 3, dropout_p=0.1)[0, 0]

    monkeypatch.setattr(mending, "_restore_training_mode", lambda _: None)
    assert "output 0" in refusal(tmp_path, around(attend))


def test_dropout_between_recurrent_layers_stays_on(program, tmp_path):
    layers = nn.LSTM(8, 8, 2, dropout=0.5)
    case = around(lambda net, h: net.layers(h[:, None])[0][:, 0], layers=layers)
    export(case.model, case.inputs, tmp_path / "model.onnx")
    first, second = (run_one_step(program, tmp_path, case, "--seed", seed)[0] for seed in (1, 2))
    assert not torch.equal(first["first.weight"], second["first.weight"])


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_reach_the_file(program, tmp_path, mode):
    case = around(lambda net, h: net.inner(h) * h.detach())
    with mode():
        case.model(case.inputs)
        export(case.model, case.inputs, tmp_path / "model.onnx")
    assert_gradients_match(run_one_step(program, tmp_path, case)[0], case)


@pytest.mark.slow
def test_left_padding_gives_zeros_where_a_query_sees_no_key(program, tmp_path):
    case = build("llama", 0)
    case.inputs["attention_mask"] = case.inputs["attention_mask"].flip(1)
    assert_trains_alike(program, tmp_path, case)


def experts(net, h):
    out = torch.zeros_like(h)
    for number, expert in enumerate((net.inner, net.first)):
        (rows,) = torch.where(h[:, :2].argmax(1) == number)
        out = out.index_add(0, rows, expert(h[rows]))
    return out


def masked(net, h):
    out, chosen = h.clone(), h[:, 0] > 0
    out[chosen] = net.inner(h[chosen])
    return out


@pytest.mark.parametrize(
    "body",
    [
        experts,
        masked,
        lambda net, h: net.inner(h) if h.sum() > 0 else h,
        lambda net, h: h + h[: (h[:, 0] > 0).sum().item()].sum(),
        lambda net, h: h + sum(h[row] for row in (h[:, 0] > 0).nonzero()[:, 0].tolist()),
    ],
)
def test_data_dependent_shapes_and_branches_are_refused(tmp_path, capfd, body):
    message = refusal(tmp_path, around(body))
    assert "data-dependent" in message
    assert re.search(r"/(test_export_check|exports)\.py:\d+ ", message)
    assert capfd.readouterr() == ("", "")
    assert not torch.overrides.has_torch_function([torch.ones(1)])  # No mode of the tracer is left.


def test_an_operator_that_steptune_lacks_is_refused(tmp_path):
    assert "Det" in refusal(tmp_path, around(lambda net, h: h * net.inner.weight.det()))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (nn.LazyLinear(2), '"0.weight" is lazy'),
        (nn.Linear(2, 2, device="meta"), '"0.weight" is on the meta device'),
        (nn.BatchNorm1d(2, momentum=None), '"0" has momentum=None'),
    ],
)
def test_a_layer_that_cannot_be_written_is_named(tmp_path, layer, cause):
    with pytest.raises(ExportError, match=cause):
        export(nn.Sequential(layer), torch.randn(3, 2), tmp_path / "model.onnx")


def test_a_bag_that_scales_by_frequency_is_refused_whatever_the_example_holds(tmp_path):
    case = Case(nn.EmbeddingBag(5, 4, scale_grad_by_freq=True), torch.tensor([[1, 2]]), None, [])
    assert "scale_grad_by_freq" in refusal(tmp_path, case)


def clamps_its_weight(net, h):
    net.inner.weight.data = net.inner.weight.data.clamp(-0.1, 0.1)
    return net.inner(h)


@pytest.mark.parametrize(
    "case",
    [
        Case(nn.Embedding(5, 4, max_norm=0.1), torch.tensor([1, 2]), None, []),
        around(clamps_its_weight),
    ],
)
def test_a_model_that_writes_to_its_weights_is_refused_unharmed(tmp_path, case):
    state = copy.deepcopy(case.model.state_dict())
    assert "writes to parameter" in refusal(tmp_path, case)
    assert_close(case.model.state_dict(), state, rtol=0, atol=0)


def test_a_failed_export_leaves_everything_as_it_was(tmp_path):
    def body(net, h):
        net.calls += 1
        net.total.add_(1)
        random.random()
        return F.dropout(net.norm(reverse(h)))

    case = around(body, norm=nn.BatchNorm1d(8), calls=0)
    case.model.register_buffer("total", torch.zeros(()))
    case.model.first.weight.grad = gradient = torch.ones(8, 8)
    files = {"model.onnx": "old", "model.onnx.data": "weights"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    state, drawn = copy.deepcopy(case.model.state_dict()), torch.get_rng_state()
    pythons = random.getstate()
    with pytest.raises(ExportError, match="custom backward"):
        export(case.model, case.inputs, tmp_path / "model.onnx")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == files
    assert_close(case.model.state_dict(), state, rtol=0, atol=0)
    assert (case.model.calls, case.model.total) == (0, 0)
    assert case.model.first.weight.grad is gradient and gradient.eq(1).all()
    assert case.model.last.weight.grad is None
    assert torch.equal(torch.get_rng_state(), drawn) and random.getstate() == pythons


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_write_that_breaks_off_leaves_the_old_file(tmp_path, monkeypatch, error):
    def save(_program, path):
        path.write_text("half")
        raise error

    monkeypatch.setattr(torch.onnx.ONNXProgram, "save", save)
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(type(error)):
        export(nn.Linear(2, 2), torch.ones(1, 2), tmp_path / "model.onnx")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"model.onnx": "old"}


@pytest.mark.parametrize("is_external", [False, True])
def test_a_link_is_written_through(program, tmp_path, monkeypatch, is_external):
    save = torch.onnx.ONNXProgram.save
    monkeypatch.setattr(
        torch.onnx.ONNXProgram, "save", lambda *given: save(*given, external_data=is_external)
    )
    real = tmp_path / "store" / "real.onnx"
    real.parent.mkdir()
    real.write_text("old")
    real.chmod(0o640)
    (tmp_path / "model.onnx").symlink_to(real)
    case = Case(nn.Linear(64, 64), torch.randn(4, 64), torch.arange(4), [])
    for _ in range(2):
        export(case.model, case.inputs, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert len(list(real.parent.iterdir())) == 1 + is_external
    onnx.checker.check_model(real)
    assert_gradients_match(run_one_step(program, tmp_path, case)[0], case)


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(ExportError, match="no regular file"):
        export(nn.Linear(2, 2), torch.ones(1, 2), tmp_path)
