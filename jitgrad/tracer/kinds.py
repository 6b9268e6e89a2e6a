"""How a trace sorts the Python objects that it meets."""

from __future__ import annotations

import collections
import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import re
import sys
import threading
import types
import zoneinfo
from typing import Any

import numpy as np

from jitgrad.tracer.provenance import NUMERICAL, SUBCLASSES, is_installed_file, is_library_file, is_own_file

ATOMS = (
    type(None), type(...), bool, int, float, complex, str, bytes, range, frozenset, enum.Enum, np.generic,
    np.dtype, fractions.Fraction, decimal.Decimal, datetime.date, datetime.timedelta, pathlib.PurePath,
    re.Pattern, re.Match, type(NotImplemented), datetime.time, datetime.timezone, zoneinfo.ZoneInfo,
)  # fmt: skip
# Whether they are atoms, by id, since a class of the user's may have its own hash.
_COMMONEST = {
    id(cls): cls in ATOMS for cls in (type(None), bool, int, float, str, tuple, list, dict, np.ndarray)
}
LARGEST_INTEGER = 2**53  # of Python's that a trace takes: up to here, a float64 holds them exactly
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = frozenset((list, set, collections.deque, *MAPPINGS))
COMPILED_CONTAINERS = CONTAINERS - {collections.Counter}
LOCKS = (type(threading.Lock()), type(threading.RLock()))
SCOPE = "_jitgrad_scope_"  # the variable through which rewritten code calls its hooks
NumPyFunction = type(np.sum)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # bits of `type.__flags__`
_NUMPY_CONSTANTS = set(map(id, (np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid, np._NoValue)))
_COMPILED_CODE = (
    NumPyFunction, types.CodeType, types.MethodDescriptorType, types.WrapperDescriptorType,
    types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType,
)  # fmt: skip


def class_module(cls: type) -> str:
    """The module that defines a class. Cython's function type has a descriptor in place of the name."""
    if cls is np.matrix:
        return cls.__mul__.__module__
    return cls.__module__ if isinstance(cls.__module__, str) else "cython"


@functools.cache
def _module_file(name: str) -> str:
    module = sys.modules.get(name)
    if name != "__main__" and (name in sys.builtin_module_names or getattr(module, "__file__", "") is None):
        return "<frozen built-in>"
    return getattr(module, "__file__", None) or name


def is_library_module(name: str | None) -> bool:
    return name is not None and is_library_file(_module_file(name))


def is_python_class(cls: type) -> bool:
    """Whether a `class` statement could have made it."""
    return cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def top_package(module: str) -> str:
    return next((x for x in SUBCLASSES if f"{module}.".startswith(f"{x}.")), module.partition(".")[0])


def is_numerical_class(cls: type) -> bool:
    return top_package(class_module(cls)) in NUMERICAL


def is_user_class(cls: type) -> bool:
    """Whether instances are plain Python objects, whose methods can be rewritten and attributes guarded."""
    if cls is types.SimpleNamespace:
        return True
    return is_python_class(cls) and not is_library_module(class_module(cls))


def is_own_class(cls: type) -> bool:
    return is_own_file(_module_file(class_module(cls)))


def is_installed_class(cls: type) -> bool:
    return is_installed_file(getattr(sys.modules.get(class_module(cls)), "__file__", None) or "")


def is_user_function(value: Any) -> bool:
    return type(value) is types.FunctionType and not is_library_file(value.__code__.co_filename)


def is_users_code(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Libraries generate code too, as for a named tuple, which has no file but their module or none."""
    module = namespace.get("__name__")
    is_librarys = module is None or module.startswith("namedtuple_") or is_library_module(module)
    return not (code.co_filename.startswith("<") and is_librarys) and not is_library_file(code.co_filename)


def is_hooked(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Whether code that runs with these globals was made by a trace, and so goes through its hooks."""
    return SCOPE in code.co_freevars or is_own_class(type(namespace))


def is_atom(value: object) -> bool:
    """Whether it cannot change, and leads to nothing that can."""
    if (known := _COMMONEST.get(id(type(value)))) is not None:
        return known
    if type(value) is frozenset:
        return all(is_atom(x) or (type(x) is tuple and is_atom(frozenset(x))) for x in value)
    if isinstance(value, np.void):  # a record is a view of its array
        return False
    return value is MISSING or (isinstance(value, ATOMS) and not is_user_class(type(value)))


def is_bound_method(value: Any) -> bool:
    """A compiled function has a `__self__` too: its module, or a record of pybind11's."""
    if not isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return False
    owner = value.__self__
    if isinstance(value, types.BuiltinMethodType):
        return not isinstance(owner, types.ModuleType | None) and (
            isinstance(owner, type) or hasattr(type(owner), value.__name__)
        )
    return True


def bound_to(function: Any, default: Any = None) -> Any:
    """The object that it is a method of."""
    return function.__self__ if is_bound_method(function) else default


def is_library_constant(value: object) -> bool:
    """Whether it is a library's module, class or function, or a compiled function, and so holds no state."""
    if isinstance(value, type):
        return not is_user_class(value) or value is types.SimpleNamespace
    if (
        type(value) is object or id(value) in _NUMPY_CONSTANTS
    ):  # a sentinel, or a function that takes brackets
        return True
    if isinstance(value, types.ModuleType):
        return is_library_module(value.__name__)
    if isinstance(value, types.FunctionType):
        is_closure = "<locals>" in value.__code__.co_qualname and value.__closure__ is not None
        return is_library_file(value.__code__.co_filename) and not is_closure
    if isinstance(value, np.ufunc):
        return not value.__name__.endswith("(vectorized)")  # `np.frompyfunc` hides the user's function
    if isinstance(value, types.BuiltinFunctionType):
        return not is_bound_method(value)
    return isinstance(value, _COMPILED_CODE) or type(value).__name__ in (
        "cython_function_or_method",
        "fortran",
    )


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG"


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
