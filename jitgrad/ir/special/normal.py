"""The normal distribution function, its logarithm and its inverse, and their kin in the error function."""

from __future__ import annotations

import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, maximum, select, sqrt, stop_gradient
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.special.common import by_formula, fitted, horner, like_scipy, short_integral
from jitgrad.ir.special.faddeeva import far_dawson_slope
from jitgrad.ir.transcendental import erfc, exp, expm1, log, log1p

_ROOT_HALF, _ROOT_PI, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _positive_erfcx(x: Node) -> Node:
    return fitted("erfcx", 1 - 8 / (x + 4)) / (x + 0.5)


def _expand_erfcx(x: Node) -> Node:
    direct = _positive_erfcx(absolute(x))
    return select(x < 0, 2 * exp(x * x) - direct, direct)


def _erfcx_slope(y: Node, x: Node) -> Node:
    """Far to the right the two terms of the slope cancel, and its asymptotic series takes over."""
    is_far = stop_gradient(x) > (8 if x.dtype.itemsize == 8 else 4.2)
    return select(is_far, -2 / _ROOT_PI * far_dawson_slope(-(x * x)), 2 * x * y - 2 / _ROOT_PI)


def _scaled_tail(x: Node) -> Node:
    """`ndtr(-abs(x)) * exp(x * x / 2)`."""
    return 0.5 * _positive_erfcx(_ROOT_HALF * absolute(x))


def _bell(x: Node) -> Node:
    return exp(-0.5 * x * x)


def _expand_log_ndtr(x: Node) -> Node:
    return select(x < 0, log(_scaled_tail(x)) - 0.5 * x * x, log1p(-(_scaled_tail(x) * _bell(x))))


def _expand_inverse_mills(x: Node) -> Node:
    below = select(x < 0, _scaled_tail(x), 1 - _scaled_tail(x) * _bell(x))
    return select(x < 0, 1, _bell(x)) / (_ROOT_TWO_PI * below)


def mills_excess(x: Node) -> Node:
    """`x + inverse_mills(x)`. Far to the left, where these cancel, it is Laplace's continued fraction."""
    top, bottom = [1.0], [1.0]  # of the fraction times `-x`, as polynomials in `1 / x**2`
    for k in range(14, 1, -1):
        top, bottom = bottom, np.polyadd(bottom, [k * c for c in top] + [0]).tolist()
    inverse = 1 / x
    fraction = horner(top, inverse * inverse) / horner(bottom, inverse * inverse)
    is_far = stop_gradient(x) < (-10 if x.dtype.itemsize == 8 else -4)
    return select(is_far, -(inverse * fraction), x + inverse_mills(x))


def log_mills_rise(start: Node, length: Node) -> Node:
    """`log_mills(start + length) - log_mills(start)`."""
    is_short = stop_gradient(length) < 0.25 * maximum(absolute(stop_gradient(start)), 1)
    whole = log_mills(start + length) - log_mills(start)
    return select(is_short, short_integral(mills_excess, start, length), whole)


def log_ndtr_rise(low: Node, high: Node, length: Node) -> Node:
    """`log_ndtr(high) - log_ndtr(low)`, where `length` is `high - low` to full precision."""
    is_short = stop_gradient(length) * maximum(stop_gradient(high), 1) < 0.25
    return select(is_short, short_integral(inverse_mills, low, length), log_ndtr(high) - log_ndtr(low))


def _expand_ndtri_exp(y: Node) -> Node:
    """Where the probability would underflow, `x * x / 2 = log_mills(x) - y` is a strong contraction."""
    far = -math.sqrt(2) * sqrt(-y)
    for _ in range(4):
        far = -math.sqrt(2) * sqrt(log(_scaled_tail(far)) - y)
    near = ndtri(select(y < -0.7, exp(y), -expm1(y)))
    is_far = (y < (-600 if y.dtype.itemsize == 8 else -60)) & (y > -np.inf)
    return select(is_far, far, select(y < -0.7, near, -near))


def _inverse(y: Node, product: Node) -> Node:
    """`erfinv(y)`, given `(1 - y) * (1 + y)` to full precision."""
    w = -log(product)
    tail = select(log(w) < 3.5, fitted("erfinv_middle", log(w)), fitted("erfinv_far", log(w)))
    ratio = select(w < 6, fitted("erfinv", w), sqrt(w) * tail)
    return y * select(equal(product, 0), np.inf, ratio)


erfcx = like_scipy("erfcx", [_erfcx_slope], _expand_erfcx, 60)
ndtr = like_scipy(
    "ndtr", [lambda y, x: (1 / _ROOT_TWO_PI) * _bell(x)], lambda x: 0.5 * erfc(-_ROOT_HALF * x), 50
)
log_ndtr = like_scipy("log_ndtr", [lambda y, x: inverse_mills(x)], _expand_log_ndtr, 110)

# The normal density over the distribution function, which both underflow in the left tail.
inverse_mills: Elementwise = by_formula(
    "inverse_mills", [lambda y, x: -(y * mills_excess(x))], _expand_inverse_mills, 70
)

# `log_ndtr(x) + x * x / 2`.
log_mills = by_formula(
    "log_mills",
    [lambda y, x: mills_excess(x)],
    lambda x: select(x < 0, log(_scaled_tail(x)), log_ndtr(x) + 0.5 * x * x),
    cost=110,
)

erfinv = like_scipy(
    "erfinv", [lambda y, x: _ROOT_PI / 2 * exp(y * y)], lambda x: _inverse(x, (1 - x) * (1 + x)), 110
)
erfcinv = like_scipy(
    "erfcinv", [lambda y, x: -_ROOT_PI / 2 * exp(y * y)], lambda x: _inverse(1 - x, x * (2 - x)), 110
)
ndtri = like_scipy(
    "ndtri", [lambda y, p: _ROOT_TWO_PI * exp(0.5 * y * y)], lambda p: -math.sqrt(2) * erfcinv(2 * p), 110
)
ndtri_exp = like_scipy("ndtri_exp", [lambda x, y: 1 / inverse_mills(x)], _expand_ndtri_exp, 450)


def _edge_density(h: Node, k: Node, rho: Node) -> Node:
    return _bell(h) / _ROOT_TWO_PI * ndtr((k - rho * h) / sqrt((1 - rho) * (1 + rho)))


def _corner_density(h: Node, k: Node, rho: Node) -> Node:
    spread = sqrt((1 - rho) * (1 + rho))
    return _bell(h) * _bell((k - rho * h) / spread) / (2 * math.pi * spread)


# `(value, h, k, rho)`: gives its slopes to a value of the standard bivariate distribution function.
as_bivariate_cdf = by_formula(
    "as_bivariate_cdf",
    [
        None,
        lambda y, _, h, k, rho: _edge_density(h, k, rho),
        lambda y, _, h, k, rho: _edge_density(k, h, rho),
        lambda y, _, h, k, rho: _corner_density(h, k, rho),
    ],
    lambda value, h, k, rho: value,
    cost=0,
)
