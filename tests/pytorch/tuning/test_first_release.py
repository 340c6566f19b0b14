"""A run of `tune --torch` that the first release left unfinished resumes. That release checked
only one step's gradients, so its trials are checked again."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import FORMATS

from steptune.torch.runner.devices.device import Cpu
from stored_runs import assert_continues, copy_for_device, read_run


@pytest.mark.slow
def test_an_unfinished_run_resumes(program, tmp_path, monkeypatch):
    journal = FORMATS / "1/torch.h5.journal"
    before = read_run(journal)
    output = copy_for_device(journal, tmp_path, Cpu().describe()["device_name"])
    shutil.copy(FORMATS / "1/train.py", tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    program(*before.resuming())
    after = read_run(output)
    assert_continues(before, after, runs_again=True)
    assert {after.trials[trial]["attempt"] for trial in before.timed()} == {1}
