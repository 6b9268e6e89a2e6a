"""Between traced integers, which the user's code sees, and the extents that they stand for in shapes."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import cast, equal, not_equal
from jitgrad.ir.extents import Extent, Relation, Scope, Symbol, capacity, least, most, typical
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.lengths import extent_of
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.padding import Unpaddable, pad
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.flow import Flow
from jitgrad.tracer.trace import current_trace

_LONGEST_MOVING = 1 << 24  # of a new array, which takes the memory of its bound


class _Steps(Scope):
    """The lengths that move with rolled loops. A step that breaks an assumption is left to Python."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def example(self, extent: Extent) -> int:
        return int(extent.given(lambda x: (least(x.low) + x.typical + 1) // 2 if x.moves else x.typical))

    def assume(self, extent: Extent, relation: Relation) -> None:
        gap = constant(extent, INDEX)
        failed = {
            Relation.AT_LEAST: gap < 0,
            Relation.EQUAL: not_equal(gap, 0),
            Relation.UNEQUAL: equal(gap, 0),
        }
        self._flow.fail_if(failed[relation])

    def pin(self, extent: Extent) -> NoReturn:
        self._flow.refuse()

    def padded(self, node: Node) -> Node:
        try:
            return pad(node)
        except Unpaddable:
            self._flow.refuse()


class _Moving(Symbol):
    def __init__(self, flow: Flow, node: Node, low: Any, high: Any) -> None:
        super().__init__(_Steps(flow), low, high, typical(high), moves=True)
        self.node = node


def _symbol(node: Node, low: Any, high: Any) -> Extent:
    flow = current_trace().flow
    return flow.symbols.setdefault(node, _Moving(flow, node, low, high)).extent


def moving_extent(count: Node, longest: int) -> int:
    """The extent for a count that is never negative. Sums stay sums, so `i` and `n - i` add up to `n`."""
    form, known = linear(count), current_trace().flow.ranges
    assert form is not None
    ranges = {term: bounds(term, known) for term in form.terms}
    if count in ranges and most(ranges[count][1]) > most(longest):
        return _symbol(count, 0, longest)
    if all(least(low) >= 0 and most(high) < math.inf for low, high in ranges.values()):
        total = form.offset + sum(scale * _symbol(x, *ranges[x]) for x, scale in form.terms.items())
        if least(total) >= 0 and typical(capacity(total)) <= typical(longest):
            return total
    return _symbol(count, 0, longest)


def _size(x: Any) -> Any:
    if not isinstance(x, Tracer) or x.shape or x.dtype.kind not in "iu" or x.others:
        return x
    trace, node = current_trace(), cast(x.node, INDEX)
    if (extent := extent_of(node)) is not None:
        return extent
    if trace.is_outer(node) or most(longest := bounds(node, trace.flow.ranges)[1]) > _LONGEST_MOVING:
        return x
    trace.flow.fail_if(node < 0)
    return moving_extent(node, longest)


def as_extents(value: Any) -> Any:
    """`value` with extents in place of the traced integers that can be lengths."""
    return map_nested(_size, value)


def as_integers(value: Any) -> Any:
    """An extent, or a shape, as the user's code gets it."""
    if type(value) is tuple and Extent in map(type, value):
        return tuple(map(as_integers, value))
    return Tracer(constant(value, INDEX), Kind.PYTHON) if type(value) is Extent else value
