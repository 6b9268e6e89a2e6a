"""Summaries of samples and of probability vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from jitgrad.capture import implements
from jitgrad.capture.numpy.common import as_inexact


@implements(stats.entropy)
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    arrays = np.broadcast_arrays(*(as_inexact(x) for x in (pk, qk) if x is not None))
    shares = [x / x.sum(axis, keepdims=True) for x in arrays]
    total = (special.entr if qk is None else special.rel_entr)(*shares).sum(axis)
    return total if base is None else (total / np.log(base)).astype(total.dtype)


@implements(stats.zscore)
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    a = as_inexact(a)
    return (a - a.mean(axis, keepdims=True)) / a.std(axis, ddof=ddof, keepdims=True)


@implements(stats.gmean)
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(as_inexact(a)), axis, weights))


def _standard_moment(a: Any, axis: Any, order: int) -> Any:
    return (zscore(a, axis) ** order).mean(axis)


@implements(stats.skew)
def skew(a: Any, axis: Any = 0) -> Any:
    return _standard_moment(a, axis, 3)


@implements(stats.kurtosis)
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True) -> Any:
    return _standard_moment(a, axis, 4) - (3 if fisher else 0)
