"""What a runner gets of a function that exists only in its caller."""

import sys
import types

import pytest
import torch
from ranks import on_ranks

from steptune import TuneError
from steptune.calling.packing import pack
from steptune.torch.runner.user.script import import_function

pytestmark = pytest.mark.usefixtures("own_switches")


@pytest.fixture
def packed(tmp_path, monkeypatch):
    """Runs a script as `__main__`, and gives the file that stands for its `setup`."""

    def run(script):
        main = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(script, vars(main))
        file = tmp_path / pack(main.setup, tmp_path).removesuffix(":setup")
        vars(main).clear()
        return file

    return run


def in_a_runner(file):
    return on_ranks(1, lambda _: import_function(str(file))[1](), has_group=False)[0]


def test_it_takes_along_what_it_uses_and_slices_stay_one_tensor(packed):
    file = packed("""
import functools, torch
data = torch.arange(100_000.0)
batches = data.split(1000)

@functools.cache
def factor():
    return 3

class Scale(torch.nn.Module):
    def forward(self, x):
        return factor() * x

def setup():
    return Scale()(batches[7][0]).item()
""")
    assert in_a_runner(file) == 21_000
    assert sum(each.stat().st_size for each in file.parent.iterdir()) < 2 * 4 * 100_000


def test_its_packages_are_imported_before_the_call_as_a_files_are(packed, tmp_path, monkeypatch):
    """Only then does the runner keep a trainer to one process on the host."""
    (tmp_path / "some_trainer.py").write_text("class Trainer: pass")
    monkeypatch.syspath_prepend(tmp_path)
    file = packed("from some_trainer import Trainer\ndef setup(): return Trainer()")
    del sys.modules["some_trainer"]

    def is_imported(_rank):
        import_function(str(file))
        return "some_trainer" in sys.modules

    assert on_ranks(1, is_imported, has_group=False) == [True]


def test_it_runs_under_the_settings_that_its_caller_had(packed):
    file = packed("""
import torch
torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True
setup = lambda: (torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark)
""")
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.benchmark = False
    assert in_a_runner(file) == ("high", True)


def test_a_resumed_search_sees_changed_code_and_numbers_but_not_moved_lines(packed):
    script = "width = 4\ndef setup():\n    return width + 1\n"
    same, moved, number, code = (
        packed(each).read_text()
        for each in (script, "\n\n" + script, script.replace("4", "5"), script.replace("+", "-"))
    )
    assert same == moved and len({same, number, code}) == 3


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rows = (n for n in [1])\ndef setup(): return rows", "setup uses rows, a generator"),
        ("import torch\nsetup = torch.nn.ReLU()", "must be a function, not a ReLU"),
        ("def setup(width): pass", "functools.partial"),
    ],
)
def test_what_cannot_be_sent_is_named(packed, script, cause):
    with pytest.raises(TuneError, match=cause):
        packed(script)
