"""Types the tutorial's commands into a shell in an empty folder, and times each.

The packages and the model are downloaded first. Exits with 1 if it all takes five minutes or more.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import huggingface_hub

import tutorial_page
from common import ROOT, print_table

MODEL, MODEL_FILES = "distilbert/distilgpt2", ["*.json", "merges.txt", "model.safetensors"]
MOST_SECONDS = 300


def download(wheel: Path, folder: Path) -> dict[str, str]:
    """Returns the variables of a shell that needs no network."""
    huggingface_hub.snapshot_download(MODEL, allow_patterns=MODEL_FILES)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
    subprocess.run([*pip, f"{wheel}[transformers]", "peft"], check=True)
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return own | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "HF_HUB_OFFLINE": "1"}


def seconds_of_commands(folder: Path, variables: dict[str, str]) -> dict[str, float]:
    page = tutorial_page.PAGE.read_text()
    (folder / "train.py").write_text(tutorial_page.script(page))
    seconds, activation = {}, ""
    for command in tutorial_page.commands(page):
        if command.startswith(". "):  # Each command has a shell of its own.
            activation = f"{command}; "
            continue
        print("$", command, file=sys.stderr)
        start, line = time.monotonic(), ["bash", "-c", activation + command]
        done = subprocess.run(line, cwd=folder, env=variables, stdout=sys.stderr, check=False)
        seconds[command] = time.monotonic() - start
        if bool(done.returncode) != (command == tutorial_page.FAILING):
            sys.exit(f"{command}: exit status {done.returncode}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, help="default: one that scripts/wheel.sh builds")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:  # /tmp may be held in memory.
        folder = Path(name)
        if args.wheel:
            shutil.copy(args.wheel, folder)
        else:
            subprocess.run([ROOT / "scripts/wheel.sh", folder], stdout=sys.stderr, check=True)
        (wheel,) = folder.glob("*.whl")
        seconds = seconds_of_commands(folder, download(wheel, folder / "downloads"))
    total = sum(seconds.values())
    rows = [[f"`{command}`", f"{each:.0f}"] for command, each in seconds.items()]
    print_table([["Command", "Seconds"], *rows, ["In all", f"{total:.0f}"]])
    if total >= MOST_SECONDS:
        sys.exit(f"the tutorial takes {MOST_SECONDS} s or more")


if __name__ == "__main__":
    main()
