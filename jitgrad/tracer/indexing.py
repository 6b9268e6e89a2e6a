"""`x[key]` and `x[key] = values`: basic, integer-array and boolean indexing, with NumPy's errors."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from jitgrad.ir import indexing
from jitgrad.ir.arithmetic import bitwise_or, cast, equal, maximum, minimum, select
from jitgrad.ir.extents import Extent, agree, broadcast_shapes, is_empty, is_one, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant, constant_array, iota
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.reductions import reduce
from jitgrad.ir.routines.sorting import argsort
from jitgrad.ir.selections import are_distinct, is_within
from jitgrad.ir.views import Walk, broadcast_to, positions, reshape, spread
from jitgrad.tracer.array import Kind, Tracer
from jitgrad.tracer.convert import as_node, wrap
from jitgrad.tracer.exactness import check_fits
from jitgrad.tracer.lengths import true_positions
from jitgrad.tracer.registry import implements
from jitgrad.tracer.slices import taken
from jitgrad.tracer.trace import check, current_trace

# A write to few elements of a large array avoids a table of the array's size.
_SMALL_TABLE, _SPARSE, _COMPARED_IN_PAIRS = 1 << 14, 64, 256

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
    "are valid indices"
)


def _out_of_bounds(index: int, axis: int, extent: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")


def checked_index(index: Node, extent: int, axis: int) -> Node:
    """`index` as int64 with negative values wrapped. One out of bounds raises NumPy's `IndexError`."""
    index = cast(index, INDEX)
    if is_empty(index.shape) or is_within(index, extent):
        return index
    low, high = reduce(minimum, index), reduce(maximum, index)
    too_high = high >= extent
    check(
        too_high | (low < -extent),
        lambda found: _out_of_bounds(found, axis, extent),
        select(too_high, high, low),
    )
    trace = current_trace()
    is_never_negative = trace.peek(low) >= 0 if trace.is_constant(low) else trace.flow.known(low >= 0)
    return index if is_never_negative else select(index < 0, index + extent, index)


def _parse(item: Any) -> Any:
    """One part of a key as `None`, `...`, a slice, an int, or a node of integers or booleans."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is Extent:
        return item
    if not isinstance(item, Tracer | bool | np.ndarray) and hasattr(item, "__index__"):
        return operator.index(item)
    if isinstance(item, str | bytes | dict | set):
        raise IndexError(_INVALID)
    node = as_node(item)
    if isinstance(item, list | tuple | range) and node.size == 0:
        return cast(node, INDEX)
    if node.dtype.kind not in "biu":
        raise IndexError(
            "arrays used as indices must be of integer (or boolean) type" if node.shape else _INVALID
        )
    if node.op is CONSTANT and not node.shape and node.dtype != BOOL:
        return int(constant_array(node))
    return node.attrs if node.op is EXTENT and _is_scalar_key(item) else node


def _axes_used(item: Any) -> int:
    if isinstance(item, Node) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not ...)


class Key(NamedTuple):
    """A key, split into a view and the index arrays that then pick from it."""

    view: Tracer
    picks: dict[int, Node]  # by axis of the view; a mask covers as many axes as it has
    adjacent: bool  # whether the picked axes stay in place, rather than going first
    is_element: bool

    @property
    def start(self) -> int:
        """Where the result has the axes of the index arrays."""
        return min(self.picks) if self.adjacent else 0

    def indices(self) -> dict[int, Node]:
        """`picks`, with the positions of a mask's true elements in its place."""
        found: dict[int, Node] = {}
        for axis, pick in self.picks.items():
            found.update(enumerate(true_positions(pick) if pick.dtype == BOOL else [pick], axis))
        return found

    def coordinates(self) -> list[Node]:
        """For each axis of the view, the position that each selected element has on it."""
        picks = self.indices()
        try:
            picked = broadcast_shapes(*(pick.shape for pick in picks.values()))
        except ValueError:
            shapes = " ".join(str(pick.shape) for pick in picks.values())
            raise IndexError(
                f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
            ) from None
        extents = self.view.shape
        carried = [axis for axis in range(len(extents)) if axis not in picks]
        start = self.start
        shape = (*(extents[a] for a in carried[:start]), *picked, *(extents[a] for a in carried[start:]))
        found = {
            axis: spread(broadcast_to(pick, picked), range(start, start + len(picked)), shape)
            for axis, pick in picks.items()
        }
        for place, axis in enumerate(carried):
            found[axis] = positions(shape, place if place < start else place + len(picked))
        return [found[axis] for axis in range(len(extents))]


def parse_key(x: Tracer, key: Any) -> Key:
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    used, ellipses = sum(map(_axes_used, items)), sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > x.ndim:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, but {used} were indexed"
        )
    advanced = [place for place, item in enumerate(items) if isinstance(item, Node | int)]
    window: list[Walk] = []
    shape: list[int] = []
    picks: dict[int, Node] = {}
    offsets: list[tuple[int, Node]] = []
    is_basic = _is_scalar_key(key) and all(_is_one_index(x) for x in items if isinstance(x, Node))

    def keep(count: int) -> None:
        for _ in range(count):
            window.append(Walk(len(shape)))
            shape.append(x.shape[len(window) - 1])

    for item in items if ellipses else [*items, ...]:
        axis = len(window)
        if item is None:
            shape.append(1)
        elif item is ...:
            keep(x.ndim - used)
        elif isinstance(item, slice):
            start, length, step = taken(item, x.shape[axis])
            offsets += [(axis, start)] if isinstance(start, Node) else []
            window.append(Walk(len(shape), 0 if isinstance(start, Node) else start, step))
            shape.append(length)
        elif isinstance(item, int):
            if not -x.shape[axis] <= item < x.shape[axis]:
                raise _out_of_bounds(item, axis, x.shape[axis])
            window.append(Walk(None, item + x.shape[axis] if item < 0 else item))
        elif is_basic:
            offsets.append((axis, checked_index(item, x.shape[axis], axis)))
            window.append(Walk(None))
        elif item.dtype != BOOL:
            picks[len(shape)] = checked_index(item, x.shape[axis], axis)
            keep(1)
        elif item.shape:
            _require_mask_shape(item.shape, x.shape, axis)
            picks[len(shape)] = item
            keep(item.ndim)
        else:
            picks[len(shape)] = reshape(item, (1,))
            shape.append(1)
    adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    return Key(x.windowed(window, shape, offsets), picks, adjacent, not ellipses and not shape)


def _require_mask_shape(mask: Shape, shape: Shape, first: int) -> None:
    for axis, extent in enumerate(mask, first):
        if not agree(extent, shape[axis]):
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is {shape[axis]} "
                f"but size of corresponding boolean axis is {extent}"
            )


def locate(x: Tracer, key: Any) -> tuple[Tracer, list[Node]]:
    """A view of `x`, and the checked indices with which `gather` on that view gives `x[key]`."""
    parsed = parse_key(x, key)
    view = parsed.view
    if parsed.picks:
        return view, parsed.coordinates()
    return view, [positions(view.shape, axis) for axis in range(view.ndim)]


@implements(np.ndarray.__getitem__)
def get_item(x: Tracer, key: Any) -> Any:
    if x.weak:
        raise TypeError(f"'{x.type_name}' object is not subscriptable")
    parsed = parse_key(x, key)
    view = parsed.view
    if not parsed.picks:
        return wrap(view.node) if parsed.is_element else view
    return wrap(gather(view.node, parsed.coordinates()))


def _is_one_index(index: Node) -> bool:
    return not index.shape and index.dtype != BOOL


def _is_scalar_key(key: Any) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return all(item.kind is not Kind.ARRAY for item in items if isinstance(item, Tracer))


def _put_few(base: Node, coordinates: list[Node], values: Node) -> Node:
    """`put` at a cost that does not grow with `base`. Writes that would be overwritten go out of range."""
    count = values.size
    first, *others = flat = [reshape(broadcast_to(x, values.shape), (count,)) for x in coordinates]
    keys, order = first, iota(count)
    for index, extent in zip(others, base.shape[1:], strict=True):
        keys = keys * extent + index
    if values.moves or typical(count) <= _COMPARED_IN_PAIRS:
        later = spread(order, [0], (count, count)) < spread(order, [1], (count, count))
        same = equal(spread(keys, [0], later.shape), spread(keys, [1], later.shape))
        is_overwritten = reduce(bitwise_or, later & same, [1])
    else:
        order = argsort(keys)
        keys, (first, *others) = gather(keys, [order]), (gather(x, [order]) for x in flat)
        is_overwritten = equal(keys + 1, gather(keys + 1, [iota(count) + 1]))  # zero past the end
        values = gather(reshape(values, (count,)), [order])
    return indexing.put(base, reshape(values, (count,)), [select(is_overwritten, -1, first), *others])


def put(base: Node, coordinates: list[Node], values: Node) -> Node:
    """`base` with `values` at `coordinates`, which are in range. The last write to a place wins."""
    if is_empty(values.shape):
        return base
    is_repeated = bool(current_trace().flow.loops)  # so that even a small table is too much to pass over
    is_few = typical(base.size) > max(0 if is_repeated else _SMALL_TABLE, _SPARSE * typical(values.size))
    if values.moves:  # a ragged row that is padded beyond the size of `base` is mostly padding
        is_ragged = any(x.op is indexing.GATHER for x in ordered([constant(values.size)]))
        is_few = is_ragged and typical(values.size) > typical(base.size)
    if is_few and coordinates:
        return _put_few(base, coordinates, values)
    order = reshape(iota(values.size), values.shape)
    winner = scatter(maximum, order, coordinates, base.shape)
    written = winner >= 0
    return select(written, gather(reshape(values, (values.size,)), [select(written, winner, 0)]), base)


def fit(values: Node, shape: Shape) -> Node:
    """`values` broadcast as an assignment does, which also drops leading axes of length one."""
    surplus = max(values.ndim - len(shape), 0)
    kept = values.shape[surplus:]
    if any(extent != 1 for extent in values.shape[:surplus]) or any(
        not is_one(extent) and not agree(extent, wanted)
        for extent, wanted in zip(kept[::-1], shape[::-1], strict=False)
    ):
        given, wanted = (str(x).replace(" ", "") for x in (values.shape, shape))
        raise ValueError(f"could not broadcast input array from shape {given} into shape {wanted}")
    return broadcast_to(reshape(values, kept), shape)


def _check_scalar(value: Tracer | np.generic, dtype: np.dtype[Any], is_basic: bool) -> None:
    """NumPy casts an array without a look at its values, but converts most scalars as Python would."""
    kind = value.kind if isinstance(value, Tracer) else Kind.SCALAR
    if value.dtype.kind == "c":
        if kind is Kind.PYTHON and dtype.kind in "iuf":
            raise TypeError("must be real number, not complex")
    elif kind is Kind.PYTHON or (kind is Kind.SCALAR and is_basic and dtype.kind == "i"):
        check_fits(as_node(value), dtype)


@implements(np.ndarray.__setitem__)
def set_item(x: Tracer, key: Any, values: Any) -> None:
    if x.kind is not Kind.ARRAY:
        raise TypeError(f"'{x.type_name}' object does not support item assignment")
    parsed = parse_key(x, key)
    if isinstance(values, Tracer | np.generic) and not values.shape:
        _check_scalar(values, x.dtype, is_basic=not parsed.picks)
    view, new = parsed.view, as_node(values, x.dtype)
    if not parsed.picks:
        if parsed.is_element and new.size != 1:
            raise ValueError("setting an array element with a sequence.")
        view.write(fit(new, view.shape))
        return
    (axis, mask), *others = parsed.picks.items()
    trailing = view.shape[axis + mask.ndim :]
    if not others and mask.dtype == BOOL and parsed.adjacent and new.ndim <= len(trailing):
        # Every selected place gets the same values, so their number does not matter.
        chosen = spread(mask, range(axis, axis + mask.ndim), view.shape)
        view.write(select(chosen, fit(new, trailing), view.node))
        return
    coordinates = parsed.coordinates()
    new = fit(new, coordinates[0].shape)
    is_once = are_distinct(list(parsed.indices().values()))
    view.write(indexing.put(view.node, new, coordinates) if is_once else put(view.node, coordinates, new))
