"""A PyTorch plan is named by what it does, and not by its knobs."""

import pytest
from runners import Runner

from steptune.torch import Plan
from steptune.torch.runner.description import describe_plan

NAMES = {
    "keeps every activation": {},
    "recomputes 1 of 3 blocks and cheap operations in 2 more": {
        "checkpoint": ["a"],
        "selective": ["b", "c"],
    },
    "recomputes 1 module, offloads 2 of 3 blocks": {"checkpoint": ["head"], "offload": ["a", "b"]},
    "2 microbatches, compiled to keep 50% of the activations, in bf16": {
        "microbatches": 2,
        "compile": True,
        "compile_memory_budget": 0.5,
        "precision": "bf16",
    },
}


@pytest.mark.parametrize(("name", "keys"), NAMES.items())
def test_the_name_follows_from_the_plan(name, keys):
    assert describe_plan(Plan(**keys), ["a", "b", "c"]) == name


def test_knobs_that_decided_nothing_are_left_out(tmp_path):
    idle = {"checkpoint": "solver", "mem_opt": "default_mem_opt", "compile_memory_budget": 0.5}
    reply = Runner(tmp_path).ask("plan", 2**30, candidate=idle)
    assert reply["summary"]["description"] == "keeps every activation"
