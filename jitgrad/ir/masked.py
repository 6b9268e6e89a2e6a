"""A matrix product that leaves terms out, so that a masked NaN or infinity cannot reach the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, cast, is_all, select
from jitgrad.ir.extents import is_empty
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, Node, Primitive, intern
from jitgrad.ir.reductions import any_of, matmul, product_terms, reduce
from jitgrad.ir.views import full, varying_axes

# The most terms that the exact path holds in memory at once.
_BLOCK = 1 << 22


def _run(xp: Any, out: Any, a: Any, b: Any, a_live: Any, b_live: Any) -> None:
    """`a` and `b` are zero where they are not live, so only a NaN in their product can be wrong."""
    (product,) = out
    with np.errstate(all="ignore"):
        xp.matmul(a, b, out=product)
        if not xp.isnan(product.sum()):
            return
        # Missing data mostly masks whole rows, and once those are cleared the library can do the work.
        a = xp.where(b_live.any(axis=-1)[..., None, :], a, 0)
        b = xp.where(a_live.any(axis=-2)[..., None], b, 0)
        finite = xp.isfinite(a).all(axis=-2) & xp.isfinite(b).all(axis=-1)
        finite = finite.reshape(-1, a.shape[-1]).all(axis=0)
        xp.matmul(xp.where(finite, a, 0), xp.where(finite[:, None], b, 0), out=product)
        rest, step = xp.flatnonzero(~finite), max(1, _BLOCK // product.size)
        for start in range(0, len(rest), step):
            k = rest[start : start + step]
            live = a_live[..., k][..., None] & b_live[..., k, :][..., None, :, :]
            product += xp.where(live, a[..., k][..., None] * b[..., k, :][..., None, :, :], 0).sum(axis=-2)


def _evaluate(node: Node, a: Any, b: Any, a_live: Any, b_live: Any) -> Any:
    product = np.empty(node.shape, node.dtype)
    _run(np, [product], np.where(a_live, a, 0), np.where(b_live, b, 0), a_live, b_live)
    return product


MASKED_MATMUL = Primitive(
    "masked_matmul", _evaluate, lambda node, a, b, a_live, b_live: masked_matmul(a, a_live, b, b_live)
)
MASKED_PRODUCT = Routine("masked_matmul", _run)


def masked_matmul(a: Node, a_live: Node, b: Node, b_live: Node) -> Node:
    """`matmul(a, b)`, summing only the terms whose two factors are both live."""
    if is_empty((*a.shape, *b.shape)) or (is_all(a_live, True) and is_all(b_live, True)):
        return matmul(a, b)
    return intern(MASKED_MATMUL, (a, b, a_live, b_live), None, (*a.shape[:-1], b.shape[-1]), a.dtype)


def masks_of(product: Node) -> tuple[Node, ...]:
    """Where each factor of a `MATMUL` or a `MASKED_MATMUL` is live."""
    return product.args[2:] or tuple(full(x.shape, True, BOOL) for x in product.args)


def any_term(a_live: Node, b_live: Node) -> Node:
    """Which elements of a masked product have a live term."""
    inner = a_live.ndim - 1
    if inner in varying_axes(a_live) and inner - 1 in varying_axes(b_live):
        return matmul(cast(a_live, np.float32), cast(b_live, np.float32)) > 0
    left, right = product_terms(a_live, b_live)
    return any_of(left, [inner]) & any_of(right, [inner])


def as_terms(node: Node) -> Node:
    """A product as multiply, select and sum, which fuses."""
    a, b, a_live, b_live = *node.args[:2], *masks_of(node)
    (left, right), (left_live, right_live) = product_terms(a, b), product_terms(a_live, b_live)
    return reduce(add, select(left_live & right_live, left * right, 0), [a.ndim - 1])


def as_call(node: Node) -> Node:
    """A `MASKED_MATMUL` as a library call, which costs little more than BLAS on finite operands."""
    a, b, a_live, b_live = node.args
    operands = [select(a_live, a, 0), select(b_live, b, 0), a_live, b_live]
    return call(MASKED_PRODUCT, operands, [(node.shape, node.dtype)])[0]
