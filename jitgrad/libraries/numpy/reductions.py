"""Sums, extremes, moments and their `nan` forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, bitwise_and, bitwise_or, cast, maximum, minimum, multiply, select
from jitgrad.ir.edges import norm_root
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import BOOL, DType
from jitgrad.ir.reductions import identity, reduce
from jitgrad.ir.views import positions
from jitgrad.libraries.numpy.common import (
    apply,
    axes_of,
    deliver,
    fail_if,
    flat_or_axis,
    inexact,
    require_real,
    trailing,
    with_kept_axes,
)
from jitgrad.tracer import Unsupported, as_node, asarray, implements, wrap

_ON_NUMBERS: dict[np.ufunc, Elementwise] = {
    np.add: add,
    np.multiply: multiply,
    np.maximum: maximum,
    np.minimum: minimum,
}
_ON_BOOLEANS: dict[np.ufunc, Elementwise] = {
    **dict.fromkeys([np.add, np.maximum, np.logical_or, np.bitwise_or], bitwise_or),
    **dict.fromkeys([np.multiply, np.minimum, np.logical_and, np.bitwise_and], bitwise_and),
}


def combiner(ufunc: np.ufunc, dtype: DType) -> Elementwise | None:
    """The primitive with which the IR folds, scans and scatters as `ufunc` does, if there is one."""
    if ufunc in (np.maximum, np.minimum):
        require_real(dtype, "ordered")
    return (_ON_BOOLEANS if dtype == BOOL else _ON_NUMBERS).get(ufunc)


def fold_dtype(ufunc: np.ufunc, a: Any, dtype: Any, out: Any) -> DType:
    """The dtype in which NumPy reduces `a`."""
    (target,) = out if isinstance(out, tuple) else (out,)
    into = None if target is None else np.zeros(1, target.dtype)
    return ufunc.reduce(np.ones((1, 1), a.dtype), dtype=dtype, out=into).dtype


def reduction_axes(a: Any, axis: Any) -> tuple[int, ...]:
    return () if not a.ndim and axis in (0, -1) else axes_of(axis, a.ndim)


def require_initial(ufunc: np.ufunc, count: int, where: Any) -> None:
    """Raise NumPy's error if a reduction with no initial value might have no terms."""
    if ufunc.identity is None and (where is not True or not count):
        ufunc.reduce(np.ones(min(count, 1), int), where=where is True)


def fold(
    ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, initial: Any, where: Any
) -> Any:
    """`ufunc.reduce`, for a ufunc that has a `combiner`."""
    a = asarray(a)
    axes, dtype = reduction_axes(a, axis), fold_dtype(ufunc, a, dtype, out)
    working, combine = np.dtype(np.float32) if dtype == np.float16 else dtype, combiner(ufunc, dtype)
    assert combine is not None
    if initial is None:
        require_initial(ufunc, math.prod(a.shape[axis] for axis in axes), where)
    terms = cast(as_node(a, dtype), working)
    if where is not True:
        chosen = as_node(np.broadcast_to(asarray(where, BOOL), a.shape))
        terms = select(chosen, terms, constant(identity(combine, working)))
    result = reduce(combine, terms, axes)
    if initial is not None:
        result = combine(result, as_node(initial, working))
    return deliver(with_kept_axes(wrap(cast(result, dtype)), a.shape, axes, keepdims), out)


def _present(a: Any, where: Any) -> Any:
    """`where`, less the NaNs of `a`."""
    return ~np.isnan(a) & where if a.dtype.kind in "fc" else where


def _total(ufunc: np.ufunc, skip_nan: bool = False) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = asarray(a)
        return fold(ufunc, a, axis, dtype, out, keepdims, initial, _present(a, where) if skip_nan else where)

    return total


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return fold(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _without_nan(ufunc: np.ufunc, a: Any) -> Any:
    """`a`, with its NaNs replaced by the value that loses to all others."""
    return np.where(np.isnan(a), -np.inf if ufunc is np.maximum else np.inf, a) if a.dtype.kind == "f" else a


def _nan_extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = asarray(a)
        result = fold(ufunc, _without_nan(ufunc, a), axis, None, None, keepdims, initial, where)
        if initial is None and a.dtype.kind == "f":
            result = np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, result)[()]
        return deliver(result, out)

    return extreme


def _truth(ufunc: np.ufunc) -> Callable[..., Any]:
    def truth(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        return deliver(fold(ufunc, a, axis, BOOL, None, keepdims, None, where), out)

    return truth


def _position(ufunc: np.ufunc, skip_nan: bool = False) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        shape = asarray(a).shape
        a, along = flat_or_axis(a, axis)
        if not a.shape[along]:
            raise ValueError(f"attempt to get arg{ufunc.__name__[:3]} of an empty sequence")
        if skip_nan:
            fail_if(np.all(np.isnan(a), along), ValueError, "All-NaN slice encountered")
            a = _without_nan(ufunc, a)
        best = fold(ufunc, a, along, None, None, True, None, True)
        found = np.where((a == best) | np.isnan(a), wrap(positions(a.shape, along)), a.shape[along] - 1)
        axes = range(len(shape)) if axis is None else [along]
        return deliver(with_kept_axes(np.min(found, along), shape, axes, keepdims), out)

    return position


implements(np.sum, np.ndarray.sum)(_total(np.add))
implements(np.prod, np.ndarray.prod)(_total(np.multiply))
implements(np.nansum)(_total(np.add, skip_nan=True))
implements(np.nanprod)(_total(np.multiply, skip_nan=True))
implements(np.max, np.amax, np.ndarray.max)(_extreme(np.maximum))
implements(np.min, np.amin, np.ndarray.min)(_extreme(np.minimum))
implements(np.nanmax)(_nan_extreme(np.maximum))
implements(np.nanmin)(_nan_extreme(np.minimum))
implements(np.any, np.ndarray.any)(_truth(np.logical_or))
implements(np.all, np.ndarray.all)(_truth(np.logical_and))
implements(np.argmax, np.ndarray.argmax)(_position(np.maximum))
implements(np.argmin, np.ndarray.argmin)(_position(np.minimum))
implements(np.nanargmax)(_position(np.maximum, skip_nan=True))
implements(np.nanargmin)(_position(np.minimum, skip_nan=True))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return asarray(a, BOOL).sum(axis, keepdims=keepdims)


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many terms each result has, in the real dtype of `a`."""
    if where is True:
        return math.prod(a.shape[axis] for axis in axes_of(axis, a.ndim))
    chosen = np.broadcast_to(asarray(where, BOOL), a.shape)
    return chosen.sum(axis, keepdims=keepdims).astype(a.real.dtype)


def _for_moments(a: Any, dtype: Any) -> tuple[Any, DType]:
    """`a` in the dtype in which to add it up, and the dtype of its mean."""
    dtype = inexact(a.dtype) if dtype is None else np.dtype(dtype)
    if dtype.kind not in "fc":
        raise Unsupported("it would round to integers. Leave out dtype, and convert the result")
    return asarray(a, np.promote_types(dtype, np.float32)), dtype


def _mean(skip_nan: bool) -> Callable[..., Any]:
    def mean(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        *,
        where: Any = True,
    ) -> Any:
        a, dtype = _for_moments(asarray(a), dtype)
        where = _present(a, where) if skip_nan else where
        result = a.sum(axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)
        return deliver(result.astype(dtype), out)

    return mean


def squared_modulus(x: Any) -> Any:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


def _dispersion(skip_nan: bool, root: bool) -> Callable[..., Any]:
    def dispersion(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise ValueError("give ddof or correction, not both")
        a, dtype = _for_moments(asarray(a), dtype)
        where = _present(a, where) if skip_nan else where
        centre = a.mean(axis, keepdims=True, where=where) if mean is None else mean
        squares = squared_modulus(a - centre).sum(axis, keepdims=keepdims, where=where)
        freedom = asarray(_count(a, axis, keepdims, where) - (ddof if correction is None else correction))
        result = squares / np.where(freedom > 0, freedom, np.nan if skip_nan else 0).astype(squares.dtype)
        return deliver((apply(norm_root, result) if root else result).astype(np.finfo(dtype).dtype), out)

    return dispersion


implements(np.mean, np.ndarray.mean)(_mean(skip_nan=False))
implements(np.nanmean)(_mean(skip_nan=True))
implements(np.var, np.ndarray.var)(_dispersion(skip_nan=False, root=False))
implements(np.std, np.ndarray.std)(_dispersion(skip_nan=False, root=True))
implements(np.nanvar)(_dispersion(skip_nan=True, root=False))
implements(np.nanstd)(_dispersion(skip_nan=True, root=True))


def aligned_weights(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for all of `a`, or for its reduced axes, broadcast to its shape."""
    weights = asarray(weights)
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("weights of another shape than the array need an axis")
    axes = axes_of(axis, a.ndim)
    if weights.shape != tuple(a.shape[axis] for axis in axes):
        raise ValueError("the weights do not match the array along this axis")
    padded = trailing(weights, a.ndim - len(axes))
    return np.broadcast_to(np.moveaxis(padded, range(len(axes)), axes), a.shape)


@implements(np.trace, np.ndarray.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return asarray(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)
