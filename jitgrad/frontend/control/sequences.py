"""What a `for` loop runs over, as a number of steps and the item of any one step."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitgrad.frontend import protocols
from jitgrad.frontend.control.lists import Private, Run, item_at, length_of, pick
from jitgrad.frontend.control.values import Form, form_of, is_number
from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import maximum, minimum
from jitgrad.ir.division import floor_divide, remainder
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.kinds import is_numeric
from jitgrad.tracer.selected.array import is_padded
from jitgrad.tracer.stand_in import ArrayStandIn
from jitgrad.tracer.trace import callee, current_trace

INTEGER = Form(Kind.PYTHON, (), INDEX)
_ITERTOOLS = (
    itertools.product,
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
)
_MOST_CHOICES = 2**21


class Steps(Inert):
    """Nothing is cached, since a list may change while a loop runs over it."""

    sources: Sequence[Any] = ()  # the lists and tuples that it reads

    def count(self) -> Node:
        raise NotImplementedError

    def at(self, step: Node) -> Any:
        """The item of a step that is known to be taken."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        """Python's own iterator over the items."""
        raise NotImplementedError


class _Range(Steps):
    def __init__(self, *args: Any) -> None:
        self._args = args
        self._start, self._stop = (as_node(x, INDEX) for x in (args[:2] if len(args) > 1 else (0, *args)))
        self._step = operator.index(args[2]) if len(args) > 2 else 1
        range(0, 0, self._step)  # Python's error for a step of zero

    def count(self) -> Node:
        span = self._stop - self._start if self._step > 0 else self._start - self._stop
        if (form := linear(span)) is not None and not form.terms:
            span = constant(form.offset, INDEX)
        size = abs(self._step)
        return maximum(span if size == 1 else floor_divide(span + (size - 1), size), 0)

    def at(self, step: Node) -> Any:
        node, ranges = self._start + step * self._step, current_trace().flow.ranges
        if not self._is_static and step.op.name != "constant":
            first, last = bounds(self._start, ranges), bounds(self._stop, ranges)
            low, high = (first[0], last[1] - 1) if self._step > 0 else (last[0] + 1, first[1])
            own = bounds(node, ranges)
            ranges[node] = max(low, own[0]), min(high, own[1])
        return INTEGER.value(node)

    @property
    def _is_static(self) -> bool:
        return Tracer not in map(type, self._args)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plain())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.plain())

    def frozen(self) -> Steps:
        return self

    def plain(self) -> range:
        return range(*self._args)


class _Items(Steps):
    def __init__(self, items: Any) -> None:
        self._items = items
        self.sources = [self._contents] if type(self._contents) in (list, tuple) else []

    @property
    def _contents(self) -> Any:
        return self._items.items if type(self._items) is Private else self._items

    def _open_run(self) -> Run | None:
        """The one run that it consists of, if that has not been counted."""
        items = self._contents
        is_one = bool(self.sources) and len(items) == 1 and type(items[0]) is Run
        return items[0] if is_one and items[0].is_open else None

    def count(self) -> Node:
        if is_padded(self._items) and not self._items.axis:
            return self._items.mask.count
        if (run := self._open_run()) is not None:
            return run.count
        return constant(length_of(self._contents) if self.sources else len(self._items), INDEX)

    def at(self, step: Node) -> Any:
        index, items = INTEGER.value(step), self._contents
        if isinstance(items, Tracer):
            return items[index]
        if (run := self._open_run()) is not None:
            return run.at(step)
        return item_at(items, index) if type(index) is int else pick(items, index)

    def frozen(self) -> Steps:
        """The items as they are now, which is how `itertools` takes them. The rows of an array are views."""
        items = self._whole()
        if isinstance(items, Tracer):
            return self if items.ndim > 1 else _Items(Tracer(items.node))
        return _Items(tuple(items))

    def _whole(self) -> Any:
        return self._items.shared() if type(self._items) is Private else self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._whole())


class _Numbers(_Items):
    """The items of a pandas column, which are Python's numbers."""

    def at(self, step: Node) -> Any:
        return super().at(step).item()

    def _whole(self) -> Any:
        return self._items.tolist()


class _Zip(Steps):
    def __init__(self, parts: Sequence[Steps], strict: bool) -> None:
        self._strict = strict
        self._parts, self.sources = parts, [x for part in parts for x in part.sources]

    def count(self) -> Node:
        return functools.reduce(minimum, (part.count() for part in self._parts))

    def at(self, step: Node) -> Any:
        return tuple(part.at(step) for part in self._parts)

    def __iter__(self) -> Iterator[Any]:
        return zip(*self._parts, strict=self._strict)


class _Enumerate(Steps):
    def __init__(self, inner: Steps, start: int) -> None:
        self._inner, self._start, self.sources = inner, start, inner.sources

    def count(self) -> Node:
        return self._inner.count()

    def at(self, step: Node) -> Any:
        return INTEGER.value(step + self._start), self._inner.at(step)

    def __iter__(self) -> Iterator[Any]:
        return enumerate(self._inner, self._start)


class _Reversed(Steps):
    def __init__(self, inner: _Range | _Items) -> None:
        self._inner, self._count, self.sources = inner, inner.count(), inner.sources

    def count(self) -> Node:
        return self._count

    def at(self, step: Node) -> Any:
        return self._inner.at(self._count - 1 - step)

    def __iter__(self) -> Iterator[Any]:
        return reversed(self._inner)


class _Product(Steps):
    def __init__(self, pools: Sequence[Steps]) -> None:
        self._pools, self.sources = pools, [x for pool in pools for x in pool.sources]

    def count(self) -> Node:
        return constant(math.prod(map(_size, self._pools)), INDEX)

    def at(self, step: Node) -> Any:
        items = []
        for pool in reversed(self._pools):
            items.append(pool.at(remainder(step, _size(pool))))
            step = floor_divide(step, _size(pool))
        return tuple(items[::-1])

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*self._pools)


class _Choices(Steps):
    """Combinations or permutations: each row of `table` says which items of the pool a step gets."""

    def __init__(self, pool: Steps, table: list[tuple[int, ...]]) -> None:
        self._pool, self._table, self.sources = pool, table, pool.sources
        self._columns = [constant(column, INDEX) for column in zip(*table, strict=True)]

    def count(self) -> Node:
        return constant(len(self._table), INDEX)

    def at(self, step: Node) -> Any:
        row = INTEGER.value(step)
        return tuple(self._pool.at(Tracer(column)[row].node) for column in self._columns)

    def __iter__(self) -> Iterator[Any]:
        items = list(self._pool)
        return (tuple(items[index] for index in row) for row in self._table)


def _size(steps: Steps) -> int:
    return int(current_trace().concrete(steps.count()))


def _from_itertools(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps | None:
    chooses = function is not itertools.product
    parts = [steps_of(x) for x in (args[:1] if chooses else args)]
    pools = [x.frozen() for x in parts if isinstance(x, _Range | _Items)]
    if not pools or len(pools) < len(parts) or not all(current_trace().is_outer(x.count()) for x in pools):
        return None
    if not chooses:
        is_plain = kwargs.keys() <= {"repeat"} and kwargs.get("repeat", 1) > 0
        return _Product(pools * kwargs.get("repeat", 1)) if is_plain else None
    table = list(itertools.islice(function(range(_size(pools[0])), *args[1:], **kwargs), _MOST_CHOICES))
    return _Choices(pools[0], table) if len(table) < _MOST_CHOICES else None


def _is_integer(value: Any) -> bool:
    return is_number(value) and not (form := form_of(value)).shape and form.dtype.kind == "i"


def steps_of(value: Any) -> Steps | None:
    if isinstance(value, Steps):
        return value
    if type(value) is range and _is_integer(value.start) and _is_integer(value.stop):
        return _Range(value.start, value.stop, value.step)
    if type(value) is np.ndarray and value.ndim and is_numeric(value.dtype) and not value.flags.writeable:
        rows = asarray(value)  # a library's own array, such as the values of a frame
        rows.writeable = False
        return _Items(rows)
    if isinstance(value, ArrayStandIn) and value.yields_numbers:
        return _Numbers(value.traced_array())
    if type(value) in (list, tuple) or (isinstance(value, Tracer) and value.ndim):
        return _Items(protocols.iterate(value))
    return _Items(value) if type(value) is Private else None


def _described(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Steps | None:
    if function is builtins.range:
        return _Range(*args) if 1 <= len(args) <= 3 and not kwargs and all(map(_is_integer, args)) else None
    if function is builtins.enumerate and args and (inner := steps_of(args[0])) is not None:
        starts = [*args[1:], *kwargs.values()] or [0]
        is_plain = len(starts) == 1 and type(starts[0]) is int and kwargs.keys() <= {"start"}
        return _Enumerate(inner, starts[0]) if is_plain else None
    if any(function is x for x in _ITERTOOLS):
        return _from_itertools(function, args, kwargs)
    if function is np.ndindex and not kwargs:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        return _Product([*map(_Range, shape)]) if all(type(n) is int and n >= 0 for n in shape) else None
    parts = [steps for x in args if (steps := steps_of(x)) is not None]
    if not args or len(parts) < len(args):
        return None
    if function is builtins.zip and kwargs.keys() <= {"strict"}:
        strict = bool(kwargs.get("strict"))
        return None if strict and len({part.count() for part in parts}) > 1 else _Zip(parts, strict)
    if function is builtins.reversed and len(parts) == 1 and not kwargs:
        return _Reversed(parts[0]) if isinstance(parts[0], _Range | _Items) else None
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, _Range):
        return value.plain()
    if isinstance(value, Steps):
        return iter(value)
    return value.shared() if type(value) is Private else value


def describing(function: Any) -> Callable[..., Any]:
    """What to call in the head of a `for`, in place of something named `range`, `zip` or the like."""

    def call(*args: Any, **kwargs: Any) -> Any:
        steps = _described(function, args, kwargs)
        return callee(function)(*map(_plain, args), **kwargs) if steps is None else steps

    return call
