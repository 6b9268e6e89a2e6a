"""A product that reads overlapping windows where they lie, so that no matrix is made of them.

Its left operand is `elements[rows[:, None] + columns]`, for two vectors of offsets.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from jitgrad.ir import masked
from jitgrad.ir.arithmetic import is_all, select
from jitgrad.ir.extents import is_symbolic
from jitgrad.ir.leaves import VARIABLE, constant
from jitgrad.ir.library import Routine, call
from jitgrad.ir.linear_indices import ZERO, Linear, as_reading
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import swap_last
from jitgrad.ir.views import RESHAPE, VIEW, base_of, keep_axes, reshape
from jitgrad.schedule.memory import dense_strides

LEAST_OVERLAP = 1.5  # how often the windows must show an element, on average


def _run(xp: Any, out: Any, rows: Any, columns: Any, elements: Any, b: Any, *masks: Any) -> None:
    places = rows[:, None] + columns
    if masks:
        a_live = masks[0][places] if masks[0].ndim else xp.broadcast_to(masks[0], places.shape)
        masked.MASKED_PRODUCT.run(xp, out, elements[places], b, a_live, masks[1])
    else:
        xp.matmul(elements[places], b, out=out[0])


INDIRECT_PRODUCT = Routine("indirect_matmul", _run)


def as_indirect_product(node: Node) -> Node | None:
    """A `MATMUL` or a `MASKED_MATMUL` as that call, if either operand is a matrix of windows."""
    (a, b), (a_live, b_live) = node.args[:2], masked.masks_of(node)
    if node.ndim != 2 or node.dtype.char not in "fd" or is_symbolic((*a.shape, *b.shape)):
        return None
    if (product := _with_windows_first(a, a_live, b, b_live)) is not None:
        return product
    product = _with_windows_first(*map(swap_last, (b, b_live, a, a_live)))
    return product and swap_last(product)


def _with_windows_first(a: Node, a_live: Node, b: Node, b_live: Node) -> Node | None:
    matrix = base_of(a)
    if matrix.op is not RESHAPE or matrix.ndim != 2 or a not in (matrix, swap_last(matrix)):
        return None
    windows = matrix.args[0]
    base, forms = as_reading(windows)
    if is_symbolic((*windows.shape, *base.shape, *(x.start for x in forms))) or base.ndim < 2:
        return None
    counts = [n for n in range(windows.ndim) if math.prod(windows.shape[:n]) == matrix.shape[0]]
    if not counts or windows.size < LEAST_OVERLAP * base.size:
        return None
    if (live := _mask_of(a_live if a is matrix else swap_last(a_live), base, windows)) is None:
        return None

    order = _storage_order(base, forms)
    strides = dict(zip(order, dense_strides(tuple(base.shape[axis] for axis in order)), strict=True))
    flat = functools.reduce(lambda total, axis: total.plus(forms[axis], strides[axis]), order, ZERO)

    def offsets(axes: range, start: int) -> Node:
        shape = windows.shape[axes.start : axes.stop]
        return reshape(flat.on(axes)._replace(start=start).as_node(shape), (math.prod(shape),))

    def stored(x: Node) -> Node:
        return reshape(keep_axes(x, order), (x.size,)) if x.ndim else x

    sides = [offsets(range(counts[0]), flat.start), offsets(range(counts[0], windows.ndim), 0)]
    operands = [*(sides if a is matrix else sides[::-1]), stored(select(live, base, 0)), select(b_live, b, 0)]
    masks = [] if is_all(live, True) and is_all(b_live, True) else [stored(live), b_live]
    return call(INDIRECT_PRODUCT, operands + masks, [((a.shape[0], b.shape[1]), a.dtype)])[0]


def _mask_of(live: Node, base: Node, windows: Node) -> Node | None:
    """The mask of `base` whose windows make up the matrix `live`."""
    if is_all(live, True):
        return constant(True)
    if live.op is not RESHAPE or windows.op is VIEW or live.args[0].op is not windows.op:
        return None
    mask, *indices = live.args[0].args
    return mask if mask.shape == base.shape and tuple(indices) == windows.args[1:] else None


def _storage_order(base: Node, forms: Sequence[Linear]) -> list[int]:
    """An array that has yet to be computed is stored in the order in which the windows come to its axes."""
    if base.op is VARIABLE:
        return list(range(base.ndim))
    return sorted(
        range(base.ndim), key=lambda axis: min([*forms[axis].steps, *forms[axis].tables], default=-1)
    )
