"""Data files as h5py writes them, and synthetic data, seen through a model's first loss."""

import os

import h5py
import numpy as np
import pytest
from onnx_models import make_model, save

from check_cases import read_step

ONCE = ("--steps", 1, "--warmup", 0)
TYPES = [
    "?",
    "i1",
    "u1",
    "<i2",
    ">u2",
    ">i4",
    "<u4",
    ">i8",
    "<u8",
    ">u8",
    "<f2",
    ">f2",
    ">f4",
    "<f8",
    ">f8",
    "longdouble",
]
STORAGE = [
    {},
    {"chunks": (3, 7)},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf"},
    {"compression": "lzf", "shuffle": True, "fletcher32": True, "chunks": (3, 50)},
]


def inputs_seen(steptune, inputs, values, *options, nodes=""):
    """What a step reads, from the gradient of w in the mean of (w + value - target)^2."""
    casts = [f"f{i} = Cast<to = 1>({name})" for i, name in enumerate(values)]
    joined = f"all = Concat<axis = 0>({', '.join(f'f{i}' for i in range(len(values)))})"
    shape = (sum(rows for rows, _ in values.values()), next(iter(values.values()))[1])
    nodes = f"{nodes} {' '.join(casts)} {joined}"
    gradients = []
    for last in ["y = Add(all, w)"] + ([] if options else ["z = Sub(all, all)  y = Add(z, w)"]):
        tables = {"table": np.arange(5), "w": np.zeros(shape, np.float32)}
        model = save(steptune, make_model(f"{nodes} {last}", inputs, **tables))
        steptune("run", model, *ONCE, "--loss=mse", "--save-gradients=g.h5", *options).expect(0)
        gradients.append(read_step(steptune.folder / "g.h5")[1]["w"] * np.prod(shape) / 2)
    seen = gradients[0] - sum(gradients[1:])
    return dict(zip(values, np.split(seen, len(values)), strict=True))


def test_every_type_and_storage_gives_the_same_numbers(steptune):
    base = np.arange(400).reshape(4, 100) % 13
    stored = {}
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        for i, dtype in enumerate(TYPES):
            kind = np.dtype(dtype).kind
            stored[f"x{i}"] = ((base - 6) / 4 if kind == "f" else base - 6 * (kind == "i")).astype(
                dtype
            )
            dataset = data.create_dataset(f"inputs/x{i}", data=stored[f"x{i}"], **STORAGE[i % 5])
            dataset.attrs.update(fixed=np.bytes_("text"), variable="text")
        data.attrs.update(fixed=np.bytes_("text"), variable="text")
        data["target"] = np.zeros((4 * len(TYPES), 100), ">f2")
    integers = ", ".join(
        f"{'float' if x.dtype.kind == 'f' else 'int64'}[4, 100] {name}"
        for name, x in stored.items()
    )
    for inputs in integers, integers.replace("int64", "float"):
        seen = inputs_seen(steptune, inputs, dict.fromkeys(stored, (4, 100)), "--data=data.h5")
        for name, expected in stored.items():
            assert seen[name] == pytest.approx(expected.astype(float), abs=1e-4), expected.dtype


def test_synthetic_inputs_suit_the_model(steptune):
    inputs = """int64[2, 40] ids, float[2, 40] kinds, int64[2, 40] position_ids, int64[2, 40] on,
                bool[2, 40] flags, float[2, 40] attention_mask, float[2, 40] unnamed"""
    nodes = """two = Constant<value_int = 2>()  shifted = Add(ids, two)  a = Gather(table, shifted)
               whole = Cast<to = 7>(kinds)  b = Gather(table, whole)
               one = Constant<value_float = 1.0>()  low = Constant<value_float = -1000.0>()
               hidden = Sub(one, unnamed)  scores = Mul(hidden, low)"""
    names = ["a", "b", "position_ids", "on", "flags", "attention_mask", "scores"]
    seen = inputs_seen(steptune, inputs, dict.fromkeys(names, (2, 40)), nodes=nodes)
    found = {name: set(np.round(value, 2).flat) for name, value in seen.items()}
    assert found["a"] == {2, 3, 4}
    assert found["b"] == {0, 1, 2, 3, 4}
    assert found["on"] == found["flags"] == found["attention_mask"] == {1}
    assert found["scores"] == {0}
    assert np.array_equal(np.round(seen["position_ids"]), [np.arange(40)] * 2)


def test_an_unknown_filter_is_named(steptune):
    with h5py.File(steptune.folder / "data.h5", "w") as data:
        data.create_dataset("inputs/x", (2, 4), "f4", compression=40123, allow_unknown_filter=True)
        data["target"] = [0, 1]
    message = steptune("plan", save(steptune, make_model()), "--data", "data.h5").expect(2).stderr
    assert "data.h5: /inputs/x: it needs the filter 40123" in message


def test_a_file_far_larger_than_memory_takes_little_of_it(steptune):
    model, peak_kib = save(steptune, make_model()), []
    for samples in 2**14, 2**37:  # 3 TiB, of which one chunk is stored
        with h5py.File(steptune.folder / "data.h5", "w") as data:
            for name, shape in ("inputs/x", (samples, 4)), ("target", (samples,)):
                dtype, chunks = "f4" if len(shape) > 1 else "i8", (2**14, *shape[1:])
                data.create_dataset(name, shape, dtype, chunks=chunks, compression="lzf")[:2] = 1
        process = steptune.start("run", model, "--data", "data.h5", *ONCE)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, steptune.finish(process)
        steptune.finish(process)
        peak_kib.append(usage.ru_maxrss)
    assert peak_kib[1] - peak_kib[0] < 512 * 1024
