"""Gives a convolution one form, however it was spelled: a matrix of gathered windows, times another.

A sum of products of shifted slices is such a product, and so is the adjoint of one, which scatters a
product's columns back through the windows.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitgrad.ir.arithmetic import add, is_all, multiply
from jitgrad.ir.extents import is_one, is_symbolic, same, typical
from jitgrad.ir.indexing import SCATTER, gather
from jitgrad.ir.leaves import constant
from jitgrad.ir.linear_indices import MOST_SHIFTS, Linear, as_reading, linear_within
from jitgrad.ir.masked import MASKED_MATMUL, masked_matmul, masks_of
from jitgrad.ir.node import BOOL, INDEX, Node, Shape, node_counter
from jitgrad.ir.reductions import MATMUL, REDUCE, SKINNY, is_skinny, matmul
from jitgrad.ir.views import (
    RESHAPE,
    VIEW,
    Walk,
    base_of,
    full,
    keep_axes,
    positions,
    reshape,
    spread,
    update,
    varying_axes,
    whole,
)

SMALLEST_RESULT = 4096  # elements; a smaller product is left as it was written


class _Product(NamedTuple):
    """Arrays of `[*rows, *inner]` and `[*inner, *columns]`, each with its mask, summed over `inner`."""

    left: tuple[Node, Node]
    right: tuple[Node, Node]
    rows: Shape
    inner: Shape
    columns: Shape
    places: tuple[int, ...]  # for each axis of `[*rows, *columns]`, the axis of the result that it is

    def transposed(self) -> _Product:
        def turned(pair: tuple[Node, Node], count: int) -> tuple[Node, Node]:
            axes = [*range(count, pair[0].ndim), *range(count)]
            return keep_axes(pair[0], axes), keep_axes(pair[1], axes)

        m = len(self.rows)
        left, right = turned(self.right, len(self.inner)), turned(self.left, m)
        return _Product(left, right, self.columns, self.inner, self.rows, self.places[m:] + self.places[:m])


def _as_product(node: Node) -> _Product | None:
    """`node` as a product of two matrices, of which the left has more rows than the right has columns."""
    core = base_of(node)
    if core.op not in (RESHAPE, MATMUL, MASKED_MATMUL, REDUCE, multiply) or core.dtype.kind != "f":
        return None
    if is_symbolic((node.size, core.size)) or not SMALLEST_RESULT <= node.size == core.size:
        return None
    window = node.attrs if node.op is VIEW else whole(node.shape)
    if any(walk.axis is None or walk != Walk(walk.axis) for walk in window):
        return None
    places = tuple(walk.axis for walk in window)
    found = _from_terms(core, places) if core.op in (REDUCE, multiply) else _from_matrices(core, places)
    return found and (found.transposed() if math.prod(found.rows) < math.prod(found.columns) else found)


def _from_matrices(core: Node, places: tuple[Any, ...]) -> _Product | None:
    product = core.args[0] if core.op is RESHAPE else core
    if product.op not in (MATMUL, MASKED_MATMUL) or product.ndim != 2 or is_symbolic(product.args[0].shape):
        return None

    def split(shape: Shape) -> tuple[Shape, Shape]:
        count = sum(size <= product.shape[0] for size in itertools.accumulate(shape, int.__mul__))
        return shape[:count], shape[count:]

    (a, b), (rows, columns) = product.args[:2], split(core.shape)
    if math.prod(rows) != product.shape[0]:
        return None
    inner = a.shape[1:]
    if a.op is RESHAPE and not is_symbolic(a.args[0].shape) and split(a.args[0].shape)[0] == rows:
        inner = split(a.args[0].shape)[1]
    a_live, b_live = masks_of(product)
    left = reshape(a, rows + inner), reshape(a_live, rows + inner)
    right = reshape(b, inner + columns), reshape(b_live, inner + columns)
    return _Product(left, right, rows, inner, columns, places)


def _from_terms(core: Node, places: tuple[Any, ...]) -> _Product | None:
    (combine, folded), terms = (core.attrs, core.args[0]) if core.op is REDUCE else ((add, ()), core)
    if combine is not add or terms.op is not multiply or is_symbolic(terms.shape):
        return None
    a, b = terms.args
    if varying_axes(a) & varying_axes(b) != set(folded):
        return None
    rows, columns = (sorted(varying_axes(x) - set(folded)) for x in (a, b))
    kept = sorted(rows + columns)
    a, b = keep_axes(a, [*rows, *folded]), keep_axes(b, [*folded, *columns])
    m, k, n = (tuple(terms.shape[axis] for axis in axes) for axes in (rows, folded, columns))
    left, right = ((x, full(x.shape, True, BOOL)) for x in (a, b))
    return _Product(left, right, m, k, n, tuple(places[kept.index(axis)] for axis in rows + columns))


def _placed(matrix: Node, shape: Shape, places: Sequence[int], result: Shape) -> Node:
    return spread(reshape(matrix, shape), places, result)


# Sums of shifted products


class _Slices(NamedTuple):
    """Views of one array that differ only in where they start."""

    base: Node
    steps: tuple[tuple[tuple[int, int], ...], ...]  # for each axis of the base, by axis of a view
    starts: NDArray[Any]  # [views, axes of the base]

    def stacked(self, shape: Shape, axis: int) -> Node:
        """All the views, which have this shape, along a new axis."""
        shape = (*shape[:axis], len(self.starts), *shape[axis:])
        forms = (
            Linear(
                0,
                Counter({a + (a >= axis): step for a, step in steps}),
                {axis: starts} if starts.any() else {},
            )
            for steps, starts in zip(self.steps, self.starts.T, strict=True)
        )
        return gather(self.base, [form.as_node(shape) for form in forms])


def _as_slices(x: Node, stack: int | None) -> _Slices | None:
    """`x` as one view, or as those that lie along its axis `stack`."""
    base, forms = as_reading(x)
    others = [axis for axis in range(x.ndim) if axis != stack]
    if (
        not forms
        or is_symbolic((*base.shape, *(f.start for f in forms)))
        or any(f.on(others).tables for f in forms)
    ):
        return None
    count = np.arange(1 if stack is None else x.shape[stack])
    starts = [form.start + form.offset(x.ndim if stack is None else stack, count) for form in forms]
    steps = tuple(tuple(form.on(others).steps.items()) for form in forms)
    return _Slices(base, steps, np.array(starts, INDEX).T)


class _Taps(NamedTuple):
    """A sum of products of slices. `product` gives the shapes of one."""

    product: _Product
    left: _Slices
    right: _Slices

    @property
    def kind(self) -> Hashable:
        return self.product[2:], self.left[:2], self.right[:2]

    def overlaps(self, other: _Taps) -> bool:
        shape = self.product.rows + self.product.inner
        reaches = [sum(abs(step) * (shape[axis] - 1) for axis, step in steps) for steps in self.left.steps]
        return bool(np.all(abs(self.left.starts[0] - other.left.starts[0]) <= reaches))


def _as_taps(node: Node) -> _Taps | None:
    if (product := _as_product(node)) is None or math.prod(product.columns) <= SKINNY:
        return None
    (a, a_live), (b, b_live), axis = product.left, product.right, len(product.rows)
    is_stacked = any(axis in form.tables for form in as_reading(a)[1])
    left, right = _as_slices(a, axis if is_stacked else None), _as_slices(b, 0 if is_stacked else None)
    if left is None or right is None or not (is_all(a_live, True) and is_all(b_live, True)):
        return None
    return _Taps(product._replace(inner=product.inner[is_stacked:]), left, right)


def _split_off(total: Node, like: _Taps) -> tuple[Node | None, _Taps] | None:
    """The rest of a sum, if any, and a term of it that is like this one."""
    for rest, term in [(None, total), *((total.args, total.args[::-1]) if total.op is add else ())]:
        if (taps := _as_taps(term)) and taps.kind == like.kind and taps.overlaps(like):
            return rest, taps
    return None


def add_shifted(total: Node, term: Node) -> Node | None:
    """`total + term` with one product, if `total` ends in products like `term` of overlapping slices."""
    if typical(term.size) < SMALLEST_RESULT or not same(total.shape, term.shape):
        return None
    token = node_counter.set(None)  # the next term will replace all that this makes
    try:
        long = [n for n in term.shape if not is_one(n)]
        merged = _add_shifted(reshape(total, long), reshape(term, long))
        return merged and reshape(merged, term.shape)
    finally:
        node_counter.reset(token)


def _add_shifted(total: Node | None, term: Node) -> Node | None:
    if (last := _as_taps(term)) is None:
        return None
    found = [last]
    while total is not None and (split := _split_off(total, last)):
        if sum(len(x.left.starts) for x in (split[1], *found)) > MOST_SHIFTS:
            break
        total, found = split[0], [split[1], *found]
    _, _, rows, inner, columns, places = last.product
    left = last.left._replace(starts=np.concatenate([x.left.starts for x in found]))
    right = last.right._replace(starts=np.concatenate([x.right.starts for x in found]))
    m, k, n = math.prod(rows), len(left.starts) * math.prod(inner), math.prod(columns)
    if len(found) < 2 or is_skinny(m, k, n):
        return None
    a, b = left.stacked(rows + inner, len(rows)), right.stacked(inner + columns, 0)
    merged = _placed(matmul(reshape(a, (m, k)), reshape(b, (k, n))), rows + columns, places, term.shape)
    return merged if total is None else total + merged


# The adjoint


def as_correlation(node: Node) -> Node | None:
    """A scatter of `g @ b` through sliding windows, as windows of `g`, padded, times `b`, rearranged."""
    if node.op is not SCATTER or node.attrs is not add or is_symbolic(node.shape):
        return None
    if (product := _as_product(node.args[0])) is None:
        return None
    if (forms := linear_within(node.args[1:], node.shape)) is None:
        return None
    return _correlation(product, forms, node.shape) or _correlation(product.transposed(), forms, node.shape)


def _correlation(product: _Product, forms: Sequence[Linear], table: Shape) -> Node | None:
    rows, inner, columns, places = product[2:]
    by_row = [form.on(places[: len(rows)]) for form in forms]
    # Each axis of the rows must slide along one axis of the table. The others are channels.
    slid = [d for axis in range(len(rows)) for d, x in enumerate(by_row) if x.steps == Counter({axis: 1})]
    channels = [d for d, x in enumerate(by_row) if not x.steps]
    if any(x.tables for x in by_row) or len(slid) != len(rows) or len(slid) + len(channels) != len(table):
        return None
    extents, widths = tuple(table[d] for d in slid), tuple(table[d] for d in channels)
    m, k, n = math.prod(extents), math.prod(inner), math.prod(widths)
    count, left_over = divmod(math.prod(columns), n)
    if left_over or not 1 < count <= MOST_SHIFTS or m > 2 * math.prod(rows) or is_skinny(m, count * k, n):
        return None

    grid = np.indices(columns).reshape(len(columns), -1)
    targets = np.array([sum(map(x.offset, places[len(rows) :], grid), x.start) for x in forms])
    shifts, shift_of = np.unique(targets[slid].T, axis=0, return_inverse=True)
    slots = shift_of.ravel() * n + np.ravel_multi_index(tuple(targets[channels]), widths)
    if len(shifts) != count or len(np.unique(slots)) < count * n:
        return None

    def windows(g: Node) -> Node:
        high, shape = shifts.max(0).tolist(), (*extents, count, k)
        padded = full((*np.add(extents, np.ptp(shifts, 0)).tolist(), k), 0, g.dtype)
        padded = update(padded, reshape(g, (*rows, k)), [*map(Walk, itertools.count(), [*high, 0])])
        back = [{len(rows): x} if x.any() else {} for x in (high - shifts).T]
        indices = [Linear(0, Counter({axis: 1}), x).as_node(shape) for axis, x in enumerate(back)]
        return reshape(gather(padded, [*indices, positions(shape, len(shape) - 1)]), (m, count * k))

    def rearranged(b: Node) -> Node:
        shape, order = (count, k, n), constant(np.argsort(slots).reshape(count, n), INDEX)
        picked = gather(reshape(b, (k, count * n)), [positions(shape, 1), spread(order, [0, 2], shape)])
        return reshape(picked, (count * k, n))

    (g, g_live), (b, b_live) = product.left, product.right
    b_live = full((count * k, n), True, BOOL) if is_all(b_live, True) else rearranged(b_live)
    correlated = masked_matmul(windows(g), windows(g_live), rearranged(b), b_live)
    return _placed(correlated, extents + widths, slid + channels, table)
