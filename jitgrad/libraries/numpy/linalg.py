"""`np.linalg`, but for the norms."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _umath_linalg
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from jitgrad.ir.arithmetic import cast
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import Node
from jitgrad.ir.routines import linalg, singular, small_matrices, spectral, triangular
from jitgrad.ir.routines.matrices import adjoint, hermitian_from
from jitgrad.libraries.numpy.common import MISSING, as_inexact, fail_if, filled
from jitgrad.libraries.numpy.creation import eye
from jitgrad.libraries.numpy.reductions import squared_modulus
from jitgrad.tracer import Tracer, Unsupported, as_node, asarray, implements, wrap
from jitgrad.tracer.lengths import as_integers


def matrices(a: Any, *, square: bool = False) -> Any:
    """`a` as a stack of float or complex matrices, with NumPy's errors."""
    a = as_inexact(a)
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-d array given where a matrix, or a stack of them, is needed")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("the matrix, in the last two axes, must be square")
    if a.dtype == np.float16:
        raise TypeError("array type float16 is unsupported in linalg")
    return a


def _double(a: Any) -> Node:
    """NumPy computes single-precision linear algebra in double precision, and so does inline code."""
    return as_node(a, np.promote_types(a.dtype, np.float64))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = matrices(a, square=True), as_inexact(b)
    sides = b[:, None] if b.ndim == 1 else b
    if not b.ndim or sides.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} have a mismatch in their core dimension")
    batch, dtype = broadcast_shapes(a.shape[:-2], sides.shape[:-2]), np.result_type(a.dtype, b.dtype)
    if a.ndim == 2 and batch and not small_matrices.is_small(a.node):  # one factorisation serves the stack
        rows = np.moveaxis(sides, -2, 0)
        flat = rows.reshape(a.shape[0], math.prod(rows.shape[1:]))
        return np.moveaxis(solve(a, flat).reshape(rows.shape), 0, -2)
    matrix, right = (_double(np.broadcast_to(x, (*batch, *x.shape[-2:])).astype(dtype)) for x in (a, sides))
    x, failed = (small_matrices.solve if small_matrices.is_small(matrix) else linalg.solve)(matrix, right)
    fail_if(failed, LinAlgError, "Singular matrix")
    return Tracer(cast(x, dtype))[..., 0] if b.ndim == 1 else Tracer(cast(x, dtype))


# The array API's layer over NumPy calls these loops directly.
implements(_umath_linalg.solve)(solve)
implements(_umath_linalg.solve1)(lambda a, b: solve(a, b[..., None])[..., 0])


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = matrices(a, square=True)
    if small_matrices.is_small(a.node):
        return solve(a, eye(a.shape[-1], dtype=a.dtype))
    inverse, failed = linalg.inverse(a.node)
    fail_if(failed, LinAlgError, "Singular matrix")
    return Tracer(inverse)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = matrices(a, square=True)
    sign, size = (small_matrices.slogdet if small_matrices.is_small(a.node) else linalg.slogdet)(_double(a))
    return SlogdetResult(wrap(cast(sign, a.dtype)), wrap(cast(size, a.real.dtype)))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = matrices(a, square=True)
    return wrap(cast(singular.det(_double(a)), a.dtype))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = matrices(a, square=True)
    factor, failed = triangular.cholesky(adjoint(_double(a)) if upper else _double(a))
    fail_if(failed, LinAlgError, "Matrix is not positive definite")
    return Tracer(cast(adjoint(factor) if upper else factor, a.dtype))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise Unsupported("Householder reflectors have no derivative here. Use mode='reduced'")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    q, r = map(asarray, triangular.qr(matrices(a).node, complete=mode == "complete"))
    return r if mode == "r" else QRResult(q, r)  # type: ignore[arg-type]


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO names a triangle: 'L' for the lower, 'U' for the upper")
    *results, failed = spectral.eigh(matrices(a, square=True).node, lower=UPLO.upper() == "L")
    fail_if(failed, LinAlgError, "Eigenvalues did not converge")
    return EighResult._make(map(Tracer, results))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


def eigenpairs(a: Any, sample: Any) -> Any:
    """Real ones where they can be, if `sample` is: from 2.5 on, some of NumPy's functions stay complex."""
    a = matrices(a, square=True)
    fail_if(~np.isfinite(a), LinAlgError, "Array must not contain infs or NaNs")
    w, v, failed = map(Tracer, spectral.eig(a.node))
    fail_if(failed, LinAlgError, "Eigenvalues did not converge")
    is_real = a.dtype.kind == sample.dtype.kind == "f" and np.all(w.imag == 0)
    return EigResult._make((w.real, v.real) if is_real else (w, v))


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return eigenpairs(a, np.linalg.eigvals(np.eye(2)))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues


def _hermitian_svd(a: Any) -> tuple[Any, Any, Any]:
    w, v = eigh(a)
    order = np.flip(np.argsort(abs(w)), -1)
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    return u, abs(w), np.where(w[..., None] < 0, -u.mT, u.mT).conj()


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        u, s, vh = _hermitian_svd(a)
    else:
        complete = bool(full_matrices and compute_uv)
        u, s, vh, failed = map(Tracer, spectral.svd(matrices(a).node, complete=complete))
        fail_if(failed, LinAlgError, "SVD did not converge")
    return SVDResult(u, s, vh) if compute_uv else s


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _pseudo_inverse(a: Any, tolerance: Any) -> tuple[Any, Any]:
    tolerance = np.broadcast_to(asarray(tolerance, a.real.dtype), a.shape[:-2])
    inverse, rank, failed = map(wrap, singular.pinv(a.node, as_node(tolerance)))
    fail_if(failed, LinAlgError, "SVD did not converge")
    return inverse, rank


def _rounding(a: Any) -> Any:
    """The relative size below which a singular value of `a` is noise."""
    return as_integers(max(a.shape[-2:])) * np.finfo(a.dtype).eps


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = MISSING) -> Any:
    if rcond is not None and rtol is not MISSING:
        raise ValueError("give `rtol` or `rcond`, not both")
    a = matrices(a)
    if rcond is None and rtol is MISSING:
        rcond = 1e-15
    elif rcond is None:
        rcond = _rounding(a) if rtol is None else rtol
    if hermitian:
        a = Tracer(hermitian_from(a.node, lower=True))
    return _pseudo_inverse(a, rcond)[0]


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = as_inexact(a), as_inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError(f"arrays of shapes {a.shape} and {b.shape} do not make a matrix and its right side")
    if a.shape[0] != b.shape[0]:
        raise LinAlgError("Incompatible dimensions")
    a = a.astype(np.result_type(a.dtype, b.dtype))
    tolerance = _rounding(a) if rcond is None else np.where(rcond < 0, np.finfo(float).eps, rcond)
    inverse, rank = _pseudo_inverse(Tracer(_double(a)), tolerance)
    x = inverse @ b
    residuals = np.atleast_1d(squared_modulus(b - a @ x).sum(0)).astype(a.real.dtype)
    if a.shape[0] <= a.shape[1] or rank != a.shape[1]:
        residuals = residuals[:0]
    # Not `svdvals`, whose check would keep a second decomposition alive when the values are unused.
    return x.astype(a.dtype), residuals, rank.astype(np.int32), Tracer(spectral.svd(a.node)[1])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = asarray(a), operator.index(n)
    matrices(filled(a.shape, 0, float), square=True)
    if n == 0:
        return np.broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    base = result = inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
