"""Finds the matrix product in a sum of products over several axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitgrad.ir.addresses import simplify_access
from jitgrad.ir.arithmetic import add, is_all, multiply, negative, select, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_one, same, typical
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, gather
from jitgrad.ir.leaves import VARIABLE
from jitgrad.ir.masked import masked_matmul
from jitgrad.ir.node import BOOL, INDEX, Node, Shape
from jitgrad.ir.ranges import Ramp, all_of, conjuncts, is_range_test, ramp_of
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import (
    VIEW,
    base_of,
    full,
    keep_axes,
    operands_behind,
    positions,
    reshape,
    spread,
    varying_axes,
    view,
)

SHORTEST_SIDE = 16  # a thinner product gains little from a library
LARGEST_MATRIX = 1 << 25  # bytes
_LONGEST_SINGLE_SUM = 1024  # a library sums in the operands' precision, and not pairwise
_DEEPEST = 8


def as_matrix_product(x: Node) -> Node | None:
    """`x` by way of matrix products, if it is a sum that they make faster."""
    total = base_of(x)
    if total.op is not REDUCE or total.attrs[0] is not add or x.dtype.kind != "f" or x.dtype.itemsize < 4:
        return None
    (terms,) = total.args
    found = _summed(terms, full(terms.shape, True, BOOL), total.attrs[1])
    return view(found, x.attrs, x.shape) if found and x.op is VIEW else found


def _summed(terms: Node, live: Node, folded: Sequence[int], depth: int = _DEEPEST) -> Node | None:
    op = base_of(terms).op
    if op not in (select, multiply, add, subtract, negative) or not depth:
        return None
    args = operands_behind(terms)
    if op is select:
        return _summed(args[1], live & args[0], folded, depth - 1) if is_all(args[2], 0) else None
    if op is multiply:
        return _Contraction(args[0], args[1], live, folded).product()
    parts = [part for x in args if (part := _summed(x, live, folded, depth // 2))]
    return op.rebuild(terms, *parts) if len(parts) == len(args) else None


class _Contraction(NamedTuple):
    """The sum of `a * b` over the axes that are `folded`, where it is `live`. All have one shape."""

    a: Node
    b: Node
    live: Node
    folded: Sequence[int]

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(self.a.ndim) if axis not in self.folded]

    def product(self) -> Node | None:
        shared = varying_axes(self.a) & varying_axes(self.b) & {*self.kept}
        if not shared:
            return self._plain()
        for index, extent in _indices(max(self.a, self.b, key=lambda x: len(varying_axes(x)))):
            ramp = ramp_of(index)
            if len(ramp.steps) > 1 and not shared.isdisjoint(ramp.steps) and not ramp.reads_data:
                return self._unskewed(ramp, extent)
        return None

    def _unskewed(self, index: Ramp, extent: int) -> Node | None:
        """With the last axis of an index, such as the `k` of `b[i + k]`, counted as the indexed array does.

        The terms that this loses are zero, since a factor is read out of range.
        """
        axis, old = max(index.steps), self.a.shape
        is_long = typical(extent) <= 2 * typical(old[axis])
        if (
            not is_long
            or not same(index.steps[axis], 1)
            or any(a in self.folded for a in index.steps if a < axis)
        ):
            return None
        shape, own = (*old[:axis], extent, *old[axis + 1 :]), Ramp(0, {axis: 1}, {})
        start = index.plus(own, -1)
        a, b, live = (_shifted(x, axis, start, shape) for x in (self.a, self.b, self.live))
        if a is None or b is None or live is None:
            return None
        if axis in self.folded:
            count = own.plus(start, -1).spelled(shape)
            return _Contraction(a, b, live & (count >= 0) & (count < old[axis]), self.folded).product()
        found = _Contraction(a, b, live, self.folded).product()
        places = (index.spelled(old) if n == axis else positions(old, n) for n in self.kept)
        return found and gather(found, [keep_axes(x, self.kept) for x in places])

    def _plain(self) -> Node | None:
        shape, inner = self.a.shape, [axis for axis in self.folded if not is_one(self.a.shape[axis])]
        rows, columns = ([axis for axis in self.kept if axis in varying_axes(x)] for x in (self.a, self.b))
        m, k, n = (math.prod(shape[axis] for axis in axes) for axes in (rows, inner, columns))
        short, middle, long = sorted(map(typical, (m, k, n)))
        if short < SHORTEST_SIDE or middle * long * self.a.dtype.itemsize > LARGEST_MATRIX:
            return None
        if self.a.dtype.itemsize < 8 and typical(k) > _LONGEST_SINGLE_SUM:
            return None
        tests = conjuncts(self.live)
        left = tuple(x for x in tests if varying_axes(x) <= {*rows, *inner})
        right = tuple(x for x in tests if x not in left and varying_axes(x) <= {*inner, *columns})
        ends = ordered(filter(is_range_test, tests))
        is_ragged = any(x.shape and x.op in (VARIABLE, GATHER) for x in ends)  # so, maybe mostly padding
        if is_ragged or len(left) + len(right) < len(tests):
            return None
        a, a_live = (reshape(keep_axes(x, rows + inner), (m, k)) for x in (self.a, all_of(left, self.a)))
        b, b_live = (reshape(keep_axes(x, inner + columns), (k, n)) for x in (self.b, all_of(right, self.b)))
        found = reshape(masked_matmul(a, a_live, b, b_live), [shape[axis] for axis in rows + columns])
        return spread(found, [*map(self.kept.index, rows + columns)], [shape[axis] for axis in self.kept])


def _in_shape(read: Node) -> list[Node]:
    """The indices of a gather, or of the one that this is a view of."""
    indices = base_of(read).args[1:]
    return [view(x, read.attrs, read.shape) if read.op is VIEW else x for x in indices]


def _indices(factor: Node, depth: int = _DEEPEST // 2) -> Iterator[tuple[Node, int]]:
    """Those of the gathers that it is a multiple of, each with the extent that it indexes."""
    if (base := base_of(factor)).op is GATHER:
        yield from zip(_in_shape(factor), base.args[0].shape, strict=True)
    elif base.op is multiply and depth:
        for x in operands_behind(factor):
            yield from _indices(x, depth - 1)


def _shifted(x: Node, axis: int, start: Ramp, shape: Shape, depth: int = _DEEPEST) -> Node | None:
    """`x` in this shape, with its element at position 0 of `axis` moved to position `start`."""
    if axis not in (varying := sorted(varying_axes(x))):
        return spread(keep_axes(x, varying), varying, shape)
    if x.dtype == INDEX and not (ramp := ramp_of(x)).reads_data:
        return ramp.plus(start, -ramp.steps.get(axis, 0)).spelled(shape)
    base = base_of(x)
    if not depth or not (base.op is GATHER or isinstance(base.op, Elementwise)):
        return None
    given = _in_shape(x) if base.op is GATHER else operands_behind(x)
    args = [moved for y in given if (moved := _shifted(y, axis, start, shape, depth - 1))]
    if len(args) < len(given):
        return None
    if base.op is not GATHER:
        return base.op.rebuild(base, *args)
    read = gather(base.args[0], args)
    simpler = simplify_access(base_of(read))
    return view(simpler, read.attrs, shape) if simpler and read.op is VIEW else simpler or read
