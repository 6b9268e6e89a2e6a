"""When a cotangent's common factors may wait until after a sum.

Such a scale may be what keeps the product of the other factors in range, as the `1 / s` from `log(s)` does
for `exp(w * x) * x`. So it is multiplied in before a second factor, as plain reverse mode would have it,
unless that holds up the pass over the data and the caller can check afterwards that it was of moderate size.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable

import numpy as np

from jitgrad.autodiff.activity import Activity
from jitgrad.autodiff.cotangent import Cotangent, divisor_of
from jitgrad.ir.arithmetic import absolute, add, maximum, not_equal, select, stop_gradient, subtract
from jitgrad.ir.edges import gap
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import REDUCE, any_of
from jitgrad.ir.transcendental import exp
from jitgrad.ir.views import RESHAPE, VIEW, base_of, varying_axes

# A scale that comes from a reduction of no more elements than this is known before any pass over data.
_SHORT_FOLD = 16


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


def any_extreme(scales: Iterable[Node]) -> Node:
    """Whether any is so far from 1 that a gradient well within range could have been lost."""

    def is_extreme(x: Node) -> Node:
        size, bound = absolute(x), float(np.finfo(x.dtype).max) ** (1 / 3)
        return any_of((size > bound) | ((size < 1 / bound) & not_equal(size, 0)))

    return functools.reduce(operator.or_, map(is_extreme, scales), constant(False))


def _normalises_rows(x: Node) -> bool:
    """Whether `x` is a broadcast of the reciprocals of sums."""
    total = divisor_of(base_of(x))
    if total is None or not varying_axes(x) or total.size == x.size:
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
