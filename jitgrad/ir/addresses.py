"""What is known about computed indices, and the simplifications of `gather` and `put` that follow."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Sequence

from jitgrad.ir.arithmetic import (
    add,
    bitwise_or,
    equal,
    is_all,
    less,
    less_equal,
    select,
    subtract,
)
from jitgrad.ir.extents import Extent, at_most, is_symbolic, least, most, same, typical
from jitgrad.ir.graph import ordered, rebuilt, uses
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, carried_axis, gather, put
from jitgrad.ir.loops.region import is_sparse
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.ranges import Ramp, conjuncts, ramp_of
from jitgrad.ir.reductions import identity
from jitgrad.ir.views import (
    UPDATE,
    VIEW,
    Walk,
    Window,
    base_of,
    broadcast_to,
    full,
    keep_axes,
    operands_behind,
    positions,
    update,
    varying_axes,
    view,
)

_DEEPEST_SUM = 6
_WIDE = 16  # a shorter row is read at once, though only a part of it may be used
_LONGEST_CHAIN = 32  # of writes in one arm of a branch


def linear(index: Node) -> Ramp | None:
    """`index` as a sum, if it is one int64 scalar or a broadcast of one."""
    return None if index.dtype != INDEX or varying_axes(index) else ramp_of(keep_axes(index, []))


def stride_of(index: Node, position: Node) -> Walk | None:
    """How `index` moves with `position`, if it is `start + step * position` for numbers that are known."""
    form = linear(index)
    if form is None or form.terms.keys() != {position} or type(form.terms[position]) is Extent:
        return None
    return Walk(0, form.offset, form.terms[position])


def stays_within(walk: Walk, length: int, extent: int) -> bool:
    ends = walk.start, walk.start + (length - 1) * walk.step
    return all(at_most(0, end) and at_most(end + 1, extent) for end in ends)


def _distance(a: Node, b: Node) -> Ramp | None:
    first, second = linear(a), linear(b)
    return first and second and first.plus(second, -1)


def drops_of(indices: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The inverse of `dropped_unless`."""
    kept, places = full(indices[0].shape, True, BOOL), []
    for index in indices:
        while base_of(index).op is select and is_all(operands_behind(index)[2], -1):
            condition, index, _ = operands_behind(index)
            kept &= condition
        places.append(index)
    return kept, places


def are_aligned(a: Sequence[Node], b: Sequence[Node]) -> bool:
    """Whether two accesses go to the same places, wherever neither is dropped."""
    pairs = zip(drops_of(a)[1], drops_of(b)[1], strict=True)
    return same(a[0].shape, b[0].shape) and all(i is j or ramp_of(i).is_same(ramp_of(j)) for i, j in pairs)


def covers(a: Sequence[Node], b: Sequence[Node], shape: Shape) -> bool:
    """Whether they are aligned, and `a` is dropped only where `b` is."""
    if not are_aligned(a, b):
        return False
    given = conjuncts(in_range(b, shape))

    def follows(mask: Node, depth: int = _DEEPEST_SUM) -> bool:
        def one(x: Node) -> bool:
            is_either = depth > 0 and base_of(x).op is bitwise_or
            return x in given or (is_either and any(follows(y, depth - 1) for y in operands_behind(x)))

        return all(map(one, conjuncts(mask)))

    return follows(drops_of(a)[0])


def places_read(x: Node, array: Node) -> Sequence[Node]:
    """The indices at which `x` reads `array`. There are none unless it is a gather or a view of that."""
    if x.op is GATHER and x.args[0] is array:
        return x.args[1:]
    return window_indices(x.attrs, x.shape) if x.op is VIEW and x.args[0] is array else ()


def reads_at(x: Node, array: Node, indices: Sequence[Node]) -> bool:
    """Whether `x` is what a write at these indices replaces."""
    return bool(places := places_read(x, array)) and covers(places, indices, array.shape)


def _same_places(a: Sequence[Node], b: Sequence[Node]) -> bool:
    return are_aligned(a, b) and {*conjuncts(drops_of(a)[0])} == {*conjuncts(drops_of(b)[0])}


def _apart(a: Sequence[Node], b: Sequence[Node]) -> bool:
    return any(
        d is not None and not d.terms and (least(d.offset) > 0 or most(d.offset) < 0)
        for d in map(_distance, a, b)
    )


def fixed_walk(index: Node, extent: int) -> Walk | None:
    """The walk that this index spells, if it is known, evenly spaced and in range."""
    offset, steps, terms = ramp_of(index)
    if terms or len(steps) > 1 or is_symbolic(steps.values()):
        return None
    walk = next((Walk(axis, offset, step) for axis, step in steps.items()), Walk(None, offset))
    return walk if stays_within(walk, walk.count(index.shape), extent) else None


def fixed_window(indices: Sequence[Node], shape: Shape) -> list[Walk] | None:
    walks = [walk for walk in map(fixed_walk, indices, shape) if walk is not None]
    return walks if len(walks) == len(shape) else None


def window_indices(window: Window, shape: Shape) -> list[Node]:
    """The indices at which a gather reads what `window` shows."""
    return [
        full(shape, w.start, INDEX) if w.axis is None else positions(shape, w.axis) * w.step + w.start
        for w in window
    ]


def in_range(indices: Sequence[Node], shape: Shape) -> Node:
    kept, places = drops_of(indices)
    tests = [(i >= 0) & (i < n) for i, n in zip(places, shape, strict=True) if not _is_within(i, n)]
    return functools.reduce(operator.and_, tests, kept)


def _is_within(index: Node, extent: int) -> bool:
    return carried_axis(index, extent) is not None or fixed_walk(index, extent) is not None


def dropped_unless(kept: Node, indices: Sequence[Node]) -> list[Node]:
    """`indices`, but out of range where `kept` is false. Axes that are carried along stay so if they can."""
    axis = min(range(len(indices)), key=lambda a: len(varying_axes(indices[a])))
    return [select(kept, index, -1) if a == axis else index for a, index in enumerate(indices)]


ACCESSES = GATHER, PUT, VIEW, SCATTER, select  # which `simplify_access` concerns


def simplify_access(node: Node) -> Node | None:
    """A simpler form of a read, a write, or a choice between writes, if there is one."""
    if node.op is GATHER:
        table, *indices = node.args
        if (window := fixed_window(indices, table.shape)) is not None:
            return view(table, window, node.shape)
        if table.op is PUT and _same_places(indices, table.args[2:]):
            return select(in_range(indices, table.shape), table.args[1], 0)
        if (inner := _behind_rows(table, indices)) is not None:
            return gather(base_of(table).args[0], inner)
        if table.op is PUT and _apart(indices, table.args[2:]):
            return gather(table.args[0], indices)
    elif node.op is PUT:
        base, values, *indices = node.args
        if (window := fixed_window(indices, node.shape)) is not None:
            return update(base, values, window)
        if reads_at(values, base, indices):
            return base  # as Python writes back after `a[i, :n] += x`
        if (inner := _written_through(base, values, indices)) is not None:
            return put(base, values.args[1], inner)
    elif (
        node.op is VIEW
        and (row := node.args[0]).op is GATHER
        and _WIDE < typical(node.size) < typical(row.size)
    ):
        return gather(row.args[0], [view(index, node.attrs, node.shape) for index in row.args[1:]])
    elif node.op is SCATTER:
        values, *indices = node.args
        window = fixed_window(indices, node.shape)
        followed = {walk.axis for walk in window or ()}
        if window is not None and all(n == 1 or axis in followed for axis, n in enumerate(values.shape)):
            return update(full(node.shape, identity(node.attrs, node.dtype), node.dtype), values, window)
    elif node.op is select and node.shape and not varying_axes(node.args[0]):
        return _conditional_writes(keep_axes(node.args[0], []), *node.args[1:])
    return None


def _behind_rows(rows: Node, indices: Sequence[Node]) -> list[Node] | None:
    """`indices` into a wide part of an array, such as its row at a computed place, as those of the array."""
    if base_of(rows).op is not GATHER or typical(rows.size) <= _WIDE:
        return None
    table, *inner = base_of(rows).args
    inner = [view(index, rows.attrs, rows.shape) for index in inner] if rows.op is VIEW else inner
    ramps, shape = [*map(ramp_of, inner)], indices[0].shape
    if any(ramp.reads_data for ramp in ramps):
        return None
    (kept, places), behind = drops_of(indices), []
    for ramp in ramps:
        start = ramp._replace(steps={}).spelled(shape)
        behind.append(sum((places[axis] * step for axis, step in ramp.steps.items()), start))
    # An axis that spans the array's own needs no test of its own.
    spanning = set(map(carried_axis, inner, table.shape))
    tested = [axis for axis in range(rows.ndim) if axis not in spanning]
    if tested:
        kept &= in_range([places[axis] for axis in tested], tuple(rows.shape[axis] for axis in tested))
    return dropped_unless(kept, behind)


def _written_through(base: Node, values: Node, indices: Sequence[Node]) -> list[Node] | None:
    """If `values` are what `indices` show of `base` but for one write, the places of that in `base`."""
    if values.op not in (PUT, UPDATE) or (rows := values.args[0]).op is not GATHER:
        return None
    if rows.args[0] is not base or not _same_places(rows.args[1:], indices):
        return None
    return _behind_rows(rows, values.args[2:] or window_indices(values.attrs, values.args[1].shape))


def added_term(write: Node) -> tuple[Node, int] | None:
    """What a `PUT` or an `UPDATE` adds to its places, and with which sign, if that is all that it does."""
    base, total, *indices = write.args
    for position in {add: (0, 1), subtract: (0,)}.get(total.op, ()):  # type: ignore[call-overload]
        old = total.args[position]
        if reads_at(old, base, indices) if indices else old is view(base, write.attrs, total.shape):
            return total.args[1 - position], 1 if total.op is add else -1
    return None


def read_of(array: Node, indices: Sequence[Node]) -> Node:
    """`gather(array, indices)`, which needs no array if that is one number but for single elements."""
    *writes, blank = versions(array)
    if varying_axes(blank) or any(write.op is not PUT or write.args[1].shape for write in writes):
        return gather(array, indices)
    found = keep_axes(blank, [])
    for write in reversed(writes):
        hits = (equal(ours, theirs) for ours, theirs in zip(indices, write.args[2:], strict=True))
        found = select(functools.reduce(operator.and_, hits), write.args[1], found)
    return select(in_range(indices, array.shape), found, 0)


def without_dead_writes(roots: Sequence[Node]) -> list[Node]:
    """`roots` without the writes that the next one hides, unless something reads the array in between."""
    if not uses(roots, PUT):
        return list(roots)
    order = ordered(roots)
    readers = Counter([*roots, *(x for node in order for x in node.args)])
    dead = {
        base
        for node in order
        if node.op is PUT and (base := node.args[0]).op is PUT
        if readers[base] == 1 and covers(node.args[2:], base.args[2:], node.shape)
    }
    new: dict[Node, Node] = {}
    for node in order if dead else ():
        new[node] = new[node.args[0]] if node in dead else rebuilt(node, tuple(new[x] for x in node.args))
    return [new.get(root, root) for root in roots]


def row_at(array: Node, index: Node) -> Node:
    """`array[index]` for a scalar index, and zeros if that is out of range."""
    shape = array.shape[1:]
    row = gather(array, [broadcast_to(index, shape), *(positions(shape, axis) for axis in range(len(shape)))])
    return simplify_access(row) or row


def versions(x: Node) -> list[Node]:
    """An array, and what it was before each of its last writes."""
    chain = [x]
    while chain[-1].op in (PUT, UPDATE) and len(chain) <= _LONGEST_CHAIN:
        chain.append(chain[-1].args[0])
    return chain


def _conditional_writes(condition: Node, a: Node, b: Node) -> Node | None:
    """A choice between two versions of one array as writes that may be dropped, which copy nothing."""
    ours, theirs = versions(a), versions(b)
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
