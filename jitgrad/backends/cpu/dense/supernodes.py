"""Sparse LU factors without exchanges, on a structure that is known beforehand, and solves with them.

`Structure` describes the tables. With no search for the structure, this takes a third of SuperLU's time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense.spelling import Spelling
from jitgrad.backends.cpu.dense.stacks import Matrix, Piece, lanes_before, launch
from jitgrad.backends.cpu.llvm_types import F64, I32, I64
from jitgrad.backends.cpu.machine import host
from jitgrad.backends.matrices import as_stack
from jitgrad.ir.routines.sparse_lu import LOWER, SMALLEST_PIVOT, UPPER
from jitgrad.schedule.memory import Array


def _dense(matrices: Sequence[Matrix]) -> list[Matrix]:
    return [replace(x, across=x.start.function.constant(1, I64)) for x in matrices]


def _fields(table: Matrix, row: Value) -> list[Value]:
    return [table[row, field].cast(I64) for field in range(5)]


@contextmanager
def _chunks(length: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    with length.function.range(0, length, lanes) as j:
        yield j, lanes_before(length - j, lanes)


def _gather_update(piece: Piece, update: Value, lanes: int) -> None:
    """Adds the products of some steps of one supernode to `work`, which has a pair for each unknown."""
    f, (factors, _, work, _, _, indices, _, updates) = piece.f, _dense(piece.matrices)
    start, listed, length, count, stride = _fields(updates, update)
    with _chunks(length, lanes) as (j, mask):
        upper, lower = totals = [f.variable(f.constant(0, F64, lanes)) for _ in range(2)]
        with f.range(0, count) as k:
            for side, other in ((UPPER, LOWER), (LOWER, UPPER)):
                entries = f.load(factors.at(side, start + k * stride + j), F64, lanes, mask)
                totals[side].set(f.fma(factors[other, start + k * stride], entries, totals[side].get()))
        unknowns = f.load(indices.at(0, listed + j), I32, lanes, mask).cast(I64)
        for lane in range(lanes):  # those past the end add zeros
            at = work.at(0, 2 * f.extract(unknowns, lane))
            f.store(at, f.load(at, F64, 2) + f.shuffle(upper.get(), [lane, lanes + lane], lower.get()))


def _eliminate(piece: Piece, lanes: int) -> None:
    f, (factors, is_made, work, values, targets, indices, steps, _) = piece.f, _dense(piece.matrices)
    is_made[0, 0] = False
    for x in (factors, work):
        with _chunks(x.rows * x.columns, lanes) as (j, mask):
            f.store(x.at(0, j), f.constant(0, F64, lanes), mask)
    with f.range(0, values.columns) as entry:
        factors[0, targets[0, entry].cast(I64)] = values[0, entry]
    with f.range(0, steps.rows) as step:
        diagonal, listed, length, first, last = _fields(steps, step)
        with f.range(first, last) as update:
            _gather_update(piece, update, lanes)
        factors[UPPER, diagonal] = pivot = (
            factors[UPPER, diagonal] - work[0, 2 * indices[0, listed].cast(I64)]
        )
        with f.if_(~((abs(pivot) > 0) & (abs(pivot) < math.inf)), rare=True):
            f.ret()
        with f.range(1, length) as j:
            pair = f.load(at := work.at(0, 2 * indices[0, listed + j].cast(I64)), F64, 2)
            f.store(at, f.constant(0, F64, 2))
            ratio = (factors[LOWER, diagonal + j] - f.extract(pair, LOWER)) * (1 / pivot)
            factors[UPPER, diagonal + j] -= f.extract(pair, UPPER)
            factors[LOWER, diagonal + j] = ratio
            with f.if_(~(abs(ratio) < 1 / SMALLEST_PIVOT), rare=True):
                f.ret()
    is_made[0, 0] = True


def _as_matrices(first: Array, *others: Array) -> list[Array]:
    return [first, *(x if len(x.shape) == 2 else as_stack(x, first) for x in others)]


def can_factor(*arrays: Array) -> bool:
    return all(x.strides[-1:] in ((), (1,)) for x in arrays)


def factor(s: Spelling, factors: Array, is_made: Array, values: Array, *tables: Array) -> None:
    work = s.scratch((1, 2 * tables[2].shape[0]), F64)
    stacks = _as_matrices(factors, is_made, work, values, *tables)
    s.steps.append(launch(_eliminate, stacks, max(host().lanes(F64), 2), cycles=20 * factors.shape[1]))


def _substitute(piece: Piece, first: int, second: int) -> None:
    """Solves for one column in place, with the `first` triangle and then the `second`."""
    f, (x, factors, is_made, indices, steps, failed) = piece.f, _dense(piece.matrices)
    with f.if_(~is_made[0, 0]):
        failed[0, 0] = True
        f.ret()

    def unknown(listed: Value) -> tuple[Value, Value]:
        return indices[0, listed].cast(I64), piece.number

    def divided(value: Value, side: int, diagonal: Value) -> Value:
        return value / factors[UPPER, diagonal] if side == UPPER else value

    with f.range(0, steps.rows) as step:
        diagonal, listed, length, *_ = _fields(steps, step)
        x[unknown(listed)] = found = divided(x[unknown(listed)], first, diagonal)
        with f.range(1, length) as j:
            other = unknown(listed + j)
            x[other] = f.fma(-factors[first, diagonal + j], found, x[other])
    with f.range(steps.rows - 1, -1, -1) as step:
        diagonal, listed, length, *_ = _fields(steps, step)
        rest = f.variable(x[unknown(listed)])
        with f.range(length - 1, 0, -1) as j:
            rest.set(rest.get() - factors[second, diagonal + j] * x[unknown(listed + j)])
        x[unknown(listed)] = divided(rest.get(), second, diagonal)


def can_solve(x: Array, singular: Array, *operands: Array, **options: object) -> bool:
    return len(operands) > 4


def solve(
    s: Spelling, x: Array, singular: Array, *operands: Array, transposed: bool, pattern: object
) -> None:
    _rows, _columns, _values, factors, *tables, b = operands
    stacks, sides = (
        _as_matrices(x, factors, *tables, s.flag),
        (UPPER, LOWER) if transposed else (LOWER, UPPER),
    )
    s.clear(singular)
    s.copy(x, b)
    with s.or_in_python():
        cycles = 3 * factors.shape[1] * x.shape[1]
        s.steps.append(launch(_substitute, stacks, *sides, cycles=cycles, pieces=x.shape[1]))
