"""Factorisations and solves of any size, a band of rows at a time, so that products do most of the work.

The arguments of each public function are the results of the routine of its name, and then its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from jitgrad.backends.cpu.dense import unblocked
from jitgrad.backends.cpu.dense.spelling import Branch, InPython, NativeStep, Spelling, is_contiguous_vector
from jitgrad.backends.cpu.dense.stacks import dense_side
from jitgrad.backends.matrices import as_stack, bands, block, invert_from_cholesky, transposed
from jitgrad.ir.extents import most, typical
from jitgrad.schedule.memory import Array

LARGEST_UNBLOCKED = 64  # such a matrix is factored by LU without trying Cholesky's method
LARGEST_OPEN = 640  # a size that is not known yet has no bands, so beyond this LAPACK is faster


def _width(a: Array) -> int:
    """Wider bands make fewer passes over a matrix that the cache does not hold, but leave more unblocked."""
    size = a.shape[-1]
    if size <= LARGEST_UNBLOCKED:
        return size
    return 48 if size <= 1500 else 96


def _bands(a: Array) -> list[range]:
    return bands(a.shape[-1], _width(a))


def _solve_triangle(s: Spelling, x: Array, triangle: Array, *, lower: bool, unit: bool = False) -> None:
    if s.is_open or (is_contiguous_vector(x) and dense_side(triangle) != "neither"):
        s.substitute(x, triangle, lower=lower, unit_diagonal=unit)
        return
    for band in _bands(triangle)[:: 1 if lower else -1]:
        if known := range(band.start) if lower else range(band.stop, x.shape[-2]):
            s.multiply(block(x, band), block(triangle, band, known), block(x, known), scale=-1, adds=True)
        s.substitute(block(x, band), block(triangle, band, band), lower=lower, unit_diagonal=unit)


def solve_triangular(s: Spelling, x: Array, a: Array, b: Array, *, lower: bool) -> None:
    s.copy(x, b)
    _solve_triangle(s, x, a, lower=lower)


def _cholesky_unblocked(s: Spelling, upper: Array, failed: Array) -> None:
    size = typical(upper.shape[-1])
    s.each_matrix(unblocked.cholesky, [upper, as_stack(failed, upper)], size * (size**2 / 16 + 40))


def _cholesky_in_place(s: Spelling, upper: Array, failed: Array) -> None:
    if s.is_open:
        _cholesky_unblocked(s, upper, failed)
        return
    size = upper.shape[-1]
    for band in _bands(upper):
        done, onward, corner = range(band.start), range(band.start, size), block(upper, band, band)
        if done:
            above = transposed(block(upper, done, band)), block(upper, done, onward)
            s.multiply(block(upper, band, onward), *above, scale=-1, adds=True)
        _cholesky_unblocked(s, corner, failed)
        if rest := range(band.stop, size):
            s.substitute(block(upper, band, rest), transposed(corner), lower=True)


def cholesky(s: Spelling, lower: Array, failed: Array, a: Array) -> None:
    s.clear(failed)
    s.copy(lower, transposed(a), "mirrored")
    _cholesky_in_place(s, lower, failed)
    s.copy(lower, lower, "mirrored")
    s.copy(lower, lower, "lower")


def _lu_unblocked(s: Spelling, band: Array, pivots: Array, top: int) -> None:
    height, size = map(typical, band.shape[-2:])
    s.each_matrix(unblocked.lu, [band, pivots], height * size * (height / 8 + 10), [top])


def _lu_in_place(s: Spelling, factors: Array, pivots: Array) -> None:
    """`factors` is transposed, so a band of its rows is a panel of the matrix's columns."""
    if s.is_open:
        _lu_unblocked(s, factors, pivots, 0)
        return
    size = factors.shape[-1]
    for band in bands(size, size if size <= 32 else max(_width(factors) // 2, 24)):  # pivoting is serial
        _lu_unblocked(s, block(factors, band), pivots, band.start)
        rest = range(band.stop, size)
        for rows in filter(None, [range(band.start), rest]):
            s.each_row(
                unblocked.swap_columns, [block(factors, rows), pivots], numbers=[band.start, band.stop]
            )
        if rest:
            upper = s.scratch((*factors.shape[:-2], len(band), len(rest)), factors.dtype)
            below = block(factors, rest, band)
            s.copy(upper, transposed(below))
            s.substitute(upper, transposed(block(factors, band, band)), lower=True, unit_diagonal=True)
            s.copy(below, transposed(upper))
            s.multiply(block(factors, rest, rest), below, block(factors, band, rest), scale=-1, adds=True)


def factor(s: Spelling, sign: Array, log_size: Array, factors: Array, pivots: Array, a: Array) -> None:
    """Cholesky's method serves only if it suits every matrix of the stack."""
    size, flag, lu_arm = a.shape[-1], as_stack(s.flag, a), s.steps
    others = [as_stack(x, a) for x in (sign, log_size, pivots)]
    if most(size) > LARGEST_UNBLOCKED:
        s.clear(s.flag)
        s.each_row(unblocked.copy_if_symmetric, [factors, a, flag], dense_side(a))
        with s.into(s.branch().if_clear):
            _cholesky_in_place(s, factors, s.flag)
            s.each_matrix(unblocked.accept_cholesky, [factors, a, *others, flag], 50 * size)
        lu_arm = s.branch().if_set
    with s.into(lu_arm):
        s.copy(factors, transposed(a))
        _lu_in_place(s, factors, others[-1])
        s.each_matrix(unblocked.determinant, [factors, *others], 30 * size)


def _arms(s: Spelling, factors: Array, pivots: Array) -> tuple[list[NativeStep] | None, list[NativeStep]]:
    """Where the steps go that use Cholesky factors, if there can be any, and those that use LU factors."""
    if most(factors.shape[-1]) <= LARGEST_UNBLOCKED:
        return None, s.steps

    def find(is_cholesky: bool) -> Branch:
        s.clear(s.flag)
        s.each_matrix(
            unblocked.find_method, [as_stack(x, factors) for x in (pivots, s.flag)], 0, [is_cholesky]
        )
        return s.branch()

    any_lu = find(False)
    with s.into(any_lu.if_set):
        both = find(True)  # a stack may hold factors from several calls, such as the steps of a loop
    both.if_set.append(InPython())
    return any_lu.if_clear, both.if_clear


def _solve_by_cholesky(s: Spelling, x: Array, upper: Array) -> None:
    _solve_triangle(s, x, transposed(upper), lower=True)
    _solve_triangle(s, x, upper, lower=False)


def _solve_by_lu(s: Spelling, x: Array, factors: Array, pivots: Array, transposes: bool) -> None:
    def swap_rows() -> None:
        s.each_matrix(
            unblocked.swap_rows, [x, as_stack(pivots, x)], 2 * math.prod(x.shape[-2:]), [transposes]
        )

    triangles = factors if transposes else transposed(factors)
    if not transposes:
        swap_rows()
    _solve_triangle(s, x, triangles, lower=True, unit=not transposes)
    _solve_triangle(s, x, triangles, lower=False, unit=transposes)
    if transposes:
        swap_rows()


def solve(s: Spelling, x: Array, a: Array, factors: Array, pivots: Array, b: Array, **options: bool) -> None:
    s.copy(x, b)
    cholesky_arm, lu_arm = _arms(s, factors, pivots)
    if cholesky_arm is not None:
        with s.into(cholesky_arm):
            _solve_by_cholesky(s, x, factors)
    with s.into(lu_arm):
        _solve_by_lu(s, x, factors, pivots, options["transposed"])


def inverse_transpose(s: Spelling, inverse: Array, a: Array, factors: Array, pivots: Array) -> None:
    cholesky_arm, lu_arm = _arms(s, factors, pivots)

    def by_columns(solve: Callable[[], None]) -> None:
        s.copy(inverse, inverse, "identity")
        solve()
        s.each_row(unblocked.transpose, [inverse])

    if cholesky_arm is not None:
        with s.into(cholesky_arm):
            if s.is_open:
                by_columns(lambda: _solve_by_cholesky(s, inverse, factors))
            else:
                invert_from_cholesky(s, inverse, factors, _width(a))
    with s.into(lu_arm):
        by_columns(lambda: _solve_by_lu(s, inverse, factors, pivots, False))
