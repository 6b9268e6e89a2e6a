"""The gamma function, its logarithm and its derivatives, and the beta function."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, copysign, equal, floor, maximum, minimum, rint, select, sign
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.powers import power
from jitgrad.ir.special.common import by_formula, fitted, horner, is_infinite, like_scipy
from jitgrad.ir.transcendental import exp, log, log1p

_FAR = 3  # where Stirling's formula takes over
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

# The positive zero of digamma, less one, split so that subtracting it is exact in either precision.
_ROOT_HIGH, _ROOT_LOW = 0.461669921875, -3.7776906637658737e-05

# B(2k) / (2k)!, for Euler and Maclaurin's formula.
_BERNOULLI = [
    b / math.factorial(2 * k)
    for k, b in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510), 1)
]


def _sin_pi(r: Node) -> Node:
    """`sin(pi * r)`, for `abs(r) <= 0.5`."""
    return r * fitted("sin_pi", r * r)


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


def _stirling_remainder(x: Node) -> Node:
    inverse = 1 / x
    return inverse * fitted("stirling", inverse * inverse)


def _expand_gammaln(x: Node) -> Node:
    size = absolute(x)
    log_size = log(size)
    near = _reduced_log_gamma(size) - select(size < 1, log_size, 0)
    far = (size - 0.5) * (log_size - 1) + (_stirling_remainder(size) + (_LOG_ROOT_TWO_PI - 0.5))
    direct = select(size < _FAR, near, far)
    reflected = -(log(absolute(_sin_pi(x - rint(x))) * (1 / math.pi)) + log_size + direct)
    return select(is_infinite(x), x, select(x < 0, reflected, direct))


def _expand_gammasgn(x: Node) -> Node:
    alternating = 4 * floor(0.5 * x) - 2 * floor(x) + 1
    return select(
        _is_pole(x), np.nan, select(x < 0, alternating, select(equal(x, 0), copysign(1, x), sign(x)))
    )


def _expand_gamma(x: Node) -> Node:
    size = minimum(absolute(x), 200 if x.dtype.itemsize == 8 else 50)  # beyond this it has overflowed
    is_near = size < _FAR
    root = power(size, 0.5 * size - 0.25)  # in two factors, since the whole power would overflow early
    first = exp(select(is_near, _reduced_log_gamma(size), _stirling_remainder(size)))
    first = first * select(is_near, 1, math.sqrt(2 * math.pi) * root * exp(-size))
    second = select(is_near, select(size < 1, 1 / size, 1), root)
    reflected = math.pi / absolute(_sin_pi(x - rint(x))) / first / (size * second)
    return gammasgn(x) * select(x < 0, reflected, first * second)


def _expand_digamma(x: Node) -> Node:
    size = absolute(x)
    t, inverse = _reduced(size), 1 / size
    near = (t - _ROOT_HIGH - _ROOT_LOW) * fitted("digamma", t) - select(size < 1, inverse, 0)
    far = log(size) - inverse * (0.5 + inverse * fitted("digamma_far", inverse * inverse))
    direct = select(equal(x, 0), -(1 / x), select(size < _FAR, near, far))
    return select(_is_pole(x), np.nan, select(x < 0, direct + inverse - math.pi * _cot_pi(x), direct))


def _hurwitz_zeta(s: int, x: Node) -> Node:
    """The sum of `(x + k) ** -s` over all `k >= 0`, for positive `x`."""
    shift = s + (10 if x.dtype.itemsize == 8 else 2)
    inverse = 1 / (x + shift)
    series = [b * math.prod(range(s, s + 2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    tail = 1 / (s - 1) + inverse * (0.5 + inverse * horner(map(float, series[::-1]), inverse * inverse))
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


def _expand_betaln(a: Node, b: Node) -> Node:
    small, large, total = minimum(a, b), maximum(a, b), a + b
    # Stirling's formula for gammaln(large) - gammaln(total), with the terms that cancel taken out.
    remainders = _stirling_remainder(large) - _stirling_remainder(total)
    far = small * (1 - log(total)) - (large - 0.5) * log1p(small / large) + remainders
    is_far = (large >= _FAR) & (small > 0)
    return gammaln(small) + select(is_far, far, gammaln(large) - gammaln(total))


gammaln: Elementwise = like_scipy("gammaln", [lambda y, x: digamma(x)], _expand_gammaln, 130)
gammasgn = like_scipy("gammasgn", [None], _expand_gammasgn, 10)
gamma = like_scipy("gamma", [lambda y, x: y * digamma(x)], _expand_gamma, 200)
digamma: Elementwise = like_scipy("digamma", [lambda y, x: polygamma(1)(x)], _expand_digamma, 120)
betaln = like_scipy(
    "betaln",
    [lambda y, a, b: digamma(a) - digamma(a + b), lambda y, a, b: digamma(b) - digamma(a + b)],
    _expand_betaln,
    450,
)
