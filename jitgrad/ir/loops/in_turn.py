"""Combining values into an array one after another."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import Node
from jitgrad.ir.views import base_of, keep_axes, varying_axes


def combined_at(combine: Elementwise, array: Node, values: Node, indices: Sequence[Node]) -> Node:
    """Unlike a plain `put`, this allows for indices that repeat: it takes those one after another."""
    distinct = {axis for index in indices if base_of(index).op is IOTA for axis in varying_axes(index)}
    axis = next((a for a, extent in enumerate(values.shape) if extent > 1 and a not in distinct), None)
    if axis is None:
        return put(array, combine(gather(array, indices), values), indices)
    loop = Loop(values.shape[axis], values.shape[axis])
    order = [axis, *(a for a in range(values.ndim) if a != axis)]
    value, *index = (loop.slice(keep_axes(x, order)) for x in (values, *indices))
    carry = loop.carry(array)
    loop.next[carry] = combined_at(combine, carry, value, index)
    return loop.close().finals[carry]
