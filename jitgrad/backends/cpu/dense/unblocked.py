"""The bodies of the kernels that copy matrices, and that factor and solve with those that fit in cache."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense.stacks import Matrix, Piece, lanes_before, least
from jitgrad.backends.cpu.dense.tiles import transposed_square
from jitgrad.backends.cpu.emit_operations import fold
from jitgrad.backends.cpu.llvm_types import I32, I64
from jitgrad.backends.matrices import Pattern
from jitgrad.ir.routines.factorisation import CHOLESKY, SMALLEST_PIVOT

BAND = 16  # rows in a piece of a copy, which moves in squares so that a transposed source is read by lines


@contextmanager
def _elements(piece: Piece, matrix: Matrix) -> Iterator[tuple[Value, Value]]:
    f, top = piece.f, piece.number * BAND
    with (
        f.range(0, matrix.columns, BAND) as left,
        f.range(top, least(top + BAND, matrix.rows)) as i,
        f.range(left, least(left + BAND, matrix.columns)) as j,
    ):
        yield i, j


@contextmanager
def _squares(piece: Piece, matrix: Matrix) -> Iterator[tuple[Value, Value]]:
    """The corners of squares with sides of one vector."""
    f, top, lanes = piece.f, piece.number * BAND, piece.f.module.machine.lanes(matrix.dtype)
    with f.range(0, matrix.columns, lanes) as j, f.range(top, least(top + BAND, matrix.rows), lanes) as i:
        yield i, j


def _read_square(m: Matrix, top: Value, left: Value, dense: str) -> list[Value]:
    """Its rows, with any numbers outside the matrix."""
    f, lanes = top.function, top.function.module.machine.lanes(m.dtype)
    if dense == "columns":
        return transposed_square(f, _read_square(m.transposed, left, top, "rows"))
    columns = left if dense == "rows" else left + f.vector(range(lanes), I64)
    mask = lanes_before(m.columns - left, lanes)
    return [f.load(m.at(least(top + i, m.rows - 1), columns), m.dtype, lanes, mask) for i in range(lanes)]


def _inside(m: Matrix, top: Value, left: Value, lanes: int) -> list[Value]:
    return [(top + i < m.rows) & lanes_before(m.columns - left, lanes) for i in range(lanes)]


def _write_square(m: Matrix, top: Value, left: Value, rows: list[Value]) -> None:
    for i, mask in enumerate(_inside(m, top, left, len(rows))):
        top.function.store(m.at(least(top + i, m.rows - 1), left), rows[i], mask)


def copy(piece: Piece, pattern: Pattern, dense: str) -> None:
    f, (to, source) = piece.f, piece.matrices
    lanes = f.module.machine.lanes(to.dtype)
    with _squares(piece, to) as (top, left):
        below = [top + i - left - f.vector(range(lanes), I64) for i in range(lanes)]  # the diagonal
        if pattern == "identity":
            rows = [x.eq(0).cast(to.dtype) for x in below]
        elif pattern == "mirrored":
            upper = _read_square(source, least(top, left), f.intrinsic("smax", top, left), dense)
            rows = [
                f.select(x > 0, a, b)
                for x, a, b in zip(below, transposed_square(f, upper), upper, strict=True)
            ]
        else:
            rows = _read_square(source, top, left, dense)
        if pattern == "lower":
            rows = [f.select(x >= 0, row, 0) for x, row in zip(below, rows, strict=True)]
        _write_square(to, top, left, rows)


def copy_if_symmetric(piece: Piece, dense: str) -> None:
    """Its upper triangle, with zeros in the squares below."""
    f, (to, source, failed) = piece.f, piece.matrices
    lanes = f.module.machine.lanes(to.dtype)
    with _squares(piece, to) as (top, left), f.if_else(left < top) as (below, above):
        with below:
            _write_square(to, top, left, [f.constant(0, to.dtype, lanes)] * lanes)
        with above:
            for i in range(lanes):
                f.prefetch(source.at(left + (BAND + i), top))
            rows = _read_square(source, top, left, dense)
            mirror = transposed_square(f, _read_square(source, left, top, dense))
            _write_square(to, top, left, rows)
            sides = zip(rows, mirror, _inside(to, top, left, lanes), strict=True)
            with f.if_(
                f.reduce("or", functools.reduce(operator.or_, (a.ne(b) & x for a, b, x in sides))), rare=True
            ):
                failed[0, 0] = True
                f.ret()


def transpose(piece: Piece) -> None:
    (x,) = piece.matrices
    with _elements(piece, x) as (i, j), piece.f.if_(j < i):
        x[i, j], x[j, i] = x[j, i], x[i, j]


def add_parts(piece: Piece) -> None:
    f, (to, first), (parts, stride) = piece.f, piece.matrices, piece.numbers
    with _elements(piece, to) as (i, j):
        total = f.variable(first[i, j])
        with f.range(1, parts) as part:
            total.set(total.get() + f.load(f.offset(first.at(i, j), part * stride, to.dtype), to.dtype))
        to[i, j] = total.get()


def swap_rows(piece: Piece) -> None:
    """Makes the exchanges that `pivots` lists, or undoes them."""
    f, (x, pivots), (undoes,) = piece.f, piece.matrices, piece.numbers
    with f.range(0, x.rows) as turn:
        i = f.select(undoes.ne(0), x.rows - 1 - turn, turn)
        other = pivots[0, i].cast(I64)
        with f.if_(other.ne(i)), f.range(0, x.columns) as j:
            x[i, j], x[other, j] = x[other, j], x[i, j]


def _reduced_row(x: Matrix, lower: Matrix, i: Value, left: Value, lanes: int, mask: Value | None) -> Value:
    """Some lanes of `x[i] - lower[i, :i] @ x[:i]`."""
    f = i.function
    row = f.variable(f.load(x.at(i, left), x.dtype, lanes, mask))
    with f.range(0, i) as k:
        row.set(f.fma(-lower[i, k], f.load(x.at(k, left), x.dtype, lanes, mask), row.get()))
    return row.get()


def substitute(piece: Piece, lanes: int) -> None:
    """Solves with a lower triangle in place. A piece is `lanes` columns."""
    f, (x, lower), (unit_diagonal,) = piece.f, piece.matrices, piece.numbers
    left = piece.number * lanes
    mask = lanes_before(x.columns - left, lanes)
    with f.range(0, x.rows) as i:
        row = f.variable(_reduced_row(x, lower, i, left, lanes, mask))
        with f.if_(unit_diagonal.eq(0)):
            row.set(row.get() / lower[i, i])
        f.store(x.at(i, left), row.get(), mask)


def substitute_vector(piece: Piece, dense: str) -> None:
    """Solves with a whole triangle in place, in one pass along its `dense` rows or columns."""
    f, (x, triangle), (unit_diagonal, is_lower) = piece.f, piece.matrices, piece.numbers
    lines, lanes = triangle if dense == "rows" else triangle.transposed, 2 * f.module.machine.lanes(x.dtype)

    @contextmanager
    def beside_diagonal(i: Value) -> Iterator[tuple[Value, Value, Value | None]]:
        is_before = is_lower.eq(dense == "rows")
        stop = f.select(is_before, i, x.rows)
        with f.range(f.select(is_before, f.constant(0, I64), i + 1), stop, lanes) as k:
            mask = lanes_before(stop - k, lanes)
            yield f.load(lines.at(i, k), x.dtype, lanes, mask), x.at(k, 0), mask

    with f.range(0, x.rows) as turn:
        i = f.select(is_lower.ne(0), turn, x.rows - 1 - turn)
        value = f.variable(x[i, 0])
        if dense == "rows":
            total = f.variable(f.constant(0, x.dtype, lanes))
            with beside_diagonal(i) as (line, place, mask):
                total.set(f.fma(line, f.load(place, x.dtype, lanes, mask), total.get()))
            value.set(value.get() - fold("add", total.get()))
        with f.if_(unit_diagonal.eq(0)):
            value.set(value.get() / triangle[i, i])
        x[i, 0] = solved = value.get()
        if dense == "columns":
            with beside_diagonal(i) as (line, place, mask):
                f.store(place, f.fma(-solved, line, f.load(place, x.dtype, lanes, mask)), mask)


def cholesky(piece: Piece) -> None:
    """Replaces an upper triangle with its factor."""
    f, (upper, failed) = piece.f, piece.matrices
    lanes, root = 2 * f.module.machine.lanes(upper.dtype), f.variable(f.constant(0, upper.dtype))
    with f.range(0, upper.rows) as i:
        with f.range(i, upper.columns, lanes) as left:
            mask = lanes_before(upper.columns - left, lanes)
            row = _reduced_row(upper, upper.transposed, i, left, lanes, mask)
            with f.if_(left.eq(i)):
                root.set(f.intrinsic("sqrt", f.extract(row, 0)))
                with f.if_(f.extract(row, 0) <= 0, rare=True):
                    failed[0, 0] = True
            f.store(upper.at(i, left), row / root.get(), mask)
        upper[i, i] = root.get()


def accept_cholesky(piece: Piece) -> None:
    """Gives the other results of `factor`, or fails if a pivot is too small to trust."""
    f, (upper, a, sign, log_size, pivots, failed) = piece.f, piece.matrices
    total = f.variable(f.constant(0, a.dtype))
    with f.range(0, a.rows) as i:
        root = upper[i, i]
        with f.if_(~(root * root > a[i, i] * SMALLEST_PIVOT)):
            failed[0, 0] = True
        total.set(total.get() + f.intrinsic("log", root))
        pivots[0, i] = CHOLESKY
    sign[0, 0], log_size[0, 0] = 1, total.get() * 2


def find_method(piece: Piece) -> None:
    """Sets the flag if Cholesky's method gave these pivots, or else if it did not."""
    (pivots, found), (is_cholesky,) = piece.matrices, piece.numbers
    with piece.f.if_(pivots[0, 0].eq(CHOLESKY).cast(I64).eq(is_cholesky)):
        found[0, 0] = True


def _largest_from(m: Matrix, i: Value, start: Value) -> Value:
    f = i.function
    chosen, largest = f.variable(start), f.variable(abs(m[i, start]))
    lanes = f.module.machine.lanes(m.dtype)
    with f.range(start, m.columns, lanes) as left:
        sizes = abs(f.load(m.at(i, left), m.dtype, lanes, lanes_before(m.columns - left, lanes)))
        with f.if_(f.reduce("or", sizes > largest.get())), f.range(left, least(left + lanes, m.columns)) as j:
            size = abs(m[i, j])
            chosen.set(f.select(size > largest.get(), j, chosen.get()))
            largest.set(f.select(size > largest.get(), size, largest.get()))
    return chosen.get()


def lu(piece: Piece) -> None:
    """Factors the band of transposed `factors` that starts at row `top`, and exchanges within it alone.

    This is Crout's order, in which each element is written once and its sum stays in a register.
    """
    f, (band, pivots), (top,) = piece.f, piece.matrices, piece.numbers
    lanes, corner = 4 * f.module.machine.lanes(band.dtype), replace(band, start=band.at(0, top))
    with f.range(0, band.rows) as k:
        diagonal = top + k
        with f.range(diagonal, band.columns, lanes) as left:
            mask = lanes_before(band.columns - left, lanes)
            f.store(band.at(k, left), _reduced_row(band, corner, k, left, lanes, mask), mask)
        chosen = _largest_from(band, k, diagonal)
        pivots[0, diagonal], pivot = chosen.cast(I32), band[k, chosen]
        with f.if_(chosen.ne(diagonal)), f.range(0, band.rows) as i:
            band[i, diagonal], band[i, chosen] = band[i, chosen], band[i, diagonal]
        with f.if_(pivot.ne(0)), f.range(diagonal + 1, band.columns, lanes) as left:
            mask = lanes_before(band.columns - left, lanes)
            f.store(band.at(k, left), f.load(band.at(k, left), band.dtype, lanes, mask) / pivot, mask)
        with f.range(k + 1, band.rows) as i:
            total = f.variable(corner[i, k])
            with f.range(0, k) as j:
                total.set(f.fma(-corner[i, j], corner[j, k], total.get()))
            corner[i, k] = total.get()


def swap_columns(piece: Piece) -> None:
    """Makes the exchanges that one band of `lu` chose, in some other rows."""
    f, (x, pivots), (start, stop) = piece.f, piece.matrices, piece.numbers
    top = piece.number * BAND
    with f.range(top, least(top + BAND, x.rows)) as i, f.range(start, stop) as j:
        other = pivots[0, j].cast(I64)
        x[i, j], x[i, other] = x[i, other], x[i, j]


def determinant(piece: Piece) -> None:
    f, (factors, sign, log_size, pivots) = piece.f, piece.matrices
    parity, total = (f.variable(f.constant(x, factors.dtype)) for x in (1, 0))
    with f.range(0, factors.rows) as i:
        pivot = factors[i, i]
        turned = f.select(pivots[0, i].cast(I64).ne(i) ^ (pivot < 0), -parity.get(), parity.get())
        parity.set(f.select(pivot.eq(0), 0, turned))
        total.set(total.get() + f.intrinsic("log", abs(pivot)))
    singular = parity.get().eq(0)
    sign[0, 0] = f.select(singular, 0, parity.get())
    log_size[0, 0] = f.select(singular, float("-inf"), total.get())
