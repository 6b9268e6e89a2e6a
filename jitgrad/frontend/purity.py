"""Which library calls can be left out of a replay, because their result is sure to be the same."""

from __future__ import annotations

import contextlib
import inspect
import types
import warnings
from typing import Any

import numpy as np

from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import contents
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import ATOMS, CONTAINERS, class_module, is_own_class, is_user_class

# Their results depend on nothing but their arguments, apart from the exceptions below.
_NUMERICAL_PACKAGES = {"numpy", "scipy", "math", "cmath", "fractions", "decimal", "statistics"}
# These only arrange their arguments, or reach them through operators, so they take tracers as they are.
STRUCTURAL_PACKAGES = {
    "builtins", "operator", "_operator", "itertools", "functools", "_functools", "collections", "copy",
    "dataclasses", "typing", "abc", "numbers", "bisect", "_bisect", "heapq", "_heapq", "string", "re", "enum",
    "types", "optree",
}  # fmt: skip
_PURE_PACKAGES = _NUMERICAL_PACKAGES | STRUCTURAL_PACKAGES
_IMPURE_MODULES = ("scipy.io", "scipy.datasets", "scipy.stats._qmc", "numpy.lib._npyio", "numpy.ctypeslib")
_IMPURE_NAMES = {
    "open", "input", "id", "hash", "breakpoint", "__import__", "rvs", "resample", "fromfile", "tofile",
    "memmap", "dump", "seterr", "set_printoptions",
}  # fmt: skip
_HARMLESS = (
    contextlib.suppress,
    contextlib.nullcontext,
    warnings.catch_warnings,
    warnings.simplefilter,
    warnings.filterwarnings,
)
_SEEDS = ("seed", "rng", "random_state")
NumPyFunction = type(np.sum)


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        bases = (base for base in cls.__mro__ if not is_user_class(base))
        return next(bases).__module__
    defined_in = getattr(function, "__objclass__", function)
    return getattr(defined_in, "__module__", None) or class_module(type(function))


def is_pure(function: Any, module: str, args: Any, kwargs: Any) -> bool:
    """Whether the result depends on nothing but the arguments."""
    if any(function is x for x in _HARMLESS):
        return True
    if module.partition(".")[0] not in _PURE_PACKAGES or module.startswith(_IMPURE_MODULES):
        return False
    name = getattr(function, "__name__", "")
    if name.endswith("(vectorized)"):  # from `np.frompyfunc`, which hides the user's function
        return False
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


def hides_state(value: Any, deep: bool) -> bool:
    """Whether library code could read something in `value` that has no guard."""
    if isinstance(value, (Tracer, type, types.ModuleType, np.ufunc, *ATOMS)) or inspect.isroutine(value):
        return False
    if type(value) in CONTAINERS or isinstance(value, tuple):
        return deep and any(hides_state(item, deep) for item in contents(value))
    if is_own_class(type(value)) or isinstance(value, NumPyFunction):
        return False
    guards = current_guards()
    if guards.has_pending_write(value):
        raise TraceError(
            f"library code is given a {type(value).__name__} that this call has changed, and would not "
            "see the change. Pass it the values that it needs instead"
        )
    return id(value) in guards.externals or is_user_class(type(value))
