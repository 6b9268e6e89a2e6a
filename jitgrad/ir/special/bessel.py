"""Bessel functions of a real argument. Orders 0 and 1 are polynomials, and other orders library calls."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from jitgrad.ir.arithmetic import (
    absolute,
    copysign,
    equal,
    select,
    sign,
    sqrt,
    stop_gradient,
)
from jitgrad.ir.edges import multiply_or_zero
from jitgrad.ir.elementwise import Elementwise, Rule
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import Node
from jitgrad.ir.powers import power
from jitgrad.ir.special.bessel_orders import hankel_order_slopes, i_order_slope, k_order_slope
from jitgrad.ir.special.common import by_formula, fitted, horner, in_double, like_scipy
from jitgrad.ir.special.gamma import sin_cos_pi
from jitgrad.ir.special.library import library_function
from jitgrad.ir.special.logarithmic import quotient_or_zero
from jitgrad.ir.transcendental import arcsinh, cos, exp, hypot, log, sin
from jitgrad.ir.views import broadcast_to, full, uniform_value

_MOST_RECURRENCES = 12


def _series(name: str, order: int, x: Node) -> Node:
    return fitted(f"{name}{order}", x * x) * power(x, order)


def _near_i(order: int, x: Node) -> Node:
    """Taylor's series, whose terms are all positive. A fit would be shorter, but would cancel near zero."""
    count = 23 if x.dtype.itemsize == 8 else 15
    series = [
        1 / (2 ** (2 * k + order) * math.factorial(k) * math.factorial(k + order)) for k in range(count)
    ]
    return horner(series[::-1], x * x) * power(x, order)


def _far_i(order: int, x: Node) -> Node:
    inverse = 1 / absolute(x)
    scaled = fitted(f"i{order}_far", inverse) * sqrt(inverse)
    return copysign(scaled, x) if order else scaled


def _expand_i(order: int, x: Node) -> Node:
    root = exp(0.5 * absolute(x))  # the whole exponential would overflow early
    return select(absolute(x) < 8, _near_i(order, x), _far_i(order, x) * root * root)


def _expand_scaled_i(order: int, x: Node) -> Node:
    return select(absolute(x) < 8, _near_i(order, x) * exp(-absolute(x)), _far_i(order, x))


def _expand_k(order: int, scaled: bool, x: Node) -> Node:
    near = fitted(f"k{order}", x * x) * power(x, -order) - (-1) ** order * log(x) * _near_i(order, x)
    root = sqrt(1 / x)
    far = fitted(f"k{order}_far", root) * root
    near, far = (near * exp(x), far) if scaled else (near, far * exp(-x))
    return select(equal(x, 0), np.inf, select(x < 1, near, far))


def _far_waves(order: int, x: Node) -> tuple[Node, Node]:
    """J and Y for large positive `x`. The phase is turned after the sine, so that no digits are lost."""
    inverse = 1 / x
    p, q = fitted(f"p{order}", inverse * inverse), fitted(f"q{order}", inverse * inverse) * inverse
    plus, minus = sin(x) + cos(x), sin(x) - cos(x)
    along, across = (minus, -plus) if order else (plus, minus)
    scale = sqrt(inverse * (1 / math.pi))
    return scale * (p * along - q * across), scale * (p * across + q * along)


def _expand_j(order: int, x: Node) -> Node:
    far = _far_waves(order, absolute(x))[0]
    return select(absolute(x) < 5, _series("j", order, x), far * sign(x) if order else far)


def _expand_y(order: int, x: Node) -> Node:
    singular = log(x) * _series("j", order, x)
    near = _series("y", order, x) + 2 / math.pi * (singular - 1 / x if order else singular)
    return select(equal(x, 0), -np.inf, select(x < 5, near, _far_waves(order, x)[1]))


def _first_order_slope(name: str, zeroth: Elementwise, first: Elementwise, curvature: Rule) -> Elementwise:
    """`zeroth(x) - first(x) / x`, as a primitive so that it is smooth through zero."""
    return by_formula(
        f"{name}_slope", [curvature], lambda x: zeroth(x) - select(equal(x, 0), 0.5, first(x) / x), first.cost
    )


def scaled_slope(order: Node | float, x: Node) -> Node:
    """The slope of `log(kve(order, x))` for large `x`, by Hankel's expansion. `ive` has that at `-x`."""
    inverse = 1 / x
    term = total = full(x.shape, 1, x.dtype)
    moment = 0.5 * term
    for k in range(1, 15):
        term = term * ((order * order - (k - 0.5) ** 2) / (2 * k)) * inverse
        total, moment = total + term, moment + (k + 0.5) * term
    return -(moment / total * inverse)


def _unless_far(order: int, direction: int, plain: Rule) -> Rule:
    """The slope of a scaled function, where that of the scale cancels nearly all of the function's own."""

    def slope(y: Node, x: Node) -> Node:
        is_far = absolute(stop_gradient(x)) > (30 if x.dtype.itemsize == 8 else 9)
        far = direction * sign(x) * y * scaled_slope(order, direction * absolute(x))
        return select(is_far, far, plain(y, x))

    return slope


def _fitted_pair(
    letter: str, suffix: str, expand: Callable[..., Node], slopes: tuple[Rule, Rule]
) -> tuple[Elementwise, Elementwise]:
    zeroth, first = (
        like_scipy(f"{letter}{order}{suffix}", [slope], functools.partial(expand, order), 100)
        for order, slope in enumerate(slopes)
    )
    return zeroth, first


# The slopes refer to one another, so their types cannot be inferred.
i1: Elementwise
i1e: Elementwise
j1: Elementwise
y0: Elementwise
y1: Elementwise
k0: Elementwise
k1: Elementwise
k0e: Elementwise
k1e: Elementwise

i0, i1 = _fitted_pair("i", "", _expand_i, (lambda y, x: i1(x), lambda y, x: _i1_slope(x)))
i0e, i1e = _fitted_pair(
    "i",
    "e",
    _expand_scaled_i,
    (
        _unless_far(0, -1, lambda y, x: i1e(x) - sign(x) * y),
        _unless_far(1, -1, lambda y, x: _i1e_slope(x) - sign(x) * y),
    ),
)
j0, j1 = _fitted_pair("j", "", _expand_j, (lambda y, x: -j1(x), lambda y, x: _j1_slope(x)))
y0, y1 = _fitted_pair("y", "", _expand_y, (lambda y, x: -y1(x), lambda y, x: y0(x) - y / x))
k0, k1 = _fitted_pair(
    "k", "", lambda order, x: _expand_k(order, False, x), (lambda y, x: -k1(x), lambda y, x: -(k0(x) + y / x))
)
k0e, k1e = _fitted_pair(
    "k",
    "e",
    lambda order, x: _expand_k(order, True, x),
    (_unless_far(0, 1, lambda y, x: y - k1e(x)), _unless_far(1, 1, lambda y, x: y - k0e(x) - y / x)),
)

_i1_slope: Elementwise = _first_order_slope("i1", i0, i1, lambda y, x: 0.25 * (3 * i1(x) + _iv(3, x)))
_j1_slope: Elementwise = _first_order_slope("j1", j0, j1, lambda y, x: 0.25 * (_jv(3, x) - 3 * j1(x)))
_i1e_slope: Elementwise = _first_order_slope(
    "i1e", i0e, i1e, lambda y, x: 0.25 * (3 * i1e(x) + _ive(3, x)) - sign(x) * y
)


def _reflected(order: Node) -> tuple[Node, Node, Node, Node]:
    """Whether the order is negative, its size, and the sine and cosine of `pi` times that."""
    is_negative = stop_gradient(order) < 0
    size = select(is_negative, -order, order)
    return is_negative, size, *sin_cos_pi(size)


def _zero_at_zero(order: Node, x: Node, slope: Node) -> Node:
    return select(equal(stop_gradient(x), 0) & (stop_gradient(order) > 0), 0, slope)


def _j_order_slope(y: Node, order: Node, x: Node) -> Node:
    is_negative, size, sine, cosine = _reflected(order)
    of_j, of_y = hankel_order_slopes(size, x)
    reflected = math.pi * _yv(order, x) + sine * of_y - cosine * of_j
    return _zero_at_zero(order, x, select(is_negative, reflected, of_j))


def _y_order_slope(y: Node, order: Node, x: Node) -> Node:
    is_negative, size, sine, cosine = _reflected(order)
    of_j, of_y = hankel_order_slopes(size, x)
    return select(is_negative, -(math.pi * _jv(order, x) + sine * of_j + cosine * of_y), of_y)


def _ive_order_slope(y: Node, order: Node, x: Node) -> Node:
    is_negative, size, sine, cosine = _reflected(order)
    of_k = (2 * cosine * _kv(size, x) + 2 / math.pi * sine * k_order_slope(size, x, False)) * exp(-x)
    of_i = i_order_slope(size, x)
    return _zero_at_zero(order, x, select(is_negative, -(of_i + of_k), of_i))


_jv: Rule = library_function(
    "jv", [_j_order_slope, lambda y, v, x: 0.5 * (_jv(v - 1, x) - _jv(v + 1, x))], in_cupy=False
)
_yv: Rule = library_function(
    "yv", [_y_order_slope, lambda y, v, x: 0.5 * (_yv(v - 1, x) - _yv(v + 1, x))], in_cupy=False
)
_iv: Rule = library_function(
    "iv",
    [
        lambda y, v, x: exp(x) * _ive_order_slope(y, v, x),
        lambda y, v, x: 0.5 * (_iv(v - 1, x) + _iv(v + 1, x)),
    ],
    in_cupy=False,
)
_ive: Rule = library_function(
    "ive",
    [_ive_order_slope, lambda y, v, x: 0.5 * (_ive(v - 1, x) + _ive(v + 1, x)) - sign(x) * y],
    in_cupy=False,
)
_kv: Rule = library_function(
    "kv",
    [lambda y, v, x: k_order_slope(v, x, False), lambda y, v, x: -0.5 * (_kv(v - 1, x) + _kv(v + 1, x))],
    in_cupy=False,
)
_kve: Rule = library_function(
    "kve",
    [lambda y, v, x: k_order_slope(v, x, True), lambda y, v, x: y - 0.5 * (_kve(v - 1, x) + _kve(v + 1, x))],
    in_cupy=False,
)


@functools.cache
def _debye_polynomials() -> list[list[float]]:
    """Those of the uniform expansions (DLMF 10.41.9). The kth is `p ** k` times this one in `p * p`."""
    p = np.polynomial.Polynomial([0, 1])
    found = [p**0]
    for _ in range(9):
        found.append(p**2 * (1 - p**2) * found[-1].deriv() / 2 + ((1 - 5 * p**2) * found[-1]).integ() / 8)
    return [u.coef[k::2][::-1].tolist() for k, u in enumerate(found)]


def _debye(direction: int, order: Node, x: Node, log_scale: Node | float = 0) -> Node:
    """`ive` (`direction` 1) or `kve` (-1) times `exp(log_scale)`, if the order or `x` is large."""
    radius = sqrt(order * order + x * x)
    step, p = direction / radius, order / radius
    series = 0 * step
    for polynomial in reversed(_debye_polynomials()):
        series = series * step + horner(polynomial, p * p)
    exponent = direction * order * (order / (radius + x) - arcsinh(order / x))
    return (
        exp(exponent + log_scale)
        * series
        * sqrt((0.5 / math.pi if direction > 0 else 0.5 * math.pi) / radius)
    )


def _is_debye(order: Node, x: Node) -> Node:
    radius = hypot(stop_gradient(order), stop_gradient(x))
    return (radius > 50) & (radius < 1e150) & (stop_gradient(x) > 0)


def _uniform_i(order: Node, x: Node, *, scaled: bool) -> Node:
    """A negative order adds a multiple of K, and a negative argument needs a whole order."""
    size, (is_negative, order_size, sine, cosine) = absolute(x), _reflected(order)
    far = _debye(1, order_size, size, 0 if scaled else size)
    of_k = _debye(-1, order_size, size, -2 * size if scaled else -size)
    far = far + select(is_negative, 2 / math.pi * multiply_or_zero(sine, of_k), 0)
    parity = select(equal(sine, 0), cosine + quotient_or_zero(sine, 0), np.nan)
    near = (_ive if scaled else _iv)(order, x)
    return select(_is_debye(order, size), select(stop_gradient(x) < 0, parity, 1) * far, near)


@in_double
def _uniform_kve(order: Node, x: Node) -> Node:
    return select(_is_debye(order, x), _debye(-1, order, x), _kve(order, x))


def _of_any_order(general: Rule, *low_orders: Elementwise) -> Rule:
    def build(order: Node, x: Node) -> Node:
        n = uniform_value(order)
        if n is None or n not in (0, 1):
            return general(order, x)
        return broadcast_to(low_orders[int(n)](x), broadcast_shapes(order.shape, x.shape))

    return build


def _k_of_any_order(order: Node, x: Node, *, scaled: bool) -> Node:
    """Small whole and half orders climb from the lowest two, which is stable for K."""
    n = uniform_value(order)
    if n is None or not abs(n) <= _MOST_RECURRENCES or 2 * n % 1:
        return (_uniform_kve if scaled else _kv)(order, x)
    reached = float(n % 1)
    if reached:
        below = here = sqrt(0.5 * math.pi / x) * (1 if scaled else exp(-x))
    else:
        below, here = (k1e(x), k0e(x)) if scaled else (k1(x), k0(x))
    while reached < abs(n):
        above = below + 2 * reached / x * here if reached else below
        below, here, reached = here, above, reached + 1
    return broadcast_to(here, broadcast_shapes(order.shape, x.shape))


jv, yv = _of_any_order(_jv, j0, j1), _of_any_order(_yv, y0, y1)
iv = _of_any_order(in_double(functools.partial(_uniform_i, scaled=False)), i0, i1)
ive = _of_any_order(in_double(functools.partial(_uniform_i, scaled=True)), i0e, i1e)
kv, kve = functools.partial(_k_of_any_order, scaled=False), functools.partial(_k_of_any_order, scaled=True)
