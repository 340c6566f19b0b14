"""`steptune.load`: its frames, its plots, and the example notebook."""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from conftest import ROOT
from helpers import FORMAT_1, only

from steptune import ResultsError, load

STORED = FORMAT_1 / "run.h5"
PLOTS = ["pareto", "phases", "knobs", "memory", "gradient_flow"]
KIB = 1024


@pytest.fixture
def changed(tmp_path):
    """changed(COLUMN=VALUES...) is a stored run with these values in its three trials."""

    def write(**columns):
        path = Path(shutil.copy(STORED, tmp_path))
        with h5py.File(path, "r+") as file:
            for name, values in columns.items():
                file["trials"][name][:] = values
        return path

    return write


def draw(run, plot, **options):
    from matplotlib.figure import Figure  # Slow, so not while every process collects tests.

    return getattr(run.plot, plot)(ax=Figure().subplots(), **options)


def lines_of(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def test_the_frames_hold_what_show_prints(steptune):
    run, shown = load(STORED), steptune("show", STORED, "--json").json()
    assert run.complete
    assert list(run.best.id) == [trial["id"] for trial in shown["best"]]
    for trial in shown["trials"]:
        row = run.trials.loc[trial["id"]].dropna().to_dict()
        assert run.plan(trial["id"])["candidate"] == trial["candidate"]
        row["candidate"] = json.loads(row["candidate"])
        assert row == {k: v for k, v in trial.items() if v is not None and k in run.trials}
    medians = run.samples.groupby("trial").step_ms.median()
    np.testing.assert_allclose(medians, run.trials.step_ms.dropna())
    assert list(run.ranks["rank"]) == [0]


def test_gradient_flow_has_a_row_for_each_step_and_layer():
    flow = load(STORED).gradient_flow
    with h5py.File(STORED) as file:
        (group,) = file["gradient_flow"].values()
        assert list(flow.layer[flow.step == 1]) == list(group["layer"].asstr())
        for name, stored in [
            ("output_gradient_norms", group["output_gradient_norms"][:]),
            ("vanishing_gradient_score", group["vanishing_gradient_score"][:][:, None]),
            ("layer_correlations", [*group["layer_correlations"], np.nan]),
        ]:
            table = flow.pivot(index="step", columns="position", values=name)
            np.testing.assert_array_equal(table, np.broadcast_to(stored, table.shape))


def edit(change):
    def apply(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return apply


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("a,b\n"), "not HDF5"),
        (lambda path: path.write_text(""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "truncated"),
        (lambda path: shutil.copy(STORED.with_name("stopped.h5.journal"), path), "a journal"),
        (edit(lambda file: file.attrs.pop("format")), "not a steptune results file"),
        (edit(lambda file: file.attrs.modify("format_version", 2)), "version 2 is newer"),
        (edit(lambda file: file["trials"].pop("status")), "no /trials/status"),
        (edit(lambda file: file["ranks"].create_dataset("x", data=[1, 2])), "has 2 rows"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(changed, spoil, cause):
    path = changed()
    spoil(path)
    with pytest.raises(ResultsError, match=rf"run\.h5: .*{cause}"):
        load(path)


def test_the_plots_show_the_stored_figures(changed):
    path = changed(
        status=["ok"] * 3,
        step_ms=[2, 4, 3],
        step_ms_low=[1.5, 4, 3],
        step_ms_high=[3, 4, 3],
        forward_ms=[0.5, 1, 0.75],
        planned_peak_bytes=[400 * KIB, 100 * KIB, 420 * KIB],
        pareto=[1, 1, 0],
        best=[1, 0, 0],
    )
    run = load(path)
    ax = draw(run, "pareto")
    assert lines_of(ax)["Pareto front"] == [[100, 4], [400, 2]]
    assert lines_of(ax)["best: trial 0"] == [[400, 2]]
    assert lines_of(ax)["budget"][0][0] == 432
    assert ax.collections[0].get_segments()[0].tolist() == [[400, 1.5], [400, 3]]
    assert list(draw(run, "phases", top=2).containers[0].datavalues) == [0.5, 0.75]
    ax = draw(run, "knobs")
    assert ax.get_yticklabels()[0].get_text() == "checkpoint: none → block"
    np.testing.assert_allclose([bars.datavalues for bars in ax.containers], [[100, 50], [-75, 5]])
    with pytest.raises(ValueError, match=r"the choices are \[442368\]"):
        draw(run, "pareto", budget_bytes=1)


def test_a_knob_is_compared_with_a_value_that_was_timed(changed):
    run = load(changed(status=["over_budget", "ok", "ok"], step_ms=[np.nan, 2, 3]))
    np.testing.assert_allclose(draw(run, "knobs").containers[0].datavalues, [50, 0])


def test_a_run_of_failures_gives_plots_that_say_so(changed):
    path = changed(status=["crashed"] * 3, best=[0] * 3, planned_peak_bytes=[-1] * 3)
    edit(lambda file: file.pop("gradient_flow"))(path)
    run = load(path)
    assert run.best.empty
    for plot in PLOTS:
        assert draw(run, plot).texts[0].get_text().startswith("No ")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_a_plot(changed):
    import matplotlib as mpl

    name = r"$\oops{$ \$ </svg> 模型 слой"
    path = changed(workload=[name] * 3)
    with h5py.File(path, "r+") as file:
        (group,) = file["gradient_flow"].values()
        group.attrs["workload"], group["layer"][0] = name, name + "\x1b"
    svg = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw(load(path), "gradient_flow").figure.savefig(svg, format="svg")
    assert {name, name + "?"} <= set(ElementTree.fromstring(svg.getvalue()).itertext())


def test_importing_the_package_needs_none_of_its_dependencies():
    bare = [sys.executable, "-S", "-B", "-c", "import steptune; print(steptune.load.__name__)"]
    assert subprocess.check_output(bare, cwd=ROOT / "python", text=True) == "load\n"


def test_the_notebook_runs_on_a_fresh_run(steptune, tmp_path, monkeypatch):
    # Slow to import, so only the process that runs this test does.
    import nbclient
    import nbformat
    from traitlets.config import Config

    options = (*only(checkpoint="none,block"), "--search", "exhaustive", "--steps", 2)
    model = "gpt:layers=2,width=16,heads=2,seq=32,batch=2,vocab=32"
    steptune("tune", model, *options, "--threads", 1, "-o", "run.h5").expect()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "results" / "example.ipynb", as_version=4)
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Sockets there, not ports, which clash.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{short}/kernel"})
        nbclient.execute(notebook, cwd=str(tmp_path), startup_timeout=120, config=config)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == len(PLOTS)

    run = load(tmp_path / "run.h5")
    top = draw(run, "memory").patches[-1].get_data().values.max() * KIB
    assert 0.8 < top / run.best.planned_peak_bytes.item() <= 1
