"""Reading and writing by indices and masks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitgrad.ir.extents import broadcast_shapes
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.views import broadcast_to, positions
from jitgrad.libraries.numpy.common import deliver, fail_if, flat_or_axis, shape_of, with_extent
from jitgrad.libraries.numpy.joins import picked
from jitgrad.tracer import (
    Tracer,
    Unsupported,
    as_node,
    asarray,
    checked_index,
    implements,
    result_type,
    true_positions,
    wrap,
)
from jitgrad.tracer import put as put_at
from jitgrad.tracer.convert import is_traced_array


def _integers(indices: Any) -> Any:
    indices = asarray(indices)
    if indices.dtype.kind not in "biu" and indices.size:
        raise TypeError(f"Cannot cast array data from {indices.dtype!r} to dtype('int64') for use as indices")
    return asarray(indices, INDEX)


def _in_range(indices: Any, extent: int, axis: int, mode: str) -> Node:
    """`indices`, brought into range as NumPy's `mode` says."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    indices = _integers(indices)
    if mode == "raise" or not extent:
        return checked_index(indices.node, extent, axis)
    return as_node(indices % extent if mode == "wrap" else indices.clip(0, extent - 1))


def writable(a: Any) -> Any:
    if not is_traced_array(a):
        raise Unsupported("the array that it writes to is not traced. Create that array in the function")
    return a


@implements(np.take, np.ndarray.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = flat_or_axis(a, axis)
    return deliver(wrap(picked(a.node, _in_range(indices, a.shape[axis], axis, mode), axis)), out)


def _coordinates_along(arr: Any, indices: Any, axis: int) -> list[Node]:
    indices = asarray(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must hold integers")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` needs as many axes as the array")
    others = with_extent(arr.shape, axis, 1)
    try:
        shape = broadcast_shapes(others, indices.shape)
    except ValueError:
        raise IndexError(f"shape mismatch: indices of shape {indices.shape} for {arr.shape}") from None
    chosen = checked_index(indices.node, arr.shape[axis], axis)
    return [broadcast_to(chosen if a == axis else positions(others, a), shape) for a in range(arr.ndim)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target, axis = flat_or_axis(writable(arr), axis)
    coordinates = _coordinates_along(target, indices, axis)
    new = as_node(np.broadcast_to(asarray(values, arr.dtype), coordinates[0].shape))
    arr[...] = Tracer(put_at(target.node, coordinates, new)).reshaped(arr.shape)


@implements(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = Tracer(_in_range(ind, writable(a).size, 0, mode))
    if asarray(v).size:
        a.flat[places.ravel()] = v


def _flat_mask(mask: Any, a: Any) -> Any:
    mask = asarray(mask, BOOL).ravel()
    if mask.size != a.size:
        raise ValueError("the mask needs an element for each of the array's")
    return mask


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    chosen, values = _flat_mask(mask, writable(a)).reshaped(a.shape), asarray(values, a.dtype)
    if values.size:
        a[...] = np.where(chosen, values if values.shape == a.shape else np.resize(values, a.shape), a)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    chosen, values = _flat_mask(mask, writable(arr)), asarray(vals, arr.dtype).ravel()
    if values.size:
        putmask(arr, chosen, take(values, chosen.cumsum() - 1, mode="wrap"))
    else:
        fail_if(chosen, ValueError, "Cannot insert from an empty array!")


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    new = writable(dst).copy()
    values = asarray(src, result_type(src, dst) if np.isscalar(src) else None)
    new[...] = values.astype(dst.dtype, casting=casting)
    dst[...] = np.where(where, new, dst)


@implements(np.ndarray.fill)
def fill(a: Any, value: Any) -> None:
    writable(a)[...] = asarray(value).reshaped(())


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = as_node(a, BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero().")
    return tuple(map(Tracer, true_positions(mask)))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return nonzero(asarray(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    a = asarray(a)
    return np.stack(nonzero(np.atleast_1d(a)), axis=1)[:, : a.ndim]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if asarray(condition).ndim != 1:
        raise ValueError("the condition must be a vector")
    return asarray(a).take(flatnonzero(condition), axis, out)


@implements(np.ndarray.compress)
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [asarray(x) for x in condlist], list(choicelist)
    if len(conditions) != len(choices):
        raise ValueError("select needs one choice for each condition")
    if not conditions:
        raise ValueError("select needs at least one condition")
    if any(x.dtype != BOOL for x in conditions):
        raise TypeError("each condition of select must be boolean")
    dtype = result_type(*choices, default)
    # Unlike `np.where` in some versions, this wraps a Python integer that is out of range.
    *choices, result = (np.array(x).astype(dtype) if type(x) is int else x for x in (*choices, default))
    result = asarray(result, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@implements(np.choose, np.ndarray.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    a, choices = _integers(a), list(choices)
    if mode == "raise":
        fail_if((a < 0) | (a >= len(choices)), ValueError, "invalid entry in choice array")
    else:
        a = Tracer(_in_range(a, len(choices), 0, mode))
    return deliver(select([a == k for k in range(len(choices))], choices, choices[0])[()], out)


def _fastest_first(items: Any, order: str) -> list[Any]:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return list(items)[::-1] if order == "C" else list(items)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    rest, shape, found = _integers(indices), shape_of(shape), []
    size = math.prod(shape)
    fail_if((rest < 0) | (rest >= size), ValueError, f"index is out of bounds for array with size {size}")
    for extent in _fastest_first(shape, order):
        rest, index = divmod(rest, extent)
        found.append(index)
    return tuple(_fastest_first(found, order))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    dims, flat = shape_of(dims), 0
    if len(multi_index) != len(dims):
        raise ValueError(f"multi_index needs an entry for each axis, and those number {len(dims)}")
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    axes = zip(map(_integers, multi_index), dims, modes, strict=True)
    for index, extent, how in reversed(_fastest_first(axes, order)):
        if how == "raise":
            fail_if((index < 0) | (index >= extent), ValueError, "invalid entry in coordinates array")
        flat = flat * extent + Tracer(_in_range(index, extent, 0, "clip" if how == "raise" else how))
    return flat


@implements(np.ix_)
def cross_index(*args: Any) -> tuple[Any, ...]:
    vectors = [asarray(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("each argument of ix_ must be a vector")
    vectors = [flatnonzero(x) if x.dtype == BOOL else x for x in vectors]
    vectors = [x if x.size else _integers(x) for x in vectors]
    return np.meshgrid(*vectors, indexing="ij", sparse=True, copy=False)
