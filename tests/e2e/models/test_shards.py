"""Data that lies in other files is read whole or refused, though HDF5 would make up zeros."""

import resource

import h5py
import numpy as np
import pytest
from onnx_models import make_model, noise, save

X = noise(8, 4)


def virtual(file, name, sources, shape=X.shape):
    """`sources` maps a first sample to its file, which holds four under "x"."""
    layout = h5py.VirtualLayout(shape, "f4")
    for first, source in sources.items():
        layout[first : first + 4] = h5py.VirtualSource(source, "x", (4, 4))
    file.create_virtual_dataset(name, layout)


def in_virtual(data, _):
    virtual(data, "inputs/x", {0: "part0.h5", 4: "part1.h5"})


def in_nested(data, folder):
    with h5py.File(folder / "inner.h5", "w") as inner:
        virtual(inner, "all", {0: "part0.h5", 4: "part1.h5"})
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource("inner.h5", "all", X.shape)
    data.create_virtual_dataset("inputs/x", layout)


def behind_link(data, folder):
    with h5py.File(folder / "inner.h5", "w") as inner:
        virtual(inner, "all", {0: "part0.h5", 4: "part1.h5"})
    data["inputs/x"] = h5py.ExternalLink("inner.h5", "all")


def as_moved(data, _):
    virtual(data, "inputs/x", {0: "/made/elsewhere/part0.h5", 4: "/made/elsewhere/part1.h5"})


@pytest.fixture
def run(steptune, tmp_path):
    """Runs on data/all.h5, whose inputs `lay_out` makes of two shards beside it."""
    folder = tmp_path / "data"
    folder.mkdir()
    for number, part in enumerate(np.split(X, 2)):
        with h5py.File(folder / f"part{number}.h5", "w") as shard:
            shard["x"] = part

    def run(lay_out, **options):
        with h5py.File(folder / "all.h5", "w") as data:
            lay_out(data, folder)
            data["target"] = np.arange(8) % 3
        model = save(steptune, make_model())
        return steptune("run", model, "--data", "data/all.h5", "--steps", 2, "--json", **options)

    return run


def plainly(data, _):
    data["inputs/x"] = X


@pytest.mark.parametrize("lay_out", [in_virtual, in_nested, behind_link, as_moved])
def test_shards_are_read_and_a_missing_one_is_named(run, tmp_path, lay_out):
    assert run(lay_out).json()["losses"] == run(plainly).json()["losses"]
    (tmp_path / "data/part1.h5").unlink()
    message = run(lay_out).expect(2).stderr
    assert "data/all.h5: /inputs/x" in message
    assert "part1.h5 is missing" in message


@pytest.mark.parametrize(
    "places", [np.s_[0::2, 1::2], np.s_[4:, :4], [np.s_[:, :2], np.s_[:, 2:]]], ids=str
)
def test_shards_may_be_interleaved_reordered_or_side_by_side(run, places):
    def lay_out(data, folder):
        layout = h5py.VirtualLayout(X.shape, "f4")
        for number, place in enumerate(places):
            with h5py.File(folder / f"part{number}.h5", "w") as shard:
                layout[place] = h5py.VirtualSource(shard.create_dataset("x", data=X[place]))
        data.create_virtual_dataset("inputs/x", layout)

    assert run(lay_out).json()["losses"] == run(plainly).json()["losses"]


def test_shards_may_be_numbered_by_a_pattern(run):
    def lay_out(data, _):
        whole = h5py.h5s.create_simple((0, 4), (h5py.h5s.UNLIMITED, 4))
        whole.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (4, 1), (4, 4))
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_virtual(whole, b"part%b.h5", b"x", h5py.h5s.create_simple((4, 4)))
        h5py.h5d.create(data.create_group("inputs").id, b"x", h5py.h5t.IEEE_F32LE, whole, creation)

    assert run(lay_out).json()["losses"] == run(plainly).json()["losses"]


def test_shards_may_lie_under_the_prefix(run, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "data/part1.h5").rename(tmp_path / "far/part1.h5")
    found = run(in_virtual, env={"HDF5_VDS_PREFIX": str(tmp_path / "far")})
    assert found.json()["losses"] == run(plainly).json()["losses"]


@pytest.mark.parametrize(
    ("held", "message"),
    [({"y": X[4:]}, "x is not a dataset"), ({"x": X[5:]}, "its shape is not"), (None, "empty")],
)
def test_a_shard_without_its_samples_is_refused(run, tmp_path, held, message):
    with h5py.File(tmp_path / "data/part1.h5", "w") as shard:
        shard.update(held or {})
    if not held:
        (tmp_path / "data/part1.h5").write_bytes(b"")
    refusal = run(in_virtual).expect(2).stderr
    assert "part1.h5" in refusal
    assert message in refusal


def test_samples_that_no_shard_holds_are_refused(run):
    refusal = run(lambda data, _: virtual(data, "inputs/x", {0: "part0.h5"})).expect(2).stderr
    assert "no shard holds sample 4" in refusal


def test_raw_external_storage_must_be_whole(run, tmp_path):
    def in_raw(data, folder):
        data.create_dataset("inputs/x", X.shape, "f4", external=[(folder / "raw", 0, X.nbytes)])

    (tmp_path / "data/raw").write_bytes(X.tobytes())
    assert run(in_raw).json()["losses"] == run(plainly).json()["losses"]
    (tmp_path / "data/raw").write_bytes(X.tobytes()[:-1])
    assert "raw is too short" in run(in_raw).expect(2).stderr


def test_more_shards_than_may_be_open_are_refused(run):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    assert "ulimit -n" in run(in_virtual, preexec_fn=limit).expect(2).stderr
