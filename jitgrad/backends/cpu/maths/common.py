"""Arithmetic that the elementary functions share."""

from __future__ import annotations

from collections.abc import Sequence

from jitgrad.backends.cpu.builder import Function, Operand, Value
from jitgrad.backends.cpu.llvm_types import F32, F64
from jitgrad.backends.cpu.maths.coefficients import FLOAT32, FLOAT64
from jitgrad.backends.cpu.maths.formats import Format

_FORMATS = {F32: FLOAT32, F64: FLOAT64}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype]


def _function_of(*operands: Operand) -> Function:
    return next(x.function for x in operands if isinstance(x, Value))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return _function_of(a, b, c).fma(a, b, c)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    return condition.function.select(condition, a, b)


def choose(condition: Value, a: float, b: float, like: Value) -> Value:
    """One of two numbers, in the type of `like`."""
    return select(condition, like.function.constant(a, like.dtype), b)


def sqrt(x: Value) -> Value:
    return x.function.intrinsic("sqrt", x)


def copysign(x: Value, sign: Value) -> Value:
    return x.function.intrinsic("copysign", x, sign)


def at_most(x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    return select(x < limit, limit, x)


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x).unsigned)


def has_sign_bit(x: Value) -> Value:
    return bits_of(x) >= format_of(x).sign_bit


def flip_sign(x: Value, flags: Value) -> Value:
    """`-x` where the top bit of the integer `flags` is set."""
    return (bits_of(x) ^ (flags & format_of(x).sign_bit)).bitcast(x.dtype)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. A long polynomial runs as two chains, of even and odd powers, to halve the latency."""
    if len(coefficients) < 6:
        return horner(x, coefficients)
    square = x * x
    return fma(horner(square, coefficients[1::2]), x, horner(square, coefficients[::2]))


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.function.constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, fma(a, b, -product)


def exact_sum(larger: Operand, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost. `larger` may also be zero."""
    total = larger + smaller
    return total, (larger - total) + smaller


def by_libm(name: str, *operands: Value) -> Value:
    """The C library's function, lane by lane."""
    f, dtype, lanes = operands[0].function, operands[0].dtype, operands[0].lanes
    symbol = name.replace("arc", "a").replace("power", "pow") + ("f" if dtype == F32 else "")
    result = f.variable(f.constant(0, dtype, lanes))
    with f.range(0, lanes) as lane:
        element = f.call(symbol, dtype, *(f.extract(x, lane) for x in operands))
        result.set(f.insert(result.get(), element, lane))
    return result.get()
