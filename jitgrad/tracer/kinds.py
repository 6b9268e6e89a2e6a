"""How capture sorts the Python objects that it meets."""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import sys
import types
from typing import Any

import numpy as np

from jitgrad.tracer.errors import is_library_file, is_own_file

ATOMS = (
    type(None), type(...), bool, int, float, complex, str, bytes, range, frozenset, enum.Enum, np.generic,
    np.dtype, fractions.Fraction, decimal.Decimal, datetime.date, datetime.timedelta, pathlib.PurePath,
)  # fmt: skip
LARGEST_INTEGER = 2**53  # of Python's that a trace takes: up to here, a float64 holds them exactly
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = frozenset((list, set, collections.deque, *MAPPINGS))


def class_module(cls: type) -> str:
    """The module that defines a class. Cython's function type has a descriptor in place of the name."""
    return cls.__module__ if isinstance(cls.__module__, str) else "cython"


@functools.cache
def _module_file(name: str) -> str:
    module = sys.modules.get(name)
    if name != "__main__" and (name in sys.builtin_module_names or getattr(module, "__file__", "") is None):
        return "<frozen built-in>"
    return getattr(module, "__file__", None) or name


def is_library_module(name: str | None) -> bool:
    return name is not None and is_library_file(_module_file(name))


def is_user_class(cls: type) -> bool:
    """Whether instances are plain Python objects, whose methods can be rewritten and attributes guarded."""
    if cls is types.SimpleNamespace:
        return True
    is_immutable_type = cls.__flags__ & (1 << 8)
    return not is_immutable_type and not is_library_module(class_module(cls))


def is_own_class(cls: type) -> bool:
    return is_own_file(_module_file(class_module(cls)))


def is_user_function(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_library_file(value.__code__.co_filename)


def is_cupy_array(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def beside(model: Any, values: Any) -> Any:
    """`values` on the device of `model`, which may be the host, or a GPU other than the current one."""
    if not is_cupy_array(model):
        return values
    with model.device:
        return sys.modules["cupy"].asarray(values)


def is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) or is_cupy_array(value)


def class_member(cls: type, name: str, after: type | None = None) -> Any:
    """What the class or its bases hold under `name`, without running descriptors; `MISSING` if nothing."""
    bases = cls.__mro__ if after is None else cls.__mro__[cls.__mro__.index(after) + 1 :]
    return next((vars(base)[name] for base in bases if name in vars(base)), MISSING)


MISSING: Any = type("Missing", (), {"__repr__": lambda self: "MISSING"})()
