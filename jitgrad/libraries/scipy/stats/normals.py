"""The normal distribution, and those that are made from it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp, xlogy

from jitgrad.ir.special import normal
from jitgrad.ir.special.incomplete import skew_normal_cdf
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held
from jitgrad.libraries.scipy.stats.family import BySmallerTail, Family, Positive, Symmetric, Transformed
from jitgrad.libraries.scipy.stats.tails import (
    LOG_ROOT_TWO_PI,
    LOG_TWO,
    held_if_infinite,
    log1m_exp,
    log_bell,
    log_integral,
    log_mills,
    log_normal_mass,
    log_tail,
)


class Normal(Symmetric, name="norm"):
    def logpdf(self, x: Any) -> Any:
        return log_bell(x)

    def cdf(self, x: Any) -> Any:
        return ndtr(x)

    def logcdf(self, x: Any) -> Any:
        return log_ndtr(x)

    def ppf(self, q: Any) -> Any:
        return ndtri(q)


class LogNormal(Transformed, Positive, name="lognorm"):
    def standard(self, x: Any) -> tuple[Family, Any]:
        return Normal(), np.log(x) / self.s

    def logpdf(self, x: Any) -> Any:
        return log_bell(np.log(x) / self.s) - np.log(x) - np.log(self.s)

    def ppf(self, q: Any) -> Any:
        return np.exp(self.s * ndtri(q))

    def isf(self, q: Any) -> Any:
        return np.exp(-self.s * ndtri(q))


class JohnsonUnbounded(Transformed, name="johnsonsu"):
    def is_valid(self) -> Any:
        return (self.b > 0) & (self.a == self.a)

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Normal(), self.a + self.b * np.arcsinh(x)

    def logpdf(self, x: Any) -> Any:
        return log_bell(self.standard(x)[1]) + np.log(self.b) - np.log(np.hypot(1, x))


class JohnsonBounded(JohnsonUnbounded, name="johnsonsb"):
    low, high = 0.0, 1.0

    def outside(self, x: Any) -> Any:
        return (x <= 0) | (x >= 1)

    def standard(self, x: Any) -> tuple[Family, Any]:
        return Normal(), self.a + self.b * special.logit(x)

    def logpdf(self, x: Any) -> Any:
        return log_bell(self.standard(x)[1]) + np.log(self.b) - np.log(x) - np.log1p(-x)


class FirstPassage(Positive):
    """A family that is written in `z = (x / centre - 1) / (spread * sqrt(x))`."""

    fails_at_infinity = True
    centre: Any = 1.0
    spread: Any = 1.0

    def _z(self, x: Any) -> Any:
        return (x / self.centre - 1) / (self.spread * np.sqrt(x))

    def _half_square(self, x: Any) -> Any:
        """Multiplied out, its slopes do not cancel in the tails."""
        terms = (0.5 * x / self.centre**2 - 1 / self.centre + 0.5 / x) / self.spread**2
        return apply(with_slopes_of, 0.5 * self._z(x) ** 2, terms)

    def _log_ndtr(self, z: Any, x: Any) -> Any:
        return np.where(held(z) < -1, log_mills(z) - self._half_square(x), log_ndtr(z))


class BirnbaumSaunders(FirstPassage, name="fatiguelife"):
    @property
    def spread(self) -> Any:
        return self.c

    def logpdf(self, x: Any) -> Any:
        return np.log1p(x) - 1.5 * np.log(x) - self._half_square(x) - (np.log(2 * self.c) + LOG_ROOT_TWO_PI)

    def logcdf(self, x: Any) -> Any:
        return self._log_ndtr(self._z(x), x)

    def logsf(self, x: Any) -> Any:
        return self._log_ndtr(-self._z(x), x)


class Wald(BySmallerTail, FirstPassage, name="wald"):
    """Each tail is a normal one, plus or less a mirrored one whose bell has the same height."""

    def _mirrored(self, x: Any) -> Any:
        return -(x / self.centre + 1) / np.sqrt(x)

    def logpdf(self, x: Any) -> Any:
        return -self._half_square(x) - 1.5 * np.log(x) - LOG_ROOT_TWO_PI

    def log_below(self, x: Any) -> Any:
        z = self._z(x)
        return self._log_ndtr(z, x) + np.log1p(np.exp(log_mills(self._mirrored(x)) - log_mills(z)))

    def log_above(self, x: Any) -> Any:
        rise = apply(normal.log_mills_rise, self._mirrored(x), 2 / np.sqrt(x))
        return self._log_ndtr(-self._z(x), x) + log1m_exp(-rise)


class InverseGaussian(Wald, name="invgauss"):
    @property
    def centre(self) -> Any:
        return self.mu


class HalfNormal(Family, name="halfnorm"):
    low = 0.0

    def logpdf(self, x: Any) -> Any:
        return log_bell(x) + LOG_TWO

    def cdf(self, x: Any) -> Any:
        return special.erf(math.sqrt(0.5) * x)

    def logsf(self, x: Any) -> Any:
        return np.where(held(x) < 1, np.log1p(-self.cdf(x)), log_ndtr(-x) + LOG_TWO)

    def ppf(self, q: Any) -> Any:
        return math.sqrt(2) * special.erfinv(q)

    def isf(self, q: Any) -> Any:
        return math.sqrt(2) * special.erfcinv(q)


class FoldedNormal(BySmallerTail, name="foldnorm"):
    fails_at_infinity = True
    low = 0.0

    def is_valid(self) -> Any:
        return self.c >= 0

    def logpdf(self, x: Any) -> Any:
        return log_bell(x - self.c) + np.log1p(np.exp(-2 * self.c * x))

    def log_below(self, x: Any) -> Any:
        return log_normal_mass(-x - self.c, x - self.c, 2 * x)

    def log_above(self, x: Any) -> Any:
        ratio = np.exp(log_mills(-x - self.c) - log_mills(self.c - x) - 2 * self.c * x)
        return log_ndtr(self.c - x) + np.log1p(ratio)


class TruncatedNormal(BySmallerTail, name="truncnorm"):
    @property
    def low(self) -> Any:
        return self.a

    @property
    def high(self) -> Any:
        return self.b

    def is_valid(self) -> Any:
        return self.a < self.b

    def _log_mass(self) -> Any:
        return log_normal_mass(self.a, self.b, self.b - self.a)

    def logpdf(self, x: Any) -> Any:
        return log_bell(x) - self._log_mass()

    def log_below(self, x: Any) -> Any:
        return log_normal_mass(self.a, x, x - self.a) - self._log_mass()

    def log_above(self, x: Any) -> Any:
        return log_normal_mass(x, self.b, self.b - x) - self._log_mass()

    def _quantile(self, below: Any, above: Any) -> Any:
        """A normal tail is linear in the probabilities. The smaller one is inverted, as a left tail."""
        a, b = map(held_if_infinite, (self.a, self.b))
        is_left = held(np.where(b <= 0, 0, above * ndtr(a) + below * ndtr(b))) < 0.5
        start, end = np.where(is_left, a, -b), np.where(is_left, b, -a)
        inner, outer = np.where(is_left, below, above), np.where(is_left, above, below)
        share = inner + outer * np.exp(-apply(normal.log_ndtr_rise, start, end, self.b - self.a))
        return np.where(is_left, 1, -1) * ndtri_exp(log_ndtr(end) + np.log(share))

    def ppf(self, q: Any) -> Any:
        return self._quantile(q, 1 - q)

    def isf(self, q: Any) -> Any:
        return self._quantile(1 - q, q)


class SkewNormal(BySmallerTail, name="skewnorm"):
    fails_at_infinity = True

    def is_valid(self) -> Any:
        return np.isfinite(self.a)

    def logpdf(self, x: Any) -> Any:
        return LOG_TWO + log_bell(x) + log_ndtr(self.a * x)

    def _smaller(self, x: Any) -> tuple[Any, Any, Any]:
        def log_ratio(s: Any, x: Any, a: Any) -> Any:
            bell = s * (x - 0.5 * s)
            light = a * a * bell + (log_mills(a * (x - s)) - log_mills(a * x))
            return bell + np.where(held(a) > 0, light, log_ndtr(a * (x - s)) - log_ndtr(a * x))

        is_below = held(x) < held(math.sqrt(2 / math.pi) * self.a / np.hypot(1, self.a))  # the mean
        z, a = np.where(is_below, x, -x), np.where(is_below, self.a, -self.a)
        tail, rate = apply(skew_normal_cdf, z, a), a * apply(normal.inverse_mills, a * z) - z
        return is_below, tail, log_tail(tail, 1 - tail, self.logpdf(x) + log_integral(rate, log_ratio, z, a))


class ExponentialNormal(BySmallerTail, name="exponnorm"):
    """Before `1 / K` its density is the bell over `1 + stretch`, which stays smooth as `K` vanishes."""

    def _stretch(self, x: Any) -> Any:
        return self.K * (apply(normal.mills_excess, x - 1 / self.K) - x)

    def logpdf(self, x: Any) -> Any:
        rate = 1 / self.K
        late = rate * (0.5 * rate - x) + log_ndtr(x - rate) - np.log(self.K)
        return np.where(held(x - rate) < 0, log_bell(x) - np.log1p(self._stretch(x)), late)

    def _correction(self, x: Any, side: int) -> Any:
        """What the delay adds to a tail of the normal distribution, relative to that tail."""
        return side * self.K * apply(normal.inverse_mills, -side * x) / (1 + self._stretch(x))

    def _is_brief(self, x: Any) -> Any:
        return held(self.K * np.maximum(abs(x), 1)) < 0.25

    def log_below(self, x: Any) -> Any:
        general = log1m_exp(-apply(normal.log_mills_rise, x - 1 / self.K, 1 / self.K))
        return log_ndtr(x) + np.where(self._is_brief(x), np.log1p(self._correction(x, -1)), general)

    def log_above(self, x: Any) -> Any:
        general = np.logaddexp(log_ndtr(-x), self.logpdf(x) + np.log(self.K))
        return np.where(self._is_brief(x), log_ndtr(-x) + np.log1p(self._correction(x, 1)), general)


def _log_i0e(x: Any) -> Any:
    """For `x >= 0`. The scaled Bessel function has a kink at zero, which the plain one lacks."""
    return np.where(held(x) < 1, np.log(special.i0(x)) - x, np.log(special.i0e(x)))


class VonMises(Family, name="vonmises", has_cdf=False):
    def is_valid(self) -> Any:
        return self.kappa >= 0

    def logpdf(self, x: Any) -> Any:
        return self.kappa * special.cosm1(x) - (_log_i0e(self.kappa) + 2 * LOG_ROOT_TWO_PI)


class Rice(Family, name="rice", has_cdf=False):
    low = 0.0

    def is_valid(self) -> Any:
        return self.b >= 0

    def logpdf(self, x: Any) -> Any:
        product = x * self.b
        near = np.log(special.i0(product)) - 0.5 * (x * x + self.b * self.b)
        far = np.log(special.i0e(product)) - 0.5 * (x - self.b) ** 2
        return xlogy(1.0, x) + np.where(held(product) < 1, near, far)


class NormalInverseGaussian(Family, name="norminvgauss", has_cdf=False):
    fails_at_infinity = True

    def is_valid(self) -> Any:
        return abs(self.b) < self.a

    def logpdf(self, x: Any) -> Any:
        a, b, radius = self.a, self.b, np.hypot(1, x)
        # Far out the radius is nearly straight, and only the rest has a curvature.
        distance = np.where(held(radius) < 2, radius, abs(x) + 1 / (radius + abs(x)))
        exponent = np.sqrt((a - b) * (a + b)) + b * x - a * distance
        return exponent + np.log(a / np.pi) + np.log(special.k1e(a * radius)) - np.log(radius)
