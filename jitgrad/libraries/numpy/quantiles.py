"""Medians, quantiles and percentiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.libraries.numpy.common import as_inexact, axes_of, deliver, fail_if, filled, with_kept_axes
from jitgrad.libraries.numpy.reductions import aligned_weights
from jitgrad.tracer import Tracer, asarray, implements


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Any, q: Any) -> Any:
    below = np.floor(n * q - 1.5)
    return np.where((below == n * q - 1.5) & (below % 2 == 1), below, below + 1)


# For each method, the place among `n` sorted values, counted from zero, of the quantile `q`.
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: 0.5 * (np.floor(n * q) + np.ceil(n * q - 1)),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_WHOLE_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
}


def _samples(a: Any, axes: tuple[int, ...]) -> Any:
    """`a` with the reduced axes merged into the last."""
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: a.ndim - len(axes)], math.prod(a.shape[axis] for axis in axes))


def _sample_size(samples: Any, skip_nan: bool) -> Any:
    if skip_nan:
        return np.maximum((~np.isnan(samples)).sum(-1, keepdims=True), 1)
    return filled((1,) * samples.ndim, samples.shape[-1], int)


def _at(ordered: Any, place: Any, count: Any) -> Any:
    return np.take_along_axis(ordered, np.clip(place, 0, count - 1).astype(int), -1)


def _with_nan(result: Any, samples: Any, skip_nan: bool) -> Any:
    if skip_nan or samples.dtype.kind not in "fc":
        return result
    return np.where(np.isnan(samples).any(-1, keepdims=True), np.nan, result)


def _median(skip_nan: bool) -> Callable[..., Any]:
    def median(
        a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: Any = False
    ) -> Any:
        a = as_inexact(a)
        axes = axes_of(axis, a.ndim)
        samples = _samples(a, axes)
        if not samples.size:
            return a.mean(axis, out=out, keepdims=keepdims)
        ordered, count = np.sort(samples), _sample_size(samples, skip_nan)
        low, high = _at(ordered, (count - 1) // 2, count), _at(ordered, count // 2, count)
        middle = _with_nan(np.where(count % 2 == 1, low, (low + high) / 2), samples, skip_nan)
        return deliver(with_kept_axes(middle[..., 0][()], a.shape, axes, keepdims), out)

    return median


def _unweighted(samples: Any, q: Any, method: str, skip_nan: bool) -> Any:
    ordered, count = np.sort(samples), _sample_size(samples, skip_nan)
    if method in _WHOLE_PLACES:
        return _at(ordered, _WHOLE_PLACES[method](count, q), count)
    place = _PLACES[method](count, q)
    below = np.floor(place)
    low, high, share = _at(ordered, below, count), _at(ordered, below + 1, count), place - below
    return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _weighted(samples: Any, q: Any, weights: Any, skip_nan: bool) -> Any:
    fail_if(weights < 0, ValueError, "a weight cannot be negative")
    order = np.argsort(samples)
    weights = np.where(np.isnan(samples) & skip_nan, 0, weights.astype(float))
    running = np.take_along_axis(weights, order, -1).cumsum(-1)[..., None, :]
    place = ((running / running[..., -1:] < q[:, None]) | (running == 0)).sum(-1)
    return _at(np.sort(samples), place, _sample_size(samples, skip_nan))


def _quantile(original: Callable[..., Any], whole: int, skip_nan: bool) -> Callable[..., Any]:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Any:
        a, q = asarray(a), q if isinstance(q, Tracer | int | float) else asarray(q)
        # NumPy checks the method and the dtypes, and chooses the result's, on a sample of one.
        level = q.kind.plain(np.zeros(q.shape, q.dtype)) if isinstance(q, Tracer) else type(q)()
        model = original(np.zeros(1, a.dtype), level, method=method, weights=None if weights is None else [1])
        levels, axes = asarray(q, float).ravel() / whole, axes_of(axis, a.ndim)
        fail_if(~((levels >= 0) & (levels <= 1)), ValueError, f"q must lie within [0, {whole}]")
        samples = _samples(a, axes)
        if skip_nan and not samples.shape[-1]:
            found = filled((*samples.shape[:-1], levels.size), np.nan, float)
        elif weights is None:
            found = _unweighted(samples, levels, method, skip_nan)
        else:
            found = _weighted(samples, levels, _samples(aligned_weights(weights, a, axis), axes), skip_nan)
        found = np.moveaxis(_with_nan(found, samples, skip_nan).astype(model.dtype), -1, 0)
        kept = [1 if k in axes else n for k, n in enumerate(a.shape)] if keepdims else found.shape[1:]
        return deliver(found.reshape((*model.shape, *kept))[()], out)

    return quantile


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))
implements(np.quantile)(_quantile(np.quantile, 1, skip_nan=False))
implements(np.nanquantile)(_quantile(np.nanquantile, 1, skip_nan=True))
implements(np.percentile)(_quantile(np.percentile, 100, skip_nan=False))
implements(np.nanpercentile)(_quantile(np.nanpercentile, 100, skip_nan=True))
