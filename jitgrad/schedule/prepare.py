"""Rewrites a graph into the primitives that the scheduler handles."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jitgrad.ir.addresses import ACCESSES, simplify_access
from jitgrad.ir.arithmetic import (
    multiply,
    select,
    stop_gradient,
)
from jitgrad.ir.complex_lowering import lower_complex
from jitgrad.ir.custom import inline_custom
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Check, Graph, rewrite
from jitgrad.ir.leaves import constant
from jitgrad.ir.library import CALL, RESULT, site_of
from jitgrad.ir.loops.passes import has_loops, replace_throughout
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.pairwise import product
from jitgrad.ir.picking import pick_early
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import concatenate, reshape
from jitgrad.schedule.epilogues import with_epilogues
from jitgrad.schedule.fission import split_loops
from jitgrad.schedule.half_precision import lower_half
from jitgrad.schedule.products import PRODUCTS, factor_products, lower_product
from jitgrad.schedule.scatters import scatters_by_library
from jitgrad.schedule.shortcuts import share_reciprocal_roots, share_tables
from jitgrad.schedule.sliding import as_shifted_copies
from jitgrad.schedule.strips import in_strips
from jitgrad.schedule.symmetry import share_mirrored_sums
from jitgrad.schedule.target import Target


def prepare(graph: Graph, target: Target) -> list[Node]:
    """The outputs of `graph`, followed by its status if it has checks."""
    roots = [*graph.outputs, *([_status(graph.checks)] if graph.checks else [])]
    # Without what only derivatives needed, loops that differed in that alone are one, and others go unused.
    roots, steering = inline_custom(roots), (with_slopes_of, stop_gradient)
    roots = replace_throughout(roots, lambda x: x.op in steering, lambda x: x.args[0], *steering)
    roots = rewrite(roots, simplify_access, *ACCESSES) if has_loops(roots) else roots
    roots = share_mirrored_sums(roots)
    roots = lower(in_strips(factor_products(pick_early(split_loops(roots)), target), target), target)
    return with_epilogues(share_reciprocal_roots(roots), target)


def lower(roots: Sequence[Node], target: Target) -> list[Node]:
    """`roots` in the primitives that become tasks. The bodies of loops are left for later."""

    def others(node: Node) -> Node | None:
        if (widened := lower_half(node)) is not None:
            return widened
        if isinstance(node.op, Elementwise) and node.op.expand:
            return node.op.expand(*node.args)
        if node.op is REDUCE and node.attrs[0] is multiply and node.dtype.kind == "f":
            return product(node.args[0], node.attrs[1])  # a lane's own product could leave the range
        return as_shifted_copies(node)

    @functools.cache
    def expanded(call: Node) -> Sequence[Node] | None:
        expand = call.attrs.routine.expand if call.op is CALL and target.expands_routines else None
        return expand and expand(site_of(call))

    def routines(node: Node) -> Node | None:
        if node.op is RESULT and (results := expanded(node.args[0])):
            return results[node.attrs]
        return lower_product(node, target)

    roots = lower_complex(rewrite(roots, routines, *PRODUCTS, *[RESULT] * target.expands_routines))
    return share_tables(scatters_by_library(rewrite(roots, others), target))


def _status(checks: Sequence[Check]) -> Node:
    number, detail = constant(-1, INDEX), constant(0, INDEX)
    for index, check in reversed(list(enumerate(checks))):
        number, detail = select(check.failed, index, number), select(check.failed, check.detail, detail)
    return concatenate([reshape(number, (1,)), reshape(detail, (1,))], 0)
