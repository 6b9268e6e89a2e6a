"""Builtins that take tracers as they are, such as `zip`, `sorted` or a method of a list."""

from __future__ import annotations

import collections
import enum
import functools
import heapq
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

from jitgrad.frontend import access, operators, protocols, untraced
from jitgrad.frontend.callbacks import routed
from jitgrad.frontend.control import tables
from jitgrad.frontend.control.faults import SetOfLengths
from jitgrad.frontend.control.unrolling import unrolled
from jitgrad.frontend.items import as_index
from jitgrad.frontend.observer import guard_special_methods
from jitgrad.frontend.purity import holds_objects, is_object, package_of
from jitgrad.guards.reads import current_guards
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import is_among, nested_leaves
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.flow import SHORT
from jitgrad.tracer.instances import container_base, has_only_attributes
from jitgrad.tracer.kinds import (
    COMPILED_CONTAINERS,
    CONTAINERS,
    MISSING,
    bound_to,
    is_bound_method,
    is_user_class,
)
from jitgrad.tracer.trace import callee

_COUNTS = ("start", "maxlen", "times", "repeat", "r")
_CONSUMING = (set, frozenset, sorted, collections.Counter, heapq.nsmallest, heapq.nlargest)
_TAKE_PAIRS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_HOLDERS = (  # these only keep what they are given
    BaseException, property, staticmethod, classmethod, types.SimpleNamespace, types.MethodType,
    types.MappingProxyType,
)  # fmt: skip
# The methods of containers, by what they do.
_ADD_ITEMS = {"extend", "extendleft", "update", "__iadd__", "difference_update", "subtract"}
_TAKE_ITEMS = _ADD_ITEMS | {
    "__init__", "join", "fromkeys", "union", "intersection", "difference", "symmetric_difference", "issubset",
    "issuperset", "isdisjoint", "intersection_update",
}  # fmt: skip
_ONLY_STORE = {
    "append", "appendleft", "insert", "extend", "extendleft", "__iadd__", "__add__", "__mul__", "__rmul__",
}  # fmt: skip
_TAKE_A_KEY = {"get", "pop", "setdefault", "__getitem__", "__setitem__", "__delitem__", "__contains__"}
_SEARCH = {"index", "count", "remove", "sort", "__contains__", "__repr__", "__str__", "__hash__"} | {
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_ONLY_READ = (_SEARCH - {"remove", "sort"}) | {
    "get", "keys", "values", "items", "copy", "__getitem__", "__len__", "__iter__", "__add__", "__mul__",
}  # fmt: skip


def _as_it_is(value: object) -> object:
    return value


def _mapped(items: Any) -> Any:
    return unrolled(protocols.iterate(items), "`map` or `reduce` takes its steps")


def _test(function: Any) -> Callable[..., bool]:
    return protocols.truth if function is None else lambda x: protocols.truth(routed(function)(x))


def _of_itertools(value: Any) -> Any:
    return protocols.iterate(value) if protocols.is_iterable(value) else as_index(routed(value))


# The builtins that look at no item, and what is done to each argument. The last entry serves the rest too.
_LAZY: dict[object, tuple[Callable[[Any], object], ...]] = {
    **dict.fromkeys((zip, list, tuple), (protocols.iterate,)),
    **dict.fromkeys((enumerate, collections.deque), (protocols.iterate, as_index)),
    **dict.fromkeys((map, itertools.starmap), (routed, _mapped)),
    **dict.fromkeys(
        (filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile), (_test, protocols.iterate)
    ),
    functools.reduce: (routed, _mapped, _as_it_is),
    itertools.chain.from_iterable: (lambda parts: map(protocols.iterate, protocols.iterate(parts)),),
    itertools.repeat: (_as_it_is, as_index),
    itertools.compress: (protocols.iterate, lambda tests: map(protocols.truth, protocols.iterate(tests))),
}


def _pairs(value: Any) -> Any:
    """An argument of `dict` or `update`."""
    if type(value) not in CONTAINERS and hasattr(type(value), "keys"):
        return protocols.mapping(value)
    return (
        access.use(value)
        if isinstance(value, dict)
        else [_listed(x) if is_object(x) else x for x in _listed(value)]
    )


def _listed(value: Any) -> Any:
    """Its items, where they can be looked over before the builtin gets them."""
    items = protocols.iterate(value)
    return list(items) if hasattr(type(items), "__next__") or type(items) is dict else items


def _hides_state(value: object) -> bool:
    """Whether it is from outside, and compiled code could read it unheard by an observer."""
    cls = type(value)
    is_visible = has_only_attributes(cls) or isinstance(
        value, type | types.FunctionType | types.ModuleType | str | int
    )
    return not is_visible and id(value) in current_guards().externals


def _run(function: Any, args: Sequence[Any], kwargs: dict[str, Any], looked_into: Sequence[object]) -> Any:
    if not holds_objects(looked_into) or current_guards().trace.is_printing:
        return function(*args, **kwargs)
    current_guards().trace.flow.needs_identity(*nested_leaves(looked_into))
    if any(map(_hides_state, nested_leaves(looked_into))):
        return untraced.call_on_values(function, args, kwargs, "it is compiled", is_pure=False)
    guard_special_methods(looked_into)
    return untraced.call_on_tracers(function, args, kwargs)


def _with_missing(owner: Any, items: Any, key: Any) -> Any:
    """`dict.__getitem__`, whose `__missing__` may be the user's, or call a factory that is."""
    if not _run(dict.__contains__, (items, key), {}, [key]):
        if (missing := access.user_method(owner, "__missing__")) is not None:
            return missing(key)
        if isinstance(items, collections.defaultdict) and items.default_factory is not None:
            value = callee(items.default_factory)()
            callee(access.get_attribute(owner, "__setitem__"))(key, value)
            return value
        raise KeyError(key)
    return _run(dict.get, (items, key), {}, [key])


def _call_method(owner: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A method of a built-in container, which `owner` may be of a subclass of."""
    guards, name, items = current_guards(), function.__name__, current_guards().items_of(owner)
    if type(owner) is dict and name == "get" and args and tables.is_lookup(args[0], owner):
        return tables.get(owner, *args, **kwargs)
    if name not in _ONLY_READ:
        guards.trace.flow.note_effect(owner)
    if items is not owner:
        function = getattr(items, name)
    is_hashed = isinstance(owner, dict | set)
    if is_hashed:
        guards.pin(tuple(args[:1]))
    if name == "__getitem__" and isinstance(owner, dict) and type(owner) is not collections.Counter:
        return _with_missing(owner, items, *args)
    if name in _TAKE_ITEMS and args:
        takes_pairs = isinstance(owner, dict) and not isinstance(owner, collections.Counter)
        is_factory = name == "__init__" and isinstance(owner, collections.defaultdict)
        if name in _ADD_ITEMS and hasattr(type(args[0]), "__next__"):  # which may look at the container
            for item in protocols.iterate(args[0]):
                _call_method(owner, function, ([item],), {})
            args = ((), *args[1:])
        if not is_factory:
            is_mapping = takes_pairs or (isinstance(owner, dict) and hasattr(args[0], "keys"))
            args = (_pairs(args[0]) if is_mapping else _listed(args[0]), *args[1:])
    elif name.startswith("__") and name not in _TAKE_A_KEY:
        args = tuple(map(guards.items_of, args))
    if name == "sort":
        kwargs = {**kwargs, "key": operators.ordering(kwargs.get("key"), items)}
        looked_into: Sequence[object] = ()
    elif is_hashed and name in _TAKE_A_KEY:
        looked_into = args[:1]
    elif name in _ONLY_STORE or name in _TAKE_A_KEY - {"__contains__"}:
        looked_into = args[:1] if name in _TAKE_A_KEY else ()
    else:
        looked_into = [
            *args,
            *([list(items.items() if isinstance(items, dict) else items)] if name in _SEARCH else ()),
        ]
    if is_user_class(type(items)) and isinstance(items, collections.OrderedDict):
        looked_into = [*looked_into, items]  # its compiled methods call those of a subclass
    result = _run(function, args, kwargs, looked_into)
    return owner if result is items else result


def _are_lengths(items: Any) -> bool:
    if (
        type(items) is not list
        or len(items) > SHORT
        or not is_traced(items)
        or current_guards().trace.flow.path
    ):
        return False
    return all(type(x) is int or (type(x) is Tracer and x.python_type is int) for x in items)


def call_structural(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (
        getattr(function, "__objclass__", None) in COMPILED_CONTAINERS
        and not is_bound_method(function)
        and args
    ):
        function, args = function.__get__(args[0]), args[1:]
    owner = bound_to(function, MISSING)
    if container_base(type(owner)) and package_of(function) in ("builtins", "collections"):
        return _call_method(owner, function, args, kwargs)
    if is_among(function, (memoryview, bytes, bytearray)) and is_traced(args):
        return untraced.call_on_values(
            function, args, kwargs, "it is compiled", is_pure=function is not memoryview
        )
    if package_of(function) == "functools" and isinstance(function, type):
        return function(*args, **kwargs)
    if not is_among(function, _TAKE_PAIRS):
        kwargs = {name: routed(x) if name in ("key", "func") else x for name, x in kwargs.items()}
    if package_of(function) == "itertools" or is_among(function, _LAZY):
        roles = _LAZY.get(function, (_of_itertools,))
        given = [roles[min(place, len(roles) - 1)](x) for place, x in enumerate(args)]
        return function(*given, **{name: as_index(x) if name in _COUNTS else x for name, x in kwargs.items()})
    if is_among(function, _TAKE_PAIRS) and len(args) > (first := int(function is collections.defaultdict)):
        source = args[first]
        is_counted = function is collections.Counter and not hasattr(source, "keys")
        args = (*args[:first], _listed(source) if is_counted else _pairs(source))
        keys = (
            list(args[-1])
            if is_counted or isinstance(args[-1], dict)
            else [next(iter(x), None) for x in args[-1]]
        )
        return _run(function, args, kwargs, keys)
    if is_among(function, _TAKE_PAIRS):
        return function(*args, **kwargs)
    if is_among(function, _CONSUMING) or getattr(function, "__name__", "") in ("join", "fromkeys"):
        place = int(function in (heapq.nsmallest, heapq.nlargest))
        args = (*args[:place], *map(_listed, args[place : place + 1]), *args[place + 1 :])
    if function is set and args and _are_lengths(args[0]) and SetOfLengths.is_allowed():
        return SetOfLengths(args[0])
    if isinstance(function, type) and issubclass(function, _HOLDERS):
        return function(*args, **kwargs)
    subject = function if isinstance(function, enum.EnumType) else owner  # whose `_missing_` may run
    return _run(function, args, kwargs, [subject, *args, *kwargs.values()])
