"""Library calls along one axis: Fourier transforms, running sums, and the search for true elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense.spelling import Spelling, parts_of
from jitgrad.backends.cpu.dense.stacks import Piece, launch
from jitgrad.backends.cpu.llvm_types import F32, F64, I64, POINTER
from jitgrad.backends.cpu.prefetch import AHEAD_BYTES
from jitgrad.backends.matrices import as_stack
from jitgrad.schedule.memory import Array
from jitgrad.support.threads import once

_LANES = 8
_LONGEST_TRANSFORM = 1 << 14  # beyond this, its passes leave the cache
_SHORT = 1 << 12  # elements, on which NumPy's own loops do not make up for the call


def _as_rows(x: Array, axis: int) -> Array:
    """A stack in which each line along `axis` is a matrix of one row."""
    order = sorted(range(len(x.shape)), key=lambda a: a == axis % len(x.shape))
    *shape, length = (x.shape[a] for a in order)
    *strides, step = (x.strides[a] for a in order)
    return x._replace(shape=(*shape, 1, length), strides=(*strides, 0, step))


@once
def _roots(length: int) -> NDArray[np.float64]:
    """The real and imaginary parts of half the roots of unity. Programs hold the address, so it must stay."""
    eighth = np.arange(length // 8 + 1) * (2 * np.pi / length)
    cosines = np.concatenate([np.cos(eighth), np.sin(eighth[-2::-1])])  # up to a quarter turn
    return np.concatenate([cosines, -cosines[-2:0:-1], -cosines[::-1], -cosines[1:-1]])


def _butterflies(
    source: Sequence[Value], half: Value, place: Value, root: Sequence[Value]
) -> list[tuple[Value, Value]]:
    """For the real and the imaginary part, the sums and the rotated differences."""
    f = place.function
    first, second = (
        [f.load(f.offset(x, at, F64), F64, _LANES) for x in source] for at in (place, place + half)
    )
    real, imag = (a - b for a, b in zip(first, second, strict=True))
    turned = f.fma(real, root[0], -(imag * root[1])), f.fma(real, root[1], imag * root[0])
    return [(a + b, z) for a, b, z in zip(first, second, turned, strict=True)]


def _stockham(piece: Piece, planes: list[Value], length: Value, table: Value) -> list[Value]:
    """Transforms the first two of four planes, by passes between them and the others. Gives the final two."""
    f, half = piece.f, length >> 1
    roots = [table, f.offset(table, half, F64)]
    for span in (1 << bit for bit in range(_LANES.bit_length() - 1)):  # these interleave within a vector
        picks = [n % span + n // (2 * span) * span + n // span % 2 * _LANES for n in range(2 * _LANES)]
        with f.range(0, half, _LANES) as place:
            loaded = (f.load(f.offset(x, place, F64), F64, _LANES) for x in roots)
            root = [f.shuffle(x, [lane & -span for lane in range(_LANES)]) for x in loaded]
            for to, (sums, others) in zip(
                planes[2:], _butterflies(planes[:2], half, place, root), strict=True
            ):
                f.store(f.offset(to, place * 2, F64), f.shuffle(sums, picks, others))
        planes = [*planes[2:], *planes[:2]]
    held, spans = [f.variable(x) for x in planes], f.variable(f.constant(_LANES, I64))
    with f.loop() as passes:
        planes, gap = [x.get() for x in held], spans.get()
        passes.break_if(gap >= length)
        with f.range(0, half, _LANES) as place:
            group = place & -gap
            root = [f.load(f.offset(x, group, F64), F64) for x in roots]
            for to, (sums, others) in zip(
                planes[2:], _butterflies(planes[:2], half, place, root), strict=True
            ):
                f.store(f.offset(to, place + group, F64), sums)
                f.store(f.offset(to, place + group + gap, F64), others)
        for variable, plane in zip(held, [*planes[2:], *planes[:2]], strict=True):
            variable.set(plane)
        spans.set(gap * 2)
    return [x.get() for x in held[:2]]


def _transform(piece: Piece, result_parts: int, inverse: bool) -> None:
    """A line whose length is a power of two. A shorter operand is half a spectrum. It works in float64."""
    f, (length, address), (*matrices, failed) = piece.f, piece.numbers, piece.matrices
    results, operands = matrices[:result_parts], matrices[result_parts:]
    planes = [f.offset(piece.local, (length + _LANES) * n, F64) for n in range(4)]
    order = slice(None, None, -1 if inverse else 1)  # to swap the parts turns it backward
    real, imag = planes[:2][order]
    with f.range(0, operands[0].columns) as i:
        f.store(f.offset(real, i, F64), operands[0][0, i].cast(F64))
        f.store(f.offset(imag, i, F64), operands[1][0, i].cast(F64) if operands[1:] else f.constant(0, F64))
    with f.range(operands[0].columns, length) as i:
        f.store(f.offset(real, i, F64), f.load(f.offset(real, length - i, F64), F64))
        f.store(f.offset(imag, i, F64), -f.load(f.offset(imag, length - i, F64), F64))
    found = _stockham(piece, planes, length, address.cast(POINTER))[order]
    with f.range(0, results[0].columns) as i:
        for result, plane in zip(results, found, strict=False):
            result[0, i] = f.load(f.offset(plane, i, F64), F64).cast(result.dtype)
    # Where infinities become NaN depends on the algorithm, so that is left to NumPy's.
    with f.if_(~(abs(f.load(found[0], F64)) + abs(f.load(found[1], F64)) < math.inf), rare=True):
        failed[0, 0] = True


def can_transform(y: Array, x: Array, *, axes: tuple[int, ...], inverse: bool = False) -> bool:
    lengths = [max(x.shape[axis], y.shape[axis]) for axis in axes]
    is_fit = all(n.bit_count() == 1 and 2 * _LANES <= n <= _LONGEST_TRANSFORM for n in lengths)
    return bool(axes) and is_fit and parts_of(x)[0].dtype in (F32, F64)


def transform(s: Spelling, y: Array, x: Array, *, axes: tuple[int, ...], inverse: bool = False) -> None:
    with s.or_in_python():
        for axis in axes:
            length = max(x.shape[axis], y.shape[axis])
            results, operands = (parts_of(_as_rows(array, axis)) for array in (y, x))
            step = launch(
                _transform, [*results, *operands, as_stack(s.flag, results[0])], len(results), inverse,
                cycles=12 * length, numbers=[length, _roots(length).ctypes.data],
                local_bytes=4 * (length + _LANES) * F64.itemsize,
            )  # fmt: skip
            s.steps.append(step)
            x = y


def _add_up(piece: Piece) -> None:
    f, (sums, x) = piece.f, piece.matrices
    total = f.variable(x[0, 0])
    sums[0, 0] = total.get()
    with f.range(1, x.columns) as i:
        f.prefetch(f.offset(x.at(0, i), AHEAD_BYTES))  # for rows that are walked from their end
        total.set(total.get() + x[0, i])
        sums[0, i] = total.get()


def can_add_up(sums: Array, x: Array, *, axis: int) -> bool:
    return x.dtype in (F32, F64, I64) and (abs(x.strides[axis]) == 1 or math.prod(x.shape) <= _SHORT)


def running_sum(s: Spelling, sums: Array, x: Array, *, axis: int) -> None:
    s.each_matrix(_add_up, [_as_rows(sums, axis), _as_rows(x, axis)], 4 * x.shape[axis])


def _find_true(piece: Piece) -> None:
    f, (places, mask) = piece.f, piece.matrices
    count = f.variable(f.constant(0, I64))
    with f.range(0, mask.columns) as i, f.if_(count.get() < places.columns):
        places[0, count.get()] = i
        count.set(count.get() + mask[0, i].cast(I64))
    with f.range(count.get(), places.columns) as i:
        places[0, i] = -1


def can_find_true(places: Array, mask: Array) -> bool:
    return mask.shape[0] <= _SHORT


def find_true(s: Spelling, places: Array, mask: Array) -> None:
    s.each_matrix(_find_true, [_as_rows(places, 0), _as_rows(mask, 0)], 2 * mask.shape[0])
