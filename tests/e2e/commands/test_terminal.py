"""What reaches a terminal or a spreadsheet: selections, CSV, widths, colour, man, completion."""

import contextlib
import csv
import io
import os
import pty
import re
import shutil
import subprocess
import unicodedata

import h5py
import onnx
import pytest
from helpers import FORMAT_1
from onnx import TensorProto, helper

STORED = FORMAT_1 / "run.h5"
STEERING = "\x1b[31m\x9b2J\x07\u202e"
AWKWARD = "模型" * 50 + STEERING + "x" * 100


@pytest.fixture
def stored(tmp_path):
    """stored(COLUMN=VALUES...) writes run.h5, with these values in its three trials."""

    def write(**columns):
        with h5py.File(shutil.copy(STORED, tmp_path), "r+") as file:
            for name, values in columns.items():
                file["trials"][name][:] = values

    return write


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.expect().stdout)))


def assert_fits(text):
    for line in text.splitlines():
        assert line.isprintable(), line
        assert sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) <= 80, line


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--top", 2], [1, 2]),
        (["--top", 9], [1, 2, 0]),
        (["--pareto"], [1, 0]),
        (["--pareto", "--top", 2], [1, 0]),
        (["--pareto", "--top", 1], [1]),
    ],
)
def test_every_format_keeps_the_same_trials(steptune, stored, options, kept):
    stored(status=["ok"] * 3, step_ms=[3, 1, 2], pareto=[1, 1, 0], best=[0, 1, 0])
    show = ("show", "run.h5", *options)
    assert [trial["id"] for trial in steptune(*show, "--json").json()["trials"]] == kept
    assert [int(row["id"]) for row in rows_of(steptune(*show, "--csv"))] == kept
    table = steptune(*show).expect().stdout
    assert list(map(int, re.findall(r"^ +(\d) checkpoint", table, re.MULTILINE))) == kept


def test_top_counts_in_each_budget(steptune, stored):
    stored(status=["ok"] * 3, step_ms=[3, 1, 2], budget_bytes=[2**30, 2**20, 2**20])
    rows = rows_of(steptune("show", "run.h5", "--top", 1, "--csv"))
    assert [row["id"] for row in rows] == ["1", "0"]


@pytest.mark.parametrize("options", [("--top", 0), ("--csv", "--json"), ("--all", "--pareto")])
def test_senseless_options_are_refused(steptune, options):
    assert options[0] in steptune("show", STORED, *options).expect(2).stderr


@pytest.mark.parametrize("start", "=+-@\t\r")
def test_csv_keeps_text_text_and_numbers_numbers(steptune, stored, start):
    name = f'{start}A1,"模型"\n'
    stored(workload=[name] * 3, loss=[-0.1 - 0.2] * 3)
    raw = steptune("show", "run.h5", "--csv", encoding=None, errors=None).expect().stdout.decode()
    rows = list(csv.DictReader(io.StringIO(raw, newline=""), strict=True))
    assert raw.count("\r\n") == 4
    assert {(row["workload"], float(row["loss"])) for row in rows} == {("'" + name, -0.1 - 0.2)}
    assert [(row["checkpoint"], row["step_ms"]) for row in rows][-1] == ("none", "")


def test_the_ranking_fits_whatever_the_names(steptune, stored):
    stored(workload=[AWKWARD] * 3, message=[AWKWARD] * 3, step_ms=[1e15] * 3)
    text = steptune("show", "run.h5").expect().stdout
    assert_fits(text)
    assert text.count("模") == 4 * 50
    result = steptune("show", "run.h5", "--json")
    assert result.json()["trials"][0]["message"] == AWKWARD
    assert result.stdout.replace("\n", "").isprintable()
    assert steptune("show", STEERING).expect(2).stderr.strip().isprintable()


@pytest.mark.parametrize("command", [["inspect"], ["plan"], ["run", "--steps", 1]])
def test_a_models_tables_fit_whatever_the_names(steptune, tmp_path, command):
    shape = [2, 1, 1, 1, 100, 10]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in (AWKWARD, "y"))
    weight = helper.make_tensor("w" + AWKWARD[::-1], TensorProto.FLOAT, shape, [1.0] * 2000)
    node = helper.make_node("Mul", [x.name, weight.name], ["y"], name=weight.name + "n")
    graph = helper.make_graph([node], "g", [x], [y], [weight])
    path = tmp_path / ("模型" * 30 + STEERING + ".onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    text = steptune(*command, path.name, "--loss", "mse", "--threads", 1).expect().stdout
    assert "模型" in text
    assert_fits(text)


def on_terminal(launcher, *arguments, **env):
    ours, theirs = pty.openpty()
    launcher(*arguments, stdout=theirs, env={"TERM": "xterm", "NO_COLOR": "", **env}).expect()
    os.close(theirs)
    seen = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            seen += chunk
    return seen.decode().replace("\r\n", "\n")


def test_only_a_terminal_that_wants_colour_gets_it(steptune, mpirun, stored):
    willing = {"TERM": "xterm", "NO_COLOR": ""}
    plain = steptune("show", STORED, env=willing).expect().stdout
    coloured = on_terminal(steptune, "show", STORED)
    assert "\x1b[32m  1 checkpoint=block" in coloured
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain
    assert on_terminal(steptune, "show", STORED, NO_COLOR="1") == plain
    assert on_terminal(steptune, "show", STORED, TERM="dumb") == plain
    assert mpirun(1, "show", STORED, env=willing).expect().stdout == plain
    stored(workload=[STEERING] * 3)
    assert "".join(on_terminal(steptune, "show", "run.h5", "--csv").splitlines()).isprintable()


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_the_man_page_has_all_that_help_has(steptune, program):
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", program.with_suffix(".1")]
    page = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    overview = steptune("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = re.findall(r"^  (\w+)", overview, re.MULTILINE)
    assert "tune" in commands
    for command in commands:
        section = re.search(rf"^   steptune {command}\b.*?^ {{0,3}}\S", page.stdout, re.M | re.S)
        options = re.findall(r"^  (?:-., )?(--[\w-]+)", steptune(command, "-h").stdout, re.M)
        assert {*options} - {*section[0].split()} == {"--help", "--version"}
    assert "none, balanced, block, sqrt, solver" in page.stdout


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("ins", "inspect"),
        ("show --par", "show --pareto"),
        ("plan --par", "plan --par"),
        ("plan gp", "plan gpt"),
        ("plan m.o", "plan m.onnx"),
        ("show my", "show my run.h5"),
        ("run gpt:layers=2 --plan my", "run gpt:layers=2 --plan my.json"),
        ("run --plan=my", "run --plan=my.json"),
        ("tune -o my", "tune -o my run.h5"),
        ("run --set checkp\tbl", "run --set checkpoint=block"),
        ("tune --set=checkpoint=none,sq", "tune --set=checkpoint=none,sqrt"),
        ("run --set pruning_pattern=2:", "run --set pruning_pattern=2:4"),
        ("run --optimizer a", "run --optimizer adamw"),
        ("export --to=py", "export --to=pytorch"),
    ],
)
def test_bash_completes(program, tmp_path, typed, completed):
    for name in ("my run.h5", "my.json", "m.onnx", "m.other"):
        (tmp_path / name).touch()
    keys = f'source "$WORDS"; steptune() {{ echo "<$*>"; }}\nsteptune {typed}\t\n'
    env = {"WORDS": program.with_suffix(".bash"), "INPUTRC": os.devnull, "HISTFILE": ""}
    bash = subprocess.run(
        [shutil.which("bash"), "--norc", "-i"],
        input=keys,
        env=env,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
        check=False,
    )
    assert bash.stdout.strip() == f"<{completed}>", bash.stderr
