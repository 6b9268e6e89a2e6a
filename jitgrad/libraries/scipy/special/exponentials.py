"""Sums of exponentials: `logsumexp` and the softmax."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from jitgrad.ir.arithmetic import over
from jitgrad.ir.edges import gap
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply, axes_of
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.libraries.scipy.special.functions import nan_unless
from jitgrad.tracer import asarray, implements, result_type


def _floats(x: Any, *others: Any) -> Any:
    dtype = result_type(x, *others, 1.0)
    refuse_unless(dtype.kind == "f", "a complex argument")
    return asarray(x, dtype)


# `(x, term, total)`: only its slope in `x` is used, which is `term / total`.
_weighted = Elementwise(
    "weighted",
    lambda x, term, total: x,
    [lambda y, x, term, total: term * over(total), None, None],
    expand=lambda x, term, total: x,
    cost=0,
)


def _peak(x: Any, axis: Any) -> Any:
    """The shift that keeps the exponentials in range. No result depends on it, so it has no gradient."""
    return held(np.max(x, axis=axis, keepdims=True, initial=-np.inf))


def _from_leader(x: Any, shifted: Any, axis: Any) -> Any:
    """`shifted`, which is `x` less its peak, with the slopes that it has if the shift moves with the peak.

    A term that outweighs all others is then constant. Its weight enters as theirs, not as one less itself.
    """
    leads = (held(shifted) == 0) & (np.sum(np.exp(held(shifted)), axis=axis, keepdims=True) < 2)
    moving = np.where(leads, 0, x - np.sum(np.where(leads, x, 0), axis=axis, keepdims=True))
    return apply(with_slopes_of, shifted, moving)


def _log_sum(a: Any, axis: Any) -> Any:
    """Equal infinities share the weight, as in `logaddexp`."""
    peak = _peak(a, axis)
    terms = np.exp(_from_leader(a, apply(gap, a, peak), axis))
    total = np.sum(terms, axis=axis, keepdims=True)
    slopes = np.sum(apply(_weighted, a, terms, total), axis=axis, keepdims=True)
    return apply(with_slopes_of, np.log(total) + peak, slopes)


def _weighted_log_sum(a: Any, b: Any, axis: Any) -> tuple[Any, Any]:
    """The logarithm of the size of the sum, and its sign."""
    peak = _peak(np.where(held(b) == 0, -np.inf, a), axis)
    shifted = np.where(held(b) == 0, a - peak, apply(gap, a, peak))
    growth = np.exp(shifted)
    # A term of weight zero keeps its slope in the weight, unless that is not finite.
    total = np.sum(
        b * np.where((held(b) == 0) & ~np.isfinite(held(growth)), 0, growth), axis=axis, keepdims=True
    )
    return np.log(abs(total)) + peak, np.where(peak == -np.inf, 0, np.sign(held(total)))


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = np.atleast_1d(_floats(a) if b is None else _floats(a, b))
    if b is None:
        value = _log_sum(a, axes := axes_of(axis, a.ndim))
        sign = np.sign(np.where(held(value) == -np.inf, 0, abs(held(value)) + 1))
    else:
        a, b = np.broadcast_arrays(a, asarray(b, a.dtype))
        value, sign = _weighted_log_sum(a, b, axes := axes_of(axis, a.ndim))
        value = value if return_sign else value * nan_unless(sign >= 0)
    value, sign = (x if keepdims else np.squeeze(x, axes)[()] for x in (value, sign))
    return (value, sign) if return_sign else value


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    terms = np.exp(_from_leader(x, x - _peak(x, axis), axis))
    return terms / np.sum(terms, axis=axis, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    peak = _peak(x, axis)
    shifted = _from_leader(x, x - np.where(np.isfinite(peak), peak, 0), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))
