"""Roots at which the function does not pass smoothly through zero, so that the implicit theorem fails."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, equal, maximum, minimum, select
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import reduce
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full, positions
from jitgrad.libraries.scipy.solvers.callbacks import moves
from jitgrad.libraries.scipy.solvers.formulas import Formula, jacobian, slope
from jitgrad.libraries.scipy.solvers.roots.implicit import implicit_root
from jitgrad.libraries.scipy.solvers.switches import switches_of
from jitgrad.libraries.scipy.solvers.vectors import held, leading, solved

NEAR_ENOUGH = 1e-4  # of its size: how far an unfinished search may be from a root, and share its derivative


def unless_unfinished(root: Node, f: Formula, is_unfinished: Node, *, coupled: bool) -> Node:
    """`root`, with NaN for its derivatives if the search gave up some way from a zero of `f`."""
    if not moves(root):
        return root
    x, f = held(root), f.held()
    if coupled:
        is_near = reduce(maximum, absolute(solved(jacobian(f, x), f(x)))) <= NEAR_ENOUGH * reduce(
            maximum, absolute(x)
        )
    else:
        is_near = absolute(f(x)) <= NEAR_ENOUGH * absolute(x * slope(f, x))
    return with_slopes_of(root, root * select(is_unfinished & ~is_near, full((), np.nan, float), 1))


def following_jumps(
    root: Node, f: Formula, low: Node, high: Node, apply: Callable[[Formula, Node], Node] = Formula.__call__
) -> Node:
    """`root`, each element of which moves with the jump, if `f` crosses zero by one between `low` and `high`.

    `apply(formula, x)` evaluates a formula that has the arguments of `f` for each element of `x`.
    """
    switches = switches_of(f, list(f.graph.inputs)) if moves(root) else None
    if switches is None or not switches.moving:
        return root

    def value(x: Node) -> Node:
        return apply(f.held(), x)

    thrown = absolute(apply(switches.sides.held(), high) - apply(switches.sides.held(), low)) > 0
    places, count = positions(thrown.shape, root.ndim), thrown.shape[-1]
    first = reduce(minimum, select(thrown, places, count), [root.ndim])
    steepest = maximum(absolute(slope(value, low)), absolute(slope(value, high)))
    is_jump = (first < count) & (absolute(value(high) - value(low)) > 2 * steepest * (high - low))

    def gap(x: Node) -> Node:
        gaps = select(equal(places, leading(first, places.shape)), apply(switches.gaps, x), 0)
        return reduce(add, gaps, [root.ndim])

    return with_slopes_of(root, select(is_jump, implicit_root(held(root), gap, coupled=False), root))
