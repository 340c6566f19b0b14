"""--clip-norm, --freeze and ignored targets, against training written out in NumPy."""

import h5py
import numpy as np
import pytest
from helpers import only
from onnx_models import make_model, noise, save

from check_cases import read_step

BATCH, WIDTH, RANK, STEPS = 6, 16, 2, 5
GPT = "gpt:layers=2,width=16,heads=2,seq=8,batch=2,vocab=32"
ONCE = ("--steps", 1, "--warmup", 0)
WEIGHTS = {
    "w": noise(WIDTH, WIDTH, seed=1) / 4,
    "lora_a": noise(WIDTH, RANK, seed=2) / 4,
    "lora_b": noise(RANK, WIDTH, seed=3) / 4,
}
LORA = """["/base/Transpose"] t = Transpose(w)  base = MatMul(x, t)
          low = MatMul(x, lora_a)  change = MatMul(low, lora_b)  y = Add(base, change)"""


def numpy_losses(x, target, rate, limit=np.inf, frozen=(), batch=BATCH):
    """SGD on the mean cross-entropy, clipped by the formula of PyTorch's clip_grad_norm_."""
    weights, losses = {name: value.astype(float) for name, value in WEIGHTS.items()}, []
    for step in range(STEPS):
        rows = (step * batch + np.arange(batch)) % len(x)
        rows = rows[target[rows] != -100]
        if len(rows) == 0:  # PyTorch's loss is then NaN, and its gradients are 0.
            losses.append(None)
            continue
        inputs, labels, (w, a, b) = x[rows], np.eye(WIDTH)[target[rows]], weights.values()
        odds = np.exp(inputs @ (w.T + a @ b))
        chances = odds / odds.sum(1, keepdims=True)
        losses.append(-(labels * np.log(chances)).sum() / len(rows))
        whole = inputs.T @ (chances - labels) / len(rows)
        gradients = {"w": whole.T, "lora_a": whole @ b.T, "lora_b": a.T @ whole}
        gradients = {name: value for name, value in gradients.items() if name not in frozen}
        norm = np.sqrt(sum(np.square(value).sum() for value in gradients.values()))
        for name, gradient in gradients.items():
            weights[name] -= rate * min(1, limit / (norm + 1e-6)) * gradient
    return [loss and pytest.approx(loss, rel=1e-4) for loss in losses]


def lora(steptune, ignored=()):
    """The arguments that train the model, and its data: two batches."""
    x, target = noise(2 * BATCH, WIDTH), np.arange(2 * BATCH)
    target[list(ignored)] = -100
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        data["inputs/x"], data["target"] = x, target
    model = save(steptune, make_model(LORA, f"float[{BATCH}, {WIDTH}] x", **WEIGHTS))
    options = f"--data data.h5 --optimizer sgd --lr 0.5 --steps {STEPS} --warmup 0 --json"
    return ["run", model, *options.split()], x, target


@pytest.mark.parametrize("limit", [0.3, 1000])
def test_clipping_scales_only_gradients_above_the_limit(steptune, limit):
    run, x, target = lora(steptune, ignored=[1, 2, 9])
    losses = steptune(*run, "--clip-norm", limit).json()["losses"]
    assert losses == numpy_losses(x, target, 0.5, limit)


def test_clipping_takes_the_norm_of_the_averaged_gradients(mpirun):
    run, x, target = lora(mpirun)
    losses = mpirun(2, *run, "--clip-norm", 0.3).json()["losses"]
    assert losses == numpy_losses(x, target, 0.5, 0.3, batch=2 * BATCH)


def test_pruned_weights_do_not_count_in_the_norm(steptune):
    run, _, _ = lora(steptune)
    steptune(*run, "--clip-norm", 0.01, "--set", "pruning=0.5", "--save-gradients", "g.h5").json()
    _, gradients = read_step(steptune.folder / "g.h5")
    norm = np.sqrt(sum(np.square(value).sum() for value in gradients.values()))
    assert norm == pytest.approx(0.01, rel=1e-4)


def test_clipping_keeps_no_second_set_of_gradients(steptune):
    model = "mlp:layers=16,width=128,inputs=128,batch=1"
    plain = steptune("plan", model, "--json").json()["planned_peak_bytes"]
    clipped = steptune("plan", model, "--json", "--clip-norm", 1).json()["planned_peak_bytes"]
    assert clipped - plain < 2 * 128 * 128 * 4


def test_clipping_rules_out_updates_in_the_backward_pass(steptune):
    clip = (GPT, "--clip-norm", 1)
    refused = steptune("plan", *clip, "--set", "optimizer_in_backward=true").expect(2)
    assert "cannot go with --clip-norm" in refused.stderr
    steptune("plan", *clip, "--budget", "1KiB").expect(3)
    search = only(optimizer_in_backward="false,true")
    steptune("tune", *clip, *search, "--freeze", "blocks.0", *ONCE, "-o", "run.h5").expect(0)
    with h5py.File(steptune.folder / "run.h5") as results:
        assert sorted(results["trials/status"].asstr()) == ["ok", "skipped"]
    changed = steptune("tune", *clip, *search, *ONCE, "-o", "run.h5", "--resume").expect(2)
    assert "--freeze" in changed.stderr


def test_a_batch_of_ignored_targets_changes_no_weight(steptune):
    run, x, target = lora(steptune, ignored=range(BATCH))
    result = steptune(*run, "--clip-norm", 0.3)
    assert result.json()["losses"] == numpy_losses(x, target, 0.5, 0.3)
    assert "every target of the first batch is -100" in result.stderr


def test_no_plan_is_said_to_pass_a_check_of_zeros(steptune):
    (_, model, *_), _, _ = lora(steptune, ignored=range(BATCH))
    done = steptune("tune", model, "--data", "data.h5", *only(), *ONCE, "-o", "run.h5").expect(2)
    assert "every gradient of the first step is zero" in done.stderr
    assert not (steptune.folder / "run.h5").exists()


@pytest.mark.parametrize("patterns", [["base"], ["*", "!lora_*"]])
def test_a_frozen_weight_keeps_its_values_and_is_saved(steptune, patterns):
    run, x, target = lora(steptune)
    freeze = [f"--freeze={pattern}" for pattern in patterns]
    losses = steptune(*run, *freeze, "--clip-norm", 0.3, "--save-weights", "w.h5").json()["losses"]
    assert losses == numpy_losses(x, target, 0.5, 0.3, frozen=["w"])
    with h5py.File(steptune.folder / "w.h5") as saved:
        assert np.array_equal(saved["weights/w"], WEIGHTS["w"])
    assert steptune(*run, *freeze, "--weights", "w.h5").json()["losses"][0] < losses[0]


def test_freezing_leaves_the_other_gradients_as_they_were(steptune):
    steptune("run", GPT, *ONCE, "--save-gradients", "all.h5").expect(0)
    steptune("run", GPT, *ONCE, "--save-gradients", "some.h5", "--freeze", "blocks.1").expect(0)
    (_, whole), (_, part) = (read_step(steptune.folder / name) for name in ("all.h5", "some.h5"))
    assert set(part) == {name for name in whole if not name.startswith("blocks.1.")} != set(whole)
    for name, gradient in part.items():
        assert gradient == pytest.approx(whole[name], rel=1e-4, abs=1e-7)


def test_a_frozen_weight_costs_only_its_own_bytes(steptune):
    model = lora(steptune)[0][1]
    whole, part = (steptune("plan", model, "--json", *more).json() for more in ([], ["--freeze=w"]))
    assert whole["persistent_bytes"] - part["persistent_bytes"] == 2 * WEIGHTS["w"].nbytes
    assert whole["flops"] - part["flops"] >= 2 * BATCH * WIDTH**2


def test_frozen_layers_keep_their_blocks_but_not_their_activations(steptune):
    model = "mlp:layers=12,width=16,inputs=16,batch=4096"
    whole = steptune("inspect", model, "--json").json()
    last = whole["parameters"][-1]["name"]
    part = steptune("inspect", model, "--json", "--freeze=*", f"--freeze=!{last}").json()
    assert part["blocks"] == whole["blocks"] != []
    assert whole["planned_peak_bytes"] - part["planned_peak_bytes"] > 8 * 4096 * 16 * 4


def test_a_suite_file_freezes_and_clips(steptune):
    (steptune.folder / "s.yaml").write_text("workloads: [{model: mlp, clip_norm: 1, freeze: [no]}]")
    refused = steptune("tune", "s.yaml", "-o", "run.h5").expect(2)
    assert '--freeze "no" matches no parameter' in refused.stderr


def test_freezing_everything_and_a_plan_for_other_parameters_are_refused(steptune):
    assert "nothing to train" in steptune("plan", GPT, "--freeze", "*").expect(2).stderr
    steptune("plan", GPT, "--freeze", "blocks.0", "-o", "plan.json").expect(0)
    steptune("plan", GPT, "--freeze", "blocks.0", "--plan", "plan.json").expect(0)
    assert "--freeze" in steptune("plan", GPT, "--plan", "plan.json").expect(2).stderr


def test_a_student_shares_frozen_weights_with_its_teacher(steptune):
    plan = ("plan", GPT, "--json", "--optimizer=sgd", "--freeze=*", "--freeze=!blocks.*.bias")
    whole, student = (steptune(*plan, *more).json() for more in ([], ["--set=distillation=0.5"]))
    assert student["persistent_bytes"] <= whole["persistent_bytes"]
    steptune("run", *plan[1:], *ONCE, "--set=distillation=0.5", "--save-weights=w.h5").json()
