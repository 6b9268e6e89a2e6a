"""What is known about computed indices, and the simplifications of `gather` and `put` that follow."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import add, equal, less, less_equal, multiply, negative, select, subtract
from jitgrad.ir.extents import Extent, at_most, least, most, same
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, carried_axis, gather, put
from jitgrad.ir.leaves import EXTENT, IOTA
from jitgrad.ir.loops.region import is_sparse
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.reductions import identity
from jitgrad.ir.views import (
    UPDATE,
    VIEW,
    Walk,
    Window,
    broadcast_to,
    compose,
    full,
    keep_axes,
    positions,
    uniform_value,
    update,
    varying_axes,
    view,
)

_DEEPEST_SUM = 6
_LONGEST_CHAIN = 32  # of writes in one arm of a branch


class Linear(NamedTuple):
    """An integer scalar as `offset + sum(scale * term)`."""

    terms: dict[Node, int]
    offset: int

    def plus(self, other: Linear, scale: int = 1) -> Linear:
        terms = {x: self.terms.get(x, 0) + scale * other.terms.get(x, 0) for x in (*self.terms, *other.terms)}
        return Linear({x: n for x, n in terms.items() if n}, self.offset + scale * other.offset)


def linear(index: Node, depth: int = _DEEPEST_SUM) -> Linear | None:
    """`index` as a sum, if it is one int64 scalar or a broadcast of one."""
    if index.dtype != INDEX or varying_axes(index):
        return None
    x, zero = keep_axes(index, []), Linear({}, 0)
    if (fill := uniform_value(x)) is not None:
        return Linear({}, int(fill))
    if x.op is EXTENT:
        return Linear({}, x.attrs)
    if depth and x.op in (add, subtract, negative, multiply):
        a, b = ([zero] + [linear(operand, depth - 1) or zero for operand in x.args])[-2:]
        if x.op is not multiply:
            return a.plus(b, 1 if x.op is add else -1)
        if not (a.terms and b.terms):
            return zero.plus(a, b.offset) if a.terms else zero.plus(b, a.offset)
    return Linear({x: 1}, 0)


def stride_of(index: Node, position: Node) -> Walk | None:
    """How `index` moves with `position`, if it is `start + step * position` for numbers that are known."""
    form = linear(index)
    if form is None or form.terms.keys() != {position} or type(form.terms[position]) is Extent:
        return None
    return Walk(0, form.offset, form.terms[position])


def stays_within(walk: Walk, length: int, extent: int) -> bool:
    ends = walk.start, walk.start + (length - 1) * walk.step
    return all(at_most(0, end) and at_most(end + 1, extent) for end in ends)


def _distance(a: Node, b: Node) -> Linear | None:
    first, second = linear(a), linear(b)
    return first and second and first.plus(second, -1)


def _same_places(a: Sequence[Node], b: Sequence[Node]) -> bool:
    pairs = zip(a, b, strict=True)
    return same(a[0].shape, b[0].shape) and all(i is j or _distance(i, j) == ({}, 0) for i, j in pairs)


def _apart(a: Sequence[Node], b: Sequence[Node]) -> bool:
    return any(d is not None and not d.terms and d.offset for d in map(_distance, a, b))


def fixed_walk(index: Node, extent: int) -> Walk | None:
    """The walk that this index spells, if it is known, evenly spaced and in range."""
    walk = _ramp(index)
    if walk is None or type(walk.step) is Extent or (walk.axis is not None and not walk.step):
        return None
    return walk if stays_within(walk, 1 if walk.axis is None else index.shape[walk.axis], extent) else None


def _ramp(index: Node, depth: int = _DEEPEST_SUM) -> Walk | None:
    if (fill := uniform_value(index)) is not None:
        return Walk(None, int(fill))
    if index.op is EXTENT:
        return Walk(None, index.attrs)
    if index.op is IOTA:
        return Walk(0)
    if not depth or index.op not in (VIEW, add, subtract, multiply):
        return None
    walks = [walk for x in index.args if (walk := _ramp(x, depth - 1)) is not None]
    if len(walks) < len(index.args):
        return None
    if index.op is VIEW and not index.attrs:
        return walks[0]
    if index.op is VIEW:
        return compose((walks[0],), index.attrs)[0]
    a, b = walks
    if index.op is subtract:
        b = Walk(b.axis, -b.start, -b.step)
    moving, number = (a, b) if b.axis is None else (b, a)
    if number.axis is not None:
        return None
    if index.op is multiply:
        return Walk(moving.axis, moving.start * number.start, moving.step * number.start)
    return moving._replace(start=moving.start + number.start)


def _fixed_window(indices: Sequence[Node], shape: Shape) -> list[Walk] | None:
    walks = [walk for walk in map(fixed_walk, indices, shape) if walk is not None]
    return walks if len(walks) == len(shape) else None


def window_indices(window: Window, shape: Shape) -> list[Node]:
    """The indices at which a gather reads what `window` shows."""
    return [
        full(shape, w.start, INDEX) if w.axis is None else positions(shape, w.axis) * w.step + w.start
        for w in window
    ]


def in_range(indices: Sequence[Node], shape: Shape) -> Node:
    tests = [(i >= 0) & (i < n) for i, n in zip(indices, shape, strict=True) if carried_axis(i, n) is None]
    return functools.reduce(operator.and_, tests, full(indices[0].shape, True, BOOL))


def dropped_unless(kept: Node, indices: Sequence[Node]) -> list[Node]:
    """`indices`, but out of range where `kept` is false. Axes that are carried along stay so if they can."""
    axis = min(range(len(indices)), key=lambda a: len(varying_axes(indices[a])))
    return [select(kept, index, -1) if a == axis else index for a, index in enumerate(indices)]


def simplify_access(node: Node) -> Node | None:
    """A simpler form of a read, a write, or a choice between writes, if there is one."""
    if node.op is GATHER:
        table, *indices = node.args
        if (window := _fixed_window(indices, table.shape)) is not None:
            return view(table, window, node.shape)
        if table.op is PUT and _same_places(indices, table.args[2:]):
            return select(in_range(indices, table.shape), table.args[1], 0)
        if table.op is PUT and _apart(indices, table.args[2:]):
            return gather(table.args[0], indices)
    elif node.op is PUT:
        base, values, *indices = node.args
        if (window := _fixed_window(indices, node.shape)) is not None:
            return update(base, values, window)
        if base.op is PUT and _same_places(indices, base.args[2:]):
            return put(base.args[0], values, indices)
    elif node.op is SCATTER:
        values, *indices = node.args
        window = _fixed_window(indices, node.shape)
        followed = {walk.axis for walk in window or ()}
        if window is not None and all(n == 1 or axis in followed for axis, n in enumerate(values.shape)):
            return update(full(node.shape, identity(node.attrs, node.dtype), node.dtype), values, window)
    elif node.op is select and node.shape and not varying_axes(node.args[0]):
        return _conditional_writes(keep_axes(node.args[0], []), *node.args[1:])
    return None


def row_at(array: Node, index: Node) -> Node:
    """`array[index]` for a scalar index, and zeros if that is out of range."""
    shape = array.shape[1:]
    row = gather(array, [broadcast_to(index, shape), *(positions(shape, axis) for axis in range(len(shape)))])
    return simplify_access(row) or row


def _versions(x: Node) -> list[Node]:
    chain = [x]
    while chain[-1].op in (PUT, UPDATE) and len(chain) <= _LONGEST_CHAIN:
        chain.append(chain[-1].args[0])
    return chain


def _conditional_writes(condition: Node, a: Node, b: Node) -> Node | None:
    """A choice between two versions of one array as writes that may be dropped, which copy nothing."""
    ours, theirs = _versions(a), _versions(b)
    array = next((x for x in ours if x in theirs), None)
    if array is None:
        return None
    ours, theirs = ours[: ours.index(array)][::-1], theirs[: theirs.index(array)][::-1]
    if not any(write.op is PUT or is_sparse(write.args[1], a) for write in (*ours, *theirs)):
        return None
    while ours and theirs and ours[0].op is theirs[0].op is PUT:
        if not _same_places(ours[0].args[2:], theirs[0].args[2:]):
            break
        one, other = ours.pop(0), theirs.pop(0)
        array = put(array, select(condition, one.args[1], other.args[1]), one.args[2:])
    for taken, writes in ((condition, ours), (~condition, theirs)):
        for write in writes:
            values = write.args[1]
            indices = write.args[2:] or window_indices(write.attrs, values.shape)
            array = put(array, values, dropped_unless(taken, indices))
    return array


def decided(node: Node, position: Node, length: int) -> Node | None:
    """The outcome of a comparison of indices, if it is the same at each `position` below `length`."""
    if node.op not in (less, less_equal, equal) or node.shape:
        return None
    gap = _distance(*node.args)
    if gap is None or gap.terms.keys() - {position}:
        return None
    ends = gap.offset, gap.offset + gap.terms.get(position, 0) * (length - 1)
    low, high = min(map(least, ends)), max(map(most, ends))
    outcomes = {bool(node.op.reference(x, 0)) for x in (low, high, min(max(0, low), high))}
    return full((), outcomes.pop(), BOOL) if len(outcomes) == 1 else None
