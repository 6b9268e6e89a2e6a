"""Summaries of samples and of probability vectors."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from jitgrad.libraries.numpy.common import as_inexact, axes_of, fail_if, flat_or_axis
from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, only_doubles, refuse_unless, sliced
from jitgrad.libraries.scipy.special.functions import nan_unless
from jitgrad.tracer import asarray, concrete, implements


def _with_keepdims(summary: Callable[..., Any]) -> Callable[..., Any]:
    """Give `keepdims` to a function that folds the `axis` of its first argument."""
    signature = inspect.signature(summary)

    @functools.wraps(summary)
    def folded(*args: Any, keepdims: bool = False, **options: Any) -> Any:
        result = summary(*args, **options)
        if not keepdims:
            return result
        given = signature.bind(*args, **options)
        given.apply_defaults()
        axis, ndim = given.arguments["axis"], asarray(given.args[0]).ndim
        refuse_unless(
            np.ndim(result) + len(axes := axes_of(axis, ndim)) == ndim, "keepdims with broadcasting"
        )
        return np.expand_dims(result, tuple(axes))

    keyword = inspect.Parameter("keepdims", inspect.Parameter.KEYWORD_ONLY, default=False)
    vars(folded)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), keyword])
    return folded


@implements(stats.entropy)
@_with_keepdims
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    if base is not None and base <= 0:
        raise ValueError(f"there are no logarithms to the base {base}")
    arrays = np.broadcast_arrays(*(as_inexact(x) for x in (pk, qk) if x is not None))
    shares = [x / x.sum(axis, keepdims=True) for x in arrays]
    total = (special.entr if qk is None else special.rel_entr)(*shares).sum(axis)
    return total if base is None else (total / np.log(base)).astype(total.dtype)


@implements(stats.zscore)
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    a = as_inexact(a)
    return (a - a.mean(axis, keepdims=True)) / a.std(axis, ddof=ddof, keepdims=True)


@implements(stats.gmean)
@_with_keepdims
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(as_inexact(a)), axis, weights))


@implements(stats.hmean)
@_with_keepdims
def hmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    a = _sample(a)
    return nan_unless(np.all(a >= 0, axis)) / np.average(1 / a, axis, weights)


def _sample(a: Any) -> Any:
    only_for_gradients(a)
    return only_doubles(a)[0]


def _count(a: Any, axis: Any) -> int:
    return math.prod(asarray(a).shape[k] for k in axes_of(axis, asarray(a).ndim))


@implements(stats.sem)
@_with_keepdims
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    return _sample(a).std(axis, ddof=ddof) / math.sqrt(_count(a, axis))


@implements(stats.variation)
@_with_keepdims
def variation(a: Any, axis: Any = 0, *, ddof: Any = 0) -> Any:
    return _sample(a).std(axis, ddof=ddof) / _sample(a).mean(axis)


@implements(stats.moment)
@_with_keepdims
def moment(a: Any, order: Any = 1, axis: Any = 0) -> Any:
    refuse_unless(isinstance(order, int), "anything but one whole order")
    a = _sample(a)
    return ((a - a.mean(axis, keepdims=True)) ** order).mean(axis)


@implements(stats.iqr)
@_with_keepdims
def iqr(x: Any, axis: Any = None, rng: Any = (25, 75)) -> Any:
    low, high = np.percentile(_sample(x), sorted(rng), axis)
    return high - low


@implements(stats.median_abs_deviation)
@_with_keepdims
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    refuse_unless(not isinstance(scale, str) or scale == "normal", "this scale")
    x = _sample(x)
    spread = np.median(abs(x - np.median(x, axis, keepdims=True)), axis)
    return spread / (special.ndtri(0.75) if isinstance(scale, str) else scale)


@implements(stats.trim_mean)
@_with_keepdims
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0) -> Any:
    a, axis = flat_or_axis(_sample(a), axis)
    cut = int(concrete(proportiontocut) * a.shape[axis])
    refuse_unless(0 <= 2 * cut < a.shape[axis], "this proportion")
    mean = sliced(np.sort(a, axis), axis, cut, a.shape[axis] - cut).mean(axis)
    return mean * nan_unless(~np.isnan(a).any(axis))


def _resultant(samples: Any, high: Any, low: Any, axis: Any) -> tuple[Any, Any]:
    """The mean point on the unit circle, and how much of the range makes a radian."""
    unit = (high - low) / (2 * np.pi)
    return np.exp(1j * (_sample(samples) / unit)).mean(axis), unit


@implements(stats.circmean)
@_with_keepdims
def circmean(samples: Any, high: Any = 2 * np.pi, low: Any = 0, axis: Any = None) -> Any:
    mean, unit = _resultant(samples, high, low, axis)
    return (np.angle(mean) * unit - low) % (high - low) + low


@implements(stats.circvar)
@_with_keepdims
def circvar(samples: Any, high: Any = 2 * np.pi, low: Any = 0, axis: Any = None) -> Any:
    return 1 - np.minimum(abs(_resultant(samples, high, low, axis)[0]), 1)


@implements(stats.circstd)
@_with_keepdims
def circstd(samples: Any, high: Any = 2 * np.pi, low: Any = 0, axis: Any = None) -> Any:
    mean, unit = _resultant(samples, high, low, axis)
    return np.sqrt(-2 * np.log(np.minimum(abs(mean), 1))) * unit


def _gaps(u_values: Any, v_values: Any, u_weights: Any, v_weights: Any) -> tuple[Any, Any]:
    """The difference of two empirical distribution functions between their steps, and the steps' widths."""
    only_for_gradients(u_values, v_values, u_weights, v_weights)
    places, masses = doubles(u_values, v_values), []
    for x, given in zip(places, (u_weights, v_weights), strict=True):
        (w,) = doubles(np.ones(x.shape) if given is None else given)
        refuse_unless(x.ndim == 1 and x.size and w.shape == x.shape, "anything but vectors of one length")
        fail_if((w < 0) | (w.sum() == 0), ValueError, "a weight is negative, or all of them are zero")
        masses.append(w / w.sum())
    order = np.argsort(joined := np.concatenate(places))
    return np.cumsum(np.concatenate([masses[0], -masses[1]])[order])[:-1], np.diff(joined[order])


@implements(stats.wasserstein_distance)
def wasserstein_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _gaps(u_values, v_values, u_weights, v_weights)
    return abs(gaps) @ widths


@implements(stats.energy_distance)
def energy_distance(u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None) -> Any:
    gaps, widths = _gaps(u_values, v_values, u_weights, v_weights)
    return np.sqrt(2 * gaps**2 @ widths)


@implements(stats.boxcox)
def boxcox(x: Any, lmbda: Any) -> Any:
    refuse_unless(lmbda is not None, "a power that SciPy chooses")
    return special.boxcox(asarray(x), lmbda)


@implements(stats.yeojohnson)
def yeojohnson(x: Any, lmbda: Any) -> Any:
    refuse_unless(lmbda is not None, "a power that SciPy chooses")
    only_for_gradients(x, lmbda)
    x, lmbda = only_doubles(x, lmbda)
    sign = np.where(x < 0, -1, 1)
    return sign * special.boxcox1p(sign * x, np.where(x < 0, 2 - lmbda, lmbda))


def _standard_moment(a: Any, axis: Any, order: int) -> Any:
    return (zscore(a, axis) ** order).mean(axis)


@implements(stats.skew)
@_with_keepdims
def skew(a: Any, axis: Any = 0, bias: bool = True) -> Any:
    n = _count(a, axis)
    value = _standard_moment(a, axis, 3) * (1 if bias or n <= 2 else math.sqrt(n * (n - 1)) / (n - 2))
    return value.astype(stats.skew(np.arange(3, dtype=value.dtype)).dtype)  # SciPy 1.15 widens float32


@implements(stats.kurtosis)
@_with_keepdims
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Any:
    n, excess = _count(a, axis), _standard_moment(a, axis, 4) - 3
    if not bias and n > 3:
        excess = ((n + 1) * excess + 6) * ((n - 1) / ((n - 2) * (n - 3)))
    return excess if fisher else excess + 3
