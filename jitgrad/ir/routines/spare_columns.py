"""The tangent of a square orthonormal basis, from that of the first columns, which are all that `a` fixes."""

from __future__ import annotations

import numpy as np

from jitgrad.ir.arithmetic import cast, select
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import matmul
from jitgrad.ir.routines.gauge import up_to_gauge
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


def span_tangent(basis: Node, leading: Node) -> Node:
    """For spare columns that the library chose at will. A loss that feels its choice has no gradient."""
    spare, tangent = _staying_normal(basis, leading)
    if _can_turn(spare):
        tangent = up_to_gauge(spare, full((), True, BOOL), tangent, mixes=True)
    return concatenate([leading, tangent], basis.ndim - 1)


def reflections_tangent(basis: Node, leading: Node) -> Node:
    """For a product of reflections, one for each of the first columns."""
    spare, tangent = _staying_normal(basis, leading)
    if _can_turn(spare) and leading.size:
        turn, is_smooth = _turn(basis, spare, leading)
        tangent = up_to_gauge(spare, ~is_smooth, tangent + matmul(spare, turn), mixes=True)
    return concatenate([leading, tangent], basis.ndim - 1)


def _turn(basis: Node, spare: Node, leading: Node) -> tuple[Node, Node]:
    """The rate at which the spare columns turn among themselves, and whether they have one.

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
    return select(
        is_smooth, along - matmul(adjoint(rows(spare, 0, count)), matmul(inverted, moved)), 0
    ), is_smooth
