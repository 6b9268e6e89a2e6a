"""Reads at places that are known while tracing. A place is an element's position in C order, or -1."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.addresses import stays_within, window_indices
from jitgrad.ir.arithmetic import cast
from jitgrad.ir.indexing import gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import INDEX, Node, Shape
from jitgrad.ir.views import Walk, Window, broadcast_to, full, reshape, slice_axis, update, varying_axes, view

Places = NDArray[np.int64]


def all_places(shape: Shape) -> Places:
    return np.arange(math.prod(shape)).reshape(shape)


def _coordinate(walk: Walk, shape: Shape) -> Places:
    lengths = [extent if axis == walk.axis else 1 for axis, extent in enumerate(shape)]
    return walk.start + walk.step * np.arange(math.prod(lengths)).reshape(lengths)


def window_places(window: Window, shape: Shape, base: Shape) -> Places:
    """What a window of this shape shows of an array."""
    places = np.zeros((), INDEX)
    for walk, extent in zip(window, base, strict=True):
        places = places * extent + _coordinate(walk, shape)
    return np.broadcast_to(places, shape)


def indexed_places(indices: Sequence[Places], base: Shape) -> Places:
    places, is_inside = np.zeros((), INDEX), np.ones((), bool)
    for index, extent in zip(indices, base, strict=True):
        places, is_inside = places * extent + index, is_inside & (index >= 0) & (index < extent)
    return np.where(is_inside, places, -1)


def looked_up(table: Places, places: Places) -> Places:
    """`table.flat[places]`, which keeps each -1."""
    return np.where(places >= 0, table.ravel()[places], -1)


def bounding_box(is_wanted: NDArray[np.bool]) -> tuple[slice, ...]:
    axes = range(is_wanted.ndim)
    hits = (np.flatnonzero(is_wanted.any(tuple(a for a in axes if a != axis))) for axis in axes)
    return tuple(slice(int(x[0]), int(x[-1]) + 1) for x in hits)


def table_of(array: NDArray[np.int64] | NDArray[np.bool]) -> Node:
    """A constant that takes little memory: it is broadcast where it repeats, and its integers are short."""
    core = np.asarray(array)
    for axis in range(core.ndim):
        if (core == (first := core.take([0], axis))).all():
            core = first
    if core.size == 1:
        return full(array.shape, core.item(), array.dtype)
    if core.dtype != INDEX or core.max() >= 2**31:
        return broadcast_to(constant(core), array.shape)
    # Behind a view, the cast is not folded into a constant of long integers again.
    padded = constant(np.concatenate([core, core[:1]]), np.int32)
    return broadcast_to(cast(slice_axis(padded, 0, slice(len(core))), INDEX), array.shape)


def walk_along(index: Places, is_wanted: NDArray[np.bool], extent: int) -> Walk | None:
    """The walk that gives `index` wherever it is wanted, if there is one that stays in range."""
    first = int(index.flat[0])
    steps = {axis: int(index.flat[math.prod(index.shape[axis + 1 :])]) - first for axis in _long_axes(index)}
    moving = [Walk(axis, first, step) for axis, step in steps.items() if step]
    walk = moving[0] if moving else Walk(None, first)
    if not stays_within(walk, 1 if walk.axis is None else index.shape[walk.axis], extent):
        return None
    return None if ((_coordinate(walk, index.shape) != index) & is_wanted).any() else walk


def _long_axes(array: Places) -> list[int]:
    return [axis for axis, extent in enumerate(array.shape) if extent > 1]


def take(x: Node, places: Places) -> Node:
    """`x.flat[places]`, as a view where that can be. What it gives for -1 is of no use."""
    if not varying_axes(x):
        return view(x, [Walk(None)] * x.ndim, places.shape)
    is_wanted = np.asarray(places >= 0)
    if not is_wanted.all():
        if not is_wanted.any():
            return full(places.shape, 0, x.dtype)
        box = bounding_box(is_wanted)
        if places[box].size < places.size:
            window = [Walk(axis, part.start) for axis, part in enumerate(box)]
            return update(full(places.shape, 0, x.dtype), take(x, places[box]), window)
    indices = _coordinates(np.maximum(places, 0), x)
    walks = [walk_along(index, is_wanted, extent) for index, extent in zip(indices, x.shape, strict=True)]
    if None not in walks:
        return view(x, [walk for walk in walks if walk], places.shape)
    if run := walk_along(places.ravel(), is_wanted.ravel(), x.size):
        return reshape(view(reshape(x, (x.size,)), [run], (places.size,)), places.shape)
    pairs = zip(walks, indices, strict=True)
    return gather(x, [window_indices((w,), places.shape)[0] if w else table_of(i) for w, i in pairs])


def _coordinates(places: Places, x: Node) -> list[Places]:
    """Of each place, with 0 along the axes that `x` is broadcast along."""
    found, varying, rest = [], varying_axes(x), np.asarray(places)
    for axis in reversed(range(x.ndim)):
        above = rest // x.shape[axis] if axis else rest
        index = rest - above * x.shape[axis] if axis else rest
        found.append(np.asarray(index) if axis in varying else np.broadcast_to(0, places.shape))
        rest = above
    return found[::-1]
