"""Which positions a slice takes, where its ends or the length of its axis may be traced."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import maximum, minimum, select
from jitgrad.ir.division import floor_divide
from jitgrad.ir.extents import Extent, capacity, moves, typical
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.views import count_steps, positions_in
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.lengths import as_extents, moving_extent
from jitgrad.tracer.trace import current_trace


class Taken(NamedTuple):
    """`length` positions, `step` apart, from `start` on. A start that moves is a node."""

    start: int | Node
    length: int
    step: int


def taken(item: slice, extent: int) -> Taken:
    trace, step = current_trace(), 1 if item.step is None else operator.index(item.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    ends = (item.start, item.stop)[:: 1 if step > 0 else -1]
    if moves(extent) or any(type(x) is Tracer and not trace.is_outer(x.node) for x in ends):
        return _moving(ends, step, extent)
    start, stop = (_fixed_end(as_extents(x)) for x in (item.start, item.stop))
    if moves(start) or moves(stop):
        return _moving(ends, step, extent)
    return Taken(*positions_in(slice(start, stop, step), extent))


def _fixed_end(end: Any) -> int | None:
    return end if end is None or type(end) is Extent else _index(end)


def _index(end: Any) -> int:
    if not hasattr(end, "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return operator.index(end)


def _smaller(a: Node, b: Node) -> Node:
    known = current_trace().flow.known
    return a if known(a <= b) else b if known(b <= a) else minimum(a, b)


def nonnegative(x: Node) -> Node:
    return x if current_trace().flow.known(x >= 0) else maximum(x, 0)


def _moving_end(end: Any, size: Node, shift: int, wraps: bool) -> Node:
    """It is never negative, but may lie beyond the axis."""
    is_traced_integer = type(end) is Extent or (
        type(end) is Tracer and not end.shape and end.dtype.kind in "iu"
    )
    node = as_node(end if is_traced_integer else max(min(_index(end), 2**62), -(2**62)), INDEX)
    flow = current_trace().flow
    if (is_negative := flow.known(node < 0)) is False:
        return node + shift
    if wraps:
        wrapped = nonnegative(node + size + shift)
        return wrapped if is_negative else select(node < 0, wrapped, node + shift)
    node = node + size if is_negative else node
    flow.fail_if(node < 0)
    return node + shift


def _span(low: Node, high: Node) -> int | None:
    """`high - low`, if that is the same in each step."""
    gap = linear(high - low)
    return None if gap is None or gap.terms else gap.offset


def _moving(ends: tuple[Any, ...], step: int, extent: int) -> Taken:
    """A window of fixed length keeps it, and a step in which it is cut short is left to Python."""
    flow, size = current_trace().flow, constant(extent, INDEX)
    are_traced = flow.path is not None and all(type(x) is Tracer for x in ends)
    is_window = are_traced and _span(*(as_node(x, INDEX) for x in ends)) is not None
    low, high = (
        default if x is None else _moving_end(x, size, step < 0, wraps=not is_window)
        for x, default in zip(ends, (constant(0, INDEX), size), strict=True)
    )
    if is_window and (span := _span(low, high)) is not None and span <= capacity(extent):
        flow.fail_if(high > size)
        length = count_steps(span, step)
    else:
        longest = min(bounds(high - low, flow.ranges)[1], capacity(extent), key=typical)  # type: ignore[arg-type]
        high = _smaller(high, size)
        count = nonnegative(high - low)
        if abs(step) > 1:
            count = floor_divide(count + (abs(step) - 1), abs(step))
        length = moving_extent(count, count_steps(longest, step))  # type: ignore[arg-type]
    first = low if step > 0 else high - 1
    fixed = _span(constant(0, INDEX), first)
    return Taken(first if fixed is None else fixed, length, step)
