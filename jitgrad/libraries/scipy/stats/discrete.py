"""Distributions on the integers. The formulas get a whole number `k`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from scipy.special import betainc, betaincc, betaln, gammaln, xlog1py, xlogy

from jitgrad.libraries.scipy.stats.family import Family


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - betaln(n - k + 1, k + 1)


class Discrete(Family):
    low = 0.0

    def pmf(self, k: Any) -> Any:
        return np.exp(self.logpmf(k))


class Poisson(Discrete, name="poisson"):
    def is_valid(self) -> Any:
        return self.mu >= 0

    def logpmf(self, k: Any) -> Any:
        return xlogy(k, self.mu) - self.mu - gammaln(k + 1)

    def cdf(self, k: Any) -> Any:
        return special.gammaincc(k + 1, self.mu)

    def sf(self, k: Any) -> Any:
        return special.gammainc(k + 1, self.mu)


class Bernoulli(Discrete, name="bernoulli"):
    high = 1.0

    def is_valid(self) -> Any:
        return _is_probability(self.p)

    def pmf(self, k: Any) -> Any:
        return k * self.p + (1 - k) * (1 - self.p)

    def logpmf(self, k: Any) -> Any:
        return xlogy(k, self.p) + xlog1py(1 - k, -self.p)

    def sf(self, k: Any) -> Any:
        return self.p + 0 * k


class OfTrials(Discrete):
    @property
    def high(self) -> Any:
        return np.floor(self.n)


class Binomial(OfTrials, name="binom"):
    def is_valid(self) -> Any:
        return _is_count(self.n) & _is_probability(self.p)

    def logpmf(self, k: Any) -> Any:
        return _log_choose(self.high, k) + xlogy(k, self.p) + xlog1py(self.high - k, -self.p)

    def cdf(self, k: Any) -> Any:
        return betaincc(k + 1, self.high - k, self.p)

    def sf(self, k: Any) -> Any:
        return betainc(k + 1, self.high - k, self.p)


class BetaBinomial(OfTrials, name="betabinom", has_cdf=False):
    def is_valid(self) -> Any:
        return _is_count(self.n) & (self.a > 0) & (self.b > 0)

    def logpmf(self, k: Any) -> Any:
        return _log_choose(self.high, k) + betaln(k + self.a, self.high - k + self.b) - betaln(self.a, self.b)


class NegativeBinomial(Discrete, name="nbinom"):
    def is_valid(self) -> Any:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def logpmf(self, k: Any) -> Any:
        ways = -np.log(self.n + k) - betaln(self.n, k + 1)
        return ways + self.n * np.log(self.p) + xlog1py(k, -self.p)

    def cdf(self, k: Any) -> Any:
        return betainc(self.n, k + 1, self.p)

    def sf(self, k: Any) -> Any:
        return betaincc(self.n, k + 1, self.p)


class Geometric(Discrete, name="geom"):
    low = 1.0

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1)

    def pmf(self, k: Any) -> Any:
        return self.p * (1 - self.p) ** (k - 1)

    def logpmf(self, k: Any) -> Any:
        return np.log(self.p) + xlog1py(k - 1, -self.p)

    def logsf(self, k: Any) -> Any:
        return k * np.log1p(-self.p)
