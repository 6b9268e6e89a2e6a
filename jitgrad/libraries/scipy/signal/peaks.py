"""Peaks. SciPy finds them and their bases, and their measures are computed again, for their slopes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.libraries.numpy.common import apply
from jitgrad.libraries.scipy.choices import chosen, only_for_gradients
from jitgrad.libraries.scipy.common import doubles, refuse_unless
from jitgrad.tracer import asarray, concrete, implements

_FAILURE = ValueError, "`x` must be a vector, each peak an index into it, and each condition a valid one"
_WIDTHS = ("widths", "width_heights", "left_ips", "right_ips")


def _bases(x: Any, peaks: Any, *, wlen: Any) -> Any:
    return signal.peak_prominences(x, peaks, wlen)[1:]


@implements(signal.peak_prominences)
def peak_prominences(x: Any, peaks: Any, wlen: Any = None) -> tuple[Any, Any, Any]:
    only_for_gradients(x)
    (x,), peaks = doubles(x), asarray(peaks, int)
    left, right = chosen(_bases, [x, peaks], [(peaks.shape, int)] * 2, _FAILURE, wlen=concrete(wlen))
    return x[peaks] - np.maximum(x[left], x[right]), left, right


def _crossings(x: Any, peaks: Any, rel_height: Any, *data: Any) -> Any:
    return signal.peak_widths(x, peaks, float(rel_height), tuple(map(np.ascontiguousarray, data)))[2:]


def _crossing(x: Any, height: Any, place: Any) -> Any:
    """`place`, which moves with the line between two samples unless it has stopped at a base."""
    start = np.minimum(place.astype(int), len(x) - 2)
    moving = (height - x[start]) / (x[start + 1] - x[start])
    return apply(with_slopes_of, place, np.where(place % 1 > 0, moving, 0))


@implements(signal.peak_widths)
def peak_widths(
    x: Any, peaks: Any, rel_height: Any = 0.5, prominence_data: Any = None, wlen: Any = None
) -> Any:
    only_for_gradients(x)
    (x,), peaks = doubles(x), asarray(peaks, int)
    data = peak_prominences(x, peaks, wlen) if prominence_data is None else prominence_data
    places = chosen(_crossings, [x, peaks, rel_height, *data], [(peaks.shape, float)] * 2, _FAILURE)
    heights = x[peaks] - data[0] * rel_height
    left, right = (_crossing(x, heights, place) for place in places)
    return right - left, heights, left, right


def _peak_mask(x: Any, *limits: Any, names: tuple[str, ...], wlen: Any, rel_height: float) -> list[Any]:
    conditions = {name: tuple(pair) for name, pair in zip(names, limits, strict=True)}
    distance = conditions.pop("distance", [None])[0]
    peaks = signal.find_peaks(x, distance=distance, wlen=wlen, rel_height=rel_height, **conditions)[0]
    return [np.bincount(peaks, minlength=len(x)) > 0]


def _interval(condition: Any) -> Any:
    low, high = condition if isinstance(condition, tuple | list) else (condition, None)
    bounds = [-np.inf if low is None else low, np.inf if high is None else high]
    refuse_unless(not any(map(np.ndim, bounds)), "a condition for each sample")
    return asarray(bounds, float)


@implements(signal.find_peaks)
def find_peaks(
    x: Any,
    height: Any = None,
    threshold: Any = None,
    distance: Any = None,
    prominence: Any = None,
    width: Any = None,
    wlen: Any = None,
    rel_height: Any = 0.5,
) -> tuple[Any, dict[str, Any]]:
    only_for_gradients(x)
    (x,), options = doubles(x), concrete({"wlen": wlen, "rel_height": rel_height})
    given = {
        "height": height,
        "threshold": threshold,
        "distance": distance,
        "prominence": prominence,
        "width": width,
    }
    limits = {name: _interval(condition) for name, condition in given.items() if condition is not None}
    (mask,) = chosen(
        _peak_mask, [x, *limits.values()], [(x.shape, bool)], _FAILURE, names=tuple(limits), **options
    )
    peaks, found = asarray(np.flatnonzero(mask)), {}
    if height is not None:
        found["peak_heights"] = x[peaks]
    if threshold is not None:
        found |= {"left_thresholds": x[peaks] - x[peaks - 1], "right_thresholds": x[peaks] - x[peaks + 1]}
    if prominence is not None or width is not None:
        data = peak_prominences(x, peaks, wlen)
        found.update(zip(("prominences", "left_bases", "right_bases"), data, strict=True))
    if width is not None:
        found.update(zip(_WIDTHS, peak_widths(x, peaks, rel_height, data), strict=True))
    return peaks, found
