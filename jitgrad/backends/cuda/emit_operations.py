"""How types, numbers and the elementwise primitives are spelt in CUDA C++."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.node import DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_INFIX = {"divide": "/", "less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_FLOAT_INFIX = {"add": "+", "subtract": "-"}
_C_NAMES = {"absolute": "fabs", "power": "pow"}
_OURS = {"multiply", "maximum", "minimum"}  # in scalar.cuh for floats too, as all operations on integers are


def c_type(dtype: DType) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"
    return {"bool": "bool", "float16": "jg::Half", "float32": "float", "float64": "double"}[dtype.name]


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        digits = f"{int(number)}{'' if abs(int(number)) < 2**31 else 'll'}"
        if int(number) == -(2**63):  # C reads a sign and then a number, which would be too large
            digits = "(1ull << 63)"
        return f"({c_type(dtype)}){digits}"
    if np.isfinite(number) and dtype != np.float16:
        return f"({float(number)!r}{'f' if dtype.itemsize == 4 else ''})"
    return f"jg::bitcast<{c_type(dtype)}>({dtype.type(number).view(f'u{dtype.itemsize}')}u)"


def c_function(name: str, dtype: DType) -> str:
    """The function of C's maths library for a NumPy name."""
    return _C_NAMES.get(name, name.replace("arc", "a")) + ("f" if dtype.itemsize <= 4 else "")


def combiner(combine: Elementwise) -> str:
    return f"jg::{combine.name.title().replace('_', '')}()"


def operate(name: str, dtype: DType, *operands: str) -> str:
    """The primitive `name`, with a result of this dtype."""
    listed = ", ".join(operands)
    if name == "select":
        return "{} ? {} : {}".format(*operands)
    if name == "cast":
        return f"({c_type(dtype)}){listed}"
    if name == "bitcast":
        return f"jg::bitcast<{c_type(dtype)}>({listed})"
    if name in _INFIX or (dtype.kind == "f" and name in _FLOAT_INFIX):
        return f" {(_INFIX | _FLOAT_INFIX)[name]} ".join(operands)
    if dtype.kind != "f" or name in _OURS:
        return f"jg::{name}({listed})"
    return f"-{listed}" if name == "negative" else f"{c_function(name, dtype)}({listed})"
