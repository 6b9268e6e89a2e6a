"""Builders for stacks of matrices, `[..., rows, columns]`, and the failure protocol of LAPACK routines."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import absolute, cast, equal, maximum, select
from jitgrad.ir.complex import conjugate, real
from jitgrad.ir.leaves import iota
from jitgrad.ir.library import Site, reach_along
from jitgrad.ir.node import BOOL, DType, Node, Shape
from jitgrad.ir.reductions import reduce, swap_last
from jitgrad.ir.transcendental import sin
from jitgrad.ir.views import Walk, positions, reshape, slice_axis, spread, view

# The last result of a routine that can fail.
FAILED = ((), BOOL)


def adjoint(a: Node) -> Node:
    return conjugate(swap_last(a))


def diagonal(a: Node) -> Node:
    last = a.ndim - 2
    return view(a, [*map(Walk, range(last)), Walk(last), Walk(last)], (*a.shape[:-2], min(a.shape[-2:])))


def above_diagonal(shape: Sequence[int]) -> Node:
    """How far each element lies to the right of the diagonal."""
    return positions(shape, len(shape) - 1) - positions(shape, len(shape) - 2)


def on_diagonal(shape: Sequence[int]) -> Node:
    return equal(above_diagonal(shape), 0)


def triangle(a: Node, *, lower: bool, strict: bool = False) -> Node:
    """One triangle of `a`, with zeros elsewhere."""
    offset = above_diagonal(a.shape)
    return select((-offset if lower else offset) >= int(strict), a, 0)


def hermitian_from(a: Node, *, lower: bool) -> Node:
    """The Hermitian matrix that LAPACK reads from one triangle of `a`."""
    offset = above_diagonal(a.shape)
    mirrored = select(offset < 0 if lower else offset > 0, a, adjoint(a))
    return select(equal(offset, 0), cast(real(a), a.dtype), mirrored) if a.dtype.kind == "c" else mirrored


def per_row(vector: Node) -> Node:
    """`vector[..., :, None]`."""
    return spread(vector, range(vector.ndim), (*vector.shape, 1))


def per_column(vector: Node) -> Node:
    """`vector[..., None, :]`."""
    batch = vector.ndim - 1
    return spread(vector, [*range(batch), batch + 1], (*vector.shape[:-1], 1, vector.shape[-1]))


def largest_element(a: Node) -> Node:
    """The largest size in each matrix, as a matrix of one element."""
    return per_row(per_row(reduce(maximum, absolute(a), [a.ndim - 2, a.ndim - 1])))


def patternless(shape: Shape, dtype: DType) -> Node:
    """Real numbers up to 1 in size, among which no relation holds."""
    count = cast(iota(math.prod(shape)), float) + 1
    return reshape(cast(sin(count * count), dtype), shape)


def rows(a: Node, start: int, stop: int) -> Node:
    return slice_axis(a, a.ndim - 2, slice(start, stop))


def columns(a: Node, start: int, stop: int) -> Node:
    return slice_axis(a, a.ndim - 1, slice(start, stop))


def within_columns(site: Site, live: Node) -> Node:
    """The `reach` and the `feeds` of a solve, whose result has the shape of its right-hand side."""
    return reach_along(site, live, [-2])


def _raising(xp: Any) -> contextlib.AbstractContextManager[Any]:
    if xp is np:
        return contextlib.nullcontext()
    import cupyx

    return cupyx.errstate(linalg="raise")  # by default CuPy ignores cuSOLVER's status


def attempt(xp: Any, out: Sequence[Any], compute: Callable[[], Sequence[Any]]) -> None:
    """Fill `out` with what `compute` returns, and its last array with whether that failed."""
    *results, failed = out
    try:
        with _raising(xp):
            values = compute() if any(result.size for result in results) else results
        failed[...] = False
    except np.linalg.LinAlgError:
        values = [0] * len(results)
        failed[...] = True
    for result, value in zip(results, values, strict=True):
        result[...] = value
