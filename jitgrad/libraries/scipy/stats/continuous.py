"""Continuous distributions whose densities and tails are elementary functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import xlogy

from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.stats.family import BySmallerTail, Family, Symmetric, Transformed
from jitgrad.libraries.scipy.stats.tails import LOG_TWO, log1m_exp, log_decayed

LOG_PI = math.log(math.pi)


class Cauchy(Symmetric, name="cauchy"):
    def logpdf(self, x: Any) -> Any:
        return -LOG_PI - 2 * np.log(np.hypot(1, x))

    def cdf(self, x: Any) -> Any:
        return np.arctan2(1, -x) / np.pi

    def ppf(self, q: Any) -> Any:
        tails = np.where(held(q) < 0.5, -1, 1) / np.tan(np.pi * np.minimum(q, 1 - q))
        return np.where(abs(held(q) - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tails)


class Laplace(Symmetric, name="laplace"):
    def logpdf(self, x: Any) -> Any:
        return -abs(x) - LOG_TWO

    def cdf(self, x: Any) -> Any:
        return np.where(held(x) < 0, 0.5 * np.exp(x), 1 - 0.5 * np.exp(-x))

    def logcdf(self, x: Any) -> Any:
        return np.where(held(x) < 0, x - LOG_TWO, np.log1p(-0.5 * np.exp(-x)))

    def ppf(self, q: Any) -> Any:
        return np.where(held(q) < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))


class Logistic(Symmetric, name="logistic"):
    def logpdf(self, x: Any) -> Any:
        return special.log_expit(x) + special.log_expit(-x)

    def cdf(self, x: Any) -> Any:
        return special.expit(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_expit(x)

    def ppf(self, q: Any) -> Any:
        return special.logit(q)


class HyperbolicSecant(Symmetric, name="hypsecant"):
    def logpdf(self, x: Any) -> Any:
        return (LOG_TWO - LOG_PI) - np.logaddexp(x, -x)

    def cdf(self, x: Any) -> Any:
        is_left = held(x) < 0
        tail = 2 / np.pi * np.arctan(np.exp(np.where(is_left, x, -x)))
        return np.where(is_left, tail, 1 - tail)

    def logcdf(self, x: Any) -> Any:
        return np.where(held(x) > -9, super().logcdf(x), x - np.exp(2 * x) / 3 + (LOG_TWO - LOG_PI))


class Semicircular(Symmetric, name="semicircular"):
    low, high = -1.0, 1.0

    def logpdf(self, x: Any) -> Any:
        return 0.5 * (np.log1p(x) + np.log1p(-x)) + (LOG_TWO - LOG_PI)

    def cdf(self, x: Any) -> Any:
        return (np.arccos(-x) + x * np.sqrt((1 - x) * (1 + x))) / np.pi


class Arcsine(Family, name="arcsine"):
    low, high = 0.0, 1.0

    def logpdf(self, x: Any) -> Any:
        return -0.5 * (np.log(x) + np.log1p(-x)) - LOG_PI

    def cdf(self, x: Any) -> Any:
        return 2 / np.pi * np.arctan2(np.sqrt(x), np.sqrt(1 - x))

    def sf(self, x: Any) -> Any:
        return 2 / np.pi * np.arctan2(np.sqrt(1 - x), np.sqrt(x))


class Uniform(Family, name="uniform"):
    low, high = 0.0, 1.0

    def logpdf(self, x: Any) -> Any:
        return 0 * x

    def cdf(self, x: Any) -> Any:
        return x

    def ppf(self, q: Any) -> Any:
        return q

    def isf(self, q: Any) -> Any:
        return 1 - q


class Triangular(Family, name="triang"):
    low, high = 0.0, 1.0

    def is_valid(self) -> Any:
        return (self.c >= 0) & (self.c <= 1)

    def _rises(self, x: Any) -> Any:
        return held((x < self.c) | (self.c == 1))

    def logpdf(self, x: Any) -> Any:
        rises = self._rises(x)
        return xlogy(1.0, np.where(rises, x, 1 - x)) + (LOG_TWO - np.log(np.where(rises, self.c, 1 - self.c)))

    def _log_corner(self, x: Any) -> Any:
        """The logarithm of the tail that does not hold the peak."""
        return np.where(self._rises(x), 2 * np.log(x) - np.log(self.c), 2 * np.log1p(-x) - np.log1p(-self.c))

    def cdf(self, x: Any) -> Any:
        return np.where(self._rises(x), x * x / self.c, -np.expm1(self._log_corner(x)))

    def sf(self, x: Any) -> Any:
        return np.where(self._rises(x), 1 - x * x / self.c, (1 - x) ** 2 / (1 - self.c))

    def logcdf(self, x: Any) -> Any:
        return np.where(self._rises(x), self._log_corner(x), log1m_exp(self._log_corner(x)))

    def logsf(self, x: Any) -> Any:
        return np.where(self._rises(x), log1m_exp(self._log_corner(x)), self._log_corner(x))


class LogUniform(BySmallerTail, name="loguniform"):
    @property
    def low(self) -> Any:
        return self.a

    @property
    def high(self) -> Any:
        return self.b

    def is_valid(self) -> Any:
        return (self.a > 0) & (self.b > self.a)

    def logpdf(self, x: Any) -> Any:
        return -np.log(x) - _log_log_ratio(self.a, self.b)

    def log_below(self, x: Any) -> Any:
        return _log_log_ratio(self.a, x) - _log_log_ratio(self.a, self.b)

    def log_above(self, x: Any) -> Any:
        return _log_log_ratio(x, self.b) - _log_log_ratio(self.a, self.b)


def _log_log_ratio(low: Any, high: Any) -> Any:
    is_near = held(high) < 2 * held(low)
    return np.log(np.where(is_near, np.log1p((high - low) / low), np.log(high) - np.log(low)))


class TruncatedExponential(BySmallerTail, name="truncexpon"):
    low = 0.0

    @property
    def high(self) -> Any:
        return self.b

    def logpdf(self, x: Any) -> Any:
        return -x - log_decayed(self.b)

    def log_below(self, x: Any) -> Any:
        return log_decayed(x) - log_decayed(self.b)

    def log_above(self, x: Any) -> Any:
        return log_decayed(self.b - x) + self.logpdf(x)


class LogLaplace(Transformed, name="loglaplace"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Laplace(), self.c * np.log(x)

    def logpdf(self, x: Any) -> Any:
        return xlogy(np.where(x < 1, self.c, -self.c) - 1, x) + np.log(0.5 * self.c)


class AsymmetricLaplace(Family, name="laplace_asymmetric"):
    def logpdf(self, x: Any) -> Any:
        return np.where(x < 0, x / self.kappa, -x * self.kappa) - np.log(self.kappa + 1 / self.kappa)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return x / self.kappa - np.log1p(self.kappa**-2), -x * self.kappa - np.log1p(self.kappa**2)

    def logcdf(self, x: Any) -> Any:
        below, above = self._log_tails(x)
        return np.where(held(x) < 0, below, log1m_exp(above))

    def logsf(self, x: Any) -> Any:
        below, above = self._log_tails(x)
        return np.where(held(x) < 0, log1m_exp(below), above)


class HalfLogistic(Family, name="halflogistic"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        return Logistic().logpdf(x) + LOG_TWO

    def cdf(self, x: Any) -> Any:
        return np.tanh(0.5 * x)

    def logsf(self, x: Any) -> Any:
        return np.where(held(x) < 1, np.log1p(-self.cdf(x)), special.log_expit(-x) + LOG_TWO)


class SkewCauchy(Family, name="skewcauchy"):
    def is_valid(self) -> Any:
        return abs(self.a) < 1

    def _width(self, x: Any) -> Any:
        return np.where(held(x) < 0, 1 - self.a, 1 + self.a)

    def logpdf(self, x: Any) -> Any:
        return -np.log1p((x / self._width(x)) ** 2) - LOG_PI

    def cdf(self, x: Any) -> Any:
        width = self._width(x)
        tail = width / np.pi * np.arctan2(width, np.where(held(x) < 0, -x, x))
        square = (x / width) ** 2  # near the centre the width drops out, which only a series shows
        central = (1 - self.a) / 2 + x / np.pi * (1 - square * (1 / 3 - square * (1 / 5 - square / 7)))
        return np.where(held(square) < 1e-4, central, np.where(held(x) < 0, tail, 1 - tail))

    def sf(self, x: Any) -> Any:
        return SkewCauchy(a=-self.a).cdf(-x)


class FoldedCauchy(Family, name="foldcauchy"):
    fails_at_infinity = True
    low = 0.0

    def is_valid(self) -> Any:
        return self.c >= 0

    def _excess(self, x: Any) -> Any:
        return apply(with_slopes_of, (x - self.c) * (x + self.c), x * x - self.c * self.c) - 1

    def logpdf(self, x: Any) -> Any:
        bottom = np.hypot(self._excess(x), 2 * x)
        return np.log1p(x * x + self.c * self.c) - 2 * np.log(bottom) + (LOG_TWO - LOG_PI)

    def cdf(self, x: Any) -> Any:
        return np.arctan2(2 * x, -self._excess(x)) / np.pi

    def sf(self, x: Any) -> Any:
        return np.arctan2(2 * x, self._excess(x)) / np.pi


class WrappedCauchy(Family, name="wrapcauchy", has_cdf=False):
    low, high = 0.0, 2 * math.pi

    def is_valid(self) -> Any:
        return (self.c > 0) & (self.c < 1)

    def logpdf(self, x: Any) -> Any:
        c = self.c
        return np.log((1 - c) * (1 + c) / (2 * np.pi)) - np.log((1 - c) ** 2 - 2 * c * special.cosm1(x))


class HalfCauchy(Family, name="halfcauchy"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        return LOG_TWO - LOG_PI - np.log1p(x * x)

    def cdf(self, x: Any) -> Any:
        return 2 / np.pi * np.arctan(x)

    def sf(self, x: Any) -> Any:
        return 2 / np.pi * np.arctan2(1, x)

    def ppf(self, q: Any) -> Any:
        return np.tan(np.pi / 2 * q)

    def isf(self, q: Any) -> Any:
        return np.where(held(q) < 0.5, 1 / self.ppf(q), self.ppf(1 - q))
