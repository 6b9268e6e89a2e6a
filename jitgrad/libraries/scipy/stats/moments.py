"""The mean, variance and standard deviation of the families that have them in closed form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gamma, log_ndtr, zeta

from jitgrad.ir.special.normal import mills_excess
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.stats import continuous, discrete, gammas, lifetimes, normals
from jitgrad.libraries.scipy.stats.family import Family, traced_method
from jitgrad.libraries.scipy.stats.tails import held_if_infinite
from jitgrad.tracer import implements


def _student(d: Any) -> tuple[Any, Any]:
    finite = np.where(d.df > 2, 1 / (1 - 2 / d.df), np.inf)
    return np.where(d.df > 1, 0, np.inf), np.where(d.df > 1, finite, np.nan)


def _inverse_gamma(d: Any) -> tuple[Any, Any]:
    mean = np.where(d.a > 1, 1 / (d.a - 1), np.inf)
    return mean, np.where(d.a > 2, mean**2 / (d.a - 2), np.inf)


def _weibull(d: Any) -> tuple[Any, Any]:
    """For a large shape the two moments cancel, and the series of their ratio's logarithm is used."""
    step, series = 1 / d.c, 0
    for k in range(12, 1, -1):
        series = zeta(k) * (2**k - 2) / k - step * series
    mean = gamma(1 + step)
    return mean, np.where(
        held(step) < 0.01, mean**2 * np.expm1(step * step * series), gamma(1 + 2 * step) - mean**2
    )


def _narrow_normal(a: Any, b: Any) -> tuple[Any, Any]:
    nodes, weights = np.polynomial.legendre.leggauss(12)
    middle, offsets = 0.5 * (a + b), (0.5 * (b - a))[..., None] * nodes
    weights = weights * np.exp(-offsets * (middle[..., None] + 0.5 * offsets))
    shift, square = ((weights * offsets**k).sum(-1) / weights.sum(-1) for k in (1, 2))
    return middle + shift, square - shift * shift


def _normal_tail(a: Any, b: Any) -> tuple[Any, Any]:
    """From the moments about `a` of all that lies above it, less those of all above `b`."""
    at_a, at_b, width = apply(mills_excess, -a), apply(mills_excess, -b), b - a
    log_share = log_ndtr(-b) - log_ndtr(-a)
    odds = -np.exp(log_share) / np.expm1(log_share)
    whole = at_a, 1 - a * at_a
    beyond = width + at_b, width * (width + 2 * at_b) + (1 - b * at_b)
    shift, square = (
        x + np.where(held(odds) > 0, odds * (x - y), 0) for x, y in zip(whole, beyond, strict=True)
    )
    return a + shift, square - shift * shift


def _truncated_normal(d: Any) -> tuple[Any, Any]:
    a, b = map(held_if_infinite, (d.a, d.b))
    at_a, at_b = (np.where(np.isinf(x), 0, np.exp(d.logpdf(x))) for x in (a, b))
    edges = np.where(np.isinf(a), 0, a * at_a) - np.where(np.isinf(b), 0, b * at_b)
    mean, variance = at_a - at_b, 1 + edges - (at_a - at_b) ** 2
    is_left = held(b) < 0
    start, end = np.where(is_left, -b, a), np.where(is_left, -a, b)
    for is_better, (size, spread) in [
        (held(start) > 2, _normal_tail(start, end)),
        (held((end - start) * np.maximum(abs(start), 1)) < 2, _narrow_normal(start, end)),
    ]:
        mean, variance = (
            np.where(is_better, np.where(is_left, -size, size), mean),
            np.where(is_better, spread, variance),
        )
    return mean, variance


# The mean and the variance of each standard form.
_MOMENTS: dict[type[Family], Callable[[Any], tuple[Any, Any]]] = {
    normals.Normal: lambda d: (0, 1),
    gammas.Student: _student,
    continuous.Laplace: lambda d: (0, 2),
    continuous.Logistic: lambda d: (0, np.pi**2 / 3),
    continuous.Uniform: lambda d: (0.5, 1 / 12),
    lifetimes.Exponential: lambda d: (1, 1),
    lifetimes.Weibull: _weibull,
    lifetimes.Rayleigh: lambda d: (np.sqrt(np.pi / 2), 2 - np.pi / 2),
    lifetimes.Gumbel: lambda d: (np.euler_gamma, np.pi**2 / 6),
    normals.LogNormal: lambda d: (np.exp(d.s**2 / 2), np.exp(d.s**2) * np.expm1(d.s**2)),
    gammas.InverseGamma: _inverse_gamma,
    gammas.Gamma: lambda d: (d.a, d.a),
    gammas.ChiSquared: lambda d: (d.df, 2 * d.df),
    gammas.Beta: lambda d: (d.a / (d.a + d.b), d.a * d.b / ((d.a + d.b) ** 2 * (d.a + d.b + 1))),
    normals.HalfNormal: lambda d: (np.sqrt(2 / np.pi), 1 - 2 / np.pi),
    normals.TruncatedNormal: _truncated_normal,
    discrete.Poisson: lambda d: (d.mu, d.mu),
    discrete.Bernoulli: lambda d: (d.p, d.p * (1 - d.p)),
    discrete.Binomial: lambda d: (d.high * d.p, d.high * d.p * (1 - d.p)),
    discrete.NegativeBinomial: lambda d: (d.n * (1 - d.p) / d.p, d.n * (1 - d.p) / d.p**2),
    discrete.Geometric: lambda d: (1 / d.p, (1 - d.p) / d.p**2),
}


def _moment(name: str) -> Callable[..., Any]:
    def moment(family: Family, _: Any, loc: Any, scale: Any) -> Any:
        mean, variance = _MOMENTS[type(family)](family)
        if name == "mean":
            return loc + scale * mean
        return np.zeros_like(loc) + (scale**2 * variance if name == "var" else scale * np.sqrt(variance))

    return moment


for _family in _MOMENTS:
    _original = getattr(stats, _family.name)
    for _name in ("mean", "var", "std"):
        _method = traced_method(_family, _original, _moment(_name))
        implements(getattr(_original, _name))(functools.partial(_method, 0.0))
