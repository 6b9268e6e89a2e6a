"""When a cotangent's common factors may wait until after a sum.

Such a scale may be what keeps the product of the other factors in range, as the `1 / s` from `log(s)` does
for `exp(w * x) * x`. So it is multiplied in before a second factor, as plain reverse mode would have it,
unless that holds up the pass over the data and the caller can check afterwards that nothing left the range.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from jitgrad.autodiff.activity import Activity
from jitgrad.autodiff.cotangent import Cotangent, divisor_of
from jitgrad.ir.arithmetic import (
    absolute,
    add,
    divide,
    maximum,
    multiply,
    not_equal,
    select,
    stop_gradient,
    subtract,
)
from jitgrad.ir.edges import gap
from jitgrad.ir.extents import same
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE, any_flag
from jitgrad.ir.transcendental import exp
from jitgrad.ir.views import RESHAPE, VIEW, base_of, varying_axes

# A scale that comes from a reduction of no more elements than this is not worth postponing.
_SHORT_FOLD = 256
# A scale up to this size lifts only the very smallest numbers out of underflow.
_SLIGHT = 256


def before_a_factor(g: Cotangent, activity: Activity) -> Cotangent:
    """`g`, ready to be multiplied by more."""
    leading = list(itertools.takewhile(_normalises_rows, g.arrays))
    if len(leading) == len(g.arrays):
        return g
    scales = [x for x in (*g.scalars, *leading) if not _is_shifted_sum(divisor_of(base_of(x)))]
    if activity.postponed is None:
        return g.multiplied_in(scales)
    late = [x for x in scales if x.shape or activity.largest_fold(x) > _SHORT_FOLD]
    products = itertools.accumulate((x for x in late if not x.shape), operator.mul)
    activity.postponed.update(dict.fromkeys((*map(base_of, late), *products)))
    return g.multiplied_in([x for x in scales if x not in late])


def may_have_left_range(gradients: Sequence[Node], activity: Activity) -> Node:
    """Whether a gradient could have been lost because a scale was postponed: a boolean scalar."""
    scales = list(activity.postponed or ())
    order = ordered(gradients, activity.nodes) if scales else []
    scaled = dependents(order, [*scales, *filter(None, map(divisor_of, scales))])
    unscaled = {
        base_of(x): None
        for node in order
        if node in scaled and node.op in (multiply, divide)
        for x in node.args
        if x not in scaled and base_of(x).args and base_of(x) not in activity.nodes
    }

    def is_extreme(x: Node) -> Node:
        size, bound = absolute(x), float(np.finfo(x.dtype).max) ** (1 / 3)
        return (size > bound) | ((size < 1 / bound) & not_equal(size, 0))

    def own_factors(x: Node) -> list[Node]:
        if base_of(x) in activity.nodes or not base_of(x).args:
            return [x]
        return [z for y in x.args for z in own_factors(y)] if x.op is multiply else []

    def is_lost(x: Node) -> Node:
        """A zero of the function's own makes a product zero in any order."""
        is_tiny = absolute(x) < float(np.finfo(x.dtype).tiny)
        return functools.reduce(operator.and_, (not_equal(y, 0) for y in own_factors(x)), is_tiny)

    overflows = any_flag(~(absolute(x) < np.inf) for x in gradients if x in scaled)
    underflows = any_flag(map(is_lost, unscaled))
    return (
        any_flag(map(is_extreme, scales))
        | overflows
        | (underflows & any_flag(absolute(x) > _SLIGHT for x in scales))
    )


def _normalises_rows(x: Node) -> bool:
    """Whether `x` is a broadcast of the reciprocals of sums."""
    total = divisor_of(base_of(x))
    if total is None or not varying_axes(x) or same(total.size, x.size):
        return False
    terms = total.args if total.op is add else [total]
    return any(y.op is REDUCE and y.attrs[0] is add for y in map(_behind, terms))


def _is_shifted_sum(total: Node | None) -> bool:
    """Whether it is `sum(exp(x - max(x)))`, which lies between 1 and the number of its terms."""
    if total is None or (total := _behind(total)).op is not REDUCE or total.attrs[0] is not add:
        return False
    if total.args[0].op is not exp or (shifted := total.args[0].args[0]).op not in (subtract, gap):
        return False
    x, peak = map(_behind, shifted.args)
    while peak.op in (maximum, select):  # which keep it finite
        peak = _behind(peak.args[peak.op is select])
    return peak.op is REDUCE and peak.attrs == (maximum, total.attrs[1]) and _behind(peak.args[0]) is x


def _behind(x: Node) -> Node:
    while x.op in (VIEW, RESHAPE, stop_gradient):
        x = x.args[0]
    return x
