"""The ufuncs that are not primitives, and the functions that act on each element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitgrad.ir.arithmetic import bitcast, quotient, select, stop_gradient
from jitgrad.ir.complex import make_complex
from jitgrad.ir.node import BOOL
from jitgrad.libraries.numpy.common import MISSING, apply, as_choice, as_inexact, deliver, fail_if, filled
from jitgrad.tracer import Tracer, as_node, asarray, implements, result_type


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(asarray(condition))
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    dtype = result_type(x, y)
    return Tracer(select(as_node(condition, BOOL), as_choice(x, dtype), as_choice(y, dtype)))


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = MISSING,
    a_max: Any = MISSING,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    if (a_min is MISSING) != (a_max is MISSING):
        raise TypeError("clip() needs both of a_min and a_max, or neither")
    if a_min is MISSING:
        return clip_method(asarray(a), min, max, out, dtype=dtype)
    if min is not None or max is not None:
        raise ValueError("give the limits of clip under one pair of names, not both")
    return clip_method(asarray(a), a_min, a_max, out, dtype=dtype)


@implements(np.ndarray.clip, np._core.umath.clip)  # type: ignore[attr-defined]
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None, *, dtype: Any = None) -> Any:
    if a.dtype.kind in "iu":  # a Python integer beyond the dtype's range bounds nothing
        min = None if type(min) is int and min <= np.iinfo(a.dtype).min else min
        max = None if type(max) is int and max >= np.iinfo(a.dtype).max else max
    dtype = dtype or result_type(*(x for x in (a, min, max) if x is not None))
    a = a.astype(dtype, casting="same_kind")
    a = a if min is None else np.maximum(a, min, dtype=dtype)
    return deliver(a if max is None else np.minimum(a, max, dtype=dtype), out)


@implements(np.positive)
def positive(x: Any) -> Any:
    return x


@implements(np.square)
def square(x: Any) -> Any:
    return x * x if x.dtype.kind in "iu" else x**2


@implements(np.reciprocal)
def reciprocal(x: Any) -> Any:
    return apply(lambda node: quotient(1, node), x) if x.dtype.kind in "iu" else 1 / x


@implements(np.power)
def power(x: Any, exponent: Any) -> Any:
    if exponent.dtype.kind == "i":
        fail_if(exponent < 0, ValueError, "Integers to negative integer powers are not allowed.")
    return NotImplemented


@implements(np.float_power)
def float_power(x: Any, exponent: Any) -> Any:
    return x**exponent


@implements(np.absolute)
def absolute(x: Any) -> Any:
    return x if x.dtype.kind in "bu" else NotImplemented


@implements(np.fabs)
def fabs(x: Any) -> Any:
    return abs(x)


@implements(np.floor, np.ceil, np.trunc)
def to_integer(x: Any) -> Any:
    return x if x.dtype.kind in "biu" else NotImplemented


@implements(np.round, np.around, np.ndarray.round)
def round_to(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = asarray(a), int(decimals)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind == "c":
        rounded = apply(make_complex, round_to(a.real, decimals), round_to(a.imag, decimals))
    elif decimals < 0:
        rounded = (np.rint(a / scale) * scale).astype(a.dtype)
    else:
        rounded = +a if a.dtype.kind in "iu" else np.rint(a * scale) / scale
    return deliver(rounded, out)


@implements(np.deg2rad, np.radians)
def radians(x: Any) -> Any:
    return x * (math.pi / 180)


@implements(np.rad2deg, np.degrees)
def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


@implements(np.logical_not)
def logical_not(x: Any) -> Any:
    return ~asarray(x, BOOL)


@implements(np.logical_and)
def logical_and(a: Any, b: Any) -> Any:
    return asarray(a, BOOL) & asarray(b, BOOL)


@implements(np.logical_or)
def logical_or(a: Any, b: Any) -> Any:
    return asarray(a, BOOL) | asarray(b, BOOL)


@implements(np.logical_xor)
def logical_xor(a: Any, b: Any) -> Any:
    return asarray(a, BOOL) ^ asarray(b, BOOL)


@implements(np.isnan)
def isnan(x: Any) -> Any:
    return x != x if x.dtype.kind in "fc" else filled(x.shape, False, BOOL)


@implements(np.isinf)
def isinf(x: Any) -> Any:
    if x.dtype.kind == "c":
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == np.inf if x.dtype.kind == "f" else filled(x.shape, False, BOOL)


@implements(np.isfinite)
def isfinite(x: Any) -> Any:
    if x.dtype.kind == "c":
        return isfinite(x.real) & isfinite(x.imag)
    return abs(x) < np.inf if x.dtype.kind == "f" else filled(x.shape, True, BOOL)


@implements(np.signbit)
def signbit(x: Any) -> Any:
    return np.copysign(1, x) < 0


@implements(np.fmax)
def fmax(a: Any, b: Any) -> Any:
    return np.maximum(where(isnan(a), b, a), where(isnan(b), a, b))


@implements(np.fmin)
def fmin(a: Any, b: Any) -> Any:
    return np.minimum(where(isnan(a), b, a), where(isnan(b), a, b))


@implements(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    return where(x == 0, at_zero, where(isnan(x), np.nan, asarray(x > 0, x.dtype)))


@implements(np.divmod)
def divide_with_remainder(a: Any, b: Any) -> Any:
    return a // b, a % b


@implements(np.modf)
def modf(x: Any) -> Any:
    whole = np.trunc(x)
    fraction = where(signbit(x), -(whole - x), x - whole)  # a zero keeps the sign of `x`
    return where(isinf(x), np.copysign(0, x), fraction), whole


@implements(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    scaled, left = asarray(x, np.float64), asarray(exponent, np.int64)
    factors = []
    for _ in range(3):  # three normal powers of two span every exponent that matters
        step = clip_method(left, -1022, 1023)
        factors.append(apply(lambda bits: bitcast(bits, np.float64), (step + 1023) << 52))
        left = left - step
    return math.prod(reversed(factors), start=scaled)


@implements(np.frexp)
def frexp(x: Any) -> Any:
    size = abs(asarray(x, np.float64))
    subnormal = size < np.finfo(np.float64).tiny
    bits = apply(lambda node: bitcast(node, np.int64), where(subnormal, size * 2.0**54, size))
    exponent = where(isfinite(x) & (x != 0), (bits >> 52) - where(subnormal, 1076, 1022), 0)
    return ldexp(x, -exponent), exponent


@implements(np.spacing)
def spacing(x: Any) -> Any:
    x = apply(stop_gradient, x)
    falls = (x < 0) & (x.dtype != np.float16)  # for which NumPy always looks upward
    return np.nextafter(x, where(falls, -np.inf, filled((), np.inf, x.dtype))) - x


@implements(np.gcd)
def gcd(a: Any, b: Any) -> Any:
    for _ in range(12 * a.itemsize):  # Euclid's algorithm takes under 1.45 steps a bit
        a, b = where(b == 0, a, b), np.fmod(a, b)
    return abs(a)


@implements(np.lcm)
def lcm(a: Any, b: Any) -> Any:
    return abs(a) // gcd(a, b) * abs(b)


@implements(np.bitwise_count)
def bitwise_count(x: Any) -> Any:
    bits = asarray(asarray(abs(x), f"u{x.itemsize}"), np.uint64)
    for width in (1, 2, 4, 8, 16, 32):
        alternate = (2**64 - 1) // (2**width + 1)
        bits = (bits & alternate) + ((bits >> width) & alternate)
    return bits


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = asarray(x)
    cleaned = x.copy() if copy else x
    for part in {"f": [cleaned], "c": [cleaned.real, cleaned.imag]}.get(x.dtype.kind, []):
        largest = np.finfo(part.dtype).max
        high = where(part == np.inf, largest if posinf is None else posinf, part)
        low = where(part == -np.inf, -largest if neginf is None else neginf, high)
        part[...] = where(isnan(part), nan, low)
    return cleaned if cleaned.ndim else cleaned[()]


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    dtype = result_type(a, b, 1.0)
    a, b = asarray(a, dtype), asarray(b, dtype)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan)).item()


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = asarray(a1), asarray(a2)
    return a.shape == b.shape and np.all((a == b) | (isnan(a) & isnan(b) & equal_nan)).item()


def _power_series(x: Any, coefficients: list[float]) -> Any:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@implements(np.sinc)
def sinc(x: Any) -> Any:
    # Near zero the quotient's derivatives cancel, and at zero they are lost; the series has them all.
    turn = math.pi * as_inexact(x)
    series = _power_series(turn * turn, [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)])
    return where(abs(turn) < 0.5, series, np.sin(turn) / turn)[()]


@implements(np.i0)
def i0(x: Any) -> Any:
    x = as_inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 takes real numbers only")
    wide = asarray(x, np.float64)
    near = _power_series(wide * wide / 4, [1 / math.factorial(k) ** 2 for k in range(36)])
    size = abs(wide)
    tail = _power_series(1 / size, [math.comb(2 * k, k) ** 2 * math.factorial(k) / 32**k for k in range(24)])
    return where(size < 20, near, np.exp(size) / np.sqrt(2 * math.pi * size) * tail).astype(x.dtype)
