"""Watches untraced code as it runs, to find out whether it is pure.

Python reports each call that the code makes. One of a stateful compiled function, or of the user's own code,
is an effect. But a comparison, a hash or the like is first *rehearsed*: traced, for the sake of its guards.
"""

from __future__ import annotations

import cProfile
import enum
import inspect
import locale
import logging
import os
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jitgrad.frontend.namespaces import record_of
from jitgrad.frontend.purity import is_stateless
from jitgrad.guards.reads import current_guards
from jitgrad.ir.node import next_serial
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.flow import NotReadOnly
from jitgrad.tracer.instances import delete_plainly, is_plain_instance, set_state, state_of
from jitgrad.tracer.kinds import (
    MISSING,
    class_member,
    is_atom,
    is_hooked,
    is_python_class,
    is_user_class,
    is_users_code,
)
from jitgrad.tracer.provenance import SUBCLASSES, is_own_file
from jitgrad.tracer.trace import callee, stop_if_abandoned

T = TypeVar("T")

_REHEARSED = [
    "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__bool__", "__len__",
    "__contains__", "__index__", "__int__", "__float__", "__str__", "__repr__", "__format__",
]  # fmt: skip
# What code does here changes no result.
_UNWATCHED = ("<frozen importlib", "<frozen zipimport", warnings.__file__, os.path.dirname(logging.__file__))
# These look at the code that is running, which is taken not to change, or take a date apart for pandas.
_ONLY_PARSE = {
    ("inspect", "getframeinfo"),
    ("inspect", "getsourcelines"),
    ("pandas.util._exceptions", "find_stack_level"),
    ("dateutil.parser._parser", "_parse"),
}


def guard_special_methods(operands: object) -> None:
    """Those that a builtin may call, or find missing, in the classes of the user's objects."""
    guards, classes = current_guards(), dict.fromkeys(map(type, nested_leaves(operands)))
    for base in (x for cls in classes for x in cls.__mro__ if is_user_class(x) and is_python_class(x)):
        record, prologue = guards.root(base), guards.prologue
        if _special_methods not in record.reads:
            found = record.reads[_special_methods] = _special_methods(base)
            prologue.require("{}({}) == {}", _special_methods, record.ref, found)


def _special_methods(cls: type) -> list[object]:
    return list(map(vars(cls).get, _REHEARSED))


def _arguments(frame: types.FrameType) -> list[Any]:
    return [frame.f_locals[name] for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]]


def _is_foreign(frame: types.FrameType) -> bool:
    """SciPy asks `np.ma` about most arrays, and pandas keeps text in Arrow's. Neither adds an effect."""
    is_support = str(frame.f_globals.get("__name__")).startswith((*SUBCLASSES, "pyarrow."))
    return not is_support and is_users_code(frame.f_code, frame.f_globals)


def _has_outside_self(frame: types.FrameType) -> bool:
    """Whether a builtin has called a method of an object from outside, which is written in Python."""
    is_outermost = frame.f_back is not None and frame.f_back.f_code is run_heard.__code__
    first = next(iter(_arguments(frame)), None) if is_outermost else None
    is_definition = isinstance(first, type | types.FunctionType | enum.Enum)
    return not is_definition and id(first) in current_guards().externals


def _rehearsed(frame: types.FrameType) -> object:
    """The result of the method that is about to run, as traced; `MISSING` if it may change something."""
    flow, args = current_guards().trace.flow, _arguments(frame)
    members = (class_member(type(args[0]), name) for name in (_REHEARSED if args else ()))
    functions = (x for member in members if callable(member) for x in (member, inspect.unwrap(member)))
    function = next((x for x in functions if getattr(x, "__code__", None) is frame.f_code), None)
    if function is None:
        return MISSING
    # An object of this call may remember its hash. That is undone here, and done again by the real call.
    is_own = is_plain_instance(args[0]) and record_of(args[0]) is None
    before = state_of(args[0]) if is_own else {}
    earlier = flow.read_only_since, flow.writable
    flow.read_only_since, flow.writable = next_serial(), args[0] if is_own else None
    try:
        result = sys.call_tracing(lambda: _as_plain(callee(function)(*args)), ())
    except NotReadOnly:
        result = MISSING
    finally:
        flow.read_only_since, flow.writable = earlier
        after = state_of(args[0]) if is_own else {}
        for name in after.keys() - before.keys():
            delete_plainly(args[0], name)
        set_state(args[0], before)
    return result if all(x is before.get(name) or is_atom(x) for name, x in after.items()) else MISSING


def _as_plain(result: object) -> object:
    """What the builtin will make of it."""
    if not isinstance(result, Tracer):
        return result
    return dispatch.plain_value(result, "a special method that a builtin calls")


Listener = Callable[[types.FrameType, str, Any], None]


def run_heard(listener: Listener, function: Callable[..., T], args: Any, kwargs: Any) -> T:
    earlier = sys.getprofile()
    try:
        sys.setprofile(listener)
        return function(*args, **kwargs)
    except SystemError:  # compiled code has gone on after its callback raised
        stop_if_abandoned()
        raise
    finally:
        sys.setprofile(None)
        if isinstance(earlier, cProfile.Profile):
            earlier.enable()
        elif callable(earlier):
            sys.setprofile(earlier)


def around_callbacks(before: Callable[[], None], after: Callable[[], None]) -> Listener:
    """A listener for the times at which untraced code calls traced code, or resumes it."""
    running: types.FrameType | None = None

    def hear(frame: types.FrameType, event: str, _: Any) -> None:
        nonlocal running
        if running is None:
            if event == "call" and is_hooked(frame.f_code, frame.f_globals):
                running = frame
                before()
        elif frame is running and event == "return":
            running = None
            after()

    return hear


class Observer:
    """`on_effect(name, frame)` is called just before the first effect, with the frame if the user's.

    It gives the listener for the rest of the call, if any.
    """

    def __init__(
        self, on_effect: Callable[[str, types.FrameType | None], Listener | None], is_builtin: bool
    ) -> None:
        self._is_builtin = is_builtin
        self.has_called_back = False
        self._on_effect = on_effect
        self._skipped: types.FrameType | None = None  # nothing is watched until it returns
        self._expected: object = MISSING

    def hear(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._skipped is not None:
            if event == "return" and frame is self._skipped:
                self._skipped = None
                self._compare(frame, argument)
        elif event == "call":
            self._enter(frame)
        elif (
            event == "c_call"
            and not is_own_file(frame.f_code.co_filename)
            and not is_stateless(argument, is_internal=True)
            and argument.__qualname__ != "StringIO.readline"  # of its own text, by a tokenizer
        ):
            self._stop(dispatch.name_of(argument), None)

    def _enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if is_hooked(code, frame.f_globals) or is_own_file(code.co_filename):
            self._skipped, self.has_called_back = frame, True
        elif (
            code.co_filename.startswith(_UNWATCHED)
            or (frame.f_globals.get("__name__"), code.co_name) in _ONLY_PARSE
        ):
            self._skipped = frame
        elif code is locale.getlocale.__code__:  # as any parser of dates does
            self._skipped, category = frame, _arguments(frame)[0]
            current_guards().prologue.require(
                "{}({}) == {}", locale.setlocale, category, locale.setlocale(category)
            )
        elif _is_foreign(frame) or (self._is_builtin and _has_outside_self(frame)):
            self._skipped, self._expected = frame, _rehearsed(frame)
            if self._expected is MISSING:
                self._stop(code.co_qualname, frame)

    def _stop(self, name: str, frame: types.FrameType | None) -> None:
        sys.setprofile(None)
        sys.setprofile(self._on_effect(name, frame))

    def _compare(self, frame: types.FrameType, result: object) -> None:
        expected, self._expected = self._expected, MISSING
        if expected is not MISSING and not np.array_equal(expected, _as_plain(result)):  # type: ignore[arg-type]
            current_guards().trace.refuse(
                f"{frame.f_code.co_qualname} is called by compiled code, and would not see what this call "
                "has written to the object. Call it, or use its operator, directly"
            )
