"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

Their slopes in a shape parameter have no closed form. Each is the integral, over one tail, of the density
times its score. In a suitable variable the density is log-concave, and one quadrature rule serves all.
Being written in nodes, the rule fuses and can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import absolute, add, minimum, select, sqrt, stop_gradient
from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.common import from_scipy, in_double, is_infinite, short_integral
from jitgrad.ir.special.gamma import digamma, gammaln, stirling
from jitgrad.ir.special.gamma_ratios import digamma_rise, log_beta, log_poch_excess
from jitgrad.ir.special.library import library_function
from jitgrad.ir.special.logarithmic import exp_of_powers, log_excess, logit, scaled_log1p, xlog1py, xlogy
from jitgrad.ir.special.normal import log_ndtr, ndtr
from jitgrad.ir.special.others import owens_t
from jitgrad.ir.transcendental import arcsinh, exp, expm1, log, log1p, logaddexp, sinh
from jitgrad.ir.views import broadcast_to, full

# A tail ends at the first of these distances where the density has fallen by `exp(-_DROP)`.
_LADDER = 2.0 ** np.arange(-24, 40)
_DROP = 42

# The trapezoidal rule on (0, 1], in a variable that is logarithmic at first and then falls away faster.
_STEP = 1 / 8
_GRID = 8 - _STEP * np.arange(96)
_NODES = np.exp(_GRID - np.exp(-_GRID) - 8)
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))

Curve = Callable[[Node], Node]


def _shape_slope(start: Node, leftward: Node, log_density: Curve, score: Curve) -> Node:
    """The integral of density times score over one tail: the left one, or minus the right one.

    That is the slope of a distribution function at `start`. The curves take an extra last axis of points.
    """
    origin, direction = per_row(start), select(leftward, constant(-1.0), 1)
    fallen = ~(log_density(origin + per_row(direction) * constant(_LADDER)) > log_density(origin) - _DROP)
    length = stop_gradient(reduce(minimum, select(fallen, constant(_LADDER), _LADDER[-1]), [start.ndim]))
    points = origin + per_row(direction * length) * constant(_NODES)
    total = reduce(add, constant(_WEIGHTS) * exp(log_density(points)) * score(points), [start.ndim])
    return select(is_infinite(start), 0, -direction * length * total)


def _gamma_density(a: Node, x: Node) -> Node:
    # Near the peak of a large shape, the terms of the plain logarithm cancel.
    is_central = (stop_gradient(a) > 100) & (absolute(stop_gradient(x - a)) < 0.5 * stop_gradient(a))
    central = exp(scaled_log1p(a, x - a) - (x - a) - stirling(0)(a)) * sqrt(a / (2 * math.pi)) / x
    return select(
        is_infinite(x), 0, select(is_central, central, exp_of_powers(xlogy(a - 1, x) - x - gammaln(a)))
    )


def _gamma_shape_slope(a: Node, x: Node) -> Node:
    """The left tail is that of `a + 1` and one more term, which keeps out the pole of the score at zero."""
    is_left = stop_gradient(x) < stop_gradient(a) + 1
    shape = select(is_left, a + 1, a)
    score = log(x) - digamma(shape)
    tail = _shape_slope(
        full(x.shape, 0, x.dtype),
        is_left,
        lambda s: per_row(shape) * s - per_row(x) * expm1(s),
        lambda s: s + per_row(score),
    )
    slope = _gamma_density(shape, x) * (x * tail + select(is_left, score, 0))
    return select(is_infinite(log(x)), 0, slope)


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return exp_of_powers(xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_beta(a, b))


def _first_shape_slope(a: Node, b: Node, log_odds: Node) -> Node:
    """As for the gamma function, the left tail is that of `a + 1` and one more term."""
    is_left = stop_gradient(log_odds) < stop_gradient(log((a + 1) / (b + 1)))
    shape = select(is_left, a + 1, a)
    tail = _shape_slope(
        log_odds,
        is_left,
        lambda y: (
            -(per_row(shape) * logaddexp(0, -y) + per_row(b) * logaddexp(0, y) + per_row(log_beta(shape, b)))
        ),
        lambda y: per_row(digamma_rise(shape, b)) - logaddexp(0, -y),
    )
    log_x, log_rest = -logaddexp(0, -log_odds), -logaddexp(0, log_odds)
    term = exp(a * log_x + b * log_rest - log_beta(a + 1, b)) / (a + b)
    return tail + select(is_left & ~is_infinite(log_odds), term * (log_x + digamma_rise(a + 1, b - 1)), 0)


def _beta_a_slope(a: Node, b: Node, x: Node) -> Node:
    return _first_shape_slope(a, b, logit(x))


def _beta_b_slope(a: Node, b: Node, x: Node) -> Node:
    return -_first_shape_slope(b, a, -logit(x))


def _beta_at_odds(
    a: NDArray[np.inexact], b: NDArray[np.inexact], odds: NDArray[np.inexact]
) -> NDArray[np.inexact]:
    found, is_left = np.empty(odds.shape), odds < 1
    with np.errstate(all="ignore"):
        from_scipy("betainc")(a, b, odds / (1 + odds), out=found, where=is_left)
        return from_scipy("betaincc")(b, a, 1 / (1 + odds), out=found, where=~is_left)


def _log_student_scale(df: Node) -> Node:
    return log_poch_excess(0.5 * df, constant(0.5)) - 0.5 * math.log(2 * math.pi)


def log_student_density(df: Node, t: Node) -> Node:
    return _log_student_scale(df) - 0.5 * (1 + 1 / df) * scaled_log1p(df, t * t)


def _student_density(df: Node, t: Node) -> Node:
    return exp(log_student_density(df, t))


def _student_df_slope(df: Node, t: Node) -> Node:
    """An integral over `u`, where `t` is `sqrt(df) * sinh(u)`: from the centre if that is near."""
    half, scale = 0.5 * df, _log_student_scale(df) + 0.5 * log(df)
    remainders = stirling(1)(half + 0.5) - stirling(1)(half)
    offset = log_excess(log1p(1 / df), 1 / (df + 1)) + remainders

    def log_cosh(u: Node) -> Node:
        near = log1p(2 * sinh(0.5 * u) * sinh(0.5 * u))
        return select(absolute(stop_gradient(u)) < 100, near, absolute(u) - math.log(2))

    def log_density(u: Node) -> Node:
        return per_row(scale) - per_row(df) * log_cosh(u)

    def score(u: Node) -> Node:
        fraction = -expm1(-2 * log_cosh(u))
        return 0.5 * (per_row(offset) + fraction / per_row(df) - log_excess(2 * log_cosh(u), fraction))

    end = arcsinh(t / sqrt(df))
    central = short_integral(lambda u: exp(log_density(u)) * score(u), 0 * stop_gradient(end), end)
    is_central = stop_gradient(t * t * (1 + 1 / df)) < 1 / 16
    return select(is_central, central, _shape_slope(end, stop_gradient(t) < 0, log_density, score))


@in_double
def skew_normal_cdf(x: Node, skew: Node) -> Node:
    """Owen's formula, but in the light tail, where its two terms cancel, the integral of the density."""
    x = broadcast_to(x, broadcast_shapes(x.shape, skew.shape))
    direct = ndtr(x) - 2 * owens_t(x, skew)
    tail = _shape_slope(
        x,
        x < np.inf,
        lambda t: log_ndtr(per_row(skew) * t) - 0.5 * t * t,
        lambda t: constant(math.sqrt(2 / math.pi)),
    )
    return select((skew > 0) & (direct < 1e-3 * ndtr(x)), tail, direct)


gammainc = library_function(
    "gammainc", [lambda _, a, x: _gamma_shape_slope(a, x), lambda _, a, x: _gamma_density(a, x)], in_cupy=True
)
gammaincc = library_function(
    "gammaincc",
    [lambda _, a, x: -_gamma_shape_slope(a, x), lambda _, a, x: -_gamma_density(a, x)],
    in_cupy=True,
)
betainc = library_function(
    "betainc",
    [
        lambda _, a, b, x: _beta_a_slope(a, b, x),
        lambda _, a, b, x: _beta_b_slope(a, b, x),
        lambda _, a, b, x: _beta_density(a, b, x),
    ],
    in_cupy=True,
)
betaincc = library_function(
    "betaincc",
    [
        lambda _, a, b, x: -_beta_a_slope(a, b, x),
        lambda _, a, b, x: -_beta_b_slope(a, b, x),
        lambda _, a, b, x: -_beta_density(a, b, x),
    ],
    in_cupy=False,
)
# `betainc(a, b, odds / (1 + odds))`, also where that argument would round to one.
betainc_at_odds = library_function(
    "betainc_at_odds",
    [
        lambda _, a, b, odds: _first_shape_slope(a, b, log(odds)),
        lambda _, a, b, odds: -_first_shape_slope(b, a, -log(odds)),
        lambda _, a, b, odds: exp_of_powers(xlogy(a - 1, odds) - (a + b) * log1p(odds) - log_beta(a, b)),
    ],
    in_cupy=False,
    compute=_beta_at_odds,
)
stdtr = library_function(
    "stdtr",
    [lambda _, df, t: _student_df_slope(df, t), lambda _, df, t: _student_density(df, t)],
    in_cupy=False,
)


def _gamma_quantile_slope(x: Node, a: Node, _: Node) -> Node:
    return select(is_infinite(log(x)), 0, -_gamma_shape_slope(a, x) / _gamma_density(a, x))


def _beta_quantile_slope(shape_slope: Callable[..., Node]) -> Callable[..., Node]:
    return lambda x, a, b, _: select(is_infinite(logit(x)), 0, -shape_slope(a, b, x) / _beta_density(a, b, x))


gammaincinv = library_function(
    "gammaincinv", [_gamma_quantile_slope, lambda x, a, _: 1 / _gamma_density(a, x)], in_cupy=True
)
gammainccinv = library_function(
    "gammainccinv", [_gamma_quantile_slope, lambda x, a, _: -1 / _gamma_density(a, x)], in_cupy=True
)
betaincinv = library_function(
    "betaincinv",
    [
        _beta_quantile_slope(_beta_a_slope),
        _beta_quantile_slope(_beta_b_slope),
        lambda x, a, b, _: 1 / _beta_density(a, b, x),
    ],
    in_cupy=True,
)
betainccinv = library_function(
    "betainccinv",
    [
        _beta_quantile_slope(_beta_a_slope),
        _beta_quantile_slope(_beta_b_slope),
        lambda x, a, b, _: -1 / _beta_density(a, b, x),
    ],
    in_cupy=False,
)
stdtrit = library_function(
    "stdtrit",
    [
        lambda t, df, _: -_student_df_slope(df, t) / _student_density(df, t),
        lambda t, df, _: 1 / _student_density(df, t),
    ],
    in_cupy=False,
)
