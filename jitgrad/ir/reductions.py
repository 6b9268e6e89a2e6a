"""Primitives that combine many elements: `reduce` and `matmul`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import add, bitwise_and, bitwise_or, cast, maximum, minimum, multiply
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.extents import Extent, is_empty, is_one, moves
from jitgrad.ir.leaves import CONSTANT, constant, constant_array
from jitgrad.ir.node import DType, Node, Primitive, intern
from jitgrad.ir.views import RESHAPE, full, keep_axes, spread, varying_axes

# A product is bound by memory, and gains more from fusion than from a call, if one side is this short,
# or if its smallest matrix has no more elements than this.
SKINNY, SMALL_MATRIX = 6, 192


def identity(combine: Elementwise, dtype: DType) -> Any:
    """The value that leaves the other operand of `combine` as it is."""
    if combine in (maximum, minimum) and dtype.kind != "b":
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(low if combine is maximum else high)
    return dtype.type(combine in (multiply, minimum, bitwise_and))


def _fold(node: Node, x: Any) -> Any:
    combine, axes = node.attrs
    return combine.reference.reduce(x, axes, dtype=node.dtype)


REDUCE = Primitive("reduce", _fold, lambda node, x: reduce(node.attrs[0], x, node.attrs[1]))
MATMUL = Primitive("matmul", lambda node, a, b: a @ b, lambda node, a, b: matmul(a, b))


def reduce(combine: Elementwise, x: Node, axes: Iterable[int] | None = None) -> Node:
    """Fold `axes` away, or all axes. The dtype stays.

    `combine` is `add`, `multiply`, `maximum` or `minimum`; on booleans, `bitwise_or` or `bitwise_and`.
    """
    folded = set(range(x.ndim) if axes is None else axes)
    kept = [axis for axis in range(x.ndim) if axis not in folded]
    shape = tuple(x.shape[axis] for axis in kept)
    if is_empty(x.shape):
        return full(shape, identity(combine, x.dtype), x.dtype)
    if not kept and x.op is RESHAPE:
        return reduce(combine, x.args[0])
    varying = varying_axes(x)
    # An axis that moves may be empty.
    varying |= {a for a in folded if moves(x.shape[a]) or (combine is multiply and not is_one(x.shape[a]))}
    if len(varying) < x.ndim:
        order = sorted(varying)
        core = reduce(combine, keep_axes(x, order), [order.index(axis) for axis in folded & varying])
        if combine is add:
            core = _repeated_sum(core, math.prod(x.shape[axis] for axis in folded - varying))
        return spread(core, [kept.index(axis) for axis in order if axis in kept], shape)
    if not folded:
        return x
    node = intern(REDUCE, (x,), (combine, tuple(sorted(folded))), shape, x.dtype)
    if x.op is CONSTANT:
        with np.errstate(all="ignore"):
            return constant(_fold(node, constant_array(x)))
    return node


def _repeated_sum(x: Node, count: int) -> Node:
    if x.dtype == np.float16 and count > 1:  # it may not hold the count, though it holds the sum
        return cast(cast(x, np.float32) * count, x.dtype)
    return x * constant(count if type(count) is Extent else np.array(count).astype(x.dtype), x.dtype)


def any_of(x: Node, axes: Iterable[int] | None = None) -> Node:
    return reduce(bitwise_or, x, axes)


def any_flag(flags: Iterable[Node]) -> Node:
    """Whether any element of any of these boolean arrays is true."""
    return functools.reduce(bitwise_or, map(any_of, flags), constant(False))


def matmul(a: Node, b: Node) -> Node:
    """`[..., m, k] @ [..., k, n]`, for operands of one dtype and one batch shape."""
    shape = (*a.shape[:-1], b.shape[-1])
    if is_empty((*a.shape, *b.shape)):
        return full(shape, 0, a.dtype)
    return intern(MATMUL, (a, b), None, shape, a.dtype)


def is_skinny(*sides: int) -> bool:
    short, middle, _ = sorted(sides)
    return short <= SKINNY or short * middle <= SMALL_MATRIX


def product_terms(a: Node, b: Node) -> tuple[Node, Node]:
    """The operands of `a @ b` broadcast to `[..., m, k, n]`: the product sums theirs over `k`."""
    shape, batch = (*a.shape, b.shape[-1]), a.ndim - 2
    return spread(a, range(a.ndim), shape), spread(b, [*range(batch), batch + 1, batch + 2], shape)


def swap_last(x: Node) -> Node:
    """Each matrix transposed."""
    return keep_axes(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
