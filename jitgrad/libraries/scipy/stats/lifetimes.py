"""Distributions of lifetimes and extremes, whose tails have closed forms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special
from scipy.special import xlogy

from jitgrad.ir.edges import multiply_or_zero
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.special.functions import log1p_ratio
from jitgrad.libraries.scipy.stats.family import Family


class ByHazard(Family):
    """A family given by its cumulative hazard, `-logsf`, and that function's inverse."""

    low: Any = 0.0

    def logsf(self, x: Any) -> Any:
        return -self.hazard(x)

    def ppf(self, q: Any) -> Any:
        return self.at_hazard(-np.log1p(-q))

    def isf(self, q: Any) -> Any:
        return self.at_hazard(-np.log(q))


class Exponential(ByHazard, name="expon"):
    def logpdf(self, x: Any) -> Any:
        return -x

    def hazard(self, x: Any) -> Any:
        return x

    at_hazard = hazard


class Weibull(ByHazard, name="weibull_min"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + xlogy(self.c - 1, x) - x**self.c

    def hazard(self, x: Any) -> Any:
        return x**self.c

    def at_hazard(self, h: Any) -> Any:
        return h ** (1 / self.c)


class Rayleigh(ByHazard, name="rayleigh"):
    def logpdf(self, x: Any) -> Any:
        return np.log(x) - 0.5 * x * x

    def hazard(self, x: Any) -> Any:
        return 0.5 * x * x

    def at_hazard(self, h: Any) -> Any:
        return np.sqrt(2 * h)


class Gompertz(ByHazard, name="gompertz"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + x - self.hazard(x)

    def hazard(self, x: Any) -> Any:
        return self.c * np.expm1(x)

    def at_hazard(self, h: Any) -> Any:
        return np.log1p(h / self.c)


class Pareto(ByHazard, name="pareto"):
    low = 1.0

    def logpdf(self, x: Any) -> Any:
        return np.log(self.b) - (self.b + 1) * np.log(x)

    def hazard(self, x: Any) -> Any:
        return self.b * np.log(x)

    def at_hazard(self, h: Any) -> Any:
        return np.exp(h / self.b)


class Lomax(ByHazard, name="lomax"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) - (self.c + 1) * np.log1p(x)

    def hazard(self, x: Any) -> Any:
        return self.c * np.log1p(x)

    def at_hazard(self, h: Any) -> Any:
        return np.expm1(h / self.c)


class LogLogistic(ByHazard, name="fisk"):
    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + xlogy(self.c - 1, x) - 2 * np.log1p(x**self.c)

    def hazard(self, x: Any) -> Any:
        return np.logaddexp(0, self.c * np.log(x))

    def at_hazard(self, h: Any) -> Any:
        return np.expm1(h) ** (1 / self.c)


class GeneralisedPareto(ByHazard, name="genpareto"):
    @property
    def high(self) -> Any:
        return np.where(self.c < 0, -1 / self.c, np.inf)

    def is_valid(self) -> Any:
        return np.isfinite(self.c)

    def logpdf(self, x: Any) -> Any:
        return -apply(multiply_or_zero, 1 + self.c, self.hazard(x))

    def hazard(self, x: Any) -> Any:
        return x * log1p_ratio(self.c * x)

    def at_hazard(self, h: Any) -> Any:
        return h * special.exprel(self.c * h)


class LeftGumbel(ByHazard, name="gumbel_l"):
    low = -np.inf

    def logpdf(self, x: Any) -> Any:
        return x - np.exp(x)

    def hazard(self, x: Any) -> Any:
        return np.exp(x)

    def at_hazard(self, h: Any) -> Any:
        return np.log(h)


class Gumbel(Family, name="gumbel_r"):
    def logpdf(self, x: Any) -> Any:
        return -x - np.exp(-x)

    def logcdf(self, x: Any) -> Any:
        return -np.exp(-x)

    def from_gumbel(self, x: Any) -> Any:
        return x

    def ppf(self, q: Any) -> Any:
        return self.from_gumbel(-np.log(-np.log(q)))

    def isf(self, q: Any) -> Any:
        return self.from_gumbel(-np.log(-np.log1p(-q)))


class GeneralisedExtreme(Gumbel, name="genextreme"):
    @property
    def low(self) -> Any:
        return np.where(self.c < 0, 1 / self.c, -np.inf)

    @property
    def high(self) -> Any:
        return np.where(self.c > 0, 1 / self.c, np.inf)

    def is_valid(self) -> Any:
        return np.isfinite(self.c)

    def _to_gumbel(self, x: Any) -> Any:
        return x * log1p_ratio(-self.c * x)

    def from_gumbel(self, x: Any) -> Any:
        return x * special.exprel(-self.c * x)

    def logpdf(self, x: Any) -> Any:
        y = self._to_gumbel(x)
        inside = apply(multiply_or_zero, self.c - 1, y) - np.exp(-y)
        return np.where((self.c * x == 1) & (self.c != 1), -np.inf, inside)

    def logcdf(self, x: Any) -> Any:
        return super().logcdf(self._to_gumbel(x))
