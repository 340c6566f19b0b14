"""What becomes of a sharded tuning: its figures for each rank, and its plan in a script."""

import contextlib
import json
from types import SimpleNamespace
from unittest import mock

import pytest
from simulation import BRIEF, HF, simulated_python, story  # noqa: F401

import steptune as package

KNOBS = ("--set", "checkpoint=none", "--set", "chunked_loss=false")
TUNE = (2, "tune", *HF, "--ranks-per-trial", 2, *KNOBS, *BRIEF, "-o", "run.h5")
COLUMNS = ["forward_ms", "communication_ms", "measured_peak_bytes"]
ZERO3 = [[30, 60, 3_999_000], [31, 59, 4_000_000]]


def figures(ranks):
    return [[rank[column] for column in COLUMNS] for rank in ranks]


def test_each_rank_keeps_its_phases_and_its_peak(mpirun, steptune, tmp_path):
    tuned = mpirun(*TUNE, "--set", "sharding=zero3", "--json").json()
    assert [figures(ranks) for ranks in tuned["best_by_rank"]] == [ZERO3]
    by_rank = package.load(tmp_path / "run.h5").by_rank(tuned["best"][0]["id"])
    assert by_rank[COLUMNS].to_numpy().tolist() == ZERO3
    rows = [line.split() for line in steptune("show", "run.h5").expect().stdout.splitlines()]
    assert ["1", "160", "31.0", "119", "10.0", "59.0", "3.81", "MiB"] in rows

    (tmp_path / "plan.json").write_text(steptune("export", "run.h5", "--to", "pytorch").stdout)
    replayed = mpirun(2, "run", *HF, "--plan", "plan.json", "--json").json()
    assert figures(replayed["by_rank"]) == ZERO3


def run_script(script):
    """Runs it on four batches, and returns what `apply` and its results were asked."""
    library, applied = mock.MagicMock(), mock.MagicMock()
    library.torch.apply.return_value = applied
    applied.microbatches.return_value = [SimpleNamespace(inputs=0, target=0, weight=1)]
    applied.autocast = contextlib.nullcontext
    names = {"steptune": library, "torch": mock.MagicMock(), "loader": [(0, 0)] * 4}
    names |= {"model": None, "optimizer": None, "loss_function": mock.MagicMock()}
    exec("\n".join(line for line in script.splitlines() if not line.startswith("import ")), names)
    return library.torch.apply.call_args.args[1], applied


def test_a_script_trains_what_apply_gives_back_and_averages_once(mpirun, steptune):
    loop = ("--accumulate", 2, "--clip-norm", 1)
    tuned = mpirun(*TUNE, *loop, "--set", "sharding=none,zero2", "--json").json()
    [sharded] = [each["id"] for each in tuned["trials"] if each["sharding"] == "zero2"]
    export = ("export", "run.h5", "--trial", sharded, "--json", "--to")
    exported = steptune(*export, "pytorch").json()
    kept = {"format_version": 5, "sharding": "zero2", "ranks": 2, "shard_ranks": 0}
    kept["units"] = ["layers.0", "layers.1"]
    assert kept.items() <= exported.items()
    assert kept.items() <= run_script(exported["snippet"])[0].items()
    assert tuned["best"][0]["sharding"] == "none"
    for script in (exported["snippet"], tuned["answers"][0]["next"][0]["script"]):
        assert "torchrun --nproc-per-node 2" in script
        _, applied = run_script(script)
        lasts = [call.kwargs["last"] for call in applied.microbatches.call_args_list]
        assert lasts == [False, True, False, True]
        assert (applied.model.call_count, applied.optimizer.step.call_count) == (4, 2)
    for target in ("tensorflow", "burn"):
        assert "sharding=zero2: " in json.dumps(
            steptune(*export, target).json()["not_carried_over"]
        )
    proved = steptune(*export, "pytorch", "--torch", "train.py:setup", "--python", "./python")
    assert "mpirun -np 2 steptune run --plan" in proved.expect(2).stderr


@pytest.mark.parametrize(
    ("trainer", "start", "lines"),
    [
        (
            "transformers",
            "torchrun --nproc-per-node 2",
            ["steptune.transformers.apply(trainer, {})", "trainer.train()"],
        ),
        (
            "lightning",
            "Trainer(devices=2)",
            [
                "trainer.callbacks.append(steptune.lightning.PlanCallback({}))",
                "# Then call trainer.fit as before.",
            ],
        ),
    ],
)
def test_a_trainer_gets_its_own_lines_and_the_ranks(mpirun, steptune, trainer, start, lines):
    """tests/pytorch/trainers/test_exported_lines.py runs those for one rank in real trainers."""
    told = story(loop={"trainer": trainer})
    tuned = mpirun(*TUNE, "--set", "sharding=zero2", "--json", env=told).json()
    snippet = steptune("export", "run.h5", "--to", "pytorch", "--json").json()["snippet"]
    head = [f"# Train on 2 ranks, as with {start}.", f"import steptune.{trainer}"]
    expected = "\n".join([*head, *lines])
    assert tuned["answers"][0]["next"][0]["script"] == expected.format('"plan.json"')
    definition, _, rest = snippet.partition(head[0])
    assert head[0] + rest == expected.format("plan") + "\n"
    exec(definition, names := {})
    assert (names["plan"]["ranks"], names["plan"]["sharding"]) == (2, "zero2")
