"""The break points that an integrand has of itself, at which its derivatives need the range to be cut."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, fmod, maximum, minimum, not_equal, quotient, select
from jitgrad.ir.graph import Graph, dependents, ordered
from jitgrad.ir.indexing import GATHER
from jitgrad.ir.leaves import iota
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.views import base_of, full, positions
from jitgrad.libraries.scipy.solvers.callbacks import State, repeat
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.quadrature.segments import Segments, coincide
from jitgrad.libraries.scipy.solvers.roots.brackets import narrowed
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root
from jitgrad.libraries.scipy.solvers.status import Room
from jitgrad.libraries.scipy.solvers.switches import Switches, changes_sign
from jitgrad.libraries.scipy.solvers.vectors import (
    FALSE,
    TRUE,
    ZERO,
    first_true,
    flat,
    item,
    joined,
    leading,
    picked,
    rows_at,
    with_rows,
)

_NEAREST = 1e-30  # to the start of a segment, which may be at infinity
_STRIDE = 1 / 64  # of a segment: an index that changes and changes back within it is not noticed
_PARTS, _MOST_PROBES = 32, 1 << 15  # of an interval, and values of all gaps together


def _subdivided(mesh: State, parts: int) -> State:
    grid = (mesh.low.size, parts)
    low, width = leading(mesh.low, grid), leading(mesh.high - mesh.low, grid) / parts
    places = cast(positions(grid, 1), float)
    high = select(places < parts - 1, low + width * (places + 1), leading(mesh.high, grid))
    segment = flat(leading(mesh.segment, grid))
    return State(segment=segment, low=flat(low + width * places), high=flat(high), count=mesh.count * parts)


def crossings(switches: Switches, segments: Segments, mesh: State) -> Node:
    """Where the gaps change sign within the intervals of `mesh`, with derivatives, and then infinities.

    If none moves, it finds just the first few: with more, the integral is rough enough for its error to show.
    """
    gaps = switches.gaps
    room, fixed, still = Room("switches", 4 if switches.moving else 8), segments.held(), gaps.held()
    # A gap may change sign and change back within an interval.
    mesh = _subdivided(mesh, min(max(_MOST_PROBES // (mesh.low.size * switches.are_kinks.size), 1), _PARTS))
    ends = [fixed.places(mesh.segment, maximum(u, _NEAREST))[0] for u in (mesh.low, mesh.high)]
    before, after = (still.mapped(x)[0] for x in ends)
    is_live = (iota(mesh.low.size) < mesh.count) & fixed.is_used(mesh.segment)
    flips = flat(changes_sign(before, after) & leading(is_live, before.shape))

    def note(s: State) -> dict[str, Node]:
        # Gaps of one size at both ends of an interval, as those of `a < b` and `b < a`, have one crossing.
        same = [
            equal(x, rows_at(x, s.at)) for x in (intervals, flat(absolute(before)), flat(absolute(after)))
        ]
        left = s.left & ~(same[0] & same[1] & same[2])
        found = select(equal(iota(room.size), s.count), s.at, s.found)
        return {
            "going": any_of(left),
            "at": first_true(left),
            "left": left,
            "found": found,
            "count": s.count + 1,
        }

    slots, intervals = full((room.size,), 0, INDEX), flat(positions(before.shape, 0))
    end = repeat(note, room.size, any_of(flips), at=first_true(flips), left=flips, found=slots, count=ZERO)
    room.grow_if(end.going if switches.moving else FALSE)
    interval, which = quotient(end.found, before.shape[1]), fmod(end.found, before.shape[1])

    def chosen(formula: Formula) -> Callable[[Node], Node]:
        single = Formula.of(lambda x, index: [picked(formula(x), index)], *formula.arguments, ZERO)
        return lambda x: single.mapped(x, which)[0]

    segment, low, high = (
        rows_at(x, interval) for x in (mesh.segment, maximum(mesh.low, _NEAREST), mesh.high)
    )

    def gap(u: Node) -> Node:
        return chosen(still)(fixed.places(segment, u)[0])

    _, u = narrowed(lambda u: changes_sign(gap(low), gap(u)), low, high, end.count > 0)
    past = fixed.places(segment, u)[0]
    first, last = item(fixed.edges, 0), item(fixed.edges, fixed.edges.size - 1)
    is_inner = (iota(room.size) < end.count) & ~coincide(past, first) & ~coincide(past, last)
    return select(is_inner, implicit_root(past, chosen(gaps), coupled=False), np.inf)


def table_indices(formula: Formula, moving: list[Node]) -> Formula | None:
    """The vector of varying indices at which it reads tables that are made from the `moving` inputs."""
    order = ordered(formula.graph.outputs)
    varying, moved = dependents(order, formula.arguments), dependents(order, moving)
    reads = [x for x in order if x.op is GATHER and x.dtype.kind in "fc" and x.args[0] in moved]
    indices = dict.fromkeys(base_of(index) for x in reads for index in x.args[1:] if index in varying)
    if not indices:
        return None
    return Formula(Graph(formula.graph.inputs, (joined(list(indices)),)), formula.operands)


def knots(indices: Formula, segments: Segments) -> Node:
    """Where the indices change, and then infinities."""
    room, fixed, still = Room("knots", 64), segments.held(), indices.held()

    def sweep(s: State) -> dict[str, Node]:
        def has_changed(u: Node) -> Node:
            return any_of(not_equal(*(still(fixed.place(s.segment, at)[0]) for at in (s.u, u))))

        trial = minimum(s.u + _STRIDE, 1)
        is_knot = has_changed(trial)
        _, u = narrowed(has_changed, s.u, trial, is_knot)
        found = with_rows(s.found, select(is_knot, s.count, -1), fixed.place(s.segment, u)[0])
        count, segment = s.count + cast(is_knot, INDEX), s.segment + cast(u >= 1, INDEX)
        going = (segment < fixed.count) & (count <= room.size)
        return {
            "going": going,
            "u": select(u >= 1, _NEAREST, u),
            "segment": segment,
            "found": found,
            "count": count,
        }

    most = room.size + round(2 / _STRIDE) * fixed.edges.size
    nowhere = full((room.size,), np.inf, float)
    end = repeat(sweep, most, TRUE, u=full((), _NEAREST, float), segment=ZERO, found=nowhere, count=ZERO)
    room.grow_if(end.count > room.size)
    return end.found
