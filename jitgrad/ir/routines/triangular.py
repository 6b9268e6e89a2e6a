"""Triangular solves, and the factorisations whose derivatives are made of them: Cholesky and QR."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import cast, equal, select
from jitgrad.ir.complex import conjugate
from jitgrad.ir.library import Routine, Site, call
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import matmul, swap_last
from jitgrad.ir.routines import small_matrices
from jitgrad.ir.routines.bordering import bordered
from jitgrad.ir.routines.degeneracy import Decomposition, closed_gap, column_sizes, generalised, is_zero_pivot
from jitgrad.ir.routines.host import scipy_module
from jitgrad.ir.routines.matrices import (
    FAILED,
    above_diagonal,
    adjoint,
    attempt,
    columns,
    hermitian_from,
    largest_element,
    on_diagonal,
    rows,
    triangle,
    within_columns,
)
from jitgrad.ir.routines.spare_columns import reflections_tangent
from jitgrad.ir.views import concatenate, full


def _solve_one(xp: Any, a: Any, b: Any, lower: bool) -> Any:
    linalg = scipy_module(xp, "linalg")
    if xp is not np:
        return linalg.solve_triangular(a, b, lower=lower)
    # Solving the transposed system from the right spares BLAS a copy of C-ordered operands.
    return linalg.get_blas_funcs("trsm", (a,))(1, a.T, b.T, side=1, lower=not lower).T


def _run_solve(xp: Any, out: Sequence[Any], a: Any, b: Any, *, lower: bool) -> None:
    x, order = out[0], a.shape[-1]
    if math.prod(a.shape[:-2]) <= order:
        for at in np.ndindex(a.shape[:-2]):
            x[at] = _solve_one(xp, a[at], b[at], lower)
        return
    with np.errstate(all="ignore"):  # more matrices than rows: substitute in all of them at once
        for i in range(order) if lower else reversed(range(order)):
            known = slice(0, i) if lower else slice(i + 1, order)
            found = (a[..., i, known, None] * x[..., known, :]).sum(axis=-2)
            x[..., i, :] = (b[..., i, :] - found) / a[..., i, i, None]


def _solve_tangents(site: Site, da: Node, _: None) -> list[Node]:
    moved = matmul(triangle(da, **site.options), site.results[0])
    return [-solve_triangular(site.operands[0], moved, **site.options)]


SOLVE_TRIANGULAR = Routine(
    "solve_triangular",
    _run_solve,
    tangents=_solve_tangents,
    transpose=lambda site, g: solve_triangular(
        swap_last(site.operands[0]), g, lower=not site.options["lower"]
    ),
    reach=within_columns,
    feeds=within_columns,
    batching="columns",
)


@bordered
def solve_triangular(a: Node, b: Node, *, lower: bool) -> Node:
    """`x` such that `a @ x == b`, reading one triangle of `a`. A zero pivot gives infinities."""
    if b.size == 0:
        return b
    if small_matrices.is_small(a):
        return small_matrices.solve_triangular(a, b, lower=lower)
    return call(SOLVE_TRIANGULAR, [a, b], [(b.shape, b.dtype)], lower=lower)[0]


def _cholesky_tangents(site: Site, da: Node) -> list[Node | None]:
    factor = site.results[0]
    half = solve_triangular(factor, hermitian_from(da, lower=True), lower=True)
    whitened = solve_triangular(factor, adjoint(half), lower=True)
    share = select(on_diagonal(da.shape), 0.5 * whitened, triangle(whitened, lower=True))
    return [triangle(matmul(factor, share), lower=True), None]


CHOLESKY = Routine(
    "cholesky",
    lambda xp, out, a: attempt(xp, out, lambda: [xp.linalg.cholesky(a)]),
    tangents=_cholesky_tangents,
    batching="stacked",
)


@bordered
def cholesky(a: Node) -> tuple[Node, Node]:
    """The lower factor, from the lower triangle, and whether any matrix is not positive definite."""
    if small_matrices.is_small(a):
        return small_matrices.cholesky(a)
    factor, failed = call(CHOLESKY, [a], [(a.shape, a.dtype), FAILED])
    return factor, failed


def _run_qr(xp: Any, out: Sequence[Any], a: Any, *, complete: bool) -> None:
    out[0][...], out[1][...] = xp.linalg.qr(a, mode="complete" if complete else "reduced")


def _qr_tangents(site: Site, da: Node) -> list[Node]:
    (a,), width, rank = site.operands, da.shape[-1], min(da.shape[-2:])
    q, r = columns(site.results[0], 0, rank), columns(rows(site.results[1], 0, rank), 0, rank)
    da, divisor = generalised(da, q), select(is_zero_pivot(r), closed_gap(r), r)
    scaled = swap_last(solve_triangular(swap_last(divisor), swap_last(columns(da, 0, rank)), lower=True))
    mixing = matmul(adjoint(q), scaled)
    # `mixing` is a rotation of `q` plus this upper triangle, whose diagonal is real like that of `r`.
    growth = select(
        on_diagonal(r.shape),
        0.5 * (mixing + conjugate(mixing)),
        select(above_diagonal(r.shape) > 0, mixing + adjoint(mixing), 0),
    )
    dq = scaled - matmul(q, growth)
    beyond = matmul(adjoint(dq), columns(a, rank, width)) + matmul(adjoint(q), columns(da, rank, width))
    dr = concatenate([triangle(matmul(growth, r), lower=False), beyond], a.ndim - 1)
    padding = full((*a.shape[:-2], site.results[1].shape[-2] - rank, width), 0, a.dtype)
    return [reflections_tangent(site.results[0], dq), concatenate([dr, padding], a.ndim - 2)]


def _pivot_moves(r: Node) -> Node:
    """Moves to a matrix of full rank nearby. They are NaN if rounding would swamp its derivative too."""
    eps, rank, sizes = float(np.finfo(r.dtype).eps), min(r.shape[-2:]), column_sizes(r)
    largest = largest_element(r)
    sizes = cast(select(sizes > 0, sizes, select(equal(largest, 0), 1, largest)), r.dtype)
    is_zero = is_zero_pivot(r)
    moved = columns(rows(select(is_zero, eps**0.5, r / sizes), 0, rank), 0, rank)
    inverted = solve_triangular(moved, cast(on_diagonal(moved.shape), r.dtype), lower=False)
    return select(is_zero, select(largest_element(inverted) < eps**-0.75, eps**0.5 * sizes, np.nan), 0)


QR = Decomposition("qr", _run_qr, tangents=_qr_tangents, batching="stacked", moves=_pivot_moves, spectrum=1)


def qr(a: Node, *, complete: bool = False) -> tuple[Node, Node]:
    *batch, height, width = a.shape
    inner = height if complete else min(height, width)
    results = [((*batch, height, inner), a.dtype), ((*batch, inner, width), a.dtype)]
    q, r = call(QR, [a], results, complete=complete)
    return q, r
