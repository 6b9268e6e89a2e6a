"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of any ufunc, and the cumulative functions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import bitwise_or, maximum, minimum
from jitgrad.ir.indexing import scatter
from jitgrad.ir.node import BOOL, INDEX
from jitgrad.ir.routines.cumulative import cumulate, prefix_scan
from jitgrad.ir.views import full, positions, spread
from jitgrad.libraries.numpy.common import (
    axis_of,
    deliver,
    fail_if,
    flat_or_axis,
    trailing,
    with_kept_axes,
)
from jitgrad.libraries.numpy.joins import rearranged
from jitgrad.libraries.numpy.reductions import combiner, fold, fold_dtype, reduction_axes, require_initial
from jitgrad.libraries.numpy.selection import writable
from jitgrad.tracer import Tracer, as_node, asarray, concrete, implements, is_traced, locate, result_type
from jitgrad.tracer.lengths import as_integers

_ASSOCIATIVE = {
    *(np.logaddexp, np.logaddexp2, np.hypot, np.fmax, np.fmin, np.gcd, np.lcm),
    *(np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _fold_by_halves(ufunc: np.ufunc, terms: Any) -> Any:
    while len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate([ufunc(terms[:half], terms[half : 2 * half]), terms[2 * half :]])
    return terms[0]


def _fold_in_turn(ufunc: np.ufunc, terms: Any, start: Any, chosen: Any) -> Any:
    for k, term in enumerate(terms):
        folded = term if start is None else ufunc(start, term)
        start = folded if chosen is None else np.where(chosen[k], folded, start)
    return start


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = asarray(array)
    dtype = fold_dtype(ufunc, a, dtype, out)
    if combiner(ufunc, dtype):
        return fold(ufunc, a, axis, dtype, out, keepdims, initial, where)
    axes = reduction_axes(a, axis)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError(f"reduction operation '{ufunc.__name__}' is not reorderable: give at most one axis")
    count, rest = math.prod(a.shape[k] for k in axes), [n for k, n in enumerate(a.shape) if k not in axes]

    def lined_up(x: Any) -> Any:
        return np.moveaxis(np.broadcast_to(x, a.shape), axes, range(len(axes))).reshape(count, *rest)

    if initial is None:
        require_initial(ufunc, count, where)
    neutral = None if ufunc.identity is None else np.array(ufunc.identity).astype(dtype)
    terms, chosen = lined_up(asarray(a, dtype)), None if where is True else lined_up(asarray(where, BOOL))
    if ufunc in _ASSOCIATIVE and count and (chosen is None or neutral is not None):
        terms, chosen = terms if chosen is None else np.where(chosen, terms, neutral), None
        terms = _fold_by_halves(ufunc, terms)[None]
    start = neutral if initial is None else asarray(initial, dtype)
    result = np.broadcast_to(asarray(_fold_in_turn(ufunc, terms, start, chosen)), rest).copy()[()]
    return deliver(with_kept_axes(result, a.shape, axes, keepdims), out)


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = asarray(array)
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis, dtype = axis_of(axis, a.ndim), fold_dtype(ufunc, a, dtype, out)
    x, combine = as_node(a, dtype), combiner(ufunc, dtype)
    if combine:
        x = cumulate(combine, x, axis)
    elif ufunc in _ASSOCIATIVE:
        x = prefix_scan(lambda p, q: as_node(ufunc(Tracer(p), Tracer(q))), x, axis)
    elif x.size:
        x = as_node(np.stack(list(itertools.accumulate(np.moveaxis(a.astype(dtype), axis, 0), ufunc)), axis))
    return deliver(Tracer(x), out)


def _fold_segments(combine: Any, terms: Any, segment: Any, count: int) -> Any:
    """A row whose segment is -1 is left out."""
    x = terms.node
    places = [spread(as_node(segment), [0], x.shape), *(positions(x.shape, k) for k in range(1, x.ndim))]
    return Tracer(scatter(combine, x, places, (count, *x.shape[1:])))


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a, starts = asarray(array), asarray(indices, INDEX)
    axis, dtype = axis_of(axis, a.ndim), fold_dtype(ufunc, a, dtype, out)
    np.add.reduceat([0], np.zeros([0] * starts.ndim, int))  # NumPy's errors
    combine, terms = combiner(ufunc, dtype), np.moveaxis(a.astype(dtype), axis, 0)
    length = as_integers(terms.shape[0])
    fail_if(np.any((starts < 0) | (starts >= length)), IndexError, "an index is out of bounds in reduceat")
    counts = np.diff(starts, append=length)
    if combine and is_traced(indices) and np.all(counts >= 0):  # no segments overlap
        opened = np.zeros_like(starts, shape=length)
        np.add.at(opened, starts, 1)
        folds = _fold_segments(combine, terms, opened.cumsum() - 1, starts.size)
        result = np.where(trailing(counts > 0, a.ndim - 1), folds, terms[starts])
    elif combine:
        starts, counts = concrete((starts, np.maximum(counts, 1)))
        segment = np.repeat(np.arange(len(starts)), counts)
        sources = np.arange(len(segment)) + (starts - (np.cumsum(counts) - counts))[segment]
        result = _fold_segments(combine, rearranged(terms, sources, 0), segment, len(starts))
    else:
        segments = zip(*concrete((starts, np.maximum(counts, 1))), strict=True)
        result = np.stack([reduce(ufunc, terms[k : k + n]) for k, n in segments])
    return deliver(np.moveaxis(result, 0, axis), out)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    a, b = asarray(a), asarray(b)
    return ufunc(trailing(a, b.ndim), b, **options)


def _at_in_rounds(ufunc: np.ufunc, view: Any, places: list[Any], operands: list[Any]) -> None:
    """Apply `ufunc` at the first use of each place, then at the second, and so on."""
    flat = np.ravel_multi_index(concrete(places), view.shape).ravel()
    left = np.arange(flat.size)
    while left.size:
        first = np.unique(flat[left], return_index=True)[1]
        key = np.unravel_index(flat[left[first]], view.shape)
        view[key] = ufunc(view[key], *(x.ravel()[left[first]] for x in operands))
        left = np.delete(left, first)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if (b is None) != (ufunc.nin == 1):
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operands after the indices")
    view, places = locate(writable(a), indices)
    shape = places[0].shape if places else ()
    operands = [] if b is None else [np.broadcast_to(asarray(b, result_type(a, b)), shape)]
    combine = combiner(np.add if ufunc is np.subtract else ufunc, operands[0].dtype) if operands else None
    if not places:
        view[...] = ufunc(view, *operands)
    elif combine is None or (a.dtype.kind in "biu" and operands[0].dtype.kind in "fc"):
        _at_in_rounds(ufunc, view, list(map(Tracer, places)), operands)
    else:
        result = ufunc(view, Tracer(scatter(combine, as_node(operands[0]), places, view.shape)))
        if combine in (maximum, minimum):  # an infinite element must not tie with the scatter's identity
            touched = scatter(bitwise_or, full(shape, True, BOOL), places, view.shape)
            result = np.where(asarray(touched), result, view)
        view[...] = result


def _running(ufunc: np.ufunc, skip_nan: bool = False) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axis = flat_or_axis(a, axis)
        if skip_nan:
            a = np.where(np.isnan(a), a.dtype.type(ufunc.identity), a)
        return accumulate(ufunc, a, axis, dtype, out)

    return running


implements(np.cumsum, np.ndarray.cumsum)(_running(np.add))
implements(np.cumprod, np.ndarray.cumprod)(_running(np.multiply))
implements(np.nancumsum)(_running(np.add, skip_nan=True))
implements(np.nancumprod)(_running(np.multiply, skip_nan=True))
