"""Sends a call that is at a special point to a program of its own, which is traced when first needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from jitgrad.autodiff.edges.special_points import is_undefined, settled
from jitgrad.autodiff.edges.tables import Problem
from jitgrad.autodiff.edges.ties import Ties
from jitgrad.ir.arithmetic import cast, is_all
from jitgrad.ir.graph import ordered, substitute
from jitgrad.ir.leaves import constant
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import INDEX, Node, at_source, current_source, derived
from jitgrad.ir.views import full
from jitgrad.tracer.trace import Retrace, Trace, current_trace

_SMALL = 10**7  # elements

Derivatives = Sequence[Node | None]


def at_special_points(
    outputs: Sequence[Node],
    inputs: Sequence[Node],
    derive: Callable[[Sequence[Node]], Derivatives],
    models: Sequence[Node],
    *,
    plain: Derivatives | None = None,
    by_output: bool = False,
    moving: Mapping[Node, Node] | None = None,
    entry_rows: NDArray[np.int64] | None = None,
    later: Sequence[Node] = (),
) -> list[Node | None]:
    """`derive(outputs)`, or `plain` if that is given, corrected where the chain rule fails (see `Problem`).

    Each derivative has the shape and dtype of one of `models`. `later` are binders that it may depend on, but
    that have no value in this call.
    """
    trace = current_trace()
    plain = derive(outputs) if plain is None else plain
    truths, binders = trace.flow.branch_truths, set(inputs)
    guards = {
        test: truth
        for test, truth in zip(trace.resolve(list(truths), binders), truths.values(), strict=True)
        if not binders.isdisjoint(ordered([test]))
    }
    ties = Ties(outputs, inputs, list(guards))

    def filled(derivatives: Derivatives) -> list[Node]:
        pairs = zip(derivatives, models, strict=True)
        return [full(like.shape, 0, like.dtype) if x is None else cast(x, like.dtype) for x, like in pairs]

    problem = Problem(
        outputs, inputs, lambda nodes: filled(derive(nodes)), by_output, guards, moving, entry_rows
    )
    unknown = trace.unknown.union(later)
    ask = functools.partial(_ask, trace, ties, unknown)
    with at_source(derived(current_source.get())):
        tied, undefined, dense = ties.is_tied(), constant(False), filled(plain)
        if ties.may_be_undefined:
            undefined = is_undefined(problem, dense)
            if _depends_on(trace, undefined, unknown):
                undefined = ties.is_singular()
        if (is_all(tied, False) and is_all(undefined, False)) or not any(x.size for x in models):
            return list(plain)
        found = settled(problem, dense, tied, undefined, ties, ask)
    return list(plain if found is dense else found)


def _depends_on(trace: Trace, node: Node, unknown: Collection[Node]) -> bool:
    return bool(unknown) and any(x in unknown for x in ordered(trace.expose([node])))


def _elements(roots: Sequence[Node]) -> int:
    """How many it takes to compute `roots`."""
    return sum(
        x.attrs.length * _elements(x.attrs.body.outputs) if x.op is LOOP else x.size for x in ordered(roots)
    )


def _ask(trace: Trace, ties: Ties, unknown: Collection[Node], stage: str, condition: Node) -> bool | None:
    flow, history = trace.flow, trace.flow.history
    if _depends_on(trace, condition, unknown):
        if stage != "broken":
            return None
        # Whether a derivative is NaN does not hang on the size of its seeds.
        (condition,) = substitute([condition], {x: full(x.shape, 1, x.dtype) for x in unknown})
    if flow.path is not None:
        # A step of a loop has no program of its own. So once any has needed a stage, all get a branch.
        if (site := ("special point", stage)) in history.capacity:
            return None
        flow.path.fail_if(condition, flow.capacity_event(site))
        return False
    # Each wrong guess costs a compilation, which NumPy can save where the data is small.
    is_quick = stage in ("undefined", "broken") and _elements([condition]) < _SMALL
    if not (trace.concrete(condition) if is_quick else trace.expect_zero(cast(condition, INDEX))):
        return False
    can_merge = history.deciding and not history.merges_steps and not trace.unreplayable
    if stage == "special" and can_merge and trace.peek(ties.is_guard_tied()):
        # The other arm of a tied `if` must be in the graph too. If merging was not enough, it may `continue`.
        history.merges_steps = history.deciding <= history.merged
        history.merged |= history.deciding
        raise Retrace([])
    return True
