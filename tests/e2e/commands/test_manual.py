"""The manual's links lead somewhere, and so do the paths to it in code and messages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
CODE_FOLDERS = "benchmarks cmake core harness kernels python results scripts strategies suite*"
CODE_ENDING = re.compile(r"\.(c|h|cuh?|py|ipynb|js|html|sh|sbatch|cmake|ya?ml|toml)")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them. A heading that repeats gets a number."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE):
        words = re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", heading).lower())
        anchor = first = words.replace(" ", "-")
        number = 0
        while anchor in found:
            number += 1
            anchor = f"{first}-{number}"
        found.add(anchor)
    return found


def resolves(link, source, folder):
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if "://" not in link
    ]
    assert len(links) > len(PAGES)
    assert [
        f"{page.relative_to(ROOT)}: {link}"
        for page, link in links
        if not resolves(link, page, page.parent)
    ] == []


def test_every_page_that_the_code_names_exists():
    files = [file for folder in CODE_FOLDERS.split() for file in ROOT.glob(f"{folder}/**/*")]
    named = [
        (file, path)
        for file in [*files, *ROOT.iterdir()]
        if CODE_ENDING.fullmatch(file.suffix)
        for path in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text())
    ]
    assert named
    assert [
        f"{file.relative_to(ROOT)}: {path}"
        for file, path in named
        if not resolves(path, file, ROOT)
    ] == []
