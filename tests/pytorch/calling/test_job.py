"""`steptune.tune` and the program's process. A stand-in answers for PyTorch's runner."""

import json
import os
import pkgutil
import shlex
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from conftest import ROOT

import steptune

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("local_mpi"),
    pytest.mark.filterwarnings("ignore::steptune.TuneWarning"),
]


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """A plan takes 1000 bytes, and 8000 over the number of microbatches."""
    runner = shlex.join([sys.executable, str(ROOT / "tests/e2e/results/stand_in_pytorch.py")])
    (tmp_path / "python").write_text(f"#!/bin/sh\necho $$ $PPID >> pids\nexec {runner}\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "train.py").touch()
    monkeypatch.chdir(tmp_path)

    def run(budget=10_000, story=(), **options):
        monkeypatch.setenv("STAND_IN", json.dumps({"activations": 8000, **dict(story)}))
        usual = {"python": "./python", "search": "exhaustive", "knobs": {"microbatches": [1, 2]}}
        return steptune.tune("train.py:setup", budget, **usual | options)

    return run


def requests(kind):
    listed = map(json.loads, Path("requests.jsonl").read_text().splitlines())
    return [each for each in listed if each["request"] == kind]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_keywords_are_the_commands_options_and_its_warnings_are_pythons(tune, capsys):
    with pytest.warns(steptune.TuneWarning, match="a warning of the runner's") as caught:
        run = tune([6000, "10KB"], clip_norm=0.5, accumulate=3, steps=7, ranks=2, progress=True)
    assert {each.filename for each in caught} == {__file__}
    assert {(each["clip_norm"], each["accumulate"]) for each in requests("open")} == {(0.5, 3)}
    assert 7 in {each["steps"] for each in requests("trial")}
    assert len(run.ranks) == 2 and set(run.best.budget_bytes) == {6000, 10_000}
    assert run.pytorch_plan(6000)["microbatches"] == 2
    printed = capsys.readouterr()
    assert printed.out == "" and " of " in printed.err and "|" in printed.err


def test_a_second_call_keeps_the_results_of_the_first(tune):
    first, second = tune(), tune(6000)
    assert (first.path.name, second.path.name) == ("steptune.h5", "steptune-2.h5")
    with pytest.warns(steptune.TuneWarning, match="these results go to steptune-3.h5"):
        tune(7000, output="steptune.h5")
    assert steptune.load("steptune.h5").best.budget_bytes.item() == 10_000
    tune(7000, output="steptune.h5", force=True)
    assert steptune.load("steptune.h5").best.budget_bytes.item() == 7000


def test_a_budget_that_nothing_fits_raises_with_the_least_that_would(tune):
    with pytest.raises(steptune.BudgetError, match="no plan fits") as raised:
        tune(2000)
    assert raised.value.smallest_bytes == 1000 + 8000 // 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clip_nrom": 1}, "clip-nrom"),
        ({"budget": "much"}, '"much"'),
        ({"ranks": 0}, "ranks must be a whole number"),
        ({"launcher": "no-such-launcher -n 2"}, "no-such-launcher starts the ranks"),
        ({"launcher": ["sh", "-c", "echo no nodes >&2; exit 9"]}, "status 9\nno nodes"),
    ],
)
def test_a_failure_raises_with_its_cause(tune, options, cause):
    with pytest.raises(steptune.TuneError, match=cause):
        tune(**options)


def test_a_note_that_nothing_follows_is_shown(tune, capsys):
    tune(launcher=["sh", "-c", """ "$@" && echo '{"note": "a last remark"}' """, "sh"])
    assert "a last remark" in capsys.readouterr().err


def test_it_refuses_to_search_once_for_each_rank_of_a_job(tune, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(steptune.TuneError, match="torchrun started 4 processes"):
        tune()


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_interrupt_leaves_no_process_and_the_search_can_go_on(tune, ranks):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        with pytest.raises(KeyboardInterrupt, match="stopped"):
            tune(story={"interrupts": os.getpid()}, ranks=ranks)
    finally:
        signal.signal(signal.SIGINT, before)
    runners_and_ranks = set(Path("pids").read_text().split())
    assert len(runners_and_ranks) >= 2 * ranks and not any(map(is_running, runners_and_ranks))
    run = tune(resume=True)
    assert run.path.name == "steptune.h5" and list(run.trials.status) == ["ok", "ok"]


def test_the_command_resumes_the_search_of_a_call(tune, program, tmp_path, monkeypatch):
    """The caller was started as `python`, and the command is `python3`'s."""
    (tmp_path / "python3").symlink_to("python")
    monkeypatch.delenv("STEPTUNE_PYTHON", raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    path = tune(python=None).path
    monkeypatch.setenv("STEPTUNE_PYTHON", str(tmp_path / "python3"))
    search = ("--budget", 10_000, "--search", "exhaustive", "--set", "microbatches=1,2")
    program("tune", "--torch", "train.py:setup", *search, "-o", path, "--resume")


def test_the_users_text_stays_text_in_the_page_and_in_the_code(tune):
    name = "<img src=x>'\"&amp;.h5"
    run = tune(output=name)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(run._repr_html_())
    assert tags.count("img") == 1
    [loading] = [line for text in texts for line in text.splitlines() if "steptune.load" in line]
    names = {"steptune": steptune}
    exec(loading, names)
    assert names["plan"]["microbatches"] == run.best.microbatches.item()


def test_results_print_without_the_program(tune, monkeypatch):
    path = tune().path
    monkeypatch.setenv("STEPTUNE_PROGRAM", "gone")
    run = steptune.load(path)
    assert "2 trials" in repr(run) and "gone, which is not a program" in repr(run)
    assert run._repr_html_() is None


def test_a_bare_import_loads_a_framework_only_when_it_is_named(tmp_path):
    for name in ("torch", "transformers", "lightning", "accelerate"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(__name__ + ' is loaded')")
    packages = {each.name for each in pkgutil.iter_modules(steptune.__path__) if each.ispkg}
    for name in packages - {"calling"}:
        script = f"import steptune; print(hasattr(steptune, 'other')); steptune.{name}"
        paths = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'python'}"}
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, env=paths, capture_output=True, text=True, check=False)
        assert done.stdout == "False\n" and done.stderr.endswith(" is loaded\n"), done.stderr
