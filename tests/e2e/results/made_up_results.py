"""Results files whose figures are made up, so that what follows from them is known."""

import json
import shutil

import h5py
import numpy as np
from helpers import FORMAT_1

MIB = 2**20
USUAL = {
    "checkpoint": "none",
    "mem_opt": "no_mem_opt",
    "operator_fusion": True,
    "constant_folding": True,
    "graph_optimization": True,
}
UNTIMED = {"step_ms": np.nan, "step_ms_low": np.nan, "step_ms_high": np.nan}


def trial(ms, mib, knobs=None, **columns):
    return {
        "workload": "net",
        "budget_bytes": 100 * MIB,
        "batch": 2,
        "candidate": json.dumps(USUAL | (knobs or {})),
        "status": "ok",
        "message": "",
        "step_ms": float(ms),
        "step_ms_low": ms - 0.5,
        "step_ms_high": ms + 0.5,
        "planned_peak_bytes": mib * MIB,
        "best": np.int8(0),
        "pareto": np.int8(0),
    } | columns


def winner(ms, mib, **columns):
    return trial(ms, mib, {"checkpoint": "block"}, best=np.int8(1), pareto=np.int8(1), **columns)


def baseline(kind, mib, ratios=(np.nan,) * 3, knobs=None, **columns):
    """`ratios` are its time over the winner's, and the two ends of that interval."""
    return {
        "workload": "net",
        "budget_bytes": 100 * MIB,
        "batch": 2,
        "kind": kind,
        "candidate": json.dumps(USUAL | (knobs or {})),
        "description": "",
        "trial": 0,
        "status": "over_budget" if np.isnan(ratios[0]) else "ok",
        "message": "",
        "planned_peak_bytes": mib * MIB,
        **dict(zip(("ratio", "ratio_low", "ratio_high"), map(float, ratios), strict=True)),
        "predicted_ratio": np.nan,
    } | columns


def store(path, trials, baselines=(), **attributes):
    """The stored file, with these trials in place of its own."""
    shutil.copy(FORMAT_1 / "run.h5", path)
    with h5py.File(path, "r+") as file:
        del file["trials"]
        for table, rows in ("trials", trials), ("baselines", baselines):
            if rows:
                file[f"{table}/id"] = np.arange(len(rows))
                for name in rows[0]:
                    file[f"{table}/{name}"] = [row[name] for row in rows]
        file.attrs.update({"settings": "{}"} | attributes)
    return path
