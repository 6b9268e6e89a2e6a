"""Rewrites that only make a lowered graph cheaper."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jitgrad.ir.arithmetic import add, divide, multiply, negative, sqrt, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import is_short, same
from jitgrad.ir.graph import ordered, rebuilt, rewrite, uses
from jitgrad.ir.indexing import SCATTER, scatter
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.views import broadcast_to, concatenate, reshape, uniform_value
from jitgrad.schedule.anchors import SELECTED_UPDATES
from jitgrad.schedule.elements import contractible

rsqrt = Elementwise("rsqrt", lambda x: x**-0.5, [None], cost=10)


def share_reciprocal_roots(roots: Sequence[Node]) -> list[Node]:
    """`a / sqrt(x)` as `a * rsqrt(x)`, which a gradient needs anyway, where nothing hangs on the last bit.

    Unlike a reciprocal in general, that of a square root can neither overflow nor underflow.
    """
    if not uses(roots, sqrt):
        return list(roots)
    order = ordered(roots)
    loose, new = contractible(order), dict[Node, Node]()
    for node in order:
        args = tuple(map(new.__getitem__, node.args))
        if node.op is divide and args[1].op is sqrt and node in loose:
            with at_source(node.source):
                new[node] = args[0] * rsqrt(args[1].args[0])
        else:
            new[node] = rebuilt(node, args)
    return [new[root] for root in roots]


class _Scattered(NamedTuple):
    """`scale * table + rest`, where `table` is a scatter that adds."""

    table: Node
    scale: float
    rest: tuple[Node, ...] = ()


def share_tables(roots: Sequence[Node]) -> list[Node]:
    """A sum of scatters as one scatter, so that `x[i] - x[j]` needs one table and not two."""

    def merged(node: Node) -> Node | None:
        if node.op not in (add, subtract) or node.dtype.kind != "f":
            return None
        first, second = _scattered(node.args[0]), _scattered(node.args[1])
        if first is None or second is None or second.rest:
            return None
        # An infinite scale does not distribute: each table's zeros and signs count.
        if math.isinf(first.scale) or abs(ratio := second.scale / first.scale) not in (0.25, 0.5, 1, 2, 4):
            return None
        stacks, (values, *indices) = first.table.args, second.table.args
        if same(stacks[0].shape, values.shape):
            stacks = tuple(reshape(x, (1, *x.shape)) for x in stacks)
        if not same(stacks[0].shape[1:], values.shape) or not is_short(
            stacks[0].shape[0], SELECTED_UPDATES - 1
        ):
            return None
        values, *indices = map(_stacked, stacks, [values * (ratio if node.op is add else -ratio), *indices])
        return functools.reduce(add, first.rest, scatter(add, values, indices, node.shape) * first.scale)

    return rewrite(roots, merged, add, subtract) if uses(roots, SCATTER) else list(roots)


def _scattered(node: Node, within_sum: bool = False) -> _Scattered | None:
    if node.op is SCATTER and node.attrs is add:
        return _Scattered(node, 1.0)
    if node.op is negative and node.args[0].op is SCATTER and node.args[0].attrs is add:
        return _Scattered(node.args[0], -1.0)
    for x, other in (node.args, node.args[::-1]) if node.op in (add, multiply) else ():
        if node.op is add and not within_sum and (found := _scattered(x, within_sum=True)):
            return found._replace(rest=(other,))
        if node.op is multiply and x.op is SCATTER and x.attrs is add and (scale := uniform_value(other)):
            return _Scattered(x, float(scale))
    return None


def _stacked(stack: Node, x: Node) -> Node:
    if broadcast_to(x, stack.shape) is stack:
        return broadcast_to(x, (stack.shape[0] + 1, *x.shape))
    return concatenate([stack, reshape(x, (1, *x.shape))], 0)
