"""Hands scatters into large tables to a library. Those that are added together share a call and a table."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jitgrad.ir.arithmetic import add, bitwise_and, bitwise_or, cast, maximum, minimum, select, subtract
from jitgrad.ir.extents import most
from jitgrad.ir.graph import ordered, rebuilt
from jitgrad.ir.indexing import SCATTER, carried_axis
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import INDEX, Node, at_source
from jitgrad.ir.views import keep_axes, reshape, varying_axes
from jitgrad.schedule.memory import dense_strides
from jitgrad.schedule.target import Target

MOST_TERMS = 8

Terms = list[tuple[Node, bool]]  # scatters, each with whether it is subtracted


def scatters_by_library(roots: Sequence[Node], target: Target) -> list[Node]:
    if target.large_scatter is None:
        return list(roots)
    order = ordered(roots)
    readers = Counter([*roots, *(x for node in order for x in node.args)])
    sums: dict[Node, Terms] = {}
    for node in order:
        if node.op is SCATTER and most(node.nbytes) > target.table_bytes / 2:
            sums[node] = [(node, False)]
        elif node.op in (add, subtract) and all(x in sums and readers[x] == 1 for x in node.args):
            first, second = map(sums.__getitem__, node.args)
            terms = first + [(x, is_negated != (node.op is subtract)) for x, is_negated in second]
            if len(terms) <= MOST_TERMS and {(x.attrs, *_carried(x)) for x, _ in terms} == {
                (add, *_carried(first[0][0]))
            }:
                sums[node] = terms
                del sums[node.args[0]], sums[node.args[1]]
    new: dict[Node, Node] = {}
    for node in order if sums else ():
        new[node] = rebuilt(node, tuple(map(new.__getitem__, node.args)))
        if node in sums:
            with at_source(node.source):
                new[node] = _as_call(sums[node], new, target.large_scatter)
    return [new.get(root, root) for root in roots]


def _carried(scatter: Node) -> dict[int, int]:
    """The axes of the table that keys can ignore, each with that of the values which runs along it."""
    indices, carried = scatter.args[1:], {}
    for axis, index in enumerate(indices):
        along = carried_axis(index, scatter.shape[axis])
        others = indices[:axis] + indices[axis + 1 :]
        if along is not None and not any(along in varying_axes(x) for x in others):
            carried[axis] = along
    return carried


def _as_call(terms: Terms, new: dict[Node, Node], routine: Routine) -> Node:
    """As `routine(keys[n], values[n, width], ...) -> [slots, width]`, on the `new` operands."""
    table = terms[0][0]
    shape, across = table.shape, list(_carried(table))
    keyed = [axis for axis in range(table.ndim) if axis not in across]
    slots, width = tuple(shape[axis] for axis in keyed), math.prod(shape[axis] for axis in across)
    operands: list[Node] = []
    for scatter, _ in terms:
        (values, *indices), along = map(new.__getitem__, scatter.args), _carried(scatter).values()
        entries = [axis for axis in range(values.ndim) if axis not in along]
        key, valid = constant(0, INDEX), constant(True)
        for axis, stride in zip(keyed, dense_strides(slots), strict=True):
            index = keep_axes(indices[axis], entries)
            key, valid = key + index * stride, valid & (index >= 0) & (index < shape[axis])
        key = cast(select(valid, key, -1), np.int32 if most(math.prod(slots)) < 2**31 else INDEX)
        rows = reshape(keep_axes(values, [*entries, *along]), (values.size // width, width))
        operands += reshape(key, (key.size,)), rows
    combine = {bitwise_or: maximum, bitwise_and: minimum}.get(table.attrs, table.attrs)
    result, negated = [((math.prod(slots), width), table.dtype)], tuple(x for _, x in terms)
    (folded,) = call(routine, operands, result, combine=combine.name, negated=negated)
    order = [*keyed, *across]
    return keep_axes(
        reshape(folded, [shape[axis] for axis in order]), [order.index(a) for a in range(table.ndim)]
    )
