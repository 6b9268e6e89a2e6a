"""The zeta functions of Riemann and Hurwitz. SciPy gives the values, and Euler and Maclaurin the slopes."""

from __future__ import annotations

import math

import numpy as np

from jitgrad.ir.arithmetic import add, select, stop_gradient
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.matrices import per_row
from jitgrad.ir.special.common import in_double
from jitgrad.ir.special.gamma import BERNOULLI, gammaln, sin_cos_pi
from jitgrad.ir.special.library import library_function
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.transcendental import exp, log

_TERMS = 12


def _power_sum(s: Node, q: Node) -> Node:
    """The sum of `(q + k) ** -s` over all `k >= 0`, continued down to `s = -1`."""
    terms = exp(-per_row(s) * log(per_row(q) + constant(np.arange(float(_TERMS)))))
    end = q + _TERMS
    rising, rest = s / end, end / (s - 1) + 0.5
    for k, coefficient in enumerate(BERNOULLI):
        rest = rest + coefficient * rising
        rising = rising * ((s + (2 * k + 1)) / end) * ((s + (2 * k + 2)) / end)
    power = exp(-s * log(end))
    return reduce(add, terms, [terms.ndim - 1]) + select(stop_gradient(power) < 1e-300, 0, power * rest)


def _with_riemann_slopes(value: Node, s: Node) -> Node:
    """To the left, they come by the functional equation."""
    is_left = stop_gradient(s) < -0.5
    beyond_one = _power_sum(select(is_left, 1 - s, s), constant(2.0))
    factor = 2 * sin_cos_pi(0.5 * s)[0] * exp(gammaln(1 - s) + (s - 1) * math.log(2 * math.pi))
    return with_slopes_of(value, select(is_left, factor * (1 + beyond_one), beyond_one))


_riemann = library_function("zeta", [None], in_cupy=False)
_zetac = library_function("zetac", [None], in_cupy=True)
riemann = in_double(lambda s: _with_riemann_slopes(_riemann(stop_gradient(s)), s))
zetac = in_double(lambda s: _with_riemann_slopes(_zetac(stop_gradient(s)), s))

# Where `q` is negative it is defined for a whole `s` only.
_hurwitz = library_function(
    "zeta", [lambda y, s, q: np.nan * y, lambda y, s, q: -s * hurwitz(s + 1, q)], in_cupy=True
)


@in_double
def hurwitz(s: Node, q: Node) -> Node:
    value, is_ordinary = _hurwitz(s, q), (stop_gradient(s) > 1) & (stop_gradient(q) > 0)
    return with_slopes_of(value, select(is_ordinary, _power_sum(s, q), value))
