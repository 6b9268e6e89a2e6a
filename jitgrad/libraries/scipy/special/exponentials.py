"""Sums of exponentials: `logsumexp` and the softmax."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from jitgrad.libraries.numpy.common import axes_of
from jitgrad.libraries.scipy.common import held, refuse_unless
from jitgrad.tracer import asarray, implements, result_type


def _floats(x: Any, *others: Any) -> Any:
    dtype = result_type(x, *others, 1.0)
    refuse_unless(dtype.kind == "f", "a complex argument")
    return asarray(x, dtype)


def _peak(x: Any, axis: Any) -> Any:
    """The shift that keeps the exponentials in range. No result depends on it, so it has no gradient."""
    peak = held(np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    return np.where(np.isfinite(peak), peak, 0)


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = np.atleast_1d(_floats(a) if b is None else _floats(a, b))
    if b is None:
        axes, peak = axes_of(axis, a.ndim), _peak(a, axis)
        terms = np.exp(a - peak)
    else:
        a, b = np.broadcast_arrays(a, asarray(b, a.dtype))
        axes, peak = axes_of(axis, a.ndim), _peak(np.where(b == 0, -np.inf, a), axis)
        growth = np.exp(a - peak)
        # A term of weight zero keeps its slope in the weight, unless that is not finite.
        terms = b * np.where((b == 0) & ~np.isfinite(growth), 0, growth)
    total = np.sum(terms, axis=axes, keepdims=True)
    results = np.log(abs(total) if return_sign else total) + peak, np.sign(total)
    value, sign = (x if keepdims else np.squeeze(x, axes)[()] for x in results)
    return (value, sign) if return_sign else value


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    terms = np.exp(x - held(np.max(x, axis=axis, keepdims=True)))
    return terms / np.sum(terms, axis=axis, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))
