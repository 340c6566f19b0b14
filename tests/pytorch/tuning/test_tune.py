"""`steptune tune --torch`, on two ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from conftest import ROOT


@pytest.fixture
def tune(tmp_path, local_mpi):
    """Tunes a script that lies beside a copy of the example, outside the current folder."""
    program = Path(os.environ.get("STEPTUNE", ROOT / "build/steptune")).resolve()
    (tmp_path / "code").mkdir()
    (tmp_path / "code/example.py").write_text((ROOT / "python/examples/train.py").read_text())

    def run(script, *options):
        (tmp_path / "code/train.py").write_text(script)
        command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", "2", program, "tune"]
        command += ["--torch", "code/train.py:setup", "--python", sys.executable, "-o", "run.h5"]
        return subprocess.run(
            [*command, "--device", "cpu", "--threads", "1", *options],
            cwd=tmp_path, capture_output=True, text=True,
            timeout=300, check=False,
        )  # fmt: skip

    return run


@pytest.mark.slow
@pytest.mark.long
def test_the_example_is_tuned_within_its_budget(tune, program, tmp_path):
    script = "import example\nexample.LENGTH = 16\nprint('{chatter')\nsetup = example.setup\n"
    knobs = ("compile=false", "optimizer_in_backward=false", "checkpoint=none,block,solver",
             "mem_opt=no_mem_opt", "microbatches=1")  # fmt: skip
    settings = [word for knob in knobs for word in ("--set", knob)]
    done = tune(
        script, "--budget", "80%", "--search", "exhaustive", "--steps", "2", "--json", *settings
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) and "{chatter" in done.stderr
    plan = json.loads(program("export", "run.h5", "--to", "pytorch").stdout)
    assert plan["measured"]["runner"] == "pytorch"
    assert 0 < plan["measured"]["peak_bytes"] <= plan["measured"]["budget_bytes"]
    traced = plan.get("graphs", {}).get("modules", ())
    assert {"1", "2", "3", "4"} >= {*plan["checkpoint"], *plan["selective"], *traced} != set()
    with h5py.File(tmp_path / "run.h5") as results:
        statuses = set(results["trials/status"].asstr())
        assert {"ok", "over_budget"} <= statuses <= {"ok", "over_budget", "duplicate", "skipped"}
        flow = results["gradient_flow/train"]
        assert (
            len(flow["layer"]) == 2 + 4 * 5
        )  # Attention, two norms and two linear layers a block.
        assert (flow["layer_gradient_norms"][:] > 0).all()
        assert (abs(flow["layer_correlations"][:]) <= 1).all()


@pytest.mark.slow
def test_an_exception_is_shown_once_with_its_traceback(tune):
    done = tune("def load():\n    return {}['weights']\n\ndef setup():\n    return load()\n")
    assert done.returncode == 2
    assert done.stderr.count("Traceback") == done.stderr.count('train.py", line 2, in load') == 1
    assert "KeyError: 'weights'" in done.stderr and "runner/" not in done.stderr


CAUSAL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(256, 16), nn.Linear(16, 256)

    def forward(self, ids, labels):
        logits = self.head(self.tokens(ids).tanh())[:, :-1]
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())

def setup():
    torch.manual_seed(0)
    model, ids = Model(), torch.randint(256, (8, 64))
    optimizer = torch.optim.SGD(model.parameters(), 1)
    return model, ({"ids": ids, "labels": ids}, None), lambda loss, _: loss, optimizer
"""


def test_the_snippet_is_the_users_loop_and_holds_on_padded_batches(tune, program):
    import torch

    loop = ("--clip-norm", "0.05", "--accumulate", "2")
    knobs = ("--set", "compile=false", "--set", "chunked_loss=false")
    done = tune(CAUSAL, "--budget", "40%", *knobs, "--steps", "1", *loop)
    assert done.returncode == 0 and "profiler" not in done.stderr, done.stderr
    torch.manual_seed(0)
    names, loader = {}, []
    exec(CAUSAL, names)
    for rows in (8, 8, 8, 5):
        ids = torch.randint(256, (rows, 64))
        labels = ids.where(torch.arange(64) < torch.randint(2, 64, (rows, 1)), -100)
        loader.append(({"ids": ids, "labels": labels}, None))
    plain, _, _, optimizer = names["setup"]()
    for number, (inputs, _) in enumerate(loader):
        (plain(**inputs) / 2).backward()
        if number % 2:
            assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.05) > 0.05
            optimizer.step()
            optimizer.zero_grad()
    model, _, loss_function, optimizer = names["setup"]()
    plan = json.loads(program("export", "run.h5", "--to", "pytorch").stdout)
    assert plan["microbatches"] > 1 and plan["loss"]["counted"] == ["inputs", "labels"]
    given = {"model": model, "optimizer": optimizer, "loader": loader}
    exec(plan["snippet"], given | {"loss_function": loss_function})
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


WIDE = """
import torch
from torch import nn

def setup():
    model = nn.Sequential(*[nn.Linear(128, 128) for _ in range(6)])
    batch = torch.randn(2, 1, 128).unbind()
    return model, batch, nn.MSELoss(), torch.optim.SGD(model.parameters(), 0.1)
"""


@pytest.mark.slow
@pytest.mark.long
def test_stepping_in_backward_is_only_advised_until_it_is_listed(tune):
    options = ("--budget", "70%", "--set", "compile=false", "--steps", "1", "--force")
    done = tune(WIDE, *options)
    assert done.returncode == 3
    assert "only a plan with --set optimizer_in_backward=true would fit" in " ".join(
        done.stderr.split()
    )
    assert tune(WIDE, *options, "--set", "optimizer_in_backward=true").returncode == 0


@pytest.mark.slow
@pytest.mark.long
def test_a_model_that_never_repeats_itself_gets_no_plan_and_is_told_why(tune):
    noisy = (
        "\n    model.register_forward_hook(lambda _, __, y: y * os.urandom(1)[0] - 128)\n    return"
    )
    script = "import os" + WIDE.replace("\n    return", noisy)
    done = tune(script, "--set", "compile=false", "--steps", "1")
    assert done.returncode == 1 and "the check cannot tell" in " ".join(done.stderr.split())


AUTOCASTING = WIDE.replace(
    "    return", "    model.forward = torch.autocast('cpu')(model.forward)\n    return"
)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ((), "bfloat16"),
        # If a sharded plan won, this process could not apply it alone.
        (("--set", "precision=fp32", "--ranks-per-trial", "2", "--set=sharding=none"), "float32"),
    ],
)
@pytest.mark.slow
def test_the_exported_plan_keeps_the_scripts_autocast_unless_precision_was_listed(
    tune, program, options, dtype
):
    import torch

    from steptune.torch import apply

    done = tune(AUTOCASTING, "--set", "compile=false", "--steps", "1", *options)
    assert done.returncode == 0, done.stderr
    names = {}
    exec(AUTOCASTING, names)
    model, (inputs, _), *_ = names["setup"]()
    with apply(model, json.loads(program("export", "run.h5", "--to", "pytorch").stdout)):
        assert model(inputs).dtype == getattr(torch, dtype)
