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

from jitgrad.ir.leaves import CONSTANT, IOTA, constant, constant_array, iota
from jitgrad.ir.node import Node, Primitive, Shape, intern


class Walk(NamedTuple):
    """How one base axis is traversed. With no `axis` it stays at `start`."""

    axis: int | None
    start: int = 0
    step: int = 1

    def positions(self, shape: Shape) -> range:
        count = 1 if self.axis is None else shape[self.axis]
        return range(self.start, self.start + count * self.step, self.step)


Window = tuple[Walk, ...]


@functools.lru_cache(maxsize=1024)
def whole(shape: Shape) -> Window:
    """The window that shows an array as it is."""
    return tuple(Walk(None if extent == 1 else axis) for axis, extent in enumerate(shape))


def _canonical(window: Sequence[Walk], shape: Shape) -> Window:
    return tuple(Walk(None, w.start) if w.axis is None or shape[w.axis] == 1 else w for w in window)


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
    corner: tuple[Any, ...] = (*(slice(walk.start, None) for walk in window), ...)
    return as_strided(array[corner], shape, window_strides(array.strides, window, len(shape))[1])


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
    if 0 in shape:
        return constant(np.empty(shape, x.dtype))
    window = _canonical(window, shape)
    while True:
        if shape == x.shape and window == whole(shape):
            return x
        if x.op is VIEW:
            x, window = x.args[0], _canonical(compose(x.attrs, window), shape)
        elif x.op is UPDATE and disjoint(window, shape, x.attrs, x.args[1].shape):
            run: _Run = x.memo
            x = run.base if are_apart(run.bounds, bounds_of(window, shape)) else x.args[0]
        elif x.op is UPDATE and (inner := _within(window, shape, x.attrs, x.args[1].shape)) is not None:
            x, window = x.args[1], inner
        elif x.op in (CONSTANT, IOTA) and window and all(walk.axis is None for walk in window):
            at = tuple(walk.start for walk in window)
            x, window = constant(at[0] if x.op is IOTA else constant_array(x)[at], x.dtype), ()
        else:
            return intern(VIEW, (x,), window, shape, x.dtype)


Bounds = tuple[tuple[int, int], ...]


class _Run(NamedTuple):
    """The last `length` updates of a chain, which write to `base` within `bounds`. It is an update's memo.

    Runs double in length, as in a skip list, so a read passes a long chain of writes in logarithmic time.
    """

    length: int
    base: Node
    bounds: Bounds


def bounds_of(window: Window, shape: Shape) -> Bounds:
    visited = (walk.positions(shape) for walk in window)
    return tuple((min(p[0], p[-1]), max(p[0], p[-1])) for p in visited)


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
        p, q = one.positions(a_shape), other.positions(b_shape)
        if max(p[0], p[-1]) < min(q[0], q[-1]) or max(q[0], q[-1]) < min(p[0], p[-1]):
            return True
        if (p.start - q.start) % math.gcd(p.step, q.step):
            return True
    return False


def _within(read: Window, shape: Shape, written: Window, written_shape: Shape) -> Window | None:
    """`read` as a window on the written values, if it sees nothing else."""
    inner: dict[int, Walk] = {}
    for ours, theirs in zip(read, written, strict=True):
        wanted, there = ours.positions(shape), theirs.positions(written_shape)
        if any(position not in there for position in (*wanted[:2], wanted[-1])):
            return None
        if theirs.axis is not None:
            step = 1 if ours.axis is None else ours.step // theirs.step
            walk = Walk(ours.axis, there.index(ours.start), step)
            if inner.setdefault(theirs.axis, walk) != walk:
                return None
    return tuple(inner.get(axis, Walk(None)) for axis in range(len(written_shape)))


def update(base: Node, values: Node, window: Sequence[Walk]) -> Node:
    """`base` with `values` in place of what `window` shows. The window must not broadcast."""
    if values.size == 0:
        return base
    window = _canonical(window, values.shape)
    if values.size == base.size:
        walks = {w.axis: Walk(axis, w.start, w.step) for axis, w in enumerate(window) if w.axis is not None}
        return view(values, [walks.get(axis, Walk(None)) for axis in range(values.ndim)], base.shape)
    if base.op is UPDATE and base.attrs == window and base.args[1].shape == values.shape:
        base = base.args[0]
    if (fill := uniform_scalar(base)) is not None and fill is uniform_scalar(values):
        return base
    node = intern(UPDATE, (base, values), window, base.shape, base.dtype)
    node.memo = _run_ending_with(base, bounds_of(window, values.shape))
    return node


def reshape(x: Node, shape: Sequence[int]) -> Node:
    """The elements of `x`, in C order, in another shape."""
    shape = tuple(shape)
    if x.op is RESHAPE:
        x = x.args[0]
    if x.size == 0 or not varying_axes(x):
        return view(x, [Walk(None)] * x.ndim, shape)
    long_axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    if [shape[axis] for axis in long_axes] == [extent for extent in x.shape if extent != 1]:
        remaining = iter(long_axes)
        return view(x, [Walk(None if extent == 1 else next(remaining)) for extent in x.shape], shape)
    return intern(RESHAPE, (x,), None, shape, x.dtype)


def base_of(x: Node) -> Node:
    """What `x` is a view of, or `x` itself."""
    return x.args[0] if x.op is VIEW else x


def operands_behind(x: Node) -> tuple[Node, ...]:
    """The operands of the elementwise node that `x` is, or is a view of, each in the shape of `x`."""
    return tuple(view(a, x.attrs, x.shape) for a in x.args[0].args) if x.op is VIEW else x.args


def count_long_axes(shape: Shape) -> int:
    return sum(extent > 1 for extent in shape)


def varying_axes(x: Node) -> set[int]:
    """The axes along which `x` is not a mere broadcast."""
    return {walk.axis for walk in (x.attrs if x.op is VIEW else whole(x.shape)) if walk.axis is not None}


def uniform_scalar(x: Node) -> Node | None:
    """The scalar constant that fills `x`, if there is one."""
    base = x.args[0] if x.op is VIEW else x
    return base if base.op is CONSTANT and not base.shape else None


def uniform_value(x: Node) -> Any:
    """The NumPy scalar that fills `x`, or `None`."""
    scalar = uniform_scalar(x)
    if scalar is None:
        return None
    if scalar.memo is None:
        scalar.memo = constant_array(scalar)[()]
    return scalar.memo


def keep_axes(x: Node, axes: Sequence[int]) -> Node:
    """`x` on these axes, in this order, at position 0 of all others. A permutation transposes."""
    window = [Walk(axes.index(axis) if axis in axes else None) for axis in range(x.ndim)]
    return view(x, window, [x.shape[axis] for axis in axes])


def swap_axes(x: Node, first: int, second: int) -> Node:
    return keep_axes(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def spread(x: Node, axes: Sequence[int], shape: Sequence[int]) -> Node:
    """`x` laid along these axes of `shape`, and broadcast along the others."""
    walks = [Walk(None if extent == 1 else axis) for axis, extent in zip(axes, x.shape, strict=True)]
    return view(x, walks, shape)


def broadcast_to(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else spread(x, range(len(shape) - x.ndim, len(shape)), shape)


def full(shape: Sequence[int], value: Any, dtype: DTypeLike) -> Node:
    return view(constant(value, dtype), (), shape)


def positions(shape: Sequence[int], axis: int) -> Node:
    """Each element's own index along `axis`."""
    return spread(iota(shape[axis]), [axis], shape)


def slab(ndim: int, axis: int, start: int, step: int = 1) -> Window:
    """The window that slices one axis."""
    return tuple(Walk(a, start, step) if a == axis else Walk(a) for a in range(ndim))


def slice_axis(x: Node, axis: int, kept: range) -> Node:
    shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
    return view(x, slab(x.ndim, axis, kept.start, kept.step), shape)


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    length = sum(piece.shape[axis] for piece in pieces)
    joined, start = full((*first.shape[:axis], length, *first.shape[axis + 1 :]), 0, first.dtype), 0
    for piece in pieces:
        joined = update(joined, piece, slab(first.ndim, axis, start))
        start += piece.shape[axis]
    return joined
