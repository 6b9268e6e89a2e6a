"""The common routines of `scipy.linalg.blas` and `lapack`, in each precision, on whole arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from jitgrad.ir.routines import triangular
from jitgrad.libraries.numpy.common import laid_out
from jitgrad.libraries.scipy.common import refuse_unless
from jitgrad.libraries.scipy.linalg.operands import mirrored, triangle
from jitgrad.libraries.scipy.linalg.solvers import cho_solve, substitute, turned
from jitgrad.tracer import Tracer, as_node, asarray, implements
from jitgrad.tracer.convert import is_traced_array
from jitgrad.tracer.trace import current_trace

_NUMBERS = ("alpha", "beta", "a", "b", "c", "x", "y")


def _in_precision(dtype: Any, routine: Callable[..., Any]) -> Callable[..., Any]:
    """An operand of that dtype stays the same array, and so may be written to."""

    @functools.wraps(routine)
    def cast_and_call(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(routine).bind(*args, **kwargs).arguments
        numbers = {name: x for name, x in given.items() if name in _NUMBERS and x is not None}
        return routine(**given | {name: asarray(x, dtype) for name, x in numbers.items()})

    return cast_and_call


def _routine(names: str) -> Callable[[Callable[..., Any]], None]:
    """In a name, `?` is the letter of the precision."""

    def register(routine: Callable[..., Any]) -> None:
        for letter, dtype in zip("sdcz", "fdFD", strict=True):
            for name in names.replace("?", letter).split():
                if (original := getattr(blas, name, None) or getattr(lapack, name, None)) is not None:
                    implements(original)(_in_precision(dtype, routine))

    return register


def _stored(result: Any, target: Any = None, overwrites: Any = False) -> Any:
    """Fortran works in the caller's array if it is told to, and that is laid out in its own order."""
    if not (overwrites and is_traced_array(target) and target.layout().flags.f_contiguous):
        return laid_out(as_node(result), "F", result)
    target[...] = result
    return target


def _added(product: Any, beta: Any, target: Any) -> Any:
    """With a `beta` of zero, what `target` held is not read, and may be anything."""
    if target is None:
        return product
    refuse_unless(target.shape == product.shape, "a result of another shape")
    return product + beta * np.where((beta == 0) & ~np.isfinite(target), 0, target)


def _ranks(**operands: tuple[Any, ...]) -> None:
    wanted = {"vectors": 1, "matrices": 2}
    refuse_unless(all(x.ndim == wanted[kind] for kind, group in operands.items() for x in group), "this rank")


def _require_success(failed: Any) -> None:
    refuse_unless(not current_trace().rarely(as_node(failed)), "a matrix for which it fails")


def _triangular(a: Any, lower: Any, has_unit_diagonal: Any) -> Any:
    part = triangle(a, lower)
    return np.where(np.eye(len(a), dtype=bool), 1, part) if has_unit_diagonal else part


@_routine("?dot ?dotu")
def _dot(x: Any, y: Any) -> Any:
    _ranks(vectors=(x, y))
    return (x @ y[: len(x)]).item()


@_routine("?nrm2 s?nrm2 d?nrm2")
def _nrm2(x: Any) -> Any:
    return np.linalg.norm(x.ravel()).item()


@_routine("?scal")
def _scal(a: Any, x: Any) -> Any:
    return _stored(a * x, x, True)


@_routine("?axpy")
def _axpy(x: Any, y: Any, n: Any = None, a: Any = 1) -> Any:
    refuse_unless(x.shape == y.shape and n in (None, x.size), "a part of a vector")
    return _stored(a * x + y, y, True)


@_routine("?gemv")
def _gemv(
    alpha: Any, a: Any, x: Any, beta: Any = 0, y: Any = None, *, trans: Any = 0, overwrite_y: Any = 0
) -> Any:
    _ranks(vectors=(x,), matrices=(a,))
    return _stored(_added(alpha * (turned(a, trans) @ x), beta, y), y, overwrite_y)


@_routine("?ger ?geru")
def _ger(alpha: Any, x: Any, y: Any, *, a: Any = None, overwrite_a: Any = 0) -> Any:
    _ranks(vectors=(x, y))
    return _stored(_added(alpha * np.outer(x, y), 1, a), a, overwrite_a)


@_routine("?gemm")
def _gemm(
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    trans_a: Any = 0,
    trans_b: Any = 0,
    overwrite_c: Any = 0,
) -> Any:
    a, b = (x[:, None] if x.ndim == 1 else x for x in (a, b))
    _ranks(matrices=(a, b))
    return _stored(_added(alpha * (turned(a, trans_a) @ turned(b, trans_b)), beta, c), c, overwrite_c)


@_routine("?symm")
def _symm(alpha: Any, a: Any, b: Any, *, side: Any = 0, lower: Any = 0) -> Any:
    _ranks(matrices=(a, b))
    whole = mirrored(a, lower, hermitian=False)
    return _stored(alpha * (b @ whole if side else whole @ b))


@_routine("?syrk")
def _syrk(alpha: Any, a: Any, *, trans: Any = 0, lower: Any = 0) -> Any:
    _ranks(matrices=(a,))
    return _stored(triangle(alpha * (a.T @ a if trans else a @ a.T), lower))


@_routine("?trsm")
def _trsm(
    alpha: Any,
    a: Any,
    b: Any,
    side: Any = 0,
    lower: Any = 0,
    trans_a: Any = 0,
    diag: Any = 0,
    overwrite_b: Any = 0,
) -> Any:
    _ranks(matrices=(a, b))
    matrix, is_lower = turned(_triangular(a, lower, diag), trans_a), bool(lower) != bool(trans_a)
    x = substitute(matrix.T, b.T, not is_lower).T if side else substitute(matrix, b, is_lower)
    return _stored(alpha * x, b, overwrite_b)


@_routine("?trtrs")
def _trtrs(a: Any, b: Any, lower: Any = 0, trans: Any = 0, unitdiag: Any = 0, *, overwrite_b: Any = 0) -> Any:
    matrix = turned(_triangular(a, lower, unitdiag), trans)
    _require_success(np.any(np.diagonal(matrix) == 0))
    return _stored(substitute(matrix, b, bool(lower) != bool(trans)), b, overwrite_b), 0


@_routine("?potrf")
def _potrf(a: Any, lower: Any = 0, clean: Any = 1, overwrite_a: Any = 0) -> Any:
    _ranks(matrices=(a,))
    factor, failed = map(Tracer, triangular.cholesky(as_node(a if lower else a.T.conj())))
    _require_success(failed)
    rest = 0 if clean else a - triangle(a, lower)
    return _stored((factor if lower else factor.T.conj()) + rest, a, overwrite_a), 0


@_routine("?potrs")
def _potrs(c: Any, b: Any, lower: Any = 0, overwrite_b: Any = 0) -> Any:
    return _stored(cho_solve((c, lower), b, check_finite=False), b, overwrite_b), 0
