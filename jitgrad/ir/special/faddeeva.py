"""Faddeeva's function `w(z) = exp(-z**2) * erfc(-1j * z)`, and the functions that are parts of it.

Far from zero the two terms of its differential equation cancel, and the asymptotic series gives the slope.
"""

from __future__ import annotations

import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, select, stop_gradient
from jitgrad.ir.complex import imag, real
from jitgrad.ir.node import Node
from jitgrad.ir.special.common import horner, in_double, is_infinite
from jitgrad.ir.special.library import library_function
from jitgrad.ir.transcendental import exp

_ROOT_PI = math.sqrt(math.pi)
_FAR = 8
_DOUBLE_FACTORIALS = [float(math.prod(range(1, 2 * k, 2))) for k in reversed(range(17))]


def far_dawson_slope(square: Node) -> Node:
    """The asymptotic series of the slope of Dawson's integral, from the square of its argument."""
    u = 0.5 / square
    return -(u * horner(_DOUBLE_FACTORIALS[:-1], u))


def _is_far(z: Node) -> Node:
    return absolute(stop_gradient(z)) > _FAR


def _bells(z: Node, shift: int = 0) -> Node:
    """The term that the series leaves out: `exp(-z**2)` once near the real axis, and twice below it."""
    height = imag(stop_gradient(z))
    count = cast(height < 0.5, z.dtype) + cast(height < -0.5, z.dtype) + shift
    is_felt = (absolute(count) > 0) & ~(real(stop_gradient(z * z)) > 750)
    return select(is_felt, count * exp(-(z * z)), 0)


def wofz_slope(w: Node, z: Node) -> Node:
    far = 2j / _ROOT_PI * far_dawson_slope(z * z) - 2 * z * _bells(z)
    return select(_is_far(z), far, 2j / _ROOT_PI - 2 * z * w)


def _dawson_slope(y: Node, x: Node) -> Node:
    far = far_dawson_slope(x * x)
    if x.dtype.kind == "c":
        far = far + 1j * _ROOT_PI * x * _bells(x, -1)
    return select(_is_far(x), far, 1 - 2 * x * y)


wofz = library_function("wofz", [wofz_slope], in_cupy=True)
dawsn = library_function("dawsn", [_dawson_slope], in_cupy=True)


@in_double
def voigt_profile(x: Node, sigma: Node, width: Node) -> Node:
    place, scale = cast(x, np.complex128) + 1j * cast(width, np.complex128), math.sqrt(2) * sigma
    z = place * cast(1 / scale, place.dtype)
    # In powers of `sigma`, the series starts with Lorentz's profile, and holds at zero.
    ratio = cast(sigma, place.dtype) / place
    wings = -imag(horner(_DOUBLE_FACTORIALS, ratio * ratio) / place) / math.pi
    far = wings + select(stop_gradient(sigma) > 0, real(_bells(z)) / (_ROOT_PI * scale), 0)
    is_far = (absolute(stop_gradient(place)) >= _FAR * stop_gradient(scale)) & (stop_gradient(sigma) >= 0)
    is_flat = is_infinite(stop_gradient(absolute(x) + absolute(sigma) + absolute(width)))
    return select(is_flat, 0, select(is_far, far, real(wofz(z)) / (_ROOT_PI * scale)))
