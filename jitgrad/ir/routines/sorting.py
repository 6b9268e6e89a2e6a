"""Sorting and searching along the last axis, in NumPy's order: NaN comes last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, equal, maximum, minimum, not_equal, select, stop_gradient
from jitgrad.ir.extents import is_short, most
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.padding import live, pad, unpadded
from jitgrad.ir.reductions import identity, reduce
from jitgrad.ir.routines.cumulative import runs_of
from jitgrad.ir.surrogate import tie_count, with_slopes_of
from jitgrad.ir.views import full, positions, spread

# Up to these lengths, comparing every pair costs less than a library call or a bisection.
_INLINE_SORT, _LINEAR_SEARCH = 8, 16


def precedes(a: Node, b: Node) -> Node:
    """Whether `a` sorts strictly before `b`, for real operands."""
    if a.dtype == BOOL:
        return ~a & b
    return (a < b) | (equal(a, a) & not_equal(b, b)) if a.dtype.kind == "f" else a < b


def _count_last(flags: Node) -> Node:
    return reduce(add, cast(flags, INDEX), [flags.ndim - 1])


def _across(x: Node) -> Node:
    """`result[..., i, j] = x[..., j]`."""
    return spread(x, [*range(x.ndim - 1), x.ndim], (*x.shape, x.shape[-1]))


def _down(x: Node) -> Node:
    """`result[..., i, j] = x[..., i]`."""
    return spread(x, range(x.ndim), (*x.shape, x.shape[-1]))


def _padded_last(x: Node) -> Node:
    """With padding that a stable sort leaves at the end."""
    return select(live(x.shape), pad(x), np.nan if x.dtype.kind in "fc" else identity(minimum, x.dtype))


def _is_short(x: Node) -> bool:
    return is_short(x.shape[-1], _INLINE_SORT) and x.dtype.kind in "iuf"


def _run_argsort(xp: Any, out: Sequence[Any], x: Any, *, stable: bool) -> None:
    out[0][...] = xp.argsort(x, axis=-1, kind="stable" if stable else None)


ARGSORT = Routine("argsort", _run_argsort, batching="stacked")


def argsort(x: Node, *, stable: bool = True) -> Node:
    if x.moves:
        return unpadded(argsort(_padded_last(x), stable=True), x.shape)
    if x.shape[-1] < 2 or x.size == 0:
        return positions(x.shape, x.ndim - 1)
    if not _is_short(x):
        return call(ARGSORT, [x], [(x.shape, INDEX)], stable=stable)[0]
    return argsort_by_comparison(x)


def _ranks(x: Node) -> Node:
    place = positions(x.shape, x.ndim - 1)
    earlier = _across(place) < _down(place)
    return _count_last(select(earlier, ~precedes(_down(x), _across(x)), precedes(_across(x), _down(x))))


def argsort_by_comparison(x: Node) -> Node:
    place = positions(x.shape, x.ndim - 1)
    return reduce(add, select(equal(_across(_ranks(x)), _down(place)), _across(place), 0), [x.ndim])


def along_last(index: Node) -> list[Node]:
    return [*(positions(index.shape, axis) for axis in range(index.ndim - 1)), index]


def _tie_means(ordered: Node) -> Node:
    """Each element of a sorted array replaced by the mean of those equal to it."""
    group = along_last(runs_of(ordered))
    sizes = scatter(add, full(ordered.shape, 1, INDEX), group, ordered.shape)
    shares = ordered / tie_count(cast(gather(sizes, group), ordered.dtype), ordered)
    return gather(scatter(add, shares, group, ordered.shape), group)


def sort(x: Node) -> Node:
    """The sorted values. Equal elements share the gradient of the places that they fill."""
    if x.moves:
        return unpadded(sort(_padded_last(x)), x.shape)
    if x.shape[-1] < 2 or x.size == 0:
        return x
    keys = stop_gradient(x) if x.dtype.kind in "fc" else x  # a tie is a kink here, not a jump
    if not _is_short(x):
        ordered = gather(x, along_last(argsort(keys, stable=False)))
        return with_slopes_of(ordered, _tie_means(ordered)) if x.dtype.kind in "fc" else ordered
    first = _count_last(precedes(_across(keys), _down(keys)))
    end = _count_last(~precedes(_down(keys), _across(keys)))
    place = _down(positions(x.shape, x.ndim - 1))
    fills = (_across(first) <= place) & (place < _across(end))
    ordered = reduce(maximum, select(fills, _across(keys), constant(identity(maximum, x.dtype))), [x.ndim])
    if x.dtype.kind != "f":
        return ordered
    shares = x / tie_count(cast(end - first, x.dtype), x)
    return with_slopes_of(ordered, reduce(add, select(fills, _across(shares), 0), [x.ndim]))


def searchsorted(table: Node, values: Node, *, right: bool) -> Node:
    """How many entries of the sorted vector `table` precede each value or, with `right`, do not follow it."""

    def passed(entry: Node, value: Node) -> Node:
        return ~precedes(value, entry) if right else precedes(entry, value)

    (length,) = table.shape
    if is_short(length, _LINEAR_SEARCH):
        return _count_last(passed(table, spread(values, range(values.ndim), (*values.shape, length))))
    count = full(values.shape, 0, INDEX)
    for bit in reversed(range(most(length).bit_length())):
        trial = minimum(count + (1 << bit), length)
        count = select(passed(gather(table, [trial - 1]), values), trial, count)
    return count


def _run_find_true(xp: Any, out: Sequence[Any], mask: Any) -> None:
    (places,) = out
    found = xp.flatnonzero(mask)[: places.size]
    places[: found.size] = found
    places[found.size :] = -1


FIND_TRUE = Routine("flatnonzero", _run_find_true)


def find_true(mask: Node, count: int) -> Node:
    """The places of the first `count` true elements of a vector, and -1 for those that it lacks."""
    return call(FIND_TRUE, [mask], [((count,), INDEX)])[0]
