"""Slopes at zero of smooth functions that are written with `abs`.

`abs` has the slope 0 there, the mean of its two sides. But `sign(x) * f(abs(x))` and
`where(x >= 0, f(abs(x)), g(abs(x)))` undo the kink, and have the slope of `f`. So the node that does so has
one more slope, straight to `x`, which is live only where `x` is zero. The derivative of `f(abs(x))` has the
first of these forms, so this also gives its second derivative.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping

from jitgrad.autodiff.slopes import Slope, elementwise_slopes
from jitgrad.ir.arithmetic import (
    copysign,
    divide,
    equal,
    is_all,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    negative,
    select,
    sign,
)
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Older, ordered
from jitgrad.ir.node import Node
from jitgrad.ir.views import full

_DEEPEST_SIGN = 4  # among the factors of a product

Sizes = Mapping[Node, Node]  # from `x` to `abs(x)`


def kink_slopes(node: Node, sizes: Sizes, wanted: Callable[[Node], bool]) -> Iterator[Slope]:
    """What the slopes of an elementwise node lack where it undoes the kink of one of `sizes`."""
    for x, position, factor in (*_signed(node, sizes), *_sided(node, sizes)):
        if wanted(x) and (rate := _rate(node.args[position], x, sizes, sided=node.op in (multiply, divide))):
            yield Slope(x, rate * factor(), equal(x, 0))


# A node whose kink is undone, the operand through which, and how to make the slope in that operand.
_Undone = tuple[Node, int, Callable[[], Node]]


def _signed(node: Node, sizes: Sizes) -> Iterator[_Undone]:
    if node.op is multiply:
        for position in (0, 1):
            for x, rest in _signs_in(node.args[1 - position], sizes):
                yield x, position, rest
    elif node.op is divide:
        for x, rest in _signs_in(node.args[0], sizes):
            yield x, 1, functools.partial(lambda rest, b: -(rest() / b / b), rest, node.args[1])


def _sided(node: Node, sizes: Sizes) -> Iterator[_Undone]:
    one = functools.partial(full, node.shape, 1, node.dtype)
    if node.op is copysign and node.args[1] in sizes:
        yield node.args[1], 0, lambda: select(node.args[0] < 0, -1, one())
    elif node.op is select and (test := node.args[0]).op in (less, less_equal):
        # Zero goes with the negative numbers in `x <= 0` and `0 < x`.
        low, high = test.args
        for x, zero, is_lower in ((low, high, test.op is less_equal), (high, low, test.op is less)):
            if x in sizes and is_all(zero, 0):
                yield x, 1 if test.op is less_equal else 2, (lambda: -one()) if is_lower else one


def _signs_in(
    product: Node, sizes: Sizes, depth: int = _DEEPEST_SIGN
) -> Iterator[tuple[Node, Callable[[], Node]]]:
    """Each `x` whose sign is a factor of `product`, and how to make the product without that."""
    if product.op is sign and product.args[0] in sizes:
        yield product.args[0], functools.partial(full, product.shape, 1, product.dtype)
    elif depth and product.op in (multiply, divide, negative):
        for position in (0, 1) if product.op is multiply else (0,):
            for x, rest in _signs_in(product.args[position], sizes, depth - 1):
                yield x, functools.partial(_with_operand, product, position, rest)


def _with_operand(node: Node, position: int, operand: Callable[[], Node]) -> Node:
    return node.op.rebuild(node, *node.args[:position], operand(), *node.args[position + 1 :])


def _is_ramp(node: Node, x: Node) -> bool:
    if node.op not in (maximum, minimum) or not any(is_all(a, 0) for a in node.args):
        return False
    return any(a is x or (a.op is negative and a.args[0] is x) for a in node.args)


def _rate(y: Node, x: Node, sizes: Sizes, *, sided: bool) -> Node | None:
    """The slope of `y` in `abs(x)` through elementwise nodes, and those that pick a side only if `sided`."""
    size, order = sizes[x], ordered([y], Older(x.serial + 1))
    if size not in order:
        return None
    rates = {size: full(size.shape, 1, size.dtype)}
    for node in order:
        if _is_ramp(node, x):  # it holds half of `abs(x)`, which may be there to cancel the kink
            rates[node] = full(size.shape, 0.5 if node.op is maximum else -0.5, size.dtype)
        if not isinstance(node.op, Elementwise) or node.dtype != size.dtype:
            continue
        if not sided and any(other is x for other, _, _ in _sided(node, sizes)):
            continue
        terms = [
            term if slope.live is None else select(slope.live, term, 0)
            for slope in elementwise_slopes(node, rates.__contains__)
            for term in [rates[slope.operand] * slope.value]
        ]
        if terms:
            rates[node] = functools.reduce(operator.add, terms)
    return rates.get(y)
