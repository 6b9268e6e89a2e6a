"""Distributions whose tails are incomplete gamma or beta functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from scipy.special import gammaln, xlog1py, xlogy

from jitgrad.ir.special import gamma, gamma_ratios, incomplete, logarithmic
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.stats import tails
from jitgrad.libraries.scipy.stats.family import Family, Positive, Symmetric, Transformed
from jitgrad.libraries.scipy.stats.normals import HalfNormal, Normal
from jitgrad.libraries.scipy.stats.tails import LOG_ROOT_TWO_PI, LOG_TWO, log_beta, log_tail
from jitgrad.tracer import asarray


class Gamma(Family, name="gamma"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        return xlogy(self.a - 1, x) - x - gammaln(self.a)

    def cdf(self, x: Any) -> Any:
        return special.gammainc(self.a, x)

    def sf(self, x: Any) -> Any:
        return special.gammaincc(self.a, x)

    def logcdf(self, x: Any) -> Any:
        return log_tail(self.cdf(x), self.sf(x), tails.far_gamma_below(self.a, x))

    def logsf(self, x: Any) -> Any:
        return log_tail(self.sf(x), self.cdf(x), tails.far_gamma_above(self.a, x))

    def ppf(self, q: Any) -> Any:
        return special.gammaincinv(self.a, q)

    def isf(self, q: Any) -> Any:
        return special.gammainccinv(self.a, q)


class ChiSquared(Transformed, name="chi2"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Gamma(a=0.5 * self.df), 0.5 * x

    def logpdf(self, x: Any) -> Any:
        a = 0.5 * self.df
        return xlogy(a - 1, x) - 0.5 * x - (gammaln(a) + a * LOG_TWO)

    def ppf(self, q: Any) -> Any:
        return 2 * special.gammaincinv(0.5 * self.df, q)

    def isf(self, q: Any) -> Any:
        return 2 * special.gammainccinv(0.5 * self.df, q)


class InverseGamma(Transformed, Positive, name="invgamma"):
    is_decreasing = True

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Gamma(a=self.a), 1 / x

    def logpdf(self, x: Any) -> Any:
        return -(self.a + 1) * np.log(x) - 1 / x - gammaln(self.a)

    def ppf(self, q: Any) -> Any:
        return 1 / special.gammainccinv(self.a, q)

    def isf(self, q: Any) -> Any:
        return 1 / special.gammaincinv(self.a, q)


class Chi(Transformed, name="chi"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Gamma(a=0.5 * self.df), 0.5 * x * x

    def logpdf(self, x: Any) -> Any:
        a = 0.5 * self.df
        return xlogy(self.df - 1, x) - 0.5 * x * x - (gammaln(a) + (a - 1) * LOG_TWO)


class Maxwell(Chi, name="maxwell"):
    @property
    def df(self) -> Any:
        return asarray(3.0)


class Nakagami(Transformed, name="nakagami"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Gamma(a=self.nu), self.nu * x * x

    def logpdf(self, x: Any) -> Any:
        log_scale = 0.5 * np.log(self.nu) - apply(gamma.stirling(0), self.nu) + (LOG_TWO - LOG_ROOT_TWO_PI)
        return xlogy(2 * self.nu - 1, x) + self.nu * (1 - x * x) + log_scale


class Levy(Transformed, Positive, name="levy"):
    is_decreasing = True

    def standard(self, x: Any) -> tuple[Family, Any]:
        return HalfNormal(), 1 / np.sqrt(x)

    def logpdf(self, x: Any) -> Any:
        return -0.5 / x - 1.5 * np.log(x) - LOG_ROOT_TWO_PI


class Moyal(Transformed, name="moyal"):
    is_decreasing = True

    def standard(self, x: Any) -> tuple[Family, Any]:
        return HalfNormal(), np.exp(-0.5 * x)

    def logpdf(self, x: Any) -> Any:
        return -0.5 * (x + np.exp(-x)) - LOG_ROOT_TWO_PI

    def logsf(self, x: Any) -> Any:
        far = (LOG_TWO - LOG_ROOT_TWO_PI) - 0.5 * x - np.exp(-x) / 6
        return np.where(held(x) < 17, super().logsf(x), far)


class GeneralisedNormal(Symmetric, name="gennorm"):
    def logpdf(self, x: Any) -> Any:
        return -(abs(x) ** self.beta) - (gammaln(1 + 1 / self.beta) + LOG_TWO)

    def cdf(self, x: Any) -> Any:
        power, shape = abs(x) ** self.beta, 1 / self.beta
        tail = 0.5 * special.gammaincc(shape, power)
        # Near the centre the power would hide the straight line, so the density's series is integrated.
        series: Any = 0
        for n in reversed(range(1, 11)):
            series = (series + 1 / (n * self.beta + 1)) * power * (-1 / n)
        central = 0.5 + x * (1 + np.where(held(x) == 0, 0, series)) * (0.5 * np.exp(-gammaln(1 + shape)))
        return np.where(held(power) < 0.1, central, np.where(held(x) < 0, tail, 1 - tail))

    def logcdf(self, x: Any) -> Any:
        far = tails.far_gamma_above(1 / self.beta, abs(x) ** self.beta) - LOG_TWO
        return log_tail(self.cdf(x), self.sf(x), far)


class Student(Symmetric, name="t"):
    def logpdf(self, x: Any) -> Any:
        return np.where(
            np.isinf(held(self.df)), Normal().logpdf(x), apply(incomplete.log_student_density, self.df, x)
        )

    def cdf(self, x: Any) -> Any:
        return np.where(np.isinf(held(self.df)), special.ndtr(x), special.stdtr(self.df, x))

    def logcdf(self, x: Any) -> Any:
        is_left = held(x) < 0
        tail = special.stdtr(self.df, np.where(is_left, x, -x))
        finite = np.where(is_left, log_tail(tail, 1 - tail, tails.far_student(self.df, x)), np.log1p(-tail))
        return np.where(np.isinf(held(self.df)), special.log_ndtr(x), finite)

    def ppf(self, q: Any) -> Any:
        return np.where(np.isinf(held(self.df)), special.ndtri(q), special.stdtrit(self.df, q))


class Beta(Family, name="beta"):
    low, high = 0.0, 1.0

    def logpdf(self, x: Any) -> Any:
        return xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - log_beta(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return special.betainc(self.a, self.b, x)

    def sf(self, x: Any) -> Any:
        return special.betaincc(self.a, self.b, x)

    def logcdf(self, x: Any) -> Any:
        return log_tail(
            self.cdf(x), self.sf(x), tails.far_beta_below(self.a, self.b, np.log(x), np.log1p(-x))
        )

    def logsf(self, x: Any) -> Any:
        return log_tail(
            self.sf(x), self.cdf(x), tails.far_beta_below(self.b, self.a, np.log1p(-x), np.log(x))
        )

    def ppf(self, q: Any) -> Any:
        return special.betaincinv(self.a, self.b, q)

    def isf(self, q: Any) -> Any:
        return special.betainccinv(self.a, self.b, q)


class BetaOdds(Family):
    """The distribution of `x / (1 - x)`, where `x` has a beta distribution."""

    def logpdf(self, x: Any) -> Any:
        near = xlogy(self.a - 1, x) - (self.a + self.b) * np.log1p(x)
        far = -(self.b + 1) * np.log(x) - (self.a + self.b) * np.log1p(1 / x)
        return np.where(held(x) < 1, near, far) - log_beta(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return apply(incomplete.betainc_at_odds, self.a, self.b, x)

    def sf(self, x: Any) -> Any:
        return apply(incomplete.betainc_at_odds, self.b, self.a, 1 / x)

    def logcdf(self, x: Any) -> Any:
        far = tails.far_beta_below(self.a, self.b, -np.log1p(1 / x), -np.log1p(x))
        return log_tail(self.cdf(x), self.sf(x), far)

    def logsf(self, x: Any) -> Any:
        far = tails.far_beta_below(self.b, self.a, -np.log1p(x), -np.log1p(1 / x))
        return log_tail(self.sf(x), self.cdf(x), far)


class Fisher(Transformed, name="f"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        return BetaOdds(a=0.5 * self.dfn, b=0.5 * self.dfd), self.dfn / self.dfd * x

    def logpdf(self, x: Any) -> Any:
        """At odds above one it is found from that of `1 / x`, whose degrees of freedom are swapped."""
        is_plain = held(self.dfn * x) <= held(self.dfd)
        a, b = (0.5 * np.where(is_plain, m, n) for m, n in [(self.dfn, self.dfd), (self.dfd, self.dfn)])
        kernel = (1 + a / b) * apply(logarithmic.scaled_log1p, b, a * np.where(is_plain, x, 1 / x))
        plain, swapped = (
            _log_fisher_scale(*(0.5 * x for x in dfs)) for dfs in [(self.dfn, self.dfd), (self.dfd, self.dfn)]
        )
        return xlogy(np.where(is_plain, a, -a) - 1, x) - kernel + np.where(is_plain, plain, swapped)


def _log_fisher_scale(a: Any, b: Any) -> Any:
    return apply(gamma_ratios.log_poch_excess, b, a) + a * np.log(a) - gammaln(a)
