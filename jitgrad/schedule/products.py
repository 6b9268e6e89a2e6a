"""Chooses between the two forms of a matrix product: multiply-and-sum, which fuses, and a library call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from jitgrad.ir import masked
from jitgrad.ir.arithmetic import add, select
from jitgrad.ir.extents import Extent, typical
from jitgrad.ir.graph import ordered, rewrite
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import Derived, Node
from jitgrad.ir.reductions import MATMUL, matmul, product_terms, reduce, swap_last
from jitgrad.ir.views import VIEW, Walk, full, positions, slice_axis, update
from jitgrad.schedule.target import Target, ceil_div, round_up

# A product is bound by memory, and gains more from fusion than from a call, if one side is this short,
# or if its smallest matrix has no more elements than this.
SKINNY, SMALL_MATRIX = 6, 192

# Mirroring half of `x.T @ x` is faster than computing it, if `x` has this many columns and rows.
WIDE_GRAM, DEEP_GRAM, GRAM_BANDS = 192, 1024, 4

PRODUCT = Routine("matmul", lambda xp, out, a, b: xp.matmul(a, b, out=out[0]))


def lower_product(node: Node, target: Target) -> Node | None:
    """The form that `node` takes, if it is a product."""
    if node.op is MATMUL:
        if _fuses(node, target):
            a, b = product_terms(*node.args)
            return reduce(add, a * b, [node.ndim - 1])
        a, b = node.args
        if (
            a is swap_last(b)
            and type(a.shape[-2]) is not Extent
            and a.shape[-2] >= WIDE_GRAM
            and typical(a.shape[-1]) >= DEEP_GRAM
            and node.dtype.kind == "f"
        ):
            return _gram(a, b)
        return call(PRODUCT, node.args, [(node.shape, node.dtype)])[0]
    if node.op is masked.MASKED_MATMUL:
        return masked.as_terms(node) if _fuses(node, target) else masked.as_call(node)
    return None


def _gram(a: Node, b: Node) -> Node:
    """`x.T @ x`, from bands of its upper triangle."""
    size, last = b.shape[-1], b.ndim - 1
    upper, height = full((*b.shape[:-2], size, size), 0, b.dtype), round_up(ceil_div(size, GRAM_BANDS), 48)
    for top in range(0, size, height):
        rows = slice_axis(a, last - 1, slice(top, min(top + height, size)))
        columns = slice_axis(b, last, slice(top, size))
        (band,) = call(PRODUCT, [rows, columns], [((*rows.shape[:-1], size - top), b.dtype)])
        upper = update(upper, band, [Walk(axis, top * (axis >= last - 1)) for axis in range(b.ndim)])
    return select(positions(upper.shape, last - 1) <= positions(upper.shape, last), upper, swap_last(upper))


def factor_products(roots: Sequence[Node]) -> list[Node]:
    """`x @ g + x @ h` as `x @ (g + h)` in a derivative, such as that of `x.T @ x` or `x @ x.T`."""
    order = ordered(roots)
    readers = Counter([*roots, *(x for node in order for x in node.args)])

    def factors(term: Node) -> tuple[Node, Node] | None:
        is_turned = term.op is VIEW and term.ndim > 1 and swap_last(term) is term.args[0]
        product = term.args[0] if is_turned else term
        is_derived = product.op is MATMUL and isinstance(product.source, Derived)
        if not is_derived or readers[term] > 1 or readers[product] > 1:
            return None
        a, b = product.args
        return (swap_last(b), swap_last(a)) if is_turned else (a, b)

    def factored(node: Node) -> Node | None:
        if node.op is add and node.dtype.kind == "f":
            match list(map(factors, node.args)):
                case [(a, b), (c, d)] if a is c or b is d:
                    return matmul(a, b + d) if a is c else matmul(a + c, b)
        return None

    return rewrite(roots, factored) if any(node.op is MATMUL for node in order) else list(roots)


def _fuses(product: Node, target: Target) -> bool:
    short, middle, long = sorted(map(typical, (*product.args[0].shape[-2:], product.shape[-1])))
    return short <= SKINNY or short * middle <= SMALL_MATRIX or short * middle * long <= target.fused_product
