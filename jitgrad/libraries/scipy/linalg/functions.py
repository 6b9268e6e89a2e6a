"""Functions of matrices, and matrix equations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from jitgrad.ir.routines import matrix_functions
from jitgrad.libraries.numpy.common import apply, as_inexact, fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless, require_finite
from jitgrad.libraries.scipy.linalg.operands import operands, require_square
from jitgrad.tracer import Tracer, as_node, asarray, from_source, implements
from jitgrad.tracer.convert import carries_gradient

# Up to this order, a discrete Lyapunov equation is solved as one linear system, as SciPy solves it.
_LARGEST_DIRECT = 9


def _matrix_function(name: str) -> Callable[..., Any]:
    def function(A: Any) -> Any:
        a = np.atleast_2d(as_inexact(A))
        if a.shape[-1] != a.shape[-2]:
            raise np.linalg.LinAlgError("the matrix, in the last two axes, must be square")
        if not a.size:
            return a.copy()
        result, is_complex = map(Tracer, matrix_functions.matrix_function(name, as_node(a)))
        if name != "expm" and a.dtype.kind != "c" and is_complex:
            return function(a + 0j)
        return result.astype(float) if name == "logm" and a.dtype.kind == "f" else result

    return function


expm = implements(linalg.expm)(_matrix_function("expm"))
logm = implements(linalg.logm)(_matrix_function("logm"))
implements(linalg.sqrtm)(_matrix_function("sqrtm"))


@implements(linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    only_for_gradients(A, t)
    a = asarray(A)
    refuse_unless(a.dtype.char in "dD" and not asarray(t).ndim, "single precision, or several exponents,")
    if not carries_gradient(t) and t % 1 == 0:
        return np.linalg.matrix_power(a, int(t))
    return expm(t * logm(a))


@implements(linalg.expm_frechet)
def expm_frechet(A: Any, E: Any, *, compute_expm: bool = True, check_finite: bool = True) -> Any:
    only_for_gradients(A, E)
    a, e = operands(A, E, check_finite=check_finite)
    require_square(a, e)
    both, n = expm(np.block([[a, e], [np.zeros_like(a), a]])), a.shape[-1]
    return (both[..., :n, :n], both[..., :n, n:]) if compute_expm else both[..., :n, n:]


@implements(linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = operands(a, b, q, check_finite=True)
    require_square(a, b)
    refuse_unless(a.ndim == b.ndim == q.ndim == 2, "a stack of equations")
    if q.shape != (len(a), len(b)):
        raise ValueError(f"the right side has shape {q.shape}, but should have {(len(a), len(b))}")
    return apply(matrix_functions.solve_sylvester, a, b, q)


@implements(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a = np.atleast_2d(asarray(a))
    return solve_sylvester(a, a.conj().mT, np.atleast_2d(asarray(q)))


@implements(linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    if method not in (None, "direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = (asarray(x, np.promote_types(x.dtype, float)) for x in operands(a, q, check_finite=True))
    require_square(a, q)
    refuse_unless(a.ndim == q.ndim == 2, "a stack of equations")
    if method == "direct" or (method is None and len(a) <= _LARGEST_DIRECT):
        return np.linalg.solve(np.eye(q.size) - np.kron(a, a.conj()), q.ravel()).reshape(q.shape)
    return apply(matrix_functions.solve_stein, a, a.conj().T, q)


def _solve_riccati(a: Any, b: Any, q: Any, r: Any, *, discrete: bool) -> Any:
    a, b, q, r = map(np.atleast_2d, doubles(a, b, q, r))
    require_finite(a, b, q, r)
    refuse_unless(b.ndim == 2, "a stack of equations")
    if not a.shape == q.shape == (len(b),) * 2 or r.shape != (b.shape[1],) * 2:
        raise ValueError(f"the shapes {a.shape}, {b.shape}, {q.shape} and {r.shape} do not fit together")
    for name, weight in (("q", q), ("r", r)):
        skew = np.linalg.norm(weight - weight.T, 1) > 100 * np.spacing(np.linalg.norm(weight, 1))
        fail_if(skew, ValueError, f"Matrix {name} is not symmetric")
    x, failed = matrix_functions.solve_riccati(a.node, b.node, q.node, r.node, discrete=discrete)
    fail_if(failed, np.linalg.LinAlgError, "this Riccati equation has no finite stabilising solution")
    return Tracer(x)


@implements(linalg.solve_continuous_are)
def solve_continuous_are(a: Any, b: Any, q: Any, r: Any) -> Any:
    return _solve_riccati(a, b, q, r, discrete=False)


@implements(linalg.solve_discrete_are)
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any) -> Any:
    return _solve_riccati(a, b, q, r, discrete=True)


from_source(linalg, "cosm sinm tanm coshm sinhm tanhm polar orthogonal_procrustes")
from_source(linalg, "toeplitz hankel circulant leslie companion block_diag khatri_rao")
