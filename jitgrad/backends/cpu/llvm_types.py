"""How dtypes and numbers are spelt in LLVM IR."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np

from jitgrad.ir.node import BOOL, DType

POINTER: DType = np.dtype(object)
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
I32, I64 = np.dtype(np.int32), np.dtype(np.int64)
U8, U32, U64 = np.dtype(np.uint8), np.dtype(np.uint32), np.dtype(np.uint64)

_NAMES: dict[DType, str] = {
    POINTER: "ptr",
    BOOL: "i1",
    np.dtype(np.float16): "half",
    F32: "float",
    F64: "double",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    return _NAMES[dtype] if lanes == 1 else f"<{lanes} x {_NAMES[dtype]}>"


@functools.cache
def mangled(dtype: DType, lanes: int = 1) -> str:
    """How a type is spelt in the name of an intrinsic, as in `v8f64`."""
    name = {"f": f"f{8 * dtype.itemsize}", "O": "p0"}.get(dtype.kind, _NAMES[dtype])
    return name if lanes == 1 else f"v{lanes}{name}"


def literal(number: Any, dtype: DType) -> str:
    if type(number) is int and dtype.kind == "i" and -128 <= number < 128:
        return str(number)
    if dtype.kind == "f":
        if dtype != F64:
            with np.errstate(all="ignore"):
                number = dtype.type(number)
        return "0x" + struct.pack(">d", number).hex()
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "O":
        return f"inttoptr (i64 {number} to ptr)" if number else "null"
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)
