"""The error functions, `hypot` and `nextafter`."""

from __future__ import annotations

import math

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.maths.common import (
    at_most,
    bits_of,
    choose,
    copysign,
    exact_product,
    exact_sum,
    fma,
    format_of,
    polynomial,
    select,
    sqrt,
)
from jitgrad.backends.cpu.maths.exponential import Exponential


def _upper_tail(size: Value) -> Value:
    """`erfc(size)`, as a product of factors whose rounding errors are all kept until the last addition."""
    form = format_of(size)
    size = at_most(size, form.erfc_limit)
    shape = polynomial(fma(size / (size + form.erfc_centre), 2, -1), form.erfc)
    twice = size + size
    is_small = twice < 1
    divisor, divisor_low = exact_sum(select(is_small, 1, twice), select(is_small, twice, 1))
    inverse = 1 / divisor
    inverse_error = fma(-inverse, divisor_low, fma(-inverse, divisor, 1))
    square, square_low = exact_product(size, size)
    decay = Exponential(-square, inverse_error - square_low)
    head, head_low = exact_product(inverse, decay.step)
    fraction = fma(shape, decay.fraction, shape) + decay.fraction
    return decay.scaled(head + fma(head, fraction, head_low))


def erf(x: Value) -> Value:
    size = abs(x)
    near_zero = fma(size, polynomial(x * x, format_of(x).erf), size)
    return copysign(select(size < 1, near_zero, 1 - _upper_tail(size)), x)


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return select(x.eq(0), 1, select(x < 0, 2 - tail, tail))


def hypot(x: Value, y: Value) -> Value:
    bias = format_of(x).bias
    is_x_larger = abs(x) > abs(y)
    larger, smaller = abs(select(is_x_larger, x, y)), abs(select(is_x_larger, y, x))
    # Scaling by a power of two keeps the squares in range.
    edge, factor = 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    is_huge, is_tiny = larger > edge, larger < 1 / edge
    scale = select(is_huge, 1 / factor, choose(is_tiny, factor, 1, x))
    unscale = select(is_huge, factor, choose(is_tiny, 1 / factor, 1, x))
    a, b = larger * scale, smaller * scale
    return select(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, sqrt(fma(a, a, b * b)) * unscale)


def nextafter(x: Value, y: Value) -> Value:
    bits = bits_of(x)
    stepped = select((y > x).eq(x > 0), bits + 1, bits - 1).bitcast(x.dtype)
    smallest = x.function.constant(1, bits.dtype).bitcast(x.dtype)
    moved = select(x.eq(0), copysign(smallest, y), stepped)
    return select((x < y) | (x > y), moved, select(x.eq(y), y, x + y))
