"""Eigenvalue and singular value decompositions. Each builder's last result says whether it failed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, select
from jitgrad.ir.complex import conjugate, imag, real
from jitgrad.ir.library import Site, call
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of, matmul, reduce
from jitgrad.ir.routines.degeneracy import (
    Decomposition,
    gaps_to_mirror,
    gaps_to_zero,
    generalised,
    inverse_gaps,
    is_repeated,
    parting,
)
from jitgrad.ir.routines.gauge import up_to_gauge
from jitgrad.ir.routines.linalg import inverse, solve
from jitgrad.ir.routines.matrices import (
    FAILED,
    adjoint,
    attempt,
    columns,
    diagonal,
    hermitian_from,
    largest_element,
    on_diagonal,
    per_column,
    per_row,
    rows,
)
from jitgrad.ir.routines.spare_columns import span_tangent
from jitgrad.ir.views import concatenate, full, keep_axes, positions, reshape


def _column_sums(a: Node) -> Node:
    return per_column(reduce(add, a, [a.ndim - 2]))


def _rotation(spectrum: Node, mixing: Node) -> Node:
    """How far each vector turns toward each other one."""
    return select(on_diagonal(mixing.shape), 0, mixing * cast(inverse_gaps(spectrum), mixing.dtype))


def _is_real(unit_vectors: Node) -> Node:
    return absolute(imag(unit_vectors)) < np.finfo(unit_vectors.dtype).eps ** 0.75


def _anchored(vectors: Node, tangent: Node, anchor: Node) -> Node:
    """`tangent`, with each complex column turning in phase so that its `anchor` element stays real.

    That is how LAPACK fixes the phases. A tiny anchor fixes nothing, and would only amplify rounding.
    """
    usable = anchor & _is_real(vectors) & (absolute(vectors) > np.finfo(vectors.dtype).eps ** 0.25)
    rate = _column_sums(select(usable, imag(tangent) / select(usable, real(vectors), 1), 0))
    is_free = ~per_column(any_of(usable, [vectors.ndim - 2]))
    return up_to_gauge(vectors, is_free, tangent - vectors * (1j * cast(rate, vectors.dtype)), mixes=False)


def _in_row(vectors: Node, row: int) -> Node:
    return equal(positions(vectors.shape, vectors.ndim - 2), row)


def _eigh_tangents(site: Site, da: Node) -> list[Node | None]:
    (w, v, _), lower = site.results, site.options["lower"]
    mixing = matmul(adjoint(v), matmul(hermitian_from(generalised(da, v), lower=lower), v))
    dv = matmul(v, _rotation(w, mixing))
    if v.dtype.kind == "c":
        dv = _anchored(v, dv, _in_row(v, 0 if lower else v.shape[-1] - 1))
    return [real(diagonal(mixing)), dv, None]


def _run_eigh(xp: Any, out: Sequence[Any], a: Any, *, lower: bool) -> None:
    attempt(xp, out, lambda: xp.linalg.eigh(a, "L" if lower else "U"))


EIGH = Decomposition("eigh", _run_eigh, tangents=_eigh_tangents, batching="stacked", moves=parting)


def eigh(a: Node, *, lower: bool = True) -> tuple[Node, ...]:
    """`(w, v, failed)` of the Hermitian matrix in one triangle of `a`, with `w` ascending."""
    return call(EIGH, [a], [(a.shape[:-1], real(a).dtype), (a.shape, a.dtype), FAILED], lower=lower)


def _one_by_one(a: Node, w: Node, v: Node, moved: Node, is_needed: Node) -> list[Node]:
    """The tangents of each value and vector from its own equation, and whether that is well conditioned."""
    order, last = w.shape[-1], a.ndim - 1
    loop = Loop(order * cast(is_needed, INDEX), order)
    value, vector, push = (
        loop.slice(keep_axes(x, [x.ndim - 1, *range(x.ndim - 1)])) for x in (per_column(w), v, moved)
    )
    size = largest_element(a)
    size = cast(select(equal(size, 0), 1, size), a.dtype)
    shifted = select(on_diagonal(a.shape), a - per_row(value), a) / size
    border = concatenate([conjugate(per_column(vector)), full(size.shape, 0, a.dtype)], last)
    inverted, _ = inverse(concatenate([concatenate([shifted, per_row(vector)], last), border], last - 1))
    found = matmul(columns(inverted, 0, order), per_row(push))
    is_sound = largest_element(inverted) < _most_condition(a)
    loop.rows += [rows(found, order, order + 1), -(rows(found, 0, order) / size), is_sound]
    return [keep_axes(x, [*range(1, last + 1), 0]) for x in loop.listed()[:-1]]


def _most_condition(a: Node) -> float:
    return float(np.finfo(a.dtype).eps) ** (-1 / 3)


def _eig_tangents(site: Site, da: Node) -> list[Node | None]:
    w, v, _ = site.results
    moved = matmul(cast(generalised(da, v), v.dtype), v)
    condition = reduce(maximum, absolute(inverse(v)[0]), [v.ndim - 1])
    # Values that repeat without a vector for each move as a root of the change in the matrix.
    is_defective = is_repeated(w) & ~(condition < np.finfo(v.dtype).eps ** -0.5)
    mixing = solve(v, moved)[0] * per_row(select(is_defective, full((), np.nan, v.dtype), 1))
    # They also spoil `v` as a basis, which need not harm the others.
    is_poor = any_of(~(condition < _most_condition(v)))
    own_dw, own_dv, is_sound = _one_by_one(cast(site.operands[0], v.dtype), w, v, moved, is_poor)
    dw = select(is_sound, own_dw, per_column(diagonal(mixing)))
    dv = select(is_sound, own_dv, matmul(v, _rotation(w, mixing)))
    dv = dv - v * cast(_column_sums(real(conjugate(v) * dv)), v.dtype)  # each keeps its unit length
    size = select(_is_real(v), absolute(v), 0)
    largest = equal(size, per_column(reduce(maximum, size, [v.ndim - 2])))
    row = positions(v.shape, v.ndim - 2)
    anchor = equal(row, per_column(reduce(maximum, select(largest, row, 0), [v.ndim - 2])))
    return [reshape(dw, w.shape), _anchored(v, dv, anchor), None]


EIG = Decomposition(
    "eig",
    lambda xp, out, a: attempt(xp, out, lambda: xp.linalg.eig(a)),
    tangents=_eig_tangents,
    moves=parting,
    batching="stacked",
)


def eig(a: Node) -> tuple[Node, ...]:
    """`(w, v, failed)` of a general matrix. Both are complex, even if their values are real."""
    dtype = np.result_type(a.dtype, np.complex64)
    return call(EIG, [a], [(a.shape[:-1], dtype), (a.shape, dtype), FAILED])


def _svd_tangents(site: Site, da: Node) -> list[Node | None]:
    s, all_u, all_vh, _ = site.results
    (height, width), rank = da.shape[-2:], s.shape[-1]
    u, v, sizes = columns(all_u, 0, rank), adjoint(rows(all_vh, 0, rank)), cast(gaps_to_zero(s), da.dtype)
    da = generalised(da, all_u)
    moved = matmul(da, v)
    mixing = matmul(adjoint(u), moved)
    together = _rotation(s, 0.5 * (mixing + adjoint(mixing)))
    opposed = 0.5 * (mixing - adjoint(mixing)) / cast(gaps_to_mirror(s), da.dtype)
    if da.dtype.kind != "c":
        opposed = select(on_diagonal(mixing.shape), 0, opposed)
    du, dv = matmul(u, together + opposed), matmul(v, together - opposed)
    if height > rank:
        du = du + (moved - matmul(u, mixing)) / per_column(sizes)
    if width > rank:
        dv = dv + (matmul(adjoint(da), u) - matmul(v, adjoint(mixing))) / per_column(sizes)
    if da.dtype.kind == "c":
        both, tangent = concatenate([u, v], u.ndim - 2), concatenate([du, dv], u.ndim - 2)
        tangent = _anchored(both, tangent, _in_row(both, height if height >= width else 0))
        du, dv = rows(tangent, 0, height), rows(tangent, height, height + width)
    dvh = adjoint(span_tangent(adjoint(all_vh), dv))
    return [real(diagonal(mixing)), span_tangent(all_u, du), dvh, None]


def _run_svd(xp: Any, out: Sequence[Any], a: Any, *, complete: bool) -> None:
    def decompose() -> list[Any]:
        u, s, vh = xp.linalg.svd(a, full_matrices=complete)
        return [s, u, vh]

    attempt(xp, out, decompose)


SVD = Decomposition(
    "svd",
    _run_svd,
    tangents=_svd_tangents,
    batching="stacked",
    moves=functools.partial(parting, is_mirrored=True),
)


def svd(a: Node, *, complete: bool = False) -> tuple[Node, ...]:
    """`(u, s, vh, failed)`, with `s` descending. If `complete`, `u` and `vh` are square."""
    *batch, height, width = a.shape
    rank, complete = min(height, width), complete and height != width
    left, right = (height, width) if complete else (rank, rank)
    results = [((*batch, rank), real(a).dtype), ((*batch, height, left), a.dtype)]
    s, u, vh, failed = call(
        SVD, [a], [*results, ((*batch, right, width), a.dtype), FAILED], complete=complete
    )
    return u, s, vh, failed
