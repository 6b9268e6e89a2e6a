"""Python's builtins, on traced numbers and on objects from outside the trace."""

from __future__ import annotations

import abc
import functools
import itertools
import math
import operator
import os
import re
import string
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitgrad.frontend import access, protocols, python_math, untraced
from jitgrad.frontend.callbacks import routed
from jitgrad.frontend.control.growing import Growing
from jitgrad.frontend.items import get_item, set_item
from jitgrad.frontend.namespaces import lookup
from jitgrad.frontend.purity import holds_objects, is_object
from jitgrad.frontend.structural import call_structural
from jitgrad.guards.reads import current_guards
from jitgrad.ir.arithmetic import select
from jitgrad.ir.extents import Extent, moves
from jitgrad.tracer import devices, dispatch, mixed
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, is_traced, is_weak
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.instances import container_base
from jitgrad.tracer.kinds import CONTAINERS, LARGEST_INTEGER, MISSING, class_member, is_user_class
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.registry import replaces
from jitgrad.tracer.stand_in import ArrayStandIn, StandIn
from jitgrad.tracer.subclasses import Subclassed
from jitgrad.tracer.trace import callee, current_trace


@replaces(float)
def _float(value: Any = 0.0, /) -> Any:
    value = python_math.converted(value, "__float__")
    if is_object(value):
        return call_structural(float, (value,), {})
    if isinstance(value, str) and current_guards().trace.texts_of_gradient:
        dispatch.refuse("text")
    return python_math.as_number(value) if isinstance(value, Tracer) else float(value)


@replaces(complex)
def _complex(real: Any = 0.0, imag: Any = MISSING) -> Any:
    real, imag = (python_math.converted(x, "__complex__", "__float__") for x in (real, imag))
    if not is_traced(real, imag):
        return complex(real) if imag is MISSING else complex(real, imag)
    return python_math.as_number(real if imag is MISSING else real + 1j * imag, np.complex128)


def _to_integer(
    original: Callable[..., Any], rounding: np.ufunc, value: Any = 0, /, *rest: Any, **options: Any
) -> Any:
    if original is not int and (method := access.user_method(value, f"__{original.__name__}__")) is not None:
        return method()
    value = python_math.converted(value, f"__{original.__name__}__")
    if is_object(value):
        return call_structural(original, (value, *rest), options)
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
    replaces(_original)(functools.partial(_to_integer, _original, _rounding))


@replaces(round)
def _round(number: Any, ndigits: int | None = None) -> Any:
    if (method := access.user_method(number, "__round__")) is not None:
        return method(*([] if ndigits is None else [ndigits]))
    ndigits = python_math.converted(ndigits) if is_object(ndigits) else ndigits
    is_whole = ndigits is None and not isinstance(number, ArrayStandIn)
    return _to_integer(round, np.rint, number) if is_whole else round(number, ndigits)


@replaces(bool)
def _bool(value: Any = False, /) -> bool:
    return protocols.truth(value)


@replaces(len)
def _len(value: Any, /) -> Any:
    if type(value) is Growing:
        return value.size()
    if type(value) is Tracer and value.shape:
        return as_integers(value.shape[0])
    if (method := access.user_method(value, "__len__")) is not None:
        return operator.index(method())
    guards = current_guards()
    if (external := guards.externals.get(id(value))) is not None:
        if container_base(type(value)):
            return len(guards.shadow_of(external))
        guards.prologue.require(f"len({external.ref.name}) == {len(value)}")
    return value.length() if issubclass(type(value), StandIn) else len(value)


def _original_class(value: Any) -> type | None:
    """The class that `value` would have outside a trace, if it is one of our stand-ins."""
    if isinstance(value, Tracer):
        return devices.array_class(mixed.settled(value))
    if type(value) is Growing:
        return list
    if (external := current_guards().stand_ins.get(id(value))) is not None:
        return type(external.value)
    return value.original_class() if isinstance(value, StandIn) else None


@replaces(isinstance)
def _isinstance(value: Any, classes: Any, /) -> bool:
    value = forced(value)
    if mixed.is_mixed(value) and len({issubclass(x, classes) for x in mixed.types_of([value])}) == 1:
        return issubclass(value.python_type, classes)
    if (
        options := classes
        if type(classes) is tuple
        else typing.get_args(classes)
        if type(classes) is types.UnionType
        else ()
    ):
        return any(_isinstance(value, x) for x in options)
    if (
        type(classes) is not type
        and access.user_method(classes, "__instancecheck__")
        and is_user_class(type(classes))
    ):
        return protocols.truth(access.special_method(classes, "__instancecheck__")(value))  # type: ignore[misc]
    if isinstance(value, Tracer):  # a protocol may ask an instance for its attributes
        if (cls := devices.array_class(mixed.settled(value))) is not mixed.settled(value).python_type:
            return issubclass(cls, classes)
        return isinstance(np.empty(0, value.dtype) if cls is np.ndarray else cls(0), classes)
    guards = current_guards()
    external, original = guards.find(value), _original_class(value)
    is_honest = class_member(type(value), "__class__") is vars(object)["__class__"]  # as a proxy is not
    if external is None or (type(classes) is type and is_honest):
        found = isinstance(value, classes) if original is None else issubclass(original, classes)
        return found or _stays_outside(original or type(value), classes)
    if getattr(classes, "_is_runtime_protocol", False) and classes not in type(external.value).__mro__:
        members = typing._get_protocol_attrs(classes)  # type: ignore[attr-defined]
        if not all(callable(getattr(classes, name, None)) for name in members):
            return all(_hasattr(value, name) for name in sorted(members))
    found = isinstance(external.value, classes)  # an abstract class may gain members
    guards.prologue.require("isinstance({}, {}) is {}", external.ref, classes, found)
    return found


def _stays_outside(cls: type, classes: Any) -> bool:
    """`False`, for as long as `cls` is not registered with an abstract class among `classes`."""
    prologue = current_guards().prologue
    for other in classes if type(classes) is tuple else [classes]:
        is_open = isinstance(other, abc.ABCMeta) and not getattr(other, "_is_protocol", False)
        if is_open and (is_user_class(cls) or is_user_class(other)):
            prologue.require("not issubclass({}, {})", cls, other)
    return False


replaces(issubclass)(
    lambda cls, classes: call_structural(issubclass, (cls, classes), {}) or _stays_outside(cls, classes)
)


@replaces(type)
def _type(*args: Any, **options: Any) -> Any:
    if len(args) != 1:
        return untraced.call_on_tracers(type, args, options)
    return _original_class(*args) or type(*args)


@replaces(getattr)
def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return access.use(access.get_attribute(owner, name))
    except AttributeError:
        if default is MISSING:
            raise
    return default


@replaces(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    if isinstance(owner, Tracer):
        return class_member(devices.array_class(owner), name) is not MISSING
    absent = object()
    return _getattr(owner, name, absent) is not absent


replaces(setattr)(lambda *args: access.set_attribute(*args))
replaces(delattr)(lambda owner, name: access.set_attribute(owner, name, MISSING))
replaces(object.__setattr__)(lambda *args: access.store_attribute(*args))
replaces(object.__init__)(lambda *args, **options: None)
replaces(object.__delattr__)(lambda owner, name: access.store_attribute(owner, name, MISSING))
replaces(type.__setattr__)(access.store_attribute)
replaces(object.__getattribute__)(lambda *args: access.use(access.object_attribute(*args)))
replaces(type.__getattribute__)(lambda *args: access.use(access.type_attribute(*args)))
for _descriptor in (property, types.MemberDescriptorType):
    replaces(_descriptor.__get__)(access.get_through)
    replaces(_descriptor.__set__, _descriptor.__delete__)(access.set_through)
replaces(object.__new__)(object.__new__)
replaces(super)(access.Super)
replaces(operator.setitem)(set_item)
replaces(operator.delitem)(lambda owner, key: set_item(owner, key, MISSING))
replaces(operator.contains)(lambda container, item: protocols.compare("in", item, container))
replaces(operator.truth)(protocols.truth)
replaces(operator.not_)(lambda value: not protocols.truth(value))
replaces(operator.call)(lambda function, /, *args, **options: callee(function)(*args, **options))
replaces(any)(lambda values: any(map(protocols.truth, protocols.iterate(values))))
replaces(all)(lambda values: all(map(protocols.truth, protocols.iterate(values))))
replaces(operator.getitem)(lambda owner, key: access.use(get_item(owner, key)))
replaces(abs)(lambda value: protocols.unary("abs", value))
replaces(callable)(
    lambda x: lookup(type(x), "__call__") is not MISSING if is_user_class(type(x)) else callable(x)
)
replaces(vars)(lambda owner: _getattr(owner, "__dict__"))

for _name in protocols.ARITHMETIC:
    replaces(getattr(operator, f"__{_name}__"))(functools.partial(protocols.binary, _name))
    replaces(getattr(operator, f"__i{_name}__"))(functools.partial(protocols.in_place, _name))
for _name in (*protocols.COMPARISONS, "is_", "is_not"):
    replaces(getattr(operator, _name))(functools.partial(protocols.compare, _name.removesuffix("_")))
for _name in ("neg", "pos", "abs", "invert"):
    replaces(getattr(operator, _name))(functools.partial(protocols.unary, _name))


@replaces(object.__ne__)
def _not_equal(a: Any, b: Any) -> Any:
    is_equal = access.special_method(a, "__eq__")(b)  # type: ignore[misc]
    return is_equal if is_equal is NotImplemented else not protocols.truth(is_equal)


# They leave the answer to the other operand, or to a test of identity.
replaces(*(vars(object)[f"__{x}__"] for x in ("eq", "lt", "le", "gt", "ge")))(lambda a, b: NotImplemented)


def _by_special_method(builtin: Any, name: str, /, *args: Any, **options: Any) -> Any:
    """A builtin that only calls the method `name` of its first argument."""
    if args and not options and (method := access.user_method(args[0], name)) is not None:
        if builtin is not str or len(args) == 1:
            return method(*(args[1:] or ([""] if builtin is format else [])))
    elif builtin in (str, format) and len(args) == 1 and type(args[0]) is not Subclassed:
        shows = "__repr__" if builtin is str else "__str__"
        is_inherited = getattr(type(args[0]), name) is getattr(object, name)
        if is_inherited and access.user_method(args[0], shows) is not None:
            return callee(repr if builtin is str else str)(args[0])
    if builtin is hash:
        current_guards().pin(args)
    return call_structural(builtin, args, options)


for _builtin, _name in {
    str: "str", repr: "repr", format: "format", hash: "hash", operator.index: "index", divmod: "divmod"
}.items():  # fmt: skip
    replaces(_builtin)(functools.partial(_by_special_method, _builtin, f"__{_name}__"))


@replaces(os.fspath)
def _as_path(path: Any) -> Any:
    method = access.user_method(path, "__fspath__") if is_object(path) else None
    return os.fspath(path) if method is None else method()


@replaces(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return protocols.binary("pow", base, exp) if mod is None else call_structural(pow, (base, exp, mod), {})


@replaces(iter)
def _iter(value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(callee(value), *sentinel)
    is_iterator = hasattr(type(value), "__next__") and id(value) in current_guards().externals
    if (method := access.user_method(value, "__iter__")) is not None:
        return method()
    return value if is_iterator else iter(protocols.iterate(value))


@replaces(next)
def _next(iterator: Any, *default: Any) -> Any:
    if (method := access.user_method(iterator, "__next__")) is None:
        if id(iterator) not in current_guards().externals:
            return next(iterator, *default)
        found = untraced.call_on_values(next, (iterator, MISSING), {}, "it is compiled", is_pure=False)
        return next(iter(()), *default) if found is MISSING else found
    try:
        return method()
    except StopIteration:
        if not default:
            raise
    return default[0]


@replaces(reversed)
def _reversed(value: Any) -> Any:
    if not is_object(value) or type(value) in (*CONTAINERS, tuple):
        return reversed(value)
    if (method := access.special_method(value, "__reversed__")) is not None:
        return method()
    return (access.use(get_item(value, index)) for index in reversed(range(_len(value))))


@replaces(id)
def _id(value: Any) -> int:
    guards = current_guards()
    guards.trace.flow.needs_identity(value)
    if (external := guards.find(value)) is None:
        return id(value)
    if isinstance(value, Tracer) and external.ref.is_argument:
        guards.trace.forbid_replay("it asks for the id of an array")
    guards.prologue.require_identity(external.ref, external.value)
    return id(external.value)


@replaces(sorted)
def _sorted(values: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(protocols.iterate(values))
    return sorted(items, key=protocols.ordering(key, items), reverse=reverse)


@replaces(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    groups = itertools.groupby(protocols.iterate(iterable), protocols.ordering(key, ()) or protocols.Hooked)
    return ((hooked.value, group) for hooked, group in groups)


@replaces(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    return itertools.accumulate(protocols.iterate(iterable), routed(func or operator.add), initial=initial)


def _dotted(owner: Any, name: str) -> Any:
    return functools.reduce(_getattr, name.split("."), owner)


def _getter(get: Callable[[Any, Any], Any], getter: Any, owner: Any) -> Any:
    found = tuple(access.use(get(owner, key)) for key in getter.__reduce__()[1])
    return found if len(found) > 1 else found[0]


replaces(operator.attrgetter.__call__)(functools.partial(_getter, _dotted))
replaces(operator.itemgetter.__call__)(functools.partial(_getter, get_item))


@replaces(operator.methodcaller.__call__)
def _call_method(caller: Any, owner: Any) -> Any:
    make, args = caller.__reduce__()
    name, *rest = [*make.args, *args] if isinstance(make, functools.partial) else args
    return callee(_getattr(owner, name))(*rest, **getattr(make, "keywords", {}))


@replaces(str.format)
def _format_text(template: str, /, *args: Any, **named: Any) -> str:
    if not holds_objects((args, named)):
        return template.format(*args, **named)
    return _Formatter().vformat(template, args, named)


replaces(str.format_map)(lambda template, named: _Formatter().vformat(template, (), named))


class _Formatter(string.Formatter):
    def get_field(self, name: str, args: Any, named: Any) -> tuple[Any, Any]:
        first, *steps = re.findall(r"^[^.[]*|\.[^.[]+|\[[^]]*]", name)
        value = args[int(first)] if first.isdigit() else get_item(named, first)
        for step in steps:
            key = step.strip(".[]")
            value = (
                _getattr(value, key)
                if step[0] == "."
                else get_item(value, int(key) if key.isdigit() else key)
            )
        return protocols.shown(access.use(value)), first


def _may_add_up(rows: Tracer) -> bool:
    """The sum of no rows is Python's zero, which only a float64 scalar can stand for."""
    return (moves(rows.shape[0]) and rows.ndim == 1 and rows.dtype == np.float64) or rows.shape[0] > 0


@replaces(sum)
def _sum(values: Any, /, start: Any = 0) -> Any:
    if isinstance(values, Tracer) and values.ndim and values.dtype.kind in "fc" and _may_add_up(values):
        return start + np.sum(values, axis=0)
    items = list(protocols.iterate(values))
    if all(type(x) in (int, float) for x in (start, *items)):
        return sum(items, start)
    return functools.reduce(functools.partial(protocols.binary, "add"), items, start)


def _extreme(original: Callable[..., Any], pick: np.ufunc, /, *args: Any, **options: Any) -> Any:
    """`min` or `max`. Numbers are chosen between without a branch, and a tie shares the gradient."""
    x = args[0] if len(args) == 1 and not options else None
    if type(x) is Tracer and x.ndim == 1 and type(x.size) is Extent and x.dtype.kind != "c":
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
        return original(items, **options | {"key": protocols.ordering(options.get("key"), items)})

    def better(a: Any, b: Any) -> Tracer:  # `np.where` would fix the value of a Python integer
        types, (x, y) = mixed.types_of([a, b]), map(mixed.unmarked, (a, b))
        picked, is_later = as_node(pick(x, y)), as_node(y > x if original is max else y < x)
        node = select(as_node(y != y), as_node(x, picked.dtype), picked)
        flags = [(cls, select(is_later, mixed.has_type(b, cls), mixed.has_type(a, cls))) for cls in types]
        return mixed.marked(Tracer(node, Kind.PYTHON if is_weak(a) and is_weak(b) else Kind.SCALAR), flags)

    return functools.reduce(better, items)


replaces(max)(functools.partial(_extreme, max, np.maximum))
replaces(min)(functools.partial(_extreme, min, np.minimum))


for _original, _version in python_math.VERSIONS.items():
    replaces(_original)(_version)
