"""No output of any command costs the user a file."""

import os
import shutil

import h5py
import numpy as np
import pytest
from onnx_models import make_model, noise, save
from projects import ONCE, TUNE, WORKLOAD, contents, write_data, write_project

LOG = ("--log-level", "basic", "--log-file")
WORKLOAD_FILES = ["model.onnx", "model.data", "data.h5", "shard.h5", "weights.h5"]
RESULTS_FILES = ["old.h5", "stopped.h5.journal"]


@pytest.fixture
def project(steptune):
    return write_project(steptune)


@pytest.mark.parametrize(
    ("command", "protected"),
    [
        (("plan", *WORKLOAD, "--plan", "plan.json", "-o"), ["plan.json", *RESULTS_FILES]),
        (("run", *WORKLOAD, "--plan", "plan.json", "--trace"), ["plan.json", *RESULTS_FILES]),
        (("run", *WORKLOAD, "--save-gradients"), RESULTS_FILES),
        (("run", *WORKLOAD, *LOG), RESULTS_FILES),
        (("tune", *WORKLOAD, *TUNE, "--force", "-o"), []),
        (("tune", *WORKLOAD, *TUNE, "--resume", "-o"), []),
        (("tune", "suite.yaml", *TUNE, "--force", "-o"), ["suite.yaml"]),
        (("tune", "suite.yaml", *TUNE, "-o", "new.h5", *LOG), ["suite.yaml", *RESULTS_FILES]),
    ],
    ids=range(8),
)
def test_no_output_replaces_an_input_or_results(steptune, project, command, protected):
    before = contents(project)
    for name in WORKLOAD_FILES + protected:
        assert name in steptune(*command, name).expect(2).stderr
        assert contents(project) == before


@pytest.mark.parametrize("linked", ["inputs", "inputs/x"])
def test_a_file_that_only_passes_a_link_on_is_an_input(steptune, project, linked):
    for name, target in ("middle.h5", "shard.h5"), ("first.h5", "middle.h5"):
        with h5py.File(project / name, "w") as data:
            data[linked], data["target"] = h5py.ExternalLink(target, linked), np.arange(8) % 3
    run = ("run", "model.onnx", *ONCE, "--data", "first.h5")
    assert "middle.h5" in steptune(*run, "--trace", "middle.h5").expect(2).stderr
    steptune(*run).expect()
    (project / "shard.h5").unlink()
    assert "shard.h5, which is missing" in steptune(*run).expect(2).stderr


def test_what_a_suite_names_is_kept_though_it_is_overridden(steptune, project):
    tune = ("tune", "suite.yaml", *TUNE, "--data", "shard.h5", "--force", "-o", "data.h5")
    assert "a file that the suite names" in steptune(*tune).expect(2).stderr


def test_a_run_that_has_only_begun_keeps_its_files(steptune, tmp_path):
    (tmp_path / "run.h5.journal").touch()
    for name in "run.h5", "run.h5.journal":
        assert "the results of a run" in steptune("run", "mlp", "--trace", name).expect(2).stderr


def test_a_missing_file_is_placed_in_its_suite(steptune, project):
    (project / "weights.h5").unlink()
    refusal = steptune("tune", "suite.yaml", "-o", "run.h5").expect(2).stderr
    assert "suite.yaml: line 3: weights.h5: No such file" in refusal


def test_new_weights_replace_only_the_old_ones(steptune, project):
    before = contents(project)
    for name in WORKLOAD_FILES[:-1] + RESULTS_FILES:
        assert name in steptune("run", *WORKLOAD, "--save-weights", name).expect(2).stderr
        assert contents(project) == before
    steptune("run", *WORKLOAD, "--save-weights", "weights.h5").expect()
    changed = [path.name for path, held in contents(project).items() if held != before.get(path)]
    assert changed == ["weights.h5"]


def test_a_smaller_models_weights_do_not_replace_the_models(steptune, tmp_path):
    steptune("run", "mlp", *ONCE, "--save-weights", "w.h5").expect()
    before = contents(tmp_path)
    in_place = ("run", "mlp", *ONCE, "--weights", "w.h5", "--save-weights", "w.h5")
    pruned = ("--set", "pruning=0.5", "--set", "pruning_pattern=channel")
    assert "trains a smaller model" in steptune(*in_place, *pruned).expect(2).stderr
    assert contents(tmp_path) == before


def test_a_report_replaces_no_results(steptune, project):
    shutil.copy(project / "old.h5", project / "other.h5")
    before = contents(project)
    for name in "old.h5", "old.h5.journal", "other.h5", "stopped.h5", "stopped.h5.journal":
        assert name in steptune("report", "old.h5", "-o", name).expect(2).stderr
        assert contents(project) == before


def test_an_input_is_known_by_any_name(steptune, project):
    (project / "soft").symlink_to("shard.h5")
    os.link(project / "shard.h5", project / "hard")
    (project / "here").symlink_to(".")
    for name in "soft", "hard", "here/here/shard.h5", project / "shard.h5":
        refusal = steptune("run", *WORKLOAD, *LOG, name).expect(2).stderr
        assert "that is a shard of data.h5" in refusal


def test_two_outputs_do_not_share_a_file_that_is_yet_to_be_made(steptune, tmp_path):
    (tmp_path / "link").symlink_to("new")
    twice = ("run", "mlp", "--trace", "./new", "--save-weights", "link")
    assert "named for two outputs" in steptune(*twice).expect(2).stderr
    twice = ("tune", "mlp", "-o", "run.h5", *LOG, "run.h5.journal")
    assert "named for two outputs" in steptune(*twice).expect(2).stderr
    assert not contents(tmp_path)


def test_a_refusal_leaves_the_old_log(steptune, tmp_path):
    (tmp_path / "log").write_text("yesterday's")
    for command in ("run",), ("tune", "-o", "run.h5"):
        steptune(*command, "absent.onnx", *LOG, "log").expect(2)
        assert contents(tmp_path) == {tmp_path / "log": b"yesterday's"}


def test_every_output_is_written_through_its_link(steptune, tmp_path):
    names = ["plan", "trace", "weights", "gradients", "log", "results", "page"]
    (tmp_path / "scratch").mkdir()
    for name in names:
        (tmp_path / name).symlink_to(f"scratch/{name}")
    saving = ("--trace", "trace", "--save-weights", "weights", "--save-gradients", "gradients")
    for _ in "dangling", "existing":
        steptune("plan", "mlp", "-o", "plan").expect()
        steptune("run", "mlp", *ONCE, *saving, *LOG, "log").expect()
        steptune("tune", "mlp", *TUNE, "-o", "results", "--force").expect()
        steptune("report", "results", "-o", "page").expect()
        assert all((tmp_path / name).is_symlink() for name in names)
        written = [path.name for path, held in contents(tmp_path / "scratch").items() if held]
        assert sorted(written) == sorted(names)


SAVING = ("--save-weights", "w.h5", "--save-gradients", "g.h5", "--trace", "trace.json")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loss_that_is_not_finite_saves_nothing(steptune, mpirun, tmp_path, ranks):
    model, x = save(steptune, make_model()), noise(16, 4)
    x[10, 0] = np.nan  # in the sixth batch, which is the second rank's in the third step
    write_data(tmp_path / "data.h5", x)
    steptune("run", model, *ONCE, *SAVING).expect()
    before = contents(tmp_path)
    done = mpirun(ranks, "run", model, "--data", "data.h5", "--weights", "w.h5", *SAVING)
    assert f"the loss is not finite in step {6 // ranks}" in done.expect(1).stderr
    assert contents(tmp_path) == before


def test_one_ranks_batch_of_ignored_targets_is_no_divergence(steptune, mpirun, tmp_path):
    model, x = save(steptune, make_model()), noise(16, 4)
    write_data(tmp_path / "data.h5", x)
    with h5py.File(tmp_path / "data.h5", "r+") as data:
        data["target"][10:12] = -100
    mpirun(2, "run", model, "--data", "data.h5", "--save-weights", "w.h5").expect()
    with h5py.File(tmp_path / "w.h5") as saved:
        assert np.isfinite(saved["weights/w"]).all()


@pytest.mark.parametrize("steps", [2, 4])
def test_weights_that_are_not_finite_are_found_under_a_finite_loss(steptune, tmp_path, steps):
    """The root has no finite gradient at 0, and the model hides NaNs from the loss."""
    nodes = """p = Mul(x, w)  a = Abs(p)  r = Sqrt(a)  bad = IsNaN(r)
               zero = Constant<value_float = 0.0>()  y = Where(bad, zero, r)"""
    model, x = save(steptune, make_model(nodes, w=noise(4))), noise(8, 4)
    x[2, 0] = 0
    write_data(tmp_path / "data.h5", x)
    before = contents(tmp_path)
    done = steptune("run", model, "--data", "data.h5", "--warmup", 0, "--steps", steps, *SAVING)
    assert '"w" is not finite after step 2' in done.expect(1).stderr
    assert contents(tmp_path) == before
