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
import copy
import enum
import functools
import importlib
import inspect
import logging
import random
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import (
    access,
    caches,
    copying,
    draws,
    functions,
    overrides,
    protocols,
    python_builtins,
    untraced,
)
from jitgrad.frontend.callbacks import as_callback, with_callbacks
from jitgrad.frontend.hosting import traced_or_hosted
from jitgrad.frontend.purity import (
    NUMERICAL_PACKAGES,
    STRUCTURAL_PACKAGES,
    holds_objects,
    is_object,
    is_stateless,
    package_of,
)
from jitgrad.frontend.structural import call_structural
from jitgrad.frontend.text_code import unless_parsed
from jitgrad.guards.draws import GENERATORS, is_draw
from jitgrad.guards.externals import Construction
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.tracer import dispatch
from jitgrad.tracer.containers import map_nested, nested_leaves
from jitgrad.tracer.convert import asarray, carries_gradient, is_traced, tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import has_only_attributes
from jitgrad.tracer.kinds import (
    COMPILED_CONTAINERS,
    MISSING,
    NumPyFunction,
    class_member,
    class_module,
    is_bound_method,
    is_hooked,
    is_numeric,
    is_numerical_class,
    is_own_class,
    is_python_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.provenance import blamed_source, is_installed_file, is_own_file, user_source
from jitgrad.tracer.ragged import Ragged
from jitgrad.tracer.registry import PLUG_IN_CALLS, Verbatim, load_plug_ins, replaces, traced_version
from jitgrad.tracer.selected.calls import call_curve
from jitgrad.tracer.stand_in import ArrayStandIn, Curve, StandIn
from jitgrad.tracer.subclasses import Subclassed, class_of
from jitgrad.tracer.trace import Retrace, Untraceable

__all__ = [
    "as_callback",
    "call_source",
    "call_untraced",
    "call_without_rule",
    "callee",
    "copying",
    "python_builtins",
]

# With no traced argument these still make a traced array, since theirs costs no memory or may hide tracers.
_GENERATED = (np.fromiter, np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.tri)
_UNDER_ERRSTATE = np.errstate()(abs).__code__
_DISPATCH_ON_TYPE = functools.singledispatch(abs).dispatch.__code__
_REGISTER = functools.singledispatch(abs).register.__code__
# What these change is in force only while the function runs, or is only shown.
_HARMLESS = (np.errstate, warnings.catch_warnings, contextlib.suppress, contextlib.nullcontext)
_FILTERS = (warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings)
# Those that read their caller's frame must also be called directly.
_PASS_TEXT_ON = ("format", "join", "append", "isinstance", "eval", "exec", "globals", "locals", "dir")
_NO_RULE = "it has no traced version"

call_untraced = untraced.call_on_values


def callee(function: Any) -> Callable[..., Any]:
    """What to call in place of `function`."""
    cls = type(function)
    if cls is types.FunctionType and not is_installed_file(function.__code__.co_filename):
        return _hostable(function, functions.prepare(function))
    if (inner := _unwrapped(function)) is not None:
        return inner
    if _is_own(function):
        return functools.partial(call_curve, function) if isinstance(function, Curve) else function
    if (method := access.user_method(function, "__call__")) is not None and not isinstance(
        function, enum.EnumType
    ):
        return method
    if type(rule := traced_version(function)) is Verbatim:
        return rule if _passes_text_on(function) else functools.partial(_looking, function, rule)
    if not callable(function) or _is_harmless(function):
        return function
    if _only_prints(function):
        return _printer(function)
    if is_draw(function):
        return functools.partial(draws.draw, function)
    if isinstance(function, type) and is_user_class(function) and not _is_installed(function):
        return functools.partial(_instantiate, function)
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
    if cls is functools._lru_cache_wrapper and is_user_function(function.__wrapped__):
        return functools.partial(caches.call, function)
    if cls is types.BuiltinMethodType and type(cache := function.__self__) is functools._lru_cache_wrapper:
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
    prologue, chosen = current_guards().prologue, choose(cls)
    prologue.require(f"{prologue.call(choose, prologue.constant(cls))} is {prologue.constant(chosen)}")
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
        return function is str or issubclass(function, BaseException)
    is_builtin = type(function) in (types.BuiltinMethodType, types.MethodWrapperType)
    return is_builtin and (function.__name__ in _PASS_TEXT_ON or isinstance(function.__self__, BaseException))


def _looking(function: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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


def _is_installed(cls: type) -> bool:
    return is_installed_file(getattr(sys.modules.get(class_module(cls)), "__file__", None) or "")


def _is_harmless(function: Any) -> bool:
    cls = type(function.__self__) if type(function) is types.MethodType else function
    if cls is warnings.catch_warnings and getattr(function, "__name__", "") in ("__enter__", "__exit__"):
        current_guards().trace.records_warnings = (
            function.__name__ == "__enter__" and function.__self__._record
        )
    return any(cls is x for x in (*_HARMLESS, *_FILTERS, importlib.import_module, __import__))


def _hostable(function: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """In a custom rule, what cannot be traced is called from the program: a package's function as a whole."""
    if not current_guards().trace.rules or blamed_source() != user_source():
        return traced
    return functools.partial(traced_or_hosted, function, traced)


def _only_prints(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_logger = isinstance(getattr(function, "__self__", None), logging.Logger)
    return (
        function is print
        or function is warnings.warn
        or is_logger
        or (module == "logging" and not isinstance(function, type))
        or (module == "pprint" and getattr(function, "__name__", "") in ("pprint", "pp"))
    )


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


def _instantiate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    if isinstance(cls, enum.EnumType):
        return call_structural(cls, args, kwargs)
    create = access.get_attribute(cls, "__new__") if is_user_class(cls) else cls.__new__
    if create is object.__new__:
        instance = create(cls)
        if (args or kwargs) and class_member(cls, "__init__") is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
    elif getattr(create, "__self__", None) in COMPILED_CONTAINERS:
        instance = create(cls)  # it is `__init__` that looks at the arguments
    elif str(getattr(create, "__module__", "")).startswith("namedtuple_"):
        instance = create(cls, *args, **kwargs)
    elif type(create) is types.FunctionType:
        instance = call_source(create, (cls, *args), kwargs)
    else:
        instance = callee(create)(cls, *args, **kwargs)
    if is_numerical_class(cls):
        current_guards().built[id(instance)] = instance
    if (
        issubclass(class_of(instance), cls)
        and (initialise := access.lookup(class_of(instance), "__init__")) is not object.__init__
    ):
        if type(initialise) is types.FunctionType:
            call_source(initialise, (instance, *args), kwargs)
        else:
            callee(access.get_attribute(instance, "__init__"))(*args, **kwargs)
    return instance


def call_source(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Trace a function or class that is written in Python, whoever wrote it."""
    if type(function) is types.MethodType:
        function, args = function.__func__, (function.__self__, *args)
    if isinstance(function, type):
        return _instantiate(function, *args, **kwargs)
    if type(function) is not types.FunctionType:
        return callee(function)(*args, **kwargs)
    return functions.prepare(function)(*args, **kwargs)


def _source_of(function: Any) -> Any:
    """The Python function, method or class that a call of `function` runs, if there is one."""
    if isinstance(function, NumPyFunction):
        function = inspect.getattr_static(function, "__wrapped__")
    elif isinstance(function, type):
        return function if is_python_class(function) and not isinstance(function, enum.EnumType) else None
    elif (
        not inspect.isroutine(function)
        and type(class_member(type(function), "__call__")) is types.FunctionType
    ):
        function = function.__call__
    plain = function.__func__ if type(function) is types.MethodType else function
    return function if type(plain) is types.FunctionType else None


def _call_installed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function) is types.FunctionType and is_user_function(function):
        return call_without_rule(function, args, kwargs, _NO_RULE)
    if getattr(function, "__objclass__", None) is type and function.__name__ == "__call__":
        return _instantiate(*([function.__self__] if is_bound_method(function) else []), *args, **kwargs)
    owner = function.__self__ if is_bound_method(function) else None
    owner = owner.base if type(owner) is np.flatiter else owner
    if type(owner) is np.ndarray and owner.dtype == object:
        return call_structural(function, args, kwargs)  # it is a container
    if not _passes_text_on(function):
        current_guards().trace.look_at(function.__self__ if is_bound_method(function) else None, args, kwargs)
    args, kwargs = _without_defaults(function, args, kwargs)
    load_plug_ins()
    for answer in PLUG_IN_CALLS:
        if (result := answer(function, args, kwargs)) is not NotImplemented:
            return result
    if Ragged in map(type, args) and isinstance(function, np.ufunc | NumPyFunction):
        return function(*args, **kwargs)
    package = package_of(function)
    takes_arrays = package in ("numpy", "scipy") or (
        args and type(args[0]) is Subclassed and hasattr(function, "__objclass__")
    )
    if takes_arrays and (result := overrides.overridden(function, args, kwargs)) is not MISSING:
        return result
    if package in ("numpy", "scipy") and _wants_rule(function, package, args, kwargs):
        return unless_parsed(_call_rule(function, *_as_arrays_and_callbacks(args, kwargs)), args)
    return unless_parsed(call_without_rule(function, args, kwargs, _NO_RULE), args)


def _without_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """NumPy's own Python passes a marker on for an option that it was not given."""
    marker = np._NoValue
    if any(x is marker for x in args) and getattr(function, "__name__", "") == "reduce":
        options = ("axis", "dtype", "out", "keepdims", "initial", "where")
        args, kwargs = args[:1], dict(zip(options, args[1:], strict=False)) | kwargs
    return args, {name: x for name, x in kwargs.items() if x is not marker or package_of(function) != "numpy"}


def _wants_rule(function: Any, package: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if not isinstance(function, np.ufunc) and traced_version(function) is None:
        return False
    if is_traced(args, kwargs) or any(
        is_user_class(type(x)) or inspect.isfunction(x) for x in nested_leaves(args)
    ):
        return True
    is_eager = (
        package == "scipy" or isinstance(function, np.vectorize) or any(function is x for x in _GENERATED)
    )
    return is_eager and not isinstance(function, np.ufunc)


def _as_array(value: Any) -> Any:
    """An object that NumPy would make an array of by its methods, as that array or a list of its items."""
    if not is_object(value) or callable(value) or isinstance(value, tuple):
        return value
    if (method := access.user_method(value, "__array__")) is not None:
        return method()
    is_sequence = isinstance(value, list) or all(
        access.user_method(value, x) for x in ("__len__", "__getitem__")
    )
    return list(protocols.iterate(value)) if is_sequence and not hasattr(value, "keys") else value


def _as_arrays_and_callbacks(
    args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Under `args`, SciPy hands objects on to a callback as they are."""
    if not holds_objects((args, kwargs)):
        return tuple(map(as_callback, args)), {name: as_callback(x) for name, x in kwargs.items()}
    calls_back = any(
        callable(x) and not isinstance(x, type) and not hasattr(x, "__array__") for x in args[:1]
    )

    def prepared(value: Any) -> Any:
        if callable(value) and (method := access.user_method(value, "__array__")) is not None:
            return method()
        if calls_back and type(value) is tuple:
            return value
        return with_callbacks(map_nested(_as_array, value) if holds_objects(value) else value)

    return tuple(map(prepared, args)), {name: prepared(x) for name, x in kwargs.items()}


def _call_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    guards, name = current_guards(), dispatch.name_of(function)
    owner = function.__self__ if is_bound_method(function) else function
    outside = [x for x in nested_leaves((args, kwargs)) if id(x) in guards.externals and is_object(x)]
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
        return untraced.call_on_values(function, args, kwargs, _NO_RULE, is_pure=False)
    if type(owner) is np.ndarray and is_numeric(owner.dtype):
        constant = asarray(owner)
        constant.buffer.on_write = lambda: guards.trace.refuse(
            "cannot trace a write into an array that a library's object holds. Write into a copy of it"
        )
        return getattr(constant, function.__name__)(*args, **kwargs)
    if isinstance(owner, np.ndarray) and function.__name__ == "__setitem__":  # not the trace's to write to
        return call_without_rule(function, args, kwargs, "it writes to an array that is not traced")
    if isinstance(function, np.vectorize):
        function = copy.copy(function)
        function.pyfunc = as_callback(function.pyfunc)
    elif id(owner) in guards.externals and not class_module(type(owner)).startswith("scipy.stats"):
        if has_writes(guards) and Reach(guards, [owner]).held_back:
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


def call_without_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
    """Trace its source if that is needed, or may make a replay possible. Otherwise run it whole."""
    guards, package, source = current_guards(), package_of(function), _source_of(function)
    owner = function.__self__ if is_bound_method(function) else function
    operands = [owner, args, kwargs]
    if (generator := draws.seeded_by_input(function, args, kwargs)) is not None:
        return generator
    if isinstance(function, type) and issubclass(function, GENERATORS) and not is_user_class(function):
        return _new_generator(function, args, kwargs)
    if package in NUMERICAL_PACKAGES:
        if source is not None and why is _NO_RULE and _needs_source(operands, into_hooked=False):
            return _trace_library(function, source, args, kwargs)
        args, kwargs = _as_arrays_and_callbacks(args, kwargs)
        is_pure = is_stateless(function) and not untraced.sees_outside([owner, args, kwargs])
        return untraced.call_on_values(function, args, kwargs, why, is_pure)
    if package in STRUCTURAL_PACKAGES and is_stateless(function):
        if source is None or not _has_instances(operands):
            return call_structural(function, args, kwargs)
        is_cheap = True  # to trace, even where there will be no replay
    else:
        is_cheap = False
    key = getattr(getattr(source, "__func__", source), "__code__", source)
    if isinstance(key, types.CodeType) and is_hooked(key, source.__globals__):
        return call_source(source, args, kwargs)
    if source is not None and package not in untraced.SYNCHRONISING and key is not _REGISTER:
        is_within = guards.tentative_line == blamed_source()  # the trace of a package's source
        is_worth_trying = key not in guards.history.untraced and (is_cheap or not guards.trace.unreplayable)
        if is_within or is_worth_trying or _needs_source(operands, into_hooked=True):
            return _trace_tentatively(key, source, args, kwargs)
    has_callbacks = any(callable(x) and is_object(x) for x in nested_leaves((args, kwargs)))
    if has_callbacks and Reach(guards, operands).has_gradient:  # which they can see only through the hooks
        args, kwargs = (
            tuple(map(with_callbacks, args)),
            {name: with_callbacks(x) for name, x in kwargs.items()},
        )
    return untraced.call_on_values(function, args, kwargs, why, is_pure=False)


def _new_generator(cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_seeded = cls is not random.SystemRandom and any(x is not None for x in (*args, *kwargs.values()))
    is_pure = is_seeded and not untraced.sees_outside([args, kwargs])
    if not is_pure or cls is np.random.Generator:  # the others take entropy, which the seed then replaces
        return untraced.call_on_values(cls, args, kwargs, _NO_RULE, is_pure)
    generator = dispatch.call_on_values(cls, args, kwargs, "a seed")
    current_guards().made[id(generator)] = generator
    return generator


def _has_instances(operands: Sequence[object]) -> bool:
    """Whether Python code of the standard library would read the attributes of an object, or call one."""
    leaves = (x for x in nested_leaves(operands) if is_object(x) and not isinstance(x, type))
    return any(map(_is_instance_to_trace, leaves)) or _wraps_users_code(operands[0])


def _is_instance_to_trace(value: object) -> bool:
    """The user's, one from outside, or one that leads to those, as the view of a mapping does."""
    if is_user_class(class_of(value)) or not has_only_attributes(type(value)):
        return is_user_class(class_of(value))
    reach = Reach(current_guards(), [value], into_hooked=True)
    return bool(reach.externals) or reach.has_function or id(value) in current_guards().externals


def _wraps_users_code(function: object) -> bool:
    return (
        type(function) is types.FunctionType
        and Reach(current_guards(), [function], into_hooked=True).has_function
    )


def _needs_source(operands: Sequence[object], into_hooked: bool) -> bool:
    """Whether the code would meet a gradient, or a tracer that an object hides from being made plain."""
    guards = current_guards()
    given = {id(x): x for x in tracers_in(operands)}
    if any(guards.trace.carries_gradient(x.buffer.node) for x in given.values()):
        return True
    if guards.library_depth and not all(guards.trace.is_constant(x.buffer.node) for x in given.values()):
        return True  # data, which would otherwise need a guard on its every element
    if not holds_objects(operands):
        return False
    reach = Reach(guards, operands, into_hooked=into_hooked)
    held = {id(x) for x in Reach(guards, reach.held_back).tracers}
    return reach.has_gradient or any(id(x) not in given and id(x) not in held for x in reach.tracers)


def _trace_library(function: Any, source: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """If the source cannot be traced, the error names the function that the user called."""
    guards = current_guards()
    if guards.trace.rules:
        raise Untraceable
    if guards.library_depth:
        return call_source(source, args, kwargs)
    guards.library_depth += 1
    try:
        result = call_source(source, args, kwargs)
        if guards.trace.refusal is not None:
            raise guards.trace.refusal
        return result
    except (TraceError, AttributeError) as error:
        if getattr(error, "source", None) not in (None, blamed_source()):
            raise  # from a callback
        inner = error.args[0].partition(". ")[0] if isinstance(error, TraceError) else str(error)
        dispatch.refuse(
            f"{dispatch.name_of(function)}: {_NO_RULE}, and its source cannot be traced ({inner})"
        )
    finally:
        guards.library_depth -= 1


def _trace_tentatively(key: object, source: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """If it meets an effect or fails, and has no need of a gradient, the next trace runs it whole."""
    guards, trace, line = current_guards(), current_guards().trace, blamed_source()
    if guards.tentative_line == line:
        return call_source(source, args, kwargs)
    steps_before = guards.step_count

    def give_up() -> None:
        is_own_fault = blamed_source() == line and guards.step_count == steps_before
        if is_own_fault and not trace.unreplayable and key not in guards.history.untraced and is_optional():
            guards.history.untraced |= {key}
            raise Retrace([])

    @functools.cache
    def is_optional() -> bool:
        return not (
            carries_gradient((args, kwargs))
            or Reach(guards, [source, args, kwargs], into_hooked=True).has_gradient
        )

    outer = guards.tentative_line, trace.before_effect
    guards.tentative_line, trace.before_effect = line, give_up
    try:
        return call_source(source, args, kwargs)
    except (TypeError, AttributeError) as error:
        is_ours = isinstance(error, TraceError) or any(x in str(error) for x in ("Tracer", "Subclassed"))
        if is_ours and trace.rules:
            raise Untraceable from error
        if is_ours and getattr(error, "source", line) == line and trace.flow.path is None:
            give_up()
        raise
    finally:
        guards.tentative_line, trace.before_effect = outer
