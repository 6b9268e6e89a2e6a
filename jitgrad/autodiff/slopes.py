"""How each element of a result depends on single elements of other nodes, whatever the mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import (
    absolute,
    add,
    cast,
    divide,
    equal,
    maximum,
    minimum,
    multiply,
    not_equal,
    select,
    sqrt,
)
from jitgrad.ir.edges import norm_root
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.pairwise import product_of_others
from jitgrad.ir.powers import power, small_power
from jitgrad.ir.reductions import reduce
from jitgrad.ir.transcendental import exp, hypot
from jitgrad.ir.views import (
    base_of,
    full,
    operands_behind,
    spread,
    uniform_value,
)


class Slope(NamedTuple):
    """The derivative in `operand`, which is left out altogether where `live` is false."""

    operand: Node
    value: Node
    live: Node | None = None


def slopes_of(node: Node, wanted: Callable[[Node], bool]) -> list[Slope]:
    """The slopes of an elementwise node in what is `wanted`.

    They reach past its operands if the chain rule would fail at an edge on the way.
    """
    shortcut = _logistic_slopes(node, wanted) if node.op is divide else _square_slopes(node, wanted)
    return shortcut or list(_operand_slopes(node, wanted))


def _operand_slopes(node: Node, wanted: Callable[[Node], bool]) -> Iterator[Slope]:
    assert isinstance(node.op, Elementwise)
    for position, (operand, partial) in enumerate(zip(node.args, node.op.partials, strict=True)):
        if partial is None or not wanted(operand):
            continue
        if node.op is select:
            condition = node.args[0]
            yield Slope(operand, partial(node, *node.args), condition if position == 1 else ~condition)
        elif node.op in (maximum, minimum):
            other = node.args[1 - position]
            beaten = operand < other if node.op is maximum else other < operand
            yield Slope(operand, select(equal(operand, other), full((), 0.5, node.dtype), 1), ~beaten)
        else:
            yield Slope(operand, partial(node, *node.args))


def _operands_of(op: Elementwise, x: Node) -> tuple[Node, ...]:
    """The operands, in the shape of `x`, if `x` applies `op` or is a view of a node that does."""
    return operands_behind(x) if base_of(x).op is op else ()


def _square_slopes(node: Node, wanted: Callable[[Node], bool]) -> list[Slope] | None:
    """An even power of a length is smooth at zero, where the length itself has no second derivative."""
    if node.op not in (multiply, small_power) or (length := node.args[0]).op not in (
        absolute,
        hypot,
        norm_root,
    ):
        return None
    exponent = uniform_value(node.args[1]) if node.op is small_power else 2 * (node.args[1] is length)
    if exponent <= 0 or exponent % 2:
        return None
    outer = float(exponent / 2) * power(length, exponent - 2)
    return [Slope(x, outer if length.op is norm_root else 2 * outer * x) for x in length.args if wanted(x)]


def _logistic_slopes(node: Node, wanted: Callable[[Node], bool]) -> list[Slope] | None:
    """The slopes of `top / (c + exp(u))`, taken straight to `u`; `None` for any other node.

    Step by step they would multiply zero by infinity in one tail, and cancel when `top` is `exp(u)`.
    """
    if node.dtype.kind != "f":
        return None
    top, bottom = node.args
    terms = _operands_of(add, bottom)
    orders = [(c, e) for c, e in (terms, terms[::-1]) if _operands_of(exp, e)] if terms else []
    if not orders:
        return None
    c, e = max(orders, key=lambda order: order[1] is top)
    (u,) = _operands_of(exp, e)
    overflowed, inverse, slopes = equal(e, np.inf), 1 / bottom, []
    if wanted(c):
        slopes.append(Slope(c, -(node * inverse)))
    if top is not e and wanted(top):
        slopes.append(Slope(top, inverse))
    if wanted(u) and top is e:
        slopes.append(Slope(u, select(overflowed, 0, node * (c * inverse))))
    elif wanted(u):
        slopes.append(Slope(u, -(node * select(overflowed, 1, e * inverse))))
    return slopes


def _attains(x: Node, extreme: Node) -> Node:
    return equal(x, extreme) | not_equal(x, x)  # a NaN is the extreme of whatever holds it


def reduction_slope(node: Node) -> Slope:
    """The slope, in its operand's shape, of a `REDUCE` node that is not a sum."""
    (x,), (combine, axes) = node.args, node.attrs
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if combine is multiply:
        return Slope(x, product_of_others(x, axes))
    chosen = _attains(x, spread(node, kept, x.shape))
    ties = reduce(add, cast(chosen, x.dtype), axes)
    return Slope(x, spread(1 / ties, kept, x.shape), chosen)


def scatter_slope(node: Node) -> Slope:
    """The slope, in the values' shape, of a `SCATTER` node that is not a sum."""
    values, *indices = node.args

    def among_peers(combine: Elementwise, x: Node) -> Node:
        return gather(scatter(combine, x, indices, node.shape), indices)

    if node.attrs is not multiply:
        chosen = _attains(values, gather(node, indices))
        return Slope(values, 1 / among_peers(add, cast(chosen, node.dtype)), chosen)
    is_zero = equal(values, 0)
    zeros, nonzeros = select(is_zero, values, 0), select(is_zero, 1, values)
    count = among_peers(add, cast(is_zero, INDEX)) - cast(is_zero, INDEX)
    other = among_peers(add, zeros) - zeros
    # The product of several zeros: `sqrt` makes its derivatives NaN, where a constant's would be wrong.
    vanishing = select(equal(count, 1), other, other * sqrt(other))
    return Slope(values, among_peers(multiply, nonzeros) / nonzeros * select(equal(count, 0), 1, vanishing))
