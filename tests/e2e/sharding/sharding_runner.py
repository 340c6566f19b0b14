"""Answers in place of PyTorch's runner for a model that can be sharded, and trains nothing.

Its memory follows ZeRO's accounting, and each thing that saves memory costs time. The object in
$STORY overrides the sizes below. Every request is noted in requests.jsonl.
"""

import itertools
import json
import os
import time
from pathlib import Path

STORY = {"weights": 1_000_000, "activations": 2_000_000, "batch": 8}
STORY |= json.loads(os.environ.get("STORY", "{}"))
SHARDINGS = ("none", "zero1", "zero2", "zero3")
KEPT = {"none": 1, "balanced": 0.7, "sqrt": 0.4, "block": 0.25}
RECOMPUTING_MS = {"none": 0, "balanced": 5, "sqrt": 20, "block": 30}
OPENED = {}
COMMUNICATION_MS = {"none": 4, "zero1": 12, "zero2": 22, "zero3": 60}


def bytes_by_kind(candidate, ranks):
    stage = SHARDINGS.index(candidate["sharding"])
    sharers, weights = candidate["shard_ranks"] or ranks, STORY["weights"]
    activations = STORY["activations"] * KEPT[candidate["checkpoint"]] / candidate["microbatches"]
    return {
        "parameters": weights // (sharers if stage >= 3 else 1),
        "gradients": weights // (sharers if stage >= 2 else 1),
        "optimizer_state": 2 * weights // (sharers if stage >= 1 else 1),
        "activations": int(activations / (2 if candidate["chunked_loss"] else 1)),
    }


def phases(candidate, rank=0):
    """Later ranks are slower to compute, so the others wait longer for them."""
    waiting = COMMUNICATION_MS[candidate["sharding"]]
    extra = 8 * (candidate["microbatches"] - 1) + 15 * candidate["chunked_loss"]
    backward = 60 + RECOMPUTING_MS[candidate["checkpoint"]] + waiting + extra
    return [30 + rank, backward - rank, 10, 0, waiting - rank]


def answer_open(request):
    OPENED.update(request)
    knobs = {
        "checkpoint": {"search": list(KEPT)},
        "chunked_loss": {"search": [False, True]},
        "microbatches": {},
        "sharding": {"search": SHARDINGS} if request["ranks"] > 1 else {},
        "shard_ranks": {},
    }
    reply = {"version": 1, "runner": "pytorch", "workload": "net", "batch": STORY["batch"]}
    return reply | {"groups": True, "knobs": knobs, "free_bytes": 1 << 32}


def answer_plan(request):
    candidate, ranks = request["candidate"], request["ranks"]
    if ranks == 1 and candidate["sharding"] != "none":
        return {"declined": "one rank has nobody to share with"}
    kinds = bytes_by_kind(candidate, ranks)
    summary = {
        "planned_peak_bytes": sum(kinds.values()),
        "persistent_bytes": kinds["parameters"] + kinds["optimizer_state"],
        "lower_bound_bytes": sum(kinds.values()) - kinds["activations"],
        "predicted_ms": sum(phases(candidate)[:3]),
    }
    plan = {"format": "steptune-pytorch-plan", "format_version": 3, "precision": "fp32"}
    plan |= {"microbatches": candidate["microbatches"], "checkpoint": []}
    plan["loop"] = {"accumulate": OPENED["accumulate"]} | STORY.get("loop", {})
    if ranks > 1:
        plan |= {"format_version": 5, "ranks": ranks, "units": ["layers.0", "layers.1"]}
        plan |= {name: candidate[name] for name in ("sharding", "shard_ranks")}
    same = candidate | ({"shard_ranks": 0} if candidate["sharding"] == "none" else {})
    return {"summary": summary, "file": request.get("file") or plan, "program": json.dumps(same)}


def answer_trial(request):
    candidate, rank = request["candidate"], request.get("group", {}).get("rank", 0)
    if candidate["sharding"] == STORY.get("broken"):
        return {"verdict": "wrong", "message": "its shards went astray"}
    peak = sum(bytes_by_kind(candidate, request["ranks"]).values())
    return {
        "phase_ms": [phases(candidate, rank)] * request["steps"],
        "measured_peak_bytes": peak - 1000 * (request["ranks"] - 1 - rank),
        "fingerprint": {"weight": [1.0] * 9},
    }


def predict(candidate, ranks, budget):
    whole = {"shard_ranks": 0, "microbatches": 1, "chunked_loss": False} | candidate
    kinds = bytes_by_kind(whole, ranks) | STORY.get("more_kinds", {})
    peak = sum(kinds.values())
    room = budget - peak + kinds["activations"]
    row = {"ranks": ranks, "candidate": candidate, "planned_peak_bytes": peak}
    row |= {"peak_bytes_by_kind": kinds, "fits": peak <= budget}
    return row | {"largest_batch": max(0, room * STORY["batch"] // kinds["activations"])}


def answer_fit(request):
    while STORY.get("never_ends"):
        os.write(3, b'{"event": "progress"}\n')
        time.sleep(0.05)
    sizes, shardings = request["group_sizes"], request["listed"].get("sharding", SHARDINGS)
    reply = {"workload": "net", "batch": STORY["batch"], "rows": [], "skipped": []}
    for ranks, sharding, checkpoint in itertools.product(sizes, shardings, ("none", "block")):
        candidate = {"sharding": sharding, "checkpoint": checkpoint}
        if ranks == 1 and sharding != "none":
            reply["skipped"].append({"ranks": 1, "candidate": candidate, "reason": "it is alone"})
        else:
            reply["rows"].append(predict(candidate, ranks, request["budget_bytes"]))
    reply["unmeasured"] = ["fused attention", "the context"] if request["device"] == "cuda" else []
    return reply | STORY.get("fit_reply", {})


ANSWERS = {
    "fit": answer_fit,
    "open": answer_open,
    "plan": answer_plan,
    "reference": lambda _: {"fingerprint": {"weight": [1.0] * 9}},
    "trial": answer_trial,
    "probe": lambda request: {"layers": ["only"], "norms": [[1.0]] * request["steps"]},
}

with open(3, "rb") as requests:
    for line in requests:
        asked = json.loads(line)
        with Path("requests.jsonl").open("ab", buffering=0) as log:
            log.write(line)
        answer = ANSWERS.get(asked["request"], lambda _: {"declined": "it does not know that"})
        os.write(3, json.dumps(answer(asked)).encode() + b"\n")
