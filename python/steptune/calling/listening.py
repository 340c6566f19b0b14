"""Turns what the job writes into a progress bar, warnings and an exception.

Its standard output has the events of harness/cli/events.h. Its standard error has what the user's
code and the launcher print.
"""

from __future__ import annotations

import collections
import inspect
import json
import sys
import warnings
from typing import Any

from tqdm import TqdmWarning

from steptune import BudgetError, TuneError, TuneWarning

with warnings.catch_warnings():  # Without ipywidgets, the bar of text does as well.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

BUDGET_MISSED = 3  # The program's exit status.
LAST_LINES = 30
BAR = "{desc} |{bar}| {n_fmt} of {total_fmt} [{elapsed}{postfix}]"


def warn(text: str) -> None:
    """At the caller's own line, and also if an earlier call has warned of the same."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "steptune":
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("steptune", 0)
    warnings.warn_explicit(text, TuneWarning, *place)


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Listener:
    def __init__(self, shows_bar: bool, source: str, label: str) -> None:
        """Where the program names `source`, the user reads `label`."""
        self.source, self.label = source, label
        self.bar = tqdm(
            desc="starting", total=1, bar_format=BAR, leave=False, disable=not shows_bar
        )
        self.error: str | None = None
        self.note = ""  # The traceback of an error that follows at once, or else a remark.
        self.smallest_bytes: int | None = None
        self.last_lines: collections.deque[str] = collections.deque(maxlen=LAST_LINES)

    def hear(self, is_output: bool, line: str) -> None:
        value: Any
        try:
            [(kind, value)] = json.loads(line).items() if is_output else [("line", line)]
        except (ValueError, AttributeError):  # A launcher's own words.
            kind, value = "line", line
        if kind == "progress":
            self.show_progress(value)
        elif kind == "warning":
            with tqdm.external_write_mode(sys.stderr):
                warn(value.replace(self.source, self.label))
        elif kind == "note":
            self.show_note()
            self.note = value
        elif kind == "miss":
            self.smallest_bytes = value.get("smallest_bytes")
        elif kind == "error":
            self.error = value.replace(self.source, self.label)
        elif self.error is None:  # What follows an error repeats it, or is the launcher's echo.
            self.last_lines.append(line)
            tqdm.write(line, sys.stderr)

    def show_progress(self, state: dict[str, Any]) -> None:
        """A race cannot know how many rounds will follow, so each stage has the bar to itself."""
        self.show_note()
        left = state["seconds_left"]
        self.bar.total, self.bar.n = max(state["total"], 1), state["done"]
        self.bar.set_description_str(state["activity"], refresh=False)
        self.bar.set_postfix_str("" if left is None else f"about {tqdm.format_interval(left)} left")

    def show_note(self) -> None:
        if self.note:
            tqdm.write(self.note, sys.stderr)
        self.note = ""

    def failure(self, command: str, status: int) -> TuneError:
        if self.error is None:
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            return TuneError("\n".join([f"{command} {how}", *self.last_lines]))
        message = f"{self.error}\n\n{self.note}".rstrip()
        if status != BUDGET_MISSED:
            return TuneError(message)
        missed = BudgetError(message)
        missed.smallest_bytes = self.smallest_bytes
        return missed
