"""What a `for` loop runs over, as a number of steps and the item of any one step."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.frontend import access, protocols
from jitgrad.frontend.callbacks import routed
from jitgrad.frontend.control.lists import Private, Run, item_at, length_of
from jitgrad.frontend.control.records import Outside, Rows, record_at
from jitgrad.frontend.control.values import Form, is_moving
from jitgrad.frontend.items import get_item
from jitgrad.guards.columns import Unread
from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import maximum, minimum
from jitgrad.ir.division import floor_divide, remainder
from jitgrad.ir.indexing import gather
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.trace import callee, current_trace

INTEGER = Form(Kind.PYTHON, (), INDEX)
SKIPPED = Inert()  # the item of a step that a filter leaves out


class Steps(Inert):
    """Nothing is cached, since a list may change while a loop runs over it."""

    sources: Sequence[Any] = ()  # the containers that it reads, and the functions that it calls
    runs_code = False  # whether it may have effects to make an item
    skips = False

    def count(self) -> Node:
        raise NotImplementedError

    def at(self, step: Node) -> Any:
        """The item of a step that is known to be taken."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        """Python's own iterator over the items."""
        raise NotImplementedError


class Range(Steps):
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


class Items(Steps):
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
        if (run := self._open_run()) is not None:
            return run.count
        if type(self._items) is Tracer:
            return constant(self._items.shape[0], INDEX)
        return constant(length_of(self._contents) if self.sources else len(self._items), INDEX)

    def at(self, step: Node) -> Any:
        index, items = INTEGER.value(step), self._contents
        if is_moving(items) and items.ndim == 1:  # with no check of the index, which no bounds would prove
            return Tracer(gather(items.node, [step]), Kind.SCALAR)
        if isinstance(items, Tracer):
            return items[index]
        if (run := self._open_run()) is not None:
            return run.at(step)
        return item_at(items, index) if type(index) is int else record_at(items, index)

    def frozen(self) -> Steps:
        """The items as they are now, which is how `itertools` takes them. The rows of an array are views."""
        items = self._whole()
        if isinstance(items, Tracer):
            return self if items.ndim > 1 else Items(Tracer(items.node))
        return Items(tuple(items))

    def _whole(self) -> Any:
        return self._items.shared() if type(self._items) is Private else self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._whole())


class Listed(Items):
    """What a library's iterable gives. No other code has those items, so no step can have changed them."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = tuple(items)


class Numbers(Items):
    """The items of a pandas column, which are Python's numbers."""

    def at(self, step: Node) -> Any:
        return super().at(step).item()

    def _whole(self) -> Any:
        return self._items.tolist()


class View(Items):
    """The keys, values or items of a dict, or the items of a set or a string."""

    def __init__(self, table: Any, view: Callable[[Any], Any]) -> None:
        self._items, self._view, self.sources = table, view, [table]

    @property
    def _contents(self) -> Any:
        return tuple(self._whole())

    def _whole(self) -> Any:
        return self._view(self._items)


@dataclass(frozen=True)
class Part:
    """A slice, as a function that can be hashed."""

    start: int | None
    stop: int | None
    step: int | None

    def __call__(self, items: Any, /) -> Any:
        return items[self.start : self.stop : self.step]


class Records(Items):
    """What a view shows of the records in a container from outside."""

    def __init__(self, source: Unread, view: Callable[[Any], Any] = iter) -> None:
        self._source, self._view, self.sources = source, view, [source]

    def count(self) -> Node:
        column = Outside.of(self._source, self._view)
        return constant(len(self._whole()) if self._source.is_read else column.count, INDEX)

    def at(self, step: Node) -> Any:
        source, index = self._source, INTEGER.value(step)
        if not source.is_read and type(index) is not int and current_trace().flow.loops:
            return Outside.of(source, self._view).at(step)
        if not source.is_read and type(index) is int and source.is_sequence:
            place = index if self._view is iter else self._view(range(source.length()))[index]
            return access.pass_on(get_item(source, place))
        return Items(tuple(self._whole())).at(step)

    def frozen(self) -> Steps:
        return self

    def _whole(self) -> Any:
        return self._source.force() if self._view is iter else self._view(self._source.force())


class RowSteps(Items):
    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def count(self) -> Node:
        return self._rows.count

    def at(self, step: Node) -> Any:
        return self._rows.at(step)

    def _whole(self) -> Any:
        return self._rows.force()


class Zip(Steps):
    def __init__(self, parts: Sequence[Steps], strict: bool) -> None:
        self._strict = strict
        self._parts, self.sources = parts, [x for part in parts for x in part.sources]
        self.runs_code = any(part.runs_code for part in parts)

    def count(self) -> Node:
        return functools.reduce(minimum, (part.count() for part in self._parts))

    def at(self, step: Node) -> Any:
        return tuple(part.at(step) for part in self._parts)

    def __iter__(self) -> Iterator[Any]:
        return zip(*self._parts, strict=self._strict)


class Enumerate(Steps):
    def __init__(self, inner: Steps, start: int) -> None:
        self._inner, self._start, self.sources = inner, start, inner.sources
        self.runs_code = inner.runs_code

    def count(self) -> Node:
        return self._inner.count()

    def at(self, step: Node) -> Any:
        return INTEGER.value(step + self._start), self._inner.at(step)

    def __iter__(self) -> Iterator[Any]:
        return enumerate(self._inner, self._start)


class Mapped(Steps):
    runs_code = True

    def __init__(self, function: Any, operands: Zip) -> None:
        self._function, self._operands, self.sources = function, operands, [function, *operands.sources]

    def count(self) -> Node:
        return self._operands.count()

    def at(self, step: Node) -> Any:
        return callee(self._function)(*self._operands.at(step))

    def __iter__(self) -> Iterator[Any]:
        return itertools.starmap(routed(self._function), self._operands)


class Filtered(Steps):
    runs_code = skips = True

    def __init__(self, test: Any, inner: Steps) -> None:
        self._test, self._inner, self.sources = test, inner, [test, *inner.sources]

    def count(self) -> Node:
        return self._inner.count()

    def at(self, step: Node) -> Any:
        item = self._inner.at(step)
        return item if protocols.truth(callee(self._test)(item)) else SKIPPED

    def __iter__(self) -> Iterator[Any]:
        return callee(filter)(self._test, iter(self._inner))


class Generated(Steps):
    """A generator expression. `body(sink, item)` appends what it gives for one item, if anything."""

    runs_code = True

    def __init__(
        self, inner: Steps, body: Callable[[Any, Any], Any], original: Callable[[Any], Any], skips: bool
    ) -> None:
        self._inner, self._body, self._original = inner, body, original
        self.sources, self.skips = [body, *inner.sources], skips

    def count(self) -> Node:
        return self._inner.count()

    def at(self, step: Node) -> Any:
        sink: list[Any] = []
        self._body(sink, self._inner.at(step))
        return sink[0] if sink else SKIPPED

    def __iter__(self) -> Iterator[Any]:
        return self._original(iter(self._inner))


class Reversed(Steps):
    def __init__(self, inner: Range | Items) -> None:
        self._inner, self._count, self.sources = inner, inner.count(), inner.sources

    def count(self) -> Node:
        return self._count

    def at(self, step: Node) -> Any:
        return self._inner.at(self._count - 1 - step)

    def __iter__(self) -> Iterator[Any]:
        return reversed(self._inner)


class Pairwise(Steps):
    def __init__(self, inner: Range | Items) -> None:
        self._inner, self.sources = inner, inner.sources

    def count(self) -> Node:
        return maximum(self._inner.count() - 1, 0)

    def at(self, step: Node) -> Any:
        return self._inner.at(step), self._inner.at(step + 1)

    def __iter__(self) -> Iterator[Any]:
        return itertools.pairwise(self._inner)


class Product(Steps):
    def __init__(self, pools: Sequence[Steps]) -> None:
        self._pools, self.sources = pools, [x for pool in pools for x in pool.sources]

    def count(self) -> Node:
        return constant(math.prod(map(size_of, self._pools)), INDEX)

    def at(self, step: Node) -> Any:
        items = []
        for pool in reversed(self._pools):
            items.append(pool.at(remainder(step, size_of(pool))))
            step = floor_divide(step, size_of(pool))
        return tuple(items[::-1])

    def __iter__(self) -> Iterator[Any]:
        return itertools.product(*self._pools)


class Choices(Steps):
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


def size_of(steps: Steps) -> int:
    return int(current_trace().concrete(steps.count()))
