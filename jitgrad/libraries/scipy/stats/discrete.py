"""Distributions on the integers. The formulas get a whole number `k`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from scipy.special import gammaln, xlog1py, xlogy

from jitgrad.ir.arithmetic import add, cast, divide
from jitgrad.ir.node import Node
from jitgrad.ir.special.logarithmic import exp_of_powers
from jitgrad.ir.views import base_of, operands_behind
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import doubles, held
from jitgrad.libraries.scipy.stats.family import Family, Transformed
from jitgrad.libraries.scipy.stats.gammas import Beta, Gamma
from jitgrad.libraries.scipy.stats.tails import log_beta, log_decayed, log_poch
from jitgrad.tracer import as_node, wrap


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    fewer = np.minimum(k, n - k)
    return log_poch(n - fewer + 1, fewer) - gammaln(fewer + 1)


def _shares(p: Node) -> tuple[Node, Node] | None:
    """`a` and `b`, if `p` is `a / (a + b)`, in any precision."""
    p = operands_behind(p)[0] if base_of(p).op is cast else p
    if base_of(p).op is divide and base_of((ratio := operands_behind(p))[1]).op is add:
        terms = operands_behind(ratio[1])
        for a, b in (terms, terms[::-1]):
            if a is ratio[0]:
                return a, b
    return None


class Discrete(Family):
    low = 0.0

    def pmf(self, k: Any) -> Any:
        return apply(exp_of_powers, self.logpmf(k))


class Poisson(Transformed, Discrete, name="poisson"):
    is_decreasing = True

    def is_valid(self) -> Any:
        return self.mu >= 0

    def logpmf(self, k: Any) -> Any:
        return xlogy(k, self.mu) - self.mu - gammaln(k + 1)

    def standard(self, k: Any) -> tuple[Family, Any]:
        return Gamma(a=k + 1), self.mu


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
        return np.floor(held(self.n))


class Binomial(Transformed, OfTrials, name="binom"):
    is_decreasing = True

    def is_valid(self) -> Any:
        return _is_count(self.n) & _is_probability(self.p)

    def logpmf(self, k: Any) -> Any:
        return _log_choose(self.high, k) + xlogy(k, self.p) + xlog1py(self.high - k, -self.p)

    def standard(self, k: Any) -> tuple[Family, Any]:
        return Beta(a=k + 1, b=self.high - k), self.p


class BetaBinomial(OfTrials, name="betabinom", has_cdf=False):
    def is_valid(self) -> Any:
        return _is_count(self.n) & (self.a > 0) & (self.b > 0)

    def logpmf(self, k: Any) -> Any:
        n, a, b = self.high, self.a, self.b
        return _log_choose(n, k) + log_poch(a, k) + log_poch(b, n - k) - log_poch(a + b, n)


class BetaNegativeBinomial(Discrete, name="betanbinom", has_cdf=False):
    fails_at_infinity = True

    def is_valid(self) -> Any:
        return _is_count(self.n) & (self.a > 0) & (self.b > 0)

    def logpmf(self, k: Any) -> Any:
        n, a, b = np.floor(held(self.n)), self.a, self.b
        return _log_choose(n + k - 1, k) + log_poch(a, n) + log_poch(b, k) - log_poch(a + b, n + k)


class NegativeBinomial(Transformed, Discrete, name="nbinom"):
    def is_valid(self) -> Any:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def logpmf(self, k: Any) -> Any:
        ways = log_poch(self.n, k) - gammaln(k + 1)
        if (shares := _shares(as_node(self.p))) is None:
            return ways + self.n * np.log(self.p) + xlog1py(k, -self.p)
        # So it is given by its mean. Near the Poisson limit, `p` has lost the digits that the slopes need.
        a, b = doubles(*map(wrap, shares))
        return ways - self.n * np.log1p(b / a) + xlogy(k, b / (a + b))

    def standard(self, k: Any) -> tuple[Family, Any]:
        return Beta(a=self.n, b=k + 1), self.p


class Geometric(Discrete, name="geom"):
    low = 1.0

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1)

    def logpmf(self, k: Any) -> Any:
        return xlogy(1.0, self.p) + xlog1py(k - 1, -self.p)

    def logsf(self, k: Any) -> Any:
        return xlog1py(k, -self.p)

    def cdf(self, k: Any) -> Any:
        return np.where(held(self.p) < 0.5, -np.expm1(self.logsf(k)), 1 - self.sf(k))

    def logcdf(self, k: Any) -> Any:
        return np.where(held(self.p) < 0.5, super().logcdf(k), np.log1p(-self.sf(k)))


class Planck(Discrete, name="planck"):
    def logpmf(self, k: Any) -> Any:
        return log_decayed(self.lambda_) - self.lambda_ * k

    def logsf(self, k: Any) -> Any:
        return -self.lambda_ * (k + 1)


class LogSeries(Discrete, name="logser", has_cdf=False):
    low = 1.0

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p < 1)

    def logpmf(self, k: Any) -> Any:
        return xlogy(k - 1, self.p) - np.log(k) + np.log(special.exprel(np.log1p(-self.p)))


class YuleSimon(Discrete, name="yulesimon", has_cdf=False):
    fails_at_infinity = True
    low = 1.0

    def logpmf(self, k: Any) -> Any:
        return log_beta(k, self.alpha) - np.log1p(k / self.alpha) + np.log(self.alpha)
