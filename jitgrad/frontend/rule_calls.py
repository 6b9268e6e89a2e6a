"""Calls the rule of a library function, with operands that it can take and guards on those it reads."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import untraced
from jitgrad.frontend.callbacks import as_callback
from jitgrad.frontend.purity import is_object, package_of
from jitgrad.frontend.source_calls import NO_RULE, call_without_rule
from jitgrad.guards.externals import Construction
from jitgrad.guards.reach import written_within
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.convert import asarray, is_traced
from jitgrad.tracer.kinds import (
    NumPyFunction,
    bound_to,
    class_module,
    is_library_constant,
    is_numeric,
    is_own_class,
    is_user_class,
)
from jitgrad.tracer.registry import FromSource, traced_version
from jitgrad.tracer.stand_in import ArrayStandIn, StandIn

# With no traced argument these still make a traced array, since theirs costs no memory or may hide tracers.
_GENERATED = (np.fromiter, np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.tri)


def without_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """NumPy's own Python passes a marker on for an option that it was not given."""
    marker = np._NoValue
    if any(x is marker for x in args) and getattr(function, "__name__", "") == "reduce":
        options = ("axis", "dtype", "out", "keepdims", "initial", "where")
        args, kwargs = args[:1], dict(zip(options, args[1:], strict=False)) | kwargs
    while args and args[-1] is marker and package_of(function) == "numpy":
        args = args[:-1]
    return args, {name: x for name, x in kwargs.items() if x is not marker or package_of(function) != "numpy"}


def wants_rule(function: Any, package: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if not (isinstance(function, np.ufunc) and is_library_constant(function)) and not traced_version(
        function
    ):
        return False
    if is_traced(args, kwargs) or any(
        is_user_class(type(x)) or inspect.isfunction(x) for x in nested_leaves(args)
    ):
        return True
    has_owner = type(function) is types.MethodType or isinstance(function, np.vectorize)
    is_eager = package == "scipy" or has_owner or any(function is x for x in _GENERATED)
    return is_eager and not isinstance(function, np.ufunc)


def call_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    guards, name = current_guards(), dispatch.name_of(function)
    guards.require_unchanged(owner := bound_to(function, function))
    reads_directly = type(traced_version(function)) is not FromSource  # and so not through the hooks
    operands = nested_leaves((args, kwargs)) if reads_directly else ()
    outside = [x for x in operands if id(x) in guards.externals and is_object(x)]
    if hidden := [
        x
        for x in outside
        if not (
            inspect.isroutine(x) or is_user_class(type(x)) or is_own_class(type(x)) or isinstance(x, type)
        )
    ]:
        untraced.open_barrier(hidden, name, f"it passes {name} an object that cannot be guarded").close()
    if (
        function in (np.asarray, np.array)
        and args
        and (id(args[0]) in guards.externals or is_user_class(type(args[0])))
        and not isinstance(args[0], ArrayStandIn | tuple)
    ):
        return untraced.call_on_values(function, args, kwargs, NO_RULE, is_pure=False)
    if type(owner) is np.ndarray and is_numeric(owner.dtype):
        constant = asarray(owner)
        constant.buffer.on_write = lambda: guards.trace.refuse(
            "cannot trace a write into an array that a library's object holds. Write into a copy of it"
        )
        return getattr(constant, function.__name__)(*args, **kwargs)
    if isinstance(owner, np.ndarray) and function.__name__ == "__setitem__":  # not the trace's to write to
        return call_without_rule(function, args, kwargs, "it writes to an array that is not traced")
    if isinstance(function, np.vectorize):
        guards.guard_state(function)
        function = copy.copy(function)
        function.pyfunc = as_callback(function.pyfunc)
    elif (
        reads_directly
        and id(owner) in guards.externals
        and not class_module(type(owner)).startswith("scipy.stats")
    ):
        if written_within(guards, [owner]):
            untraced.open_barrier([owner], name, f"it changes an object that {name} reads").close()
        guards.guard_state(owner)
    stand_ins = [x for x in nested_leaves(args) if isinstance(x, ArrayStandIn)]
    is_taken_over = any(x.keeps_class or any(x is y for y in args) for x in stand_ins)
    if (
        is_taken_over
        and isinstance(function, np.ufunc | NumPyFunction)
        and all(x.__array_ufunc__ is not None or not isinstance(function, np.ufunc) for x in stand_ins)
    ):
        return function(*args, **kwargs)
    result = dispatch.call(function, *args, **kwargs)
    if isinstance(function, type) and isinstance(result, StandIn):
        guards.constructions[id(result)] = Construction(functools.partial(function, *args, **kwargs), result)
    return dispatch.lift(result) if type(result) is np.ndarray else result
