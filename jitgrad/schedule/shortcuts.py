"""Rewrites that only make a lowered graph cheaper."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.ir.arithmetic import add, divide, sqrt, subtract
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered, rewrite
from jitgrad.ir.indexing import SCATTER, scatter
from jitgrad.ir.node import Node, at_source
from jitgrad.ir.views import broadcast_to, concatenate, reshape
from jitgrad.schedule.anchors import SELECTED_UPDATES
from jitgrad.schedule.elements import contractible

rsqrt = Elementwise("rsqrt", lambda x: x**-0.5, [None], cost=10)


def share_reciprocal_roots(roots: Sequence[Node]) -> list[Node]:
    """`a / sqrt(x)` as `a * rsqrt(x)`, which a gradient needs anyway, where nothing hangs on the last bit.

    Unlike a reciprocal in general, that of a square root can neither overflow nor underflow.
    """
    order = ordered(roots)
    loose, new = contractible(order), dict[Node, Node]()
    for node in order:
        args = tuple(new[x] for x in node.args)
        with at_source(node.source):
            if node.op is divide and args[1].op is sqrt and node in loose:
                new[node] = args[0] * rsqrt(args[1].args[0])
            else:
                new[node] = node if args == node.args else node.op.rebuild(node, *args)
    return [new[root] for root in roots]


def share_tables(roots: Sequence[Node]) -> list[Node]:
    """A sum of scatters as one scatter, so that `x[i] - x[j]` needs one table and not two."""

    def merged(node: Node) -> Node | None:
        if node.op not in (add, subtract) or any(
            x.op is not SCATTER or x.attrs is not add for x in node.args
        ):
            return None
        first, second = (list(x.args) for x in node.args)
        shape = second[0].shape
        if first[0].shape == shape:
            first = [reshape(x, (1, *shape)) for x in first]
        if first[0].shape[1:] != shape or first[0].shape[0] >= SELECTED_UPDATES:
            return None
        second[0] = -second[0] if node.op is subtract else second[0]
        values, *indices = map(_stacked, first, second)
        return scatter(add, values, indices, node.shape)

    return rewrite(roots, merged)


def _stacked(stack: Node, x: Node) -> Node:
    if broadcast_to(x, stack.shape) is stack:
        return broadcast_to(x, (stack.shape[0] + 1, *x.shape))
    return concatenate([stack, reshape(x, (1, *x.shape))], 0)
