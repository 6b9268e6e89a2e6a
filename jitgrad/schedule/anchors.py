"""Chooses the nodes that are computed once and kept. Every other node is inlined into its readers."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import Extent, typical
from jitgrad.ir.indexing import GATHER, SCATTER
from jitgrad.ir.leaves import IOTA
from jitgrad.ir.node import BOOL, INDEX, Node
from jitgrad.ir.ranges import RAMP_PRIMITIVES
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, count_long_axes, varying_axes
from jitgrad.schedule.target import Target

CHEAP = 6  # a shared value that costs no more than this is recomputed by each reader
CHEAP_SCALAR = 150  # a scalar is hoisted out of its readers' loops, so it may cost more,
FEW_SCALARS = 300  # unless the program is mostly scalars, whose readers have no loops
LONGEST_EXPRESSION = 600
UNROLLED_TERMS = 8
RECOMPUTED_TERMS = 64  # a sum this short can be unrolled, and so repeated with the same bits
SELECTED_UPDATES = 4  # a longer chain of updates is written piece by piece, not chosen between
MANY_ELEMENTS = 512
LONGEST_RAMP = 20


def folded_terms(node: Node) -> int:
    """A fold of a symbolic length counts as too long for anything to unroll."""
    count = math.prod(node.args[0].shape[axis] for axis in node.attrs[1])
    return sys.maxsize if type(count) is Extent else count


def count_uses(order: Sequence[Node]) -> Counter[Node]:
    """How many readers each node has, through views. One that reads elements repeatedly counts twice."""
    uses: Counter[Node] = Counter()
    for node in reversed(order):
        if node.op in (VIEW, RESHAPE):
            is_broadcast = node.size > 1 and len(varying_axes(node)) < count_long_axes(node.shape)
            uses[node.args[0]] += max(uses[node], 1) + is_broadcast
            continue
        for x in set(node.args):
            uses[x] = uses.get(x, 0) + 1
        if node.op is GATHER and typical(node.size) > typical(node.args[0].size):
            uses[node.args[0]] += 1
    return uses


def update_chain(node: Node, uses: Counter[Node], required: Container[Node]) -> list[Node]:
    """The updates that end in `node` and whose earlier results nobody else reads, earliest first."""
    chain = [node]
    while (base := chain[-1].args[0]).op is UPDATE and uses[base] == 1 and base not in required:
        chain.append(base)
    return chain[::-1]


def _ramp_cost(node: Node, ramps: Mapping[Node, int]) -> int | None:
    """That of an index or a mask made of positions. A kernel gains by seeing how, so it is not kept."""
    if node.op is IOTA:
        return 0
    if (
        not node.makeup & IOTA.bit
        or node.op not in (VIEW, *RAMP_PRIMITIVES)
        or node.dtype not in (INDEX, BOOL)
    ):
        return None
    walking = [x for x in node.args if x in ramps]
    shared = (x for x in node.args if x not in ramps and node.op is not VIEW)
    if not walking or any(len(varying_axes(x)) == count_long_axes(x.shape) for x in shared):
        return None
    price = sum(ramps[x] for x in walking) + (node.op is not VIEW)
    return price if price <= LONGEST_RAMP else None


def _merges_axes(node: Node) -> bool:
    """Its readers find an element by division, so vector lanes would gather from each piece of an update."""
    is_long = node.op is RESHAPE and typical(node.size) > MANY_ELEMENTS
    return is_long and count_long_axes(node.shape) < count_long_axes(node.args[0].shape)


def choose_anchors(
    order: Sequence[Node],
    uses: Counter[Node],
    given: set[Node],
    required: set[Node],
    inlined: Container[Node],
    target: Target,
) -> dict[Node, list[Node]]:
    """The nodes to keep beyond those `given`, each with the updates that write it piece by piece, if any."""
    extended = {node.args[0] for node in order if node.op is UPDATE and uses[node.args[0]] == 1} - required
    merged = set() if target.private_lanes else {node.args[0] for node in order if _merges_axes(node)}
    cheap_scalar = CHEAP_SCALAR if sum(not node.shape for node in order) <= FEW_SCALARS else CHEAP
    anchors: dict[Node, list[Node]] = {}
    cost: dict[Node, int] = {}
    ramps: dict[Node, int] = {}
    for node in order:
        if node in given or node.op.several_results:
            cost[node] = 1
            continue
        price = sum(map(cost.__getitem__, set(node.args)))
        keep = node in required or node.op is SCATTER
        if not keep and (ramped := _ramp_cost(node, ramps)) is not None:
            cost[node] = ramps[node] = ramped
            continue
        if isinstance(node.op, Elementwise):
            price += node.op.cost
        elif node.op is GATHER:
            price += 8
        elif node.op is REDUCE:
            price = (price + 1) * folded_terms(node)
            is_long = folded_terms(node) > UNROLLED_TERMS or price > LONGEST_EXPRESSION
            keep |= is_long and node not in inlined
        elif node.op is UPDATE:
            price += 2
            if node in extended:
                cost[node] = price
                continue
            if len(chain := update_chain(node, uses, required)) > SELECTED_UPDATES or node in merged:
                anchors[node], cost[node] = chain, 1
                continue
        if node.op not in (VIEW, RESHAPE) and node not in inlined:
            cheap = CHEAP if node.shape else cheap_scalar
            keep |= price > (LONGEST_EXPRESSION if uses[node] < 2 else cheap)
        if keep:
            anchors[node] = []
        cost[node] = 1 if keep else price
    return anchors
