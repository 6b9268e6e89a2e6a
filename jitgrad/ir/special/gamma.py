"""The gamma function, its logarithm and its derivatives."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, copysign, equal, floor, minimum, rint, select, sign
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import DType, Node
from jitgrad.ir.powers import power
from jitgrad.ir.special.common import by_formula, fitted, horner, is_infinite, like_scipy
from jitgrad.ir.transcendental import cos, exp, log, sin

STIRLING_FROM = 3  # where Stirling's formula takes over
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# The positive zero of digamma, less one, split so that subtracting it is exact in either precision.
_ROOT_HIGH, _ROOT_LOW = 0.461669921875, -3.7776906637658737e-05

# B(2k) / (2k)!, for Euler and Maclaurin's formula.
BERNOULLI = [
    b / math.factorial(2 * k)
    for k, b in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510), 1)
]


def _sin_pi(r: Node) -> Node:
    """`sin(pi * r)`, for `abs(r) <= 0.5`."""
    return r * fitted("sin_pi", r * r)


def sin_cos_pi(x: Node) -> tuple[Node, Node]:
    """Of `pi * x`, exact at whole numbers, and differentiable."""
    nearest = rint(x)
    parity = 1 - 2 * absolute(nearest - 2 * rint(0.5 * nearest))
    return parity * sin(math.pi * (x - nearest)), parity * cos(math.pi * (x - nearest))


def _cot_pi(x: Node) -> Node:
    r = x - rint(x)
    return _sin_pi(0.5 - absolute(r)) / _sin_pi(r)


def _is_pole(x: Node) -> Node:
    return (x < 0) & equal(x, floor(x))


def _reduced(x: Node) -> Node:
    """`x` or `x + 1`, whichever lies in [1, 3], less one."""
    return select(x < 1, x, x - 1)


def _reduced_log_gamma(x: Node) -> Node:
    t = _reduced(x)
    return t * (t - 1) * fitted("log_gamma", t)


def fitted_stirling(x: Node) -> Node:
    inverse = 1 / x
    return inverse * fitted("stirling", inverse * inverse)


def _expand_gammaln(x: Node) -> Node:
    size = absolute(x)
    log_size = log(size)
    near = _reduced_log_gamma(size) - select(size < 1, log_size, 0)
    far = (size - 0.5) * (log_size - 1) + (fitted_stirling(size) + (_LOG_ROOT_TWO_PI - 0.5))
    direct = select(size < STIRLING_FROM, near, far)
    reflected = -(log(absolute(_sin_pi(x - rint(x))) * (1 / math.pi)) + log_size + direct)
    return select(is_infinite(x), x, select(x < 0, reflected, direct))


def _expand_gammasgn(x: Node) -> Node:
    alternating = 4 * floor(0.5 * x) - 2 * floor(x) + 1
    return select(
        _is_pole(x), np.nan, select(x < 0, alternating, select(equal(x, 0), copysign(1, x), sign(x)))
    )


def _expand_gamma(x: Node) -> Node:
    size = minimum(absolute(x), 200 if x.dtype.itemsize == 8 else 50)  # beyond this it has overflowed
    is_near = size < STIRLING_FROM
    root = power(size, 0.5 * size - 0.25)  # in two factors, since the whole power would overflow early
    first = exp(select(is_near, _reduced_log_gamma(size), fitted_stirling(size)))
    first = first * select(is_near, 1, math.sqrt(2 * math.pi) * root * exp(-size))
    second = select(is_near, select(size < 1, 1 / size, 1), root)
    reflected = math.pi / absolute(_sin_pi(x - rint(x))) / first / (size * second)
    return gammasgn(x) * select(x < 0, reflected, first * second)


def _expand_digamma(x: Node) -> Node:
    size = absolute(x)
    t, inverse = _reduced(size), 1 / size
    near = (t - _ROOT_HIGH - _ROOT_LOW) * fitted("digamma", t) - select(size < 1, inverse, 0)
    far = log(size) - inverse * (0.5 + inverse * fitted("digamma_far", inverse * inverse))
    direct = select(equal(x, 0), -(1 / x), select(size < STIRLING_FROM, near, far))
    return select(_is_pole(x), np.nan, select(x < 0, direct + inverse - math.pi * _cot_pi(x), direct))


def euler_maclaurin(s: int, dtype: DType) -> tuple[int, list[float]]:
    """How many terms of the sum of `(x + k) ** -s` to add up, and the polynomial that gives the rest.

    That is `u ** (s - 1) * polynomial(u)`, where `u` is the reciprocal of the first `x + k` left out.
    """
    series = [x for k, b in enumerate(BERNOULLI) for x in (b * math.prod(range(s, s + 2 * k + 1)), 0.0)]
    return s + (10 if dtype.itemsize == 8 else 2), [*series[-2::-1], 0.5, 1 / (s - 1)]


def _hurwitz_zeta(s: int, x: Node) -> Node:
    """The sum of `(x + k) ** -s` over all `k >= 0`, for positive `x`."""
    shift, (*series, first, zeroth) = euler_maclaurin(s, x.dtype)
    inverse = 1 / (x + shift)
    tail = zeroth + inverse * (first + inverse * horner(series[::2], inverse * inverse))
    total = power(inverse, s - 1) * tail
    for k in reversed(range(shift)):
        total = total + power(x + k, -s)
    return total


def _expand_polygamma(order: int, x: Node) -> Node:
    parity = (-1) ** order
    direct = -parity * float(math.factorial(order)) * _hurwitz_zeta(order + 1, select(x < 0, 1 - x, x))
    slope = np.array([1.0, 0.0])  # each derivative of the cotangent is a polynomial in the cotangent
    for _ in range(order):
        slope = np.polymul([-math.pi, 0, -math.pi], np.polyder(slope))
    reflected = parity * direct - math.pi * horner(slope, _cot_pi(x))
    return select(_is_pole(x) | equal(x, 0), -parity * np.inf, select(x < 0, reflected, direct))


@functools.cache
def polygamma(order: int) -> Elementwise:
    """The primitive for one derivative of digamma."""
    if order == 0:
        return digamma
    return by_formula(
        f"polygamma{order}",
        [lambda y, x: polygamma(order + 1)(x)],
        functools.partial(_expand_polygamma, order),
        cost=200,
    )


def _expand_stirling(order: int, x: Node) -> Node:
    inverse = 1 / x
    series = [(-1) ** order * b * math.factorial(2 * k + order) for k, b in enumerate(BERNOULLI)]
    far = power(inverse, order + 1) * horner(series[::-1], inverse * inverse)
    if order == 0:
        near = gammaln(x) - (x - 0.5) * log(x) + x - _LOG_ROOT_TWO_PI
    elif order == 1:
        near = digamma(x) - log(x) + 0.5 * inverse
    else:
        scale = (-1) ** order * float(math.factorial(order - 2))
        near = polygamma(order - 1)(x) - scale * power(inverse, order - 1) * (1 + (order - 1) / 2 * inverse)
    return select(x < 10, near, far)


@functools.cache
def stirling(order: int) -> Elementwise:
    """A derivative of what Stirling's formula leaves of `gammaln(x)`, for positive `x`."""
    return by_formula(
        f"stirling{order}",
        [lambda y, x: stirling(order + 1)(x)],
        functools.partial(_expand_stirling, order),
        cost=170,
    )


gammaln: Elementwise = like_scipy("gammaln", [lambda y, x: digamma(x)], _expand_gammaln, 130)
gammasgn = like_scipy("gammasgn", [None], _expand_gammasgn, 10)
gamma = like_scipy("gamma", [lambda y, x: y * digamma(x)], _expand_gamma, 200)
digamma: Elementwise = like_scipy("digamma", [lambda y, x: polygamma(1)(x)], _expand_digamma, 120)
