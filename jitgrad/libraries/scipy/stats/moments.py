"""The mean, variance and standard deviation of the families that have them in closed form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gamma

from jitgrad.libraries.scipy.stats import continuous, discrete, lifetimes
from jitgrad.libraries.scipy.stats.family import Family, traced_method
from jitgrad.tracer import implements


def _student(d: Any) -> tuple[Any, Any]:
    finite = np.where(d.df > 2, 1 / (1 - 2 / d.df), np.inf)
    return np.where(d.df > 1, 0, np.inf), np.where(d.df > 1, finite, np.nan)


def _inverse_gamma(d: Any) -> tuple[Any, Any]:
    mean = np.where(d.a > 1, 1 / (d.a - 1), np.inf)
    return mean, np.where(d.a > 2, mean**2 / (d.a - 2), np.inf)


def _truncated_normal(d: Any) -> tuple[Any, Any]:
    ends = [(np.where(np.isinf(x), 0, x), np.where(np.isinf(x), 0, np.exp(d.logpdf(x)))) for x in (d.a, d.b)]
    (a, at_a), (b, at_b) = ends
    return at_a - at_b, 1 + a * at_a - b * at_b - (at_a - at_b) ** 2


# The mean and the variance of each standard form.
_MOMENTS: dict[type[Family], Callable[[Any], tuple[Any, Any]]] = {
    continuous.Normal: lambda d: (0, 1),
    continuous.Student: _student,
    continuous.Laplace: lambda d: (0, 2),
    continuous.Logistic: lambda d: (0, np.pi**2 / 3),
    continuous.Uniform: lambda d: (0.5, 1 / 12),
    lifetimes.Exponential: lambda d: (1, 1),
    lifetimes.Weibull: lambda d: (gamma(1 + 1 / d.c), gamma(1 + 2 / d.c) - gamma(1 + 1 / d.c) ** 2),
    lifetimes.Rayleigh: lambda d: (np.sqrt(np.pi / 2), 2 - np.pi / 2),
    lifetimes.Gumbel: lambda d: (np.euler_gamma, np.pi**2 / 6),
    continuous.LogNormal: lambda d: (np.exp(d.s**2 / 2), np.exp(d.s**2) * np.expm1(d.s**2)),
    continuous.InverseGamma: _inverse_gamma,
    continuous.Gamma: lambda d: (d.a, d.a),
    continuous.ChiSquared: lambda d: (d.df, 2 * d.df),
    continuous.Beta: lambda d: (d.a / (d.a + d.b), d.a * d.b / ((d.a + d.b) ** 2 * (d.a + d.b + 1))),
    continuous.HalfNormal: lambda d: (np.sqrt(2 / np.pi), 1 - 2 / np.pi),
    continuous.TruncatedNormal: _truncated_normal,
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
