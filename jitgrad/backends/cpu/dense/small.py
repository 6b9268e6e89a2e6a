"""Small pseudo-inverses, which take less time than a call to Python."""

from __future__ import annotations

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.dense.spelling import Spelling
from jitgrad.backends.cpu.dense.stacks import Matrix, Piece, launch
from jitgrad.backends.cpu.llvm_types import F32, F64, I64
from jitgrad.backends.matrices import as_stack, transposed
from jitgrad.schedule.memory import Array

_MOST_PAIRED = 2048  # pairs of rows, times their length
_MOST_SWEEPS = 20
_ORTHOGONAL, _NEGLIGIBLE = 2.0**-100, 2.0**-120  # a squared cosine, and a ratio of squared lengths
_SAFE_SQUARES = 1e-100, 1e100


def _dot(m: Matrix, i: Value, j: Value, length: Value) -> Value:
    f = i.function
    total = f.variable(f.constant(0, F64))
    with f.range(0, length) as k:
        total.set(f.fma(m[i, k], m[j, k], total.get()))
    return total.get()


def _sweep(m: Matrix, length: Value) -> Value:
    """Makes each pair of rows orthogonal in the first `length` columns. Says whether any was not."""
    f = length.function
    has_turned = f.variable(length < 0)
    with f.range(0, m.rows) as i, f.range(i + 1, m.rows) as j:
        first, second, shared = _dot(m, i, i, length), _dot(m, j, j, length), _dot(m, i, j, length)
        both_count = (first > second * _NEGLIGIBLE) & (second > first * _NEGLIGIBLE)
        with f.if_(both_count & (shared * shared > first * second * _ORTHOGONAL)):
            has_turned.set(True)
            cotangent = (second - first) / (shared * 2)  # of twice the angle
            root = f.intrinsic("sqrt", f.fma(cotangent, cotangent, 1))
            tangent = 1 / (cotangent + f.intrinsic("copysign", root, cotangent))
            cosine = 1 / f.intrinsic("sqrt", f.fma(tangent, tangent, 1))
            with f.range(0, m.columns) as k:
                u, v = m[i, k], m[j, k]
                m[i, k], m[j, k] = f.fma(-tangent, v, u) * cosine, f.fma(tangent, u, v) * cosine
    return has_turned.get()


def _pseudo_inverse(piece: Piece) -> None:
    """Jacobi's method, in float64, on a wide matrix with the identity beside it to gather the rotations."""
    f, (inverse, rank, a, tolerance, failed) = piece.f, piece.matrices
    height, length = a.rows, a.columns
    m = Matrix(piece.local, F64, height, length + height, length + height, f.constant(1, I64))

    def give_up_unless(condition: Value) -> None:
        with f.if_(~condition, rare=True):
            failed[0, 0] = True
            f.ret()

    whole = f.variable(f.constant(0, F64))
    with f.range(0, height) as i:
        with f.range(0, length) as k:
            m[i, k] = a[i, k].cast(F64)
        with f.range(0, height) as k:
            m[i, length + k] = k.eq(i).cast(F64)
        whole.set(whole.get() + _dot(m, i, i, length))
    give_up_unless((whole.get() > _SAFE_SQUARES[0]) & (whole.get() < _SAFE_SQUARES[1]))
    sweeps = f.variable(f.constant(0, I64))
    with f.loop() as sweeping:
        sweeping.break_if(~_sweep(m, length))
        sweeps.set(sweeps.get() + 1)
        give_up_unless(sweeps.get() < _MOST_SWEEPS)

    largest, limit = f.variable(f.constant(0, F64)), tolerance[0, 0].cast(F64)
    give_up_unless(limit * abs(limit) > _NEGLIGIBLE)
    with f.range(0, height) as i:
        square = _dot(m, i, i, length)
        largest.set(f.select(square > largest.get(), square, largest.get()))
    rank[0, 0] = 0
    with f.range(0, length) as k, f.range(0, height) as j:
        inverse[k, j] = 0
    with f.range(0, height) as i:
        square = _dot(m, i, i, length)
        with f.if_(square > limit * limit * largest.get()):
            rank[0, 0] = rank[0, 0] + 1
            with f.range(0, length) as k, f.range(0, height) as j:
                inverse[k, j] = inverse[k, j] + (m[i, k] / square * m[i, length + j]).cast(inverse.dtype)


def is_small(inverse: Array, rank: Array, failed: Array, a: Array, tolerance: Array) -> bool:
    return a.dtype in (F32, F64) and min(a.shape[-2:]) ** 2 * max(a.shape[-2:]) <= _MOST_PAIRED


def pseudo_inverse(
    s: Spelling, inverse: Array, rank: Array, failed: Array, a: Array, tolerance: Array
) -> None:
    if a.shape[-2] > a.shape[-1]:
        inverse, a = transposed(inverse), transposed(a)
    height, length = a.shape[-2:]
    stacks = [inverse, as_stack(rank, a), a, as_stack(tolerance, a), as_stack(s.flag, a)]
    cycles, room = 40 * height**2 * (length + 10), height * (length + height) * F64.itemsize
    s.clear(failed)
    with s.or_in_python():
        s.steps.append(launch(_pseudo_inverse, stacks, cycles=cycles, local_bytes=room))
