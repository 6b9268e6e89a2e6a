"""Decides what each call in traced code really runs. The first row that applies wins.

| The callee | What happens |
|---|---|
| Ours | It runs as it is |
| A builtin that has a rule, a draw, or printing | The rule |
| The user's Python | Its source is traced |
| Any other, with an operand that overrides it | That operand's method, by NumPy's protocols |
| A library function that has a rule | The rule |
| Installed Python code | Its source is traced, unless it needs no tracing and is better run whole |
| Anything else | It runs untraced, on values without a gradient. With one, it is an error that names it |
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.frontend import access, caches, draws, files, functions, overrides, stdlib, untraced
from jitgrad.frontend.callbacks import as_callback
from jitgrad.frontend.hosting import traced_or_hosted
from jitgrad.frontend.operands import as_arrays_and_callbacks, only_arranges
from jitgrad.frontend.printing import only_prints, printer
from jitgrad.frontend.purity import package_of
from jitgrad.frontend.rule_calls import call_rule, wants_rule, without_defaults
from jitgrad.frontend.source_calls import (
    NO_RULE,
    call_source,
    call_tested_source,
    call_without_rule,
    instantiate,
)
from jitgrad.frontend.structural import call_structural
from jitgrad.frontend.text_code import unless_parsed
from jitgrad.guards.draws import is_draw
from jitgrad.guards.lru import Cache
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.containers import is_among
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.kinds import (
    MISSING,
    bound_to,
    class_module,
    is_bound_method,
    is_installed_class,
    is_own_class,
    is_python_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.provenance import blamed_source, is_installed_file, is_own_file, user_source
from jitgrad.tracer.registry import PLUG_IN_CALLS, Verbatim, load_plug_ins, replaces, traced_version
from jitgrad.tracer.subclasses import Subclassed, class_of

__all__ = [
    "as_callback",
    "call_source",
    "call_tested_source",
    "call_untraced",
    "call_without_rule",
    "callee",
    "stdlib",
]

_UNDER_ERRSTATE = np.errstate()(abs).__code__
_DISPATCH_ON_TYPE = functools.singledispatch(abs).dispatch.__code__
# What these change is in force only while the function runs, or is only shown.
_HARMLESS = (np.errstate, warnings.catch_warnings, contextlib.suppress, contextlib.nullcontext)
_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings)
# Those that read their caller's frame must also be called directly.
_PASS_TEXT_ON = ("format", "join", "append", "isinstance", "eval", "exec", "globals", "locals", "dir")

call_untraced = untraced.call_on_values


def callee(function: Any) -> Callable[..., Any]:
    """What to call in place of `function`."""
    cls = type(function)
    if cls is types.FunctionType and not is_installed_file(function.__code__.co_filename):
        return _hostable(function, functions.prepare(function))
    if (inner := _unwrapped(function)) is not None:
        return inner
    if _is_own(function):
        return function
    if (method := access.user_method(function, "__call__")) is not None and not isinstance(
        function, enum.EnumType
    ):
        return method
    if type(rule := traced_version(function)) is Verbatim:
        return rule if _passes_text_on(function) else functools.partial(_looking, function, rule)
    if not callable(function) or _is_harmless(function):
        return function
    if only_prints(function):
        return printer(function)
    if is_draw(function):
        return functools.partial(draws.draw, function)
    if isinstance(function, type) and is_user_class(function) and not is_installed_class(function):
        return functools.partial(instantiate, function)
    return _hostable(function, functools.partial(_call_installed, function))


def _unwrapped(function: Any) -> Callable[..., Any] | None:
    """The callee of a function that only binds arguments to another, or decorates it."""
    cls = type(function)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if cls is types.MethodType:
        is_librarys = type(function.__func__) is types.FunctionType and not is_user_function(
            function.__func__
        )
        if (
            (is_librarys and type(function.__self__) is not Subclassed)
            or is_draw(function)
            or not _binds_plainly(function)
        ):
            return None
        return functools.partial(callee(function.__func__), function.__self__)
    if (
        cls is types.MethodWrapperType
        and function.__name__ == "__call__"
        and not is_python_class(type(function.__self__))
    ):
        return None if isinstance(function.__self__, type) else callee(function.__self__)
    if cls is Cache and is_user_function(function.__wrapped__):
        return functools.partial(caches.call, function)
    if cls is types.BuiltinMethodType and type(cache := function.__self__) is Cache:
        is_clearing = function.__name__ == "cache_clear" and is_user_function(cache.__wrapped__)
        return functools.partial(caches.clear, cache) if is_clearing else None
    if cls is types.FunctionType:
        if function.__code__ is _UNDER_ERRSTATE:
            return functools.partial(_under_errstate, function)
        return (
            functools.partial(_dispatch_on_type, function) if function.__code__ is _DISPATCH_ON_TYPE else None
        )
    if class_module(cls).startswith("numba.") and (source := getattr(function, "py_func", None)) is not None:
        return callee(source)
    return None


def _binds_plainly(method: types.MethodType) -> bool:
    """A compiled library's method stays bound, since rules are found by it."""
    return (
        type(method.__self__) is Subclassed or type(method.__func__).__name__ != "cython_function_or_method"
    )


def _under_errstate(decorated: Any, /, *args: Any, **kwargs: Any) -> Any:
    errstate = inspect.getclosurevars(decorated).nonlocals["self"]
    return errstate(callee(decorated.__wrapped__))(*args, **kwargs)


def _dispatch_on_type(choose: Any, cls: type) -> Any:
    """How `functools.singledispatch` picks its function, which a later `register` may change."""
    prologue, table = current_guards().prologue, inspect.getclosurevars(choose).nonlocals["dispatch_cache"]
    with contextlib.nullcontext() if cls in table else caches.filling(table, cls):
        chosen = choose(cls)
    prologue.require("{0} in {1} and {2}({0}) is {3}", cls, table, choose, chosen)
    return chosen


@replaces(np.seterr)
def _set_error_modes(*args: Any, **kwargs: Any) -> Any:
    """The trace has modes of its own. What it leaves in them is a write, which `record` sees to."""
    guards = current_guards()
    guards.trace.flow.needs_python()
    guards.sets_error_modes = True
    return np.seterr(*args, **kwargs)


def _passes_text_on(function: Any) -> bool:
    """Whether the text that it is given only ends up in a longer text, a list or an error."""
    if isinstance(function, type):
        return function in (str, types.SimpleNamespace) or issubclass(function, BaseException)
    is_builtin = type(function) in (types.BuiltinMethodType, types.MethodWrapperType)
    return is_builtin and (function.__name__ in _PASS_TEXT_ON or isinstance(function.__self__, BaseException))


def _forced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map(forced, args)), {name: forced(x) for name, x in kwargs.items()}


def _looking(function: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _forced(args, kwargs)
    current_guards().trace.look_at(args, kwargs)
    return rule(*args, **kwargs)


def _is_own(function: Any) -> bool:
    if type(function) is types.MethodType and is_own_class(class_of(function.__self__)):
        return True
    code = (
        getattr(function.__func__ if type(function) is types.MethodType else function, "__code__", None)
        if inspect.isroutine(function)
        else None
    )
    if isinstance(code, types.CodeType):
        return is_own_file(code.co_filename)
    return is_own_class(function if isinstance(function, type) else class_of(function))


def _is_harmless(function: Any) -> bool:
    cls = type(function.__self__) if type(function) is types.MethodType else function
    if cls is warnings.catch_warnings and getattr(function, "__name__", "") in ("__enter__", "__exit__"):
        current_guards().trace.records_warnings = (
            function.__name__ == "__enter__" and function.__self__._record
        )
    return is_among(cls, (*_HARMLESS, *_FILTERS, importlib.import_module, __import__))


def _hostable(function: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """In a custom rule, what cannot be traced is called from the program: a package's function as a whole."""
    if not current_guards().trace.rules or blamed_source() != user_source():
        return traced
    return functools.partial(traced_or_hosted, function, traced)


def _call_installed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _forced(args, kwargs)
    if type(function) is types.FunctionType and is_user_function(function):
        return call_without_rule(function, args, kwargs, NO_RULE)
    if getattr(function, "__objclass__", None) is type and function.__name__ == "__call__":
        return instantiate(*([function.__self__] if is_bound_method(function) else []), *args, **kwargs)
    owner = bound_to(function)
    owner = owner.base if type(owner) is np.flatiter else owner
    if type(owner) is np.ndarray and owner.dtype == object:
        if function.__name__ == "astype" and is_traced(owner) and len(args) == 1:
            return callee(np.array)(owner.tolist(), *args)
        return call_structural(function, args, kwargs)  # it is a container
    if not _passes_text_on(function) and not (isinstance(function, type) and is_user_class(function)):
        current_guards().trace.look_at(bound_to(function), args, kwargs)
    if (result := files.read(function, args, kwargs)) is not MISSING:
        return result
    args, kwargs = without_defaults(function, args, kwargs)
    load_plug_ins()
    for answer in PLUG_IN_CALLS:
        if (result := answer(function, args, kwargs)) is not NotImplemented:
            return result
    package = package_of(function)
    takes_arrays = package in ("numpy", "scipy") or (
        args and type(args[0]) is Subclassed and hasattr(function, "__objclass__")
    )
    if takes_arrays and (result := overrides.overridden(function, args, kwargs)) is not MISSING:
        return result
    if package == "numpy" and only_arranges(function, args, kwargs):
        return call_untraced(function, args, kwargs, NO_RULE, is_pure=True)
    if package in ("numpy", "scipy") and wants_rule(function, package, args, kwargs):
        return unless_parsed(call_rule(function, *as_arrays_and_callbacks(function, args, kwargs)), args)
    return unless_parsed(call_without_rule(function, args, kwargs, NO_RULE), args)
