"""What docs/tutorial.md has its reader save and type, for its test and its benchmark."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
FAILING = "python train.py"  # It is meant to run out of memory.


def script(page: str) -> str:
    (found,) = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return str(found)


def commands(page: str) -> list[str]:
    return re.findall(r"^\$ (.*)", page, re.MULTILINE)
