"""The float16 conversions that LLVM calls where a processor lacks them, and a C compiler would link in."""

from __future__ import annotations

import functools

import numpy as np

from jitgrad.backends.cpu.builder import Module, Value
from jitgrad.backends.cpu.llvm_types import F32, F64, U32, U64

_F16, _U16 = np.dtype(np.float16), np.dtype(np.uint16)
_INFINITY, _NAN, _SIGN = 0x7C00, 0x7E00, 0x8000
_DROPPED_BITS = 52 - 10


def _narrowed(x: Value) -> Value:
    f, bits = x.function, x.bitcast(U64)
    magnitude = bits & (2**63 - 1)
    size = magnitude.bitcast(F64)
    to_even = (1 << (_DROPPED_BITS - 1)) - 1 + ((magnitude >> _DROPPED_BITS) & 1)
    normal = ((magnitude + to_even) >> _DROPPED_BITS) - ((1023 - 15) << 10)
    denormal = (size + 2.0**28).bitcast(U64)  # the last place of this sum is the smallest float16
    result = f.select(size < 2.0**-14, denormal, f.select(size < 65520, normal, _INFINITY))
    return (f.select(x.ne(x), _NAN, result) | ((bits >> 48) & _SIGN)).cast(_U16).bitcast(_F16)


def _widened(x: Value) -> Value:
    bits = x.bitcast(_U16).cast(U32)
    moved = (bits & (_SIGN - 1)) << (23 - 10)
    finite = (moved.bitcast(F32) * 2.0 ** (127 - 15)).bitcast(U32)
    result = x.function.select((bits & _INFINITY).eq(_INFINITY), moved | 0x7F800000, finite)
    return (result | ((bits & _SIGN) << 16)).bitcast(F32)


@functools.cache
def conversions() -> str:
    """Definitions, with no declarations, that can follow any module's text."""
    module = Module()
    for name, dtype in (("__truncdfhf2", F64), ("__truncsfhf2", F32)):
        f = module.function(name, [dtype], _F16)
        f.ret(_narrowed(f.args[0].cast(F64)))
    f = module.function("__extendhfsf2", [_F16], F32)
    f.ret(_widened(f.args[0]))
    return str(module)
