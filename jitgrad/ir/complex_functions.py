"""Complex arithmetic and analytic functions in real primitives, with NumPy's branch cuts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jitgrad.ir import arithmetic as ar
from jitgrad.ir import powers
from jitgrad.ir import transcendental as tr
from jitgrad.ir.arithmetic import absolute, copysign, equal, is_all, not_equal, select
from jitgrad.ir.node import Node, Primitive
from jitgrad.ir.views import full


@dataclass(frozen=True)
class Parts:
    re: Node
    im: Node

    def each(self, function: Callable[[Node], Node]) -> Parts:
        return Parts(function(self.re), function(self.im))

    def turned(self) -> Parts:
        """Times `1j`."""
        return Parts(-self.im, self.re)

    def turned_back(self) -> Parts:
        """Times `-1j`."""
        return Parts(self.im, -self.re)


def bilinear(product: Callable[[Node, Node], Node], a: Parts, b: Parts) -> Parts:
    """A complex product from real ones, of which a real or imaginary factor needs only two."""
    if is_all(b.im, 0):
        return a.each(lambda part: product(part, b.re))
    if is_all(a.im, 0):
        return b.each(lambda part: product(a.re, part))
    if is_all(b.re, 0):
        return a.each(lambda part: product(part, b.im)).turned()
    if is_all(a.re, 0):
        return b.each(lambda part: product(a.im, part)).turned()
    return _four_products(product, a, b)


def _four_products(product: Callable[[Node, Node], Node], a: Parts, b: Parts) -> Parts:
    return Parts(product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re))


def _select(condition: Node, a: Parts, b: Parts) -> Parts:
    return Parts(select(condition, a.re, b.re), select(condition, a.im, b.im))


def _number(value: float, like: Parts) -> Parts:
    return Parts(*(full(like.re.shape, part, like.re.dtype) for part in (value, 0)))


def _is_zero(z: Parts) -> Node:
    return equal(z.re, 0) & equal(z.im, 0)


def _is_nan(z: Parts) -> Node:
    return not_equal(z.re, z.re) | not_equal(z.im, z.im)


def _less(a: Parts, b: Parts, last: Callable[..., Node] = ar.less) -> Node:
    return select(equal(a.re, b.re), last(a.im, b.im), a.re < b.re) & ~(_is_nan(a) | _is_nan(b))


def _divide(a: Parts, b: Parts) -> Parts:
    return a.each(lambda part: part / b.re) if is_all(b.im, 0) else _divide_in_full(a, b)


def _divide_in_full(a: Parts, b: Parts) -> Parts:
    """Smith's method, which does not square the divisor."""
    flat = absolute(b.re) >= absolute(b.im)
    top, bottom = _select(flat, a, a.turned_back()), _select(flat, b, b.turned_back())
    ratio = bottom.im / bottom.re
    scale = 1 / (bottom.re + bottom.im * ratio)
    quotient = Parts((top.re + top.im * ratio) * scale, (top.im - top.re * ratio) * scale)
    return _select(_is_zero(b), a.each(lambda part: part / absolute(b.re)), quotient)


def polar(radius: Node, angle: Node) -> Parts:
    """For a radius that is not negative. It may be infinite where the angle is zero."""
    return Parts(radius * tr.cos(angle), select(equal(angle, 0), angle, radius * tr.sin(angle)))


def _exp(z: Parts) -> Parts:
    return polar(full(z.re.shape, 1, z.re.dtype) if is_all(z.re, 0) else tr.exp(z.re), z.im)


def _expm1(z: Parts) -> Parts:
    half_sine = tr.sin(0.5 * z.im)
    return Parts(tr.expm1(z.re) * tr.cos(z.im) - 2 * half_sine * half_sine, _exp(z).im)


def _log(z: Parts) -> Parts:
    return Parts(tr.log(tr.hypot(z.re, z.im)), tr.arctan2(z.im, z.re))


def _sqrt(z: Parts) -> Parts:
    large = ar.sqrt(0.5 * absolute(z.re) + 0.5 * tr.hypot(z.re, z.im))
    small = select(equal(large, 0) | equal(absolute(z.im), np.inf), large, absolute(z.im) / (2 * large))
    return Parts(select(z.re < 0, small, large), copysign(select(z.re < 0, large, small), z.im))


def _power(a: Parts, b: Parts) -> Parts:
    at_zero = _select(b.re > 0, _number(0, a), _number(np.nan, a))
    elsewhere = _exp(bilinear(ar.multiply, b, _log(a)))
    return _select(_is_zero(b), _number(1, a), _select(_is_zero(a), at_zero, elsewhere))


def _sinh(z: Parts) -> Parts:
    return Parts(tr.sinh(z.re) * tr.cos(z.im), polar(tr.cosh(z.re), z.im).im)


def _cosh(z: Parts) -> Parts:
    return Parts(tr.cosh(z.re) * tr.cos(z.im), copysign(1, z.re) * polar(absolute(tr.sinh(z.re)), z.im).im)


def _tanh(z: Parts) -> Parts:
    saturated = math.log(np.finfo(z.re.dtype).max) / 4
    x, tangent = ar.maximum(ar.minimum(z.re, saturated), -saturated), tr.tan(z.im)
    stretched = (1 + tangent * tangent) * tr.sinh(x)
    bottom = 1 + stretched * tr.sinh(x)
    return Parts(stretched * tr.cosh(x) / bottom, tangent / bottom)


def _sech_squared(z: Parts) -> Parts:
    sech = _divide(_number(1, z), _cosh(z))
    return bilinear(ar.multiply, sech, sech)


# The inverse functions take Kahan's forms, in which signed zeros choose the side of each cut.
def _roots_about_one(z: Parts) -> tuple[Parts, Parts]:
    return _sqrt(Parts(1 - z.re, -z.im)), _sqrt(Parts(1 + z.re, z.im))


def _arcsin(z: Parts) -> Parts:
    a, b = _roots_about_one(z)
    return Parts(tr.arctan2(z.re, a.re * b.re - a.im * b.im), tr.arcsinh(a.re * b.im - a.im * b.re))


def _arccos(z: Parts) -> Parts:
    a, b = _roots_about_one(z)
    return Parts(2 * tr.arctan2(a.re, b.re), tr.arcsinh(b.re * a.im - b.im * a.re))


def _arccosh(z: Parts) -> Parts:
    angle = _arccos(z)
    return Parts(absolute(angle.im), copysign(angle.re, z.im))


def _arctanh(z: Parts) -> Parts:
    x, square = absolute(z.re), z.im * z.im
    size = 0.25 * tr.log1p(4 * x / ((1 - x) * (1 - x) + square))
    return Parts(copysign(size, z.re), 0.5 * tr.arctan2(2 * z.im, (1 - x) * (1 + x) - square))


FORMULAS: dict[Primitive, Callable[..., Parts | Node]] = {
    ar.add: lambda a, b: Parts(a.re + b.re, a.im + b.im),
    ar.subtract: lambda a, b: Parts(a.re - b.re, a.im - b.im),
    ar.negative: lambda z: z.each(ar.negative),
    ar.multiply: lambda a, b: bilinear(ar.multiply, a, b),
    ar.divide: _divide,
    ar.sqrt: _sqrt,
    ar.rint: lambda z: z.each(ar.rint),
    ar.select: _select,
    ar.equal: lambda a, b: equal(a.re, b.re) & equal(a.im, b.im),
    ar.not_equal: lambda a, b: not_equal(a.re, b.re) | not_equal(a.im, b.im),
    ar.less: _less,
    ar.less_equal: lambda a, b: _less(a, b, ar.less_equal),
    ar.maximum: lambda a, b: _select(_less(b, a) | _is_nan(a), a, b),
    ar.minimum: lambda a, b: _select(_less(a, b) | _is_nan(a), a, b),
    powers.power: _power,
    tr.exp: _exp,
    tr.exp2: lambda z: polar(tr.exp2(z.re), tr.LN2 * z.im),
    tr.expm1: _expm1,
    tr.log: _log,
    tr.log2: lambda z: _log(z).each(lambda part: part / tr.LN2),
    tr.log10: lambda z: _log(z).each(lambda part: part / tr.LN10),
    tr.log1p: lambda z: _log(Parts(1 + z.re, z.im)),
    tr.sinh: _sinh,
    tr.cosh: _cosh,
    tr.tanh: _tanh,
    tr.sech_squared: _sech_squared,
    tr.sin: lambda z: _sinh(z.turned()).turned_back(),
    tr.cos: lambda z: _cosh(z.turned()),
    tr.tan: lambda z: _tanh(z.turned()).turned_back(),
    tr.arcsin: _arcsin,
    tr.arccos: _arccos,
    tr.arctan: lambda z: _arctanh(z.turned()).turned_back(),
    tr.arcsinh: lambda z: _arcsin(z.turned()).turned_back(),
    tr.arccosh: _arccosh,
    tr.arctanh: _arctanh,
}

# The functions whose result jumps with the sign of a zero part.
HAVE_CUTS = {
    *(ar.sqrt, powers.power, powers.small_power, tr.log, tr.log2, tr.log10, tr.log1p),
    *(tr.arcsin, tr.arccos, tr.arctan, tr.arcsinh, tr.arccosh, tr.arctanh),
}
# For what leads to those. These skip no term that is known to be zero, since it can still change such a sign.
WITH_SIGNED_ZEROS = FORMULAS | {
    ar.multiply: lambda a, b: _four_products(ar.multiply, a, b),
    ar.divide: _divide_in_full,
}
