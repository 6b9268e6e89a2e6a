"""Further library functions, each with the differential equation that gives its slopes."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute, select, stop_gradient
from jitgrad.ir.elementwise import Rule
from jitgrad.ir.node import Node
from jitgrad.ir.special.common import from_scipy
from jitgrad.ir.special.library import library_function, library_parts
from jitgrad.ir.special.logarithmic import exprel
from jitgrad.ir.transcendental import cos, erf, exp, log, sin

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


def _owens_height_slope(_: Node, h: Node, a: Node) -> Node:
    return -exp(-0.5 * h * h) * erf(math.sqrt(0.5) * a * h) / math.sqrt(8 * math.pi)


def _owens_ratio_slope(_: Node, h: Node, a: Node) -> Node:
    return exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a))


owens_t = library_function("owens_t", [_owens_height_slope, _owens_ratio_slope], in_cupy=True)
spence = library_function("spence", [lambda y, x: -1 / exprel(log(x))], in_cupy=False)
exp1 = library_function("exp1", [lambda y, x: -exp(-x) / x], in_cupy=True)
expi = library_function("expi", [lambda y, x: exp(x) / x], in_cupy=True)
erfi = library_function("erfi", [lambda y, x: _TWO_OVER_ROOT_PI * exp(x * x)], in_cupy=True)

# The principal branch, on complex numbers.
lambertw = library_function("lambertw", [lambda w, z: exp(-w) / (1 + w)], in_cupy=True)
lower_lambertw = library_function(
    "lower_lambertw",
    [lambda w, z: exp(-w) / (1 + w)],
    in_cupy=False,
    compute=lambda z: from_scipy("lambertw")(z, -1),
)
wrightomega = library_function("wrightomega", [lambda w, x: w / (1 + w)], in_cupy=False)

# These have slopes in their last operand only.
expn: Rule = library_function(
    "expn", [None, lambda y, n, x: select(n > 0, -expn(n - 1, x), -y * (1 + 1 / x))], in_cupy=True
)
hyp0f1: Rule = library_function("hyp0f1", [None, lambda y, b, x: hyp0f1(b + 1, x) / b], in_cupy=False)
hyperu: Rule = library_function(
    "hyperu", [None, None, lambda y, a, b, x: -a * hyperu(a + 1, b + 1, x)], in_cupy=False
)

# The hypergeometric functions have slopes in their last operand only. The others are the caller's to add.
hyp1f1: Rule = library_function(
    "hyp1f1", [None, None, lambda y, a, b, x: a / b * hyp1f1(a + 1, b + 1, x)], in_cupy=False
)
hyp2f1: Rule = library_function(
    "hyp2f1",
    [None, None, None, lambda y, a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x)],
    in_cupy=False,
)


def _sine_ratio(x: Node) -> Node:
    square = x * x
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return select(absolute(stop_gradient(square)) < 1e-3, series, sin(x) / x)


fresnel = library_parts(
    "fresnel", [lambda y, x: sin(math.pi / 2 * x * x)], [lambda y, x: cos(math.pi / 2 * x * x)]
)
sici = library_parts("sici", [lambda y, x: _sine_ratio(x)], [lambda y, x: cos(x) / x], in_cupy=True)
airy: list[Callable[..., Node]] = library_parts(
    "airy",
    [lambda y, x: airy[1](x)],
    [lambda y, x: x * airy[0](x)],
    [lambda y, x: airy[3](x)],
    [lambda y, x: x * airy[2](x)],
)
