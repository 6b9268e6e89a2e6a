"""Distributions of vectors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import special, stats

from jitgrad.ir.routines import triangular
from jitgrad.libraries.numpy.common import fail_if
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless, require_finite
from jitgrad.libraries.scipy.linalg.solvers import substitute
from jitgrad.libraries.scipy.special.functions import nan_unless
from jitgrad.tracer import asarray, implements

# SciPy calls a covariance singular if an eigenvalue is below this share of the largest.
_SINGULAR = 1e6 * np.finfo(float).eps
_CORRELATION_NODES = 64
_FAR = 40  # standard deviations, beyond which there is no probability in double precision


def _with_density(distribution: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a log-density, and its exponential under `name`."""

    def register(logarithm: Callable[..., Any]) -> Callable[..., Any]:
        @implements(getattr(distribution, name))
        @functools.wraps(logarithm)
        def density(*args: Any, **options: Any) -> Any:
            return np.exp(logarithm(*args, **options))

        return implements(getattr(distribution, f"log{name}"))(logarithm)

    return register


def _centre_and_spread(mean: Any, cov: Any) -> tuple[Any, Any]:
    refuse_unless(not isinstance(cov, stats.Covariance), "a Covariance object")
    (cov,) = doubles(1.0 if cov is None else cov)
    (mean,) = doubles(np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else mean)
    size = mean.size
    if size == 1:
        return mean.reshape(1), cov.reshape(1, 1)
    if mean.ndim != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {size}.")
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim else cov * np.eye(size)
    if cov.shape != (size, size):
        raise ValueError(f"Dimension mismatch: 'cov' is of shape {cov.shape}, but 'mean' has length {size}.")
    return mean, cov


def _factor(cov: Any) -> tuple[Any, Any]:
    """The Cholesky factor, from the lower triangle, and the logarithm of the determinant."""
    require_finite(cov)
    factor, failed = map(asarray, triangular.cholesky(cov.node))
    pivots = np.diagonal(factor)
    fail_if(
        failed | (pivots**2 <= _SINGULAR * np.diagonal(cov).max()),
        LinAlgError,
        "the covariance matrix must be symmetric positive definite",
    )
    return factor, 2 * np.log(pivots).sum()


def _mahalanobis(x: Any, mean: Any, cov: Any) -> tuple[Any, Any, int]:
    """The squared distance of each point, the covariance's log-determinant, and the dimension."""
    (x,), (mean, cov) = doubles(x), _centre_and_spread(mean, cov)
    size, (factor, log_determinant) = len(mean), _factor(cov)
    deviations = (x[..., None] if size == 1 and x.ndim < 2 else x) - mean
    points = deviations.reshape(-1, size)
    if len(points) > size:  # a product with the inverse factor fuses with what follows
        whitened = points @ substitute(factor, asarray(np.eye(size)), lower=True).T
    else:
        whitened = substitute(factor, points.T, lower=True).T
    return np.squeeze((whitened**2).sum(-1).reshape(deviations.shape[:-1]))[()], log_determinant, size


@_with_density(stats.multivariate_normal, "pdf")
def normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if allow_singular:
        return _degenerate_normal_logpdf(x, mean, cov)
    distance, log_determinant, size = _mahalanobis(x, mean, cov)
    return -0.5 * (distance + (log_determinant + size * math.log(2 * math.pi)))


def _degenerate_normal_logpdf(x: Any, mean: Any, cov: Any) -> Any:
    """With `allow_singular`, a covariance of full rank is still the usual case, and the only one traced."""
    spectrum = np.linalg.eigvalsh(_centre_and_spread(mean, cov)[1])
    refuse_unless(spectrum[0] > _SINGULAR * spectrum[-1], "a singular covariance")
    return normal_logpdf(x, mean, cov)


def _both_below(h: Any, k: Any, rho: Any) -> Any:
    """The standard bivariate distribution function: its slope in `arctanh(rho)`, integrated from zero."""
    nodes, weights = np.polynomial.legendre.leggauss(_CORRELATION_NODES)
    half = np.arctanh(rho) / 2
    u, h, k = half * (nodes + 1), h[..., None], k[..., None]
    square = ((h + k) ** 2 * (1 + np.exp(-2 * u)) + (h - k) ** 2 * (1 + np.exp(2 * u))) / 4
    shared = (np.exp(-square / 2) / np.cosh(u) * weights).sum(-1) * half / (2 * np.pi)
    return (special.ndtr(h) * special.ndtr(k))[..., 0] + shared


@implements(stats.multivariate_normal.cdf)
def normal_cdf(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False, *, lower_limit: Any = None
) -> Any:
    only_for_gradients(x, mean, cov, lower_limit)
    mean, cov = _centre_and_spread(mean, cov)
    refuse_unless(len(mean) <= 2, "a random estimate, which SciPy makes beyond two dimensions,")
    _factor(cov)
    spread = np.sqrt(np.diagonal(cov))

    def standard(limit: Any) -> Any:
        limit = limit[..., None] if len(mean) == 1 and limit.ndim < 2 else limit
        return np.where(np.isinf(limit), _FAR * np.sign(limit), (limit - mean) / spread)

    limits = [standard(y) for y in doubles(x, *([] if lower_limit is None else [lower_limit]))]
    total = 0
    for ends in itertools.product(range(len(limits)), repeat=len(mean)):
        h, *k = (limits[end][..., axis] for axis, end in enumerate(ends))
        corner = _both_below(h, k[0], cov[0, 1] / spread.prod()) if k else special.ndtr(h)
        total = total + (-1) ** sum(ends) * corner
    return np.squeeze(np.maximum(total, 0) if lower_limit is None else total)[()]


@implements(stats.multivariate_normal.logcdf)
def normal_logcdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.log(normal_cdf(x, mean, cov, allow_singular))


@implements(stats.multivariate_normal.entropy)
def normal_entropy(mean: Any = None, cov: Any = 1) -> Any:
    mean, cov = _centre_and_spread(mean, cov)
    return 0.5 * (_factor(cov)[1] + len(mean) * math.log(2 * math.pi * math.e))


@_with_density(stats.multivariate_t, "pdf")
def student_logpdf(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    (df,), (distance, log_determinant, size) = doubles(df), _mahalanobis(x, loc, shape)
    fail_if(~(df > 0), ValueError, "'df' must be greater than zero.")
    scale = (
        special.gammaln(0.5 * size) - special.betaln(0.5 * df, 0.5 * size) - 0.5 * size * np.log(df * np.pi)
    )
    finite = scale - 0.5 * log_determinant - 0.5 * (df + size) * np.log1p(distance / df)
    return np.where(np.isinf(df), normal_logpdf(x, loc, shape), finite)[()]


@_with_density(stats.dirichlet, "pdf")
def dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = doubles(x, alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"'x' of shape {x.shape} must have one row for each of {alpha.shape}, or one fewer")
    fail_if(alpha <= 0, ValueError, "All parameters must be greater than 0")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    fail_if((x < 0) | (x > 1), ValueError, "Each entry in 'x' must be between zero and one.")
    fail_if(
        (x.T == 0) & (alpha < 1), ValueError, "Each entry in 'x' must be positive if its alpha is below one."
    )
    fail_if(abs(x.sum(0) - 1) > 1e-9, ValueError, "The input vector 'x' must lie within the normal simplex.")
    log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return np.squeeze(special.xlogy(alpha - 1, x.T).sum(-1) - log_beta)[()]


def _counts(x: Any, n: Any, categories: int) -> tuple[Any, Any, Any]:
    """Whole counts, their total, and whether each row is impossible."""
    x, n = doubles(x, n)
    if x.ndim == 0 or x.shape[-1] != categories:
        raise ValueError(f"'x' of shape {x.shape} must hold a count for each of {categories} categories")
    whole, n = np.trunc(x), np.trunc(n)
    return whole, n, np.any((whole != x) | (whole < 0), axis=-1) | (whole.sum(-1) != n)


@_with_density(stats.multinomial, "pmf")
def multinomial_logpmf(x: Any, n: Any, p: Any) -> Any:
    slack = 10 * np.finfo(np.result_type(asarray(p).dtype, np.float32)).eps
    (p,) = doubles(p)
    # SciPy replaces the last probability when the sum is not one, so that one is a function of the others.
    is_adjusted = abs(1 - p.sum(-1, keepdims=True)) > slack
    last = np.where(is_adjusted, 1 - p[..., :-1].sum(-1, keepdims=True), p[..., -1:])
    p = np.concatenate([p[..., :-1], last], axis=-1)
    x, n, impossible = _counts(x, n, p.shape[-1])
    value = special.gammaln(n + 1) + np.sum(special.xlogy(x, p) - special.gammaln(x + 1), axis=-1)
    return np.where(impossible, -np.inf, value) * nan_unless((n >= 0) & np.all((p >= 0) & (p <= 1), axis=-1))


@_with_density(stats.dirichlet_multinomial, "pmf")
def dirichlet_multinomial_logpmf(x: Any, alpha: Any, n: Any) -> Any:
    x, alpha, n = doubles(x, alpha, n)
    fail_if((x < 0) | (x != np.floor(x)), ValueError, "`x` must contain only non-negative integers.")
    fail_if((n < 0) | (n != np.floor(n)), ValueError, "`n` must be a non-negative integer.")
    fail_if(alpha <= 0, ValueError, "`alpha` must contain only positive values.")
    x, n, impossible = _counts(x, n, alpha.shape[-1])
    total, gammaln = alpha.sum(-1), special.gammaln
    each = gammaln(x + alpha) - gammaln(alpha) - gammaln(x + 1)
    value = gammaln(total) + gammaln(n + 1) - gammaln(n + total) + each.sum(-1)
    return np.where(impossible, -np.inf, value)[()]
