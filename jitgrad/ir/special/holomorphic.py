"""Special functions of a complex argument, as calls to SciPy. Orders and parameters are real, and fixed."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.ir.arithmetic import absolute, cast, select, stop_gradient
from jitgrad.ir.complex import imag, real
from jitgrad.ir.elementwise import Rule
from jitgrad.ir.node import Node
from jitgrad.ir.special.bessel import scaled_slope
from jitgrad.ir.special.faddeeva import dawsn, wofz_slope
from jitgrad.ir.special.library import library_function
from jitgrad.ir.transcendental import exp

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 12
_COMPLEX_IN_CUPY = ("erfi", "gamma", "loggamma", "psi")

FUNCTIONS: dict[str, Callable[..., Node]] = {"dawsn": dawsn}


def _define(name: str, slope: Rule, fixed: int = 0) -> None:
    FUNCTIONS[name] = library_function(name, [*[None] * fixed, slope], in_cupy=name in _COMPLEX_IN_CUPY)


def _trigamma(z: Node) -> Node:
    """The asymptotic series, reached by reflection and the recurrence."""
    is_left = real(z) < 0.5
    w = select(is_left, 1 - z, z)
    inverse = 1 / (w + _SHIFT)
    total = inverse * (1 + 0.5 * inverse)
    term = inverse
    for coefficient in _BERNOULLI:
        term = term * inverse * inverse
        total = total + coefficient * term
    for k in range(_SHIFT):
        total = total + 1 / ((w + k) * (w + k))
    # `(pi / sin(pi z))**2`, through the exponential that does not overflow.
    turn = exp(2j * math.pi * select(imag(z) < 0, -z, z))
    return select(is_left, -4 * math.pi**2 * turn / ((1 - turn) * (1 - turn)) - total, total)


def _log_ndtr_slope(y: Node, z: Node) -> Node:
    is_tail = real(stop_gradient(z)) < absolute(imag(stop_gradient(z)))
    tail = 2 / FUNCTIONS["erfcx"](-math.sqrt(0.5) * z)
    return select(is_tail, tail, exp(-0.5 * z * z - y)) / _ROOT_TWO_PI


for _name, _slope in {
    "erf": lambda y, z: _TWO_OVER_ROOT_PI * exp(-z * z),
    "erfc": lambda y, z: -_TWO_OVER_ROOT_PI * exp(-z * z),
    "erfcx": lambda y, z: 1j * wofz_slope(y, 1j * z),
    "erfi": lambda y, z: _TWO_OVER_ROOT_PI * exp(z * z),
    "ndtr": lambda y, z: exp(-0.5 * z * z) / _ROOT_TWO_PI,
    "log_ndtr": _log_ndtr_slope,
    "exp1": lambda y, z: -exp(-z) / z,
    "expi": lambda y, z: exp(z) / z,
    "gamma": lambda y, z: y * FUNCTIONS["psi"](z),
    "loggamma": lambda y, z: FUNCTIONS["psi"](z),
    "psi": lambda y, z: _trigamma(z),
}.items():
    _define(_name, _slope)


def _cylindrical(name: str, below: float, above: float, own: complex = 0) -> None:
    def slope(y: Node, v: Node, z: Node) -> Node:
        neighbours = below * FUNCTIONS[name](v - 1, z) + above * FUNCTIONS[name](v + 1, z)
        if not own:
            return neighbours
        # The scaled function is a multiple of `kve` at `own * z`, but for a second wave beside its cut.
        turned, order = own * z, cast(v, z.dtype)
        is_far = absolute(stop_gradient(z)) > 30 + stop_gradient(v * v)
        if own.imag:
            depth = real(stop_gradient(turned))
            is_far &= (real(stop_gradient(z)) > 0) | (depth > 0) | (depth < -20)
        return select(is_far, own * y * scaled_slope(order, turned), neighbours + own * y)

    _define(name, slope, fixed=1)


# The scales of `jve`, `yve` and `ive` are not holomorphic. Their slopes are the caller's to add.
for _name in ("jv", "yv", "hankel1", "hankel2", "jve", "yve"):
    _cylindrical(_name, 0.5, -0.5)
for _name in ("iv", "ive"):
    _cylindrical(_name, 0.5, 0.5)
_cylindrical("kv", -0.5, -0.5)
_cylindrical("kve", -0.5, -0.5, 1)
_cylindrical("hankel1e", 0.5, -0.5, -1j)
_cylindrical("hankel2e", 0.5, -0.5, 1j)


def spherical_slope(name: str, n: Node, z: Node) -> Node:
    below, above = _SPHERICAL_SIGNS[name]
    weight = cast(n / (2 * n + 1), z.dtype)
    lower, upper = FUNCTIONS[name](absolute(n - 1), z), FUNCTIONS[name](n + 1, z)
    return below * weight * lower + above * (1 - weight) * upper


_SPHERICAL_SIGNS = {
    "spherical_jn": (1, -1),
    "spherical_yn": (1, -1),
    "spherical_in": (1, 1),
    "spherical_kn": (-1, -1),
}
for _name in _SPHERICAL_SIGNS:
    _define(_name, lambda y, n, z, name=_name: spherical_slope(name, n, z), fixed=1)

_define("hyp1f1", lambda y, a, b, z: cast(a / b, z.dtype) * FUNCTIONS["hyp1f1"](a + 1, b + 1, z), fixed=2)
_define(
    "hyp2f1",
    lambda y, a, b, c, z: cast(a * b / c, z.dtype) * FUNCTIONS["hyp2f1"](a + 1, b + 1, c + 1, z),
    fixed=3,
)
