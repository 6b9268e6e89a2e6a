"""Slopes at zero of smooth functions that are written with `abs`.

`abs` has the slope 0 there, the mean of its two sides. But `sign(x) * f(abs(x))` and
`where(x >= 0, f(abs(x)), g(abs(x)))` undo the kink, and have the slope of `f`. So the node that does so has
one more slope, straight to `x`, which is live only where `x` is zero. The derivative of `f(abs(x))` has the
first of these forms, so this also gives its second derivative.

A ramp such as `where(x >= 0, x, 0)` takes one side at zero, and so would not cancel the kink of an `abs(x)`
beside it, as it must in a stable softplus. So where there is one, the ramp too has the mean of its two sides.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

from jitgrad.autodiff.slopes import Slope, elementwise_slopes
from jitgrad.ir.arithmetic import (
    absolute,
    add,
    cast,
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
    subtract,
)
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import Older, dependents, ordered, substitute
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.surrogate import with_slopes_of
from jitgrad.ir.views import full, uniform_value

_DEEPEST_SIGN = 4  # among the factors of a product

Sizes = Mapping[Node, Node]  # from `x` to `abs(x)`


def kink_slopes(node: Node, sizes: Sizes, wanted: Callable[[Node], bool]) -> Iterator[Slope]:
    """What the slopes of an elementwise node lack where it undoes the kink of one of `sizes`."""
    for x, position, factor in (*_signed(node, sizes), *_sided(node, sizes)):
        if wanted(x) and (rate := _rate(node.args[position], x, sizes, sided=node.op in (multiply, divide))):
            yield Slope(x, rate * factor(), equal(x, 0))
    for x, side, bend, meet in _bends(node, sizes):
        # A difference may be no operand of `node`, if that compares its two terms.
        for operand, toward in zip(x.args, (side, -side), strict=True) if x.op is subtract else [(x, side)]:
            if wanted(operand):
                yield Slope(operand, -toward * bend, equal(x, 0) & meet)


def on_known_sides(outputs: Sequence[Node], truths: Mapping[Node, bool]) -> list[Node]:
    """`outputs` with the slopes of one side at the kinks of each `x` whose sign a branch has asked.

    The other arm is not in the graph. An `abs(x)` that is only added up keeps its slope of 0.
    """
    order = ordered(outputs) if truths else []
    sizes = {y.args[0]: y for y in order if y.op is absolute and y.dtype.kind == "f"}
    sides = {
        x: side
        for test, truth in truths.items()
        for x, side, holds in _sides(test, sizes)
        if holds == truth and _is_bent(sizes[x], order) and not any(_takes_a_side(y, x, sizes) for y in order)
    }

    def one_sided(node: Node) -> Node | None:
        for x, side in sides.items():
            if node is sizes[x]:
                return side * x
            if _is_ramp(node, x):
                return (node.args[0] + node.args[1]) * 0.5 + _held_by_ramp(node) * side * x
        return None

    if not sides:
        return list(outputs)
    return substitute(outputs, {y: with_slopes_of(y, line) for y in order if (line := one_sided(y))})


def _is_bent(size: Node, order: Sequence[Node]) -> bool:
    """Whether `size` goes into anything but sums and products."""
    return any(
        isinstance(y.op, Elementwise)
        and y.op not in (add, subtract, negative, multiply, cast)
        and y.dtype.kind == "f"
        for y in dependents(order, [size]) - {size}
    )


def _takes_a_side(node: Node, x: Node, sizes: Sizes) -> bool:
    asked = (other for test, *_ in _choices(node) for other, _, _ in _sides(test, sizes))
    return _is_sign(node, x) or any(other is x for other in asked)


def _is_sign(node: Node, x: Node) -> bool:
    return node.op in (sign, copysign) and node.args[-1] is x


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
    elif node.op is select:
        for x, side, holds in _sides(node.args[0], sizes):
            yield x, 1 if holds else 2, one if side > 0 else lambda: -one()


def _sides(test: Node, sizes: Sizes) -> Iterator[tuple[Node, int, bool]]:
    """The `x` whose sign `test` asks, the sign that zero goes with, and whether `test` holds at zero."""
    if test.op not in (less, less_equal) or test.args[0].dtype.kind != "f":
        return
    low, high = test.args
    for first, second, side in ((low, high, 1), (high, low, -1)):
        x = first if is_all(second, 0) else subtract(first, second)
        if x.op is negative and x not in sizes:
            x, side = x.args[0], -side
        if x in sizes and not is_all(first, 0):
            yield x, side if test.op is less else -side, test.op is less_equal


def _choices(node: Node) -> Iterator[tuple[Node, ...]]:
    """`node` as a test and two arms, if it is a `select` or a product with a test."""
    if node.op is select:
        yield node.args
    elif node.op is multiply:
        for factor, arm in (node.args, node.args[::-1]):
            if factor.op is cast:
                yield factor.args[0], arm, full(node.shape, 0, node.dtype)


def _bends(node: Node, sizes: Sizes) -> Iterator[tuple[Node, int, Node, Node]]:
    """Each `x` whose sign picks an arm, zero's side, the `abs(x)` in `node`, and whether the arms meet."""
    for test, *arms in _choices(node):
        for x, side, _ in _sides(test, sizes):
            order = ordered([node], Older(_mover(x)[0].serial + 1))
            if node.dtype.kind != "f" or any(_is_sign(y, x) for y in order):
                continue
            right, left = (_one_sided(order, x, toward, sizes) for toward in (1, -1))
            if not is_all(right, 0) or not is_all(left, 0):
                bend = (right - left) * 0.5
                is_plain = all(arm is x or is_all(arm, 0) for arm in arms)
                meet = full(x.shape, True, BOOL) if is_plain else equal(*arms) & (absolute(bend) < math.inf)
                yield x, side, bend, meet


def _mover(x: Node) -> tuple[Node, int]:
    """The node to move so that `x` grows, and its rate: the arms may use the terms of a difference."""
    if x.op is not subtract:
        return x, 1
    return (x.args[0], 1) if uniform_value(x.args[0]) is None else (x.args[1], -1)


def _one_sided(order: Sequence[Node], x: Node, toward: int, sizes: Sizes) -> Node:
    """The slope in `x` of the last of `order`, on one side of zero, through elementwise nodes."""
    seeds = dict([(x, 1), (sizes[x], toward), _mover(x)])
    rates = {node: full(x.shape, rate, x.dtype) for node, rate in seeds.items()}
    for node in order:
        if node in seeds or (x.op is subtract and node in x.args):
            continue
        taken = [
            arms[holds != (side == toward)]
            for test, *arms in _choices(node)
            for other, side, holds in _sides(test, sizes)
            if other is x
        ]
        if taken:
            if taken[0] in rates:
                rates[node] = rates[taken[0]]
        else:
            _carry_rate(node, rates)
            if _is_ramp(node, x):
                rates[node] = rates[node] + toward * _held_by_ramp(node)
    return rates.get(order[-1]) or full(x.shape, 0, order[-1].dtype)


def _held_by_ramp(node: Node) -> float:
    return 0.5 if node.op is maximum else -0.5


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
            rates[node] = full(size.shape, _held_by_ramp(node), size.dtype)
        if sided or not any(other is x for other, _, _ in _sided(node, sizes)):
            _carry_rate(node, rates)
        for other, _, bend, meet in _bends(node, sizes):
            if other is x:
                rates[node] = select(meet, bend, rates.get(node, 0))
    return rates.get(y)


def _carry_rate(node: Node, rates: dict[Node, Node]) -> None:
    """Adds the slope of `node` to those of its operands, if it is a real elementwise function of them."""
    if not isinstance(node.op, Elementwise) or node.dtype.kind != "f":
        return
    terms = [
        term if slope.live is None else select(slope.live, term, 0)
        for slope in elementwise_slopes(node, rates.__contains__)
        for term in [cast(rates[slope.operand], node.dtype) * slope.value]
    ]
    if terms:
        rates[node] = functools.reduce(operator.add, terms)
