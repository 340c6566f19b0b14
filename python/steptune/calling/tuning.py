"""One call of `steptune.tune`, from the user's function to the results."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from steptune import TuneError, commands, program
from steptune.results import Run

from .job import Job
from .launching import check_alone
from .listening import Listener, is_watched, warn
from .outputs import choose_output, is_taken
from .running import function_in_running_file


def search(
    setup: Callable[[], object] | str,
    launcher: Sequence[str],
    given_output: str | os.PathLike[str] | None,
    options: Mapping[str, object],
    progress: bool | None,
) -> Run:
    check_alone()
    start = [*launcher, str(program.find()), "tune", "--from-python"]
    output = choose_output(given_output, bool(options["resume"]), bool(options["force"]))
    if given_output is not None and output != Path(given_output):
        warn(f"{given_output} exists, so these results go to {output}; force=True overwrites it")
    environment = commands.environment()
    if (python := options.get("python")) is None:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    elif not isinstance(setup, str):
        raise TuneError('a function runs in this interpreter; for another, give "FILE:FUNCTION"')
    with _source_of(setup, output, python is None) as (source, label):
        own = {"torch": source, "python": python or program.interpreter(), "output": output}
        command = [*start, *commands.options_of({**options, **own})]
        listener = Listener(is_watched() if progress is None else progress, source, label)
        try:
            _run(command, environment, listener)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_say_stopped(output)) from None
    run = Run(output)
    run.answer()  # It keeps its answer, whatever becomes of the file.
    return run


@contextmanager
def _source_of(setup: object, output: Path, may_pack: bool) -> Iterator[tuple[str, str]]:
    """The value of --torch, and what the caller knows it as."""
    if isinstance(setup, str | os.PathLike):
        source = os.fsdecode(setup)
        if not may_pack or (setup := function_in_running_file(source)) is None:
            yield source, source
            return
    from .packing import name_of, pack  # Only this needs PyTorch.

    try:  # Beside the results, since ranks on other hosts cannot see our /tmp.
        folder = tempfile.TemporaryDirectory(prefix="steptune-setup-", dir=output.parent)
    except OSError as error:
        raise TuneError(f"{output}: cannot write to its folder: {error.strerror}") from None
    with folder:
        yield pack(setup, Path(folder.name)), name_of(setup)


def _run(command: Sequence[str], environment: Mapping[str, str], listener: Listener) -> None:
    with listener.bar:
        job = Job(command, environment)
        try:
            for is_output, line in job.lines():
                listener.hear(is_output, line)
        finally:
            job.end()
    if job.process.returncode != 0:
        raise listener.failure(Path(command[0]).name, job.process.returncode)
    listener.show_note()


def _say_stopped(output: Path) -> str:
    if not is_taken(output):
        return "the search was stopped before any trial had run"
    return (
        "the search was stopped, and its trials are kept; to go on, call steptune.tune again with "
        f"output={str(output)!r} and resume=True"
    )
