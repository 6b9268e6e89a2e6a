"""Python's builtins, on traced numbers and on objects from outside the trace."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jitgrad.frontend import access, protocols, python_math, trace_rules
from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.purity import hides_state
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import select
from jitgrad.tracer import dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced, is_weak
from jitgrad.tracer.instances import new_instance, state_of
from jitgrad.tracer.kinds import LARGEST_INTEGER, MISSING, is_user_class
from jitgrad.tracer.ragged import Ragged
from jitgrad.tracer.selected.array import is_padded
from jitgrad.tracer.stand_in import ArrayStandIn, StandIn
from jitgrad.tracer.trace import current_trace

_SPECIAL: dict[Any, Callable[..., Any]] = {}


def special_version(function: Any) -> Callable[..., Any] | None:
    if isinstance(function, types.MethodWrapperType) and function.__objclass__ is object:
        unbound = _SPECIAL.get(vars(object)[function.__name__])
        return unbound and functools.partial(unbound, function.__self__)
    is_of_module = isinstance(getattr(function, "__self__", None), types.ModuleType)
    is_plain = is_of_module or isinstance(function, type | types.FunctionType | types.WrapperDescriptorType)
    return _SPECIAL.get(function) if is_plain and isinstance(function, Hashable) else None


def converts_numbers(function: Any) -> bool:
    """Whether it is one of `math`'s functions, or the like, which would fail on a tracer if called unseen."""
    return not isinstance(function, type) and special_version(function) is not None


def _replaces(*originals: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _SPECIAL.update(dict.fromkeys(originals, function))
        return function

    return register


@_replaces(float)
def _float(value: Any = 0.0, /) -> Any:
    value = python_math.converted(value, "__float__")
    if isinstance(value, str) and current_guards().trace.texts_of_gradient:
        dispatch.refuse("text")
    return python_math.as_number(value) if isinstance(value, Tracer) else float(value)


@_replaces(complex)
def _complex(real: Any = 0.0, imag: Any = MISSING) -> Any:
    if not is_traced(real, imag):
        return complex(real) if imag is MISSING else complex(real, imag)
    return python_math.as_number(real if imag is MISSING else real + 1j * imag, np.complex128)


def _to_integer(
    original: Callable[..., Any], rounding: np.ufunc, value: Any, /, *rest: Any, **options: Any
) -> Any:
    value = python_math.converted(value, f"__{original.__name__}__")
    if not isinstance(value, Tracer) or rest or options:
        return original(value, *rest, **options)
    if current_trace().rarely(
        ~(abs(python_math.as_number(value)) < float(LARGEST_INTEGER)).node
    ):  # too large, or not a number
        return original(dispatch.concrete(value))
    return python_math.as_number(rounding(value) if value.dtype.kind == "f" else value, np.int64)


for _original, _rounding in (
    (int, np.trunc),
    (math.trunc, np.trunc),
    (math.floor, np.floor),
    (math.ceil, np.ceil),
):
    _SPECIAL[_original] = functools.partial(_to_integer, _original, _rounding)


@_replaces(round)
def _round(number: Any, ndigits: int | None = None) -> Any:
    is_whole = ndigits is None and not isinstance(number, ArrayStandIn)
    return _to_integer(round, np.rint, number) if is_whole else round(number, ndigits)


@_replaces(bool)
def _bool(value: Any = False, /) -> bool:
    return protocols.truth(value)


@_replaces(len)
def _len(value: Any, /) -> Any:
    if type(value) is Growing:
        return value.size()
    if is_padded(value):
        return value.sizes()[0]
    if type(value) is Ragged:
        return Tracer(value.length, Kind.PYTHON)
    if (method := access.user_method(value, "__len__")) is not None:
        return operator.index(method())
    guards = current_guards()
    if (external := guards.externals.get(id(value))) is not None:
        guards.prologue.require(f"len({external.ref.name}) == {len(value)}")
    return len(value)


def _original_class(value: Any) -> type | None:
    """The class that `value` would have outside a trace, if it is one of our stand-ins."""
    if isinstance(value, Tracer):
        return mixed.settled(value).python_type
    if type(value) in (Growing, Ragged):
        return list if type(value) is Growing else np.ndarray
    if (external := current_guards().stand_ins.get(id(value))) is not None:
        return type(external.value)
    return value.original_class() if isinstance(value, StandIn) else None


@_replaces(isinstance)
def _isinstance(value: Any, classes: Any, /) -> bool:
    if mixed.is_mixed(value) and len({issubclass(x, classes) for x in mixed.types_of([value])}) == 1:
        return issubclass(value.python_type, classes)
    cls = _original_class(value)
    return isinstance(value, classes) if cls is None else issubclass(cls, classes)


@_replaces(type)
def _type(*args: Any, **options: Any) -> Any:
    cls = _original_class(args[0]) if len(args) == 1 else None
    return type(*args, **options) if cls is None else cls


@_replaces(getattr)
def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return access.use(access.get_attribute(owner, name))
    except AttributeError:
        if default is MISSING:
            raise
    return default


@_replaces(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    if isinstance(owner, Tracer):
        return hasattr(owner.python_type, name)
    absent = object()
    return _getattr(owner, name, absent) is not absent


_SPECIAL[setattr] = lambda *args: access.set_attribute(*args)
_SPECIAL[delattr] = lambda owner, name: access.set_attribute(owner, name, MISSING)
_SPECIAL[object.__setattr__] = lambda *args: access.store_attribute(*args)
_SPECIAL[object.__init__] = object.__init__
_SPECIAL[operator.getitem] = lambda owner, key: access.use(access.get_item(owner, key))
_SPECIAL[abs] = lambda value: protocols.unary("abs", value)
_SPECIAL[callable] = callable
_SPECIAL[vars] = lambda owner: _getattr(owner, "__dict__")


@_replaces(sum)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if (type(values) is Ragged or is_padded(values)) and values.ndim == 1 and values.dtype == np.float64:
        return start + np.sum(values)
    if isinstance(values, Tracer) and values.ndim and len(values) and values.dtype.kind in "fc":
        return start + np.sum(values, axis=0)
    items = list(protocols.iterate(values))
    if all(type(x) in (int, float) for x in (start, *items)):
        return sum(items, start)
    return functools.reduce(functools.partial(protocols.binary, "add"), items, start)


def _extreme(original: Callable[..., Any], pick: np.ufunc, /, *args: Any, **options: Any) -> Any:
    """`min` or `max`. Numbers are chosen between without a branch, and a tie shares the gradient."""
    if len(args) == 1 and not options and is_padded(x := args[0]) and x.ndim == 1 and x.dtype.kind != "c":
        if x.dtype.kind != "f":
            return x.max() if original is max else x.min()
        best = np.nanmax(x) if original is max else np.nanmin(x)
        return np.where(np.isnan(x[0]), x[0], best)[()]  # nothing beats a NaN that comes first
    items = list(protocols.iterate(args[0])) if len(args) == 1 else list(args)
    are_numbers = all(
        not x.shape if isinstance(x, Tracer) else isinstance(x, int | float | np.floating | np.integer)
        for x in items
    )
    if "key" in options or not are_numbers or not is_traced(items):
        return original(items, **{name: trace_rules.as_callback(x) for name, x in options.items()})

    def better(a: Any, b: Any) -> Tracer:  # `np.where` would fix the value of a Python integer
        types, (x, y) = mixed.types_of([a, b]), map(mixed.unmarked, (a, b))
        picked, is_later = as_node(pick(x, y)), as_node(y > x if original is max else y < x)
        node = select(as_node(y != y), as_node(x, picked.dtype), picked)
        flags = [(cls, select(is_later, mixed.has_type(b, cls), mixed.has_type(a, cls))) for cls in types]
        return mixed.marked(Tracer(node, Kind.PYTHON if is_weak(a) and is_weak(b) else Kind.SCALAR), flags)

    return functools.reduce(better, items)


_SPECIAL[max] = functools.partial(_extreme, max, np.maximum)
_SPECIAL[min] = functools.partial(_extreme, min, np.minimum)


def _field_values(instance: Any) -> dict[str, Any]:
    external = current_guards().externals.get(id(instance))
    names = [*state_of(instance), *(name for _, name in (external.writes if external else ()))]
    if external is not None:
        prologue = current_guards().prologue
        prologue.require(
            f"[*{prologue.call(state_of, external.ref.name)}] == {prologue.constant([*state_of(instance)])}"
        )
    return {name: _getattr(instance, name) for name in names}


def _is_copied_by_state(value: Any, method_name: str) -> bool:
    cls = type(value)
    return (
        is_user_class(cls)
        and cls.__new__ is object.__new__
        and not hasattr(cls, method_name)
        and cls.__getstate__ is object.__getstate__
    )


@_replaces(copy.copy)
def _copy(value: Any) -> Any:
    if _is_copied_by_state(value, "__copy__"):
        return new_instance(type(value), _field_values(value))
    return trace_rules.call_structural(copy.copy, (value,), {})


@_replaces(copy.deepcopy)
def _deepcopy(value: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {} if memo is None else memo
    if id(value) in memo:
        return memo[id(value)]
    if _is_copied_by_state(value, "__deepcopy__"):
        duplicate = memo[id(value)] = new_instance(type(value), {})
        for name, item in _field_values(value).items():
            object.__setattr__(duplicate, name, _deepcopy(item, memo))
        return duplicate
    if type(value) not in (list, tuple, dict):
        if hides_state(value, deep=True):
            return trace_rules.call_structural(copy.deepcopy, (value,), {})
        return copy.deepcopy(value, memo)
    for item in value.values() if type(value) is dict else value:
        _deepcopy(item, memo)  # into the memo, where the library finds it
    return copy.deepcopy(value, memo)


@_replaces(dataclasses.replace)
def _replace(instance: Any, /, **changes: Any) -> Any:
    kept = {
        x.name: _getattr(instance, x.name)
        for x in dataclasses.fields(instance)
        if x.init and x.name not in changes
    }
    return trace_rules.callee(type(instance))(**kept, **changes)


_SPECIAL.update(python_math.VERSIONS)
