"""Runs the examples in the docstrings of installed packages under `jit`, and compares with plain runs.

Run `python -m bench.packages.examples [PACKAGE ...]`. An example becomes a function that returns what the
example shows, and whose arguments are the example's float literals, so that they are traced.
"""

import argparse
import ast
import collections
import contextlib
import doctest
import importlib.util
import io
import numbers
import runpy
import signal
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jitgrad
from bench.packages.__main__ import PATIENCE, OutOfTime, give_up

PACKAGES = (
    *("chemicals", "colour", "control", "fluids", "ht", "iapws", "numpy_financial", "pymeeus"),
    *("skimage", "transforms3d"),
)
_OUTSIDE = ("plot", "plt", "open(", "data.", "read", "write", "save", "load", "http", "time", "*\n")


class Literals(ast.NodeTransformer):
    """Takes the float literals out of a tree, and leaves `given[k]` in their places."""

    def __init__(self) -> None:
        self.values: list[float] = []

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if type(node.value) is not float:
            return node
        self.values.append(node.value)
        return ast.parse(f"given[{len(self.values) - 1}]", mode="eval").body


def docstrings(package: str) -> Iterator[tuple[str, str, str]]:
    """The module, the name and the code of each example that has floats, and no use for files or a screen."""
    root = Path(importlib.util.find_spec(package).origin).parent
    for path in sorted(root.rglob("*.py")):
        if "tests" in path.parts or ">>>" not in (text := path.read_text(errors="replace")):
            continue
        module = ".".join((package, *path.relative_to(root).with_suffix("").parts)).removesuffix(".__init__")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                with contextlib.suppress(ValueError, SyntaxError):
                    steps = doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")
                    code = "".join(x.source for x in steps if x.exc_msg is None)
                    (literals := Literals()).visit(ast.parse(code))
                    if literals.values and not any(word in code for word in (*_OUTSIDE, "rand")):
                        yield module, node.name, code


def as_function(module: str, code: str, path: Path) -> tuple[Any, list[float]]:
    literals, imports, lines = Literals(), [], []
    for statement in literals.visit(ast.parse(code)).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports.append(ast.unparse(statement))
        else:
            is_shown = isinstance(statement, ast.Expr)
            lines += ("shown.append({})" if is_shown else "{}").format(ast.unparse(statement)).splitlines()
    body = "".join(f"\n    {line}" for line in ("shown = []", *lines, "return shown"))
    path.write_text("\n".join([*imports, f"def example(given):{body}\n"]))
    package = importlib.import_module(module.partition(".")[0])
    names = {"np": np, "ct": package} | vars(package) | vars(importlib.import_module(module))
    return runpy.run_path(str(path), names)["example"], literals.values


def is_same(got: Any, want: Any, depth: int = 4) -> bool:
    if type(got) is not type(want):
        return False
    if isinstance(want, dict):
        return list(got) == list(want) and is_same(list(got.values()), list(want.values()), depth)
    if isinstance(want, list | tuple) or (isinstance(want, np.ndarray) and want.dtype == object):
        return len(got) == len(want) and all(is_same(a, b, depth) for a, b in zip(got, want, strict=True))
    if isinstance(want, numbers.Number | np.ndarray) and np.asarray(want).dtype.kind in "biufc":
        is_alike = np.shape(got) == np.shape(want) and np.asarray(got).dtype == np.asarray(want).dtype
        return is_alike and np.allclose(got, want, rtol=1e-7, atol=1e-12, equal_nan=True)
    if hasattr(want, "__dict__") and not callable(want):
        return not depth or is_same(vars(got), vars(want), depth - 1)
    return callable(want) or repr(got) == repr(want) or " at 0x" in repr(want)


def verdict(module: str, code: str, path: Path, shows_errors: bool) -> tuple[str, str] | None:
    try:
        example, given = as_function(module, code, path)
        want = example(given)
        if not is_same(example(given), want):
            return None
    except Exception:
        return None  # it does not run, or not alone
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        compiled = jitgrad.jit(example)
        results = [compiled(given), compiled(given)]
        return ("same", "") if is_same(results, [want, want]) else ("WRONG", f"{results} for {want}")
    except (Exception, OutOfTime) as error:
        if shows_errors:
            traceback.print_exc()
        return "refused" if isinstance(error, jitgrad.TraceError) else "failed", repr(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    parser.add_argument("--most", type=int, default=20, help="examples of a package, evenly spread")
    parser.add_argument("--names", nargs="*", help="take only the examples of these functions")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for package in options.packages:
            found = [x for x in docstrings(package) if not options.names or x[1] in options.names]
            counts: collections.Counter[str] = collections.Counter()
            for k, (module, name, code) in enumerate(found[:: len(found) // options.most + 1]):
                with contextlib.redirect_stdout(io.StringIO()):
                    result = verdict(module, code, Path(folder, f"{package}_{k}.py"), bool(options.names))
                if result is not None:
                    counts[result[0]] += 1
                    if result[0] != "same":
                        print(f"{module}.{name}: {result[0]}, {result[1][:400]}", flush=True)
            print(f"{package}:", ", ".join(f"{n} {word}" for word, n in counts.items()), flush=True)


if __name__ == "__main__":
    main()
