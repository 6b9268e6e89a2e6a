"""The tangent of a square orthonormal basis, from that of the first columns, which are all that `a` fixes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast, select
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import matmul, swap_last
from jitgrad.ir.routines.linalg import inverse
from jitgrad.ir.routines.matrices import adjoint, columns, largest_element, on_diagonal, rows
from jitgrad.ir.views import concatenate, full


def _staying_normal(basis: Node, leading: Node) -> tuple[Node, Node]:
    """The spare columns, and the least tangent that keeps them normal to the others."""
    count = leading.shape[-1]
    spare = columns(basis, count, basis.shape[-1])
    return spare, -matmul(columns(basis, 0, count), matmul(adjoint(leading), spare))


def _can_turn(spare: Node) -> bool:
    return spare.size > 0 and (spare.shape[-1] > 1 or spare.dtype.kind == "c")


def _unless_it_turns(site: Site, cotangent: Node) -> Node:
    turn = matmul(swap_last(site.operands[0]), cotangent)
    turns = largest_element(turn - adjoint(turn)) > float(np.finfo(turn.dtype).eps) ** 0.25 * largest_element(
        cotangent
    )
    return cotangent * select(turns, full((), np.nan, turn.dtype), 1)


def _copy(xp: Any, out: Sequence[Any], spare: Any, tangent: Any) -> None:
    out[0][...] = tangent


_OF_SPAN = Routine(
    "tangent_of_span",
    _copy,
    tangents=lambda *_: [None],
    transpose=_unless_it_turns,
    reach=lambda site, live: live,
    feeds=lambda site, live: live,
    batching="stacked",
)


def span_tangent(basis: Node, leading: Node) -> Node:
    """For spare columns that the library chose at will. A loss that feels its choice has no gradient."""
    spare, tangent = _staying_normal(basis, leading)
    if _can_turn(spare):
        (tangent,) = call(_OF_SPAN, [spare, tangent], [(spare.shape, spare.dtype)])
    return concatenate([leading, tangent], basis.ndim - 1)


def reflections_tangent(basis: Node, leading: Node) -> Node:
    """For a product of reflections, one for each of the first columns."""
    spare, tangent = _staying_normal(basis, leading)
    if _can_turn(spare) and leading.size:
        tangent = tangent + matmul(spare, _turn(basis, spare, leading))
    return concatenate([leading, tangent], basis.ndim - 1)


def _turn(basis: Node, spare: Node, leading: Node) -> Node:
    """The rate at which the spare columns turn among themselves.

    With `d = basis - eye`, which has the rank `n` of the reflections, `d[:, n:] = d[:, :n] @ mixture`. Where
    a column needed no reflection they jump, and only their span has a derivative.
    """
    count, total = leading.shape[-1], basis.shape[-1]
    first = columns(basis, 0, count)
    eye = cast(on_diagonal(rows(first, 0, count).shape), basis.dtype)
    corner = adjoint(rows(first, 0, count)) - eye
    is_smooth = largest_element(inverse(corner)[0]) < float(np.finfo(basis.dtype).eps) ** -0.5
    inverted, _ = inverse(select(is_smooth, corner, eye))
    mixture = matmul(inverted, adjoint(rows(first, count, total)))
    moved = adjoint(rows(leading, count, total)) - matmul(adjoint(rows(leading, 0, count)), mixture)
    along = matmul(matmul(adjoint(spare), leading), mixture)
    return select(is_smooth, along - matmul(adjoint(rows(spare, 0, count)), matmul(inverted, moved)), 0)
