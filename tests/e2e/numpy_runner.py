"""A framework added from docs/reference/runners.md alone: a deep tanh network in numpy.

FAULTS is a JSON object that maps a value of `checkpoint`, or the name of a request, to what goes
wrong there. It is not part of the command, so that a resumed run may be free of faults.
"""

import hashlib
import json
import os
import struct
import time
from pathlib import Path

import numpy as np

LAYERS, WIDTH, BATCH = 8, 16, 256
LAYER_BYTES = WIDTH * WIDTH * 8
ACTIVATION_BYTES = BATCH * WIDTH * 8
STRIDES = {"none": 1, "balanced": 2, "sqrt": 3, "block": 4}
FAULTS = json.loads(os.environ.get("FAULTS", "{}"))


def initial_weights(perturbation=0):
    weights = np.random.default_rng(0).normal(size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5
    signs = np.random.default_rng(perturbation).choice([-1, 1], weights.shape)
    return weights * (1 + signs * 2.0**-22) if perturbation else weights


def batch(number):
    return np.random.default_rng(100 + number).normal(size=(BATCH, WIDTH))


def forward(weights, x, stride):
    kept = {}
    for layer, weight in enumerate(weights):
        if layer % stride == 0:
            kept[layer] = x
        x = np.tanh(x @ weight)
    return x, kept


def backward(weights, output, kept, stride):
    """Of the loss mean(output²). Returns the weights' gradients, and the norms at the outputs."""
    gradients, norms = np.empty_like(weights), np.empty(LAYERS)
    flowing = 2 * output / output.size
    for layer in reversed(range(LAYERS)):
        x = kept[layer - layer % stride]
        for weight in weights[layer - layer % stride : layer]:
            x = np.tanh(x @ weight)
        norms[layer] = np.linalg.norm(flowing)
        flowing = flowing * (1 - output**2)
        gradients[layer] = x.T @ flowing
        flowing, output = flowing @ weights[layer].T, x
    return gradients, norms


def batch_of(request, step):
    group = request.get("group", {"rank": 0, "size": 1})
    return batch(step * group["size"] + group["rank"])


def average(request, values):
    if "group" not in request:
        return values
    os.pwrite(5, values.astype(np.float32).tobytes(), 0)
    os.write(4, struct.pack("qq", 1, values.size))
    assert os.read(4, 1) == b"\1"
    sums = np.frombuffer(os.pread(5, 4 * values.size, 0), np.float32)
    return sums.reshape(values.shape) / request["group"]["size"]


def fingerprint(gradients):
    random = np.random.default_rng(1)
    signs, slots = random.choice([-1, 1], WIDTH**2), random.integers(8, size=WIDTH**2)
    return {
        f"w{layer}": [float(np.linalg.norm(g)), *np.bincount(slots, signs * g.ravel(), 8).tolist()]
        for layer, g in enumerate(gradients)
    }


def answer_open(request):
    return {
        "version": FAULTS.get("version", 1),
        "runner": "numpy",
        "batch": BATCH,
        "fingerprint": hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
        "groups": FAULTS.get("groups", True),
        "knobs": {
            "checkpoint": {"search": list(STRIDES), "values": list(STRIDES)},
            "compile": {},
            "microbatches": {"values": [1, 2]},
        },
    }


def peak_bytes(candidate):
    kept = -(-LAYERS // STRIDES[candidate["checkpoint"]])
    return 2 * LAYERS * LAYER_BYTES + (kept + 2) * ACTIVATION_BYTES // candidate["microbatches"]


def answer_plan(request):
    candidate = request["candidate"]
    if FAULTS.get(candidate["checkpoint"]) == "ponders":
        time.sleep(100)
    file = {"stride": STRIDES[candidate["checkpoint"]], "parts": candidate["microbatches"]}
    summary = {
        "planned_peak_bytes": peak_bytes(candidate),
        "description": FAULTS.get("description"),
    }
    return {"summary": summary, "file": file}


def answer_reference(request):
    weights = initial_weights(request["perturbation"])
    gradients, _ = backward(weights, *forward(weights, batch_of(request, 0), 1), 1)
    return {"fingerprint": fingerprint(average(request, gradients))}


def answer_trial(request):
    stride, parts = request["file"]["stride"], request["file"]["parts"]
    fault = FAULTS.get(request["candidate"]["checkpoint"])
    if fault == "crash":
        os.abort()
    if fault == "deserted":  # As when a framework's own collective waits for a peer that has died.
        os.abort() if request["group"]["rank"] == 1 else time.sleep(1000)
    if fault == "bloated":
        try:
            np.empty(1 << 30)
        except MemoryError:
            return {"error": {"status": 1, "message": "out of memory"}}
    if fault == "held":
        print("numpy is held", flush=True)
        while Path("hold").exists():
            time.sleep(0.05)
    if isinstance(fault, dict):
        return fault
    weights, reply = initial_weights(), {"phase_ms": [], "losses": []}
    for step in range(request["warmup"] + request["steps"]):
        gradients, loss, seconds = 0, 0, np.zeros(3)
        for x in np.split(batch_of(request, step), parts):
            start = time.perf_counter()
            output, kept = forward(weights, x, stride)
            middle = time.perf_counter()
            gradients += backward(weights, output, kept, stride)[0] / parts
            seconds[:2] += middle - start, time.perf_counter() - middle
            loss += float(np.mean(output**2)) / parts
        gradients = average(request, gradients)
        if fault == "wrong":
            gradients[3] *= 1.01
        if step == 0 and "check" in request:
            reply["fingerprint"] = fingerprint(gradients)
        start = time.perf_counter()
        weights -= 0.01 * gradients
        seconds[2] = time.perf_counter() - start
        reply["losses"].append(loss)
        if step >= request["warmup"]:
            reply["phase_ms"].append((1e3 * seconds).tolist())
    if fault == "diverged":
        reply["losses"][-1] = "nan"
    greed = 100 if fault == "greedy" else 1
    return reply | {"measured_peak_bytes": greed * peak_bytes(request["candidate"])}


def answer_probe(request):
    weights, norms, output_norms = initial_weights(), [], []
    for step in range(request["steps"]):
        gradients, at_outputs = backward(weights, *forward(weights, batch_of(request, step), 1), 1)
        norms.append(np.linalg.norm(gradients, axis=(1, 2)).tolist())
        output_norms.append(at_outputs.tolist())
    layers = [f"layer{i}" for i in range(LAYERS)]
    return {"layers": layers, "norms": norms, "output_norms": output_norms}


def main():
    with open(3, "rb") as requests, open(3, "w", closefd=False) as replies:
        for line in requests:
            request = json.loads(line)
            name = request["request"]
            print("numpy is asked to", name, flush=True)
            answer = globals().get(f"answer_{name}", lambda _: {"declined": "not known"})
            reply = FAULTS.get(name) or answer(request)
            reply |= FAULTS.get("extra", {}).get(name, {})
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
