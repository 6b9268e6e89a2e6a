"""Counts, histograms and covariances."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, stop_gradient
from jitgrad.ir.indexing import scatter
from jitgrad.ir.node import INDEX
from jitgrad.libraries.numpy.common import apply, fail_if, filled
from jitgrad.tracer import Tracer, Unsupported, as_node, asarray, implements


def _tally(places: Sequence[Any], weights: Any, shape: Sequence[int]) -> Any:
    """The sum of the weights, or the count, at each place. Places out of range are dropped."""
    values = filled(places[0].shape, 1, INDEX) if weights is None else weights
    if values.shape != places[0].shape:
        raise ValueError(f"weights of shape {values.shape} do not match a sample of shape {places[0].shape}")
    return Tracer(scatter(add, as_node(values), [as_node(x, INDEX) for x in places], shape))


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError(f"the list must be one-dimensional, but has shape {x.shape}")
    if minlength < 0:
        raise ValueError("'minlength' must not be negative")
    x = x.astype(INDEX, casting="unsafe" if x.dtype.kind in "biu" or not x.size else "same_kind")
    fail_if(x < 0, ValueError, "'list' argument must have no negative elements")
    weights = None if weights is None else asarray(weights).astype(float, casting="safe")
    return _tally([x], weights, [operator.index(np.maximum(x.max(initial=-1) + 1, minlength))])


def _edges(sample: Any, bins: Any, span: Any, dtype: Any = None) -> Any:
    if isinstance(bins, str):
        raise Unsupported("it would choose the number of bins from the data. Give that number, or the edges")
    if asarray(bins).ndim > 1:
        raise ValueError("the edges of the bins must be a vector")
    if asarray(bins).ndim == 1:
        edges = asarray(bins).copy()
        fail_if(edges[:-1] > edges[1:], ValueError, "the edges of the bins must not fall")
        return edges
    if operator.index(bins) < 1:
        raise ValueError("there must be at least one bin")
    if span is None:
        span = (sample.min(), sample.max()) if sample.size else (0, 1)
    low, high = span
    dtype = None if dtype is None else np.result_type(dtype, low, high, 1.0)
    low, high = asarray(low, np.result_type(low, high, 1.0)), asarray(high, np.result_type(low, high, 1.0))
    fail_if(low > high, ValueError, "`range` ends before it begins")
    fail_if(~(np.isfinite(low) & np.isfinite(high)), ValueError, "the histogram's range is not finite")
    margin = (low == high).astype(low.dtype) / 2
    return np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)


def _histogram(columns: Sequence[Any], edges: Sequence[Any], weights: Any, density: Any) -> Any:
    places = [np.searchsorted(e, x, "right") - 1 - (x == e[-1]) for x, e in zip(columns, edges, strict=True)]
    counts = _tally(places, weights, [len(e) - 1 for e in edges])
    if not density:
        return counts
    volumes = functools.reduce(np.multiply.outer, [np.diff(e).astype(float) for e in edges])
    return counts / volumes / counts.sum()


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return histogram(a, bins, range, weights=weights)[1]


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a = asarray(a)
    edges = _edges(a, bins, range, a.dtype)
    return _histogram([a], [edges], None if weights is None else asarray(weights), density), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = asarray(sample).T if hasattr(sample, "shape") else asarray(sample)
    columns = list(np.atleast_2d(columns))
    bins = list(bins) if np.iterable(bins) else [bins] * len(columns)
    spans = [None] * len(columns) if range is None else list(range)
    if len(bins) != len(columns) or len(spans) != len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    edges = list(map(_edges, columns, bins, spans))
    weights = None if weights is None else asarray(weights, float)
    return _histogram(columns, edges, weights, density).astype(float), edges


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = np.cov(asarray(x), y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(c.diagonal().real)
    c = c / deviations[:, None] / deviations
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        rounded = apply(stop_gradient, part)  # the diagonal is always tied with the bound
        part[...] = np.where(abs(rounded) > 1, np.sign(rounded), part)
    return c
