"""Continuous distributions in their standard forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import betaln, gammaln, log_ndtr, ndtr, ndtri, xlog1py, xlogy

from jitgrad.ir.special.incomplete import skew_normal_cdf
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.stats.family import Family, Symmetric, log1m_exp

LOG_TWO, LOG_PI = math.log(2), math.log(math.pi)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _log_bell(x: Any) -> Any:
    return -0.5 * x * x - LOG_ROOT_TWO_PI


class Normal(Symmetric, name="norm"):
    def logpdf(self, x: Any) -> Any:
        return _log_bell(x)

    def cdf(self, x: Any) -> Any:
        return ndtr(x)

    def logcdf(self, x: Any) -> Any:
        return log_ndtr(x)

    def ppf(self, q: Any) -> Any:
        return ndtri(q)


class Student(Symmetric, name="t"):
    def logpdf(self, x: Any) -> Any:
        df = self.df
        finite = -betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1) * np.log1p(x * x / df)
        return np.where(np.isinf(df), _log_bell(x), finite)

    def cdf(self, x: Any) -> Any:
        return np.where(np.isinf(self.df), ndtr(x), special.stdtr(self.df, x))

    def ppf(self, q: Any) -> Any:
        return np.where(np.isinf(self.df), ndtri(q), special.stdtrit(self.df, q))


class Cauchy(Symmetric, name="cauchy"):
    def logpdf(self, x: Any) -> Any:
        return -LOG_PI - 2 * np.log(np.hypot(1, x))

    def cdf(self, x: Any) -> Any:
        return np.arctan2(1, -x) / np.pi

    def ppf(self, q: Any) -> Any:
        tails = np.where(q < 0.5, -1, 1) / np.tan(np.pi * np.minimum(q, 1 - q))
        return np.where(abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tails)


class Laplace(Symmetric, name="laplace"):
    def logpdf(self, x: Any) -> Any:
        return -abs(x) - LOG_TWO

    def cdf(self, x: Any) -> Any:
        return np.where(x < 0, 0.5 * np.exp(x), 1 - 0.5 * np.exp(-x))

    def logcdf(self, x: Any) -> Any:
        return np.where(x < 0, x - LOG_TWO, np.log1p(-0.5 * np.exp(-x)))

    def ppf(self, q: Any) -> Any:
        return np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))


class Logistic(Symmetric, name="logistic"):
    def logpdf(self, x: Any) -> Any:
        return special.log_expit(x) + special.log_expit(-x)

    def cdf(self, x: Any) -> Any:
        return special.expit(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_expit(x)

    def ppf(self, q: Any) -> Any:
        return special.logit(q)


class GeneralisedNormal(Symmetric, name="gennorm"):
    def logpdf(self, x: Any) -> Any:
        return np.log(0.5 * self.beta) - gammaln(1 / self.beta) - abs(x) ** self.beta

    def cdf(self, x: Any) -> Any:
        tail = 0.5 * special.gammaincc(1 / self.beta, abs(x) ** self.beta)
        # At the centre the chain rule would meet zero times infinity.
        return np.where(x == 0, 0.5 + x * np.exp(self.logpdf(x)), np.where(x < 0, tail, 1 - tail))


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
        return (x < self.c) | (self.c == 1)

    def logpdf(self, x: Any) -> Any:
        return LOG_TWO + np.log(np.where(self._rises(x), x / self.c, (1 - x) / (1 - self.c)))

    def cdf(self, x: Any) -> Any:
        return np.where(self._rises(x), x * x / self.c, (x * (2 - x) - self.c) / (1 - self.c))

    def sf(self, x: Any) -> Any:
        return np.where(self._rises(x), 1 - x * x / self.c, (1 - x) ** 2 / (1 - self.c))


class Positive(Family):
    """A family whose density is zero at zero, where its formula fails."""

    low = 0.0

    def outside(self, x: Any) -> Any:
        return x <= 0


class LogNormal(Positive, name="lognorm"):
    def logpdf(self, x: Any) -> Any:
        return _log_bell(np.log(x) / self.s) - np.log(x) - np.log(self.s)

    def logcdf(self, x: Any) -> Any:
        return log_ndtr(np.log(x) / self.s)

    def logsf(self, x: Any) -> Any:
        return log_ndtr(-np.log(x) / self.s)

    def ppf(self, q: Any) -> Any:
        return np.exp(self.s * ndtri(q))

    def isf(self, q: Any) -> Any:
        return np.exp(-self.s * ndtri(q))


class InverseGamma(Positive, name="invgamma"):
    def logpdf(self, x: Any) -> Any:
        return -(self.a + 1) * np.log(x) - 1 / x - gammaln(self.a)

    def cdf(self, x: Any) -> Any:
        return special.gammaincc(self.a, 1 / x)

    def sf(self, x: Any) -> Any:
        return special.gammainc(self.a, 1 / x)

    def ppf(self, q: Any) -> Any:
        return 1 / special.gammainccinv(self.a, q)

    def isf(self, q: Any) -> Any:
        return 1 / special.gammaincinv(self.a, q)


class InverseGaussian(Positive, name="invgauss"):
    def _standard(self, x: Any) -> Any:
        return (x / self.mu - 1) / np.sqrt(x)

    def _mirrored(self, x: Any) -> Any:
        return 2 / self.mu + log_ndtr(-(x / self.mu + 1) / np.sqrt(x))

    def logpdf(self, x: Any) -> Any:
        return _log_bell(self._standard(x)) - 1.5 * np.log(x)

    def logcdf(self, x: Any) -> Any:
        return np.logaddexp(log_ndtr(self._standard(x)), self._mirrored(x))

    def logsf(self, x: Any) -> Any:
        direct = log_ndtr(-self._standard(x))
        return direct + log1m_exp(self._mirrored(x) - direct)


class Gamma(Family, name="gamma"):
    low, stretch = 0.0, 1

    def logpdf(self, x: Any) -> Any:
        x = x / self.stretch
        return xlogy(self.a - 1, x) - x - (gammaln(self.a) + math.log(self.stretch))

    def cdf(self, x: Any) -> Any:
        return special.gammainc(self.a, x / self.stretch)

    def sf(self, x: Any) -> Any:
        return special.gammaincc(self.a, x / self.stretch)

    def ppf(self, q: Any) -> Any:
        return self.stretch * special.gammaincinv(self.a, q)

    def isf(self, q: Any) -> Any:
        return self.stretch * special.gammainccinv(self.a, q)


class ChiSquared(Gamma, name="chi2"):
    stretch = 2

    @property
    def a(self) -> Any:
        return 0.5 * self.df


class Beta(Family, name="beta"):
    low, high = 0.0, 1.0

    def logpdf(self, x: Any) -> Any:
        return xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - betaln(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return special.betainc(self.a, self.b, x)

    def sf(self, x: Any) -> Any:
        return special.betaincc(self.a, self.b, x)

    def ppf(self, q: Any) -> Any:
        return special.betaincinv(self.a, self.b, q)

    def isf(self, q: Any) -> Any:
        return 1 - special.betaincinv(self.b, self.a, q)


class Fisher(Family, name="f"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        a, b, ratio = 0.5 * self.dfn, 0.5 * self.dfd, self.dfn / self.dfd
        return a * np.log(ratio) + xlogy(a - 1, x) - (a + b) * np.log1p(ratio * x) - betaln(a, b)

    def cdf(self, x: Any) -> Any:
        return special.betainc(0.5 * self.dfn, 0.5 * self.dfd, self.dfn * x / (self.dfn * x + self.dfd))

    def sf(self, x: Any) -> Any:
        return special.betainc(0.5 * self.dfd, 0.5 * self.dfn, self.dfd / (self.dfn * x + self.dfd))


class HalfNormal(Family, name="halfnorm"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        return _log_bell(x) + LOG_TWO

    def cdf(self, x: Any) -> Any:
        return special.erf(math.sqrt(0.5) * x)

    def logsf(self, x: Any) -> Any:
        return np.where(x < 1, np.log1p(-self.cdf(x)), log_ndtr(-x) + LOG_TWO)

    def ppf(self, q: Any) -> Any:
        return math.sqrt(2) * special.erfinv(q)

    def isf(self, q: Any) -> Any:
        return math.sqrt(2) * special.erfcinv(q)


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
        return 1 / self.ppf(q)


def _log_normal_mass(low: Any, high: Any) -> Any:
    """The logarithm of the probability between two bounds, taken in the left tail, where it is accurate."""
    # The density is zero at an infinite bound, so whatever produced that bound has no effect.
    low, high = (np.where(np.isinf(x), held(x), x) for x in (low, high))
    lower, upper = log_ndtr(np.where(low > 0, -high, low)), log_ndtr(np.where(low > 0, -low, high))
    return upper + log1m_exp(lower - upper)


class TruncatedNormal(Family, name="truncnorm"):
    @property
    def low(self) -> Any:
        return self.a

    @property
    def high(self) -> Any:
        return self.b

    def is_valid(self) -> Any:
        return self.a < self.b

    def logpdf(self, x: Any) -> Any:
        return _log_bell(x) - _log_normal_mass(self.a, self.b)

    def logcdf(self, x: Any) -> Any:
        return _log_normal_mass(self.a, x) - _log_normal_mass(self.a, self.b)

    def logsf(self, x: Any) -> Any:
        return _log_normal_mass(x, self.b) - _log_normal_mass(self.a, self.b)

    def _quantile(self, below: Any, above: Any) -> Any:
        a, b = (np.where(np.isinf(x), held(x), x) for x in (self.a, self.b))
        left, right = above * ndtr(a) + below * ndtr(b), above * ndtr(-a) + below * ndtr(-b)
        return np.where(left < 0.5, ndtri(left), -ndtri(right))

    def ppf(self, q: Any) -> Any:
        return self._quantile(q, 1 - q)

    def isf(self, q: Any) -> Any:
        return self._quantile(1 - q, q)


class SkewNormal(Family, name="skewnorm"):
    def is_valid(self) -> Any:
        return np.isfinite(self.a)

    def logpdf(self, x: Any) -> Any:
        return LOG_TWO + _log_bell(x) + log_ndtr(self.a * x)

    def cdf(self, x: Any) -> Any:
        return apply(skew_normal_cdf, x, self.a)

    def sf(self, x: Any) -> Any:
        return apply(skew_normal_cdf, -x, -self.a)


class ExponentialNormal(Family, name="exponnorm"):
    def _log_delayed(self, x: Any) -> Any:
        rate = 1 / self.K
        return rate * (0.5 * rate - x) + log_ndtr(x - rate)

    def logpdf(self, x: Any) -> Any:
        return self._log_delayed(x) - np.log(self.K)

    def logcdf(self, x: Any) -> Any:
        return log_ndtr(x) + log1m_exp(self._log_delayed(x) - log_ndtr(x))

    def logsf(self, x: Any) -> Any:
        return np.logaddexp(log_ndtr(-x), self._log_delayed(x))


class VonMises(Family, name="vonmises", has_cdf=False):
    def is_valid(self) -> Any:
        return self.kappa >= 0

    def logpdf(self, x: Any) -> Any:
        kappa = self.kappa
        # The scaled Bessel function has a kink at zero, which the plain one lacks.
        log_scaled = np.where(kappa < 1, np.log(special.i0(kappa)) - kappa, np.log(special.i0e(kappa)))
        return kappa * special.cosm1(x) - (log_scaled + 2 * LOG_ROOT_TWO_PI)
