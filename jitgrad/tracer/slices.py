"""Slices whose ends move from one step of a rolled loop to the next."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import maximum, minimum, select
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node
from jitgrad.tracer.trace import current_trace


class Moving(NamedTuple):
    """A slice with ends that are never negative, but may lie beyond an axis of this `extent`."""

    start: Node
    stop: Node
    step: int
    extent: int

    def span(self) -> int | None:
        """`stop - start`, if that is the same in each step."""
        gap = linear(self.stop - self.start)
        return None if gap is None or gap.terms else gap.offset

    def fixed_length(self) -> int:
        """Its length, which must not change. A step in which the slice is cut short is left to Python."""
        flow = current_trace().flow
        if (span := self.span()) is None or span > self.extent:
            flow.refuse()
        flow.fail_if(self.stop > self.extent)
        return len(range(0, span, self.step))

    def varying_length(self) -> tuple[Node, int]:
        """Its length with a step of one, and the most that this can be."""
        length = maximum(minimum(self.stop, self.extent) - self.start, 0)
        longest = bounds(self.stop - self.start, current_trace().flow.ranges)[1]
        return length, int(max(min(longest, self.extent), 1))


def _end(value: Any, default: int, extent: int, wraps: bool) -> Node:
    if not isinstance(value, Tracer):
        return constant(default if value is None else slice(value).indices(extent)[1], INDEX)
    if value.shape or value.dtype.kind not in "iu":
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    node, flow = as_node(value, INDEX), current_trace().flow
    if (is_negative := flow.known(node < 0)) is False:
        return node
    if wraps:
        return select(node < 0, maximum(node + extent, 0), node)
    node = node + extent if is_negative else node
    flow.fail_if(node < 0)
    return node


def moving_slice(item: slice, extent: int) -> Moving | None:
    trace = current_trace()
    if not trace.flow.loops or all(
        trace.is_outer(x.node) for x in (item.start, item.stop) if type(x) is Tracer
    ):
        return None
    step = 1 if item.step is None else operator.index(item.step)
    if step < 1:
        trace.flow.refuse()
    has_two_ends = type(item.start) is type(item.stop) is Tracer
    gap = linear(as_node(item.stop, INDEX) - as_node(item.start, INDEX)) if has_two_ends else None
    wraps = gap is None or bool(gap.terms)
    return Moving(_end(item.start, 0, extent, wraps), _end(item.stop, extent, extent, wraps), step, extent)
