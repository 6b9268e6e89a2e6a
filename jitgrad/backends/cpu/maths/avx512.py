"""AVX-512's instructions for exponents and tables, at any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import F32, I32, U8
from jitgrad.ir.node import DType

_CURRENT_ROUNDING = 4


def is_available(x: Value) -> bool:
    return x.function.module.machine.has("avx512vl")


def _lanes_from(x: Value, start: int, count: int) -> Value:
    """`count` lanes of `x`, with zeros where `start` leads outside it."""
    f = x.function
    if start == 0 and count == x.lanes:
        return x
    if x.lanes == 1:
        return f.splat(x, count)
    picks = [lane if 0 <= lane < x.lanes else x.lanes for lane in range(start, start + count)]
    return f.shuffle(x, picks, f.constant(0, x.dtype, x.lanes))


def _by_register(emit: Callable[..., Value], operands: Sequence[Value], register_bytes: int) -> Value:
    f, lanes, width = operands[0].function, operands[0].lanes, register_bytes // operands[0].dtype.itemsize
    result = _lanes_from(emit(*(_lanes_from(x, 0, width) for x in operands)), 0, lanes)
    for start in range(width, lanes, width):
        piece = _lanes_from(emit(*(_lanes_from(x, start, width) for x in operands)), -start, lanes)
        result = f.shuffle(result, [lane + lanes * (lane >= start) for lane in range(lanes)], piece)
    return result


def _suffix(dtype: DType) -> str:
    return "ps" if dtype == F32 else "pd"


def _instruction(name: str, operands: Sequence[Value], *immediates: int) -> Value:
    f, dtype = operands[0].function, operands[0].dtype
    nbytes = next((n for n in (16, 32) if operands[0].lanes * dtype.itemsize <= n), 64)
    lanes = nbytes // dtype.itemsize
    rest = [f.constant(x, I32) for x in immediates]
    rest += [f.constant(0, dtype, lanes), f.constant(-1, np.dtype(np.uint16) if lanes == 16 else U8)]
    if nbytes == 64 and name.startswith("mask."):
        rest.append(f.constant(_CURRENT_ROUNDING, I32))
    symbol = f"llvm.x86.avx512.{name}.{_suffix(dtype)}.{8 * nbytes}"
    return _by_register(lambda *args: f.call(symbol, (dtype, lanes), *args, *rest), operands, nbytes)


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2**floor(exponent)`, rounded once."""
    return _instruction("mask.scalef", [x, exponent])


def exponent(x: Value) -> Value:
    """`floor(log2(abs(x)))`, which is infinite for zero and infinity."""
    return _instruction("mask.getexp", [x])


def mantissa(x: Value) -> Value:
    """`x` scaled into [3/4, 3/2) by a power of two: 1 for zero and infinity, NaN for negative numbers."""
    return _instruction("mask.getmant", [x], 0b1111)


def rough_rsqrt(x: Value) -> Value:
    """`x ** -0.5` to 14 bits. It is exact where that is zero or not finite."""
    return _instruction("rsqrt14", [x])


def look_up(name: str, table: Sequence[float], index: Value, dtype: DType) -> Value:
    """`table[index % len(table)]`, for a table that fills two registers."""
    f, lanes = index.function, len(table) // 2
    if index.lanes == 1:
        return f.load(
            f.offset(f.table(f"{name}.{dtype}", table, dtype), index & (len(table) - 1), dtype), dtype
        )
    low, high = f.vector(table[:lanes], dtype), f.vector(table[lanes:], dtype)
    symbol = f"llvm.x86.avx512.vpermi2var.{_suffix(dtype)}.512"
    return _by_register(lambda picks: f.call(symbol, (dtype, lanes), low, picks, high), [index], 64)
