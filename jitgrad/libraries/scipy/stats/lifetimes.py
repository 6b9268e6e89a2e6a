"""Distributions of lifetimes and extremes, whose tails have closed forms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from scipy.special import xlogy

from jitgrad.ir.edges import multiply_or_zero
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.special.functions import log1p_ratio
from jitgrad.libraries.scipy.stats.family import Family, Transformed
from jitgrad.libraries.scipy.stats.tails import log1m_exp_of_log


def _log_softplus(x: Any) -> Any:
    """`log(log1p(exp(x)))`."""
    small = np.exp(x)
    return np.where(held(x) < 0, x + np.log(log1p_ratio(small)), np.log(np.logaddexp(0, x)))


class ByHazard(Family):
    """A family given by its cumulative hazard, `-logsf`."""

    low: Any = 0.0

    def log_hazard(self, x: Any) -> Any:
        return np.log(self.hazard(x))

    def logsf(self, x: Any) -> Any:
        return -self.hazard(x)

    def cdf(self, x: Any) -> Any:
        return -np.expm1(-self.hazard(x))

    def logcdf(self, x: Any) -> Any:
        return log1m_exp_of_log(self.log_hazard(x), self.hazard(x))


class ByInvertibleHazard(ByHazard):
    def ppf(self, q: Any) -> Any:
        return self.at_hazard(-np.log1p(-q))

    def isf(self, q: Any) -> Any:
        return self.at_hazard(-np.log(q))


class Exponential(ByInvertibleHazard, name="expon"):
    def logpdf(self, x: Any) -> Any:
        return -x

    def hazard(self, x: Any) -> Any:
        return x

    at_hazard = hazard


class Weibull(ByInvertibleHazard, name="weibull_min"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + xlogy(self.c - 1, x) - x**self.c

    def hazard(self, x: Any) -> Any:
        return x**self.c

    def log_hazard(self, x: Any) -> Any:
        return self.c * np.log(x)

    def at_hazard(self, h: Any) -> Any:
        return h ** (1 / self.c)


class Rayleigh(ByInvertibleHazard, name="rayleigh"):
    fails_at_infinity = True

    def logpdf(self, x: Any) -> Any:
        return xlogy(1.0, x) - 0.5 * x * x

    def hazard(self, x: Any) -> Any:
        return 0.5 * x * x

    def at_hazard(self, h: Any) -> Any:
        return np.sqrt(2 * h)


class Gompertz(ByInvertibleHazard, name="gompertz"):
    def logpdf(self, x: Any) -> Any:
        return xlogy(1.0, self.c) + x - self.hazard(x)

    def hazard(self, x: Any) -> Any:
        return self.c * np.expm1(x)

    def at_hazard(self, h: Any) -> Any:
        return np.log1p(h / self.c)


class Pareto(ByInvertibleHazard, name="pareto"):
    low = 1.0

    def logpdf(self, x: Any) -> Any:
        return np.log(self.b) - (self.b + 1) * np.log(x)

    def hazard(self, x: Any) -> Any:
        return self.b * np.log(x)

    def at_hazard(self, h: Any) -> Any:
        return np.exp(h / self.b)


class Lomax(ByInvertibleHazard, name="lomax"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) - (self.c + 1) * np.log1p(x)

    def hazard(self, x: Any) -> Any:
        return self.c * np.log1p(x)

    def at_hazard(self, h: Any) -> Any:
        return np.expm1(h / self.c)


class Burr(ByHazard, name="burr12"):
    def logpdf(self, x: Any) -> Any:
        # Beyond one the power of `x` that remains is taken out of the logarithm.
        is_near = held(x) < 1
        exponent = np.where(is_near, self.c, -self.c * self.d) - 1
        rest = (self.d + 1) * np.log1p(x ** np.where(is_near, self.c, -self.c))
        return xlogy(exponent, x) - rest + (np.log(self.c) + np.log(self.d))

    def hazard(self, x: Any) -> Any:
        return self.d * np.logaddexp(0, self.c * np.log(x))

    def log_hazard(self, x: Any) -> Any:
        return np.log(self.d) + _log_softplus(self.c * np.log(x))


class LogLogistic(ByInvertibleHazard, name="fisk"):
    def logpdf(self, x: Any) -> Any:
        return Burr(c=self.c, d=1.0).logpdf(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_expit(self.c * np.log(x))

    def hazard(self, x: Any) -> Any:
        return np.logaddexp(0, self.c * np.log(x))

    def at_hazard(self, h: Any) -> Any:
        return np.expm1(h) ** (1 / self.c)


class GeneralisedPareto(ByInvertibleHazard, name="genpareto"):
    fails_at_infinity = True

    @property
    def high(self) -> Any:
        return np.where(held(self.c) < 0, -1 / self.c, np.inf)

    def is_valid(self) -> Any:
        return np.isfinite(self.c)

    def logpdf(self, x: Any) -> Any:
        return -apply(multiply_or_zero, 1 + self.c, self.hazard(x))

    def hazard(self, x: Any) -> Any:
        return x * log1p_ratio(self.c * x)

    def at_hazard(self, h: Any) -> Any:
        return h * special.exprel(self.c * h)


class LeftGumbel(ByInvertibleHazard, name="gumbel_l"):
    low = -np.inf

    def logpdf(self, x: Any) -> Any:
        return x - np.exp(x)

    def hazard(self, x: Any) -> Any:
        return np.exp(x)

    def log_hazard(self, x: Any) -> Any:
        return x

    def at_hazard(self, h: Any) -> Any:
        return np.log(h)


class Gumbel(Family, name="gumbel_r"):
    def logpdf(self, x: Any) -> Any:
        return -x - np.exp(-x)

    def logcdf(self, x: Any) -> Any:
        return -np.exp(-self._to_gumbel(x))

    def sf(self, x: Any) -> Any:
        return -np.expm1(self.logcdf(x))

    def logsf(self, x: Any) -> Any:
        return LeftGumbel().logcdf(-self._to_gumbel(x))

    def _to_gumbel(self, x: Any) -> Any:
        return x

    def from_gumbel(self, x: Any) -> Any:
        return x

    def ppf(self, q: Any) -> Any:
        return self.from_gumbel(-np.log(-np.log(q)))

    def isf(self, q: Any) -> Any:
        return self.from_gumbel(-np.log(-np.log1p(-q)))


class GeneralisedExtreme(Gumbel, name="genextreme"):
    fails_at_infinity = True

    @property
    def low(self) -> Any:
        return np.where(held(self.c) < 0, 1 / self.c, -np.inf)

    @property
    def high(self) -> Any:
        return np.where(held(self.c) > 0, 1 / self.c, np.inf)

    def is_valid(self) -> Any:
        return np.isfinite(self.c)

    def _to_gumbel(self, x: Any) -> Any:
        return x * log1p_ratio(-self.c * x)

    def from_gumbel(self, x: Any) -> Any:
        return x * special.exprel(-self.c * x)

    def logpdf(self, x: Any) -> Any:
        y = self._to_gumbel(x)
        inside = apply(multiply_or_zero, self.c - 1, y) - np.exp(-y)
        return np.where(held((self.c * x == 1) & (self.c != 1)), -np.inf, inside)


class ReflectedWeibull(Transformed, name="weibull_max"):
    high, is_decreasing = 0.0, True

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Weibull(c=self.c), -x

    def logpdf(self, x: Any) -> Any:
        return Weibull(c=self.c).logpdf(-x)


class GeneralisedLogistic(Transformed, name="genlogistic"):
    def standard(self, x: Any) -> tuple[Family, Any]:
        return _PowerOfTail(power=self.c), (np.logaddexp(0, -x), _log_softplus(-x))

    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + special.log_expit(-x) + self.c * special.log_expit(x)


class ExponentiatedWeibull(Transformed, name="exponweib"):
    low = 0.0

    def standard(self, x: Any) -> tuple[Family, Any]:
        hazard, depth = x**self.c, -Weibull(c=self.c).logcdf(x)
        far = np.log(log1p_ratio(-np.exp(-hazard))) - hazard
        return _PowerOfTail(power=self.a), (depth, np.where(held(hazard) < 1, np.log(depth), far))

    def logpdf(self, x: Any) -> Any:
        hazard = x**self.c
        is_near = held(hazard) < 1
        rest = np.where(is_near, np.log(special.exprel(-hazard)), np.log1p(-np.exp(-hazard)))
        exponent = np.where(is_near, self.a * self.c, self.c) - 1
        return xlogy(exponent, x) - hazard + (self.a - 1) * rest + (np.log(self.a) + np.log(self.c))


class _PowerOfTail(Family):
    """A power of another `cdf`. A point is a pair: minus that one's `logcdf`, and its logarithm."""

    def logcdf(self, x: Any) -> Any:
        return -self.power * x[0]

    def sf(self, x: Any) -> Any:
        return -np.expm1(self.logcdf(x))

    def logsf(self, x: Any) -> Any:
        return log1m_exp_of_log(np.log(self.power) + x[1], self.power * x[0])
