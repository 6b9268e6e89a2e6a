"""Chooses between the two forms of a matrix product: multiply-and-sum, which fuses, and a library call."""

from __future__ import annotations

from jitgrad.ir import masked
from jitgrad.ir.arithmetic import add
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import Node
from jitgrad.ir.reductions import MATMUL, product_terms, reduce
from jitgrad.schedule.target import Target

# A product is bound by memory, and gains more from fusion than from a call, if one side is this short,
# or if its smallest matrix has no more elements than this.
SKINNY, SMALL_MATRIX = 6, 192

PRODUCT = Routine("matmul", lambda xp, out, a, b: xp.matmul(a, b, out=out[0]))


def lower_product(node: Node, target: Target) -> Node | None:
    """The form that `node` takes, if it is a product."""
    if node.op is MATMUL:
        if _fuses(node, target):
            a, b = product_terms(*node.args)
            return reduce(add, a * b, [node.ndim - 1])
        return call(PRODUCT, node.args, [(node.shape, node.dtype)])[0]
    if node.op is masked.MASKED_MATMUL:
        return masked.as_terms(node) if _fuses(node, target) else masked.as_call(node)
    return None


def _fuses(product: Node, target: Target) -> bool:
    short, middle, long = sorted((*product.args[0].shape[-2:], product.shape[-1]))
    return short <= SKINNY or short * middle <= SMALL_MATRIX or short * middle * long <= target.fused_product
