"""A tiny language model on texts of many lengths, as each trainer's tests train it."""

import contextlib
import json
import os
import random
from unittest import mock

import torch
import transformers
from ranks import on_ranks

from steptune.torch.runner.devices.device import Cpu
from steptune.torch.runner.server import Server
from steptune.torch.sharding.shards import whole

VOCABULARY, LONGEST = 251, 48
BLOCKS = ["model.layers.0", "model.layers.1"]


def llama(kind=transformers.LlamaForCausalLM, **more):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=32, intermediate_size=64, num_hidden_layers=2,
        num_attention_heads=2, pad_token_id=0, use_cache=False, **more,
    )  # fmt: skip
    return kind(config)


def texts(count=27):
    """One is far longer than the rest, and one has no target. No batch size divides the count."""
    draws = random.Random(0)
    lengths = [LONGEST if n == count - 2 else draws.randint(3, 30) for n in range(count)]
    tokens = [[draws.randrange(1, VOCABULARY) for _ in range(n)] for n in lengths]
    return [
        {"input_ids": each, "labels": [-100] * len(each) if number == 5 else each}
        for number, each in enumerate(tokens)
    ]


def pad(samples):
    length = max(len(each["input_ids"]) for each in samples)

    def padded(rows, value):
        return torch.tensor([row + [value] * (length - len(row)) for row in rows])

    tokens, labels = ([each[key] for each in samples] for key in ("input_ids", "labels"))
    return {
        "input_ids": padded(tokens, 0),
        "attention_mask": padded([[1] * len(each) for each in tokens], 0),
        "labels": padded(labels, -100) if isinstance(labels[0], list) else torch.tensor(labels),
    }


def weights(model):
    return {name: whole(each).detach().clone() for name, each in model.named_parameters()}


def distance(trained, expected, initial):
    """Of all weights, as a share of how far training has moved them."""

    def between(first, second):
        return sum((first[name] - second[name]).square().sum() for name in second).sqrt().item()

    return between(trained, expected) / between(initial, expected)


@contextlib.contextmanager
def peak_bytes():
    """Of every tensor that is made in the meantime, by PyTorch's profiler."""
    meter, peak, plain = Cpu(), [], torch.distributed.broadcast

    def broadcast(tensor, *args, **kwargs):
        """gloo's thread may be the last to hold the tensor, and the profiler misses its frees."""
        if kwargs.get("async_op"):
            return plain(tensor, *args, **kwargs)
        unseen = torch.from_numpy(tensor.numpy().copy())
        plain(unseen, *args, **kwargs)
        tensor.copy_(unseen)
        return None

    with meter.metering(0), mock.patch.object(torch.distributed, "broadcast", broadcast):
        yield peak
        meter.mark()
    peak.append(meter.readings[0].peak_bytes)


def launched(size, function):
    """What `function()` returns on each rank, with the variables that torchrun would set."""

    def on_rank(rank):
        variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0, "OMP_NUM_THREADS": 1}
        os.environ.update({name: str(value) for name, value in variables.items()})
        return function()

    return [function()] if size == 1 else on_ranks(size, on_rank)


def tuned(source, ranks, share, candidate, **options):
    """The runner's plan for a share of the plain step's peak, as `export` would give it."""
    server = Server(lambda _: None)

    def plan(budget, **candidate):
        asked = {"request": "plan", "budget_bytes": budget, "candidate": candidate}
        return json.loads(json.dumps(server.answer(asked)))

    opening = {"request": "open", "model": source, "device": "cpu", "threads": 1, "ranks": ranks}
    server.answer(opening | options)
    budget = int(share * plan(None)["summary"]["planned_peak_bytes"])
    reply = plan(budget, **candidate)
    server.bench.world.leave()
    peak = reply["summary"]["planned_peak_bytes"]
    assert peak <= budget
    return reply["file"] | {"measured": {"budget_bytes": budget, "peak_bytes": peak}}
