"""What the users of a node contribute to its cotangent, and the sum of that.

Inside a loop, a step that touches one element of a large array must cost one element backward too. So
what a small read contributes stays small, and is added in place to the cotangent of a written array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitgrad.autodiff.activity import Activity
from jitgrad.autodiff.cotangent import Cotangent, exact, total, working_dtype
from jitgrad.autodiff.windows import Piece, assembled
from jitgrad.ir.addresses import are_aligned, covers, dropped_unless, in_range, window_indices
from jitgrad.ir.arithmetic import add, bitwise_or, is_all
from jitgrad.ir.indexing import PUT, put, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.in_turn import combined_at
from jitgrad.ir.loops.region import is_sparse
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.ranges import all_of, support
from jitgrad.ir.views import VIEW, full, update, view, whole


class Picks(NamedTuple):
    """The cotangent of what a gather reads of an array."""

    indices: tuple[Node, ...]
    cotangent: Cotangent


Contribution = Cotangent | Piece | Picks


def picks_of(node: Node, g: Cotangent) -> Picks:
    """What the cotangent of a `GATHER` node gives to its table, or to the base of a table that is a view."""
    table, *indices = node.args
    if table.op is VIEW:
        behind = [
            full(node.shape, w.start, INDEX) if w.axis is None else indices[w.axis] * w.step + w.start
            for w in table.attrs
        ]
        indices = dropped_unless(in_range(indices, table.shape), behind)
    return Picks(tuple(indices), g)


def scattered(picks: Picks, shape: Shape) -> Cotangent:
    indices, g = picks
    value = scatter(add, g._replace(coefficient=1.0).dense(), indices, shape)
    return exact(value, scatter(bitwise_or, g.live, indices, shape)).scaled(g.coefficient)


def is_small(g: Cotangent, array: Node) -> bool:
    """Whether a step must not pay for the rest of `array`. Of a padded part, only the running code knows."""
    return is_sparse(g.live, array) or (is_sparse(constant(0), array) and bool(support(g.live)))


def accumulate(contributions: Sequence[Contribution], node: Node, activity: Activity) -> Cotangent | None:
    terms = [g for g in contributions if isinstance(g, Cotangent)]
    parts = [part for part in contributions if not isinstance(part, Cotangent)]
    in_place = []
    if terms and node in activity.written:
        parts += [Piece(whole(node.shape), g) for g in terms[1:] if is_small(g, node)]
        terms[1:] = [g for g in terms[1:] if not is_small(g, node)]
        in_place = [part for part in parts if is_small(part.cotangent, node)]
        parts = [part for part in parts if not is_small(part.cotangent, node)]
    if parts:
        terms += assembled([part for part in parts if isinstance(part, Piece)], node.shape)
        terms += [scattered(part, node.shape) for part in parts if isinstance(part, Picks)]
    g = total([g for g in terms if not is_all(g.live, False)])
    if not in_place:
        return g
    return added_in_place(g or Cotangent(working_dtype(node.dtype), full(node.shape, False, BOOL)), in_place)


def added_in_place(g: Cotangent, parts: Sequence[Piece | Picks]) -> Cotangent:
    value, live = g.dense(), g.live

    def refills(part: Piece | Picks) -> bool:
        return isinstance(part, Picks) and value.op is PUT and are_aligned(part.indices, value.args[2:])

    # One that goes where a write has just been cleared comes first, so that the two become one.
    for part in sorted(parts, key=refills, reverse=True):
        term, tests = part.cotangent, support(part.cotangent.live)
        if isinstance(part, Piece) and not tests:
            window = part.window
            value = update(value, view(value, window, term.shape) + term.dense(), window)
            live = update(live, view(live, window, term.shape) | term.live, window)
            continue
        indices = part.indices if isinstance(part, Picks) else window_indices(part.window, term.shape)
        value = combined_at(add, value, term.dense(), dropped_unless(all_of(tests, term.live), indices))
        if not is_all(live, True):  # where indices repeat, they write the same
            live = put(live, full(term.shape, True, BOOL), dropped_unless(term.live, indices))
            live = full(live.shape, True, BOOL) if _has_no_gaps(live) else live
    return exact(value, live)


def _has_no_gaps(live: Node) -> bool:
    """Whether a mask was full, and each place that was cleared has been set again, as by `a[i] *= x`."""
    filled = []
    while live.op is PUT:
        if is_all(live.args[1], True):
            filled.append(live.args[2:])
        elif not any(covers(indices, live.args[2:], live.shape) for indices in filled):
            return False
        live = live.args[0]
    return is_all(live, True)
