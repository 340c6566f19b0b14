"""--resume goes by what the data and the weights hold, and not by their files' names or times."""

import json
import os
import shlex
import sys
import time

import h5py
import numpy as np
import numpy_runner
import onnx
import pytest
from helpers import only
from onnx_models import make_model, noise
from projects import TUNE, WORKLOAD, contents, write_project
from test_runners import BRIEF, tune

RESUME = (*TUNE, "-o", "run.h5", "--resume")


@pytest.fixture
def project(steptune):
    return write_project(steptune)


def change_in_place(path, dataset):
    """Its last element, keeping the file's size and times."""
    before = path.stat()
    with h5py.File(path, "r+") as file:
        last = tuple(size - 1 for size in file[dataset].shape)
        file[dataset][last] = 1 - file[dataset][last]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("workload", "name", "dataset", "message"),
    [
        (WORKLOAD, "data.h5", "target", "data.h5: the data changed"),
        (WORKLOAD, "shard.h5", "inputs/x", "data.h5: the data changed"),
        (WORKLOAD, "weights.h5", "weights/w", "weights.h5: the weights changed"),
        (["suite.yaml"], "shard.h5", "inputs/x", "data.h5: the data changed"),
    ],
    ids=range(4),
)
def test_one_changed_value_is_refused(steptune, project, workload, name, dataset, message):
    steptune("tune", *workload, *RESUME).expect()
    change_in_place(project / name, dataset)
    before = contents(project)
    assert message in steptune("tune", *workload, *RESUME).expect(2).stderr
    assert contents(project) == before


@pytest.mark.parametrize("external", [False, True])
def test_a_models_own_weights_count(steptune, tmp_path, external):
    for seed, status in (0, 0), (0, 0), (1, 2):
        (tmp_path / "w.data").unlink(missing_ok=True)
        where = {"save_as_external_data": external, "location": "w.data", "size_threshold": 0}
        onnx.save(make_model(w=noise(4, 3, seed=seed)), tmp_path / "model.onnx", **where)
        done = steptune("tune", "model.onnx", *RESUME).expect(status)
    assert "model.onnx: the weights changed" in done.stderr


def test_the_same_values_may_be_moved_and_stored_otherwise(steptune, project):
    first = steptune("tune", *WORKLOAD, *RESUME, "--json").json()
    with h5py.File(project / "copy.h5", "w") as data:
        data.create_dataset("inputs/x", data=noise(8, 4).astype(">f8"), compression="gzip")
        data["target"] = np.arange(8, dtype="u1") % 3
    assert steptune("tune", *WORKLOAD, "--data", "copy.h5", *RESUME, "--json").json() == first


def test_an_outside_runners_files_count(steptune, tmp_path):
    arguments = tune("net.bin", "--data", "rows.csv", "--resume", *BRIEF)
    for weights, rows, message in ("1", "1", ""), ("1", "2", "data"), ("2", "1", "weights"):
        (tmp_path / "net.bin").write_text(weights)
        (tmp_path / "rows.csv").write_text(rows)
        done = steptune(*arguments).expect(2 if message else 0)
        assert not message or f"the {message} changed" in done.stderr


@pytest.mark.parametrize(
    ("words", "operands", "name"),
    [
        (["--weights", "w.bin"], [], "w.bin"),
        (["--config=w.bin"], [], "w.bin"),
        (["--data-dir", "set"], [], "set/a/part"),
        ([], ["set"], "set/a/part"),
        ([], ["--data", "."], "set/a/part"),
    ],
    ids=range(5),
)
def test_what_a_runner_is_handed_counts(steptune, tmp_path, words, operands, name):
    (tmp_path / "set/a").mkdir(parents=True)
    (tmp_path / name).write_text("1")
    command = shlex.join([sys.executable, numpy_runner.__file__, *words])
    arguments = ("tune", "--runner", command, *operands, *BRIEF, "-o", "run.h5")
    for start in "--resume", "--force", "--resume":
        steptune(*arguments, start).expect()
    (tmp_path / name).write_text("2")
    assert (
        f"{name}, which the runner is handed" in steptune(*arguments, "--resume").expect(2).stderr
    )


def test_what_a_runner_writes_and_its_secrets_do_not_count(steptune, tmp_path):
    words = ["--log", "old", "--notes", "new", "--token-file", "token", "--pid", "pid"]
    start = ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", sys.executable, numpy_runner.__file__]
    arguments = ("tune", "--runner", shlex.join(start + words), *BRIEF, "-o", "run.h5", "--resume")
    for names in ["old", "token"], ["old", "new", "token"]:
        for name in names:
            (tmp_path / name).write_text(str(names))
        steptune(*arguments).expect()


def test_results_without_digests_go_by_the_files_times(steptune, project):
    steptune("tune", *WORKLOAD, *RESUME).expect()
    with h5py.File(project / "run.h5", "r+") as file:
        settings = json.loads(file.attrs["settings"])
        del settings["workloads"][0]["digests"]
        file.attrs["settings"] = json.dumps(settings)
    steptune("tune", *WORKLOAD, *RESUME).expect()
    time.sleep(1.1)  # the run's start is stored to the second
    os.utime(project / "shard.h5", (0, 0))  # as when an older file takes its place
    refusal = steptune("tune", *WORKLOAD, *RESUME).expect(2).stderr
    assert "shard.h5 was written or moved after" in refusal


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_search_does_not_go_on_with_fewer_cores_than_its_threads(steptune, tmp_path):
    def on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    search = ("tune", "mlp:width=8", *only(checkpoint="none,sqrt"), *BRIEF, "--device", "cpu")
    search += ("-o", "run.h5", "--resume")
    assert steptune(*search, "--time-limit", "1ms", "--json").json()["cut_short"]
    before = (tmp_path / "run.h5").read_bytes()
    assert "now cores for 1," in steptune(*search, preexec_fn=on_one_core).expect(2).stderr
    assert (tmp_path / "run.h5").read_bytes() == before
    steptune(*search).expect()
    steptune(*search, preexec_fn=on_one_core).expect()  # Nothing is left to time.
