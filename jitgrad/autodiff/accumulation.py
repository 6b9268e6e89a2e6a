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
from jitgrad.ir.addresses import dropped_unless, in_range
from jitgrad.ir.arithmetic import add, bitwise_or, is_all
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import scatter
from jitgrad.ir.loops.in_turn import combined_at
from jitgrad.ir.loops.region import is_sparse
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.views import VIEW, full, update, view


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


def accumulate(contributions: Sequence[Contribution], node: Node, activity: Activity) -> Cotangent | None:
    terms = [g for g in contributions if isinstance(g, Cotangent)]
    parts = [part for part in contributions if not isinstance(part, Cotangent)]
    in_place = []
    if terms and node in activity.written:
        in_place = [part for part in parts if is_sparse(part.cotangent.live, node)]
        parts = [part for part in parts if not is_sparse(part.cotangent.live, node)]
    if parts:
        terms += assembled([part for part in parts if isinstance(part, Piece)], node.shape)
        terms += [scattered(part, node.shape) for part in parts if isinstance(part, Picks)]
    g = total([g for g in terms if not is_all(g.live, False)])
    if not in_place:
        return g
    value = g.dense() if g else full(node.shape, 0, working_dtype(node.dtype))
    live = g.live if g else full(node.shape, False, BOOL)
    for part in in_place:
        value = _combined(add, value, part.cotangent.dense(), part)
        live = live if is_all(live, True) else _combined(bitwise_or, live, part.cotangent.live, part)
    return exact(value, live)


def _combined(combine: Elementwise, array: Node, values: Node, place: Piece | Picks) -> Node:
    if isinstance(place, Piece):
        return update(array, combine(view(array, place.window, values.shape), values), place.window)
    return combined_at(combine, array, values, place.indices)
