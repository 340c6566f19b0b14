"""Answers in place of PyTorch's runner, as the object in $STAND_IN says, and trains nothing.

A plan takes `fixed` bytes, and `activations` over the number of microbatches. A chunked loss halves
the first. The knobs under `declines` are declined unless they are off. Each `open` and each trial
is noted in requests.jsonl. A trial of several microbatches sends SIGINT to the process
`interrupts`, and never ends.
"""

import json
import os
import signal
from pathlib import Path

STORY = {"fixed": 1000, "activations": 0, "declines": [], "parameters": 0, "gradient": 1.0}
STORY |= json.loads(os.environ.get("STAND_IN", "{}"))
OFF = {"checkpoint": "none", "microbatches": 1, "chunked_loss": False}
OTHERS = ("precision", "optimizer_in_backward", "pruning", "pruning_pattern")


def peak_of(plan):
    fixed = STORY["fixed"] // (2 if plan.get("chunked_loss") else 1)
    return fixed + STORY["activations"] // plan.get("microbatches", 1)


def answer_open(_):
    knobs = {name: {} for name in (*OFF, *OTHERS)}
    if STORY.get("offers_chunks"):
        knobs["chunked_loss"] = {"search": [False, True]}
    reply = {"version": 1, "runner": "pytorch", "workload": "train", "batch": 8, "knobs": knobs}
    return reply | {"warnings": ["a warning of the runner's"]}


def answer_plan(request):
    candidate = request["candidate"]
    for name in STORY["declines"]:
        if candidate[name] != OFF[name]:
            return {"declined": f"no {name} here"}
    made = {"format": "steptune-pytorch-plan", "format_version": 4, "graphs": {"a": [1]}}
    plan = request.get("file") or made | {name: candidate[name] for name in (*OFF, *OTHERS)}
    summary = {"planned_peak_bytes": peak_of(plan), "trained_parameters": STORY["parameters"]}
    return {"summary": summary, "file": plan}


def answer_trial(request):
    if "interrupts" in STORY and request["file"]["microbatches"] > 1:
        os.kill(STORY["interrupts"], signal.SIGINT)
        signal.pause()
    return {
        "phase_ms": [[1, 2, 4]] * request["steps"],
        "measured_peak_bytes": peak_of(request["file"]),
        "fingerprint": {"weight": [STORY["gradient"]] * 9},
    }


ANSWERS = {
    "open": answer_open,
    "plan": answer_plan,
    "reference": lambda _: {"fingerprint": {"weight": [1.0] * 9}},
    "trial": answer_trial,
}

with open(3, "rb") as requests:
    for line in requests:
        asked = json.loads(line)
        if asked["request"] in ("open", "trial"):
            with Path("requests.jsonl").open("ab") as log:
                log.write(line)
        answer = ANSWERS.get(asked["request"], lambda _: {"declined": "it has no gradients"})
        os.write(3, json.dumps(answer(asked)).encode() + b"\n")
