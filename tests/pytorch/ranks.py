"""Runs a function on several ranks over gloo. They are forked, so they import nothing anew."""

import datetime
import faulthandler
import gc
import multiprocessing
import os
import pickle
import tempfile
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed.checkpoint.state_dict
from torch import distributed

import steptune.torch.sharding.spreading  # noqa: F401
from steptune.torch.runner.parallel.group import MESSAGE_BYTES, Group

SECONDS = 120


def _run(function, rank, size, folder, has_group):
    gc.freeze()  # An earlier test's process group would wait for threads that were not forked.
    faulthandler.dump_traceback_later(SECONDS - 5, file=2)  # Shows where a rank hangs.
    try:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        if has_group:
            timeout = datetime.timedelta(seconds=SECONDS)
            store = f"file://{folder}/store"
            distributed.init_process_group("gloo", store, timeout, size, rank)
        outcome = function(rank), None
    except BaseException:
        outcome = None, traceback.format_exc()
    (folder / str(rank)).write_bytes(pickle.dumps(outcome))
    if distributed.is_initialized() and not outcome[1]:
        distributed.barrier()
    os._exit(0)


def on_ranks(size, function, has_group=True):
    """What `function(rank)` returns on each."""
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        folder, forking = Path(name), multiprocessing.get_context("fork")
        processes = [
            forking.Process(target=_run, args=(function, rank, size, folder, has_group))
            for rank in range(size)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join(SECONDS)
            process.kill()
        outcomes = [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(size)]
    failures = [f"rank {rank}: {failure}" for rank, (_, failure) in enumerate(outcomes) if failure]
    assert not failures, "\n".join(failures)
    return [result for result, _ in outcomes]


def relaying(monkeypatch, size):
    """Shared memory takes the place of steptune's relay, for ranks that start after this."""
    table = torch.zeros(size, MESSAGE_BYTES).share_memory_()
    barrier = multiprocessing.get_context("fork").Barrier(size, timeout=SECONDS)

    def average(group, values):
        table[group.rank, : len(values)] = values
        barrier.wait()
        values.copy_(table[:, : len(values)].mean(0))
        barrier.wait()

    monkeypatch.setattr(Group, "average", average)
