"""The normal distribution function, its logarithm and its inverse, and their kin in the error function."""

from __future__ import annotations

import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, select, sqrt
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.special.common import by_formula, fitted, horner, like_scipy
from jitgrad.ir.transcendental import erfc, exp, log, log1p

_ROOT_HALF, _ROOT_PI, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(math.pi), math.sqrt(2 * math.pi)
_ASYMPTOTIC = [float((-1) ** k * math.prod(range(1, 2 * k + 2, 2))) for k in reversed(range(15))]


def _positive_erfcx(x: Node) -> Node:
    return fitted("erfcx", 1 - 8 / (x + 4)) / (x + 0.5)


def _expand_erfcx(x: Node) -> Node:
    direct = _positive_erfcx(absolute(x))
    return select(x < 0, 2 * exp(x * x) - direct, direct)


def _erfcx_slope(y: Node, x: Node) -> Node:
    """Far to the right the two terms of the slope cancel, and its asymptotic series takes over."""
    u = 0.5 / (x * x)
    is_far = x > (10 if x.dtype.itemsize == 8 else 4.5)
    return select(is_far, -2 / _ROOT_PI * u * horner(_ASYMPTOTIC, u), 2 * x * y - 2 / _ROOT_PI)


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
    "inverse_mills", [lambda y, x: -(y * (x + y))], _expand_inverse_mills, 70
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
