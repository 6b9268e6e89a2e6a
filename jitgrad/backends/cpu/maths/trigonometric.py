"""Trigonometric functions and their inverses."""

from __future__ import annotations

import math
from typing import NamedTuple

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import F32, F64
from jitgrad.backends.cpu.maths.common import (
    bits_of,
    by_libm,
    choose,
    copysign,
    flip_sign,
    fma,
    format_of,
    has_sign_bit,
    horner,
    polynomial,
    select,
    sqrt,
)
from jitgrad.backends.cpu.maths.definitions import Definition, invoke


class _Quadrant(NamedTuple):
    """An angle as a count of quarter turns, and the sine and cosine of the rest, each a head and a tail."""

    turns: Value
    sine: tuple[Value, Value]
    cosine: tuple[Value, Value]

    @property
    def is_odd(self) -> Value:
        return (self.turns & 1).ne(0)

    def bit_as_sign(self, bit: int, turns_ahead: int = 0) -> Value:
        return (self.turns + turns_ahead) << (8 * self.turns.dtype.itemsize - 1 - bit)


def _quadrant(size: Value) -> _Quadrant:
    form = format_of(size)
    first, second, third = form.quarter_turn
    shifted = fma(size, 2 / math.pi, form.rounder)
    turns = shifted - form.rounder
    rough = fma(turns, -first, size)  # exact
    r = fma(turns, -second, rough)
    r_low = fma(turns, -third, fma(turns, -second, rough - r))

    z = r * r
    parabola = fma(z, -0.5, 1)
    sine_tail = fma(r * z, polynomial(z, form.sin), r_low * parabola)
    lost = fma(-r, r_low, fma(z, -0.5, 1 - parabola))
    return _Quadrant(bits_of(shifted), (r, sine_tail), (parabola, fma(z * z, polynomial(z, form.cos), lost)))


def _mend_huge(x: Value, results: list[Value], slow: Definition) -> list[Value]:
    """`results`, with those of `slow` in the lanes where the angle is too large for `_quadrant`."""
    f, is_huge = x.function, abs(x) > format_of(x).largest_angle
    mended = [f.variable(result) for result in results]
    with f.if_(f.reduce("or", is_huge), rare=True):
        exact = invoke(slow.__name__, slow, [x], rare=True)
        for variable, fast, right in zip(mended, results, exact, strict=True):
            variable.set(select(is_huge, right, fast))
    return [variable.get() for variable in mended]


def _huge_sin_and_cos(x: Value) -> list[Value]:
    if x.dtype == F32:
        return [result.cast(F32) for result in sin_and_cos(x.cast(F64))]
    return [by_libm("sin", x), by_libm("cos", x)]


def _huge_tan(x: Value) -> Value:
    return tan(x.cast(F64)).cast(F32) if x.dtype == F32 else by_libm("tan", x)


def sin_and_cos(x: Value) -> list[Value]:
    angle = _quadrant(abs(x))
    sine, cosine = (head + tail for head, tail in (angle.sine, angle.cosine))
    results = [
        flip_sign(select(angle.is_odd, cosine, sine), angle.bit_as_sign(1) ^ bits_of(x)),
        flip_sign(select(angle.is_odd, sine, cosine), angle.bit_as_sign(1, turns_ahead=1)),
    ]
    return _mend_huge(x, results, _huge_sin_and_cos)


def tan(x: Value) -> Value:
    angle = _quadrant(abs(x))
    pairs = list(zip(angle.sine, angle.cosine, strict=True))
    above, above_tail = (select(angle.is_odd, cosine, sine) for sine, cosine in pairs)
    below, below_tail = (select(angle.is_odd, sine, cosine) for sine, cosine in pairs)
    inverse = 1 / (below + below_tail)
    quotient = (above + above_tail) * inverse
    remainder = fma(-quotient, below_tail, fma(-quotient, below, above) + above_tail)
    result = flip_sign(fma(remainder, inverse, quotient), angle.bit_as_sign(0) ^ bits_of(x))
    return _mend_huge(x, [result], _huge_tan)[0]


def _quarter_turns_plus(turns: Value, factor: Value | float, head: Value, tail: Value) -> Value:
    """`turns * pi / 2 + factor * (head + tail)`."""
    high, low = format_of(head).half_pi
    return fma(factor, head, turns * high) + fma(factor, tail, turns * low)


def _arcsine_parts(size: Value) -> tuple[Value, Value, Value]:
    """Whether `size > 1/2`; then a head and a tail of `arccos(size) / 2` if so, else of `arcsin(size)`."""
    is_large = size > 0.5
    z = select(is_large, fma(size, -0.5, 0.5), size * size)
    head = select(is_large, sqrt(z), size)
    return is_large, head, head * z * polynomial(z, format_of(size).arcsin)


def arcsin(x: Value) -> Value:
    is_large, head, tail = _arcsine_parts(abs(x))
    return copysign(_quarter_turns_plus(choose(is_large, 1, 0, x), choose(is_large, -2, 1, x), head, tail), x)


def arccos(x: Value) -> Value:
    is_large, head, tail = _arcsine_parts(abs(x))
    turns = select(is_large, choose(x < 0, 2, 0, x), 1)
    return _quarter_turns_plus(turns, flip_sign(choose(is_large, 2, -1, x), bits_of(x)), head, tail)


def arctan2(y: Value, x: Value) -> Value:
    rise, run, is_left = abs(y), abs(x), has_sign_bit(x)
    is_steep = rise > run
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    slope = select(rise.eq(run), choose(run.eq(0), 0, 1, x), slope)  # two zeros, or two infinities
    z = slope * slope
    tail = slope * z * horner(z, format_of(x).arctan)  # two chains would cancel near 1
    turns = select(is_steep, 1, choose(is_left, 2, 0, x))
    return copysign(_quarter_turns_plus(turns, choose(is_steep ^ is_left, -1, 1, x), slope, tail), y)


def arctan(x: Value) -> Value:
    return arctan2(x, x.function.constant(1, x.dtype, x.lanes))
