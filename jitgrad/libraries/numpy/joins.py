"""Functions that copy elements into a new arrangement: joins, rolls and repeats."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir import selections, views
from jitgrad.ir.extents import Extent, is_empty
from jitgrad.ir.indexing import gather
from jitgrad.ir.node import Node
from jitgrad.libraries.numpy.common import (
    along,
    axis_of,
    blank,
    counting,
    deliver,
    flat_or_axis,
    with_extent,
)
from jitgrad.tracer import (
    Tracer,
    as_node,
    asarray,
    concrete,
    implements,
    is_traced,
    result_type,
    sized,
)
from jitgrad.tracer.convert import promotion_type
from jitgrad.tracer.layouts import as_shape

# Beyond this many slices, one gather makes a smaller and faster kernel.
_MOST_SLICES = 8


def _joined_dtype(arrays: list[Any], dtype: Any, out: Any, casting: Any) -> Any:
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    dtype = np.dtype(dtype or (result_type(*arrays) if out is None else out.dtype))
    for given in {asarray(a).dtype for a in arrays if isinstance(a, Tracer) and not a.weak}:
        if not np.can_cast(given, dtype, casting):
            raise TypeError(f"Cannot cast array data from {given!r} to {dtype!r} by the rule {casting!r}")
    return dtype


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = list(arrays)
    pieces = [asarray(a) if axis is not None else np.ravel(asarray(a)) for a in arrays]
    if not pieces:
        raise ValueError("there is nothing to concatenate: the sequence is empty")
    if any(not piece.ndim for piece in pieces):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    first = pieces[0]
    axis = axis_of(0 if axis is None else axis, first.ndim)
    for place, piece in enumerate(pieces):
        sizes = zip(piece.shape, first.shape, strict=False)
        if piece.ndim != first.ndim or any(a != axis and m != n for a, (m, n) in enumerate(sizes)):
            raise ValueError(
                "all the input array dimensions except for the concatenation axis must match exactly, but "
                f"the array at index 0 has shape {first.shape} and the one at index {place} has {piece.shape}"
            )
    typed = [a if isinstance(promotion_type(a), type) else x for a, x in zip(arrays, pieces, strict=True)]
    dtype = _joined_dtype(typed, dtype, out, casting)  # Python's numbers stay weak
    nodes = [as_node(piece, dtype) for piece in pieces]
    if any(x.moves for x in nodes) and (rows := selections.joined(nodes, axis)) is not None:
        return deliver(Tracer(Tracer(rows[0])[along(first.ndim, axis, Tracer(rows[1]))].node), out)
    return deliver(Tracer(views.concatenate(nodes, axis)), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = [asarray(a) for a in arrays]
    if not pieces:
        raise ValueError("there is nothing to stack: the sequence is empty")
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError("only arrays of one shape can be stacked")
    key = along(pieces[0].ndim + 1, axis, None)
    return concatenate([piece[key] for piece in pieces], axis, out, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    pieces = [np.atleast_1d(asarray(a)) for a in tup]
    return concatenate(pieces, int(bool(pieces) and pieces[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate([np.atleast_2d(asarray(a)) for a in tup], dtype=dtype, casting=casting)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([a if a.ndim > 1 else a.reshaped((-1, 1)) for a in map(asarray, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([asarray(arr), asarray(values)], axis)


def _block_leaves(blocks: Any, depth: int = 0) -> list[tuple[int, Any]]:
    if isinstance(blocks, tuple):
        raise TypeError("nest the blocks in lists, since a tuple is ambiguous here")
    if not isinstance(blocks, list):
        return [(depth, asarray(blocks))]
    if not blocks:
        raise ValueError("a list of blocks cannot be empty")
    return [leaf for item in blocks for leaf in _block_leaves(item, depth + 1)]


@implements(np.block)
def block(arrays: Any) -> Any:
    depths, leaves = zip(*_block_leaves(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"List depths are mismatched: blocks lie at depths {sorted(set(depths))}")
    ndim = max(depths[0], *(leaf.ndim for leaf in leaves))

    def assemble(blocks: Any, levels: int) -> Any:
        if levels:
            return concatenate([assemble(item, levels - 1) for item in blocks], -levels)
        leaf = asarray(blocks)
        return leaf.reshaped((*[1] * (ndim - leaf.ndim), *leaf.shape))

    return assemble(arrays, depths[0]).copy()


def _stepped(key: slice) -> Any:
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if np.iscomplexobj(step):
        return np.linspace(asarray(start), key.stop, int(abs(step)))
    return np.arange(start, key.stop, step, like=counting(0))


@implements(type(np.mgrid).__getitem__)
def grid_key(grid: Any, key: Any) -> Any:
    """`np.mgrid[...]` and `np.ogrid[...]`. NumPy's source would pin the ends of a window that moves."""
    if isinstance(key, slice):
        return _stepped(key)
    steps = [_stepped(item) for item in key]
    dtype = result_type(*steps)
    axes = np.meshgrid(*(x.astype(dtype) for x in steps), indexing="ij", sparse=grid.sparse)
    return axes if grid.sparse else stack(axes)


def picked(x: Node, index: Node, axis: int) -> Node:
    """`take` for indices that are known to be in range."""
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    indices = [
        views.positions(shape, a if a < axis else a + index.ndim - 1) for a in range(x.ndim) if a != axis
    ]
    indices.insert(axis, views.spread(index, range(axis, axis + index.ndim), shape))
    return gather(x, indices)


def rows_at(table: Any, index: Any) -> Any:
    """`table[index]`, for indices that are in range."""
    return Tracer(picked(as_node(table), as_node(index), 0))


def rearranged(a: Any, sources: NDArray[Any], axis: int) -> Any:
    """`take` for a plain vector of indices in range, as a few slices where it has a few even runs."""
    x, steps, start = as_node(a), np.diff(sources), 0
    pieces: list[Node] = []
    while start < len(sources) and len(pieces) < _MOST_SLICES:
        step = int(steps[start]) if start < len(steps) else 0
        count = 1 + int(np.argmax(np.append(steps[start:] != step, True)))
        walk = views.Walk(axis if step else None, int(sources[start]), step or 1)
        window = [walk if a == axis else views.Walk(a) for a in range(x.ndim)]
        pieces.append(views.view(x, window, with_extent(x.shape, axis, count)))
        start += count
    if pieces and start == len(sources):
        return Tracer(views.concatenate(pieces, axis))
    return Tracer(picked(x, as_node(sources, np.int64), axis))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = asarray(a)
    if axis is None:
        return roll(a.reshaped((-1,)), shift, 0).reshaped(a.shape)
    shifts, axes = (list(x) if np.ndim(x) else [x] for x in (asarray(shift), concrete(axis)))
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    result = a.copy()
    for k in range(count):
        steps, axis = shifts[k % len(shifts)], axis_of(axes[k % len(axes)], a.ndim)
        length = 1 if is_empty([a.shape[axis]]) else a.shape[axis]
        if is_traced(shift):
            sources = (counting(a.shape[axis]) - steps.astype(int)) % length
            result = Tracer(picked(result.node, sources.node, axis))
        else:
            cut = -int(steps) if abs(int(steps)) <= length else -int(steps) % length
            halves = (result[along(a.ndim, axis, part)] for part in (slice(cut, None), slice(cut)))
            result = concatenate(halves, axis)
    return result


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_axis(a, axis)
    if type(count := sized(repeats)) is not Extent:
        counts = np.asarray(count)
        if counts.size != 1 or counts.dtype.kind not in "iu" or counts.item() < 0:
            return rearranged(a, np.repeat(np.arange(a.shape[axis]), counts), axis)
        count = counts.item()
    before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
    copies = np.broadcast_to(a[along(a.ndim + 1, axis + 1, None)], (*before, count, *after))
    return Tracer(views.reshape(as_node(copies), (*before[:-1], before[-1] * count, *after)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    x, counts = as_node(A), list(as_shape(sized(reps)))
    if any(count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    ndim = max(x.ndim, len(counts))
    pairs = list(zip([1] * (ndim - len(counts)) + counts, (1,) * (ndim - x.ndim) + x.shape, strict=True))
    axes = range(2 * (ndim - x.ndim) + 1, 2 * ndim, 2)
    copies = views.spread(x, axes, [extent for pair in pairs for extent in pair])
    return Tracer(views.reshape(copies, [count * extent for count, extent in pairs]))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, zeros = np.ravel(asarray(a)), np.zeros_like(asarray(a), shape=new_shape)
    if not flat.size:
        return zeros
    return tile(flat, -(-zeros.size // flat.size))[: zeros.size].reshaped(zeros.shape)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    a = asarray(filt)
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"`trim` is made of 'f' and 'b', not {trim!r}")
    nonzero = a != 0
    for trimmed in range(a.ndim) if axis is None else np.atleast_1d(axis) % a.ndim:
        used = np.flatnonzero(concrete(nonzero.any(tuple(k for k in range(a.ndim) if k != trimmed))))
        start, stop = 0, None if used.size else 0
        if used.size and "f" in trim.lower():
            start = used[0]
        if used.size and "b" in trim.lower():
            stop = used[-1] + 1
        a = a[along(a.ndim, trimmed, slice(start, stop))]
    return a


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    vectors = [np.ravel(asarray(x)) for x in xi]
    models = np.meshgrid(*map(blank, vectors), copy=False, sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = tuple(x.reshape(model.shape) for x, model in zip(vectors, models, strict=True))
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)
