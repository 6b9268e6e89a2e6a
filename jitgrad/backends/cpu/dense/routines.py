"""Spells a library call as native kernels, if it is one that they can run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from jitgrad.backends.cpu.dense import products, unblocked
from jitgrad.backends.cpu.dense.stacks import Launch, launch
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.cpu.native.records import CACHE_LINE, round_up
from jitgrad.backends.cpu.values import F32, F64
from jitgrad.backends.matrices import (
    Pattern,
    as_stack,
    bands,
    block,
    count,
    invert_from_cholesky,
    transposed,
)
from jitgrad.ir import linalg, masked, triangular
from jitgrad.ir.library import Routine
from jitgrad.ir.node import BOOL, DType, Shape
from jitgrad.schedule.memory import Array, Storage, dense_strides
from jitgrad.schedule.plan import LibraryCall
from jitgrad.schedule.products import PRODUCT
from jitgrad.schedule.target import ceil_div

LARGEST_UNBLOCKED = 64
BAND = 48  # rows that a blocked algorithm takes at once
LARGEST_PRODUCT = 1 << 34  # multiplications; beyond, BLAS is faster, and its spinning threads cost little
LARGEST_SPLIT = 1 << 14  # elements of a product whose inner axis may be shared out


class Clear(NamedTuple):
    flag: Array


class GiveUp(NamedTuple):
    """If the flag is set, skip the rest, and let the routine's Python do the whole call."""

    flag: Array


class Spelling:
    """The kernels of one call. `flag` and the first `workspace_bytes` of `workspace` are theirs to use."""

    def __init__(self, flag: Storage, workspace: Storage) -> None:
        self.steps: list[Launch | Clear | GiveUp] = []
        self.workspace_bytes = 0
        self._flag, self._workspace = Array(flag, BOOL, (), ()), workspace

    def _each_element(
        self, body: Callable[..., None], stacks: list[Array], *variant: str, numbers: tuple[int, ...] = ()
    ) -> None:
        rows, columns = stacks[0].shape[-2:]
        pieces, cycles = ceil_div(rows, unblocked.BAND), 2 * rows * columns + 50
        self.steps.append(launch(body, stacks, *variant, cycles=cycles, pieces=pieces, numbers=numbers))

    def _clear(self, flag: Array) -> None:
        self.steps.append(Clear(flag))

    def _give_up_if_flagged(self) -> None:
        self.steps.append(GiveUp(self._flag))

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        self.workspace_bytes = max(self.workspace_bytes, math.prod(shape) * dtype.itemsize)
        return Array(self._workspace, dtype, shape, dense_strides(shape))

    def copy(self, to: Array, source: Array, pattern: Pattern = "whole") -> None:
        self._each_element(unblocked.copy, [to, source], pattern)

    def multiply(self, c: Array, a: Array, b: Array, *, scale: int = 1, adds: bool = False) -> None:
        self.steps.append(products.product(c, a, b, as_stack(self._flag, c), scale, adds))

    def substitute(self, x: Array, triangle: Array, *, lower: bool, unit_diagonal: bool = False) -> None:
        size, columns = x.shape[-2:]
        if not lower:
            backward = range(size)[::-1]
            x, triangle = block(x, backward), block(triangle, backward, backward)
        vector = host().vector_bytes // x.dtype.itemsize
        lanes = 1 if columns == 1 else vector if columns <= 2 * vector else 4 * vector
        pieces = ceil_div(columns, lanes)
        self.steps.append(
            launch(
                unblocked.substitute,
                [x, triangle],
                lanes,
                cycles=2 * pieces * size * (size + 10),
                pieces=pieces,
                numbers=[unit_diagonal],
            )
        )

    def product(self, c: Array, a: Array, b: Array) -> None:
        """A small result of a long inner axis has few pieces, so stretches of that axis become a batch."""
        depth, size = a.shape[-1], math.prod(c.shape)
        affordable = products.cycles(c, depth) / products.PIECE_CYCLES
        parts = int(min(affordable, products.ENOUGH_PIECES / count(c), depth / products.DEPTH))
        if parts < 2 or size > LARGEST_SPLIT:
            self.multiply(c, a, b)
            return
        length = depth // parts

        def in_parts(x: Array) -> Array:
            first = block(x, range(length))
            return first._replace(shape=(parts, *first.shape), strides=(length * x.strides[-2], *x.strides))

        sums = self.scratch((parts, *c.shape), c.dtype)
        self.multiply(sums, transposed(in_parts(transposed(a))), in_parts(b))
        first = sums._replace(shape=c.shape, strides=sums.strides[1:])
        self._each_element(unblocked.add_parts, [c, first], numbers=(parts, size))
        if rest := range(parts * length, depth):
            self.multiply(c, transposed(block(transposed(a), rest)), block(b, rest), adds=True)

    def masked_product(self, c: Array, a: Array, b: Array, *live: Array) -> None:
        self._clear(self._flag)
        self.product(c, a, b)
        self._give_up_if_flagged()

    def _solve_triangle(self, x: Array, triangle: Array, *, lower: bool, unit_diagonal: bool = False) -> None:
        size = x.shape[-2]
        for band in bands(size, size if size <= LARGEST_UNBLOCKED else BAND)[:: 1 if lower else -1]:
            if known := range(band.start) if lower else range(band.stop, size):
                self.multiply(
                    block(x, band), block(triangle, band, known), block(x, known), scale=-1, adds=True
                )
            self.substitute(
                block(x, band), block(triangle, band, band), lower=lower, unit_diagonal=unit_diagonal
            )

    def solve_triangular(self, x: Array, a: Array, b: Array, *, lower: bool) -> None:
        self.copy(x, b)
        self._solve_triangle(x, a, lower=lower)

    def _factor_upper(self, upper: Array, failed: Array) -> None:
        size = upper.shape[-1]
        for band in bands(size, BAND):
            done, onward, corner = range(band.start), range(band.start, size), block(upper, band, band)
            if done:
                above = transposed(block(upper, done, band)), block(upper, done, onward)
                self.multiply(block(upper, band, onward), *above, scale=-1, adds=True)
            cycles = len(band) ** 3 / 16 + 40 * len(band)
            self.steps.append(launch(unblocked.cholesky, [corner, as_stack(failed, upper)], cycles=cycles))
            if rest := range(band.stop, size):
                self.substitute(block(upper, band, rest), transposed(corner), lower=True)

    def cholesky(self, lower: Array, failed: Array, a: Array) -> None:
        self._clear(failed)
        self.copy(lower, transposed(a), "mirrored")
        self._factor_upper(lower, failed)
        self.copy(lower, lower, "mirrored")
        self.copy(lower, lower, "lower")

    def factor(self, sign: Array, log_size: Array, factors: Array, pivots: Array, a: Array) -> None:
        """LU of a small matrix. A large one is left to LAPACK unless it is positive definite."""
        size, flag = a.shape[-1], as_stack(self._flag, a)
        stacks = [factors, a, *(as_stack(x, a) for x in (sign, log_size, pivots))]
        if size <= LARGEST_UNBLOCKED:
            room = size * round_up(size * a.dtype.itemsize, CACHE_LINE)
            self.steps.append(
                launch(unblocked.lu, stacks, cycles=size**2 * (size / 8 + 10), local_bytes=room)
            )
            return
        self._clear(self._flag)
        self._each_element(unblocked.copy_if_symmetric, [factors, a, flag])
        self._give_up_if_flagged()
        self._factor_upper(factors, self._flag)
        self.steps.append(launch(unblocked.accept_cholesky, [*stacks, flag], cycles=50 * size))
        self._give_up_if_flagged()

    def _require_cholesky(self, factors: Array, pivots: Array) -> None:
        self._clear(self._flag)
        stacks = [as_stack(x, factors) for x in (pivots, self._flag)]
        self.steps.append(launch(unblocked.require_cholesky, stacks, cycles=10))
        self._give_up_if_flagged()

    def _solve_by_lu(self, x: Array, factors: Array, pivots: Array, transposes: bool) -> None:
        stacks, cycles = [x, as_stack(pivots, x)], 2 * math.prod(x.shape[-2:]) + 50
        swaps = launch(unblocked.swap_rows, stacks, cycles=cycles, numbers=[transposes])
        triangles = factors if transposes else transposed(factors)
        self.steps += [] if transposes else [swaps]
        self.substitute(x, triangles, lower=True, unit_diagonal=not transposes)
        self.substitute(x, triangles, lower=False, unit_diagonal=transposes)
        self.steps += [swaps] if transposes else []

    def solve(self, x: Array, a: Array, factors: Array, pivots: Array, b: Array, **options: bool) -> None:
        if a.shape[-1] <= LARGEST_UNBLOCKED:
            self.copy(x, b)
            self._solve_by_lu(x, factors, pivots, options["transposed"])
        else:
            self._require_cholesky(factors, pivots)
            self.solve_triangular(x, transposed(factors), b, lower=True)
            self._solve_triangle(x, factors, lower=False)

    def inverse_transpose(self, inverse: Array, a: Array, factors: Array, pivots: Array) -> None:
        if a.shape[-1] <= LARGEST_UNBLOCKED:
            x = self.scratch(a.shape, a.dtype)
            self.copy(x, x, "identity")
            self._solve_by_lu(x, factors, pivots, False)
            self.copy(inverse, transposed(x))
        else:
            self._require_cholesky(factors, pivots)
            invert_from_cholesky(self, inverse, factors, BAND)


_SPELLINGS: dict[Routine, Callable[..., None]] = {
    PRODUCT: Spelling.product,
    masked.MASKED_PRODUCT: Spelling.masked_product,
    triangular.SOLVE_TRIANGULAR: Spelling.solve_triangular,
    triangular.CHOLESKY: Spelling.cholesky,
    linalg.FACTOR: Spelling.factor,
    linalg.SOLVE: Spelling.solve,
    linalg.INVERSE_TRANSPOSE: Spelling.inverse_transpose,
}


def is_native(call: LibraryCall) -> bool:
    routine = call.invocation.routine
    if routine not in _SPELLINGS or call.operands[0].dtype not in (F32, F64) or 0 in call.operands[0].shape:
        return False
    is_product = routine in (PRODUCT, masked.MASKED_PRODUCT)
    return (
        not is_product
        or math.prod(call.operands[0].shape[-2:]) * call.results[0].shape[-1] <= LARGEST_PRODUCT
    )


def spell(call: LibraryCall, flag: Storage, workspace: Storage) -> Spelling:
    spelling = Spelling(flag, workspace)
    routine, options, _ = call.invocation
    _SPELLINGS[routine](spelling, *call.results, *call.operands, **dict(options))
    return spelling
