"""Further library functions, each with the differential equation that gives its slopes."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute, select
from jitgrad.ir.elementwise import Rule
from jitgrad.ir.node import Node
from jitgrad.ir.special.gamma import digamma
from jitgrad.ir.special.library import library_function
from jitgrad.ir.transcendental import cos, erf, exp, sin

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


def _owens_height_slope(_: Node, h: Node, a: Node) -> Node:
    return -exp(-0.5 * h * h) * erf(math.sqrt(0.5) * a * h) / math.sqrt(8 * math.pi)


def _owens_ratio_slope(_: Node, h: Node, a: Node) -> Node:
    return exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a))


owens_t = library_function("owens_t", [_owens_height_slope, _owens_ratio_slope], in_cupy=True)
binom = library_function(
    "binom",
    [
        lambda y, n, k: y * (digamma(n + 1) - digamma(n - k + 1)),
        lambda y, n, k: y * (digamma(n - k + 1) - digamma(k + 1)),
    ],
    in_cupy=True,
)
poch = library_function(
    "poch",
    [lambda y, x, m: y * (digamma(x + m) - digamma(x)), lambda y, x, m: y * digamma(x + m)],
    in_cupy=True,
)
exp1 = library_function("exp1", [lambda y, x: -exp(-x) / x], in_cupy=True)
expi = library_function("expi", [lambda y, x: exp(x) / x], in_cupy=True)
dawsn = library_function("dawsn", [lambda y, x: 1 - 2 * x * y], in_cupy=True)
erfi = library_function("erfi", [lambda y, x: _TWO_OVER_ROOT_PI * exp(x * x)], in_cupy=True)
wofz = library_function("wofz", [lambda y, z: 1j * _TWO_OVER_ROOT_PI - 2 * z * y], in_cupy=True)

# The principal branch, on complex numbers.
lambertw = library_function("lambertw", [lambda w, z: exp(-w) / (1 + w)], in_cupy=True)

# The hypergeometric functions have slopes in their last operand only. The caller must refuse the others.
hyp1f1: Rule = library_function(
    "hyp1f1", [None, None, lambda y, a, b, x: a / b * hyp1f1(a + 1, b + 1, x)], in_cupy=False
)
hyp2f1: Rule = library_function(
    "hyp2f1",
    [None, None, None, lambda y, a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x)],
    in_cupy=False,
)

# Written as hypergeometric functions, these slopes do not cancel at zero.
ellipk = library_function("ellipk", [lambda y, m: math.pi / 8 * hyp2f1(1.5, 1.5, 2, m)], in_cupy=True)
ellipe = library_function("ellipe", [lambda y, m: -math.pi / 8 * hyp2f1(0.5, 1.5, 2, m)], in_cupy=False)


def _parts(name: str, *slopes: Callable[[Node], Node]) -> list[Callable[..., Node]]:
    """A builder for each result of a function of one variable."""

    def build(part: int) -> Callable[..., Node]:
        return library_function(name, [lambda _, x: slopes[part](x)], in_cupy=False, part=part)

    return [build(part) for part in range(len(slopes))]


def _sine_ratio(x: Node) -> Node:
    square = x * x
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return select(absolute(square) < 1e-3, series, sin(x) / x)


fresnel = _parts("fresnel", lambda x: sin(math.pi / 2 * x * x), lambda x: cos(math.pi / 2 * x * x))
sici = _parts("sici", _sine_ratio, lambda x: cos(x) / x)
airy: list[Callable[..., Node]] = _parts(
    "airy", lambda x: airy[1](x), lambda x: x * airy[0](x), lambda x: airy[3](x), lambda x: x * airy[2](x)
)
