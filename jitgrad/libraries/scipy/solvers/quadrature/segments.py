"""The range of an integral, cut at break points into segments that are each mapped to the unit interval."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, minimum, select, stop_gradient
from jitgrad.ir.leaves import VARIABLE, iota
from jitgrad.ir.library import RESULT
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import base_of, full
from jitgrad.libraries.scipy.solvers.formulas import Formula
from jitgrad.libraries.scipy.solvers.roots.implicit import is_root
from jitgrad.libraries.scipy.solvers.vectors import count_of, held, item, joined, leading, picked, rows_at

_SAME = 1e-12  # two break points this close, relatively, are one
_SMALL, _MOST_MOVED = 64, 200  # elements of a node, and nodes


@dataclass(frozen=True)
class Segments:
    """`edges` ascend, and after `count` segments they repeat the last. The ends may be `unbounded`."""

    edges: Node
    count: Node
    unbounded: bool

    @staticmethod
    def between(low: Node, high: Node, points: Node | None, unbounded: bool) -> Segments:
        """Points that are not inside, or that repeat an earlier one, are left out."""
        if points is None:
            return Segments(joined([low, high]), full((), 1, INDEX), unbounded)
        square = (points.size, points.size)
        own, is_later = leading(points, square), leading(iota(points.size), square) > iota(points.size)
        is_kept = (points > low) & (points < high) & ~any_of(is_later & coincide(own, points), [1])
        rank = reduce(add, cast(is_kept & (points < own), INDEX), [1])
        chosen = is_kept & equal(leading(iota(points.size), square), rank)
        inner = select(any_of(chosen, [1]), reduce(add, select(chosen, points, 0), [1]), high)
        return Segments(joined([low, inner, high]), count_of(is_kept) + 1, unbounded)

    def held(self) -> Segments:
        return replace(self, edges=held(self.edges))

    def place(self, segment: Node, u: Node) -> tuple[Node, Node]:
        """The point `u` of the way along a segment, and its derivative in `u`. Infinity is at zero."""
        if self.edges.size == 2:
            low, high = item(self.edges, 0), item(self.edges, 1)
        else:
            pick = picked if self.edges.size <= _SMALL else rows_at
            low, high = pick(self.edges, segment), pick(self.edges, segment + 1)
        x, width = low + (high - low) * u, high - low
        if not self.unbounded:
            return x, width
        far, rises, falls = (1 - u) / u, high >= np.inf, low <= -np.inf
        x = select(rises, low + far, select(falls, high - far, x))
        return x, select(rises | falls, 1 / (u * u), width)

    def places(self, segments: Node, u: Node) -> list[Node]:
        return Formula.of(self.place, item(segments, 0), item(u, 0)).mapped(segments, u)

    def is_used(self, segment: Node) -> Node:
        return segment < self.count if self.edges.size > 2 else full(segment.shape, True, bool)


def sharing_causes(integrand: Formula) -> Formula:
    """`integrand`, with the small calculations that lead to its operands moved inside.

    Where a singularity sits at a moving edge, the derivatives in the edge and in the parameter that moves
    them both diverge. Only that in their common cause is finite.
    """
    taken = itertools.count()

    def recomputes(node: Node) -> bool:
        maker = node.args[0] if node.op is RESULT else node
        is_opaque = maker.op.several_results and not is_root(maker)
        is_plain = maker.op not in (VARIABLE, stop_gradient) and not is_opaque
        is_small = all(base_of(x).size <= _SMALL for x in (node, *maker.args))
        return is_plain and is_small and (node.op.several_results or next(taken) < _MOST_MOVED)

    return integrand.reaching_back(recomputes)


def coincide(a: Node, b: Node) -> Node:
    return absolute(a - b) <= _SAME * minimum(absolute(a), absolute(b))
