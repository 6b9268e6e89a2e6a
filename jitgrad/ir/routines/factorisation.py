"""Factoring and solving with stacks of square matrices, by the libraries of NumPy's or CuPy's side.

Each matrix of `factors` is stored transposed, which is how LAPACK wants it. It holds the Cholesky factor if
its `pivots` are `CHOLESKY`, and otherwise the LU factors, with `pivots` as SciPy gives them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.routines.host import scipy_module
from jitgrad.support.threads import ignoring_warnings, imported

CHOLESKY = -1

# Rounding can leave a singular matrix a tiny positive pivot. Below this share of its diagonal element,
# LU decides whether the matrix is singular, as it does in NumPy.
SMALLEST_PIVOT = 1e-11

_LARGEST_TOGETHER = 16


@functools.cache
def lapack(name: str, dtype: np.dtype[Any]) -> Any:
    return imported("scipy.linalg").get_lapack_funcs(name, dtype=dtype)


def _go_together(a: Any) -> bool:
    """Whether a Python loop over the rows of all the matrices is faster than one over the matrices."""
    size = a.shape[-1]
    return size <= _LARGEST_TOGETHER and math.prod(a.shape[:-2]) > size


def _cholesky(a: Any, factors: Any) -> bool:
    if a.dtype.kind == "c" or not np.array_equal(a, a.T):
        return False
    factors[...] = a
    if lapack("potrf", a.dtype)(factors.T, lower=True, overwrite_a=True, clean=False)[1]:
        return False
    return bool((factors.diagonal() ** 2 > SMALLEST_PIVOT * a.diagonal()).all())


def _factor_one(xp: Any, a: Any, factors: Any, pivots: Any) -> None:
    if xp is not np:
        with ignoring_warnings():  # of a singular matrix
            lu, pivots[...] = scipy_module(xp, "linalg").lu_factor(a, check_finite=False)
        factors.T[...] = xp.where(xp.isnan(a).any(), np.nan, lu)  # cuSOLVER can turn a NaN into a number
    elif _cholesky(a, factors):
        pivots.fill(CHOLESKY)
    else:
        factors.T[...] = a
        pivots[...] = lapack("getrf", a.dtype)(factors.T, overwrite_a=True)[1]


def _swap_rows(xp: Any, stack: Any, row: int, others: Any) -> None:
    each = xp.arange(len(stack))
    stack[each, others], stack[:, row] = stack[:, row].copy(), stack[each, others]


def _factor_together(xp: Any, lu: Any, pivots: Any) -> None:
    for j in range(lu.shape[-1]):
        pivots[:, j] = j + xp.abs(lu[:, j:, j]).argmax(axis=1)
        _swap_rows(xp, lu, j, pivots[:, j])
        lu[:, j + 1 :, j] /= xp.where(lu[:, j, j] == 0, 1, lu[:, j, j])[:, None]
        lu[:, j + 1 :, j + 1 :] -= lu[:, j + 1 :, j, None] * lu[:, j, None, j + 1 :]


def _flat(x: Any, axes: int) -> Any:
    """With one batch axis. That is a view of any result, transposed or not."""
    return x.reshape(-1, *x.shape[x.ndim - axes :])


def factor(xp: Any, out: Sequence[Any], a: Any) -> None:
    """Fills in the determinant's sign, the logarithm of its size, `factors` and `pivots`."""
    sign, log_size, factors, pivots = out
    with np.errstate(all="ignore"):
        if _go_together(a):
            factors[...] = a.swapaxes(-1, -2)
            _factor_together(xp, _flat(factors, 2).swapaxes(1, 2), _flat(pivots, 1))
        else:
            for at in np.ndindex(a.shape[:-2]):
                _factor_one(xp, a[at], factors[at], pivots[at])
        diagonal, is_cholesky = factors.diagonal(0, -2, -1), pivots[..., 0] == CHOLESKY
        sizes, swaps = xp.abs(diagonal), (pivots != xp.arange(a.shape[-1])).sum(axis=-1) * ~is_cholesky
        singular = (sizes == 0).any(axis=-1)
        sign[...] = xp.where(singular, 0, (1 - 2 * (swaps % 2)) * (diagonal / sizes).prod(axis=-1))
        log_size[...] = xp.where(singular, -np.inf, (1 + is_cholesky) * xp.log(sizes).sum(axis=-1))


def _solve_one(xp: Any, factors: Any, pivots: Any, b: Any, transposed: bool) -> Any:
    if xp is not np:
        linalg = scipy_module(xp, "linalg")
        return linalg.lu_solve((factors.T, pivots), b, trans=int(transposed), check_finite=False)
    if pivots[0] == CHOLESKY:
        return lapack("potrs", b.dtype)(factors.T, b, lower=True)[0]
    # SciPy's wrapper changes the pivots while it runs, and other threads may be reading them.
    return lapack("getrs", b.dtype)(factors.T, pivots.copy(), b, trans=int(transposed))[0]


def _solve_together(xp: Any, x: Any, factors: Any, pivots: Any, transposed: bool) -> None:
    rows, triangles = range(x.shape[1]), factors if transposed else factors.swapaxes(1, 2)
    for i in () if transposed else rows:
        _swap_rows(xp, x, i, pivots[:, i])
    for i in rows:
        x[:, i] /= triangles[:, i, i, None] if transposed else 1
        x[:, i + 1 :] -= triangles[:, i + 1 :, i, None] * x[:, i, None]
    for i in reversed(rows):
        x[:, i] /= 1 if transposed else triangles[:, i, i, None]
        x[:, :i] -= triangles[:, :i, i, None] * x[:, i, None]
    for i in reversed(rows) if transposed else ():
        _swap_rows(xp, x, i, pivots[:, i])


def solve(
    xp: Any, out: Sequence[Any], a: Any, factors: Any, pivots: Any, b: Any, *, transposed: bool
) -> None:
    """A singular matrix gives infinities or NaN."""
    (x,) = out
    with np.errstate(all="ignore"):
        if _go_together(a) and not (pivots[..., 0] == CHOLESKY).any():
            x[...] = b
            _solve_together(xp, _flat(x, 2), _flat(factors, 2), _flat(pivots, 1), transposed)
        else:
            for at in np.ndindex(a.shape[:-2]):
                x[at] = _solve_one(xp, factors[at], pivots[at], b[at], transposed)


def inverse_transpose(xp: Any, out: Sequence[Any], a: Any, factors: Any, pivots: Any) -> None:
    """As in NumPy, it is `a @ inverse` that is nearest the identity."""
    (inverse,) = out
    if xp is not np or (pivots[..., 0] != CHOLESKY).any():
        identity = xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape)
        solve(xp, [inverse.swapaxes(-1, -2)], a, factors, pivots, identity, transposed=False)
        return
    inverse[...] = factors
    for matrix in _flat(inverse, 2):
        lapack("potri", a.dtype)(matrix.T, lower=True, overwrite_c=True)
        np.copyto(matrix, matrix.T, where=np.tri(len(matrix), k=-1, dtype=bool))
