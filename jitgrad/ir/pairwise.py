"""Products as trees of neighbouring pairs, so that each partial product is that of a run of the elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitgrad.ir.extents import Extent, most
from jitgrad.ir.node import Node
from jitgrad.ir.views import concatenate, full, keep_axes, reshape, slab, slice_axis, spread, update


def product(x: Node, axes: Sequence[int]) -> Node:
    rows = _lined_up(x, axes)
    while rows.shape[-1] > 1:
        rows = _paired(rows)
    return reshape(rows, rows.shape[:-1])


def product_of_others(x: Node, axes: Sequence[int]) -> Node:
    """For each element, the product of the rest along `axes`. No division, so zeros do no harm."""
    order = _folded_last(x, axes)
    found = _of_others(_lined_up(x, axes))
    found = slice_axis(found, found.ndim - 1, slice(math.prod(x.shape[axis] for axis in axes)))
    return spread(reshape(found, [x.shape[axis] for axis in order]), order, x.shape)


def _folded_last(x: Node, axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(x.ndim) if axis not in axes), *axes]


def _lined_up(x: Node, axes: Sequence[int]) -> Node:
    moved, kept = keep_axes(x, _folded_last(x, axes)), x.ndim - len(axes)
    rows = reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))
    if type(rows.shape[-1]) is not Extent:
        return rows
    ones = full((*rows.shape[:-1], most(rows.shape[-1])), 1, x.dtype)  # the tree has a fixed depth
    return update(ones, rows, slab(rows.ndim, kept, 0))


def _parts(x: Node) -> list[Node]:
    """Along the last axis: the first of each pair, the second, and any element that is left over."""
    last, length = x.ndim - 1, int(x.shape[-1])
    paired = length - length % 2
    return [
        slice_axis(x, last, part) for part in (slice(0, paired, 2), slice(1, None, 2), slice(paired, None))
    ]


def _paired(x: Node) -> Node:
    first, second, odd = _parts(x)
    return concatenate([first * second, odd], x.ndim - 1)


def _of_others(x: Node) -> Node:
    if x.shape[-1] == 1:
        return full(x.shape, 1, x.dtype)
    (first, second, _), outside, last = _parts(x), _of_others(_paired(x)), x.ndim - 1
    of_pairs = slice_axis(outside, last, slice(first.shape[-1]))
    of_odd = slice_axis(outside, last, slice(first.shape[-1], outside.shape[-1]))
    found = update(
        full(x.shape, 0, x.dtype), concatenate([of_pairs * second, of_odd], last), slab(x.ndim, last, 0, 2)
    )
    return update(found, of_pairs * first, slab(x.ndim, last, 1, 2))
