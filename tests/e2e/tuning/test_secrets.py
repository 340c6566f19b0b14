"""What a runner's command or environment holds in secret stays out of what people pass around."""

import json
import shlex
import sys
import urllib.parse

import h5py
import numpy_runner
import pytest
from test_runners import BRIEF, faults

SECRET = "made_up_0123456789"
RUNNER = [sys.executable, numpy_runner.__file__]


def tune(words, *more):
    return ("tune", "--runner", shlex.join(words), "-o", "run.h5", *BRIEF, *more)


def passed_around(steptune):
    steptune("report", "run.h5", "-o", "report.html").expect()
    files = b"".join(path.read_bytes() for path in steptune.folder.iterdir())
    return files.decode("latin-1")


@pytest.mark.parametrize(
    "words",
    [
        ["env", f"HUB_TOKEN={SECRET}", *RUNNER],
        ["env", f"ANY_NAME={SECRET}", *RUNNER],
        [*RUNNER, "--api-key", SECRET],
        [*RUNNER, f"-p{SECRET}"],
        [*RUNNER, SECRET],
        [*RUNNER, f"--from=https://me:{SECRET}@example.org/a"],
        ["sh", "-c", f"export K={SECRET}; exec {shlex.join(RUNNER)}"],
    ],
    ids=range(7),
)
def test_a_command_is_stored_without_them(steptune, words):
    steptune(*tune(words), env=faults()).expect()
    assert SECRET not in passed_around(steptune)


def test_the_stored_command_still_shows_what_ran(steptune, tmp_path):
    words = ["env", f"HUB_TOKEN={SECRET}", *RUNNER, "--layers", "8", "--pin", "1234"]
    steptune("tune", f"--runner={shlex.join(words)}", "-o", "run.h5", *BRIEF).expect()
    with h5py.File(tmp_path / "run.h5") as file:
        stored = json.loads(file.attrs["settings"])["runner_command"]
        assert f"--runner={stored}" in shlex.split(file.attrs["command"])
    assert shlex.split(stored) == ["env", "HUB_TOKEN=***", *RUNNER, "--layers", "8", "--pin", "***"]


@pytest.mark.parametrize("source", ["command", "environment", "model"])
def test_a_runners_messages_are_stored_without_them(steptune, source):
    error = {"error": {"status": 1, "message": f"401 for {SECRET}, sorry"}}
    env = faults(block=error, sqrt={"declined": f"no access with {SECRET}"})
    env |= {"WANDB_API_KEY": SECRET} if source == "environment" else {}
    words = [*RUNNER, f"--token={SECRET}"] if source == "command" else RUNNER
    model = [f"https://me:{SECRET}@example.org/net"] if source == "model" else []
    steptune(*tune(words, *model), env=env).expect()
    stored = passed_around(steptune)
    assert SECRET not in stored
    assert "401 for ***, sorry" in stored


KEY = "madeUp0/withSlash+AndPlus"


@pytest.mark.parametrize(
    ("words", "environment", "quoted"),
    [
        (["-k", KEY], {}, KEY),
        (["-p", "madeup"], {}, "madeup"),
        ([], {"STORE": KEY}, KEY),
        ([], {"API_KEY": KEY}, urllib.parse.quote(KEY, safe="")),
        ([], {"HOOK": f"https://example.org/services/{SECRET}"}, SECRET),
        ([], {"HF": "hf_madeUpOfLettersAloneAsTheseAre"}, "hf_madeUpOfLettersAloneAsTheseAre"),
    ],
    ids=range(6),
)
def test_secrets_without_a_telling_name_are_hidden_too(steptune, words, environment, quoted):
    env = faults(block={"error": {"status": 1, "message": "401 for @, sorry"}})
    env = {name: text.replace("@", quoted) for name, text in env.items()} | environment
    steptune(*tune([*RUNNER, *words]), env=env).expect()
    assert "401 for ***, sorry" in passed_around(steptune)


def test_a_signed_address_is_stored_without_its_signature(steptune):
    steptune(*tune(RUNNER, f"https://example.org/net?v=2&sig={SECRET}")).expect()
    assert SECRET not in passed_around(steptune)


def test_a_padding_token_is_no_secret_that_may_change(steptune):
    steptune(*tune([*RUNNER, "--pad-token", "eos"], "--resume")).expect()
    steptune(*tune([*RUNNER, "--pad-token", "pad"], "--resume")).expect(2)


def test_a_run_resumes_with_a_new_token_but_no_other_change(steptune):
    def resume(token, size):
        return steptune(*tune([*RUNNER, "--token", token, "--size", size], "--resume"))

    resume(SECRET, "small").expect()
    resume("renewed_9876543210", "small").expect()
    assert "the runner's command differs" in resume(SECRET, "large").expect(2).stderr


def test_the_report_leaves_out_a_command_that_was_stored_as_typed(steptune, tmp_path):
    steptune(*tune(RUNNER)).expect()
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        settings = json.loads(file.attrs["settings"])
        del settings["runner_digest"]
        settings["runner_command"] = f"env HUB_TOKEN={SECRET} python3 runner.py"
        file.attrs["settings"] = json.dumps(settings)
        file.attrs["command"] = f"steptune tune --runner '{settings['runner_command']}'"
    steptune("report", "run.h5", "-o", "report.html").expect()
    assert SECRET not in (tmp_path / "report.html").read_text()


def test_a_plans_description_is_stored_without_them(steptune):
    env = faults(description=f"streams from {SECRET}") | {"HUB_TOKEN": SECRET}
    assert "streams from ***" in steptune(*tune(RUNNER), env=env).expect().stdout
    assert SECRET not in passed_around(steptune)
