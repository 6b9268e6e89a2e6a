"""Small pieces of arithmetic on nodes that the solvers share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, minimum, select, sqrt, stop_gradient
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.routines import linalg, small_matrices
from jitgrad.ir.views import broadcast_to, concatenate, positions, reshape, slice_axis, spread

EPS = float(np.finfo(float).eps)
TRUE, FALSE, ZERO = constant(True), constant(False), constant(0, INDEX)


def code(value: int) -> Node:
    return constant(value, INDEX)


def first_code(*cases: tuple[Node, int], otherwise: int = 0) -> Node:
    """The number that goes with the first test that holds."""
    found = code(otherwise)
    for test, value in reversed(cases):
        found = select(test, value, found)
    return found


def either(test: Node, first: Sequence[Node], second: Sequence[Node]) -> list[Node]:
    return [select(test, a, b) for a, b in zip(first, second, strict=True)]


def held(x: Node) -> Node:
    return stop_gradient(x) if x.dtype.kind in "fc" else x


def is_finite(x: Node) -> Node:
    return absolute(x) < np.inf


def finite_part(x: Node) -> Node:
    return select(is_finite(x), x, 0)


def all_of(flags: Node) -> Node:
    return ~any_of(~flags)


def count_of(flags: Node) -> Node:
    return reduce(add, cast(flags, INDEX))


def first_true(flags: Node) -> Node:
    """Its index in a vector, or the vector's length."""
    return reduce(minimum, select(flags, iota(flags.size), flags.size))


def length(x: Node) -> Node:
    return sqrt(reduce(add, x * x))


def root_mean_square(x: Node) -> Node:
    return sqrt(reduce(add, x * x) / x.size)


def combination(weights: Sequence[float], terms: Sequence[Node]) -> Node:
    return functools.reduce(operator.add, (x * float(w) for w, x in zip(weights, terms, strict=False) if w))


def flat(x: Node) -> Node:
    return reshape(x, (x.size,))


def joined(pieces: Sequence[Node]) -> Node:
    return concatenate([flat(x) for x in pieces], 0)


def stacked(rows: Sequence[Node]) -> Node:
    return concatenate([reshape(x, (1, *x.shape)) for x in rows], 0)


def item(x: Node, index: int) -> Node:
    return reshape(slice_axis(x, 0, slice(index, index + 1)), x.shape[1:])


def leading(x: Node, shape: Sequence[int]) -> Node:
    """`x` along the first axes of `shape`."""
    return spread(x, range(x.ndim), shape)


def _row_indices(table: Node, index: Node) -> list[Node]:
    shape = (*index.shape, *table.shape[1:])
    return [leading(index, shape), *(positions(shape, axis) for axis in range(index.ndim, len(shape)))]


def rows_at(table: Node, index: Node) -> Node:
    return gather(table, _row_indices(table, index))


def with_rows(table: Node, index: Node, rows: Node) -> Node:
    """`table` with `rows` at `index`. A row whose index is out of range is dropped."""
    indices = _row_indices(table, index)
    return put(table, broadcast_to(rows, indices[0].shape), indices)


def picked(x: Node, index: Node) -> Node:
    """An element of a vector, or 0. Unlike a gather, its adjoint needs no scatter."""
    return reduce(add, select(equal(iota(x.size), index), x, 0))


def identity(size: int, dtype: DType) -> Node:
    return cast(equal(positions((size, size), 0), positions((size, size), 1)), dtype)


def times(matrix: Node, vector: Node) -> Node:
    return reduce(add, matrix * vector, [1])


def solved(matrix: Node, side: Node) -> Node:
    """`x` with `matrix @ x == side`, which is not finite if the matrix is singular."""
    solve = small_matrices.solve if small_matrices.is_small(matrix) else linalg.solve
    x, singular = solve(matrix, reshape(side, (side.size, 1)))
    return reshape(x, side.shape) * select(singular, constant(np.nan, x.dtype), 1)


def irregular(like: Node, seed: int) -> Node:
    """Fixed numbers between 0.5 and 1.5 with no pattern, which make a general direction."""
    values = np.random.default_rng(seed).uniform(0.5, 1.5, (2, *like.shape))
    return constant(values[0] + 1j * values[1] if like.dtype.kind == "c" else values[0], like.dtype)
