"""Functions that treat each row of a selection on its own, or only rearrange it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import BOOL
from jitgrad.ir.views import concatenate, full
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.dispatch import map_nested
from jitgrad.tracer.selected.array import Selected, aligned, is_padded, require, spliced
from jitgrad.tracer.selected.masks import Mask
from jitgrad.tracer.selected.reductions import product
from jitgrad.tracer.selected.rules import Traced, has_padding, rule_for
from jitgrad.tracer.trace import current_trace


class Operands(NamedTuple):
    """Values that broadcast together, with all the axes of `mask` and then `trailing` more."""

    values: list[Any]
    mask: Mask
    trailing: int

    def selected(self, result: Tracer) -> Selected:
        axis = result.ndim - self.trailing - self.mask.node.ndim
        require(axis >= 0 and result.shape[axis : result.ndim - self.trailing] == self.mask.node.shape)
        return Selected.folding(result, self.mask, axis)


def _is_setting(value: Any) -> bool:
    return value is None or isinstance(value, str | type | np.dtype | int | float | complex | np.generic)


def for_all_rows(value: Any, mask: Mask, trailing: int) -> Any:
    """An operand that is no selection, to broadcast with one. It must be the same for all rows."""
    if _is_setting(value) or (array := asarray(value)).ndim <= trailing:
        return value
    require(array.shape[-1 - trailing] == 1)
    return array[(..., *[None] * (mask.node.ndim - 1), *[slice(None)] * trailing)]


def broadcastable(
    values: Sequence[Any], unfold: Callable[[Selected], Tracer] = Selected.unfolded
) -> Operands:
    selections = {n: x for n, x in enumerate(values) if is_padded(x)}
    (trailing,) = {x.ndim - x.axis - 1 for x in selections.values()}
    if not all(current_trace().is_outer(x.mask.count) for x in selections.values()):
        # They cannot be counted, so an ordinary array is taken to have as many rows.
        arrays = {n: asarray(x) for n, x in enumerate(values) if n not in selections and not _is_setting(x)}
        for n, x in arrays.items():
            if x.ndim > trailing and x.shape[-1 - trailing] > 1:
                selections[n] = Selected.whole(x, x.ndim - 1 - trailing)
        values = [selections.get(n, x) for n, x in enumerate(values)]
    rows = [
        spliced(x.padded.shape, x.axis, [1]) if n in selections else asarray(x).shape
        for n, x in enumerate(values)
        if not _is_setting(x)
    ]
    row = broadcast_shapes(*rows)
    require(row[-1 - trailing] == 1)
    views = aligned(list(selections.values()), math.prod(row))
    mask, padded = views[0].mask, dict(zip(selections, map(unfold, views), strict=True))
    found = [padded[n] if n in padded else for_all_rows(x, mask, trailing) for n, x in enumerate(values)]
    return Operands(found, mask, trailing)


_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")


@rule_for(np.clip, np.ndarray.clip, np.round, np.around, np.ndarray.round, np.fix, np.sinc, np.i0)
@rule_for(np.isclose, np.isposinf, np.isneginf, np.angle, np.iscomplex, np.isreal)
@rule_for(*(("rv_generic", name) for name in _DENSITIES))
def elementwise(traced: Traced, /, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    operands = broadcastable(given)
    values = operands.values
    result = traced(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
    targets = {id(padded): x for x, padded in zip(given, values, strict=True)}
    return map_nested(lambda y: targets[id(y)] if id(y) in targets else operands.selected(y), result)


@rule_for(np.where)
def _where(traced: Traced, condition: Any, x: Any, y: Any, /) -> Any:
    return elementwise(traced, condition, x, y)


@rule_for(np.ufunc)
def _ufunc(traced: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    (ufunc,) = traced.args
    if ufunc.signature is not None:
        require(out is None and not kwargs)
        return product(ufunc, traced, *args)
    targets = out if isinstance(out, tuple) else (out,)
    require(len(targets) == 1 and "signature" not in kwargs)
    return elementwise(traced, *args, out=targets[0], **kwargs)


@rule_for(np.select)
def _select(traced: Traced, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    require(type(condlist) in (list, tuple) and type(choicelist) in (list, tuple))
    count = len(condlist)
    return elementwise(lambda *x: traced(x[:count], x[count:-1], x[-1]), *condlist, *choicelist, default)


def pointwise(place: int, traced: Traced, /, *args: Any, **kwargs: Any) -> Any:
    """A function with a result for each element of one argument."""
    points, rest = args[place], (*args[:place], *args[place + 1 :], kwargs)
    require(is_padded(points) and not has_padding(rest))
    unfolded = points.unfolded()
    result = traced(*args[:place], unfolded, *args[place + 1 :], **kwargs)
    require(result.shape == unfolded.shape and result.buffer is not unfolded.buffer)
    return Selected.folding(result, points.mask, points.axis)


rule_for(np.interp, np.digitize, np.isin)(functools.partial(pointwise, 0))
rule_for(np.searchsorted, np.ndarray.searchsorted)(functools.partial(pointwise, 1))


@rule_for(np.polyval)
def _polyval(traced: Traced, p: Any, x: Any) -> Any:
    require(not isinstance(p, Tracer) or p.ndim == 1)
    return pointwise(1, traced, p, x)


def evaluate_curve(curve: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    point = curve.safe_point()
    if point is not None:
        x = x.filled(as_node(point, x.dtype))
    return pointwise(0, curve, x, *args, **kwargs)


@rule_for(np.array, np.asarray, np.asanyarray, np.copy, np.ndarray.copy)
@rule_for(np.astype, np.ndarray.astype, np.float32, np.float64, np.nan_to_num)
@rule_for(np.real, np.imag, np.ndarray.real, np.ndarray.imag, np.ndarray.conj, np.ndarray.conjugate)
@rule_for(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.atleast_1d)
def _converted(traced: Traced, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A copy, a view or `a` itself, in the same shape."""
    if type(a) in (list, tuple):
        require(traced.__name__ in ("array", "as_array") and not args and not kwargs)
        return np.stack(a)
    require(len(args) <= 1 and kwargs.keys().isdisjoint(("order", "shape")))
    require(not any(map(np.ndim, (*args, *kwargs.values()))))
    result = traced(a.padded, *args, **kwargs)
    require(result.shape == a.padded.shape)
    return a.like(result)


@rule_for(np.ravel, np.ndarray.ravel, np.ndarray.flatten)
def _flattened(traced: Traced, a: Any) -> Any:
    is_plain = not a.padded.lenses and a.padded.layout().flags.c_contiguous
    require(is_plain or traced.__name__ == "flatten")  # or else a view of one row may be a copy of two
    return Selected(traced(a.padded), a.mask if a.ndim == 1 else Mask.of(a.is_real()))


@rule_for(np.reshape, np.ndarray.reshape)
def _reshaped(traced: Traced, a: Any, /, *shape: Any) -> Any:
    """A vector as a row or a column."""
    wanted = list(shape[0] if len(shape) == 1 and type(shape[0]) in (tuple, list) else shape)
    require(
        a.ndim == 1
        and all(type(n) is int for n in wanted)
        and sorted(wanted) == [-1, *[1] * (len(wanted) - 1)]
    )
    return a.like(a.padded[tuple(slice(None) if n < 0 else None for n in wanted)], wanted.index(-1))


@rule_for(np.ndarray.T, np.transpose, np.ndarray.transpose)
def _transposed(traced: Traced, a: Any) -> Any:
    return a.like(traced(a.padded), a.ndim - 1 - a.axis)


@rule_for(np.expand_dims)
def _expanded(traced: Traced, a: Any, axis: int) -> Any:
    (new,) = normalize_axis_tuple(axis, a.ndim + 1)
    return a[(*[slice(None)] * new, None)]


@rule_for(np.shape)
def _shape(traced: Traced, a: Any) -> Any:
    return a.sizes()


@rule_for(np.size)
def _size(traced: Traced, a: Any) -> Any:
    return a.elements()


@rule_for(np.ndim, np.iscomplexobj, np.isrealobj, np.result_type)
def _asked(traced: Traced, /, *args: Any) -> Any:
    require(all(type(x) not in (list, tuple) for x in args))
    return traced(*(x.padded if is_padded(x) else x for x in args))


def _side_by_side(pieces: Sequence[Any]) -> list[Selected]:
    require(all(map(is_padded, pieces)) and len({(x.ndim, x.axis) for x in pieces}) == 1)
    return aligned(pieces)


@rule_for(np.stack)
def _stacked(traced: Traced, arrays: Any, axis: int = 0) -> Any:
    first, *_ = pieces = _side_by_side(arrays)
    result = traced([x.padded for x in pieces], axis)
    return first.like(result, first.axis + (axis % result.ndim <= first.axis))


@rule_for(np.concatenate)
def _concatenated(traced: Traced, arrays: Any, axis: int = 0) -> Any:
    pieces = [x if is_padded(x) else asarray(x) for x in arrays]
    axis = normalize_axis_index(axis, pieces[0].ndim)
    if any(is_padded(x) and x.axis != axis for x in pieces):
        views = _side_by_side(pieces)
        return views[0].like(traced([x.padded for x in views], axis))
    masks = [x.mask.flat if is_padded(x) else full(x.shape[axis : axis + 1], True, BOOL) for x in pieces]
    joined = traced([x.padded if is_padded(x) else x for x in pieces], axis)
    return Selected(joined, Mask.of(concatenate(masks, 0)), axis)


@rule_for(np.hstack)
def _in_a_row(traced: Traced, tup: Any) -> Any:
    pieces = [np.atleast_1d(x) for x in tup]
    return np.concatenate(pieces, int(pieces[0].ndim > 1))


@rule_for(np.vstack)
def _in_rows(traced: Traced, tup: Any) -> Any:
    return np.concatenate([x[None] if x.ndim == 1 else x for x in map(asarray, tup)])


@rule_for(np.column_stack)
def _in_columns(traced: Traced, tup: Any) -> Any:
    return np.concatenate([x[:, None] if x.ndim == 1 else x for x in map(asarray, tup)], 1)


@rule_for(np.append)
def _appended(traced: Traced, arr: Any, values: Any) -> Any:
    return np.concatenate([asarray(arr).flatten(), asarray(values).flatten()])


@rule_for(np.cross)
def _cross(traced: Traced, a: Any, b: Any) -> Any:
    require(all(x.axis < x.ndim - 1 and x.padded.shape[-1] == 3 for x in (a, b) if is_padded(x)))
    return elementwise(traced, a, b)


@rule_for(np.diff)
def _differences(traced: Traced, a: Any, n: int = 1, axis: int = -1) -> Any:
    if normalize_axis_index(axis, a.ndim) != a.axis:
        return a.like(traced(a.padded, n, axis))
    require(type(n) is int and n >= 0)
    rows = [slice(None)] * a.axis
    for _ in range(n):
        after, before = a[(*rows, slice(1, None))], a[(*rows, slice(-1))]
        a = after != before if a.dtype == BOOL else after - before
    return a


@rule_for(np.trapezoid)
def _trapezoid(traced: Traced, y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    require(is_padded(y) and y.ndim == 1 and (x is None or x.ndim == 1))
    return np.sum((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0, axis=-1)
