"""Exponentials, logarithms, and the circular and hyperbolic functions, on floats.

Slopes are written to stay accurate in the tails, where the textbook forms cancel or overflow.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, maximum, over, select, sqrt
from jitgrad.ir.complex import imag, make_complex, real
from jitgrad.ir.edges import divide_or_zero, gap
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.support.threads import imported

LN2, LN10 = math.log(2), math.log(10)


def _erf(x: Any) -> Any:
    return imported("scipy.special").erf(x)


def _erfc(x: Any) -> Any:
    return imported("scipy.special").erfc(x)


def _erf_slope(x: Node) -> Node:
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


def _over_squared_radius(top: Node, a: Node, b: Node) -> Node:
    inverse = 1 / hypot(a, b)
    return top * inverse * inverse


# On a cut, the sign of a zero imaginary part chooses the side. `z - 1` keeps it; `z + 1` and `1 - z` do not.
def _arcsin_slope(x: Node) -> Node:
    return 1 / (sqrt(-(x - 1)) * sqrt(x - -1) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x)))


def _arcsinh_slope(x: Node) -> Node:
    return _arcsin_slope(make_complex(-imag(x), real(x))) if x.dtype.kind == "c" else 1 / hypot(x, 1)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _expand_sigmoid(x: Node) -> Node:
    small = exp(-absolute(x))  # the same node for `x` and `-x`, and in `logaddexp`
    return select(x < 0, small, 1) * (1 / (1 + small))


def _expand_sech_squared(x: Node) -> Node:
    factor = 1 + absolute(tanh(x))
    return exp(-2 * absolute(x)) * (factor * factor)


exp: Elementwise = Elementwise("exp", np.exp, [lambda y, x: y], cost=15)
exp2 = Elementwise("exp2", np.exp2, [lambda y, x: LN2 * y], cost=15)
expm1 = Elementwise("expm1", np.expm1, [lambda y, x: exp(x)], cost=20)
log = Elementwise("log", np.log, [lambda y, x: over(x)], cost=25)
log2 = Elementwise("log2", np.log2, [lambda y, x: (1 / LN2) * over(x)], cost=25)
log10 = Elementwise("log10", np.log10, [lambda y, x: (1 / LN10) * over(x)], cost=25)
log1p = Elementwise("log1p", np.log1p, [lambda y, x: 1 / (1 + x)], cost=30)

sin: Elementwise = Elementwise("sin", np.sin, [lambda y, x: cos(x)], cost=25)
cos: Elementwise = Elementwise("cos", np.cos, [lambda y, x: -sin(x)], cost=25)
tan = Elementwise("tan", np.tan, [lambda y, x: 1 + y * y], cost=35)
arcsin = Elementwise("arcsin", np.arcsin, [lambda y, x: _arcsin_slope(x)], cost=40)
arccos = Elementwise("arccos", np.arccos, [lambda y, x: -_arcsin_slope(x)], cost=40)
arctan = Elementwise("arctan", np.arctan, [lambda y, x: 1 / (1 + x * x)], cost=35)
arctan2 = Elementwise(
    "arctan2",
    np.arctan2,
    [lambda y, a, b: _over_squared_radius(b, a, b), lambda y, a, b: -_over_squared_radius(a, a, b)],
    cost=45,
)

sinh: Elementwise = Elementwise("sinh", np.sinh, [lambda y, x: cosh(x)], cost=30)
cosh: Elementwise = Elementwise("cosh", np.cosh, [lambda y, x: sinh(x)], cost=25)
tanh: Elementwise = Elementwise("tanh", np.tanh, [lambda y, x: sech_squared(x)], cost=30)
arcsinh = Elementwise("arcsinh", np.arcsinh, [lambda y, x: _arcsinh_slope(x)], cost=50)
arccosh = Elementwise("arccosh", np.arccosh, [lambda y, x: 1 / (sqrt(x - 1) * sqrt(x - -1))], cost=50)
arctanh = Elementwise("arctanh", np.arctanh, [lambda y, x: 1 / ((1 - x) * (1 + x))], cost=40)
sech_squared: Elementwise = Elementwise(
    "sech_squared",
    lambda x: np.square(1 / np.cosh(x)),
    [lambda y, x: -2 * (tanh(x) * y)],
    expand=_expand_sech_squared,
    cost=20,
)

cbrt = Elementwise("cbrt", np.cbrt, [lambda y, x: 1 / (3 * (y * y))], cost=40)
hypot: Elementwise = Elementwise(
    "hypot", np.hypot, [lambda y, a, b: divide_or_zero(a, y), lambda y, a, b: divide_or_zero(b, y)], cost=25
)
nextafter = Elementwise("nextafter", np.nextafter, [add.partials[0], None], cost=8)
erf = Elementwise("erf", _erf, [lambda y, x: _erf_slope(x)], cost=40)
erfc = Elementwise("erfc", _erfc, [lambda y, x: -_erf_slope(x)], cost=50)

sigmoid: Elementwise = Elementwise(
    "sigmoid", _sigmoid, [lambda y, x: y * sigmoid(-x)], expand=_expand_sigmoid, cost=25
)
logaddexp = Elementwise(
    "logaddexp",
    np.logaddexp,
    [lambda y, a, b: sigmoid(gap(a, b)), lambda y, a, b: sigmoid(-gap(a, b))],
    expand=lambda a, b: maximum(a, b) + log1p(exp(-absolute(gap(a, b)))),
    cost=50,
)
logaddexp2 = Elementwise(
    "logaddexp2",
    np.logaddexp2,
    [lambda y, a, b: sigmoid(LN2 * gap(a, b)), lambda y, a, b: sigmoid(-(LN2 * gap(a, b)))],
    expand=lambda a, b: maximum(a, b) + (1 / LN2) * log1p(exp2(-absolute(gap(a, b)))),
    cost=50,
)
