"""The exponential of small matrices and its derivative, by Taylor's series and squaring.

A row is one vector for each *plane*: the real part, and perhaps the imaginary part, of the value and then of
the derivative. It works in float64.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense.spelling import Spelling, parts_of
from jitgrad.backends.cpu.dense.stacks import Piece, launch
from jitgrad.backends.cpu.llvm_types import F32, F64, I64
from jitgrad.backends.matrices import as_stack
from jitgrad.schedule.memory import Array

_LARGEST = 16
_TERMS = 19  # exact to rounding, for the derivative too, up to a norm of one
_LARGEST_NORM = 256  # each squaring doubles the error, and SciPy knows how to take fewer


class _Layout(NamedTuple):
    parts: int
    orders: int
    lanes: int

    @property
    def planes(self) -> range:
        return range(self.parts * self.orders)

    @property
    def size(self) -> int:
        return len(self.planes) * self.lanes**2

    def at(self, matrix: Value, plane: int, row: Value, column: Value | int = 0) -> Value:
        return matrix.function.offset(matrix, (row * len(self.planes) + plane) * self.lanes + column, F64)

    def terms(self) -> list[tuple[int, int, int, bool]]:
        """Of a product: the planes of each term's factors, the plane that it adds to, and its sign."""
        planes = [divmod(plane, self.parts) for plane in self.planes]
        return [
            (left, right, (m + n) * self.parts + (i + j) % 2, i + j == 2)
            for (left, (m, i)), (right, (n, j)) in itertools.product(enumerate(planes), repeat=2)
            if m + n < self.orders
        ]


Finish = Callable[[int, Value, Value], Value]  # of a plane, a row's number and the row


def _multiply(layout: _Layout, size: Value, to: Value, a: Value, b: Value, finish: Finish) -> None:
    f = size.function
    with f.range(0, size) as i:
        rows = [f.variable(f.constant(0, F64, layout.lanes)) for _ in layout.planes]
        with f.range(0, size) as k:
            for left, right, plane, is_negated in layout.terms():
                factor, row = (
                    f.load(layout.at(a, left, i, k), F64),
                    f.load(layout.at(b, right, k), F64, layout.lanes),
                )
                rows[plane].set(f.fma(-factor if is_negated else factor, row, rows[plane].get()))
        for plane, total in enumerate(rows):
            f.store(layout.at(to, plane, i), finish(plane, i, total.get()))


def _exponential(piece: Piece, layout: _Layout) -> None:
    f, (*matrices, failed) = piece.f, piece.matrices
    results, operands, size = matrices[: layout.parts], matrices[layout.parts :], matrices[0].rows
    a, *buffers = (f.offset(piece.local, n * layout.size, F64) for n in range(3))

    norm = f.variable(f.constant(0, F64))
    with f.range(0, size) as j:
        total = f.variable(f.constant(0, F64))
        with f.range(0, size) as i:
            for plane, x in enumerate(operands):  # a direction counts only if it is not finite
                total.set(total.get() + abs(x[i, j].cast(F64)) * float(plane < layout.parts))
        with f.if_(~(total.get() <= _LARGEST_NORM), rare=True):
            failed[0, 0] = True
            f.ret()
        norm.set(f.select(total.get() > norm.get(), total.get(), norm.get()))
    scale, squarings = f.variable(f.constant(1, F64)), f.variable(f.constant(0, I64))
    with f.loop() as halving:
        halving.break_if(norm.get() * scale.get() <= 1)
        scale.set(scale.get() * 0.5)
        squarings.set(squarings.get() + 1)

    def identity(plane: int, i: Value) -> Value:
        ones = f.vector(range(layout.lanes), I64).eq(i).cast(F64)
        return f.constant(0, F64, layout.lanes) if plane else ones

    with f.range(0, size) as i:
        for plane, x in enumerate(operands):
            f.store(layout.at(buffers[0], plane, i), identity(plane, i))
            f.store(layout.at(a, plane, i), f.constant(0, F64, layout.lanes))
            with f.range(0, size) as j:
                f.store(layout.at(a, plane, i, j), x[i, j].cast(F64) * scale.get())

    # Horner's rule and the squarings are one loop, so that the product is compiled once.
    current, spare = map(f.variable, buffers)
    with f.range(_TERMS, -squarings.get(), -1) as order:
        is_series, now, then = order > 0, current.get(), spare.get()
        weight, one = f.select(is_series, 1 / order.cast(F64), 1), is_series.cast(F64)
        left = f.select(is_series, a, now)
        _multiply(
            layout, size, then, left, now, lambda plane, i, row: f.fma(row, weight, identity(plane, i) * one)
        )
        current.set(then)
        spare.set(now)
    with f.range(0, size) as i, f.range(0, size) as j:
        for plane, result in zip(layout.planes[-layout.parts :], results, strict=True):
            result[i, j] = f.load(layout.at(current.get(), plane, i, j), F64).cast(result.dtype)


def is_small_exponential(result: Array, *others: Array, name: str) -> bool:
    return name == "expm" and result.shape[-1] <= _LARGEST and parts_of(result)[0].dtype in (F32, F64)


def derivative(s: Spelling, result: Array, *operands: Array, name: str) -> None:
    """At a matrix and along a direction. Without a direction it gives the value."""
    size, results = result.shape[-1], parts_of(result)
    layout = _Layout(len(results), len(operands), max(1 << (size - 1).bit_length(), 4))
    stacks = [*results, *(part for x in operands for part in parts_of(x)), as_stack(s.flag, result)]
    cycles, room = 2 * _TERMS * len(layout.terms()) * size**2, 3 * layout.size * F64.itemsize
    with s.or_in_python():
        s.steps.append(launch(_exponential, stacks, layout, cycles=cycles, local_bytes=room))


def value(s: Spelling, result: Array, is_complex: Array, a: Array, *, name: str) -> None:
    s.clear(is_complex)
    derivative(s, result, a, name=name)
