"""The command line itself: help, usage errors, and standard output."""

import re
from pathlib import Path

import pytest
from conftest import ROOT

TINY = "gpt:layers=2,width=16,heads=2,seq=8,batch=2,vocab=32"


def listed_commands(steptune):
    section = steptune("--help").expect().stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", section, re.MULTILINE)


def test_version_is_one_line(steptune):
    assert re.fullmatch(r"steptune \d+\.\d+\.\d+\n", steptune("--version").expect().stdout)


def test_every_command_has_help_within_80_columns(steptune):
    commands = listed_commands(steptune)
    assert {"inspect", "plan", "run"} <= set(commands)
    for command in commands:
        text = steptune(command, "--help").expect().stdout
        assert text.startswith(f"Usage: steptune {command} ")
        assert max(map(len, text.splitlines())) <= 80
        assert steptune("help", command).expect().stdout == text


def test_the_manual_has_every_option(steptune):
    manual = (ROOT / "docs/reference/usage.md").read_text()
    for command in listed_commands(steptune):
        for option in re.findall(r"--[a-z-]+", steptune(command, "--help").expect().stdout):
            assert option in manual


def test_help_wins_over_mistakes_and_lists_only_what_the_command_takes(steptune):
    text = steptune("plan", "--nonsense", "-h").expect().stdout
    assert "--budget" in text
    assert "checkpoint" in text
    assert "--steps" not in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "steptune --help"),
        ("--json", "expected a command"),
        ("inspcet mlp", 'did you mean "inspect"'),
        ("internal-runner", "only for steptune itself"),
        ("run", "needs a MODEL"),
        ("run mlp gpt", "takes one MODEL"),
        ("run mlp --bugdet 1GB", "did you mean --budget"),
        ("run mlp -x", "unknown option -x"),
        ("plan mlp -optimizer sgd", "did you mean --optimizer"),
        ("plan mlp --steps 3", "plan does not take --steps"),
        ("run mlp --steps", "--steps needs a value"),
        ("run mlp --steps --json", "--steps needs a value"),
        ("run mlp --data=", "--data needs a value"),
        ("run mlp --json=yes", "takes no value"),
        ("run mlp --steps 0", "--steps"),
        ("run mlp --warmup -1", "--warmup"),
        ("run mlp --threads many", "--threads"),
        ("run mlp --lr nan", "--lr"),
        ("run mlp --lr -1", "negative"),
        ("run mlp --budget 0", "--budget"),
        ("run mlp --budget -5%", "percentage"),
        ("run mlp --budget 5%x", "--budget"),
        ("run mlp --device abacus", "abacus"),
        ("run mlp --optimizer adam", 'did you mean "adamw"'),
        ("run mlp --set chekpoint=block", 'did you mean "checkpoint"'),
        ("run mlp --set checkpoint=none,block", "checkpoint"),
        ("run mlp --set checkpoint=none --plan p.json", "cannot go with --set"),
        ("run -- --odd.onnx", "--odd.onnx"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(steptune, arguments, words):
    result = steptune(*arguments.split()).expect(2)
    assert result.stdout == ""
    assert result.stderr.startswith("steptune: ")
    assert result.stderr.count("\n") == 1
    assert words in result.stderr


def test_values_may_be_joined_or_apart_and_come_before_the_model(steptune):
    joined = steptune("plan", "--budget=1GiB", "--set=checkpoint=block", "--json", TINY).json()
    apart = steptune("plan", TINY, "--budget", "1GiB", "--set", "checkpoint=block", "--json").json()
    for plan in joined, apart:
        assert (plan["budget_bytes"], plan["candidate"]["checkpoint"]) == (2**30, "block")


@pytest.mark.parametrize("arguments", [["--version"], ["plan", TINY, "--json"]])
def test_a_failed_write_to_standard_output_is_an_error(steptune, arguments):
    with Path("/dev/full").open("w") as full:
        assert "standard output" in steptune(*arguments, stdout=full).expect(1).stderr


def test_under_mpirun_a_usage_error_is_printed_once(mpirun):
    assert mpirun(3, "run", "mlp", "--bugdet", "1").expect(2).stderr.count("unknown option") == 1


def test_under_mpirun_a_command_without_ranks_is_done_once(mpirun):
    assert mpirun(2, "plan", TINY, "--json").json()["nodes"] > 0
