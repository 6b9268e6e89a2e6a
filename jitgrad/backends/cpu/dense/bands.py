"""Narrow banded systems. The code is written out for each width, and a sweep keeps its window in registers.

LAPACK makes a call for each row, and so takes several times as long.
"""

from __future__ import annotations

import math

from jitgrad.backends.cpu.builder import Value, Variable
from jitgrad.backends.cpu.dense.spelling import Spelling
from jitgrad.backends.cpu.dense.stacks import Matrix, Piece, lanes_before, launch, least
from jitgrad.backends.cpu.llvm_types import F32, F64, I32, I64
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.matrices import as_stack, block
from jitgrad.schedule.memory import Array
from jitgrad.schedule.target import ceil_div

_MOST_BANDS = 11


def is_narrow(result: Array, *others: Array, below: int, above: int, **options: object) -> bool:
    return below + above < _MOST_BANDS and result.dtype in (F32, F64)


def _reciprocal(pivot: Value, failed: Matrix) -> Value:
    """Leaves the call to LAPACK unless that is an ordinary number."""
    f, inverse = pivot.function, 1 / pivot
    with f.if_(~((abs(inverse) > 0) & (abs(inverse) < math.inf)), rare=True):
        failed[0, 0] = True
        f.ret()
    return inverse


def _eliminate(piece: Piece, below: int, above: int) -> None:
    f, (factors, pivots, bands, failed) = piece.f, piece.matrices
    size, width = bands.columns, below + above
    a = Matrix(factors.at(0, width), factors.dtype, size, size, f.constant(1, I64), factors.down - 1)
    with f.range(0, factors.rows) as j:
        for offset in range(-width, below + 1):
            a[j + offset, j] = 0
        with f.if_(j < size):
            for offset in range(-above, below + 1):
                is_inside = (j + offset >= 0) & (j + offset < size)
                a[j + offset, j] = f.select(is_inside, bands[above + offset, j], 0)
    with f.range(0, size) as k:
        chosen, largest = k, abs(a[k, k])
        for i in range(1, below + 1):
            is_larger = (entry := abs(a[k + i, k])) > largest
            chosen, largest = f.select(is_larger, k + i, chosen), f.select(is_larger, entry, largest)
        pivots[0, k] = chosen.cast(I32)
        with f.if_(chosen.ne(k), rare=True), f.range(k, k + width + 1) as j:
            a[k, j], a[chosen, j] = a[chosen, j], a[k, j]
        row = [a[k, k + j] for j in range(width + 1)]
        _reciprocal(row[0], failed)
        for i in range(1, below + 1):
            a[k + i, k] = ratio = a[k + i, k] / row[0]
            for right in range(1, width + 1):
                a[k + i, k + right] = f.fma(-ratio, row[right], a[k + i, k + right])


def factor(
    s: Spelling, factors: Array, pivots: Array, singular: Array, bands: Array, *, below: int, above: int
) -> None:
    stacks = [factors, as_stack(pivots, factors), bands, as_stack(s.flag, factors)]
    s.clear(singular)
    with s.or_in_python():
        s.steps.append(launch(_eliminate, stacks, below, above, cycles=10 * math.prod(factors.shape)))


def _exchange(window: list[Variable], distance: Value) -> None:
    """Swaps the first of the window with the one at this distance."""
    values = [x.get() for x in window]
    for place in range(1, len(window)):
        with distance.function.if_(distance.eq(place)):
            window[0].set(values[place])
            window[place].set(values[0])


def _sweep(piece: Piece, lanes: int, width: int, is_lower: bool, transposed: bool) -> None:
    """Solves with one triangle, down the rows of its stacks. A piece is `lanes` columns.

    Row `j` of `triangle` is the diagonal element and then its neighbours in a column. They belong to the
    next unknowns or, if it is `transposed`, to the last ones. The lower triangle has a diagonal of ones, and
    exchanges rows as it goes.
    """
    f, (x, b, triangle, pivots, failed, *order) = piece.f, piece.matrices
    left = piece.number * lanes
    mask = lanes_before(x.columns - left, lanes)

    def address(of: Matrix, row: Value) -> Value:
        return of.at(order[0][row, 0].cast(I64) if order else row, left)

    def given(row: Value) -> Value:
        return f.load(address(b, least(row, x.rows - 1)), x.dtype, lanes, mask)

    zero = f.constant(0, x.dtype, lanes)
    window = [f.variable(zero if transposed else given(f.constant(i, I64))) for i in range(width + 1)]
    with f.range(0, x.rows) as j:
        scale = f.constant(1, x.dtype) if is_lower else _reciprocal(triangle[j, 0], failed)
        weights = {i: -triangle[j, i] * scale for i in range(width, 0, -1)}
        if transposed:
            found = given(j) * scale
            for i, weight in weights.items():  # the newest comes last, as the next row waits for it
                window[i].set(window[i - 1].get())
                found = f.fma(weight, window[i].get(), found)
            window[0].set(found)
        if is_lower:
            distance = pivots[j, 0].cast(I64) - (x.rows - 1 - j if transposed else j)
            with f.if_(distance.ne(0), rare=True):
                if transposed:
                    f.store(address(x, j - distance), window[0].get(), mask)
                _exchange(window, distance)
        first = window[0].get()
        f.store(address(x, j), first if transposed else first * scale, mask)
        if not transposed:
            for i in range(1, width + 1):
                window[i - 1].set(f.fma(weights[i], first, window[i].get()))
            window[width].set(given(j + width + 1))


def solve(
    s: Spelling,
    x: Array,
    bands: Array,
    factors: Array,
    *operands: Array,
    below: int,
    above: int,
    transposed: bool,
) -> None:
    (*vectors, b), (size, columns), middle = operands, x.shape, below + above
    pivots, *order = (v._replace(shape=(size, 1), strides=(*v.strides, 0)) for v in vectors)
    lanes = 1 if columns == 1 else host().lanes(x.dtype)
    pieces, triangles = ceil_div(columns, lanes), (range(middle, -1, -1), range(middle, middle + below + 1))

    def sweep(source: Array, rows: range, is_lower: bool) -> None:
        sides = [y if order else block(y, rows) for y in (x, source)]
        stacks = [*sides, block(factors, rows, triangles[is_lower]), block(pivots, rows), as_stack(s.flag, x)]
        stacks += [block(y, rows) for y in order]
        variant = lanes, len(triangles[is_lower]) - 1, is_lower, transposed
        s.steps.append(launch(_sweep, stacks, *variant, cycles=10 * size * pieces, pieces=pieces))

    with s.or_in_python():
        if columns > 1 and b.strides[1] != 1:
            s.copy(x, b)
            b = x
        sweep(b, range(size), not transposed)
        sweep(x, range(size)[::-1], transposed)
