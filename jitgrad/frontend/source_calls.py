"""Calls what has no rule: its source is traced where that is needed or pays, or else it runs whole."""

from __future__ import annotations

import enum
import functools
import inspect
import random
import sys
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from jitgrad.frontend import access, draws, functions, untraced
from jitgrad.frontend.callbacks import with_callbacks
from jitgrad.frontend.control.faults import Tentative
from jitgrad.frontend.namespaces import lookup
from jitgrad.frontend.operands import as_arrays_and_callbacks
from jitgrad.frontend.purity import (
    NUMERICAL_PACKAGES,
    STRUCTURAL_PACKAGES,
    asks_the_time,
    holds_objects,
    is_object,
    is_query,
    is_stamp,
    is_stateless,
    only_converts,
    package_of,
)
from jitgrad.frontend.structural import call_structural
from jitgrad.guards.draws import GENERATORS
from jitgrad.guards.lru import Cache
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.tracer import dispatch
from jitgrad.tracer.closures import is_prepared
from jitgrad.tracer.containers import is_among, nested_leaves
from jitgrad.tracer.convert import carries_gradient, tracers_in
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.instances import has_only_attributes
from jitgrad.tracer.kinds import (
    COMPILED_CONTAINERS,
    NumPyFunction,
    bound_to,
    class_member,
    class_module,
    is_atom,
    is_hooked,
    is_numerical_class,
    is_python_class,
    is_user_class,
    is_user_function,
)
from jitgrad.tracer.provenance import blamed_source, is_installed_file
from jitgrad.tracer.subclasses import class_of
from jitgrad.tracer.trace import Retrace, Untraceable, callee

NO_RULE = "it has no traced version"
_REGISTER = functools.singledispatch(abs).register.__code__


class Stamp(Tentative):
    """A new identifier, an unseeded generator or the date, not asked for while nothing looks at it."""

    def force(self) -> NoReturn:
        self.give_up()


def instantiate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    if isinstance(cls, enum.EnumType):
        return call_structural(cls, args, kwargs)
    finaliser = class_member(cls, "__del__")
    if type(finaliser) is types.FunctionType and not is_installed_file(finaliser.__code__.co_filename):
        current_guards().trace.forbid_replay(f"it makes a {cls.__name__}, whose __del__ cannot be traced")
    create = access.get_attribute(cls, "__new__") if is_user_class(cls) else cls.__new__
    if create is object.__new__:
        instance = create(cls)
        if (args or kwargs) and class_member(cls, "__init__") is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
    elif getattr(create, "__self__", None) in COMPILED_CONTAINERS:
        instance = create(cls)  # it is `__init__` that looks at the arguments
    elif str(getattr(create, "__module__", "")).startswith("namedtuple_"):
        defaults, _ = functions.defaults_of(create)
        instance = types.FunctionType(create.__code__, create.__globals__, None, defaults)(
            cls, *args, **kwargs
        )
    elif type(create) is types.FunctionType:
        instance = call_source(create, (cls, *args), kwargs)
    else:
        instance = callee(create)(cls, *args, **kwargs)
    if is_numerical_class(cls):
        current_guards().built[id(instance)] = instance
    if (
        issubclass(class_of(instance), cls)
        and (initialise := lookup(class_of(instance), "__init__")) is not object.__init__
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
        return instantiate(function, *args, **kwargs)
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


def call_without_rule(function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
    """Trace its source if that is needed, or may make a replay possible. Otherwise run it whole."""
    guards, package, source = current_guards(), package_of(function), _source_of(function)
    owner = bound_to(function, function)
    operands = [owner, args, kwargs]
    if (generator := draws.seeded_by_input(function, args, kwargs)) is not None:
        return generator
    if is_stamp(function, [*args, *kwargs.values()]) and Stamp.is_allowed():
        return Stamp()
    if isinstance(function, type) and issubclass(function, GENERATORS) and not is_user_class(function):
        return _new_generator(function, args, kwargs)
    if only_converts(function, (args, kwargs)):
        return function(*args, **kwargs)
    if is_query(function):
        return untraced.call_on_values(function, args, kwargs, why, is_pure=False)
    if package == "decimal":
        guards.require_decimal_context()
    if package in NUMERICAL_PACKAGES:
        is_inner = bool(guards.library_depth)
        is_traceable = source is not None and why is NO_RULE
        if not (is_traceable and (_holds_items(function) or _needs_source(operands, for_data=is_inner))):
            return _run_library(function, args, kwargs, why)
        if guards.trace.rules and not is_inner:
            raise Untraceable
        return _trace_library(function, source, *args, **kwargs)
    if package in STRUCTURAL_PACKAGES and is_stateless(function):
        if source is None or not _has_instances(operands):
            return call_structural(function, args, kwargs)
        is_cheap = True  # to trace, even where there will be no replay
    else:
        is_cheap = False
    key = _key_of(source)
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


def _holds_items(function: Any) -> bool:
    """Whether it makes or reads a library's dict, as a solver's result is, whose arrays can change."""
    is_getter = getattr(function, "__name__", "") == "__getattr__" and isinstance(bound_to(function), dict)
    is_maker = isinstance(function, type) and issubclass(function, dict)
    return (is_getter or is_maker) and not current_guards().trace.rules


def call_tested_source(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The rule of a library function that is registered by `from_source`."""
    key = _key_of(source := _source_of(function))
    if not _needs_source([function, args, kwargs], for_data=key not in current_guards().history.untraced):
        return _run_library(function, args, kwargs, NO_RULE)
    return _trace_tentatively(key, functools.partial(_trace_library, function, source), args, kwargs)


def _key_of(source: Any) -> object:
    return getattr(getattr(source, "__func__", source), "__code__", source)


def _run_library(function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
    owner = bound_to(function, function)
    if type(kwargs.get("random_state")) is int and package_of(function) == "scipy":  # as SciPy itself would
        kwargs = kwargs | {"random_state": callee(np.random.RandomState)(kwargs["random_state"])}
    if class_module(type(owner)).startswith("scipy.stats") and is_among(
        owner, vars(sys.modules["scipy.stats"]).values()
    ):
        owner = None  # one of SciPy's own distributions, whose only state is a generator
    if holds_objects((args, kwargs)):  # a library's function, as a callback, must then get plain values too
        args, kwargs = as_arrays_and_callbacks(function, args, kwargs)
    is_pure = (
        is_stateless(function)
        and not asks_the_time((args, kwargs))
        and not untraced.sees_outside([owner, args, kwargs])
    )
    return untraced.call_on_values(function, args, kwargs, why, is_pure)


def _new_generator(cls: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_seeded = cls is not random.SystemRandom and any(x is not None for x in (*args, *kwargs.values()))
    is_pure = is_seeded and not untraced.sees_outside([args, kwargs])
    if not is_pure or cls is np.random.Generator:  # the others take entropy, which the seed then replaces
        return untraced.call_on_values(cls, args, kwargs, NO_RULE, is_pure)
    generator = dispatch.call_on_values(cls, args, kwargs, "a seed")
    current_guards().made[id(generator)] = generator
    return generator


def _has_instances(operands: Sequence[object]) -> bool:
    """Whether Python code of the standard library would read the attributes of an object, or call one."""
    leaves = filter(is_object, nested_leaves(operands))
    return any(map(_is_instance_to_trace, leaves)) or _wraps_users_code(operands[0])


def _is_instance_to_trace(value: object) -> bool:
    """The user's, one from outside, or one that leads to those, as the view of a mapping does."""
    if isinstance(value, type | Cache | types.ModuleType):
        return True
    if type(value) is types.FunctionType:
        is_outside = is_user_function(value) and not is_prepared(value)
        positional, named = (
            functions.defaults_of(value) if is_outside else (value.__defaults__, value.__kwdefaults__)
        )
        return not all(map(is_atom, (*(positional or ()), *(named or {}).values())))
    if is_user_class(class_of(value)) or not has_only_attributes(type(value)):
        return is_user_class(class_of(value))
    guards = current_guards()

    def leads_outside(reach: Reach) -> bool:
        return bool(reach.externals) or reach.has_definition or id(value) in guards.externals

    return leads_outside(Reach(guards, [value], into_hooked=True, until=leads_outside))


def _wraps_users_code(function: object) -> bool:
    return (
        type(function) is types.FunctionType
        and Reach(current_guards(), [function], into_hooked=True).has_definition
    )


def _needs_source(operands: Sequence[object], into_hooked: bool = False, for_data: bool = False) -> bool:
    """Whether the code would meet a gradient, or a tracer that an object hides from being made plain.

    `for_data`, also whether it would meet anything that may differ in the next call.
    """
    guards = current_guards()
    given = {id(x): x for x in tracers_in(operands)}
    if any(guards.trace.carries_gradient(x.buffer.node) for x in given.values()):
        return True
    is_kept = isinstance(operands[0], type)  # by the new object, which may then write to it
    if for_data and any(is_kept or not guards.trace.is_constant(x.buffer.node) for x in given.values()):
        return True
    if not holds_objects(operands):
        return False
    reach = Reach(guards, operands, into_hooked=into_hooked)
    if for_data and (reach.externals or reach.has_code):
        return True
    held = {id(x) for x in Reach(guards, reach.held_back).tracers}
    return reach.has_gradient or any(id(x) not in given and id(x) not in held for x in reach.tracers)


def _trace_library(function: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """If the source cannot be traced, the error names the function that the user called."""
    guards = current_guards()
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
        dispatch.refuse(f"{dispatch.name_of(function)}: {NO_RULE}, and its source cannot be traced ({inner})")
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
