"""Measurements of the labelled regions of an image."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from jitgrad.libraries.scipy.choices import only_for_gradients
from jitgrad.libraries.scipy.common import doubles, only_doubles, refuse_unless
from jitgrad.tracer import asarray, implements


class Regions:
    """Each pixel has the slot of its label among those that were asked for, or else one more slot."""

    def __init__(self, shape: tuple[int, ...], labels: Any, index: Any) -> None:
        if labels is None or index is None:
            labels, index = np.broadcast_to(True if labels is None else asarray(labels) > 0, shape), True
        labels, index = asarray(labels), asarray(index)
        refuse_unless(
            index.size and np.broadcast_shapes(labels.shape, shape) == shape, "this shape of labels"
        )
        labels, wanted = np.broadcast_to(labels, shape), np.sort(index.ravel())
        place = np.minimum(np.searchsorted(wanted, labels), index.size - 1)
        self._slots, self._count = np.where(wanted[place] == labels, place, index.size), index.size + 1
        self._asked = np.searchsorted(wanted, index)

    def fold(self, combine: np.ufunc, start: float, x: Any) -> Any:
        totals: Any = asarray(np.full(self._count, start, float))
        combine.at(totals, self._slots, x)
        return totals

    def sum(self, x: Any) -> Any:
        return self.fold(np.add, 0, x)

    def mean(self, x: Any) -> Any:
        return self.sum(x) / self.sum(1.0)

    def variance(self, x: Any) -> Any:
        return self.mean((x - self.mean(x)[self._slots]) ** 2)

    def extreme(self, combine: np.ufunc, start: float, x: Any) -> Any:
        return np.where(self.sum(1.0) > 0, self.fold(combine, start, x), 0)

    def report(self, each: Any) -> Any:
        return each[self._asked]


_MEASURES: dict[Any, Callable[[Regions, Any], Any]] = {
    ndimage.sum: Regions.sum,
    ndimage.sum_labels: Regions.sum,
    ndimage.mean: Regions.mean,
    ndimage.variance: Regions.variance,
    ndimage.standard_deviation: lambda regions, x: np.sqrt(regions.variance(x)),
    ndimage.minimum: lambda regions, x: regions.extreme(np.minimum, np.inf, x),
    ndimage.maximum: lambda regions, x: regions.extreme(np.maximum, -np.inf, x),
}


def _measured(
    measure: Callable[[Regions, Any], Any], input: Any, labels: Any = None, index: Any = None
) -> Any:
    only_for_gradients(input)
    (x,) = only_doubles(input)
    regions = Regions(x.shape, labels, index)
    return regions.report(measure(regions, x))


for _original, _measure in _MEASURES.items():
    implements(_original)(functools.partial(_measured, _measure))


@implements(ndimage.center_of_mass)
def center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    (x,) = doubles(input)
    places = np.indices(x.shape, float, sparse=True)
    if labels is None:
        return tuple((x * along).sum() / x.sum() for along in places)
    regions = Regions(x.shape, labels, index)
    centres = tuple(regions.report(regions.sum(x * along) / regions.sum(x)) for along in places)
    return list(zip(*centres, strict=True)) if centres[0].ndim else centres
