"""Reads the manual's pages. As a script, runs the snippets of one in the current folder."""

import contextlib
import importlib.util
import io
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import emulation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Packages outside the `test` extra, by the import that needs them. Any other missing one is a failure.
OPTIONAL = {"import torch": "torch", "import jax": "jax", "import distributed": "mpi4py"}


class Snippet(NamedTuple):
    line: int
    code: str
    output: str | None  # the `text` block that comes straight after it

    @property
    def missing(self):
        return {
            name for use, name in OPTIONAL.items() if use in self.code and not importlib.util.find_spec(name)
        }


def snippets(page):
    text = page.read_text("utf-8")
    found = re.finditer(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", text, re.M | re.S)
    return [Snippet(text.count("\n", 0, x.start()) + 1, *x.groups()) for x in found]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Where each relative link or image leads, as a path and an anchor. Either may be empty."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def run(page):
    namespace = {"__name__": "__main__"}
    for snippet in snippets(page):
        if snippet.missing:
            continue
        if re.search("cupy|cuda", snippet.code):
            emulation.enable()
        file = Path(f"line_{snippet.line}", "model.py")  # the tracer reads a function's source from its file
        file.parent.mkdir()
        file.write_text(snippet.code, "utf-8")
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(snippet.code, file, "exec"), namespace)
        printed = stream.getvalue().replace(f"{file.parent}{os.sep}", "")
        assert snippet.output in (None, printed), f"{page.name}:{snippet.line} printed:\n{printed}"


if __name__ == "__main__":
    run(Path(sys.argv[1]))
