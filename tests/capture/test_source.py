"""Finding a function's source text, and never the text of another version of it."""

import linecache
import os
import runpy
import subprocess
import sys
import types

import numpy as np
import pytest

from jitgrad import explain, grad, jit
from jitgrad.frontend import functions

EDITS = {
    "indentation": ("if x < 0:\n  x = -x\n  x = 2 * x\nreturn x", "if x < 0:\n  x = -x\nx = 2 * x\nreturn x"),
    "a keyword": ("return dict(a=x).get('a', 0)", "return dict(b=x).get('a', 0)"),
    "what a try covers": (
        "try:\n  y = 1\n  y = [][0]\nexcept IndexError:\n  y = 2\nreturn x * y",
        "try:\n  y = 1\nexcept IndexError:\n  y = 2\nelse:\n  y = [][0]\nreturn x * y",
    ),
}


def definition(body):
    return "def f(x):\n" + "".join(f"  {line}\n" for line in body.splitlines())


@pytest.mark.parametrize("before, after", EDITS.values(), ids=EDITS)
def test_an_edit_after_the_import_is_not_taken(before, after, tmp_path, interpreted):
    file = tmp_path / "model.py"
    file.write_text(definition(before))
    f = runpy.run_path(str(file))["f"]
    file.write_text(definition(after))
    assert jit(f)(3.0) == f(3.0)


def test_a_later_process_rewrites_only_a_function_that_has_changed(tmp_path, monkeypatch, interpreted):
    monkeypatch.setenv("JITGRAD_CACHE_DIR", str(tmp_path))
    names, real = [], functions.rewrite
    monkeypatch.setattr(functions, "rewrite", lambda *args: names.append(args[1].co_name) or real(*args))
    for factor, rewritten in ((2, ["f"]), (2, []), (3, ["f"])):
        (file := tmp_path / "model.py").write_text(definition(f"return {factor} * x"))
        for clear in (names.clear, linecache.clearcache, functions._rewritten_code.cache_clear):
            clear()
        assert grad(runpy.run_path(str(file))["f"])(1.0) == factor and names == rewritten


@pytest.fixture
def type_in(monkeypatch):
    """Runs a statement as the plain interactive prompt does, which keeps it only in readline's history."""
    history, namespace = [], {"np": np, "grad": grad}
    readline = types.SimpleNamespace(
        get_current_history_length=history.__len__, get_history_item=lambda number: history[number - 1]
    )
    monkeypatch.setitem(sys.modules, "readline", readline)

    def run(statement):
        history.extend(statement.splitlines())
        exec(compile(statement + "\n", "<stdin>", "single"), namespace)
        return namespace

    return run


def test_a_loop_typed_at_the_prompt_is_rolled(type_in):
    text = (
        "@grad(\n  argnums=0\n)\ndef f(w):\n  s = 0.0\n  for t in range(500):\n    s = s * w + {}\n  return s"
    )
    first = type_in(text.format(1))["f"]
    second = type_in(text.format(2))["f"]
    type_in("x = 1")
    assert np.allclose([first(0.5), second(0.5)], [4, 8])
    assert all(len(explain(f, 0.5).ir.splitlines()) < 50 for f in (first, second))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal")
def test_the_real_prompt_has_source_text(tmp_path):
    if sys.version_info < (3, 13):
        pytest.importorskip("readline")
    typed = (
        "import jitgrad\n"
        "def f(w):\n  for t in range(500):\n    w = w * w + 0.1\n  return w\n\n"
        "exit(40 + (len(jitgrad.explain(f, 0.5).ir.splitlines()) < 50))\n"
    )
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "wb") as screen:
        keys.write(typed.encode())
        environment = os.environ | {"HOME": str(tmp_path), "PYTHON_BASIC_REPL": "1"}
        status = subprocess.call([sys.executable], stdin=screen, stdout=screen, env=environment, timeout=60)
    assert status == 41


def test_an_error_names_the_line_of_a_function_without_source():
    with pytest.raises(TypeError, match=r"^<text>:2: a gradient needs a real scalar"):
        grad(eval(compile("\nlambda x: 2 * x", "<text>", "eval")))(np.ones(2))
