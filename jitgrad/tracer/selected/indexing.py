"""Indexing with masks and with selected indices, and indexing of a selection."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import maximum, minimum, select
from jitgrad.ir.indexing import carried_axis, gather, put
from jitgrad.ir.leaves import IOTA, constant, iota
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.views import Walk, base_of, positions, reshape, spread, update, view
from jitgrad.tracer import indexing
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, asarray, result_type
from jitgrad.tracer.selected.array import Selected, aligned, is_padded, require
from jitgrad.tracer.selected.elementwise import broadcastable, for_all_rows
from jitgrad.tracer.selected.masks import Mask
from jitgrad.tracer.selected.rules import Traced, rule_for
from jitgrad.tracer.storage import Shifted
from jitgrad.tracer.trace import check, current_trace

_ALL = slice(None)


def is_open_mask(value: Any) -> bool:
    """Whether it is a boolean array whose number of true elements may change from call to call."""
    if not isinstance(value, Tracer) or value.dtype != BOOL or is_padded(value) or value.size < 2:
        return False
    return not current_trace().is_constant(value.node) and not Mask.of(value.node).is_counted


def true_places(flags: Tracer) -> list[Selected]:
    """`np.nonzero` of an open mask."""
    mask = Mask.of(flags.node)
    grids = (positions(flags.shape, axis) for axis in range(flags.ndim))
    return [Selected(Tracer(reshape(grid, (mask.room,))), mask) for grid in grids]


def _items(key: Any) -> list[Any]:
    return list(key) if type(key) is tuple else [key]


def has_open_mask(key: Any) -> bool:
    return any(map(is_open_mask, _items(key)))


def _is_array(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or bool(getattr(item, "ndim", 0))


def _safe(index: Selected) -> Tracer:
    """Its padded indices, of which none is out of range unless a real one may be."""
    unfolded = index.unfolded()
    return unfolded if base_of(unfolded.node).op is IOTA else index.filled(0).unfolded()


class _Places(NamedTuple):
    """What a key with masks or selected indices picks. The result has the mask's axes from `axis` on."""

    view: Tracer
    coordinates: list[Node]
    mask: Mask
    axis: int
    are_distinct: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coordinates[0].shape

    def window(self) -> list[Walk] | None:
        """The coordinates as a window, if they only count along axes."""
        walks = [
            Walk(None if extent == 1 else carried_axis(index, extent))
            for index, extent in zip(self.coordinates, self.view.shape, strict=True)
        ]
        is_lost = any(walk.axis is None and n > 1 for walk, n in zip(walks, self.view.shape, strict=True))
        return None if is_lost else walks

    def read(self) -> Selected:
        base, window = self.view.node, self.window()
        node = gather(base, self.coordinates) if window is None else view(base, window, self.shape)
        return Selected.folding(Tracer(node), self.mask, self.axis)

    def is_real(self) -> Node:
        return spread(self.mask.node, range(self.axis, self.axis + self.mask.node.ndim), self.shape)

    def write(self, values: Node) -> None:
        base, window, (first, *rest) = self.view.node, self.window(), self.coordinates
        long_axes = {axis for axis, extent in enumerate(self.shape) if extent > 1}
        if window is not None and long_axes <= {walk.axis for walk in window}:
            written = update(base, select(self.is_real(), values, view(base, window, self.shape)), window)
        else:
            kept = [select(self.is_real(), first, -1), *rest]
            written = put(base, values, kept) if self.are_distinct else indexing.put(base, kept, values)
        self.view.write(written)


def _axes(items: list[Any], ndim: int) -> list[int]:
    """The first axis that each item of a key takes, and then the first that is left."""
    widths = [
        0 if x is None or x is ... else x.ndim if is_padded(x) and x.dtype == BOOL else 1 for x in items
    ]
    widths = [ndim - sum(widths) if x is ... else width for x, width in zip(items, widths, strict=True)]
    return [0, *itertools.accumulate(widths)]


def _is_integral(item: Any) -> bool:
    return item is None or item is ... or type(item) is slice or asarray(item).dtype.kind in "iu"


def _without_masks(x: Tracer, key: Any) -> list[Any]:
    """The items of a key, with the positions of a mask's true elements in its place."""
    items: list[Any] = []
    extents: dict[int, int] = {}
    for item in _items(key):
        is_mask = is_open_mask(item)
        extents.update(enumerate(item.shape if is_mask else (), len(items)))
        items += true_places(item) if is_mask else [item]
    axes = _axes(items, x.ndim)
    require(
        all(map(_is_integral, items)) and all(x.shape[axes[n]] == extent for n, extent in extents.items())
    )
    return items


def _locate(x: Tracer, key: Any, values: Any = 0) -> tuple[_Places, tuple[Any, ...], Any]:
    """The places, the key with padded indices, and `values` as they broadcast to the places."""
    items = _without_masks(x, key)
    arrays, axes = [n for n, item in enumerate(items) if _is_array(item)], _axes(items, x.ndim)
    row = x.size // math.prod(x.shape[axes[n]] for n in arrays)
    views = iter(aligned([item for item in (*items, values) if is_padded(item)], row))
    *items, values = (next(views) if is_padded(item) else item for item in (*items, values))
    indices = broadcastable([items[n] for n in arrays], _safe)
    for n, index in zip(arrays, indices.values, strict=True):
        items[n] = index
    are_distinct = (
        has_open_mask(key) and max(index.ndim for index in indices.values) == indices.mask.node.ndim
    )
    parsed, mask = indexing.parse_key(x, tuple(items)), indices.mask
    end = parsed.start + max(pick.ndim for pick in parsed.picks.values()) - indices.trailing
    places = _Places(parsed.view, parsed.coordinates(), mask, end - mask.node.ndim, are_distinct)
    trailing = len(places.shape) - end
    if not is_padded(values):
        return places, tuple(items), for_all_rows(values, mask, trailing)
    require(values.ndim - values.axis - 1 == trailing and values.mask == mask)
    return places, tuple(items), values.unfolded()


def _row(x: Selected, index: Any) -> Tracer:
    """Where the padded array has the row with this number."""
    mask, number = x.mask, as_node(index, INDEX)
    check((number >= mask.count) | (number < -mask.count), lambda _: IndexError("the selection is too short"))
    if type(index) is int and index in (0, -1) and not mask.is_packed:
        pick, beyond = (maximum, 0) if index else (minimum, mask.room - 1)
        place = reduce(pick, select(mask.flat, iota(mask.room), beyond))
    else:
        place = select(number < 0, number + mask.count, number)
        place = place if mask.is_packed else gather(mask.places(mask.room), [place])
    return Tracer(minimum(maximum(place, 0), mask.room - 1), Kind.SCALAR)


def _sliced(x: Selected, part: slice) -> Selected:
    """A view of a range of its rows."""
    count, room = x.mask.count, x.mask.room
    start, stop, step = (None if n is None else operator.index(n) for n in (part.start, part.stop, part.step))
    if (start, stop, step) == (None, None, -1):
        first, length = count - 1, count
    else:
        require(step in (None, 1))
        first = constant(start or 0, INDEX) if (start or 0) >= 0 else maximum(count + start, 0)
        end = count if stop is None else minimum(count, stop) if stop >= 0 else count - (-stop)
        length = maximum(end - first if start else end, 0)
        if x.mask.is_packed and 0 <= (start or 0) < room:
            rows = x.padded.through(Shifted(x.axis, start or 0, length), x.padded.shape, x.padded.steps)
            return Selected(rows, Mask.first(length, room), x.axis)
    places = gather(x.mask.places(room), [first + iota(room) * (step or 1)])
    return x.picking(select(iota(room) < length, places, -1), length)


def _on_padding(x: Selected, key: Any) -> tuple[Selected, tuple[Any, ...], int | None]:
    """A view of `x`, a key for its padded array, and the axis on which a basic key leaves all its rows."""
    items = _items(key)
    axes = _axes(items, x.ndim)
    place = sum(end <= x.axis for end in axes[1:])
    item = items[place] if place < len(items) else ...
    require(all(_is_integral(other) and not is_padded(other) for other in items if other is not item))
    if is_padded(item):
        require(item.dtype == BOOL and axes[place] + item.axis == x.axis)
        x, flags = aligned([x, item])
        items[place] = Tracer(reshape(flags.unfolded().node & flags.is_real(), flags.padded.shape))
        return x, tuple(items), None
    if type(item) is not slice and item is not ...:
        require(_is_integral(item) and not _is_array(item))
        items[place] = _row(x, item)
        return x, tuple(items), None
    if item is not ... and any(end is not None for end in (item.start, item.stop, item.step)):
        x, items[place] = _sliced(x, item), _ALL
    earlier = items[:place]
    dropped = sum(other is not None and other is not ... and type(other) is not slice for other in earlier)
    return x, tuple(items), x.axis - dropped + sum(other is None for other in earlier)


@rule_for(np.ndarray.__getitem__)
def _get_item(traced: Traced, x: Any, key: Any) -> Any:
    if not is_padded(x):
        return _locate(x, key)[0].read()
    x, items, axis = _on_padding(x, key)
    result = x.padded[items]
    require(isinstance(result, Tracer))
    if axis is None:
        return result
    if result.buffer is not x.buffer:  # index arrays may have moved the axis
        require(result.shape.count(x.mask.room) == 1)
        axis = result.shape.index(x.mask.room)
    return Selected(result, x.mask, axis)


@rule_for(np.ndarray.__setitem__)
def _set_item(traced: Traced, x: Any, key: Any, values: Any) -> None:
    if not is_padded(x):
        require(x.kind is Kind.ARRAY)
        places, _, values = _locate(x, key, values)
        places.write(indexing.fit(as_node(values, x.dtype), places.shape))
        return
    rows, items, axis = _on_padding(x, key)
    if axis is None:
        rows.padded[items] = values
        return
    target = rows.padded[items]
    require(target.buffer is x.buffer)
    target, values = broadcastable([Selected(target, rows.mask, axis), values]).values
    target.write(indexing.fit(as_node(values, x.dtype), target.shape))


@rule_for(("ufunc", "at"))
def _at(traced: Any, a: Any, indices: Any, b: Any, /) -> None:
    (ufunc,) = traced.args
    require(ufunc in (np.add, np.subtract) and not is_padded(a))
    places, key, values = _locate(a, indices, b)
    terms = indexing.fit(as_node(values, result_type(a, values)), places.shape)
    traced(a, key, Tracer(select(places.is_real(), terms, 0)))


@rule_for(np.take, np.ndarray.take)
def _take(traced: Traced, a: Any, indices: Any, axis: Any = None, out: Any = None) -> Any:
    require(out is None and not is_padded(a) and indices.dtype.kind in "iu")
    a = asarray(a)
    require(axis is None or -a.ndim <= axis < a.ndim)
    return a.ravel()[indices] if axis is None else a[(*[_ALL] * (axis % a.ndim), indices)]
