"""The determinant and the pseudo-inverse, with derivatives that hold for singular matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, multiply, not_equal, select
from jitgrad.ir.complex import conjugate
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of, matmul, reduce, swap_last
from jitgrad.ir.routines import small_matrices
from jitgrad.ir.routines.bordering import bordered
from jitgrad.ir.routines.linalg import slogdet
from jitgrad.ir.routines.matrices import (
    FAILED,
    adjoint,
    attempt,
    diagonal,
    on_diagonal,
    per_column,
    per_row,
)
from jitgrad.ir.routines.spectral import svd
from jitgrad.ir.views import full, positions, spread


def _run_det(xp: Any, out: Sequence[Any], a: Any) -> None:
    with np.errstate(all="ignore"):
        out[0][...] = xp.linalg.det(a)


def _cofactors_by_svd(xp: Any, a: Any) -> Any:
    u, s, vh = xp.linalg.svd(a)
    others = xp.where(xp.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
    phase = xp.linalg.det(u) * xp.linalg.det(vh)
    return phase[..., None, None] * ((u * others[..., None, :]) @ vh).conj()


def _run_cofactors(xp: Any, out: Sequence[Any], a: Any, det: Any) -> None:
    # `det * inv` is accurate however ill-conditioned `a` is, short of an exactly zero pivot.
    regular = (det != 0)[..., None, None]
    with np.errstate(all="ignore"):
        inverse = xp.linalg.inv(xp.where(regular, a, xp.eye(a.shape[-1], dtype=a.dtype)))
        out[0][...] = det[..., None, None] * inverse.swapaxes(-1, -2)
        if not regular.all():
            singular = det == 0
            finite = xp.where(xp.isfinite(a), a, 0)
            out[0][singular] = _cofactors_by_svd(xp, finite[singular])


def _cofactor_tangents(site: Site, da: Node, _: Node | None) -> list[Node]:
    """In the bases of the SVD the matrix is diagonal, and its minors are products without a quotient."""
    u, s, vh, _ = svd(site.operands[0])
    shape, last = (*da.shape, da.shape[-1]), da.ndim
    factors = spread(cast(s, da.dtype), [*range(last - 2), last], shape)
    i, j, k = (positions(shape, axis) for axis in (last - 2, last - 1, last))
    minors = reduce(multiply, select(not_equal(k, i) & not_equal(k, j), factors, 1), [last])
    mixing, same = matmul(adjoint(u), matmul(da, adjoint(vh))), on_diagonal(da.shape)
    stretch = reduce(add, select(same, 0, minors * per_column(diagonal(mixing))), [last - 1])
    core = select(same, per_row(stretch), -(minors * swap_last(mixing)))
    phase = per_row(per_row(slogdet(u)[0] * slogdet(vh)[0]))
    return [phase * matmul(conjugate(u), matmul(core, conjugate(vh)))]


def _det_tangents(site: Site, da: Node) -> list[Node]:
    (cofactors,) = call(COFACTORS, [site.operands[0], site.results[0]], [(da.shape, da.dtype)])
    return [reduce(add, cofactors * da, [da.ndim - 2, da.ndim - 1])]


DET = Routine("det", _run_det, tangents=_det_tangents, batching="stacked")
# Its second operand is the determinant of the first, so the rule needs only the first's tangent.
COFACTORS = Routine("cofactors", _run_cofactors, tangents=_cofactor_tangents, batching="stacked")


@bordered
def det(a: Node) -> Node:
    if a.size == 0:
        return full(a.shape[:-2], 1, a.dtype)
    if small_matrices.is_small(a):
        return small_matrices.det(a)
    return call(DET, [a], [(a.shape[:-2], a.dtype)])[0]


def _run_pinv(xp: Any, out: Sequence[Any], a: Any, tolerance: Any) -> None:
    def invert() -> list[Any]:
        u, s, vh = xp.linalg.svd(a, full_matrices=False)
        kept = s > tolerance[..., None] * s[..., :1]
        scaled = u * (kept / xp.where(kept, s, 1))[..., None, :]
        return [(scaled @ vh).conj().swapaxes(-1, -2), kept.sum(axis=-1)]

    attempt(xp, out, invert)


def _pinv_tangents(site: Site, da: Node | None, _: Node | None) -> list[Node | None]:
    if da is None:
        return [None, None, None]
    a, inverse = site.operands[0], site.results[0]
    # Every intermediate is square on the short side, so a tall matrix is transposed into a wide one.
    tall = a.shape[-2] > a.shape[-1]
    if tall:
        a, da, inverse = swap_last(a), swap_last(da), swap_last(inverse)
    mixing, back = matmul(da, inverse), adjoint(inverse)
    unexplained = adjoint(mixing - matmul(matmul(a, inverse), mixing))
    outside = adjoint(da) - matmul(inverse, matmul(a, adjoint(da)))
    gram = matmul(back, inverse)
    tangent = matmul(inverse, unexplained - mixing) + matmul(outside, gram)
    rank = site.results[1]
    branch = Loop(cast(any_of(rank < min(a.shape[-2:])), INDEX), 1)
    total = branch.carry(tangent)
    branch.next[total] = total + _pull_of_the_dropped(branch.invariant(a), da, rank)
    tangent = branch.close().finals[total]
    return [swap_last(tangent) if tall else tangent, None, None]


def _pull_of_the_dropped(a: Node, da: Node, rank: Node) -> Node:
    """What the tangent gains if the singular values beyond `rank` are not quite zero."""
    u, s, vh, _ = svd(a)
    is_kept, s = positions(s.shape, s.ndim - 1) < per_row(rank), cast(s, a.dtype)
    kept = select(per_row(is_kept), per_row(s), per_column(s))
    dropped = select(per_row(is_kept), per_column(s), per_row(s))
    mixing, ratio = matmul(adjoint(u), matmul(da, adjoint(vh))), dropped / kept
    pull = (mixing * ratio + adjoint(mixing)) * (ratio / ((kept - dropped) * (kept + dropped)))
    return adjoint(matmul(u, matmul(select(per_row(is_kept) ^ per_column(is_kept), pull, 0), vh)))


PINV = Routine("pinv", _run_pinv, tangents=_pinv_tangents, batching="stacked")


def pinv(a: Node, tolerance: Node) -> tuple[Node, ...]:
    """`(pseudo-inverse, rank, failed)`. `tolerance`, one for each matrix, is relative to its norm."""
    return call(PINV, [a, tolerance], [(swap_last(a).shape, a.dtype), (a.shape[:-2], INDEX), FAILED])
