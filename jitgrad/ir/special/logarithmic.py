"""Functions made of logarithms and exponentials, whose plain formulas fail at a point or in a tail."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, select
from jitgrad.ir.edges import multiply_or_zero
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.special.common import by_formula, horner, like_scipy
from jitgrad.ir.transcendental import exp, expm1, log, log1p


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
    [lambda _, x, y: log(y), lambda _, x, y: multiply_or_zero(x, 1 / y)],
    lambda x, y: _times_logarithm(x, y, log(y)),
    30,
)
xlog1py = like_scipy(
    "xlog1py",
    [lambda _, x, y: log1p(y), lambda _, x, y: multiply_or_zero(x, 1 / (1 + y))],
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
    [lambda _, x, y: _log_ratio(x, y) + 1, lambda _, x, y: -multiply_or_zero(x, 1 / y)],
    _expand_rel_entr,
    90,
)
