"""Combining values into an array one after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jitgrad.ir.addresses import drops_of, versions
from jitgrad.ir.arithmetic import minimum
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_one
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import Node
from jitgrad.ir.picking import rows_of
from jitgrad.ir.ranges import distinct_axes, ends_along, support
from jitgrad.ir.views import keep_axes


def combined_at(combine: Elementwise, array: Node, values: Node, indices: Sequence[Node]) -> Node:
    """Unlike a plain `put`, this allows for indices that repeat: it takes those one after another."""
    kept, places = drops_of(indices)
    distinct = distinct_axes(places)
    axis = next(
        (a for a, extent in enumerate(values.shape) if not is_one(extent) and a not in distinct), None
    )
    if axis is None:
        return put(array, combine(gather(array, places), values), indices)
    if ends := ends_along(support(kept), axis):  # the padding takes no steps, and is not computed
        loop = Loop(functools.reduce(minimum, ends), values.shape[axis])
        value, *index = rows_of([values, *indices], axis, loop.position, stop=versions(array))
    else:
        loop = Loop(values.shape[axis], values.shape[axis])
        order = [axis, *(a for a in range(values.ndim) if a != axis)]
        value, *index = (loop.slice(keep_axes(x, order)) for x in (values, *indices))
    carry = loop.carry(array)
    loop.next[carry] = combined_at(combine, carry, value, index)
    return loop.close().finals[carry]
