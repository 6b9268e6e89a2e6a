"""The exponential of matrices in products and a loop: scaling, a Taylor polynomial, and squaring."""

from __future__ import annotations

import math

from jitgrad.ir.arithmetic import absolute, add, cast, ceil, maximum, select
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX, Node
from jitgrad.ir.reductions import matmul, reduce
from jitgrad.ir.routines.matrices import diagonal, on_diagonal, per_column, per_row
from jitgrad.ir.transcendental import exp2, log2
from jitgrad.ir.views import full, spread

DEGREE, LARGEST_NORM = 12, 0.25  # up to which the polynomial is exact to rounding
FEWEST_HALVINGS = 2  # so that the small entries that only high powers reach are not left out
MOST_HALVINGS = 1026


def one_norm(a: Node) -> Node:
    return reduce(maximum, reduce(add, absolute(a), [a.ndim - 2]), [a.ndim - 2])


def _less_identity(x: Node) -> Node:
    """`exp(x) - I`, by Horner's rule in the cube of `x`."""
    square = matmul(x, x)
    powers = [x, square, matmul(square, x)]
    total = None
    for lowest in reversed(range(1, DEGREE, 3)):
        first, second, third = (power * (1 / math.factorial(k)) for k, power in enumerate(powers, lowest))
        total = first + second + third + (0 if total is None else matmul(powers[2], total))
    assert total is not None
    return total


def exponential(a: Node, norm: Node) -> Node:
    """`norm` says how far to scale each matrix down. Where it is not finite, the result is NaN.

    A matrix is held as a diagonal of ones and zeros, and a rest. A one stays apart until its entry has
    decayed, so neither the slow rates of a stiff matrix nor its tiny results are lost to rounding.
    """

    def each(x: Node) -> Node:
        return spread(x, range(x.ndim), a.shape)

    is_finite, is_diagonal = norm < math.inf, on_diagonal(a.shape)
    halvings = maximum(ceil(log2(select(is_finite, norm, 0)) - math.log2(LARGEST_NORM)), FEWEST_HALVINGS)
    start = _less_identity(a * each(cast(exp2(-halvings), a.dtype)))
    loop = Loop(cast(reduce(maximum, halvings), INDEX), MOST_HALVINGS)
    held, has_one = loop.carry(start), loop.carry(full(a.shape[:-1], True, bool))
    keeps_one = has_one & (absolute(diagonal(held) + 1) > 0.5)
    rest = select(is_diagonal & per_row(has_one & ~keeps_one), held + 1, held)
    ones = cast(keeps_one, a.dtype)
    squared = (per_row(ones) + per_column(ones)) * rest + matmul(rest, rest)
    loop.next[held] = select(each(loop.position < cast(halvings, INDEX)), squared, rest)
    loop.next[has_one] = keeps_one
    finals = loop.close().finals
    whole = select(is_diagonal & per_row(finals[has_one]), finals[held] + 1, finals[held])
    return select(each(is_finite), whole, math.nan)
