"""How the elementwise primitives are spelt in LLVM IR."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from jitgrad.backends.cpu import maths
from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import F32
from jitgrad.ir.node import DType


def _extremum(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def choose(a: Value, b: Value) -> Value:
        # As two choices, the first is one instruction, and a running extremum waits for little else.
        chosen = a.function.select(beats(b, a), b, a)
        return a.function.select(b.eq(b), chosen, math.nan) if a.dtype.kind == "f" else chosen

    return choose


def _integer_division(a: Value, b: Value, remainder: bool) -> Value:
    """The hardware traps on a zero divisor, and on the least integer over -1."""
    f = a.function
    zero, flips = b.eq(0), b.eq(-1) & (a.dtype.kind == "i")
    divisor = f.select(zero | flips, 1, b)
    return a % divisor if remainder else f.select(zero, 0, f.select(flips, -a, a // divisor))


def _shift(shift: Callable[[Value, Value], Value], fills_sign: bool) -> Callable[[Value, Value], Value]:
    def apply(a: Value, count: Value) -> Value:
        f, last = a.function, 8 * a.dtype.itemsize - 1
        shifted = shift(a, f.intrinsic("umin", count, last))
        return shifted if fills_sign and a.dtype.kind == "i" else f.select((count & ~last).eq(0), shifted, 0)

    return apply


_SPELLINGS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.eq,
    "not_equal": Value.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _shift(operator.lshift, fills_sign=False),
    "right_shift": _shift(operator.rshift, fills_sign=True),
    "maximum": _extremum(operator.gt),
    "minimum": _extremum(operator.lt),
    "quotient": lambda a, b: _integer_division(a, b, remainder=False),
    "select": lambda condition, a, b: a.function.select(condition, a, b),
    "fma": lambda a, b, c: a.function.fma(a, b, c),
}
_INTRINSICS = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign"}


def fold(name: str, x: Value) -> Value:
    """The lanes of `x`, combined in pairs by the primitive `name`."""
    while x.lanes > 1:
        halves = (x.function.shuffle(x, range(at, at + x.lanes // 2)) for at in (0, x.lanes // 2))
        x = operate(name, x.dtype, *halves)
    return x


def operate(name: str, dtype: DType, *operands: Value) -> Value:
    """The primitive `name`, with a result of this dtype."""
    first = operands[0]
    if name in _SPELLINGS:
        return _SPELLINGS[name](*operands)
    if name == "cast" and first.dtype.kind == "b" and dtype.kind == "f":  # one instruction, not three
        return first.function.select(first, first.function.constant(1, dtype), 0)
    if name in ("cast", "bitcast"):
        return first.cast(dtype) if name == "cast" else first.bitcast(dtype)
    if dtype.kind != "f":
        return _integer_division(first, operands[1], remainder=True) if name == "fmod" else first
    if name in _INTRINSICS:
        return first.function.intrinsic(name, *operands)
    if dtype.itemsize == 2:  # as NumPy does
        return maths.apply(first.function, name, *(x.cast(F32) for x in operands)).cast(dtype)
    return maths.apply(first.function, name, *operands)
