"""Which compiled functions keep no state, and which operands may hide some."""

from __future__ import annotations

import abc
import builtins
import datetime
import itertools
import os
import random
import sys
import threading
import time
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import is_among, nested_leaves
from jitgrad.tracer.kinds import (
    class_module,
    is_array,
    is_atom,
    is_bound_method,
    is_library_constant,
    is_user_class,
    is_user_function,
    top_package,
)
from jitgrad.tracer.provenance import is_installed_file
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import current_trace

# These need plain numbers.
NUMERICAL_PACKAGES = {
    "numpy", "scipy", "pandas", "math", "cmath", "fractions", "decimal", "statistics", "datetime",
}  # fmt: skip
# These only arrange their arguments, or reach them through operators, so they take tracers as they are.
STRUCTURAL_PACKAGES = {
    "builtins", "operator", "itertools", "functools", "collections", "copy", "copyreg", "dataclasses",
    "typing",
    "abc", "numbers", "bisect", "heapq", "string", "re", "enum", "types", "optree", "inspect", "textwrap",
}  # fmt: skip
# The code of those packages also calls into these, to look after itself.
_HOUSEKEEPING = {"sys", "thread", "contextvars", "weakref", "warnings", "struct", "sre", "unicodedata", "ast"}
_STATELESS_PACKAGES = NUMERICAL_PACKAGES | STRUCTURAL_PACKAGES
# The compiled functions of those packages that reach files, the terminal, or settings of the process.
_STATEFUL = (
    type.__subclasses__,
    abc.ABCMeta.register,
    vars(abc)["_abc_register"],
    builtins.input,
    builtins.breakpoint,
    np.fromfile,
    np.ndarray.tofile,
    np.ndarray.dump,
    np.get_printoptions,
    np.set_printoptions,
    np.seterrcall,
    np.setbufsize,
)
_STATEFUL_MODULES = ("scipy.io", "numpy.ctypeslib", "pandas.io", "pandas._config")
_NOW = ("now", "today", "utcnow")
# These change nothing, but their answers may change: with the clock, the files, the locale or the time zone.
_QUERIES = (
    *(time.time, time.perf_counter, time.monotonic, time.process_time, os.getpid, os.getcwd, os.cpu_count),
    *(os.path.exists, os.path.isfile, os.path.isdir, os.path.abspath, os.path.realpath),
    *(sys.getrecursionlimit, threading.get_ident, time.strftime, time.ctime, np.get_printoptions),
)
_QUERIES_OF_DATES = ("timestamp", "fromtimestamp", "astimezone", "strftime", "strptime", "__format__")
_CONVERSIONS = {
    "json.dumps", "json.loads", "ast.literal_eval", "pathlib.Path", "pathlib.PurePath", "struct.pack",
    "struct.unpack", "zlib.crc32", "io.text_encoding", "unicodedata.normalize",
}  # fmt: skip
_BUILTIN_CLASSES = {x for module in (builtins, types) for x in vars(module).values() if isinstance(x, type)}
_FORTRAN = ("scipy.linalg._fblas", "scipy.linalg._flapack")


def package_of(function: Any) -> str:
    return top_package(module_of(function)).lstrip("_")


def _module_of_class(cls: type) -> str:
    """An extension's class that names no module passes for a builtin."""
    is_pythons = cls in _BUILTIN_CLASSES or cls.__name__.endswith(("iterator", "_keys", "_values", "_items"))
    return class_module(cls) if is_pythons or class_module(cls) != "builtins" else "an extension"


def module_of(function: Any) -> str:
    """Where a function is defined; for a method, where the library's class that it came from is."""
    if isinstance(function, types.ModuleType):
        return function.__name__
    if type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
        return module_of(function.__func__)
    if type(function) is types.MethodWrapperType and function.__objclass__ is not object:
        return _module_of_class(function.__objclass__)
    if is_bound_method(function):
        owner, name = function.__self__, function.__name__
        classes = [*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__]
        holders = (x for x in classes if name in vars(x) and not is_user_class(x))
        holder = next(holders, type(owner))
        return _module_of_class(
            type(owner) if holder is object and not is_user_class(type(owner)) else holder
        )
    if type(function).__name__ == "fortran":
        wrapped = (vars(sys.modules[name]).values() for name in _FORTRAN if name in sys.modules)
        return "scipy.linalg" if is_among(function, itertools.chain(*wrapped)) else "an extension"
    if is_user_function(function) and is_installed_file(function.__code__.co_filename):
        return str(function.__globals__.get("__name__"))  # a wrapper may have taken the name of another
    defined_in = getattr(function, "__objclass__", function)
    module = (
        class_module(defined_in) if isinstance(defined_in, type) else getattr(defined_in, "__module__", None)
    )
    return module if isinstance(module, str) else _module_of_class(type(function))


def _name_among_dates(function: Any) -> str | None:
    """Its name, if it is a method of a date or a time."""
    owner = function.__self__ if is_bound_method(function) else getattr(function, "__objclass__", None)
    is_dates = issubclass(owner if isinstance(owner, type) else type(owner), datetime.date | datetime.time)
    return str(function.__name__) if is_dates else None


def only_converts(function: Any, operands: object) -> bool:
    """Whether it turns plain data into text or the like, or back, so that its result is a constant."""
    name = f"{package_of(function)}.{getattr(function, '__name__', '')}"
    return name in _CONVERSIONS and all(map(is_atom, nested_leaves(operands)))


def is_query(function: Any) -> bool:
    """Whether it only asks about the process, so that to call it early, or without need, does no harm."""
    return is_among(function, _QUERIES) or _name_among_dates(function) in _QUERIES_OF_DATES


def is_stamp(function: Any, operands: Sequence[object]) -> bool:
    """Whether it changes nothing, and gives a new object in each call, which no input can stand for."""
    if is_among(function, (np.random.default_rng, np.random.RandomState, random.Random)):
        return all(x is None for x in operands)
    is_uuid = function is getattr(sys.modules.get("uuid"), "uuid4", None)
    return (is_uuid or _name_among_dates(function) in _NOW) and all(map(is_atom, operands))


def is_stateless(function: Any, is_internal: bool = False) -> bool:
    """Whether the function itself depends only on its operands. What it goes on to call is watched apart."""
    package, owner = package_of(function), getattr(function, "__self__", None)
    if package not in _STATELESS_PACKAGES and not (is_internal and package in _HOUSEKEEPING):
        return False
    if _name_among_dates(function) in (*_NOW, *_QUERIES_OF_DATES):
        return False
    is_method = isinstance(owner, np.ndarray | type)
    unbound = getattr(type(owner), function.__name__, None) if is_method else function
    return not is_among(unbound, _STATEFUL) and not module_of(function).startswith(_STATEFUL_MODULES)


def asks_the_time(operands: object) -> bool:
    """Whether a function that parses dates would read the clock."""
    return any(type(x) is str and x.lower() in _NOW for x in nested_leaves(operands))


def is_object(value: Any) -> bool:
    """Whether code that is given it could find more than numbers, text and library functions."""
    if isinstance(value, Tracer) or is_atom(value) or is_library_constant(value):
        return False
    if isinstance(value, set | frozenset):
        return holds_objects(list(value))
    if is_array(value):
        is_unguarded = id(value) in current_trace().unguarded  # as an array of records is
        return is_unguarded or (value.dtype.hasobject and holds_objects(value.tolist()))
    return type(value) is Subclassed or not isinstance(value, StandIn)


def holds_objects(value: object) -> bool:
    if type(value) is dict and holds_objects(list(value)):
        return True
    return any(map(is_object, nested_leaves(value)))
