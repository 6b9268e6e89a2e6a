"""The table from library functions to their traced versions."""

from __future__ import annotations

import functools
import pkgutil
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from jitgrad.support.threads import imported

Function = TypeVar("Function", bound=Callable[..., Any])

TRACED: dict[Any, Callable[..., Any]] = {}
STAND_INS: dict[type, Callable[..., Any]] = {}
# Each may answer a call before its rule does, given `(original, rule, args, kwargs)`.
INTERCEPTORS: list[Callable[..., Any]] = []


def implements(*originals: Any) -> Callable[[Function], Function]:
    """Register the decorated function as the traced version of each of `originals`.

    - A function, such as `np.sum`: it gets the user's arguments as they are.
    - A method or attribute, such as `np.ndarray.sum` or `np.ndarray.T`: it gets the object first.
    - A method of one object (`np.add.reduce`, `stats.norm.pdf`), or of all (`np.ufunc.reduce`, which gets
      the ufunc first). The former wins.
    - A ufunc: it gets tracers of its loop's dtypes, not yet broadcast, and never `out`, `where`, `dtype`
      or `casting`. It may return `NotImplemented` to leave a case to the primitive of the same name.

    A keyword that the traced version does not name is refused.
    """

    def register(traced: Function) -> Function:
        TRACED.update(dict.fromkeys(originals, traced))
        return traced

    return register


def stands_in_for(*classes: type) -> Callable[[Function], Function]:
    """Register how a library object that the function reads, such as a sparse matrix, enters a trace.

    The decorated function gets `(original, read)` and returns what the user's code sees instead.
    `read(name)` gives an attribute of the original: an array as a tracer, anything else under a guard.
    """

    def register(build: Function) -> Function:
        STAND_INS.update(dict.fromkeys(classes, build))
        return build

    return register


@functools.cache
def _families(library: str) -> list[str]:
    return [
        module.name
        for module in pkgutil.iter_modules([str(Path(__file__).parents[1] / "libraries" / library)])
    ]


def load_plug_ins() -> None:
    """Import what all traces use, and the rules for each `scipy.NAME` that the user imported."""
    imported("numpy.ma")  # NumPy would import it later by itself, which a fork or Ctrl-C could break
    wanted = [f"libraries.numpy.{name}" for name in _families("numpy")]
    wanted += [f"libraries.scipy.{name}" for name in _families("scipy") if f"scipy.{name}" in sys.modules]
    for name in wanted:
        imported(f"jitgrad.{name}")


def traced_version(function: Any) -> Callable[..., Any] | None:
    """What to call instead of `function`, which may be a bound method or a callable object."""
    if isinstance(function, Hashable) and function in TRACED:
        return TRACED[function]
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is None:
        owner, name = function, "__call__"
    method = next((vars(cls)[name] for cls in type(owner).__mro__ if name in vars(cls)), None)
    return functools.partial(TRACED[method], owner) if method in TRACED else None


def stand_in_builder(cls: type) -> Callable[..., Any] | None:
    return next((STAND_INS[base] for base in cls.__mro__ if base in STAND_INS), None)
