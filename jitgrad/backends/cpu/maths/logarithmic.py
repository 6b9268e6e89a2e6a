"""Logarithms, powers and inverse hyperbolic functions."""

from __future__ import annotations

import math

from jitgrad.backends.cpu.builder import Value
from jitgrad.backends.cpu.llvm_types import F32, F64
from jitgrad.backends.cpu.maths import avx512
from jitgrad.backends.cpu.maths.common import (
    bits_of,
    choose,
    copysign,
    exact_product,
    exact_sum,
    fma,
    format_of,
    has_sign_bit,
    horner,
    polynomial,
    select,
    sqrt,
)
from jitgrad.backends.cpu.maths.exponential import Exponential, exp, saturation


def _split(x: Value) -> tuple[Value, Value]:
    """`e` and `m` in [3/4, 3/2), with `x = 2**e * m`. Where log(x) is not finite, it is `e + log(m)`."""
    if avx512.is_available(x):
        m = avx512.mantissa(x)
        return avx512.exponent(x) - avx512.exponent(m), m
    form = format_of(x)
    width, is_denormal = form.mantissa_bits, x < 2.0 ** (1 - form.bias)
    bits = bits_of(select(is_denormal, x * 2.0**width, x))
    biased = (bits + (1 << (width - 1))) >> width
    m = (bits - ((biased - form.bias) << width)).bitcast(x.dtype)
    rounder = x.function.constant(form.rounder, x.dtype)
    offset = choose(is_denormal, form.rounder + form.bias + width, form.rounder + form.bias, x)
    e = (biased | bits_of(rounder)).bitcast(x.dtype) - offset
    return select(x > 0, select(x < math.inf, e, x), choose(x.eq(0), -math.inf, math.nan, x)), m


def _curvature(u: Value) -> tuple[Value, Value]:
    """Two factors of `log(1 + u) - u`, from `log(1 + u) = 2 atanh(u / (2 + u))`."""
    s = u / (u + 2)
    z = s * s
    return s, fma(z, polynomial(z, format_of(u).log), -u)


def _natural(e: Value, u: Value) -> Value:
    """`log(2**e * (1 + u))`."""
    high, low = format_of(u).ln2_short
    return fma(e, high, u + fma(*_curvature(u), e * low))


def log(x: Value) -> Value:
    e, m = _split(x)
    return _natural(e, m - 1)


def _in_base(u: Value, factor: tuple[float, ...], offset: Value | float) -> Value:
    """`factor * log(1 + u) + offset`, for a small offset."""
    s, t = _curvature(u)
    return fma(u, factor[0], fma(s * t, factor[0], fma(u, factor[1], offset)))


def log2(x: Value) -> Value:
    e, m = _split(x)
    return e + _in_base(m - 1, format_of(x).log2_e, 0.0)


def log10(x: Value) -> Value:
    e, m = _split(x)
    high, low = format_of(x).log10_2_short
    return fma(e, high, _in_base(m - 1, format_of(x).log10_e, e * low))


def _split_one_plus(x: Value) -> tuple[Value, Value]:
    """`e` and `u`, with `1 + x = 2**e * (1 + u)` exactly, although `1 + x` rounds."""
    form = format_of(x)
    e, m = _split(x + 1)
    inverse = (bits_of(form.rounder + form.bias - e) << form.mantissa_bits).bitcast(x.dtype)
    return e, select(abs(e) <= form.mantissa_bits + 1, fma(x, inverse, inverse - 1), m - 1)


def log1p(x: Value) -> Value:
    return copysign(_natural(*_split_one_plus(x)), x)


def _log1p_or_log_twice(x: Value, argument: Value) -> Value:
    """`log1p(argument)`, which approaches `log(2 x)`; that takes over before the argument overflows."""
    is_large = x > 2.0 ** (format_of(x).mantissa_bits + 2)
    e, u = _split_one_plus(select(is_large, x, argument))
    return _natural(select(is_large, e + 1, e), u)


def arcsinh(x: Value) -> Value:
    size = abs(x)
    return copysign(_log1p_or_log_twice(size, fma(size, size / (sqrt(fma(x, x, 1)) + 1), size)), x)


def arccosh(x: Value) -> Value:
    t = x - 1
    return select(x < 1, math.nan, _log1p_or_log_twice(x, t + sqrt(fma(t, t, t + t))))


def arctanh(x: Value) -> Value:
    size = abs(x)
    twice = size + size
    ratio = twice / (1 - size)
    return copysign(log1p(select(size < 0.5, fma(ratio, size, twice), ratio)) * 0.5, x)


def cbrt(x: Value) -> Value:
    size = abs(x)
    guess = exp(log(size) * (1 / 3))
    root = fma(size / (guess * guess) - guess, 1 / 3, guess)  # a step of Newton's method
    return select((size > 0) & (size < math.inf), copysign(root, x), x)


def rsqrt(x: Value) -> Value:
    """A root and a division take five times as long as the series of `(1 - miss) ** -0.5`."""
    if not avx512.is_available(x):
        return 1 / sqrt(x)
    guess = avx512.rough_rsqrt(x)
    miss = fma(x * guess, -guess, 1)
    miss = select(miss < 1, miss, 1)  # in place of the NaN of a guess that is exact, as zero and infinity are
    # The next term, 35/128 miss**4, is mostly taken up by the second.
    series = horner(miss, (1 / 2, 3 / 8 + 0.23 * 2**-26, 5 / 16)[: 2 if x.dtype == F32 else 3])
    return fma(guess * miss, series, guess)


def precise_log(x: Value) -> Value | list[Value]:
    """`log(abs(x))` with a dozen more bits than `x` has: in float64, or as a sum of two numbers."""
    if x.dtype == F32:
        return log(abs(x).cast(F64))
    form = format_of(x)
    e, m = _split(abs(x))
    u = m - 1
    divisor, divisor_low = exact_sum(2.0, u)
    inverse = 1 / divisor
    s = u * inverse
    s_low = fma(-s, divisor_low, fma(-s, divisor, u)) * inverse

    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    cubic, cubic_low = exact_product(cube, form.two_thirds[0])
    cubic_low = fma(fma(z_low, s, cube_low), form.two_thirds[0], fma(cube, form.two_thirds[1], cubic_low))
    slope = fma(fma(z, z, z), 2, 2)
    small = fma(cube * z, polynomial(z, form.log_precise), fma(s_low, slope, cubic_low))

    high, lost_first = exact_sum(e * form.ln2_short[0], s + s)
    high, lost_second = exact_sum(high, cubic)
    high, low = exact_sum(high, fma(e, form.ln2_short[1], lost_first + lost_second) + small)
    return [select(abs(e) < math.inf, high, e), low]


def _positive_power(y: Value, high: Value, low: Value | None = None) -> Value:
    if low is None:
        return exp(high * y.cast(F64)).cast(F32)
    product, lost = exact_product(high, y)
    return Exponential(product, select(abs(product) < saturation(y), fma(low, y, lost), 0)).value()


def _is_integer(x: Value) -> Value:
    return x.function.intrinsic("trunc", x).eq(x)


def power(x: Value, y: Value, *logarithm: Value) -> Value:
    """It is given `precise_log(x)`, which the power in its slope shares."""
    size, is_whole = abs(x), _is_integer(y)
    # The special cases are gathered apart from the result, whose latency is that of a recurrence.
    sign = choose(has_sign_bit(x) & is_whole & ~_is_integer(y * 0.5), -1, 1, x)
    factor = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, sign)
    return select(y.eq(0) | (size.eq(1) & y.eq(y)) | x.eq(1), 1, _positive_power(y, *logarithm)) * factor
