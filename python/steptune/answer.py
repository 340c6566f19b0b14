"""The program's answer, with its next steps put as Python, as text and as HTML."""

from __future__ import annotations

import base64
import html
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COLUMNS = 80
PLAN_FILE = '"plan.json"'  # Where the program's lines of Python have the plan.


@dataclass(frozen=True)
class Step:
    purpose: str
    code: str


@dataclass(frozen=True)
class Section:
    """Of one workload and budget."""

    heading: str
    sentences: list[str]
    steps: list[Step]


class Answer:
    def __init__(self, shown: dict[str, Any], path: Path) -> None:
        """`shown` is what `steptune show --json` prints."""
        self.sections = [
            Section(
                f"{_printable(each['workload'])}, budget {_size(each['budget_bytes'])}",
                each["sentences"],
                _steps(each["next"], path),
            )
            for each in shown["answers"]
        ] or [Section(str(path), ["This run has no trials."], [])]

    def text(self) -> str:
        paragraphs = []
        for section in self.sections:
            paragraphs.append("\n".join(map(_wrap, [section.heading, *section.sentences])))
            paragraphs += [
                f"{_wrap(step.purpose)}\n{textwrap.indent(step.code, '  ')}".rstrip()
                for step in section.steps
            ]
        return "\n\n".join(paragraphs)

    def html(self, png: bytes) -> str:
        parts = []
        for section in self.sections:
            sentences = "<br>".join(map(html.escape, section.sentences))
            parts.append(f"<p><strong>{html.escape(section.heading)}</strong><br>{sentences}</p>")
            for step in section.steps:
                parts.append(f"<p>{html.escape(step.purpose)}</p>")
                if step.code:
                    parts.append(f"<pre><code>{html.escape(step.code)}</code></pre>")
        source = "data:image/png;base64," + base64.b64encode(png).decode()
        parts.append(f'<img alt="Time against memory" src="{source}">')
        # Between dollars, a notebook would see a formula. These classes are MathJax's, 2 and 3.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _wrap(text: str) -> str:
    return textwrap.fill(text, COLUMNS, break_long_words=False, break_on_hyphens=False)


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 6)
    return f"{count / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'][power]}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text)


def _steps(listed: list[dict[str, Any]], path: Path) -> list[Step]:
    """A script that loads the plan's file is followed by the command that exports it. In Python one
    line takes the place of that."""
    steps, rest = [], iter(listed)
    for step in rest:
        script = step["script"] or ""
        if PLAN_FILE in script:
            export = next(rest)["commands"][0]
            _, chooses, trial = export.rpartition("--to pytorch --trial ")
            choice = f"trial={int(trial.split()[0])}" if chooses else ""
            loading = f"plan = steptune.load({str(path)!r}).pytorch_plan({choice})"
            script = f"{loading}\n{script.replace(PLAN_FILE, 'plan')}"
        steps.append(Step(step["purpose"], "\n".join(filter(None, [script, *step["commands"]]))))
    return steps
