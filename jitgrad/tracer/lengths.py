"""Between traced integers, which the user's code sees, and the extents that they stand for in shapes."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from jitgrad.ir.addresses import linear
from jitgrad.ir.arithmetic import add, cast, equal
from jitgrad.ir.extents import Extent, Scope, capacity, least, most, symbols_in, typical
from jitgrad.ir.intervals import bounds
from jitgrad.ir.leaves import constant
from jitgrad.ir.lengths import extent_of
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.padding import pad
from jitgrad.ir.reductions import reduce
from jitgrad.ir.selections import Count, mask_for, true_places, unpack
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.containers import map_nested
from jitgrad.tracer.provenance import user_source
from jitgrad.tracer.trace import current_trace

_LONGEST_MOVING = 1 << 24  # of a new array, which takes the memory of its bound
# Work of more than this for each row, and in all, is spared most of the padding.
_COSTLY_ROW, _COSTLY = 32, 1 << 17
_SPARE = 1.25


def ample(count: int) -> int:
    """A round number of rows that leaves some to spare."""
    wanted = max(int(count * _SPARE), 32)
    unit = 1 << (wanted.bit_length() - 3)
    return -(-wanted // unit) * unit


class _Moving(Scope):
    """A length that moves and was made at `site`.

    If it has one value in a call, an assumption on it leaves a guard, and a pin has it counted.
    If it changes with a rolled loop, a step that breaks an assumption is left to Python.
    """

    def __init__(self) -> None:
        self.site, self._is_weighed = user_source(), False

    def is_nonnegative(self, extent: Extent) -> bool:
        middle = extent.given(lambda x: (least(x.low) + x.typical + 1) // 2 if x.moves else x.typical)
        return current_trace().assume(constant(extent, INDEX) >= 0, middle >= 0)

    def is_zero(self, extent: Extent, is_likely: bool) -> bool:
        return current_trace().assume(equal(constant(extent, INDEX), 0), is_likely)

    def pin(self, extent: Extent) -> NoReturn:
        trace = current_trace()
        if trace.is_outer(constant(extent, INDEX)):
            trace.count_at({x.scope.site for x in symbols_in(extent, Count)})  # type: ignore[attr-defined]
        trace.flow.refuse()

    def admit(self, node: Node) -> Node:
        if not node.moves:
            return unpack(node) or pad(node)
        for count in symbols_in(node.size, Count):
            count.scope.weigh(count, typical(node.size))  # type: ignore[attr-defined]
        return node

    def weigh(self, count: Count, size: int) -> None:
        """Lower the bound under a guard, if work of this size is costly and would be mostly on padding."""
        trace, rows = current_trace(), max(typical(count.high), 1)
        work = size * math.prod(typical(attempt.loop.length) for attempt in trace.flow.loops)
        if self._is_weighed or work <= max(_COSTLY_ROW * rows, _COSTLY):
            return
        self._is_weighed = True
        saving = 2 if size > _COSTLY_ROW * rows else 8  # light work gains more from being fused

        def choose() -> int:
            bound = ample(int(trace.peek(count.node)))
            return bound if saving * bound <= rows else most(count.high)

        if trace.is_known(count.node) and (bound := trace.bound(choose, lambda n: count.node > n)) < rows:
            count.high, count.typical, count.mask = bound, bound, None


def _symbol(node: Node, low: Any, high: Any, mask: Node | None = None) -> int:
    trace = current_trace()
    if (count := trace.flow.counts.get(node)) is None:
        scope = _Moving()
        if trace.must_count(node, scope.site):
            return int(trace.concrete(node))
        count = trace.flow.counts[node] = Count(scope, node, low, high, mask)
        trace.flow.count_sites.add(scope.site)
        trace.flow.limit(node, high)
    return count.extent


def moving_extent(count: Node, longest: Any) -> int:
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


def true_positions(flags: Node) -> list[Node]:
    """`np.nonzero` of a boolean node."""
    trace = current_trace()
    if trace.is_constant(flags):
        return [constant(index, INDEX) for index in trace.peek(flags).nonzero()]
    mask = mask_for(flags)
    count, longest = reduce(add, cast(mask, INDEX)), capacity(flags.size)
    trace.flow.limit(count, longest)
    is_single = most(longest) < 2 and trace.is_outer(count)
    length = int(trace.concrete(count)) if is_single else _symbol(count, 0, longest, mask)
    return true_places(flags, length)


def _size(x: Any) -> Any:
    if not isinstance(x, Tracer) or x.shape or x.dtype.kind not in "iu" or x.others:
        return x
    trace, node = current_trace(), cast(x.node, INDEX)
    if (extent := extent_of(node)) is not None:
        return extent
    is_of_counts = (form := linear(node)) is not None and form.terms.keys() <= trace.flow.counts.keys()
    if trace.is_outer(node) and not is_of_counts:
        return x
    if most(longest := bounds(node, trace.flow.ranges)[1]) > _LONGEST_MOVING:
        return x
    return moving_extent(node, longest) if trace.assume(node >= 0, True) else x


def as_extents(value: Any) -> Any:
    """`value` with extents in place of the traced integers that can be lengths."""
    return map_nested(_size, value)


def as_integers(value: Any) -> Any:
    """An extent, or a shape, as the user's code gets it."""
    if type(value) is tuple and Extent in map(type, value):
        return tuple(map(as_integers, value))
    return Tracer(constant(value, INDEX), Kind.PYTHON) if type(value) is Extent else value
