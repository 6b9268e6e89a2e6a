"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

Their slopes in a shape parameter have no closed form. Each is the integral, over one tail, of the density
times its score. In a suitable variable the density is log-concave, and one quadrature rule serves all.
Being written in nodes, the rule fuses and can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitgrad.ir.arithmetic import add, cast, minimum, select, sqrt, stop_gradient
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.common import is_infinite
from jitgrad.ir.special.gamma import betaln, digamma, gammaln
from jitgrad.ir.special.library import library_function
from jitgrad.ir.special.logarithmic import logit, xlog1py, xlogy
from jitgrad.ir.special.normal import log_ndtr, ndtr
from jitgrad.ir.special.others import owens_t
from jitgrad.ir.transcendental import arcsinh, exp, log, log1p, logaddexp
from jitgrad.ir.views import broadcast_to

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


def _in_double(rule: Callable[..., Node]) -> Callable[..., Node]:
    """A density's logarithm is a small difference of large terms, which single precision would lose."""
    return lambda *operands: cast(rule(*(cast(x, np.float64) for x in operands)), operands[0].dtype)


@_in_double
def _gamma_density(a: Node, x: Node) -> Node:
    return select(is_infinite(x), 0, exp(xlogy(a - 1, x) - x - gammaln(a)))


@_in_double
def _gamma_shape_slope(a: Node, x: Node) -> Node:
    return _shape_slope(
        log(x),
        x < a + 1,
        lambda y: per_row(a) * y - exp(y) - per_row(gammaln(a)),
        lambda y: y - per_row(digamma(a)),
    )


@_in_double
def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


def _first_shape_slope(a: Node, b: Node, odds: Node) -> Node:
    return _shape_slope(
        odds,
        odds < log((a + 1) / (b + 1)),
        lambda y: -(per_row(a) * logaddexp(0, -y) + per_row(b) * logaddexp(0, y) + per_row(betaln(a, b))),
        lambda y: per_row(digamma(a + b) - digamma(a)) - logaddexp(0, -y),
    )


_beta_a_slope = _in_double(lambda a, b, x: _first_shape_slope(a, b, logit(x)))
_beta_b_slope = _in_double(lambda a, b, x: -_first_shape_slope(b, a, -logit(x)))


@_in_double
def _student_density(df: Node, t: Node) -> Node:
    log_scale = betaln(0.5 * df, 0.5) + 0.5 * log(df)
    return exp(-0.5 * (df + 1) * log1p(t * t / df) - log_scale)


def _log_cosh(u: Node) -> Node:
    return logaddexp(u, -u) - math.log(2)


@_in_double
def _student_df_slope(df: Node, t: Node) -> Node:
    half = 0.5 * df
    at_fixed_angle = _shape_slope(
        arcsinh(t / sqrt(df)),
        t < 0,
        lambda u: -(per_row(df) * _log_cosh(u) + per_row(betaln(half, 0.5))),
        lambda u: per_row(0.5 * (digamma(half + 0.5) - digamma(half))) - _log_cosh(u),
    )
    return at_fixed_angle - select(is_infinite(t), 0, 0.5 * _student_density(df, t) * t / df)


@_in_double
def skew_normal_cdf(x: Node, skew: Node) -> Node:
    """Owen's formula, but in the light tail, where its two terms cancel, the integral of the density."""
    x = broadcast_to(x, np.broadcast_shapes(x.shape, skew.shape))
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
stdtrit = library_function(
    "stdtrit",
    [
        lambda t, df, _: -_student_df_slope(df, t) / _student_density(df, t),
        lambda t, df, _: 1 / _student_density(df, t),
    ],
    in_cupy=False,
)
