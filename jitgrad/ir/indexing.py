"""Primitives that address elements by computed indices: `gather`, `scatter` and `put`.

All take one int64 index array for each axis of the indexed array, all of one shape. An axis that is
merely carried along is indexed by `positions`, which costs nothing. None wraps negative indices
or raises: out of range, a gather reads zero and the others drop the value. Capture adds the checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import broadcast_shapes, is_empty, same
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.node import Node, Primitive, Shape, intern
from jitgrad.ir.reductions import identity, reduce
from jitgrad.ir.views import VIEW, Walk, base_of, broadcast_to, full, keep_axes, spread, varying_axes


def _in_range(indices: Sequence[Any], shape: Shape) -> Any:
    return np.all([(index >= 0) & (index < int(n)) for index, n in zip(indices, shape, strict=True)], axis=0)


def _gather(node: Node, x: Any, *indices: Any) -> Any:
    inside = _in_range(indices, x.shape)
    return np.where(inside, x[tuple(np.where(inside, index, 0) for index in indices)], x.dtype.type(0))


def _scatter(node: Node, values: Any, *indices: Any) -> Any:
    inside = _in_range(indices, node.shape)
    table = np.full(node.shape, identity(node.attrs, node.dtype))
    node.attrs.reference.at(table, tuple(index[inside] for index in indices), values[inside])
    return table


GATHER = Primitive("gather", _gather, lambda node, x, *indices: gather(x, indices))
SCATTER = Primitive(
    "scatter", _scatter, lambda node, x, *indices: scatter(node.attrs, x, indices, node.shape)
)


def _put(node: Node, base: Any, values: Any, *indices: Any) -> Any:
    inside, result = _in_range(indices, node.shape), np.array(base)
    result[tuple(index[inside] for index in indices)] = values[inside]
    return result


PUT = Primitive("put", _put, lambda node, base, values, *indices: put(base, values, indices))


def put(base: Node, values: Node, indices: Sequence[Node]) -> Node:
    """`base` with each of `values` in the place that it indexes. No two may index the same place.

    If nothing needs `base` afterwards, this costs no more than `values` does: it is done in place.
    """
    if is_empty((*values.shape, *base.shape)):
        return base
    if not indices:
        return values
    args = (base, values, *(broadcast_to(index, values.shape) for index in indices))
    return intern(PUT, args, None, base.shape, base.dtype)


def gather(x: Node, indices: Sequence[Node]) -> Node:
    """`result[i] = x[indices[0][i], indices[1][i], ...]`, with the indices broadcast together."""
    if not indices:
        return x
    shape = broadcast_shapes(*(index.shape for index in indices))
    if is_empty((*x.shape, *shape)):
        return full(shape, 0, x.dtype)
    indices = [broadcast_to(index, shape) for index in indices]
    axes = sorted(set().union(*map(varying_axes, indices)))
    if len(axes) < len(shape):
        return spread(gather(x, [keep_axes(index, axes) for index in indices]), axes, shape)
    return intern(GATHER, (x, *indices), None, shape, x.dtype)


def scatter(combine: Elementwise, values: Node, indices: Sequence[Node], shape: Sequence[int]) -> Node:
    """An array of `combine`'s identity, with each of `values` combined into the place it indexes."""
    shape = tuple(shape)
    if is_empty((*values.shape, *shape)):
        return full(shape, identity(combine, values.dtype), values.dtype)
    if not indices:
        return reduce(combine, values)
    args = (values, *(broadcast_to(index, values.shape) for index in indices))
    return intern(SCATTER, args, combine, shape, values.dtype)


def carried_axis(index: Node, extent: int) -> int | None:
    """The axis whose `positions` this index is, if they cover an indexed axis of this extent."""
    if base_of(index).op is not IOTA:
        return None
    (walk,) = index.attrs if index.op is VIEW else (Walk(0),)
    if walk.axis is None or not same((walk, index.shape[walk.axis]), (Walk(walk.axis), extent)):
        return None
    return walk.axis
