"""The table from library functions to their traced versions."""

from __future__ import annotations

import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jitgrad.support.threads import imported
from jitgrad.tracer.kinds import is_user_class

Function = TypeVar("Function", bound=Callable[..., Any])

TRACED: dict[Any, Callable[..., Any]] = {}
STAND_INS: dict[type, Callable[..., Any]] = {}
# Each may answer any call of library code, or any operator, given `(function, args, kwargs)`.
PLUG_IN_CALLS: list[Callable[[Any, Sequence[Any], dict[str, Any]], Any]] = []


class Verbatim(functools.partial[Any]):
    """A rule that is always called, and gets its arguments just as they are, as that of a builtin does."""


class FromSource(functools.partial[Any]):
    """The rule of a function whose own source is traced."""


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


def replaces(*originals: Any) -> Callable[[Function], Function]:
    """Register the decorated function as a `Verbatim` rule."""

    def register(rule: Function) -> Function:
        TRACED.update(dict.fromkeys(originals, Verbatim(rule)))
        return rule

    return register


def stands_in_for(*classes: type) -> Callable[[Function], Function]:
    """Register how a library object that the function reads, such as a sparse matrix, enters a trace.

    The decorated function gets `(original, read)` and returns what the user's code sees instead.
    `read(name)` gives an attribute of the original: an array as a tracer, anything else under a guard.
    It may return `None` to leave the object as it is.
    """

    def register(build: Function) -> Function:
        STAND_INS.update(dict.fromkeys(classes, build))
        return build

    return register


@functools.cache
def _plug_ins() -> list[tuple[str, str]]:
    """Each module of rules, after the module whose import by the user calls for it."""
    folder = Path(__file__).parents[1] / "libraries"
    return [
        (name if library.name == "scipy" else library.name, f"jitgrad.libraries.{name}")
        for library in pkgutil.iter_modules([str(folder)])
        for name in (f"{library.name}.{x.name}" for x in pkgutil.iter_modules([str(folder / library.name)]))
    ]


_loaded_for = [0]  # how many modules there were then


def load_plug_ins() -> None:
    """Import the rules for each library that the user has imported, or for SciPy, each of its packages."""
    while (count := len(sys.modules)) != _loaded_for[0]:
        imported("numpy.ma")  # NumPy would import it later by itself, which a fork or Ctrl-C could break
        for trigger, name in _plug_ins():
            if sys.modules.get(trigger) is not None:  # `None` blocks an import
                imported(name)
        _loaded_for[0] = count


def _is_registered(function: object) -> bool:
    try:
        return function in TRACED
    except TypeError:  # it cannot be hashed
        return False


def traced_version(function: Any) -> Callable[..., Any] | None:
    """What to call instead of `function`, which may be a bound method or a callable object."""
    if not is_user_class(type(getattr(function, "__self__", function))) and _is_registered(function):
        return TRACED[function]
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is None:
        owner, name = function, "__call__"
    holders = [function.__objclass__] if type(function) is types.MethodWrapperType else type(owner).__mro__
    method = next((vars(cls)[name] for cls in holders if name in vars(cls)), None)
    if not _is_registered(method):
        return None
    rule = TRACED[method]
    return (type(rule) if isinstance(rule, functools.partial) else functools.partial)(rule, owner)


def stand_in_builder(cls: type) -> Callable[..., Any] | None:
    """That of the nearest base, unless a subclass of the user's has behaviour that a stand-in would lack."""
    for base in cls.__mro__:
        if base in STAND_INS:
            return STAND_INS[base]
        members = (x for name, x in vars(base).items() if name not in ("__init__", "__dict__", "__weakref__"))
        if is_user_class(base) and any(hasattr(x, "__get__") for x in members):
            break
    return None
