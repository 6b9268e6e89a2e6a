"""Factoring and solving with one square matrix, on the host and on the GPU.

`factors` is Fortran-ordered. It holds the Cholesky factor if `pivots[0]` is `CHOLESKY`, and otherwise
the LU factors, with `pivots` as SciPy gives them.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

CHOLESKY = -1

# Rounding can leave a singular matrix a tiny positive pivot. Below this share of its diagonal element,
# LU decides whether the matrix is singular, as it does in NumPy.
_SMALLEST_PIVOT = 1e-11


@functools.cache
def _lapack(name: str, dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def _gpu_linalg() -> Any:
    from cupyx.scipy import linalg

    return linalg


def _cholesky(xp: Any, a: Any, factors: Any) -> bool:
    if a.dtype.kind == "c" or not (a == a.T).all():
        return False
    if xp is np:
        factors.T[...] = a
        if _lapack("potrf", a.dtype)(factors, lower=True, overwrite_a=True)[1]:
            return False
    else:
        import cupyx

        try:
            with cupyx.errstate(linalg="raise"):
                factors[...] = xp.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
    return bool((factors.diagonal() ** 2 > _SMALLEST_PIVOT * a.diagonal()).all())


def factor(xp: Any, a: Any, factors: Any, pivots: Any) -> tuple[Any, Any]:
    """Fill `factors` and `pivots`, and give the determinant's sign and the logarithm of its size."""
    if _cholesky(xp, a, factors):
        pivots.fill(CHOLESKY)
        return 1, 2 * xp.log(factors.diagonal()).sum()
    if xp is np:
        factors[...] = a
        pivots[...] = _lapack("getrf", a.dtype)(factors, overwrite_a=True)[1]
    else:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a singular matrix
            factors[...], pivots[...] = _gpu_linalg().lu_factor(a, check_finite=False)
    diagonal = factors.diagonal()
    sizes = xp.abs(diagonal)
    if (sizes == 0).any():
        return 0, -np.inf
    swaps = (pivots != xp.arange(len(a))).sum()
    return (1 - 2 * (swaps % 2)) * (diagonal / sizes).prod(), xp.log(sizes).sum()


def solve(xp: Any, factors: Any, pivots: Any, b: Any, transposed: bool) -> Any:
    cholesky = pivots[0] == CHOLESKY
    if xp is np:
        if cholesky:
            return _lapack("potrs", b.dtype)(factors, b, lower=True)[0]
        return _lapack("getrs", b.dtype)(factors, pivots, b, trans=int(transposed))[0]
    if cholesky:
        halfway = _gpu_linalg().solve_triangular(factors, b, lower=True, check_finite=False)
        return _gpu_linalg().solve_triangular(factors, halfway, trans="T", lower=True, check_finite=False)
    return _gpu_linalg().lu_solve((factors, pivots), b, trans=int(transposed), check_finite=False)


def invert(xp: Any, factors: Any, pivots: Any, inverse: Any) -> None:
    """Fill the Fortran-ordered `inverse`, with infinities or NaN if the matrix is singular."""
    size = len(factors)
    if pivots[0] != CHOLESKY:
        inverse[...] = solve(xp, factors, pivots, xp.eye(size, dtype=factors.dtype).T, False)
    elif xp is np:
        lower = _lapack("potri", factors.dtype)(factors, lower=True)[0]
        np.add(lower, lower.T, out=inverse)
        np.fill_diagonal(inverse, lower.diagonal())
    else:
        identity = xp.eye(size, dtype=factors.dtype).T
        half = _gpu_linalg().solve_triangular(factors, identity, lower=True, check_finite=False)
        xp.matmul(half.T, half, out=inverse.T)
