"""Forward mode through vectors that may turn in a way that is not known (`ir/routines/gauge.py`).

The tangents are found again with two amounts of some turn. An element that feels it changes in proportion,
which rounding errors do not, and is NaN.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from jitgrad.autodiff.edges.spectra import WIDER
from jitgrad.ir.arithmetic import absolute, cast, select
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.library import CALL, site_of
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.passes import replace_throughout, with_bodies
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.reductions import any_of
from jitgrad.ir.routines.gauge import gauge_tangent, is_untried_gauge, up_to_gauge
from jitgrad.ir.routines.matrices import largest_element
from jitgrad.ir.views import full


def unless_gauge_dependent(tangents: Sequence[Node]) -> list[Node]:
    """`tangents`, with NaN in the elements that depend on an unknown turn."""
    order = ordered(tangents)
    marks = [node for node in order if any(map(is_untried_gauge, with_bodies([node])))]
    if not marks:
        return list(tangents)
    reached = dependents(order, marks)
    marked = [x for x in dict.fromkeys(tangents) if x in reached]
    is_single = any(x.dtype.char in "efF" for x in with_bodies(order))
    tolerance = float(np.finfo(np.float32 if is_single else float).eps) ** 0.5
    plain = replace_throughout(marked, is_untried_gauge, _tried, CALL)
    flags = (full((), True, BOOL) if x.op is LOOP else any_of(x.args[0].args[1]) for x in marks)
    branch = Loop(cast(functools.reduce(operator.or_, flags), INDEX), 1)
    carries = [branch.carry(full(x.shape, False, BOOL)) for x in marked]
    turned = [
        replace_throughout(marked, is_untried_gauge, functools.partial(_turned, amount), CALL)
        for amount in (1, WIDER)
    ]
    for carry, x, near, far in zip(carries, plain, *turned, strict=True):
        branch.next[carry] = absolute(far - x - WIDER * (near - x)) < tolerance * absolute(near - x)
    found = {
        old: x * select(is_felt, full((), np.nan, x.dtype), 1)
        for old, x, is_felt in zip(marked, plain, branch.listed(), strict=False)
    }
    return [found.get(x, x) for x in tangents]


def _tried(node: Node) -> Node:
    mark = site_of(node.args[0])
    return up_to_gauge(*mark.operands, mixes=mark.options["mixes"], is_tried=True)


def _turned(amount: float, node: Node) -> Node:
    mark = site_of(node.args[0])
    vectors, is_free, tangent = mark.operands
    speed = cast(largest_element(tangent) / largest_element(vectors), tangent.dtype)
    return tangent + amount * speed * gauge_tangent(vectors, is_free, mixes=mark.options["mixes"])
