"""Sorting, searching, and the set operations that are built on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.extents import typical
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.routines import sorting
from jitgrad.libraries.numpy.common import (
    apply,
    axis_of,
    blank,
    counting,
    fail_if,
    filled,
    flat_or_axis,
    require_real,
)
from jitgrad.tracer import as_node, asarray, concrete, implements, wrap
from jitgrad.tracer.lengths import as_integers

# Up to this many candidates, comparing with each costs less than sorting them.
_FEW_CANDIDATES = 32


def _along(builder: Callable[[Node], Node], a: Any, axis: Any) -> Any:
    a, axis = flat_or_axis(a, axis)
    return np.moveaxis(apply(builder, np.moveaxis(a, axis, -1)), -1, axis).copy()


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    np.sort(np.empty((0,) * asarray(a).ndim), concrete(axis), kind, order, stable=stable)  # NumPy's errors
    return _along(sorting.sort, a, axis)


@implements(np.ndarray.sort)
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis_of(axis, a.ndim), kind, order, stable=stable)


@implements(np.argsort, np.ndarray.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    np.argsort([], -1, kind, order, stable=stable)  # NumPy's errors; a stable order is one of every kind
    return _along(sorting.argsort, a, axis)


def _partitioned(arrange: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy leaves the order on each side of `kth` open, so a sort is a partition."""

    def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None) -> Any:
        flat, along = flat_or_axis(a, axis)
        kth, length = asarray(kth), flat.shape[along]
        np.partition([0], blank(kth), kind=kind, order=order)  # NumPy's errors
        if flat.size:
            fail_if(np.any((kth < -length) | (kth >= length)), ValueError, "kth is out of bounds")
        return arrange(a, axis)

    return partition


implements(np.partition)(_partitioned(sort))
implements(np.ndarray.partition)(_partitioned(sort_in_place))
implements(np.argpartition, np.ndarray.argpartition)(_partitioned(argsort))


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    least, *others = map(asarray, keys)
    if any(key.shape != least.shape for key in others):
        raise ValueError("the keys of lexsort differ in shape")
    order = argsort(least, axis)
    for key in others:
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = asarray(a), asarray(v)
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if a.ndim != 1:
        raise ValueError(f"the sorted array must be one-dimensional, but has shape {a.shape}")
    table = asarray(a if sorter is None else a[sorter], np.result_type(a.dtype, v.dtype))
    require_real(table.dtype, "searched")
    return wrap(sorting.searchsorted(table.node, as_node(v, table.dtype), right=side == "right"))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = asarray(bins), "left" if right else "right"
    ascending = searchsorted(bins, x, side)
    falls = np.any(bins[1:] < bins[:-1])
    fail_if(
        falls & np.any(bins[1:] > bins[:-1]),
        ValueError,
        "the bins must be sorted, in either direction",
    )
    return bins.size - searchsorted(bins[::-1], x, side) if falls else ascending


def _run_starts(ordered: Any, equal_nan: bool) -> Any:
    """Where an element, or a row, of a sorted array differs from the one before."""
    before, after = ordered[:-1], ordered[1:]
    differs = (before != after) & ~(np.isnan(before) & np.isnan(after) & equal_nan)
    return np.concatenate(
        [filled((min(ordered.shape[0], 1),), True, BOOL), differs.any(tuple(range(1, differs.ndim)))]
    )


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # unsorted means in any order
) -> Any:
    items, along = flat_or_axis(ar, axis)
    items = np.moveaxis(items, along, 0)
    if items.ndim == 1:
        order, ordered = argsort(items), sort(items)
    elif not items.size:
        order, ordered = counting(len(items)), items
    else:
        order = lexsort(items.reshape(items.shape[0], -1).T[::-1])
        ordered = items[order]
    starts = _run_starts(ordered, equal_nan and items.ndim == 1)
    first = np.flatnonzero(starts)
    results = [np.moveaxis(ordered[first], 0, along)]
    if return_index:
        results.append(order[first])
    if return_inverse:
        inverse = counting(items.shape[0])
        inverse[order] = starts.cumsum() - 1
        results.append(inverse.reshape(asarray(ar).shape) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(first, append=as_integers(items.shape[0])))
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    element, candidates = asarray(element), asarray(test_elements).ravel()
    # The method changes only the errors.
    np.isin(np.empty(0, element.dtype), np.empty(0, candidates.dtype), kind=kind)
    if typical(candidates.size) <= _FEW_CANDIDATES:
        found = (element[..., None] == candidates).any(-1)
    else:
        table = sort(candidates)
        found = table.take(searchsorted(table, element), mode="clip") == element
    return ~found if invert else found
