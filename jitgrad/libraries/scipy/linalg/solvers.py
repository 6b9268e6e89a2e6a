"""Linear systems."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import linalg

from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.routines import banded, lu, triangular
from jitgrad.libraries.numpy.common import apply, fail_if
from jitgrad.libraries.scipy.common import refuse_unless, require_finite
from jitgrad.libraries.scipy.linalg.operands import mirrored, operands, require_square, triangle
from jitgrad.tracer import Tracer, as_node, asarray, concrete, dispatch, implements
from jitgrad.tracer.lengths import as_integers

_TRANSPOSITIONS = {0: 0, "N": 0, 1: 1, "T": 1, 2: 2, "C": 2}


def _as_columns(b: Any, height: int) -> Any:
    sides = b[:, None] if b.ndim == 1 else b
    if sides.ndim < 2 or sides.shape[-2] != height:
        raise ValueError(f"a matrix of {height} rows and a right side of shape {b.shape} are incompatible")
    return sides


def _shaped_like(b: Any, x: Any) -> Any:
    return x[..., 0] if b.ndim == 1 else x


def substitute(a: Any, b: Any, lower: bool) -> Any:
    """Solve with one triangle of `a`."""
    require_square(a)
    sides = _as_columns(b, a.shape[-1])
    batch = broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    matrix, right = (as_node(np.broadcast_to(x, (*batch, *x.shape[-2:]))) for x in (a, sides))
    return _shaped_like(b, Tracer(triangular.solve_triangular(matrix, right, lower=bool(lower))))


def turned(a: Any, trans: Any) -> Any:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"`trans` must be one of {list(_TRANSPOSITIONS)}")
    return (a, a.mT, a.mT.conj())[_TRANSPOSITIONS[trans]]


@implements(linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = operands(a, b, check_finite=check_finite)
    require_square(a)
    a = apply(lu.unit_diagonal, a) if unit_diagonal else a
    fail_if(np.diagonal(a, 0, -2, -1) == 0, LinAlgError, "singular matrix: a diagonal element is zero")
    return substitute(turned(a, trans), b, bool(lower) != bool(_TRANSPOSITIONS[trans]))


@implements(linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    c, lower = c_and_lower
    c, b = operands(c, b, check_finite=check_finite)
    factor = c if lower else c.mT.conj()
    halfway = substitute(factor, _as_columns(b, c.shape[-1]), lower=True)
    return _shaped_like(b, substitute(factor.mT.conj(), halfway, lower=False))


@implements(linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed, b = operands(lu_and_piv[0], b, check_finite=False)
    refuse_unless(packed.ndim == 2 and b.ndim <= 2, "a stack of systems")
    if check_finite:
        require_finite(b)
    _as_columns(b, packed.shape[0])
    order, unit = apply(lu.row_order, lu_and_piv[1]), apply(lu.unit_diagonal, packed)
    if not trans:
        return substitute(packed, substitute(unit, b[order], lower=True), lower=False)
    halfway = substitute(turned(packed, trans), b, lower=True)
    return substitute(turned(unit, trans), halfway, lower=False)[np.argsort(order)]


def _assumed(a: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that SciPy reads in `a` when it is told its structure."""
    match assume_a:
        case None | "gen" | "general" | "banded":
            return a
        case "sym" | "symmetric":
            return mirrored(a, lower, hermitian=False)
        case "her" | "hermitian" | "pos" | "positive definite":
            return mirrored(a, lower)
        case "lower triangular" | "upper triangular":
            return triangle(a, assume_a.startswith("lower"))
        case "diagonal" | "tridiagonal":
            width = int(assume_a == "tridiagonal")
            return np.triu(np.tril(a, width), -width)
    raise ValueError(f"{assume_a} names no kind of matrix that `solve` knows")


@implements(linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = operands(a, b, check_finite=check_finite)
    a, b = np.atleast_2d(a), np.atleast_1d(b)
    require_square(a)
    refuse_unless(not transposed or a.dtype.kind != "c", "transposed=True with complex numbers")
    a = _assumed(a, assume_a, lower)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((np.linalg.cholesky(a), True), b, check_finite=False)
    return np.linalg.solve(a.mT if transposed else a, b)


@implements(linalg.inv)
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: Any = None, lower: bool = False
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    require_square(a)
    if assume_a in ("pos", "positive definite"):
        return solve(a, np.eye(a.shape[-1], dtype=a.dtype), lower, assume_a=assume_a, check_finite=False)
    return np.linalg.inv(_assumed(a, assume_a, lower))


@implements(linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    require_square(a)
    return np.linalg.det(asarray(a, np.promote_types(a.dtype, float)))


def solve_bands(bands: Any, above: int, b: Any) -> Any:
    refuse_unless(bands.ndim == 2 and b.ndim <= 2, "a stack of systems")
    x, singular = banded.solve_banded(as_node(bands), above, as_node(_as_columns(b, bands.shape[1])))
    fail_if(singular, LinAlgError, "singular matrix")
    return _shaped_like(b, Tracer(x))


@implements(linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), (ab, b) = concrete(l_and_u), operands(ab, b, check_finite=check_finite)
    if below + above + 1 != ab.shape[-2]:
        raise ValueError(f"ab has {ab.shape[-2]} rows for {below + above + 1} diagonals")
    return solve_bands(ab, int(above), b)


@implements(linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = operands(ab, b, check_finite=check_finite)
    refuse_unless(ab.ndim == 2 and ab.dtype.kind == "f", "a stack of systems, or a complex one")
    width = len(ab) - 1
    mirror = Tracer(banded.transposed_bands(ab.node, 0 if lower else width))
    fail_if(
        banded.is_indefinite(ab.node, lower=bool(lower)), LinAlgError, "the matrix is not positive definite"
    )
    return solve_bands(np.concatenate([mirror[:-1], ab] if lower else [ab, mirror[1:]]), width, b)


@implements(linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    a, b = operands(dispatch.call(linalg.toeplitz, *sides), b, check_finite=check_finite)
    return np.linalg.solve(asarray(a, np.promote_types(a.dtype, float)), b)


@implements(linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    refuse_unless(lapack_driver in (None, "gelsd", "gelss"), f"lapack_driver={lapack_driver!r}")
    a, b = operands(a, b, check_finite=check_finite)
    x, residuals, rank, values = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    return x, residuals[0] if b.ndim == 1 and residuals.size else residuals, rank.astype(int), values


@implements(linalg.pinv)
def pinv(
    a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    if rtol is None:
        rtol = as_integers(max(a.shape[-2:])) * np.finfo(a.dtype).eps
    if atol is not None:
        rtol = rtol + atol / np.linalg.svdvals(a)[..., 0]
    inverse = np.linalg.pinv(a, rtol=rtol)
    return (inverse, np.linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


@implements(linalg.pinvh)
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = operands(a, check_finite=check_finite)
    require_square(a)
    return pinv(mirrored(a, lower), atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


@implements(linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    if check_finite:
        require_finite(asarray(a))
    return np.linalg.norm(asarray(a), ord, axis, keepdims)
