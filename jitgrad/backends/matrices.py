"""Stacks of matrices in a plan's memory, and the blocked algorithms that both back ends run on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, Protocol

from jitgrad.ir.extents import is_one, same
from jitgrad.ir.node import DType, Shape
from jitgrad.schedule.indices import shifted
from jitgrad.schedule.memory import Array

# What a copy writes: all of its source; its lower triangle, and zeros; its upper triangle, on both sides;
# or the identity, whatever the source holds.
Pattern = Literal["whole", "lower", "mirrored", "identity"]


def transposed(x: Array) -> Array:
    return x._replace(
        shape=(*x.shape[:-2], x.shape[-1], x.shape[-2]),
        strides=(*x.strides[:-2], x.strides[-1], x.strides[-2]),
    )


def block(x: Array, rows: range, columns: range | None = None) -> Array:
    """Some rows of each matrix, and all or some columns. A range may run backward."""
    *batch, down, across = x.strides
    x = x._replace(
        shape=(*x.shape[:-2], len(rows), x.shape[-1]),
        strides=(*batch, down * rows.step, across),
        offset=shifted(x.offset, rows.start * down),
    )
    return x if columns is None else transposed(block(transposed(x), columns))


def upside_down(x: Array) -> Array:
    *batch, down, across = x.strides
    return x._replace(strides=(*batch, -down, across), offset=shifted(x.offset, (x.shape[-2] - 1) * down))


def as_stack(x: Array, like: Array) -> Array:
    """A scalar or a vector for each matrix of `like`, or one flag for them all, as a stack of rows."""
    batch = like.shape[:-2]
    if not x.shape:
        x = x._replace(shape=batch, strides=(0,) * len(batch))
    length, step = (x.shape[-1], x.strides[-1]) if len(x.shape) > len(batch) else (1, 0)
    return x._replace(shape=(*batch, 1, length), strides=(*x.strides[: len(batch)], 0, step))


def count(x: Array) -> int:
    return math.prod(x.shape[:-2])


def batch_axes(stacks: Sequence[Array]) -> list[tuple[int, ...]]:
    """The batch as few axes as will do, innermost first: each is an extent, then every stack's stride."""
    axes: list[tuple[int, ...]] = []
    for axis in reversed(range(len(stacks[0].shape) - 2)):
        extent, strides = stacks[0].shape[axis], tuple(x.strides[axis] for x in stacks)
        if axes and same(strides, tuple(axes[-1][0] * stride for stride in axes[-1][1:])):
            axes[-1] = (axes[-1][0] * extent, *axes[-1][1:])
        elif not is_one(extent):
            axes.append((extent, *strides))
    return axes


def layout_words(stacks: Sequence[Array]) -> list[int]:
    """How a kernel is told of each stack's matrices: the byte offset, rows, columns, and both strides."""
    return [word for x in stacks for word in (x.byte_offset, *x.shape[-2:], *x.strides[-2:])]


def bands(size: int, width: int) -> list[range]:
    return [range(start, min(start + width, size)) for start in range(0, size, width)]


class Algebra(Protocol):
    """A back end's operations. Each adds steps to a list, and writes a first argument with dense rows."""

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        """Dense memory that lasts until the end of the library call, or the next request."""

    def copy(self, to: Array, source: Array, pattern: Pattern = "whole") -> None: ...

    def multiply(self, c: Array, a: Array, b: Array, *, scale: int = 1, adds: bool = False) -> None:
        """`c = scale * a @ b`, or `c += ...`."""

    def substitute(self, x: Array, triangle: Array, *, lower: bool) -> None:
        """`x = inverse(triangle) @ x`."""


def invert_from_cholesky(algebra: Algebra, inverse: Array, upper: Array, width: int) -> None:
    """The inverse of `upper.T @ upper`, as `half @ half.T` with `upper @ half == identity`.

    Like LAPACK's `potri`, it works in place and skips the triangles of zeros. Solving for `half.T` instead
    would leave a residual thousands of times larger when the matrix is ill-conditioned.
    """
    size, half = upper.shape[-1], inverse
    algebra.copy(half, half, "identity")
    for band in reversed(bands(size, width)):
        solved = block(half, band, range(band.start, size))
        algebra.substitute(solved, block(upper, band, band), lower=False)
        if above := range(band.start):
            unsolved = block(half, above, range(band.start, size))
            algebra.multiply(unsolved, block(upper, above, band), solved, scale=-1, adds=True)
    for band in bands(size, width):
        top, onward = range(band.stop), range(band.start, size)
        columns = algebra.scratch((*upper.shape[:-2], len(top), len(band)), upper.dtype)
        algebra.multiply(columns, block(half, top, onward), transposed(block(half, band, onward)))
        algebra.copy(block(inverse, top, band), columns)
    algebra.copy(inverse, inverse, "mirrored")
