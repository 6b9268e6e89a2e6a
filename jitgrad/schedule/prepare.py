"""Rewrites a graph into the primitives that the scheduler handles."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitgrad.ir.addresses import simplify_access
from jitgrad.ir.arithmetic import (
    bitwise_and,
    bitwise_or,
    cast,
    maximum,
    minimum,
    multiply,
    select,
    stop_gradient,
)
from jitgrad.ir.complex_lowering import lower_complex
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import most
from jitgrad.ir.graph import Check, Graph, rewrite
from jitgrad.ir.indexing import SCATTER, carried_axis
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import Routine, call
from jitgrad.ir.loops.passes import has_loops, replace_throughout
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.pairwise import product
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.routines.recursive_filter import filter_as_loop
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import concatenate, keep_axes, reshape, varying_axes
from jitgrad.schedule.fission import split_loops
from jitgrad.schedule.half_precision import lower_half
from jitgrad.schedule.memory import dense_strides
from jitgrad.schedule.products import factor_products, lower_product
from jitgrad.schedule.shortcuts import share_reciprocal_roots, share_tables
from jitgrad.schedule.sliding import as_shifted_copies
from jitgrad.schedule.target import Target


def prepare(graph: Graph, target: Target) -> list[Node]:
    """The outputs of `graph`, followed by its status if it has checks."""
    roots = [*graph.outputs, *([_status(graph.checks)] if graph.checks else [])]
    # Without what only derivatives needed, loops that differed in that alone are one, and others go unused.
    roots = replace_throughout(inline_custom(roots), _only_steers_derivatives, lambda x: x.args[0])
    roots = rewrite(roots, simplify_access) if has_loops(roots) else roots
    return share_reciprocal_roots(lower(factor_products(split_loops(roots), target), target))


def _only_steers_derivatives(node: Node) -> bool:
    return node.op in (with_slopes_of, stop_gradient)


def lower(roots: Sequence[Node], target: Target) -> list[Node]:
    """`roots` in the primitives that become tasks. The bodies of loops are left for later."""

    def others(node: Node) -> Node | None:
        if (widened := lower_half(node)) is not None:
            return widened
        if isinstance(node.op, Elementwise) and node.op.expand:
            return node.op.expand(*node.args)
        if node.op is REDUCE and node.attrs[0] is multiply and node.dtype.kind == "f":
            return product(node.args[0], node.attrs[1])  # a lane's own product could leave the range
        if (shifted := as_shifted_copies(node)) is not None:
            return shifted
        if node.op is SCATTER and target.large_scatter and most(node.nbytes) > target.table_bytes / 2:
            return _scatter_by_library(node, target.large_scatter)
        return None

    def routines(node: Node) -> Node | None:
        as_loop = filter_as_loop(node) if target.filters_in_loops else None
        return lower_product(node, target) if as_loop is None else as_loop

    return share_tables(rewrite(lower_complex(rewrite(roots, routines)), others))


def _status(checks: Sequence[Check]) -> Node:
    number, detail = constant(-1, INDEX), constant(0, INDEX)
    for index, check in reversed(list(enumerate(checks))):
        number, detail = select(check.failed, index, number), select(check.failed, check.detail, detail)
    return concatenate([reshape(number, (1,)), reshape(detail, (1,))], 0)


def _scatter_by_library(node: Node, routine: Routine) -> Node:
    """A scatter as `routine(keys[n], values[n, width]) -> [slots, width]`."""
    values, *indices = node.args
    carried: dict[int, int] = {}  # axis of the table -> axis of the values, for those that keys ignore
    for axis, index in enumerate(indices):
        along = carried_axis(index, node.shape[axis])
        others = indices[:axis] + indices[axis + 1 :]
        if along is not None and not any(along in varying_axes(x) for x in others):
            carried[axis] = along
    keyed = [axis for axis in range(node.ndim) if axis not in carried]
    entries = [axis for axis in range(values.ndim) if axis not in carried.values()]
    slots, width = tuple(node.shape[axis] for axis in keyed), math.prod(node.shape[axis] for axis in carried)

    key, valid = constant(0, INDEX), constant(True)
    for axis, stride in zip(keyed, dense_strides(slots), strict=True):
        index = keep_axes(indices[axis], entries)
        key, valid = key + index * stride, valid & (index >= 0) & (index < node.shape[axis])
    key = cast(select(valid, key, -1), np.int32 if most(math.prod(slots)) < 2**31 else INDEX)
    rows = reshape(keep_axes(values, [*entries, *carried.values()]), (values.size // width, width))
    combine = {bitwise_or: maximum, bitwise_and: minimum}.get(node.attrs, node.attrs)
    result = [((math.prod(slots), width), node.dtype)]
    (table,) = call(routine, [reshape(key, (key.size,)), rows], result, combine=combine.name)
    order = [*keyed, *carried]
    return keep_axes(
        reshape(table, [node.shape[axis] for axis in order]), [order.index(a) for a in range(node.ndim)]
    )
