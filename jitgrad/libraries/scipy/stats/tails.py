"""Logarithms of tail probabilities, also where the probability itself underflows.

Far out, a density falls nearly exponentially. The tail is then the density at its start times an integral of
moderate size, for which Gauss and Laguerre's rule is exact to rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir.special import gamma_ratios, incomplete, normal
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.common import held

LOG_TWO, LOG_ROOT_TWO_PI = math.log(2), 0.5 * math.log(2 * math.pi)
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(12)
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(6)
_FAR = 1e-30  # the probability below which the rule takes over


def log_bell(x: Any) -> Any:
    return -0.5 * x * x - LOG_ROOT_TWO_PI


def log1m_exp(x: Any) -> Any:
    """`log(1 - exp(x))`."""
    return np.where(held(x) < -LOG_TWO, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_decayed(x: Any) -> Any:
    """`log(1 - exp(-x))`, with the first power of a small `x` set apart."""
    is_small = held(x) < 1
    rest = np.where(is_small, np.log(special.exprel(-x)), np.log1p(-np.exp(-x)))
    return special.xlogy(np.where(is_small, 1.0, 0.0), x) + rest


def log1m_exp_of_log(log_size: Any, size: Any) -> Any:
    """`log(1 - exp(-size))`, for a `size` that may have underflowed."""
    return np.where(held(size) < 1, log_size + np.log(special.exprel(-size)), np.log1p(-np.exp(-size)))


def log_of(probability: Any, complement: Any) -> Any:
    return np.where(held(probability) < 0.5, np.log(probability), np.log1p(-complement))


def log_tail(probability: Any, complement: Any, far: Any) -> Any:
    """`log_of` a probability, given what that is in the far tail."""
    return np.where((held(probability) < _FAR) & (held(far) < 0), far, log_of(probability, complement))


def log_integral(rate: Any, log_ratio: Callable[..., Any], *operands: Any) -> Any:
    """That of `exp(log_ratio(s, *operands))` over `s > 0`, where the exponent is about `-rate * s`."""
    rate = held(rate)
    terms = np.exp(log_ratio(_NODES / rate[..., None], *(x[..., None] for x in operands)) + _NODES)
    return np.log((_WEIGHTS * terms).sum(-1)) - np.log(rate)


def log_beta(a: Any, b: Any) -> Any:
    return apply(gamma_ratios.log_beta, a, b)


def log_poch(a: Any, m: Any) -> Any:
    return apply(gamma_ratios.log_poch, a, m)


def log_mills(x: Any) -> Any:
    return apply(normal.log_mills, x)


def far_gamma_below(a: Any, x: Any) -> Any:
    rest = log_integral(a - x, lambda s, a, x: -a * s - x * np.expm1(-s), a, x)
    return a * np.log(x) - x - special.gammaln(a) + rest


def far_gamma_above(a: Any, x: Any) -> Any:
    rest = log_integral(1 - (a - 1) / x, lambda s, a, x: (a - 1) * np.log1p(s / x) - s, a, x)
    return (a - 1) * np.log(x) - x - special.gammaln(a) + rest


def far_beta_below(a: Any, b: Any, log_x: Any, log_rest: Any) -> Any:
    """`log_rest` is `log(1 - x)`."""
    odds = np.exp(log_x - log_rest)
    rest = log_integral(
        a - (b - 1) * odds, lambda s, a, b, odds: (b - 1) * np.log1p(-odds * np.expm1(-s)) - a * s, a, b, odds
    )
    return a * log_x + (b - 1) * log_rest - log_beta(a, b) + rest


def far_student(df: Any, x: Any) -> Any:
    """In `log1p(x * x / df)` the density falls at the rate `df / 2`, but for a factor that tends to one."""
    stretch = 2 * _NODES * special.exprel(-2 * _NODES / df[..., None]) / (x * x)[..., None]
    rest = np.log((_WEIGHTS / np.sqrt(1 + stretch)).sum(-1))
    return apply(incomplete.log_student_density, df, x) + np.log(1 / abs(x) + abs(x) / df) + rest


def held_if_infinite(bound: Any) -> Any:
    """A density is zero at an infinite bound, so whatever produced that bound has no effect."""
    return np.where(np.isinf(held(bound)), held(bound), bound)


def log_normal_mass(low: Any, high: Any, width: Any) -> Any:
    """The logarithm of the probability between two bounds, taken in the left tail, where it is accurate."""
    low, high = map(held_if_infinite, (low, high))
    is_right = held(low + high) > 0
    low, high = np.where(is_right, -high, low), np.where(is_right, -low, high)
    # Across a narrow interval the density is averaged, relative to that in its middle.
    is_narrow, middle = held(width) * np.maximum(-held(low), 1) < 0.25, 0.5 * (low + high)
    offsets = 0.5 * width[..., None] * _LEGENDRE_NODES
    mean = (0.5 * _LEGENDRE_WEIGHTS * np.exp(-offsets * (middle[..., None] + 0.5 * offsets))).sum(-1)
    wide = special.log_ndtr(high) + log1m_exp(special.log_ndtr(low) - special.log_ndtr(high))
    rest = np.where(is_narrow, log_bell(middle) + np.log(mean), wide)
    return special.xlogy(np.where(is_narrow, 1.0, 0.0), held_if_infinite(width)) + rest
