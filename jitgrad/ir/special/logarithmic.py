"""Functions made of logarithms and exponentials, whose plain formulas fail at a point or in a tail."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, select, stop_gradient, subtract
from jitgrad.ir.edges import multiply_or_zero
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.powers import power
from jitgrad.ir.special.common import by_formula, horner, like_scipy
from jitgrad.ir.transcendental import exp, expm1, log, log1p
from jitgrad.ir.views import base_of, full, operands_behind


def _expand_quotient(order: int, x: Node, y: Node) -> Node:
    return functools.reduce(multiply_or_zero, [1 / y] * order, x)


@functools.cache
def _quotient_by_power(order: int) -> Elementwise:
    return by_formula(
        f"quotient_or_zero{order}",
        [lambda q, x, y: power(y, -order), lambda q, x, y: -order * _quotient_by_power(order + 1)(x, y)],
        functools.partial(_expand_quotient, order),
        cost=9,
    )


# `x / y`, but zero for every `y` where `x` is, and so are all its derivatives in `y`.
quotient_or_zero = _quotient_by_power(1)


def _times_logarithm(x: Node, y: Node, logarithm: Node) -> Node:
    return select(equal(x, 0) & equal(y, y), 0, x * logarithm)


def _expand_logit(p: Node) -> Node:
    ratio = p / (1 - p)
    return select(absolute(p - 0.5) < 0.25, log1p((2 * p - 1) / (1 - p)), log(ratio))


def _expand_exprel(order: int, x: Node) -> Node:
    far = select(equal(x, np.inf), x, expm1(x) / x)
    if order == 0:
        return select(equal(x, 0), 1, far)
    for n in range(1, order + 1):
        far = (exp(x) - n * far) / x
    count = 25 if x.dtype.itemsize == 8 else 15
    series = [1 / (math.factorial(k) * (order + k + 1)) for k in reversed(range(count))]
    return select(absolute(x) < 2, horner(series, x), select(equal(exp(x), np.inf), np.inf, far))


@functools.cache
def _exprel_derivative(order: int) -> Elementwise:
    """The integral of `t ** order * exp(x * t)` over [0, 1]."""
    return by_formula(
        f"exprel{order or ''}",
        [lambda y, x: _exprel_derivative(order + 1)(x)],
        functools.partial(_expand_exprel, order),
        cost=60 if order else 30,
    )


# `expm1(x) / x`, smooth through zero.
exprel = _exprel_derivative(0)

xlogy = like_scipy(
    "xlogy",
    [lambda _, x, y: log(y), lambda _, x, y: quotient_or_zero(x, y)],
    lambda x, y: _times_logarithm(x, y, log(y)),
    30,
)
xlog1py = like_scipy(
    "xlog1py",
    [lambda _, x, y: log1p(y), lambda _, x, y: quotient_or_zero(x, 1 + y)],
    lambda x, y: _times_logarithm(x, y, log1p(y)),
    35,
)
logit = like_scipy("logit", [lambda y, p: 1 / (p * (1 - p))], _expand_logit, 70)


def _log_ratio(x: Node, y: Node) -> Node:
    return select(absolute(x - y) < 0.5 * y, log1p((x - y) / y), log(x) - log(y))


def _expand_rel_entr(x: Node, y: Node) -> Node:
    inside = _times_logarithm(x, y, _log_ratio(x, y))
    return select(((x < 0) & equal(y, y)) | ((y < 0) & equal(x, x)), np.inf, inside)


entr = like_scipy("entr", [lambda y, x: -1 - log(x)], lambda x: select(x < 0, -np.inf, -xlogy(x, x)), 30)
rel_entr = like_scipy(
    "rel_entr",
    [lambda _, x, y: _log_ratio(x, y) + 1, lambda _, x, y: -quotient_or_zero(x, y)],
    _expand_rel_entr,
    90,
)


def log_excess(logarithm: Node, fraction: Node) -> Node:
    """`log1p(u) - u / (1 + u)`, from its two terms."""
    series = [(-1) ** k / math.factorial(k + 2) for k in reversed(range(7))]
    is_small = absolute(stop_gradient(logarithm)) < 1 / 32
    return select(is_small, logarithm * logarithm * horner(series, logarithm), logarithm - fraction)


def _scaled_log1p_slope(y: Node, n: Node, x: Node) -> Node:
    u = x * (1 / n)
    return log_excess(log1p(u), u * (1 / (1 + u)))


# `n * log1p(x / n)`, whose slope in a large `n` is far smaller than either term of the product rule.
scaled_log1p = by_formula(
    "scaled_log1p",
    [_scaled_log1p_slope, lambda y, n, x: 1 / (1 + x * (1 / n))],
    lambda n, x: n * log1p(x * (1 / n)),
    cost=40,
)

# `x ** k`, for `x == 0` only.
_power_of_zero: Elementwise = by_formula(
    "power_of_zero",
    [lambda y, x, k: select(equal(k, 0), 0, k * _power_of_zero(x, k - 1)), None],
    lambda x, k: select(k < 0, np.inf, cast(equal(k, 0), x.dtype)),
    cost=2,
)


def split_powers(logarithm: Node) -> tuple[Node, Node]:
    """`exp(logarithm)` as `factor * exp(rest)`, where the terms `xlogy` and `xlog1py` stand for powers.

    The factor takes each power whose slopes its logarithm would lose: a power of zero, and a first power.
    """
    op, one = base_of(logarithm).op, full(logarithm.shape, 1, logarithm.dtype)
    if op in (add, subtract):
        a, b = operands_behind(logarithm)
        (first, a), (second, b) = split_powers(a), split_powers(b) if op is add else (one, b)
        return first * second, a + b if op is add else a - b
    if op not in (xlogy, xlog1py):
        return one, logarithm
    k, x = operands_behind(logarithm)
    base, exponent = x if op is xlogy else 1 + x, stop_gradient(k)
    is_zero, is_first = equal(stop_gradient(base), 0) & (exponent > 0), equal(exponent, 1)
    factor = select(is_zero, _power_of_zero(base, exponent), select(is_first, base, 1))
    return factor, select(is_zero, 0, (xlogy if op is xlogy else xlog1py)(k - cast(is_first, k.dtype), x))


def exp_of_powers(logarithm: Node) -> Node:
    factor, rest = split_powers(logarithm)
    return factor * exp(rest)
