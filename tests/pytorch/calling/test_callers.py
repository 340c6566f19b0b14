"""`steptune.tune` with PyTorch's own runner, from a real notebook and a real script."""

import os
import subprocess
import sys
import tempfile

import pytest
from conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_mpi")]

CELLS = [
    """
import copy, torch, steptune
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, x):
        return self.down(self.up(x).tanh())
""",
    """
torch.manual_seed(0)
WIDTH = 256
model, x, y = Net(), torch.randn(256, 4), torch.randn(256, 1)
plain = copy.deepcopy(model)
""",
    """
def setup():
    return model, (x, y), nn.MSELoss(), torch.optim.SGD(model.parameters(), 0.1)
""",
    """
knobs = {"compile": False, "checkpoint": "none", "mem_opt": "no_mem_opt", "microbatches": [1, 4]}
run = steptune.tune(setup, budget="60%", knobs=knobs, device="cpu", threads=1, steps=1)
run
""",
    """
torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
applied = steptune.torch.apply(model, run)
for part in applied.microbatches(x, y):
    (nn.MSELoss()(model(part.inputs), part.target) * part.weight).backward()
nn.MSELoss()(plain(x), y).backward()
torch.testing.assert_close(model.up.weight.grad, plain.up.weight.grad)
print(applied.plan.microbatches)
""",
]


def test_a_notebook_tunes_what_its_cells_define_and_displays_the_answer(tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from traitlets.config import Config

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Sockets there, not ports, which clash.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{short}/kernel"})
        nbclient.execute(notebook, cwd=str(tmp_path), startup_timeout=120, config=config)
    *streams, result = notebook.cells[3].outputs
    assert "starting |" in "".join(each.text for each in streams)
    assert "4 microbatches" in result.data["text/plain"]
    assert "4 microbatches" in result.data["text/html"]
    assert "data:image/png;base64,iVBOR" in result.data["text/html"]
    assert notebook.cells[4].outputs[-1].text == "4\n"
    assert not list(tmp_path.glob("steptune-setup-*"))


UNGUARDED = """
import steptune

open("starts", "a").write("once")
settings = {"depth": 2}

def setup():
    return settings["width"]

steptune.tune(setup, device="cpu")
"""


def test_a_script_without_a_guard_runs_once_and_gets_its_own_traceback(tmp_path):
    (tmp_path / "train.py").write_text(UNGUARDED)
    done = subprocess.run(
        [sys.executable, "train.py"],
        cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        capture_output=True, text=True, timeout=300, check=False,
    )  # fmt: skip
    message = done.stderr.partition("steptune.TuneError: ")[2]
    assert message.startswith("setup: KeyError: 'width'") and message.count("File") == 1, (
        done.stderr
    )
    assert 'train.py", line 8, in setup\n    return settings["width"]' in message
    assert (tmp_path / "starts").read_text() == "once"
    assert {each.name for each in tmp_path.iterdir()} == {"train.py", "starts"}
