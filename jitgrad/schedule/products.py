"""Chooses between the two forms of a matrix product: multiply-and-sum, which fuses, and a library call."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from jitgrad.ir import masked
from jitgrad.ir.arithmetic import add, select
from jitgrad.ir.convolutions import as_correlation
from jitgrad.ir.extents import Extent, typical
from jitgrad.ir.graph import ordered, rewrite, uses
from jitgrad.ir.indexing import SCATTER
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import Derived, Node
from jitgrad.ir.reductions import MATMUL, is_skinny, matmul, swap_last
from jitgrad.ir.views import VIEW, Walk, full, positions, slice_axis, update
from jitgrad.schedule.indirect import as_indirect_product
from jitgrad.schedule.target import Target, ceil_div, round_up

# Mirroring half of `x.T @ x` is faster than computing it, if `x` has this many columns and rows.
WIDE_GRAM, DEEP_GRAM, GRAM_BANDS = 192, 1024, 4

PRODUCTS = MATMUL, masked.MASKED_MATMUL
PRODUCT = Routine("matmul", lambda xp, out, a, b: xp.matmul(a, b, out=out[0]))


def lower_product(node: Node, target: Target) -> Node | None:
    """The form that `node` takes, if it is a product."""
    if node.op not in PRODUCTS:
        return None
    if fuses(node, target):
        return masked.as_terms(node)
    if target.reads_windows and (indirect := as_indirect_product(node)) is not None:
        return indirect
    if node.op is masked.MASKED_MATMUL:
        return masked.as_call(node)
    a, b = node.args
    is_gram = a is swap_last(b) and node.dtype.kind == "f" and type(a.shape[-2]) is not Extent
    if is_gram and a.shape[-2] >= WIDE_GRAM and typical(a.shape[-1]) >= DEEP_GRAM:
        return _gram(a, b)
    return call(PRODUCT, node.args, [(node.shape, node.dtype)])[0]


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


def factor_products(roots: Sequence[Node], target: Target) -> list[Node]:
    """`x @ g + x @ h` as `x @ (g + h)` in a derivative, such as that of `x.T @ x`. And correlations."""
    order = ordered(roots) if uses(roots, *PRODUCTS) else []
    if not any(node.op in PRODUCTS for node in order):
        return list(roots)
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
        return as_correlation(node) if target.reads_windows else None

    return rewrite(roots, factored, add, SCATTER)


def fuses(product: Node, target: Target) -> bool:
    sides = list(map(typical, (*product.args[0].shape[-2:], product.shape[-1])))
    return is_skinny(*sides) or math.prod(sides) <= target.fused_product
