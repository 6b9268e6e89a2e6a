"""`hyp1f1` and `hyp2f1`. SciPy gives the values, and their series the slopes in the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir.special import others
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, counting
from jitgrad.libraries.scipy.common import doubles, held, refuse_unless
from jitgrad.libraries.scipy.special.functions import nan_unless, real_ufunc
from jitgrad.tracer import asarray, concrete
from jitgrad.tracer.convert import carries_gradient

_MOST_TERMS = 1 << 16
_BEYOND = "a slope in the parameters at this point, where the series cancels or converges too slowly,"


def _series(above: Sequence[Any], below: Sequence[Any], x: Any, used: Any, needed: Any) -> Any:
    """The hypergeometric series, where it is `used`. Its length is a power of two, under a guard."""
    count = np.max(np.where(used, held(needed), 0), initial=32)
    refuse_unless(count <= _MOST_TERMS, _BEYOND)
    k = counting(2 ** int(concrete(np.ceil(np.log2(count)))))
    top, bottom = (math.prod(p[..., None] + k for p in side) for side in (above, below))
    ratios = np.where(used[..., None], x[..., None] * top / (bottom * (k + 1)), 0)
    terms = np.cumprod(ratios, axis=-1)
    sizes, total = abs(held(terms)), 1 + terms.sum(-1)
    # A sum near one of its own zeros has not cancelled, so its slope in `x` counts too.
    scale = abs(held(total)) + abs((held(terms) * (k + 1)).sum(-1))
    refuse_unless(np.all((sizes.sum(-1) <= 1e7 * scale) & (sizes[..., -1] <= 1e-14 * scale)), _BEYOND)
    return total


def _confluent(a: Any, b: Any, x: Any, used: Any) -> Any:
    """Kummer's transformation serves for a negative `x`, and far out his asymptotic series (DLMF 13.7.2)."""
    is_far, is_left = held(x) < -600, held(x) < -1
    size, first = np.where(is_left, -x, x), np.where(is_left, b - a, a)
    needed = 2 * abs(size) + 4 * np.sqrt(abs(first * size)) + np.maximum(-b, 0) + 30
    near = _series([first], [b], size, used & ~is_far, needed) * np.exp(np.where(is_left, x, 0))
    if not np.any(used & is_far):
        return near
    far = _series([a, a - b + 1], [], -1 / x, used & is_far, asarray(128.0))
    return np.where(is_far, special.poch(b - a, a) * (-x) ** -a * far, near)


def _gauss_series(a: Any, b: Any, c: Any, x: Any, used: Any) -> Any:
    growth = np.maximum(abs(a) + abs(b) - c, 0)
    return _series([a, b], [c], x, used, (42 + 5 * growth) / -np.log(abs(x)) + abs(a) + abs(b) + abs(c))


def _gauss(a: Any, b: Any, c: Any, x: Any, used: Any) -> Any:
    """Pfaff's transformation serves for a negative `x`, and near one the series about one (DLMF 15.8.4).

    These have poles that cancel where `c - a - b` is whole, so there the first series goes on.
    """
    is_left = held(x) < -0.25
    # Of the two parameters, the larger is reflected, which cancels less.
    is_ordered = held(a) < held(b)
    a, b = np.where(is_ordered, a, b), np.where(is_ordered, b, a)
    b, z = np.where(is_left, c - b, b), np.where(is_left, x / (x - 1), x)
    rest, excess = np.where(is_left, 1 / (1 - x), 1 - x), c - a - b
    is_close = (held(rest) < 0.01) & (abs(held(excess) - np.rint(excess)) > 0.003)
    value = _gauss_series(a, b, c, z, used & ~is_close)
    if np.any(close := used & is_close):
        rgamma = special.rgamma
        regular = (
            special.gamma(excess)
            * rgamma(c - a)
            * rgamma(c - b)
            * _gauss_series(a, b, 1 - excess, rest, close)
        )
        singular = special.gamma(-excess) * rgamma(a) * rgamma(b) * rest**excess
        singular = singular * _gauss_series(c - a, c - b, 1 + excess, rest, close)
        value = np.where(is_close, special.gamma(c) * (regular + singular), value)
    return np.where(is_left, rest**a, 1) * value


def _with_series(builder: Callable[..., Any], series: Callable[..., Any]) -> Callable[..., Any]:
    def traced(*operands: Any) -> Any:
        *parameters, x = operands
        value = apply(builder, *map(held, parameters), x)
        if not carries_gradient(parameters):
            return value
        is_finite = np.isfinite(value)
        summed = series(*np.broadcast_arrays(*doubles(*operands)), is_finite) * nan_unless(is_finite)
        return apply(with_slopes_of, value, asarray(summed, value.dtype))

    return traced


real_ufunc(special.hyp1f1)(_with_series(others.hyp1f1, _confluent))
real_ufunc(special.hyp2f1)(_with_series(others.hyp2f1, _gauss))
