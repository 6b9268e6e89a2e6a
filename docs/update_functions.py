"""Rewrites the table in `functions.md` from the registry of traced functions."""

from __future__ import annotations

import importlib.util
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jitgrad import libraries
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.tracer.registry import STAND_INS, TRACED, FromSource, Verbatim, load_plug_ins, traced_version

PAGE = Path(__file__).with_name("functions.md")
MARKER = "<!-- The rest of this page is written by update_functions.py. -->\n"

_SERIES = ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e", "polyutils")
_INNER = ("blas", "lapack", "linalg", "csgraph", "distance", "windows", "transform")
_NUMPY = [
    *("numpy", "numpy.ndarray", "numpy.ufunc", "numpy.linalg", "numpy.fft", "numpy.emath"),
    *("numpy.lib.stride_tricks", "numpy.polynomial", *(f"numpy.polynomial.{name}" for name in _SERIES)),
]


def _scipy_namespaces() -> list[str]:
    """The SciPy packages that have a family of traced functions, each with its public submodules."""
    families = pkgutil.iter_modules([str(Path(libraries.__file__).parent / "scipy")])
    packages = [f"scipy.{family.name}" for family in families]
    names = []
    for name in filter(importlib.util.find_spec, packages):
        package = importlib.import_module(name)
        inner = (x for x in _INNER if hasattr(package, "__path__"))
        names += [name, *filter(importlib.util.find_spec, (f"{name}.{x}" for x in inner))]
    return [*names, "scipy.spatial.transform.Rotation"]


def _traced(value: Any) -> Any:
    """The traced version of a function, an attribute, a class or an indexable object such as `np.r_`."""
    if type(traced_version(value)) is Verbatim:
        return None
    if isinstance(value, np.ufunc):
        is_primitive = value.__name__.replace("greater", "less") in ELEMENTWISE
        return value if value in TRACED or is_primitive else None
    if inspect.isclass(value) and (
        issubclass(value, tuple(STAND_INS)) or vars(value).get("__call__") in TRACED
    ):
        return TRACED.get(value) or TRACED.get(vars(value).get("__call__")) or value
    return traced_version(value) or (
        None if callable(value) else TRACED.get(getattr(type(value), "__getitem__", None))
    )


def _public(namespace: Any) -> Iterator[tuple[str, Any]]:
    is_fortran = getattr(namespace, "__name__", "").endswith(
        ("blas", "lapack")
    )  # whose `__all__` leaves the routines out
    names = None if is_fortran else getattr(namespace, "__all__", None)
    for name in sorted(names or dir(namespace), key=str.lower):
        if not name.startswith("_") and (value := getattr(namespace, name, None)) is not None:
            yield name, value


def _family(traced: Any) -> str:
    if isinstance(traced, np.ufunc):
        return "ufuncs"
    if type(traced) is FromSource:
        return "from source"
    return getattr(traced, "func", traced).__module__.rpartition(".")[2].replace("_", " ")


def _listed(names: list[str]) -> str:
    return " ".join(f"`{name}`" for name in names)


def _rows(path: str) -> Iterator[tuple[str, str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    by_methods: dict[str, list[str]] = defaultdict(list)
    for name, value in _public(pkgutil.resolve_name(path)):
        if (traced := _traced(value)) is not None:
            is_told_apart = path == "numpy" or type(traced) is FromSource
            groups[f" ({_family(traced)})" if is_told_apart else ""].append(name)
        if type(value).__module__.startswith("scipy.stats"):
            methods = [method for method, x in _public(value) if inspect.ismethod(x) and traced_version(x)]
            by_methods[_listed(methods)].append(name)
    for family in sorted(groups):
        yield f"`{path}`{family}", _listed(groups[family])
    for shared, names in by_methods.items():
        if shared:
            yield f"`{path}`", f"{_listed(names)}, with the methods {shared}"


def page() -> str:
    """The page as it should be."""
    paths = [*_NUMPY, *_scipy_namespaces()]
    load_plug_ins()
    rows = "".join(f"| {place} | {names} |\n" for path in paths for place, names in _rows(path))
    return f"{PAGE.read_text().partition(MARKER)[0]}{MARKER}\n| Namespace | Names |\n|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page())
