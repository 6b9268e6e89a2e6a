"""What the code that `syntax` writes calls."""

from __future__ import annotations

import builtins
import functools
import math
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitgrad.frontend import access, operators, protocols, statements
from jitgrad.frontend.control import lists, sequences
from jitgrad.frontend.control.branches import Block, Exit, Signal, branch
from jitgrad.frontend.control.faults import SetOfLengths, Unknown
from jitgrad.frontend.control.lists import Passed, Private
from jitgrad.frontend.control.loops import run_for, run_while
from jitgrad.frontend.control.records import Rows, record_at
from jitgrad.frontend.control.snapshot import UNBOUND
from jitgrad.frontend.control.steps import INTEGER
from jitgrad.frontend.control.unrolling import unrolled, wholly_unrolled
from jitgrad.frontend.control.values import is_moving
from jitgrad.frontend.items import get_item
from jitgrad.guards.columns import Unread
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import is_traced
from jitgrad.tracer.deferred import Deferred, forced
from jitgrad.tracer.flow import Site
from jitgrad.tracer.kinds import class_module
from jitgrad.tracer.lengths import as_integers
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import callee, current_trace

_LONG_LIST = 16
# Given a list of like items as their first argument, these do what they do to the array of those items.
_TAKE_AN_ARRAY = (np.array, np.asarray, np.sum, np.mean, np.max, np.min, np.std, np.var, np.prod, np.cumsum)
_JOIN = (np.stack, np.vstack, np.hstack, np.concatenate)


def _site(function: Any) -> types.CodeType:
    return function.__code__


def _abnormal(signal: Signal) -> Signal | None:
    return None if signal.exit is Exit.NORMAL else signal


def _for(iterable: Any, body: Callable[[Any], Any], otherwise: Block | None, site: Site) -> Signal:
    """Inside another loop, whether this one takes a first step, and how it ends, are branches."""
    whole = functools.partial(run_for, iterable, body, otherwise, site)
    return branch(whole, (site, "entry")) if current_trace().flow.path else whole()


def _is_first_axis(axis: object = 0, *others: object, **options: object) -> bool:
    return type(axis) is int and not (axis or others or options)


def _joins_rows(function: Any, ndim: int) -> bool:
    """Whether it concatenates arrays of so many axes along the first."""
    return ndim > 0 and (function is np.concatenate or function is (np.vstack if ndim > 1 else np.hstack))


def _on_whole_list(function: Any, items: list[Any], args: Any, kwargs: Any) -> Any:
    """`function(items, ...)` without a look at each item, or `None` if it needs that."""
    if function is builtins.sum:
        return None if args or kwargs else lists.total(items)
    if function is np.concatenate and _is_first_axis(*args, **kwargs):
        args, kwargs = (), {}
    if not (args or kwargs) and (parts := lists.concatenated(items, lambda n: _joins_rows(function, n))):
        return callee(function)(parts)
    is_known = any(function is x for x in (*_TAKE_AN_ARRAY, *_JOIN))
    array: Any = lists.as_array(items) if is_known else None
    if array is None:
        return None
    if any(function is x for x in _TAKE_AN_ARRAY):
        return callee(function)(array, *args, **kwargs)
    if function is np.stack and not args and not kwargs:
        return array
    if function is np.stack and kwargs.keys() <= {"axis"} and len(args) + len(kwargs) <= 1:
        return callee(np.moveaxis)(array, 0, *args or [kwargs.get("axis", 0)])
    if args or kwargs or not array.size:
        return None
    if _joins_rows(function, array.ndim - 1):
        return array.reshape(-1, *array.shape[2:])
    if function is np.vstack:
        return array.reshape(len(array), -1)
    return array if function is np.hstack and array.ndim == 1 else None


class _Terms(NamedTuple):
    """A generator expression, for a call that may take all its items at once."""

    generator: sequences.Generator
    iterable: Any


def _own(value: Any) -> Any:
    """For a use that can take a `Private` list."""
    return value.owner if type(value) is Passed else value


def _runs_code(items: Any) -> bool:
    return type(items) is _Terms or (type(items) is sequences.Postponed and items.runs_code)


def _drained(terms: Any, sink: Any) -> Any:
    if isinstance(terms, _Terms):
        return Control.each(sink, terms.iterable, terms.generator.body)
    _for(terms, lambda item: Control.appender(sink)(item), None, (_drained, user_source()))
    return sink


def _made(value: Any) -> Any:
    return value.generator.of(value.iterable) if type(value) is _Terms else Control.seen(value)


class Fold:
    """The running value of `sum` or the like, if it has one yet."""

    def __init__(self, combine: Callable[[Any, Any], Any], *start: Any) -> None:
        self.combine, self.best = combine, start

    def append(self, term: Any) -> None:
        self.best = (callee(self.combine)(*self.best, term) if self.best else term,)

    @staticmethod
    def of(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Fold | None:
        """For a call with these further arguments."""
        if function is builtins.max or function is builtins.min:
            return None if args or kwargs else Fold(function)
        start = [*args, *kwargs.values()]
        if len(start) > 1 or kwargs.keys() - {"start"} or any(type(x) is str for x in start):
            return None
        if function is math.prod and not args:
            return Fold(operator.mul, *start or [1])
        return Fold(operator.add, *start or [0]) if function is builtins.sum else None


def _reduced(combine: Any, items: Any, *start: Any) -> Any:
    fold = _drained(items, Fold(combine, *map(forced, start)))
    return fold.best[0] if fold.best else functools.reduce(combine, ())


def _length(items: Unread | Rows) -> Any:
    return INTEGER.value(items.count) if isinstance(items, Rows) else as_integers(items.length())


def _listed(items: Any) -> list[Any]:
    return callee(list)(items)


def _filled(value: Any) -> list[Any] | None:
    """The items, if it is a list that a loop has filled, or may have."""
    items = value.items if type(value) is Private else value
    is_long = type(items) is list and len(items) > _LONG_LIST and is_traced(items)
    return items if is_long or (type(value) is Private and value.has_runs) else None


class _Spelled(tuple[Any, ...]):
    """A tuple that is written out in a call, whose items may be `Private` lists."""

    def plain(self, takes_arrays: bool) -> tuple[Any, ...]:
        def item(x: Any) -> Any:
            if type(x) is _Spelled:
                return x.plain(takes_arrays)
            array = lists.as_array(items) if takes_arrays and (items := _filled(x)) else None
            return Control.seen(x) if array is None else array

        return tuple(map(item, self))


class Control:
    BREAK, CONTINUE = Signal(Exit.BREAK), Signal(Exit.CONTINUE)
    private, terms, UNBOUND = Private, _Terms, UNBOUND
    describing, postponing = staticmethod(sequences.describing), staticmethod(sequences.postponing)
    viewing, generator = staticmethod(sequences.viewing), sequences.Generator
    pass_on, unrolled = staticmethod(access.pass_on), staticmethod(unrolled)
    wholly_unrolled = staticmethod(wholly_unrolled)

    @staticmethod
    def returned(value: Any = None) -> Signal:
        return Signal(Exit.RETURN, value)

    @staticmethod
    def seen(value: Any) -> Any:
        """What a local variable holds."""
        if type(value) is Unknown:
            value.fault()
        return value.shared() if type(value) is Private else forced(value)

    @staticmethod
    def passed(value: Any) -> Any:
        """`seen`, for a place that can take what is deferred."""
        if type(value) is Private:
            return value.passed()
        return access.pass_on(value) if isinstance(value, Deferred) else Control.seen(value)

    @staticmethod
    def among_results(value: Any) -> Any:
        """`seen`, in a tuple that is returned."""
        return Control.passed(value) if type(value) in (Private, Passed) else Control.seen(value)

    @staticmethod
    def caught() -> None:
        """Begins an `except` clause. Some errors may come only of a value being traced, not plain."""
        statements.refuse_if_ours(sys.exception())
        if isinstance(sys.exception(), TypeError | AttributeError | ValueError):
            current_trace().flow.needs_python()

    @staticmethod
    def branch(block: Block) -> Signal | None:
        return _abnormal(branch(block, _site(block)))

    @staticmethod
    def choice(expression: Callable[[], Any]) -> Any:
        """The value of an expression that may branch."""
        return branch(lambda: Signal(Exit.RETURN, expression()), _site(expression)).value

    @staticmethod
    def run_for(iterable: Any, body: Callable[[Any], Any], otherwise: Block | None = None) -> Signal | None:
        return _abnormal(_for(iterable, body, otherwise, _site(body)))

    @staticmethod
    def run_while(test: Callable[[], bool], body: Block, otherwise: Block | None = None) -> Signal | None:
        return _abnormal(run_while(test, body, otherwise, _site(body)))

    # Comprehensions. `body(sink, item)` appends to the sink what one item gives.

    @staticmethod
    def each(sink: Any, iterable: Any, body: Callable[[Any, Any], Any]) -> Any:
        def step(item: Any) -> None:
            body(sink, item)

        _for(iterable, step, None, _site(body))
        return sink

    @staticmethod
    def lister(function: Any) -> Callable[[Any], Any]:
        """What to call in place of something named `list`, in a place that can take a `Private` one."""

        def call(items: Any) -> Any:
            if function is list and _runs_code(items):
                return _drained(items, Private([]))
            return callee(function)(_made(items))

        return call

    # A list, which may be `Private`, in the uses that need not expand it.

    @staticmethod
    def listed(value: Any) -> Any:
        """`seen`, for something that a loop runs over."""
        return value if type(value) is Private and value.gives_items else Control.passed(value)

    @staticmethod
    def truth(value: Any) -> bool:
        if isinstance(value, Deferred) and isinstance(value := Control.passed(value), Unread | Rows):
            return bool(_length(value) > 0)
        if type(value := _own(value)) is not Private or type(value.items) is not list:
            return protocols.truth(Control.seen(value))
        return bool(INTEGER.value(lists.count_of(value.items)) > 0)

    @staticmethod
    def appender(owner: Any, name: str = "append") -> Any:
        """Its method `append` or `extend`."""
        if type(owner) is not Private:
            return callee(access.get_attribute(Control.seen(owner), name))

        def extend(more: Any) -> None:
            if _runs_code(more) or (is_moving(more) and more.ndim == 1):
                _drained(more, owner)
            else:
                owner.items.extend(_listed(more))

        return owner.items.append if name == "append" else extend

    @staticmethod
    def adder(owner: Any) -> Callable[[Any], Any]:
        """The first half of `owner += ...`."""
        if type(owner) is not Private:
            return functools.partial(operators.in_place, "add", Control.seen(owner))

        def add(more: Any) -> Any:
            if type(more) not in (list, tuple):  # an array has the first say
                return operators.in_place("add", owner.shared(), more)
            owner.items.extend(_listed(more))
            return owner

        return add

    @staticmethod
    def item(owner: Any, key: Any) -> Any:
        if type(owner := _own(owner)) is Private and owner.has_runs and not owner.gives_items:
            owner.shared()
        if type(owner) is Private and type(owner.items) is list and type(key) is int:
            return lists.item_at(owner.items, key) if owner.has_runs else owner.items[key]
        is_picked = type(owner) is Private and type(owner.items) is list and type(key) is Tracer
        if is_picked and not current_trace().is_outer(key.node):
            return record_at(owner.items, key)
        return get_item(owner.shared() if type(owner) is Private else Control.passed(owner), key)

    @staticmethod
    def part(owner: Any, key: Any) -> Any:
        """`owner[key]`, in a place that can take a `Private` list."""
        if type(owner := _own(owner)) is Private and type(key) is slice and owner.has_runs:
            return lists.sliced(owner, key)
        return access.use(Control.item(owner, key))

    @staticmethod
    def slicing(owner: Any, key: slice) -> Any:
        """`owner[key]`, for something that a loop runs over."""
        return sequences.slicing(Control.passed(owner), key)

    @staticmethod
    def spelled(*items: Any) -> _Spelled:
        return _Spelled(map(_own, items))

    @staticmethod
    def consumer(function: Any) -> Callable[..., Any]:
        """What to call in place of `function`, if its first argument may be a list that a loop has filled."""
        plain = callee(function)

        def call(first: Any, /, *args: Any, **kwargs: Any) -> Any:
            if type(first) is _Spelled:
                is_sparse = isinstance(function, type) and class_module(function).startswith("scipy.sparse")
                first = first.plain(takes_arrays=is_sparse)
            first = _own(Control.passed(first)) if isinstance(first, Deferred) else first
            if function is functools.reduce and len(args) in (1, 2) and not kwargs:
                return _reduced(_made(first), *args)
            if function is builtins.len and type(first) is SetOfLengths:
                return first.size
            if function is builtins.len and isinstance(first, Unread | Rows) and not (args or kwargs):
                return _length(first)
            if type(first) in (_Terms, sequences.Postponed, Rows) and (
                fold := Fold.of(function, args, kwargs)
            ):
                return fold.best[0] if _drained(first, fold).best else function(())
            is_array = type(first) is Rows and any(function is x for x in _TAKE_AN_ARRAY)
            if is_array and (array := first.as_array()) is not None:
                return plain(array, *args, **kwargs)
            is_private_list = type(first) is Private and type(first.items) is list
            if function is builtins.len and is_private_list and not (args or kwargs):
                return INTEGER.value(lists.count_of(first.items)) if first.has_runs else len(first.items)
            items = None if function is builtins.len else _filled(first)
            result = _on_whole_list(function, items, args, kwargs) if items else None
            return plain(_made(first), *args, **kwargs) if result is None else result

        return call
