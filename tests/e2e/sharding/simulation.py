"""Puts sharding_runner.py in the place of Python, and reads what it was asked."""

import json
import shlex
import sys
from pathlib import Path

import pytest

HF = ("--hf", "org/llama", "--python", "./python")
BRIEF = ("--search", "exhaustive", "--steps", 1, "--warmup", 0)


@pytest.fixture(name="asked", autouse=True)
def simulated_python(tmp_path):
    """asked(KIND) lists the requests of that kind so far."""
    script = Path(__file__).with_name("sharding_runner.py")
    runner = shlex.join([sys.executable, "-S", str(script)])
    (tmp_path / "python").write_text(f"#!/bin/sh\nexec {runner}\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "train.py").touch()
    log = tmp_path / "requests.jsonl"
    log.touch()

    def of_kind(kind):
        requests = map(json.loads, log.read_text().splitlines())
        return [request for request in requests if request["request"] == kind]

    return of_kind


def story(**sizes):
    return {"STORY": json.dumps(sizes)}
