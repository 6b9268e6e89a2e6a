"""Operators, truth, iteration and `with`, which would otherwise run the user's special methods unseen."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitgrad.frontend import access, trace_rules
from jitgrad.frontend.control import tables
from jitgrad.guards.reads import current_guards
from jitgrad.libraries.pandas import dataframes, frame_methods, frames
from jitgrad.libraries.pandas.columns import Column, is_frame
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.kinds import ATOMS, CONTAINERS, is_own_class, is_user_class
from jitgrad.tracer.selected.array import Selected

_SIMPLE = frozenset(
    (Tracer, Selected, int, float, bool, complex, str, tuple, list, np.float64, np.int64, type(None))
)
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _note_hidden_read(value: Any) -> None:
    """A library object from outside is about to be looked into by its own code."""
    guards = current_guards()
    if (
        id(value) in guards.externals
        and not inspect.isroutine(value)
        and not isinstance(value, type | np.ufunc)
        and not is_own_class(type(value))
        and not frames.guard_contents(value)
    ):
        guards.trace.forbid_replay(f"it uses a {type(value).__name__} in a way that cannot be guarded")


def _is_library_object(value: Any) -> bool:
    cls = type(value)
    if cls is np.ndarray:
        return value.dtype.names is not None
    return not (
        cls in CONTAINERS or isinstance(value, (tuple, *ATOMS)) or is_user_class(cls) or is_own_class(cls)
    )


def binary(name: str, a: Any, b: Any) -> Any:
    """The operator whose method is `__name__`."""
    function = getattr(operator, f"__{name}__")
    if type(a) in _SIMPLE and type(b) in _SIMPLE:
        return function(a, b)
    if name == "matmul" and is_frame(a) and isinstance(b, Tracer):
        return trace_rules.callee(a.dot)(b)
    is_frame_operator = name in (*frame_methods.OPERATORS, "matmul")
    if is_frame_operator and any(map(frame_methods.is_any_frame, (a, b))) and dataframes.needs_tracing(a, b):
        return frame_methods.operate(name, a, b)
    if name != "matmul" and (is_frame(a) or is_frame(b)):  # pandas aligns a series with a frame's columns
        user = "arithmetic on a data frame: take .to_numpy() first"
        a, b = (x.plain_value(user) if type(x) is Column else x for x in (a, b))
    attempts = [(a, f"__{name}__", b), (b, f"__{_REFLECTED.get(name, 'r' + name)}__", a)]
    if type(a) is not type(b) and isinstance(b, type(a)):
        attempts.reverse()
    for owner, method_name, other in attempts:
        method = access.user_method(owner, method_name)
        if method is None and _is_library_object(owner) and hasattr(type(owner), method_name):
            method = trace_rules.traced_callee(getattr(owner, method_name))
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    for operand in (a, b):
        if _is_library_object(operand):
            _note_hidden_read(operand)
    result = function(a, b)
    return dispatch.lift(result) if type(result) is np.ndarray else result


def in_place(name: str, a: Any, b: Any) -> Any:
    method = access.user_method(a, f"__i{name}__")
    if method is not None and (result := method(b)) is not NotImplemented:
        return result
    if not hasattr(type(a), f"__i{name}__") or is_user_class(type(b)):
        return binary(name, a, b)
    if _is_library_object(a) and id(a) in current_guards().externals and is_traced(b):
        raise TraceError(f"cannot write a traced value into a {type(a).__name__}. Assign the result instead")
    for operand in (a, b):
        if _is_library_object(operand):
            _note_hidden_read(operand)
    return getattr(operator, f"__i{name}__")(a, b)


def unary(name: str, value: Any) -> Any:
    if (method := access.user_method(value, f"__{name}__")) is not None:
        return method()
    _note_hidden_read(value)
    return getattr(operator, f"__{name}__")(value)


def _is_identical(a: Any, b: Any) -> bool:
    for x, other in ((a, b), (b, a)) if a is not b else ():
        aliases = x.buffer.aliases if isinstance(x, Tracer) and isinstance(other, Tracer) else None
        if aliases and other.buffer in aliases:
            aliases[other.buffer]()  # they are one array in some calls or steps
    current_guards().keep_distinct(a, b)
    return a is b


def compare(name: str, a: Any, b: Any) -> Any:
    if name in ("is", "is_not"):
        a, b = (bool(x) if isinstance(x, Tracer) and x.python_type is bool else x for x in (a, b))
        return _is_identical(a, b) == (name == "is")
    if name not in ("in", "not_in"):
        return binary(name, a, b)
    if (method := access.user_method(b, "__contains__")) is not None:
        return truth(method(a)) == (name == "in")
    if type(a) is Tracer and current_guards().trace.flow.loops and tables.is_lookup(a, access.use(b)):
        return tables.contains(access.use(b), a) == (name == "in")
    current_guards().pin(a)
    return (a in iterate(b)) == (name == "in")


def binary_chain(first: Any, *links: tuple[str, Any]) -> Any:
    """`a + b - c`, where each operand after the first is a function that evaluates it."""
    for name, evaluate in links:
        first = binary(name, first, evaluate())
    return first


def compare_chain(first: Any, *links: tuple[str, Any]) -> Any:
    """`a < b < c`, where each operand after the first is a function that evaluates it."""
    for place, (name, evaluate) in enumerate(links, 1):
        second = evaluate()
        result = compare(name, first, second)
        if place < len(links) and not truth(result):
            break
        first = second
    return result


def truth(value: Any) -> bool:
    if type(value) in _SIMPLE:
        return bool(value)
    if (method := access.user_method(value, "__bool__") or access.user_method(value, "__len__")) is not None:
        return bool(method())
    if _is_library_object(value) and (hasattr(value, "__len__") or hasattr(value, "__bool__")):
        _note_hidden_read(value)
    return bool(access.use(value))


@dataclasses.dataclass
class _WithTruth:
    value: Any

    def __bool__(self) -> bool:
        return truth(self.value)


def with_truth(value: Any) -> Any:
    """An operand of `and` or `or`, whose truth Python will test by itself."""
    return value if type(value) in _SIMPLE else _WithTruth(value)


def without_truth(value: Any) -> Any:
    return value.value if type(value) is _WithTruth else value


def iterate(value: Any) -> Any:
    """Something that iterates as `value` does."""
    if type(value) in _SIMPLE:
        return access.use(value)
    if (method := access.user_method(value, "__iter__")) is not None:
        iterator = method()
        advance = access.user_method(iterator, "__next__")
        return iterator if advance is None else iter(advance, object())
    if (method := access.user_method(value, "__getitem__")) is not None and not hasattr(value, "__iter__"):
        return _items_by_index(method)
    if _is_library_object(value):
        _note_hidden_read(value)
    return access.use(value)


def mapping(value: Any) -> Any:
    """The operand of `**`."""
    if type(value) in CONTAINERS:
        return value
    keys = trace_rules.callee(access.get_attribute(value, "keys"))()
    return {key: access.use(access.get_item(value, key)) for key in keys}


def _items_by_index(get: Any) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        for index in itertools.count():
            yield get(index)


class _Context:
    def __init__(self, enter: Any, leave: Any) -> None:
        self._enter, self._leave = enter, leave

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, *error: Any) -> Any:
        return self._leave(*error)


def context(manager: Any) -> Any:
    enter, leave = access.user_method(manager, "__enter__"), access.user_method(manager, "__exit__")
    if enter is None or leave is None:
        _note_hidden_read(manager)
        return manager
    return _Context(enter, leave)
