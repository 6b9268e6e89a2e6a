"""Decides what a call in the user's code really runs."""

from __future__ import annotations

import contextvars
import copy
import enum
import functools
import inspect
import itertools
import logging
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from jitgrad.frontend import access, functions, protocols, python_builtins
from jitgrad.frontend.control import tables
from jitgrad.frontend.purity import STRUCTURAL_PACKAGES, NumPyFunction, hides_state, is_pure, module_of
from jitgrad.guards import draws
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import dataframes, frames
from jitgrad.libraries.pandas.columns import Column, is_frame, is_numeric_series, same_index
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import asarray, is_numeric, is_traced, tracers_in
from jitgrad.tracer.errors import is_own_file
from jitgrad.tracer.kinds import (
    CONTAINERS,
    class_member,
    class_module,
    is_array,
    is_own_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.ragged import Ragged
from jitgrad.tracer.registry import load_plug_ins, traced_version
from jitgrad.tracer.selected.calls import call_curve
from jitgrad.tracer.stand_in import ArrayStandIn, Curve

_MAPPING = (map, filter, functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile)
_ITERATING = (zip, enumerate, list, tuple, set, frozenset, sorted, map, filter, any, all, iter, next, dict)
_READS_ITS_CALLER = (globals, locals, eval, exec, dir)
# With no traced argument these still make a traced array, since theirs costs no memory or may hide tracers.
_GENERATED = (np.fromiter, np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.tri)
_UNDER_ERRSTATE = np.errstate()(abs).__code__


def callee(function: Any) -> Callable[..., Any]:
    """What to call in place of `function`."""
    cls = type(function)
    if cls is types.FunctionType and is_user_function(function):
        return _hostable(function, functions.prepare(function))
    if cls is types.FunctionType and {"dispatch", "registry"} <= vars(function).keys():
        return functools.partial(_dispatch_on_type, function)
    if (inner := _see_through(function)) is not None:
        return callee(inner)
    if cls is types.MethodType and _is_users_method(function.__func__):
        return functools.partial(callee(function.__func__), function.__self__)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is functools._lru_cache_wrapper and is_user_function(function.__wrapped__):
        return functools.partial(_call_cached, function)
    if (method := access.user_method(function, "__call__")) is not None:
        return method
    if isinstance(function, type) and is_user_class(function):
        return functools.partial(_instantiate, function)
    if _is_own(function):
        return functools.partial(call_curve, function) if isinstance(function, Curve) else function
    if (special := python_builtins.special_version(function)) is not None:
        return special
    if any(function is x for x in _READS_ITS_CALLER):
        current_guards().trace.forbid_replay(f"it calls {function.__name__}")
        return _evaluate if function is eval else function
    if _only_prints(function):
        return _printer(function)
    if draws.is_draw(function):
        return functools.partial(draws.draw, function)
    return _hostable(function, functools.partial(_call_library, function)) if callable(function) else function


def _evaluate(source: Any, names: Any = None, variables: Any = None, /) -> Any:
    """`eval`, in the frame of the user's code that calls this."""
    if names is None:
        caller = sys._getframe(1)
        names, variables = caller.f_globals, dict(caller.f_locals) if variables is None else variables
    return _unless_parsed(eval(source, names, variables), [source])


def _unless_parsed(result: Any, operands: Any) -> Any:
    """`result`, unless it holds floats that may have been read from the text of a value with a gradient."""
    if texts := current_guards().trace.texts_of_gradient:
        given = [x for x in optree.tree_leaves(operands) if isinstance(x, str)]
        dtypes = (getattr(x, "dtype", type(x)) for x in optree.tree_leaves(result))
        has_floats = any(x in (float, complex) or getattr(x, "kind", "") in ("f", "c") for x in dtypes)
        if has_floats and any(text in x for x in given for text in texts):
            dispatch.refuse("text")
    return result


def _hostable(function: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """In a custom rule, what cannot be traced is called from the program."""
    if not current_guards().trace.rules:
        return traced
    from jitgrad.frontend.hosting import traced_or_hosted  # it takes snapshots, which need this module

    return functools.partial(traced_or_hosted, function, traced)


def _see_through(function: Any) -> Any:
    """The function under a decorator that does not change its values: `np.errstate`, or Numba's `jit`."""
    if type(function) is types.FunctionType and function.__code__ is _UNDER_ERRSTATE:
        return vars(function)["__wrapped__"]
    return getattr(function, "py_func", None) if class_module(type(function)).startswith("numba.") else None


def _is_users_method(function: Any) -> bool:
    cls = type(function)
    is_decorated = cls is functools._lru_cache_wrapper or _see_through(function) is not None
    return is_decorated or is_user_function(function) or is_own_class(cls)


def _dispatch_on_type(function: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function under `functools.singledispatch`."""
    return callee(function.dispatch(callee(type)(first)))(first, *args, **kwargs)


def _call_untraced(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return contextvars.Context().run(function, *args, **kwargs)


def _call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function under `functools.cache` is asked on each call, but its cache must never get a tracer."""
    guards = current_guards()
    if any(guards.trace.carries_gradient(x.node) for x in tracers_in((args, kwargs))):
        return callee(function.__wrapped__)(*args, **kwargs)
    if functions.is_prepared(function.__wrapped__):  # made in this call, like its cache
        return function(*args, **kwargs)
    if any(is_user_class(type(x)) and id(x) not in guards.externals for x in (*args, *kwargs.values())):
        return callee(function.__wrapped__)(*args, **kwargs)
    args, kwargs = dispatch.concrete((args, kwargs))
    guards.pin((*args, *kwargs.values()))
    owner, constant = guards.root(function), guards.prologue.constant
    expression = f"{owner.ref.name}(*{constant(args)}, **{constant(kwargs)})"
    step = (args, tuple(kwargs.items()))
    return guards.use(guards.read(owner, step, expression, lambda: _call_untraced(function, args, kwargs)))


def _is_own(function: Any) -> bool:
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    if isinstance(code, types.CodeType):
        return is_own_file(code.co_filename)
    return is_own_class(function if isinstance(function, type) else type(function))


def _instantiate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`cls(*args, **kwargs)`, through the hooks."""
    has_own_call = class_member(type(cls), "__call__") is not vars(type)["__call__"]
    if has_own_call or issubclass(cls, BaseException):
        if has_own_call and not issubclass(cls, enum.Enum):
            current_guards().trace.forbid_replay(f"the metaclass of {cls.__name__} makes its instances")
        return cls(*args, **kwargs)
    create = cls.__new__
    if is_user_function(create) and not str(create.__module__).startswith("namedtuple"):
        instance = callee(create)(cls, *args, **kwargs)
    elif is_user_function(cls.__init__):
        instance = create(cls) if create is object.__new__ else create(cls, *args, **kwargs)
    else:
        return cls(*args, **kwargs)
    if isinstance(instance, cls) and (initialise := access.user_method(instance, "__init__")) is not None:
        initialise(*args, **kwargs)
    return instance


def _only_prints(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_logger = isinstance(getattr(function, "__self__", None), logging.Logger)
    return function is print or function is warnings.warn or is_logger or module in ("logging", "pprint")


def _printer(function: Callable[..., Any]) -> Callable[..., Any]:
    """Text made from here until the call returns is only shown, so it needs no guard."""
    trace = current_guards().trace
    trace.flow.needs_python()
    trace.printing += 1

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs.get("file") not in (None, sys.stdout, sys.stderr):
                trace.forbid_replay("it prints to a file")
            return function(*args, **kwargs)
        finally:
            trace.printing -= 1

    return call


def as_callback(value: Any) -> Any:
    """`value`, or if it is the user's code, a function through which library code runs it in the trace."""
    target = value
    while type(target) in (functools.partial, types.MethodType):
        target = target.func if type(target) is functools.partial else target.__func__
    is_users = is_user_function(target) or access.user_method(target, "__call__")
    return (
        _routed(value)
        if is_users or python_builtins.converts_numbers(target) or draws.is_draw(target)
        else value
    )


def _routed(function: Any) -> Any:
    def callback(*args: Any, **kwargs: Any) -> Any:
        named = {name: _lift_array(x) for name, x in kwargs.items()}
        return callee(function)(*map(_lift_array, args), **named)

    return functools.update_wrapper(callback, function, updated=()) if callable(function) else function


def _lift_array(value: Any) -> Any:
    return dispatch.lift(value) if type(value) is np.ndarray else value


def _as_array_like(value: Any) -> Any:
    method = access.user_method(value, "__array__")
    return as_callback(value) if method is None else method()


def traced_callee(function: Any) -> Callable[..., Any] | None:
    """A callable for the traced version of a library's function or method, if there is one."""
    load_plug_ins()
    return None if traced_version(function) is None else functools.partial(dispatch.call, function)


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    module = module_of(function)
    package = module.partition(".")[0]
    if package == "cupy" and hasattr(np, name := function.__name__.removeprefix("cupy_")):
        function, package, module = getattr(np, name), "numpy", "numpy"
    if package in STRUCTURAL_PACKAGES and is_pure(function, module, args, kwargs):
        return call_structural(function, args, kwargs)
    if Ragged in map(type, args) and isinstance(function, np.ufunc | NumPyFunction):
        return function(*args, **kwargs)
    if any(function is x for x in (np.asarray, np.array, np.dot, np.matmul)):
        args = tuple(callee(x.to_numpy)() if is_frame(x) else x for x in args)
    owner = getattr(function, "__self__", None)
    is_product = is_frame(owner) and function.__name__ in ("dot", "__matmul__")
    if is_product and isinstance(args[0], Tracer) and args[0].ndim == 1:
        return _frame_product(owner, args[0])
    is_numerical = package in ("numpy", "scipy")
    if is_numerical and dataframes.Frame in map(type, args):
        return dataframes.call_numerical(function, args, kwargs)
    prepare = _as_array_like if is_numerical else as_callback
    args, kwargs = tuple(map(prepare, args)), {name: prepare(x) for name, x in kwargs.items()}
    if package == "scipy":
        load_plug_ins()
    if is_numerical and _wants_traced_version(function, package, args, kwargs):
        return _unless_parsed(_call_traced(function, args, kwargs), args)
    return _unless_parsed(_call_foreign(function, module, args, kwargs), args)


def _frame_product(frame: Any, vector: Tracer) -> Column:
    guards, index = current_guards(), frame.index
    if (external := guards.externals.get(id(frame))) is not None:
        prologue = guards.prologue
        prologue.require(prologue.call(same_index, f"{external.ref.name}.index", prologue.constant(index)))
    return Column(callee(frame.to_numpy)() @ vector, lambda: index)


def _wants_traced_version(function: Any, package: str, args: Any, kwargs: Any) -> bool:
    if isinstance(function, np.ufunc):
        return is_traced(args, kwargs)
    if traced_version(function) is None:
        return False
    calls_back = any(map(inspect.isfunction, args)) or isinstance(function, np.vectorize)
    is_generated = any(function is x for x in _GENERATED)
    return package == "scipy" or calls_back or is_traced(args, kwargs) or is_generated


def _keeps_class(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(_keeps_class, value))
    return isinstance(value, ArrayStandIn) and value.keeps_class


def _call_traced(function: Any, args: Any, kwargs: Any) -> Any:
    guards, owner = current_guards(), getattr(function, "__self__", function)
    if any(hides_state(x, deep=True) for x in (*args, *kwargs.values())):
        guards.trace.forbid_replay(f"it passes {dispatch.name_of(function)} an object that cannot be guarded")
    if type(owner) is np.ndarray and is_numeric(owner.dtype):
        constant = asarray(owner)
        constant.writeable = False  # the array belongs to a library's object, which would not see a write
        return getattr(constant, function.__name__)(*args, **kwargs)
    if isinstance(function, np.vectorize):
        function = copy.copy(function)
        function.pyfunc = as_callback(function.pyfunc)
    elif hides_state(owner, deep=False) and not class_module(type(owner)).startswith("scipy.stats"):
        guards.guard_state(owner)
    follows_protocol = isinstance(function, np.ufunc | NumPyFunction)
    if follows_protocol and (any(isinstance(x, ArrayStandIn) for x in args) or _keeps_class(args)):
        return function(*args, **kwargs)
    result = dispatch.call(function, *args, **kwargs)
    return dispatch.lift(result) if type(result) is np.ndarray else result


def _call_foreign(function: Any, module: str, args: Any, kwargs: Any) -> Any:
    """Run code that has no traced version. The call can be left out of a replay only if it is pure."""
    guards, owner, name = current_guards(), getattr(function, "__self__", None), dispatch.name_of(function)
    user = f"{name}: it has no traced version"
    hidden = any(hides_state(x, deep=True) for x in (function, owner, *args, *kwargs.values()))
    if not hidden and is_pure(function, module, args, kwargs):
        return dispatch.call_on_values(function, args, kwargs, user)
    external, constant = guards.externals.get(id(owner)), guards.prologue.constant
    gives_values = module.startswith("pandas") and name.endswith(".to_numpy")
    if external and gives_values and not is_traced(args, kwargs):
        expression = f"{external.ref.name}.to_numpy(*{constant(args)}, **{constant(kwargs)})"
        return guards.read(external, expression, expression, lambda: function(*args, **kwargs))
    operands = (owner, *args, *kwargs.values())
    if module.startswith("pandas") and (traced := dataframes.traced_version(function, args, kwargs)):
        if not all(frames.is_guarded(x) for x in operands if not callable(x)):
            guards.trace.forbid_replay(f"it gives {name} data that cannot be guarded")
        return dispatch.call_either(function, traced, function, args, kwargs)
    is_guardable = module.startswith("pandas") and frames.is_pure_call(function, operands, kwargs)
    if is_guardable and all(map(frames.is_guarded, operands)):
        return dispatch.call_on_values(function, args, kwargs, user, frames.as_constant)
    guards.trace.forbid_replay(f"it calls {name}, whose result may change between calls")
    return dispatch.call_on_values(function, args, kwargs, user, _as_input)


def _as_input(value: Any) -> Any:
    """Data from foreign code is an input, so that new data gives the same graph."""
    if is_numeric_series(value):
        return Column.of(value, draws.as_input(value.to_numpy()))
    return draws.as_input(value) if is_array(value) or isinstance(value, float | np.floating) else value


def call_structural(function: Any, args: Any, kwargs: Any) -> Any:
    """Run a function that takes tracers as they are, such as `zip` or a method of a list."""
    guards, owner, module = current_guards(), getattr(function, "__self__", None), module_of(function)
    if type(owner) is dict and function.__name__ == "get" and args and tables.is_lookup(args[0], owner):
        return tables.get(owner, *args, **kwargs)
    is_mapping = any(function is x for x in _MAPPING)
    iterates = is_mapping or module == "itertools" or any(function is x for x in _ITERATING)
    only_stores = type(owner) in CONTAINERS or (isinstance(function, type) and not iterates)
    if is_mapping and args:
        args = (_routed(args[0]), *args[1:])
    elif not only_stores and module != "functools":
        args = tuple(x if hasattr(x, "__len__") or hasattr(x, "__iter__") else as_callback(x) for x in args)
    if function is not dict and getattr(function, "__name__", "") != "update":
        kwargs = {name: _routed(x) if name in ("key", "func") else x for name, x in kwargs.items()}
    if iterates or getattr(function, "__name__", "") in ("extend", "deque", "Counter"):
        args = tuple(map(protocols.iterate, args))
    looked_into = () if only_stores or iterates else (function, *args, *kwargs.values())
    deep = module in ("copy", "dataclasses", "operator", "_operator")
    if hides_state(owner, deep=False) or any(hides_state(x, deep) for x in looked_into):
        guards.trace.forbid_replay(
            f"it calls {dispatch.name_of(function)} on an object that cannot be guarded"
        )
    if isinstance(owner, dict | set):
        guards.pin(args[:1])
    return function(*args, **kwargs)
