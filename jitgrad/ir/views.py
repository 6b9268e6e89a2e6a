"""Primitives that move elements without computing: `view`, `update` and `reshape`.

A `Window` has one `Walk` for each axis of a base array. It sends position `i` of another array to
the base position whose coordinate on that axis is `start + step * i[axis]`. Slices, flips,
transposes, broadcasts, diagonals and single elements are all windows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from jitgrad.ir.extents import Extent, at_most, is_empty, is_multiple, is_one, least, most, moves, same
from jitgrad.ir.leaves import CONSTANT, IOTA, constant, constant_array, iota
from jitgrad.ir.node import Node, Primitive, Shape, intern


class Walk(NamedTuple):
    """How one base axis is traversed. With no `axis` it stays at `start`."""

    axis: int | None
    start: int = 0
    step: int = 1

    def count(self, shape: Shape) -> int:
        return 1 if self.axis is None else shape[self.axis]

    def ends(self, shape: Shape) -> tuple[int, int]:
        """The lowest and the highest position that it visits."""
        last = self.start + (self.count(shape) - 1) * self.step
        return (self.start, last) if self.step > 0 else (last, self.start)


Window = tuple[Walk, ...]


@functools.lru_cache(maxsize=1024)
def whole(shape: Shape) -> Window:
    """The window that shows an array as it is."""
    return tuple(Walk(None if is_one(extent) else axis) for axis, extent in enumerate(shape))


def _canonical(window: Sequence[Walk], shape: Shape) -> Window:
    for w in window:
        if not is_one(w.step) if w.axis is None else is_one(shape[w.axis]):
            return tuple(Walk(None, x.start) if is_one(x.count(shape)) else x for x in window)
    return tuple(window)


def compose(first: Window, then: Window) -> Window:
    """The one window that equals looking through `first`, and at the result through `then`."""
    return tuple(
        w
        if w.axis is None
        else Walk(then[w.axis].axis, w.start + w.step * then[w.axis].start, w.step * then[w.axis].step)
        for w in first
    )


def window_strides(strides: Sequence[int], window: Window, ndim: int) -> tuple[int, tuple[int, ...]]:
    """The offset and strides of a window on memory with these strides."""
    steps = [0] * ndim
    for stride, walk in zip(strides, window, strict=True):
        if walk.axis is not None:
            steps[walk.axis] += stride * walk.step
    return sum(stride * walk.start for stride, walk in zip(strides, window, strict=True)), tuple(steps)


def _look(array: NDArray[Any], window: Window, shape: Shape) -> NDArray[Any]:
    window = tuple(walk._replace(start=int(walk.start)) for walk in window)
    corner: tuple[Any, ...] = (*(slice(walk.start, None) for walk in window), ...)
    return as_strided(
        array[corner], tuple(map(int, shape)), window_strides(array.strides, window, len(shape))[1]
    )


def _overwrite(node: Node, base: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    result = np.array(base)
    _look(result, node.attrs, values.shape)[...] = values
    return result


VIEW = Primitive(
    "view", lambda node, x: _look(x, node.attrs, node.shape), lambda node, x: view(x, node.attrs, node.shape)
)
UPDATE = Primitive("update", _overwrite, lambda node, base, values: update(base, values, node.attrs))
RESHAPE = Primitive("reshape", lambda node, x: x.reshape(node.shape), lambda node, x: reshape(x, node.shape))


def view(x: Node, window: Sequence[Walk], shape: Sequence[int]) -> Node:
    """The array of this shape that `window` shows of `x`. Axes that no walk follows are broadcast."""
    shape = tuple(shape)
    if is_empty(shape):
        return intern(CONSTANT, (), b"", shape, x.dtype)
    if not window and x.op is not VIEW and x.op is not UPDATE:  # a scalar's broadcast, as many are
        return intern(VIEW, (x,), (), shape, x.dtype) if shape else x
    window = _canonical(window, shape)
    while True:
        if len(shape) == len(window) and same(shape, x.shape) and same(window, whole(shape)):
            return x
        if x.op is VIEW:
            x, window = x.args[0], _canonical(compose(x.attrs, window), shape)
        elif x.op is UPDATE and disjoint(window, shape, x.attrs, x.args[1].shape):
            run: _Run = x.memo
            x = run.base if are_apart(run.bounds, bounds_of(window, shape)) else x.args[0]
        elif x.op is UPDATE and (inner := _within(window, shape, x.attrs, x.args[1].shape)) is not None:
            x, window = x.args[1], inner
        elif x.op is IOTA and window[0].axis is None:
            x, window = constant(window[0].start, x.dtype), ()
        elif (
            x.op is CONSTANT
            and window
            and all(w.axis is None and type(w.start) is not Extent for w in window)
        ):
            x, window = constant(constant_array(x)[tuple(walk.start for walk in window)], x.dtype), ()
        else:
            return _in_place(intern(VIEW, (x,), window, shape, x.dtype))


def _in_place(node: Node) -> Node:
    """A window of fixed shape on an array of fixed shape may still start at a place that moves."""
    for walk in node.attrs if node.op in (VIEW, UPDATE) and not node.moves else ():
        if type(walk.start) is Extent and moves(walk.start):
            return walk.start.newest.scope.admit(node)
    return node


Bounds = tuple[tuple[int, int], ...]


class _Run(NamedTuple):
    """The last `length` updates of a chain, which write to `base` within `bounds`. It is an update's memo.

    Runs double in length, as in a skip list, so a read passes a long chain of writes in logarithmic time.
    """

    length: int
    base: Node
    bounds: Bounds


def bounds_of(window: Window, shape: Shape) -> Bounds:
    return tuple((least(low), most(high)) for low, high in (walk.ends(shape) for walk in window))


def are_apart(a: Bounds, b: Bounds) -> bool:
    return any(one[1] < other[0] or other[1] < one[0] for one, other in zip(a, b, strict=True))


def hull(a: Bounds, b: Bounds) -> Bounds:
    return tuple((min(one + other), max(one + other)) for one, other in zip(a, b, strict=True))


def _run_ending_with(base: Node, bounds: Bounds) -> _Run:
    last = base.memo if base.op is UPDATE else None
    before = last.base.memo if last and last.base.op is UPDATE else None
    if last is None or before is None or last.length != before.length:
        return _Run(1, base, bounds)
    return _Run(2 * last.length + 1, before.base, hull(hull(bounds, last.bounds), before.bounds))


def disjoint(a: Window, a_shape: Shape, b: Window, b_shape: Shape) -> bool:
    for one, other in zip(a, b, strict=True):
        p, q = one.ends(a_shape), other.ends(b_shape)
        if at_most(p[1] + 1, q[0]) or at_most(q[1] + 1, p[0]):
            return True
        if type(gap := one.start - other.start) is not Extent and gap % math.gcd(one.step, other.step):
            return True
    return False


def _within(read: Window, shape: Shape, written: Window, written_shape: Shape) -> Window | None:
    """`read` as a window on the written values, if it sees nothing else."""
    inner: dict[int, Walk] = {}
    for ours, theirs in zip(read, written, strict=True):
        (low, high), (first, last) = ours.ends(shape), theirs.ends(written_shape)
        distances = ours.start - theirs.start, 0 if ours.axis is None else ours.step
        if not (
            at_most(first, low)
            and at_most(high, last)
            and all(is_multiple(x, theirs.step) for x in distances)
        ):
            return None
        if theirs.axis is not None:
            step = 1 if ours.axis is None else ours.step // theirs.step
            walk = Walk(ours.axis, distances[0] // theirs.step, step)
            if not same(inner.setdefault(theirs.axis, walk), walk):
                return None
    return tuple(inner.get(axis, Walk(None)) for axis in range(len(written_shape)))


def update(base: Node, values: Node, window: Sequence[Walk]) -> Node:
    """`base` with `values` in place of what `window` shows. The window must not broadcast."""
    if is_empty(values.shape):
        return base
    window = _canonical(window, values.shape)
    if same(values.size, base.size):
        walks = {w.axis: Walk(axis, w.start, w.step) for axis, w in enumerate(window) if w.axis is not None}
        return view(values, [walks.get(axis, Walk(None)) for axis in range(values.ndim)], base.shape)
    if base.op is UPDATE and same((base.attrs, base.args[1].shape), (window, values.shape)):
        base = base.args[0]
    if (fill := uniform_scalar(base)) is not None and fill is uniform_scalar(values):
        return base
    node = _in_place(intern(UPDATE, (base, values), window, base.shape, base.dtype))
    if node.op is UPDATE and node.memo is None:
        node.memo = _run_ending_with(base, bounds_of(window, values.shape))
    return node


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """The elements of `x`, in C order, in another shape."""
    shape = tuple(shape)
    if x.op is RESHAPE:
        x = x.args[0]
    if is_empty(x.shape) or not varying_axes(x):
        return view(x, [Walk(None)] * x.ndim, shape)
    long_axes = [axis for axis, extent in enumerate(shape) if not is_one(extent)]
    if same(tuple(shape[axis] for axis in long_axes), tuple(n for n in x.shape if not is_one(n))):
        remaining = iter(long_axes)
        return view(x, [Walk(None if is_one(extent) else next(remaining)) for extent in x.shape], shape)
    return intern(RESHAPE, (x,), None, shape, x.dtype)


def base_of(x: Node) -> Node:
    """What `x` is a view of, or `x` itself."""
    return x.args[0] if x.op is VIEW else x


def operands_behind(x: Node) -> tuple[Node, ...]:
    """The operands of the elementwise node that `x` is, or is a view of, each in the shape of `x`."""
    return tuple(view(a, x.attrs, x.shape) for a in x.args[0].args) if x.op is VIEW else x.args


@functools.lru_cache(maxsize=1024)
def count_long_axes(shape: Shape) -> int:
    return sum(type(extent) is Extent or extent > 1 for extent in shape)


def varying_axes(x: Node) -> frozenset[int]:
    """The axes along which `x` is not a mere broadcast."""
    if x.op is not VIEW:
        return _long_axes(x.shape)
    if x.memo is None:
        x.memo = frozenset(walk.axis for walk in x.attrs if walk.axis is not None)
    return x.memo


@functools.lru_cache(maxsize=1024)
def _long_axes(shape: Shape) -> frozenset[int]:
    return frozenset(walk.axis for walk in whole(shape) if walk.axis is not None)


def uniform_scalar(x: Node) -> Node | None:
    """The scalar constant that fills `x`, if there is one."""
    base = x.args[0] if x.op is VIEW else x
    return base if base.op is CONSTANT and not base.shape else None


def uniform_value(x: Node) -> Any:
    """The NumPy scalar that fills `x`, or `None`."""
    scalar = x.args[0] if x.op is VIEW else x
    if scalar.op is not CONSTANT or scalar.shape:
        return None
    if scalar.memo is None:
        scalar.memo = constant_array(scalar)[()]
    return scalar.memo


def keep_axes(x: Node, axes: Sequence[int]) -> Node:
    """`x` on these axes, in this order, at position 0 of all others. A permutation transposes."""
    return view(x, _keeping(len(x.shape), *axes), [*map(x.shape.__getitem__, axes)])


@functools.lru_cache(maxsize=1024)
def _keeping(ndim: int, *axes: int) -> Window:
    return tuple(Walk(axes.index(axis) if axis in axes else None) for axis in range(ndim))


def swap_axes(x: Node, first: int, second: int) -> Node:
    return keep_axes(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def spread(x: Node, axes: Sequence[int], shape: Sequence[int]) -> Node:
    """`x` laid along these axes of `shape`, and broadcast along the others."""
    return view(x, _spreading(x.shape, *axes), shape)


@functools.lru_cache(maxsize=1024)
def _spreading(shape: Shape, *axes: int) -> Window:
    return tuple(Walk(None if is_one(extent) else axis) for axis, extent in zip(axes, shape, strict=True))


def broadcast_to(x: Node, shape: Shape) -> Node:
    if same(x.shape, shape):
        return x
    return spread(x, range(len(shape) - x.ndim, len(shape)), shape) if x.shape else view(x, (), shape)


def full(shape: Sequence[int], value: Any, dtype: DTypeLike) -> Node:
    return view(constant(value, dtype), (), shape)


def positions(shape: Sequence[int], axis: int) -> Node:
    """Each element's own index along `axis`."""
    return spread(iota(shape[axis]), [axis], shape)


def slab(ndim: int, axis: int, start: int, step: int = 1) -> Window:
    """The window that slices one axis."""
    return tuple(Walk(a, start, step) if a == axis else Walk(a) for a in range(ndim))


def narrow(x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
    """`count` positions of one axis."""
    return view(x, slab(x.ndim, axis, start, step), (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def count_steps(span: int, step: int) -> int:
    """How many positions, `step` apart, a stretch of this length holds."""
    return max((span + abs(step) - 1) // abs(step), 0)


def positions_in(kept: slice, extent: int) -> tuple[int, int, int]:
    """The first of the positions that a slice takes, their number, and their step."""
    step = 1 if kept.step is None else kept.step
    shift = int(step < 0)  # ends are counted between elements

    def clipped(end: int | None, default: int) -> int:
        if end is None:
            return default
        return max(end + extent + shift, 0) if end < 0 else min(end + shift, extent)

    low, high = map(clipped, (kept.stop, kept.start) if shift else (kept.start, kept.stop), (0, extent))
    count = count_steps(high - low, step)
    return 0 if is_empty([count]) else high - 1 if shift else low, count, step


def slice_axis(x: Node, axis: int, kept: slice) -> Node:
    return narrow(x, axis, *positions_in(kept, x.shape[axis]))


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    length = sum(piece.shape[axis] for piece in pieces)
    joined, start = full((*first.shape[:axis], length, *first.shape[axis + 1 :]), 0, first.dtype), 0
    for piece in pieces:
        joined = update(joined, piece, slab(first.ndim, axis, start))
        start += piece.shape[axis]
    return joined
