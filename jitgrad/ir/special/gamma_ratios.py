"""Ratios of gamma functions, which are far smaller than their parts, and finite at some of their poles."""

from __future__ import annotations

import functools
import math

import numpy as np

from jitgrad.ir.arithmetic import absolute, equal, maximum, minimum, select, stop_gradient
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import Node
from jitgrad.ir.special.coefficients import FITS
from jitgrad.ir.special.common import by_formula, divided_difference, fitted, in_double, like_scipy
from jitgrad.ir.special.gamma import (
    STIRLING_FROM,
    digamma,
    euler_maclaurin,
    fitted_stirling,
    gamma,
    gammaln,
    polygamma,
    sin_cos_pi,
    stirling,
)
from jitgrad.ir.special.library import library_function
from jitgrad.ir.special.logarithmic import quotient_or_zero, scaled_log1p
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import exp, log, log1p


def _expand_digamma_rise(a: Node, m: Node) -> Node:
    end = a + m
    u, v = 1 / (a + STIRLING_FROM), 1 / (end + STIRLING_FROM)
    (_, high), fits = FITS["digamma_far"]
    ends = (2 / high * w * w - 1 for w in (u, v))
    tail = fitted("digamma_far", u * u) + 2 / high * v * v * divided_difference(fits[a.dtype.itemsize], *ends)
    total = log1p(m * u) + m * u * v * (0.5 + (u + v) * tail)
    for k in reversed(range(STIRLING_FROM)):
        total = total + m / (end + k) / (a + k)
    return total


def _expand_polygamma_rise(order: int, a: Node, m: Node) -> Node:
    """Each term of Hurwitz's zeta function is a polynomial in a reciprocal."""
    shift, tail = euler_maclaurin(order + 1, a.dtype)
    polynomials = [[1.0] + [0.0] * (order + 1)] * shift + [tail + [0.0] * order]
    total = 0 * m
    for k, polynomial in reversed(list(enumerate(polynomials))):
        u, v = 1 / (a + k), 1 / (a + m + k)
        total = total + m * v * u * divided_difference(polynomial, u, v)
    return (-1) ** order * float(math.factorial(order)) * total


@functools.cache
def polygamma_rise(order: int) -> Elementwise:
    """`polygamma(order)` at `a + m` less that at `a`, where both are positive, however small `m` is."""
    return by_formula(
        f"polygamma{order}_rise",
        [lambda y, a, m: polygamma_rise(order + 1)(a, m), lambda y, a, m: polygamma(order + 1)(a + m)],
        functools.partial(_expand_polygamma_rise, order) if order else _expand_digamma_rise,
        cost=400 if order else 150,
    )


digamma_rise = polygamma_rise(0)


def _expand_log_poch(a: Node, m: Node) -> Node:
    end = a + m
    # Stirling's formula for both, with the terms that cancel taken out.
    far = m * (log(end) - 1) + (a - 0.5) * log1p(m / a) + (fitted_stirling(end) - fitted_stirling(a))
    return select(minimum(a, end) >= STIRLING_FROM, far, gammaln(end) - gammaln(a))


def _expand_betaln(a: Node, b: Node) -> Node:
    return gammaln(minimum(a, b)) - log_poch(maximum(a, b), minimum(a, b))


# `gammaln(a + m) - gammaln(a)` and `betaln(a, b)`, with slopes for positive arguments of gamma only.
log_poch = by_formula(
    "log_poch", [lambda y, a, m: digamma_rise(a, m), lambda y, a, m: digamma(a + m)], _expand_log_poch, 320
)
log_beta = by_formula(
    "log_beta",
    [lambda y, a, b: -digamma_rise(a, b), lambda y, a, b: -digamma_rise(b, a)],
    _expand_betaln,
    450,
)


def log_poch_excess(a: Node, m: Node) -> Node:
    """`log_poch(a, m) - m * log(a)`, which falls as `1 / a`."""
    return (scaled_log1p(a, m) - m) + (m - 0.5) * log1p(m / a) + (stirling(0)(a + m) - stirling(0)(a))


def _betaln_slope(a: Node, b: Node) -> Node:
    is_left, ends_left = stop_gradient(a) < 0, stop_gradient(a + b) < 0
    rise = digamma_rise(select(is_left, 1 - (a + b), a), b)
    cotangents = math.pi * sin_cos_pi(b)[0] / (sin_cos_pi(a)[0] * sin_cos_pi(a + b)[0])
    return select(is_left ^ ends_left, digamma(a) - digamma(a + b), select(is_left, rise - cotangents, -rise))


betaln = like_scipy(
    "betaln", [lambda y, a, b: _betaln_slope(a, b), lambda y, a, b: _betaln_slope(b, a)], _expand_betaln, 450
)


def _reciprocal_gamma(x: Node) -> tuple[Node, Node]:
    """`1 / gamma(x)` as `factor * exp(logarithm)`, both smooth: by reflection, the factor has the zeros."""
    is_left = stop_gradient(x) < 0.5
    logarithm = gammaln(select(is_left, 1 - x, x))
    return select(is_left, sin_cos_pi(x)[0] / math.pi, 1), select(is_left, logarithm, -logarithm)


def _pochhammer(x: Node, m: Node, end: Node) -> tuple[Node, Node]:
    """`gamma(end) / gamma(x)` in that form, where `end` is `x + m`."""
    is_left, ends_left = stop_gradient(x) < 0.5, stop_gradient(end) < 0.5
    (top, log_top), (bottom, log_bottom) = _reciprocal_gamma(x), _reciprocal_gamma(end)
    (sin_x, cos_x), (sin_m, cos_m) = sin_cos_pi(x), sin_cos_pi(m)
    # For a whole `m` the poles cancel, and near one the slopes of the two sines would.
    is_nearly_whole = absolute(stop_gradient(sin_m)) <= 0.5 * absolute(stop_gradient(sin_x))
    sines = select(is_nearly_whole, 1 / (cos_m + quotient_or_zero(sin_m, sin_x) * cos_x), top / bottom)
    logarithm = select(is_left ^ ends_left, log_top - log_bottom, log_poch(select(is_left, 1 - end, x), m))
    return select(is_left & ends_left, sines, top / bottom), logarithm


def _with_slopes_of_product(value: Node, factor: Node, logarithm: Node) -> Node:
    return with_slopes_of(value, select(equal(value, value), factor, np.nan * factor) * exp(logarithm))


_poch = library_function("poch", [None, None], in_cupy=True)
_binom = library_function("binom", [None, None], in_cupy=True)


@in_double
def poch(x: Node, m: Node) -> Node:
    return _with_slopes_of_product(_poch(stop_gradient(x), stop_gradient(m)), *_pochhammer(x, m, x + m))


@in_double
def binom(n: Node, k: Node) -> Node:
    (top, log_top), (bottom, log_bottom) = _pochhammer(n - k + 1, k, n + 1), _reciprocal_gamma(k + 1)
    value = _binom(stop_gradient(n), stop_gradient(k))
    return _with_slopes_of_product(value, top * bottom, log_top + log_bottom)


@in_double
def rgamma(x: Node) -> Node:
    factor, logarithm = _reciprocal_gamma(x)
    size = select(x < 0.5, gamma(1 - x), 1 / gamma(x))
    return with_slopes_of(select(equal(factor, 0), factor, factor * size), factor * exp(logarithm))
