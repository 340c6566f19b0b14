"""Has the runner solve a model that a test builds, and measures peaks without the runner."""

import itertools
import json

import torch

from steptune.torch.runner.server import Server

SETUP = []  # The function that job.py calls.


class Solver:
    """`setup` is as for `--torch`."""

    def __init__(self, folder, setup, **opening):
        SETUP[:] = [setup]
        (folder / "job.py").write_text("from solving import SETUP\n\nsetup = lambda: SETUP[0]()\n")
        self.server = Server(lambda _: None)
        source = {"model": f"{folder}/job.py:setup", "device": "cpu", "threads": 1}
        self.server.answer({"request": "open", **source, **opening})

    def ask(self, budget, **candidate):
        request = {"request": "plan", "candidate": candidate, "budget_bytes": budget}
        return json.loads(json.dumps(self.server.answer(request)))

    def budget(self, share, **candidate):
        """That share of the way from checkpointing every block to keeping everything."""
        low, high = (
            self.ask(None, **candidate, checkpoint=each)["summary"]["planned_peak_bytes"]
            for each in ("block", "none")
        )
        return int(low + share * (high - low))

    def solve(self, budget, **candidate):
        return self.ask(budget, checkpoint="solver", **candidate)


def peak_of(step, *resident):
    """Of a step that is not the first, by PyTorch's profiler, with these tensors' bytes."""
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    levels = itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))
    return max(levels) + sum(each.nbytes for each in set(resident))
