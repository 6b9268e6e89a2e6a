"""Decides what a call in the user's code really runs."""

from __future__ import annotations

import functools
import inspect
import logging
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.capture import access, dispatch, draws, functions, protocols, python
from jitgrad.capture.array import Tracer
from jitgrad.capture.convert import is_traced
from jitgrad.capture.errors import is_own_file
from jitgrad.capture.kinds import (
    ATOMS,
    CONTAINERS,
    class_member,
    is_own_class,
    is_user_class,
    is_user_function,
)
from jitgrad.capture.outside import contents, current_outside
from jitgrad.capture.registry import load_families, traced_version

# Their results depend on nothing but their arguments, apart from the exceptions below.
_PURE_PACKAGES = frozenset(
    ["builtins", "numpy", "scipy", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools", "collections", "copy", "dataclasses", "typing", "abc", "numbers", "fractions", "decimal", "statistics", "bisect", "_bisect", "heapq", "_heapq", "string", "re", "enum", "types", "optree"]
)
_IMPURE_MODULES = ("scipy.io", "scipy.datasets", "scipy.stats._qmc", "numpy.lib._npyio", "numpy.ctypeslib")
_IMPURE_NAMES = frozenset(
    ["open", "input", "id", "hash", "breakpoint", "__import__", "rvs", "resample", "fromfile", "tofile", "memmap", "dump", "seterr", "set_printoptions"]
)
_SEEDS = ("seed", "rng", "random_state", "entropy")
# These only arrange their arguments, or reach them through operators, so they take tracers as they are.
_STRUCTURAL_PACKAGES = _PURE_PACKAGES - {
    "numpy",
    "scipy",
    "math",
    "cmath",
    "fractions",
    "decimal",
    "statistics",
}
_ITERATING = (zip, enumerate, list, tuple, set, frozenset, sorted, map, filter, any, all, iter, next, dict)
_READS_ITS_CALLER = (globals, locals, vars, eval, exec, dir)
# With no traced argument these still make a traced array, because theirs costs no memory.
_GENERATED = (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.tri)


def callee(function: Any) -> Callable[..., Any]:
    """What to call in place of `function`."""
    cls = type(function)
    if cls is types.FunctionType and is_user_function(function):
        return functions.prepare(function)
    if cls is types.MethodType and (
        is_user_function(function.__func__) or is_own_class(type(function.__func__))
    ):
        return functools.partial(callee(function.__func__), function.__self__)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is functools._lru_cache_wrapper and is_user_function(function.__wrapped__):
        return callee(function.__wrapped__)  # a cache would keep tracers
    if (method := access.user_method(function, "__call__")) is not None:
        return method
    if isinstance(function, type) and is_user_class(function):
        return functools.partial(_instantiate, function)
    if _is_own(function):
        return function
    if (special := python.special_version(function)) is not None:
        return special
    if any(function is x for x in _READS_ITS_CALLER):
        current_outside().trace.forbid_replay(f"it calls {function.__name__}")
        return function
    if _only_prints(function):
        return _printer(function)
    if draws.is_draw(function):
        return functools.partial(draws.draw, function)
    return functools.partial(_call_library, function) if callable(function) else function


def _is_own(function: Any) -> bool:
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    if isinstance(code, types.CodeType):
        return is_own_file(code.co_filename)
    return is_own_class(function if isinstance(function, type) else type(function))


def _instantiate(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    if class_member(type(cls), "__call__") is not vars(type)["__call__"] or issubclass(cls, BaseException):
        return cls(*args, **kwargs)
    create: Any = cls.__new__
    if create is object.__new__:
        instance = create(cls)
    else:
        is_generated = issubclass(cls, tuple) and getattr(create, "__module__", "").startswith("namedtuple")
        instance = (callee(create) if is_user_function(create) and not is_generated else create)(
            cls, *args, **kwargs
        )
    if isinstance(instance, cls) and (create is object.__new__ or cls.__init__ is not object.__init__):  # type: ignore[misc]
        if cls.__init__ is object.__init__:  # type: ignore[misc]
            return cls(*args, **kwargs)
        (access.user_method(instance, "__init__") or instance.__init__)(*args, **kwargs)
    return instance


def _only_prints(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_logger = isinstance(getattr(function, "__self__", None), logging.Logger)
    return function is print or function is warnings.warn or is_logger or module in ("logging", "pprint")


def _printer(function: Callable[..., Any]) -> Callable[..., Any]:
    """Text made from here until the call returns is only shown, so it needs no guard."""
    trace = current_outside().trace
    trace.printing += 1

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs.get("file") is not None and id(kwargs["file"]) not in current_outside().externals:
                trace.forbid_replay("it prints to a file")
            return function(*args, **kwargs)
        finally:
            trace.printing -= 1

    return call


def as_callback(value: Any) -> Any:
    """`value`, or if it is the user's code, a function through which library code can run it in the trace."""
    target = (
        value.func
        if type(value) is functools.partial
        else getattr(value, "__func__", value)
        if type(value) is types.MethodType
        else value
    )
    if not (
        is_user_function(target) or access.user_method(target, "__call__") or python.converts_numbers(target)
    ):
        return value

    def callback(*args: Any, **kwargs: Any) -> Any:
        return callee(value)(*map(dispatch.lift, args), **dispatch.lift(kwargs))

    return functools.update_wrapper(callback, value, updated=())


def _as_array_like(value: Any) -> Any:
    method = access.user_method(value, "__array__")
    return as_callback(value) if method is None else method()


def traced_callee(function: Any) -> Callable[..., Any] | None:
    """A callable for the traced version of a library's function or method, if there is one."""
    load_families()
    return None if traced_version(function) is None else functools.partial(dispatch.call, function)


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        bases = (base for base in cls.__mro__ if not is_user_class(base))
        return next(bases).__module__
    defined_in = getattr(function, "__objclass__", function)
    return getattr(defined_in, "__module__", None) or type(function).__module__


def _is_pure(function: Any, module: str, args: Any, kwargs: Any) -> bool:
    if module.partition(".")[0] not in _PURE_PACKAGES or module.startswith(_IMPURE_MODULES):
        return False
    name = getattr(function, "__name__", "")
    if name in _IMPURE_NAMES or (
        module == "numpy" and name.startswith(("load", "save", "genfrom", "fromregex"))
    ):
        return False
    if module.startswith("numpy.random") and not hasattr(function, "__self__"):
        return any(x is not None for x in (*args, *kwargs.values()))
    if module.startswith("scipy") and inspect.isfunction(function):
        parameters = inspect.signature(function).parameters
        return not any(x in parameters for x in _SEEDS) or any(isinstance(kwargs.get(x), int) for x in _SEEDS)
    return True


def _hides_state(value: Any, deep: bool) -> bool:
    """Whether library code could read something in `value` that has no guard."""
    if isinstance(value, (Tracer, type, types.ModuleType, np.ufunc, *ATOMS)) or inspect.isroutine(value):
        return False
    if type(value) in CONTAINERS or isinstance(value, tuple):
        return deep and any(_hides_state(item, deep) for item in contents(value))
    if is_own_class(type(value)) or type(value) is type(np.sum):
        return False
    return id(value) in current_outside().externals or is_user_class(type(value))


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    outside, module = current_outside(), _module_of(function)
    package, owner = module.partition(".")[0], getattr(function, "__self__", None)
    if package == "cupy" and hasattr(np, name := function.__name__.removeprefix("cupy_")):
        function, package, module = getattr(np.linalg if "linalg" in module else np, name), "numpy", "numpy"
    if package in _STRUCTURAL_PACKAGES and _is_pure(function, module, args, kwargs):
        return call_structural(function, args, kwargs)
    if package in ("numpy", "scipy"):
        args, kwargs = (
            tuple(map(_as_array_like, args)),
            {name: _as_array_like(x) for name, x in kwargs.items()},
        )
        if package == "scipy":
            load_families()
        wants_tracers = (
            package == "scipy" or is_traced(args, kwargs) or any(function is x for x in _GENERATED)
        )
        wants_tracers = (
            wants_tracers or any(map(inspect.isfunction, args)) or isinstance(function, np.vectorize)
        )
        is_ufunc = isinstance(function, np.ufunc)
        if (is_traced(args, kwargs) and is_ufunc) or (
            wants_tracers and not is_ufunc and traced_version(function)
        ):
            if any(_hides_state(x, deep=True) for x in (*args, *kwargs.values())):
                outside.trace.forbid_replay(
                    f"it passes {dispatch.name_of(function)} an object that cannot be guarded"
                )
            result = dispatch.call(function, *args, **kwargs)
            return dispatch.lift(result) if type(result) is np.ndarray else result
    else:
        args, kwargs = tuple(map(as_callback, args)), {name: as_callback(x) for name, x in kwargs.items()}
    name = dispatch.name_of(function)
    hidden = any(_hides_state(x, deep=True) for x in (function, owner, *args, *kwargs.values()))
    user = f"{name}: it has no traced version"
    if not hidden and _is_pure(function, module, args, kwargs):
        return dispatch.call_on_values(function, args, kwargs, user)
    external = outside.externals.get(id(owner))
    if package == "pandas" and external and function.__name__ == "to_numpy" and not is_traced(args, kwargs):
        constant = outside.script.constant
        expression = f"{external.ref.name}.to_numpy(*{constant(args)}, **{constant(kwargs)})"
        return outside.read(
            external, repr(("to_numpy", args, kwargs)), expression, lambda: function(*args, **kwargs)
        )
    outside.trace.forbid_replay(f"it calls {name}, whose result may change between calls")
    return dispatch.call_on_values(function, args, kwargs, user, _as_input)


def _as_input(value: Any) -> Any:
    """Data from foreign code is an input, so that new data gives the same graph."""
    return draws.as_input(value) if type(value) in (np.ndarray, float, np.float64, np.float32) else value


def call_structural(function: Any, args: Any, kwargs: Any) -> Any:
    owner = getattr(function, "__self__", None)
    stores_arguments = (
        type(owner) in CONTAINERS
        or function is functools.partial
        or (isinstance(function, type) and function not in _ITERATING)
    )
    if not stores_arguments or function in (map, filter) or "key" in kwargs:
        args, kwargs = tuple(map(as_callback, args)), {name: as_callback(x) for name, x in kwargs.items()}
    iterates = any(function is x for x in _ITERATING) or _module_of(function) == "itertools"
    if iterates or getattr(function, "__name__", "") == "extend":
        args = tuple(x if callable(x) and not hasattr(x, "__iter__") else protocols.iterate(x) for x in args)
    looked_into = () if stores_arguments or iterates else (function, *args, *kwargs.values())
    deep = _module_of(function) in ("copy", "dataclasses", "operator", "_operator")
    if any(_hides_state(x, deep) for x in (owner if type(owner) not in CONTAINERS else None, *looked_into)):
        current_outside().trace.forbid_replay(
            f"it calls {dispatch.name_of(function)} on an object that cannot be guarded"
        )
    if isinstance(owner, dict | set):
        current_outside().pin(args[:1])
    return function(*args, **kwargs)
