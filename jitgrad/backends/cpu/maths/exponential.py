"""Exponentials and hyperbolic functions. All go through `Exponential`, so on one argument they share work."""

from __future__ import annotations

import math

from jitgrad.backends.cpu.builder import Operand, Value
from jitgrad.backends.cpu.maths import avx512
from jitgrad.backends.cpu.maths.common import (
    at_least,
    at_most,
    bits_of,
    copysign,
    fma,
    format_of,
    polynomial,
    select,
)


def saturation(x: Value) -> float:
    """The power of two beyond which a result is surely zero or infinite."""
    return format_of(x).bias + format_of(x).mantissa_bits + 2


class Exponential:
    """`exp(x + low) = 2**n * step * (1 + fraction)`, or `2**x` if `binary`; `low` is tiny.

    With AVX-512, `step` comes from a table in registers, which halves the polynomial. Elsewhere it is 1.
    """

    def __init__(self, x: Value, low: Value | None = None, *, binary: bool = False) -> None:
        f, form = x.function, format_of(x)
        self._has_table = avx512.is_available(x)
        limit = saturation(x) * (1 if binary else math.log(2))
        x = at_most(at_least(x, -limit), limit)

        # `power` is the exponent of two, rounded to a step. Without a table, twice the bias rides along.
        rounder = form.rounder / len(form.steps) if self._has_table else form.rounder + 2 * form.bias
        shifted = x + rounder if binary else fma(x, form.log2_e[0], rounder)
        self._bits, self._power = bits_of(shifted), shifted - rounder
        self.step = f.constant(1, x.dtype, x.lanes)
        correction: Operand = -0.0 if low is None else low
        if self._has_table:
            self.step = avx512.look_up("steps", form.steps, self._bits, x.dtype)
            correction += avx512.look_up("step_errors", form.step_errors, self._bits, x.dtype)

        if binary:
            rest = x - self._power
            self._head = rest * form.ln2[0]
            self._correction = fma(rest, form.ln2[1], fma(rest, form.ln2[0], -self._head) + correction)
        else:
            self._head = fma(self._power, -form.ln2_short[0], x)  # exact
            self._correction = fma(self._power, -form.ln2_short[1], correction)
        reduced = self._head + self._correction
        self._square = reduced * reduced
        self._curve = polynomial(reduced, form.exp_between_steps if self._has_table else form.exp)
        self.fraction = fma(self._square, self._curve, reduced)

    def scaled(self, x: Value) -> Value:
        """`x * 2**n`, for `x` of moderate size."""
        if self._has_table:
            return avx512.scale(x, self._power)
        # In two factors, since `2**n` itself may be out of range.
        half = self._bits >> 1
        for biased in (half, self._bits - half):
            x *= (biased << format_of(x).mantissa_bits).bitcast(x.dtype)
        return x

    def value(self, factor: float = 1) -> Value:
        step = self.step * factor
        return self.scaled(fma(step, self.fraction, step))

    def minus_one(self) -> Value:
        """`value() - 1` without cancellation, where it is far from overflow."""
        whole, tail = self.scaled(self.step), fma(self._square, self._curve, self._correction)
        if self._has_table:
            return fma(whole, self._head + tail, whole - 1)
        return fma(whole, tail, fma(whole, self._head, whole - 1))


def _dwarfs_one(x: Value) -> Value:
    """Whether 1 is lost in `exp(x) + 1`."""
    return x > (format_of(x).mantissa_bits + 3) * math.log(2)


def exp(x: Value) -> Value:
    return Exponential(x).value()


def exp2(x: Value) -> Value:
    return Exponential(x, binary=True).value()


def expm1(x: Value) -> Value:
    growth = Exponential(x)
    return copysign(select(_dwarfs_one(x), growth.value(), growth.minus_one()), x)


def sinh(x: Value) -> Value:
    size = abs(x)
    growth = Exponential(size)
    t = growth.minus_one()
    ratio = t / (t + 1)
    moderate = select(size < 0.7, fma(t * -0.5, ratio, t), (t + ratio) * 0.5)
    return copysign(select(_dwarfs_one(size), growth.value(0.5), moderate), x)


def cosh(x: Value) -> Value:
    half = Exponential(abs(x)).value(0.5)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    """`(1 - e) / (1 + e)` with `e = exp(-2 |x|)`, in two forms where the quotient is only a correction."""
    size = abs(x)
    decay = Exponential(size * -2)
    whole = decay.scaled(decay.step)
    e, t, is_large = decay.value(), fma(whole, decay.fraction, whole - 1), size > 0.6
    quotient, half = select(is_large, e, t) / (e + 1), t * 0.5
    return copysign(select(is_large, fma(quotient, -2, 1), fma(half, quotient, -half)), x)
