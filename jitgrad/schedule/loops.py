"""Builds one loop of a nest: unrolled if it is short, and with a fast body for its interior."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import equal, maximum, minimum, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_multiple, is_short, same, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import Node
from jitgrad.ir.views import uniform_value
from jitgrad.schedule import indices
from jitgrad.schedule.indices import CLAMP, COUNTER, INDEX_PRIMITIVES, NONNEGATIVE, STEP, Index
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.narrowing import Edges
from jitgrad.schedule.nest import LOAD, Body, Interleave, Loop, Span, Statement, Store, expressions
from jitgrad.schedule.target import STATIC_EXTENT, Mapping, Target

Build = Callable[[Index], list[Statement]]

UNROLLED_STEPS, UNROLLED_COST = 8, 200
HOT_COST = 2500  # a nest that is worth several workers is worth this much code in one loop
MANY_ROWS = 128


class InRow(NamedTuple):
    """The row that a loop is in, and how to build its body for another index of the same value."""

    row: Index
    build: Callable[[Index, Index], list[Statement]]


class Loops:
    def __init__(self, mapping: Mapping, target: Target, unrolls: bool, has_ranges: bool) -> None:
        self._mapping, self._target, self._unrolls, self._has_ranges = mapping, target, unrolls, has_ranges
        self._hot_cost = HOT_COST if mapping.workers > 1 else 0
        self._names = itertools.count()

    def counter(self, stop: int, start: int = 0) -> Node:
        return indices.counter(("loop", next(self._names)), stop, start)

    def inner(
        self, extent: int, lanes: bool, cost: int, build: Build, in_row: InRow | None = None
    ) -> list[Statement]:
        """`build(i)` for each `i`, where one step costs `cost`."""
        unrolls = is_short(extent, UNROLLED_STEPS) and extent * cost <= max(UNROLLED_COST, self._hot_cost)
        if unrolls and self._unrolls and not lanes:
            return [statement for index in range(extent) for statement in build(index)]
        return [self.loop(extent, lanes, build, in_row=in_row)]

    def loop(
        self, extent: int, lanes: bool, build: Build, over_rows: bool = False, in_row: InRow | None = None
    ) -> Loop:
        loop = self._over_all(extent, lanes, build, over_rows, in_row)
        whole = loop.bodies[-1]
        if not self._has_ranges or is_short(extent, max(loop.step, STATIC_EXTENT)):
            return loop
        edges = Edges(whole)
        loop, fast = loop._replace(span=edges.span()), loop.bodies[0]
        if lanes and (found := (edges if fast is whole else Edges(fast)).interior()):
            fast, (low, high) = found
            if loop.interior:
                low, high = maximum(low, loop.interior.low), minimum(high, loop.interior.high)
            return loop._replace(fast=fast, general=whole, interior=Span(low, high))
        return loop

    def _over_all(
        self, extent: int, lanes: bool, build: Build, over_rows: bool, in_row: InRow | None
    ) -> Loop:
        counter = self.counter(extent)
        whole = Body(counter, build(counter if extent > 1 else 0))
        if not lanes:
            return Loop(extent, 1, False, whole, None, over_rows)
        step, whole = self._mapping.lanes, _interleaved(whole)
        nodes = ordered(expressions(whole.statements))
        start, stop = _interior(counter, nodes)
        length = typical(extent)
        if max(length / 2, 3 * step) <= typical(stop - start) < length:
            inside = self.counter(stop, start)
            if in_row and (row := self._away_from_edges(in_row.row, nodes)) is not None:
                is_inside = equal(indices.as_value(row), indices.as_value(in_row.row))
                interior = Span(select(is_inside, indices.as_node(start), extent), indices.as_node(stop))
                fast = _interleaved(Body(inside, in_row.build(row, inside)))
                return Loop(extent, step, True, fast, whole, interior=interior)
            return Loop(extent, step, True, _interleaved(Body(inside, build(inside))), whole, over_rows)
        cost = sum(node.op.cost if isinstance(node.op, Elementwise) else node.op is LOAD for node in nodes)
        affordable = cost <= max(self._target.unmasked_cost, self._hot_cost)
        worth_a_copy = affordable and length > 2 * step and self._mapping.vector > 1
        # Where it costs no speed, many rows get the same code whether or not their last step is whole.
        any_length = worth_a_copy and over_rows and length >= MANY_ROWS and not self._target.private_lanes
        if is_multiple(extent, step) and not any_length:
            return Loop(extent, step, True, whole, None, over_rows)
        return Loop(extent, step, True, whole if worth_a_copy else None, whole, over_rows)

    def _away_from_edges(self, row: Index, nodes: Sequence[Node]) -> Index | None:
        """The nearest row that needs no tests for the first and last rows, if those are few."""
        is_plain = self._hot_cost and not self._target.private_lanes
        if not is_plain or not isinstance(row, Node) or row.op is not COUNTER:
            return None
        (start, stop), rows = _interior(row, nodes), typical(row.attrs.high + 1)
        return (
            indices.clipped(indices.as_value(row), start, stop - 1)
            if 0.9 * rows <= typical(stop - start) < rows
            else None
        )


def _interleaved(body: Body) -> Body:
    """The body with strided stores that fill each other's gaps, such as those of a narrow row, joined."""
    statements: list[Statement] = []
    sets: dict[tuple[int, Storage, Hashable], dict[int, Store]] = defaultdict(dict)
    for statement in body.statements:
        if isinstance(statement, Store) and statement.place.op is LOAD and uniform_value(statement.guard):
            offset, terms = indices.terms_of(indices.as_index(statement.place.args[0]))
            is_regular = all(term.op in (COUNTER, STEP) for term in terms)
            if is_regular and is_short(stride := terms.get(body.counter, 0), STATIC_EXTENT) and stride > 1:
                key = terms[body.counter], statement.place.attrs, frozenset(terms.items())
                sets[key][offset] = statement
                continue
        statements.append(statement)
    for (stride, *_), by_offset in sets.items():
        offsets = sorted(by_offset, key=typical)
        stores = [by_offset[offset] for offset in offsets]
        full = same(tuple(offsets), tuple(offsets[0] + k for k in range(stride)))
        statements += [Interleave(stores)] if full else stores
    return Body(body.counter, statements)


def _interior(counter: Node, nodes: Sequence[Node]) -> tuple[int, int]:
    """The longest stretch of a counter's range on which no comparison or clamp of it changes its mind."""
    extent = counter.attrs.high + 1
    cuts = {0, extent}
    for node in nodes:
        if node.op in (NONNEGATIVE, CLAMP) and node.args[0].op in INDEX_PRIMITIVES:
            offset, terms = indices.terms_of(indices.unclamped(node.args[0]))
            if terms.keys() == {counter}:
                scale = terms[counter]
                for edge in (0,) if node.op is NONNEGATIVE else (0, node.attrs.high + 1):
                    # The first count on the far side of `scale * count + offset >= edge`.
                    cut = -((offset - edge) // scale) if scale > 0 else (offset - edge) // -scale + 1
                    cuts.update([cut] if 0 < typical(cut) < typical(extent) and 0 <= cut <= extent else [])
    return max(itertools.pairwise(sorted(cuts, key=typical)), key=lambda ends: typical(ends[1] - ends[0]))
