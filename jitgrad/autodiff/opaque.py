"""Masks through a derivative rule that is not linear in form, and so cannot be differentiated itself.

The rule is evaluated with zeros where its directions are masked. Such a zero beats infinity, for as long as
the rule's operations leave it zero.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from jitgrad.autodiff.cotangent import Cotangent, exact
from jitgrad.ir.arithmetic import add, cast, divide, is_all, multiply, not_equal, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Older, dependents, ordered
from jitgrad.ir.leaves import variable
from jitgrad.ir.masked import any_term, masked_matmul
from jitgrad.ir.node import BOOL, Node, at_source
from jitgrad.ir.reductions import MATMUL, REDUCE, any_of
from jitgrad.ir.views import RESHAPE, VIEW, broadcast_to, full


def applied_with_masks(
    rule: Callable[..., Sequence[Node | None]], directions: Sequence[Cotangent | None], models: Sequence[Node]
) -> list[Cotangent | None]:
    """What `rule`, which takes and gives nodes or `None`, makes of masked directions for `models`."""
    dense = [g and cast(g.dense(), x.dtype) for g, x in zip(directions, models, strict=True)]
    if all(g is None or is_all(g.live, True) for g in directions):
        return [None if y is None else Cotangent.of(y) for y in rule(*dense)]
    binders = [x and variable(x.shape, x.dtype) for x in dense]
    given = {x: g for x, g in zip(binders, directions, strict=True) if x and g}
    values = {x: value for x, value in zip(binders, dense, strict=True) if x and value}
    masks = {x: g.live for x, g in given.items()}
    is_used = functools.reduce(operator.or_, map(any_of, masks.values()))
    outputs = rule(*binders)
    order = ordered(filter(None, outputs), Older(min(x.serial for x in given)))
    inside = dependents(order, given)
    for node in order:
        if node in inside and node not in given:
            with at_source(node.source):
                values[node], live = _step(node, values, masks)
            if live is not None:
                masks[node] = live

    def masked(y: Node) -> Cotangent:
        found = exact(values[y], masks[y]) if y in masks else Cotangent.of(values.get(y, y))
        return found.masked(broadcast_to(is_used, y.shape))

    return [None if y is None else masked(y) for y in outputs]


def _step(node: Node, values: Mapping[Node, Node], masks: Mapping[Node, Node]) -> tuple[Node, Node | None]:
    """The value of `node`, and a mask outside which that is zero on account of the masked directions."""
    args = [values.get(x, x) for x in node.args]
    value = node.op.rebuild(node, *args)
    if node.dtype.kind not in "fc" or not any(x in masks for x in node.args):
        return value, None
    lives = [masks.get(x) or full(x.shape, True, BOOL) for x in node.args]
    if node.op in (VIEW, RESHAPE):
        return value, node.op.rebuild(node, *lives)
    if node.op is MATMUL:
        return masked_matmul(args[0], lives[0], args[1], lives[1]), any_term(*lives)
    if node.op in (multiply, divide):
        live = lives[0] & lives[1] if node.op is multiply else lives[0]
        return select(live, value, 0), live
    if node.op is REDUCE and node.attrs[0] is add:
        return value, any_of(lives[0], node.attrs[1])
    if isinstance(node.op, Elementwise):
        reached = functools.reduce(operator.or_, (masks[x] for x in node.args if x in masks))
        return value, reached | not_equal(value, 0)
    return value, None
