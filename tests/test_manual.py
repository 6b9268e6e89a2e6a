"""The manual's snippets run and print what it shows, its links lead somewhere, and its API page is whole."""

import ast
import re
import subprocess
import sys

import manual
import pytest
from manual import PAGES, ROOT


def name_of(page):
    return page.stem


def run(page, folder):
    # A process of its own, since snippets start MPI and register primitives.
    command = [sys.executable, "-W", "error::UserWarning", manual.__file__, page]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("page", [page for page in PAGES if manual.snippets(page)], ids=name_of)
def test_snippets_run(page, tmp_path):
    result = run(page, tmp_path)
    assert result.returncode == 0, result.stderr
    if missing := set().union(*(snippet.missing for snippet in manual.snippets(page))):
        pytest.skip(f"all ran but those that need {', '.join(missing)}")


def test_a_wrong_output_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```python\nprint(x)\n```\n\n```text\n2\n```\n")
    assert "page.md:5 printed:\n1" in run(page, tmp_path).stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_snippet_is_overlooked(page):
    assert len(re.findall(r"```py", page.read_text("utf-8"), re.I)) == len(manual.snippets(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for path, anchor in manual.links(page):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in manual.anchors(target)


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {ROOT / path for path, _ in manual.links(PAGES[0])}


@pytest.mark.parametrize("module", ["__init__", "random", "losses", "optim/__init__", "distributed"])
def test_every_public_name_is_on_the_api_page(module):
    tree = ast.parse((ROOT / "jitgrad" / f"{module}.py").read_text("utf-8"))  # an import would start MPI
    (names,) = (x.value for x in tree.body if ast.unparse(x).startswith("__all__ ="))
    listed = re.findall(r"`(?:(\w+)\.)?(\w*)", manual.prose(ROOT / "docs" / "api.md"))
    assert set(ast.literal_eval(names)) <= {name for pair in listed for name in pair}
