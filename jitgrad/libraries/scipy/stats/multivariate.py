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
from jitgrad.ir.special import gamma_ratios, logarithmic, normal
from jitgrad.libraries.numpy.common import apply, fail_if
from jitgrad.libraries.numpy.creation import eye
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless, require_finite
from jitgrad.libraries.scipy.linalg.operands import mirrored
from jitgrad.libraries.scipy.linalg.solvers import substitute
from jitgrad.libraries.scipy.special.functions import nan_unless
from jitgrad.libraries.scipy.stats.tails import log_bell, log_integral, log_poch
from jitgrad.tracer import as_node, asarray, implements, wrap
from jitgrad.tracer.lengths import as_integers

# SciPy calls a covariance singular if an eigenvalue is below this share of the largest.
_SINGULAR = 1e6 * np.finfo(float).eps
_CORRELATION_NODES = 64
_FAR = 1e6  # standard deviations, which stand for an infinite limit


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
    (mean,) = doubles(np.zeros(cov.shape[0] if cov.ndim == 2 else 1) if mean is None else mean)
    mean = mean.ravel() if mean.size == 1 else mean
    if mean.ndim != 1:
        raise ValueError(f"the mean has the shape {mean.shape}, where a vector is needed")
    size = mean.shape[0]
    # A number or a vector holds the variances of independent coordinates.
    if cov.shape in ((), (size,)) or cov.size == size == 1:
        return mean, np.where(eye(size, dtype=bool), cov.ravel(), 0)
    if cov.shape != (size, size):
        raise ValueError(f"a covariance of shape {cov.shape} does not go with a mean of {size} elements")
    return mean, cov


def _factor(cov: Any) -> tuple[Any, Any]:
    """The Cholesky factor, from the lower triangle, and the logarithm of the determinant."""
    require_finite(cov)
    factor, failed = map(asarray, triangular.cholesky(cov.node))
    pivots = np.diagonal(factor)
    fail_if(
        failed | (pivots**2 <= _SINGULAR * np.diagonal(cov).max()),
        LinAlgError,
        "the covariance is singular or not positive definite",
    )
    return factor, 2 * np.log(pivots).sum()


def _mahalanobis(x: Any, mean: Any, cov: Any) -> tuple[Any, Any, int]:
    """The squared distance of each point, the covariance's log-determinant, and the dimension."""
    (x,), (mean, cov) = doubles(x), _centre_and_spread(mean, cov)
    size, (factor, log_determinant) = mean.shape[0], _factor(cov)
    deviations = (x[..., None] if size == 1 and x.ndim < 2 else x) - mean
    points = deviations.reshape(-1, size)
    if points.shape[0] > size:  # a product with the inverse factor fuses with what follows
        whitened = points @ substitute(factor, eye(size), lower=True).T
    else:
        whitened = substitute(factor, points.T, lower=True).T
    return (
        np.squeeze((whitened**2).sum(-1).reshape(deviations.shape[:-1]))[()],
        log_determinant,
        as_integers(size),
    )


@_with_density(stats.multivariate_normal, "pdf")
def normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if allow_singular:
        return _degenerate_normal_logpdf(x, mean, cov)
    distance, log_determinant, size = _mahalanobis(x, mean, cov)
    return -0.5 * (distance + (log_determinant + size * math.log(2 * math.pi)))


def _degenerate_normal_logpdf(x: Any, mean: Any, cov: Any) -> Any:
    """A singular normal is one of fewer dimensions, on the plane that its covariance spans."""
    (x,), (mean, cov) = doubles(x), _centre_and_spread(mean, cov)
    require_finite(cov)
    spectrum = np.linalg.eigvalsh(cov)
    cutoff = _SINGULAR * abs(held(spectrum)).max()
    if spectrum[0] > cutoff:
        return normal_logpdf(x, mean, cov)
    fail_if(spectrum[0] < -cutoff, ValueError, "the covariance has a negative eigenvalue")
    cov, is_kept = mirrored(cov, lower=True), held(spectrum) > cutoff
    deviations = (x[..., None] if mean.shape[0] == 1 and x.ndim < 2 else x) - mean
    pull = deviations @ np.linalg.pinv(cov, _SINGULAR, hermitian=True)
    log_volume = np.where(is_kept, np.log(2 * math.pi * spectrum), 0).sum()
    # SciPy counts a point as on the plane if it is within this distance.
    vectors = np.linalg.eigh(held(cov))[1]
    is_off = np.linalg.norm(np.where(is_kept, 0, held(deviations) @ vectors), axis=-1) >= 1e3 * cutoff
    return np.squeeze(np.where(is_off, -np.inf, -0.5 * ((pull * deviations).sum(-1) + log_volume)))[()]


def _log_far_corner(h: Any, k: Any, rho: Any) -> Any:
    """The integral, along the lower limit's coordinate, of the density times the other's probability."""
    is_first, spread = held(h) < held(k), np.sqrt((1 - rho) * (1 + rho))
    low, high = np.where(is_first, h, k), np.where(is_first, k, h)
    z, pull = (high - rho * low) / spread, rho / spread

    def log_ratio(s: Any, low: Any, z: Any) -> Any:
        return s * (low - 0.5 * s) + (special.log_ndtr(z + pull * s) - special.log_ndtr(z))

    rate = -low - pull * apply(normal.inverse_mills, z)
    return log_bell(low) + special.log_ndtr(z) + log_integral(rate, log_ratio, low, z)


def _both_below(h: Any, k: Any, rho: Any) -> tuple[Any, Any]:
    """The standard bivariate distribution function, and its logarithm."""
    near = apply(normal.as_bivariate_cdf, held(_near_corner(h, k, rho)), h, k, rho)
    far = _log_far_corner(h, k, rho)
    is_far = held(near) < np.maximum(1e-5 * held(special.ndtr(h) * special.ndtr(k)), 1e-100)
    return np.where(is_far, np.exp(far), near), np.where(is_far, far, np.log(near))


def _near_corner(h: Any, k: Any, rho: Any) -> Any:
    """The slope in `arctanh(rho)`, integrated from zero. For a negative `rho` that cancels in the tail."""
    nodes, weights = np.polynomial.legendre.leggauss(_CORRELATION_NODES)
    half = np.arctanh(rho) / 2
    u, h, k = half * (nodes + 1), h[..., None], k[..., None]
    square = ((h + k) ** 2 * (1 + np.exp(-2 * u)) + (h - k) ** 2 * (1 + np.exp(2 * u))) / 4
    shared = (np.exp(-square / 2) / np.cosh(u) * weights).sum(-1) * half / (2 * np.pi)
    return (special.ndtr(h) * special.ndtr(k))[..., 0] + shared


def _corner(mean: Any, cov: Any, *limits: Any) -> tuple[Any, Any]:
    """The probability below a limit for each coordinate, and its logarithm."""
    spread = np.sqrt(np.diagonal(cov))
    h, *k = (
        np.where(np.isinf(held(x)), _FAR * np.sign(held(x)), (x - mean[axis]) / spread[axis])
        for axis, x in enumerate(limits)
    )
    return _both_below(h, k[0], cov[0, 1] / spread.prod()) if k else (special.ndtr(h), special.log_ndtr(h))


def _for_cdf(mean: Any, cov: Any, *points: Any) -> tuple[Any, Any, list[list[Any]]]:
    """The mean, the covariance, and for each coordinate its value in each of these arrays of points."""
    only_for_gradients(mean, cov, points)
    mean, cov = _centre_and_spread(mean, cov)
    refuse_unless(mean.shape[0] <= 2, "a random estimate, which SciPy makes beyond two dimensions,")
    _factor(cov)
    rows = [x[..., None] if mean.shape[0] == 1 and x.ndim < 2 else x for x in doubles(*points)]
    rows = [np.broadcast_arrays(x, mean)[0] for x in rows]
    return mean, cov, [[x[..., axis] for x in rows] for axis in range(mean.shape[0])]


@implements(stats.multivariate_normal.cdf)
def normal_cdf(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False, *, lower_limit: Any = None
) -> Any:
    mean, cov, limits = _for_cdf(mean, cov, x, *([] if lower_limit is None else [lower_limit]))
    total = 0
    for corner in itertools.product(*map(enumerate, limits)):
        ends, place = zip(*corner, strict=True)
        total = total + (-1) ** sum(ends) * _corner(mean, cov, *place)[0]
    return np.squeeze(total)[()]


@implements(stats.multivariate_normal.logcdf)
def normal_logcdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    mean, cov, limits = _for_cdf(mean, cov, x)
    place = [limit for (limit,) in limits]
    is_empty = functools.reduce(np.minimum, place) == -np.inf
    return np.squeeze(np.where(is_empty, -np.inf, _corner(mean, cov, *place)[1]))[()]


@implements(stats.multivariate_normal.entropy)
def normal_entropy(mean: Any = None, cov: Any = 1) -> Any:
    mean, cov = _centre_and_spread(mean, cov)
    return 0.5 * (_factor(cov)[1] + mean.shape[0] * math.log(2 * math.pi * math.e))


@_with_density(stats.multivariate_t, "pdf")
def student_logpdf(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Any:
    (df,), (distance, log_determinant, size) = doubles(df), _mahalanobis(x, loc, shape)
    fail_if(~(df > 0), ValueError, "the degrees of freedom `df` are not positive")
    scale = apply(gamma_ratios.log_poch_excess, 0.5 * df, 0.5 * size) - 0.5 * size * math.log(2 * math.pi)
    kernel = (1 + size / df) * apply(logarithmic.scaled_log1p, df, distance)
    finite = scale - 0.5 * (log_determinant + kernel)
    return np.where(np.isinf(held(df)), normal_logpdf(x, loc, shape), finite)[()]


@_with_density(stats.dirichlet, "pdf")
def dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = doubles(x, alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"'x' of shape {x.shape} must have one row for each of {alpha.shape}, or one fewer")
    fail_if(alpha <= 0, ValueError, "a Dirichlet distribution needs a positive `alpha` throughout")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    is_off = np.any(x < 0, axis=0) | np.any(x > 1, axis=0) | (abs(x.sum(0) - 1) > 1e-9)
    fail_if(is_off, ValueError, "`x` is off the simplex: its shares must be in [0, 1] and add up to one")
    fail_if((x.T == 0) & (alpha < 1), ValueError, "the density is infinite at a zero share with `alpha` < 1")
    log_scale = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return np.squeeze(special.xlogy(alpha - 1, x.T).sum(-1) - log_scale)[()]


def _counts(x: Any, n: Any, categories: int) -> tuple[Any, Any, Any]:
    """Whole counts, their total, and whether each row is impossible."""
    x, n = doubles(x, n)
    if x.ndim == 0 or x.shape[-1] != categories:
        raise ValueError(f"'x' of shape {x.shape} must hold a count for each of {categories} categories")
    whole, n = np.trunc(x), np.trunc(n)
    return whole, n, np.any((whole != x) | (whole < 0), axis=-1) | (whole.sum(-1) != n)


def _multinomial(x: Any, n: Any, p: Any) -> tuple[Any, Any, Any, Any]:
    """The logarithms of the powers and of their factor, the impossible rows, and `nan_unless`."""
    slack = 10 * np.finfo(np.result_type(asarray(p).dtype, np.float32)).eps
    (p,) = doubles(p)
    # SciPy replaces the last probability when the sum is not one, so that one is a function of the others.
    is_adjusted = abs(1 - p.sum(-1, keepdims=True)) > slack
    last = np.where(is_adjusted, 1 - p[..., :-1].sum(-1, keepdims=True), p[..., -1:])
    p = np.concatenate([p[..., :-1], last], axis=-1)
    x, n, impossible = _counts(x, n, p.shape[-1])
    ways = special.gammaln(n + 1) - special.gammaln(x + 1).sum(-1)
    return special.xlogy(x, p), ways, impossible, nan_unless((n >= 0) & np.all((p >= 0) & (p <= 1), axis=-1))


@implements(stats.multinomial.logpmf)
def multinomial_logpmf(x: Any, n: Any, p: Any) -> Any:
    powers, ways, impossible, validity = _multinomial(x, n, p)
    return np.where(impossible, -np.inf, powers.sum(-1) + ways) * validity


@implements(stats.multinomial.pmf)
def multinomial_pmf(x: Any, n: Any, p: Any) -> Any:
    powers, ways, impossible, validity = _multinomial(x, n, p)
    factors, rest = map(wrap, logarithmic.split_powers(as_node(powers)))
    return np.where(impossible, 0, factors.prod(-1) * np.exp(rest.sum(-1) + ways)) * validity


@_with_density(stats.dirichlet_multinomial, "pmf")
def dirichlet_multinomial_logpmf(x: Any, alpha: Any, n: Any) -> Any:
    x, alpha, n = doubles(x, alpha, n)
    for name, counts in (("x", x), ("n", n)):
        fail_if((counts < 0) | (counts != np.floor(counts)), ValueError, f"`{name}` must hold counts")
    fail_if(alpha <= 0, ValueError, "a Dirichlet distribution needs a positive `alpha` throughout")
    x, n, impossible = _counts(x, n, alpha.shape[-1])
    each = log_poch(alpha, x) - special.gammaln(x + 1)
    value = each.sum(-1) - (log_poch(alpha.sum(-1), n) - special.gammaln(n + 1))
    return np.where(impossible, -np.inf, value)[()]
