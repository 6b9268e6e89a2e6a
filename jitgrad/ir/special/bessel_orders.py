"""The slopes of the Bessel functions of a positive argument in their order.

Each is an integral or a sum over points that are held fixed, so it can be differentiated again.
"""

from __future__ import annotations

import cmath
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, maximum, minimum, select, stop_gradient
from jitgrad.ir.complex import imag, real
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.gamma import digamma, gammaln
from jitgrad.ir.transcendental import arccos, arccosh, arcsinh, exp, expm1, hypot, log, sinh

_DROP = 45  # in the logarithm of an integrand, after which it is left out
_K_NODES, _PATH_NODES, _I_TERMS = 192, 96, 80


def k_order_slope(order: Node, x: Node, scaled: bool) -> Node:
    """The integral of `t * sinh(order * t) * exp(-x * cosh(t))`, by the trapezoidal rule."""
    peak = arcsinh(absolute(order) / x)
    start = stop_gradient(maximum(peak - 1 - _DROP / absolute(order), 0))
    step = stop_gradient(peak + arccosh(1 + _DROP / hypot(order, x)) - start) * (1 / _K_NODES)
    t = per_row(start) + per_row(step) * constant(np.arange(1.0, _K_NODES + 1))
    half = sinh(0.5 * t)
    direction = per_row(select(stop_gradient(order) < 0, constant(-1.0), 1))
    growth = direction * per_row(order) * t
    decay = per_row(x) * (2 * half * half + (0 if scaled else 1))
    terms = -0.5 * direction * t * exp(growth - decay) * expm1(-2 * growth)
    return step * reduce(add, terms, [x.ndim])


def i_order_slope(order: Node, x: Node) -> Node:
    """The power series of `ive`, term by term, for an order that is not negative and `x` up to 60."""
    k, log_half = constant(np.arange(float(_I_TERMS))), per_row(log(0.5 * x))
    shape = per_row(order) + k + 1
    terms = exp((per_row(order) + 2 * k) * log_half - gammaln(shape) - gammaln(k + 1) - per_row(x))
    return reduce(add, terms * (log_half - digamma(shape)), [x.ndim])


def _as_complex(x: Node) -> Node:
    return cast(x, np.complex128)


def _leg(order: Node, x: Node, start: Node, direction: Node, length: Node) -> Node:
    """The integral of `-t * exp(x * sinh(t) - order * t)` along a straight line on which that falls."""

    def place(distances: Node) -> Node:
        return per_row(start) + per_row(direction) * _as_complex(distances)

    def exponent(t: Node) -> Node:
        return per_row(_as_complex(x)) * sinh(t) - per_row(_as_complex(order)) * t

    # The end is bracketed ever more closely, since the integrand may stay level and then drop at once.
    floor = stop_gradient(real(exponent(per_row(start)))) - _DROP
    for shares in (2.0 ** -np.arange(28), np.linspace(0.5, 1, 8), np.linspace(0.87, 1, 8)):
        distances = per_row(length) * constant(shares)
        has_fallen = stop_gradient(real(exponent(place(distances)))) < floor
        length = reduce(minimum, select(has_fallen, distances, per_row(length)), [x.ndim])
    nodes, weights = np.polynomial.legendre.leggauss(_PATH_NODES)
    t = place(per_row(0.5 * length) * constant(nodes + 1))
    terms = constant(weights + 0j) * t * exp(exponent(t))
    return -direction * _as_complex(0.5 * length) * reduce(add, terms, [x.ndim])


def hankel_order_slopes(order: Node, x: Node) -> tuple[Node, Node]:
    """Those of J and Y, for an order that is not negative, by Sommerfeld's integral (DLMF 10.9.18).

    Its path runs from `-inf` to `inf + pi * 1j` in straight lines, through the saddle points: one on the
    imaginary axis where the functions oscillate, and otherwise two on the real axis, which adds only to Y.
    """
    ratio = stop_gradient(order / x)
    oscillates, reach, height = ratio < 1, arccosh(maximum(ratio, 1)), arccos(minimum(ratio, 1))
    saddle, one = _as_complex(reach) + 1j * _as_complex(height), _as_complex(1 + 0 * reach)
    diagonal = cmath.exp(0.25j * math.pi)
    upward = select(oscillates, diagonal * one, cmath.exp(1.3j))
    climb, far = (math.pi - height) / imag(upward), 700 - reach
    left = _leg(order, x, _as_complex(-(reach + height)), -one, far)
    middle = _leg(
        order,
        x,
        select(oscillates, saddle, -saddle),
        select(oscillates, -diagonal, one),
        math.sqrt(2) * height + 2 * reach,
    )
    first = select(oscillates, -middle, middle) - left
    second = _leg(order, x, saddle, upward, climb) + _leg(
        order, x, saddle + upward * _as_complex(climb), one, far
    )
    return (select(oscillates, imag(first), 0) + imag(second)) / math.pi, real(first + second) / -math.pi
