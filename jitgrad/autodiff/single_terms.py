"""Sums of which the mask of one direction leaves a single term. Reading it saves a factor of their length."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import add, bitwise_and, bitwise_or, equal, is_all, select
from jitgrad.ir.graph import rewrite
from jitgrad.ir.indexing import carried_axis, gather
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.masked import MASKED_MATMUL
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import REDUCE, product_terms, reduce
from jitgrad.ir.views import (
    base_of,
    broadcast_to,
    full,
    keep_axes,
    operands_behind,
    positions,
    varying_axes,
)


class _Spike(NamedTuple):
    """A mask that is `rest` at position `at` along `axis`, and false elsewhere."""

    axis: int
    at: Node
    rest: Node

    def of(self, x: Node) -> Node:
        """`x` at that position, without the axis."""
        others = [axis for axis in range(x.ndim) if axis != self.axis]
        if self.axis not in varying_axes(x):
            return keep_axes(x, others)
        shape, varying = tuple(x.shape[axis] for axis in others), sorted(varying_axes(x))
        indices = [self.at if a == self.axis else positions(shape, others.index(a)) for a in varying]
        return broadcast_to(gather(keep_axes(x, varying), indices), shape)


def _conjuncts(mask: Node) -> list[Node]:
    pending, seen, conjuncts = [mask], set(), []
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        if base_of(part).op is bitwise_and:
            pending += operands_behind(part)
        else:
            conjuncts.append(part)
    return conjuncts


def _spike(mask: Node, axes: Iterable[int], coordinates: Container[Node]) -> _Spike | None:
    parts = _conjuncts(mask)
    for part in (x for x in parts if base_of(x).op is equal):
        index, at = sorted(operands_behind(part), key=lambda x: base_of(x) in coordinates)
        if base_of(at) in coordinates and base_of(index).op is IOTA:
            axis = carried_axis(index, base_of(index).size)
            if axis is not None and axis in axes:
                others = (x for x in parts if x is not part)
                rest = functools.reduce(operator.and_, others, full(mask.shape, True, BOOL))
                return _Spike(axis, base_of(at), rest)
    return None


def read_single_terms(roots: Sequence[Node], coordinates: Container[Node]) -> list[Node]:
    """`roots` with such sums as reads. Each coordinate is within the counter that it is compared to."""

    def simpler(node: Node) -> Node | None:
        if node.op is MASKED_MATMUL:
            left, right = product_terms(*node.args[2:])
            if spike := _spike(left & right, [node.ndim - 1], coordinates):
                a, b = map(spike.of, product_terms(*node.args[:2]))
                return select(spike.of(spike.rest), a * b, 0)
        if node.op is not REDUCE:
            return None
        (x,), (combine, axes) = node.args, node.attrs
        is_masked_sum = combine is add and x.op is select and is_all(x.args[2], 0)
        if not (is_masked_sum or (combine is bitwise_or and x.dtype == BOOL)):
            return None
        if (spike := _spike(x.args[0] if is_masked_sum else x, axes, coordinates)) is None:
            return None
        live = spike.of(spike.rest)
        terms = select(live, spike.of(x.args[1]), 0) if is_masked_sum else live
        return reduce(combine, terms, [axis - (axis > spike.axis) for axis in axes if axis != spike.axis])

    return rewrite(roots, simpler)
